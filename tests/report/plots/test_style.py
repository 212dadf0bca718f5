import sys

import pytest

from kentroid.report.plots.style import format_distinct_labels, serialize_figure
from kentroid.report.views import CLUSTER_VIEWS


@pytest.mark.parametrize("view", [None, *(view for view in CLUSTER_VIEWS if view != "centers")])
def test_user_text_is_not_parsed_as_mathtext_or_markup(markup_segmentation, view):
    svg = serialize_figure(markup_segmentation.plot(view), "svg", for_browser=True).decode()
    assert "$\\a{$" in svg
    assert "<i id" not in svg


def test_labels_with_a_long_common_prefix_stay_distinct():
    names = [f"a very long beginning that they share, {number}, and a long end too" for number in (1, 2)]
    labels = format_distinct_labels(names, 26)
    assert labels[0] != labels[1]
    assert max(map(len, labels)) <= 26


def test_figure_has_a_notebook_representation_without_pyplot(segmentation):
    assert segmentation.plot("sizes")._repr_png_().startswith(b"\x89PNG")
    assert "matplotlib.pyplot" not in sys.modules or not sys.modules["matplotlib.pyplot"].get_fignums()
