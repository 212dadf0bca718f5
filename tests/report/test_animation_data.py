import numpy as np
import pytest
from numpy.testing import assert_allclose

from kentroid import segment
from kentroid.report.animation_data import build_animation_data


@pytest.mark.parametrize("init", ["k-means++", "random", "random-partition", "random-location"])
def test_replay_equals_a_plain_lloyd_fit(init):
    X = np.random.default_rng(1).random((200, 2))  # Uniform data has many local optima.
    segmentation = segment(X, 6, scale="none", search="none", init=init, n_init=1, seed=3)
    animation = build_animation_data(segmentation)
    frames = animation.frames
    assert (frames[0].labels == -1).all()
    assert (frames[1].centers is None) == (init == "random-partition")
    assert frames[-1].title.startswith("Converged")
    assert_allclose(frames[-1].centers, segmentation.model.encoded_centers[animation.matched_clusters])
    assert (np.take(animation.matched_clusters, frames[-1].labels) == animation.scatter.labels).all()


@pytest.mark.parametrize(
    ("options", "expected_text"), [({"scale": "none"}, "The search reached"), ({}, "learned metric")]
)
def test_last_frame_shows_a_result_that_differs_from_the_replay(options, expected_text):
    segmentation = segment(np.random.default_rng(1).random((300, 2)), 9, init="random", **options)
    last_frame = build_animation_data(segmentation).frames[-1]
    assert expected_text in last_frame.caption
    assert_allclose(last_frame.centers, segmentation.model.encoded_centers)
