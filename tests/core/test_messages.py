"""Each interface spells the parameters of a message in its own way."""

import pickle

import pytest

from kentroid import InputError
from kentroid.core.messages import Message, Parameter, join_parts


@pytest.mark.parametrize(
    ("parameter", "keyword", "option"),
    [
        (Parameter("test_size"), "`test_size`", "--test-size"),
        (Parameter("test_size", 0.25), "`test_size=0.25`", "--test-size 0.25"),
        (Parameter("header", True), "`header=True`", "--header"),
        (Parameter("header", False), "`header=False`", "--no-header"),
        (Parameter("geo", ["lat", "lon"]), "`geo=['lat', 'lon']`", "--geo lat,lon"),
        (Parameter("n_clusters"), "`n_clusters`", "-k"),
        (Parameter("from_model"), "`from_model`", "--from"),
    ],
)
def test_parameter_spelling(parameter, keyword, option):
    error = InputError(t"Use {parameter}.")
    assert str(error) == f"Use {keyword}."
    assert error.message.render(Parameter.format_option) == f"Use {option}."


def test_template_conversions_and_format_specs_match_f_strings():
    assert str(Message(t"{'a'!r} {1234:,} {0.5:.0%} {[1]}")) == f"{'a'!r} {1234:,} {0.5:.0%} {[1]}"


def test_interpolated_text_is_never_parsed():
    cell = "{0} `test_size` --test-size"
    assert Message(t"{cell}").render(Parameter.format_option) == cell


def test_parameters_survive_wrapping_joining_and_pickling():
    cause = InputError("Omit ", join_parts(" or ", [Parameter("k"), Parameter("init")]), ".")
    error = pickle.loads(pickle.dumps(InputError(t"In a.csv: {cause}")))
    assert error.message.render(Parameter.format_option) == "In a.csv: Omit -k or --init."
