import pytest
from scipy.spatial.distance import pdist

from kentroid.report.colors import UNASSIGNED_COLOR, choose_text_color, get_cluster_colors, simulate_color_vision


def test_cluster_colors_are_distinct_and_independent_of_k():
    assert len({*get_cluster_colors(50), UNASSIGNED_COLOR}) == 51
    assert all(get_cluster_colors(k) == get_cluster_colors(500)[:k] for k in (1, 6, 7, 50))


@pytest.mark.parametrize(("k", "min_distance"), [(2, 0.25), (12, 0.065), (50, 0.03)])
def test_cluster_colors_differ_under_every_kind_of_color_vision(k, min_distance):
    assert min(pdist(oklab).min() for oklab in simulate_color_vision(get_cluster_colors(k))) > min_distance


def test_text_color_contrasts_with_background():
    assert choose_text_color("#0072b2") == "#ffffff"
    assert choose_text_color("#e69f00") == "#000000"
