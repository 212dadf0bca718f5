import numpy as np
import pytest
from support.plotting import create_axes, get_texts

from kentroid import inspect, segment
from kentroid.report.scatter_data import MAX_SAMPLE_SIZE


def get_positions(result):
    return result.plot(ax=create_axes()).collections[0].get_offsets()


def test_dot_plot_heights_account_for_sampling_weights():
    X = np.repeat([0.5, 9.5], [54_000, 6000])[:, None]
    values, heights = get_positions(segment(X, 2, scale="none")).T
    assert heights[values > 5].max() / heights[values < 5].max() == pytest.approx(1 / 9)


def test_sample_is_unbiased_for_data_generated_with_seed_0():
    X = np.random.default_rng(0).random((60_000, 1))
    assert get_positions(inspect(X))[:, 0].mean() == pytest.approx(0.5, abs=0.02)


def test_sample_keeps_small_clusters_and_extremes_and_is_disclosed():
    X = np.random.default_rng(0).normal(size=(60_000, 2))
    X[:5] += 500
    ax = segment(X, 2, scale="none").plot(ax=create_axes())
    positions = ax.collections[0].get_offsets()
    assert len(positions) < 1.1 * MAX_SAMPLE_SIZE
    assert np.count_nonzero(positions[:, 0] > 400) == 5
    assert any("of the 60,000 rows" in text for text in get_texts(ax))
    assert get_positions(inspect(X)).max() == pytest.approx(X.max())
