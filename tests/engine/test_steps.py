import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from support import naive

from kentroid import InputError, KMeans, steps

INIT_NAMES = ["k-means++", "random", "random-partition", "random-location"]


def make_grid_blobs(row_count=200):
    rng = np.random.default_rng(3)
    return rng.normal(size=(row_count, 2)) + 4 * rng.integers(0, 3, (row_count, 2))


def assert_valid_snapshots(X, snapshots, weights):
    """Check each phase by brute force, and that the inertia never increases."""
    for snapshot in snapshots[1:]:
        squared_distances = naive.compute_squared_distances(X, snapshot.centers)
        assert snapshot.inertia == pytest.approx(weights @ squared_distances[np.arange(len(X)), snapshot.labels])
        if snapshot.phase == "assign":
            assert_array_equal(snapshot.labels, squared_distances.argmin(axis=1))
        else:
            for cluster in np.unique(snapshot.labels[weights > 0]):
                is_member = snapshot.labels == cluster
                assert_allclose(snapshot.centers[cluster], np.average(X[is_member], 0, weights[is_member]), atol=1e-9)
    assert (np.diff([snapshot.inertia for snapshot in snapshots]) <= 1e-9).all()


@pytest.mark.parametrize("init", INIT_NAMES)
@pytest.mark.parametrize("is_weighted", [False, True])
def test_steps_match_a_fit_without_search_with_the_same_seed(init, is_weighted):
    X = make_grid_blobs()
    weights = np.arange(200.0) % 4 if is_weighted else None
    snapshots = list(steps(X, 7, init=init, sample_weight=weights, random_state=1))
    model = KMeans(7, init=init, n_init=1, tol=0, search="none", random_state=1).fit(X, sample_weight=weights)
    expected_phases = ["start", *["assign", "update"] * (model.n_iter_ - 1), "assign"]
    assert [snapshot.phase for snapshot in snapshots] == expected_phases
    assert_array_equal(snapshots[-1].centers, model.cluster_centers_)
    assert_array_equal(snapshots[-1].labels, model.labels_)
    assert_valid_snapshots(X, snapshots, np.ones(200) if weights is None else weights)


def test_rows_are_unassigned_in_the_first_snapshot():
    initial, first_assignment, *_, last_assignment = steps(make_grid_blobs(), 3, random_state=0)
    assert set(initial.labels) == {-1}
    assert initial.inertia == np.inf
    assert first_assignment.moved == 200
    assert last_assignment.moved == 0


@pytest.mark.parametrize("row_count", [30, 30_000])
def test_random_partition_yields_the_labels_of_its_initial_centers(row_count):
    X = make_grid_blobs(row_count)
    initial = next(steps(X, 3, init="random-partition", random_state=0))
    assert_array_equal(np.bincount(initial.labels), row_count // 3)
    assert_allclose(initial.centers, naive.compute_means(X, initial.labels))
    assert initial.inertia == pytest.approx(((X - initial.centers[initial.labels]) ** 2).sum())


def test_relocation_moves_one_row_without_increasing_inertia():
    X = np.array([[0.0, 0], [1, 0], [2, 0], [9, 0]])
    snapshots = list(steps(X, 2, init=[[3, 0], [100, 100]]))
    assert snapshots[2].labels.tolist() == [0, 0, 0, 1]
    assert snapshots[2].moved == 1
    assert_valid_snapshots(X, snapshots, np.ones(4))


@pytest.mark.parametrize("init", INIT_NAMES)
def test_steps_terminate_with_fewer_distinct_rows_than_clusters(init):
    snapshots = list(steps([[0, 0], [1, 1]] * 5, 4, init=init, random_state=0))
    assert len(snapshots) < 12
    assert snapshots[-1].inertia == 0


def test_modifying_a_snapshot_does_not_affect_later_ones():
    expected_snapshots = list(steps(make_grid_blobs(), 4, init="random-partition", random_state=0))
    snapshots = steps(make_grid_blobs(), 4, init="random-partition", random_state=0)
    for snapshot, expected in zip(snapshots, expected_snapshots, strict=True):
        assert_array_equal(snapshot.centers, expected.centers)
        assert_array_equal(snapshot.labels, expected.labels)
        snapshot.centers[:] = 0
        snapshot.labels[:] = 0


def test_sparse_and_dense_input_give_the_same_steps():
    X = make_grid_blobs()
    for sparse, dense in zip(steps(csr_array(X), 3, init=X[:3]), steps(X, 3, init=X[:3]), strict=True):
        assert sparse.inertia == pytest.approx(dense.inertia)


def test_max_iter_limits_the_iterations():
    assert [snapshot.phase for snapshot in steps(make_grid_blobs(), 5, max_iter=1)] == ["start", "assign", "update"]


def test_discarded_generator_leaks_no_threads():
    initial_thread_count = threading.active_count()
    snapshots = steps(make_grid_blobs(300_000), 9, random_state=0)
    for _ in range(3):
        next(snapshots)
    del snapshots
    assert threading.active_count() <= initial_thread_count


@pytest.mark.parametrize(
    ("X", "k", "init", "message"),
    [
        ([[0], [1]], 3, "random-partition", "at least as many rows"),
        ([[0], [1]], 0, "random", "`k` must be an integer of at least 1"),
        ([[0], [1]], 2, "best", "must be one of"),
        ([[0], [1]], 2, [[0]], "number of clusters"),
        ([[0], [1]], 2, print, "not a callable"),
        *(([[0], [np.nan]], 2, init, "NaN") for init in INIT_NAMES),
    ],
)
def test_invalid_input_is_rejected_before_iteration(X, k, init, message):
    with pytest.raises(InputError, match=message):
        steps(X, k, init=init)
