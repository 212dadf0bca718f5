import pytest
from support.customers import make_customers
from support.plotting import create_axes

from kentroid import InputError, choose_k, inspect, segment


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("row_count", "options"),
    [
        (6, {"k": 6, "columns": "age,spend"}),
        (300, {"k": 1}),
        (300, {"k": 50, "label": "group"}),
        (300, {"k": 2, "columns": "plan"}),
        (300, {"k": 2, "columns": "member,income"}),
    ],
)
def test_all_axes_fit_within_the_figure_in_edge_cases(row_count, options):
    figure = segment(make_customers(row_count), **options).plot()
    figure.draw_without_rendering()
    for ax in figure.axes:
        assert ax.bbox.width > 0
        assert figure.bbox.padded(2).count_contains(ax.get_tightbbox().corners()) == 4


def test_selected_k_is_marked_on_the_wcss_curve():
    recommendation = choose_k(make_customers().select("age").to_numpy(), random_state=0)
    curve, _vertical_line, marker, *_ = recommendation.plot(ax=create_axes()).lines
    assert list(curve.get_ydata()) == [scores.wcss for scores in recommendation.scores]
    assert list(marker.get_xdata()) == [recommendation.k]
    assert len(recommendation.plot().axes) == 5
    assert f"k = {recommendation.k}" in recommendation._repr_html_()


def test_unavailable_view_raises_error_with_python_parameter_name():
    segmentation = segment(make_customers(), 2)
    with pytest.raises(InputError, match="`label`"):
        segmentation.plot("confusion")
    with pytest.raises(InputError, match="'sizes'"):
        segmentation.plot("pie")
    with pytest.raises(InputError, match="two numeric inputs"):
        inspect(make_customers(), columns="age").plot("correlations")
