import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import cluster
from sklearn.datasets import make_blobs
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import naive

from kentroid import InputError, KMeans, MiniBatchKMeans

X, TRUE_LABELS = make_blobs(12_000, 5, centers=8, random_state=0)
EXPECTED_FAILED_CHECKS = dict.fromkeys(
    ["check_sample_weight_equivalence_on_dense_data", "check_sample_weight_equivalence_on_sparse_data"],
    "Repeated rows are sampled into different batches than weighted rows.",
)


@pytest.fixture(scope="module")
def full_batch_inertia():
    return KMeans(8, random_state=0).fit(X).inertia_


@parametrize_with_checks([MiniBatchKMeans(3, max_iter=5)], expected_failed_checks=lambda _: EXPECTED_FAILED_CHECKS)
def test_scikit_learn_estimator_checks(estimator, check):
    check(estimator)


def test_has_all_parameters_of_scikit_learn():
    assert cluster.MiniBatchKMeans().get_params().items() <= MiniBatchKMeans().get_params().items()


@pytest.mark.parametrize("convert", [np.asarray, sp.csr_array])
def test_partial_fit_keeps_each_center_at_the_mean_of_its_assigned_rows(convert):
    weights = np.random.default_rng(0).random(len(X))
    centers = X[:8]
    model = MiniBatchKMeans(8, init=centers, reassignment_ratio=0)
    batch_labels = []
    for row_indices in np.array_split(np.arange(3000), 6):
        batch = X[row_indices]
        batch_labels.append(naive.assign_labels(batch, centers))
        seen_count = row_indices[-1] + 1
        centers = naive.compute_means(X[:seen_count], np.concatenate(batch_labels), weights[:seen_count])
        model.partial_fit(convert(batch), sample_weight=weights[row_indices])
        assert_allclose(model.cluster_centers_, centers)
        assert_array_equal(model.labels_, naive.assign_labels(batch, centers))
    assert model.n_steps_ == 6


@pytest.mark.parametrize("convert", [np.asarray, sp.csr_array, np.float32])
def test_inertia_is_close_to_full_batch_kmeans(convert, full_batch_inertia):
    model = MiniBatchKMeans(8, random_state=0).fit(convert(X))
    assert model.inertia_ == pytest.approx(full_batch_inertia, rel=0.01)
    assert_array_equal(model.predict(convert(X)), model.labels_)


def test_partial_fit_finds_all_groups_in_a_stream_sorted_by_group(full_batch_inertia):
    model = MiniBatchKMeans(8, random_state=0)
    for batch in np.array_split(X[np.argsort(TRUE_LABELS)], 40):
        model = pickle.loads(pickle.dumps(model.partial_fit(batch)))
    assert -model.score(X) == pytest.approx(full_batch_inertia, rel=0.05)


def test_center_of_a_rare_group_is_not_reassigned():
    data = np.vstack([X[TRUE_LABELS < 2], X[TRUE_LABELS == 2][:4] + 300])
    model = MiniBatchKMeans(3, random_state=0).fit(data)
    assert sorted(np.bincount(model.labels_)) == [4, 1500, 1500]


@pytest.mark.parametrize("reassignment_ratio", [0, 0.01])
def test_no_cluster_is_empty_unless_rows_are_duplicates(reassignment_ratio):
    distant_centers = X[:6] + np.arange(6)[:, None] * 1e3
    model = MiniBatchKMeans(6, init=distant_centers, reassignment_ratio=reassignment_ratio, random_state=0)
    assert len(set(model.fit(X).labels_)) == 6
    with pytest.warns(ConvergenceWarning, match=r"distinct clusters \(2\)"):
        MiniBatchKMeans(3, random_state=0).fit(np.repeat(X[:2], 50, axis=0))


def test_inertia_is_estimated_without_compute_labels():
    model = MiniBatchKMeans(8, compute_labels=False, random_state=0).fit(X)
    assert not hasattr(model, "labels_")
    assert model.inertia_ == pytest.approx(-model.score(X), rel=0.05)


def test_fit_stops_after_max_iter_epochs():
    model = MiniBatchKMeans(8, batch_size=1000, max_iter=3, max_no_improvement=None, random_state=0).fit(X)
    assert (model.n_steps_, model.n_iter_) == (36, 3)


@pytest.mark.parametrize(
    ("name", "value"),
    [("batch_size", 0), ("init_size", -1), ("reassignment_ratio", -1), ("metric", "mahalanobis"), ("tol", "a")],
)
def test_invalid_parameter_is_named_in_the_error(name, value):
    with pytest.raises(InputError, match=name):
        MiniBatchKMeans(**{name: value}).fit(X)
