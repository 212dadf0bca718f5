from dataclasses import FrozenInstanceError

import pytest

from kentroid import InputError, segment
from kentroid.core.messages import Parameter
from kentroid.segmentation.options import DEFAULT_ARGUMENTS, SegmentOptions


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 0}, "at least 1"),
        ({"k": 2.5}, "must be an integer"),
        ({"names": "a,a"}, "duplicate"),
        ({"test_size": 0.2}, "`label`"),
        ({"label": "group", "test_size": 25}, "fraction between 0 and 1"),
        ({"scale": "robust"}, "'minmax'"),
        ({"metric": "manhattan"}, "'mahalanobis'"),
        ({"seed": -1}, "`seed`"),
        ({"size_max": 150, "label": "plan", "test_size": 0.2}, "`test_size`"),
        ({"size_max": 150, "device": "cuda"}, "`device='cuda'`"),
        ({"device": "abacus"}, "`device` must be one of"),
    ],
)
def test_invalid_option_is_rejected_before_reading(options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        segment(tmp_path / "absent.csv", **options)


def test_error_can_be_rendered_with_command_line_options():
    with pytest.raises(InputError) as exception_info:
        SegmentOptions(test_size=0.2)
    message = exception_info.value.message.render(Parameter.format_option)
    assert message == "--test-size requires known classes. Name their column with --label."


@pytest.mark.parametrize(
    ("options", "expected_k"),
    [({}, None), ({"k": None}, None), ({"k": 4}, 4), ({"k": range(2, 5)}, [2, 3, 4]), ({"names": "a, b"}, 2)],
)
def test_requested_k_is_normalized(options, expected_k):
    assert SegmentOptions(**options).requested_k == expected_k


def test_arguments_keep_the_values_of_the_caller():
    arguments = {"names": "a, b", "columns": "age,spend", "separator": "tab"}
    options = SegmentOptions(**arguments)
    assert options.get_arguments() == DEFAULT_ARGUMENTS | arguments
    assert options.cluster_names == ["a", "b"]
    assert options.preprocessing.columns == "age,spend"
    assert options.read_options.separator == "tab"


def test_options_are_frozen():
    with pytest.raises(FrozenInstanceError):
        SegmentOptions().k = 3
