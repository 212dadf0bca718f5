"""The estimators with the cosine and haversine metrics."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics.pairwise import cosine_distances, haversine_distances
from sklearn.preprocessing import normalize

from kentroid import InputError, KMeans, MiniBatchKMeans

CONVERTERS = [np.asarray, sp.csr_array]


@pytest.fixture
def vectors():
    """Four groups of 60 noisy, partly zero vectors."""
    rng = np.random.default_rng(0)
    dense_vectors = np.repeat(np.eye(4, 12), 60, axis=0) + rng.normal(size=(240, 12)) / 3
    return dense_vectors * (rng.random((240, 12)) < 0.8)


@pytest.mark.parametrize("convert", CONVERTERS)
def test_cosine_fit_matches_naive_spherical_kmeans(convert, vectors):
    weights = np.random.default_rng(1).random(240)
    unit_vectors = normalize(vectors)
    centers = unit_vectors[:4]
    for _ in range(100):
        labels = (unit_vectors @ centers.T).argmax(axis=1)
        centers = normalize([weights[labels == label] @ unit_vectors[labels == label] for label in range(4)])
    model = KMeans(4, init=vectors[:4], tol=0, metric="cosine").fit(convert(vectors), sample_weight=weights)
    assert_array_equal(model.labels_, labels)
    assert_allclose(model.cluster_centers_, centers, atol=1e-12)
    distances = cosine_distances(vectors, centers)
    assert_allclose(model.transform(convert(vectors)), distances, atol=1e-12)
    assert model.inertia_ == pytest.approx(weights @ distances.min(axis=1))
    assert model.score(convert(vectors), sample_weight=weights) == pytest.approx(-model.inertia_)


@pytest.mark.parametrize("convert", CONVERTERS)
@pytest.mark.parametrize(("dtype", "max_exponent"), [(np.float64, 900), (np.float32, 100)])
def test_cosine_fit_ignores_norms_whose_squares_overflow(convert, dtype, max_exponent, vectors):
    scales = 2.0 ** np.random.default_rng(2).integers(-max_exponent, max_exponent, (240, 1))
    scaled = convert((vectors * scales).astype(dtype))
    original = scaled.copy()
    reference = KMeans(4, metric="cosine", random_state=0).fit(convert(vectors.astype(dtype)))
    model = KMeans(4, metric="cosine", random_state=0).fit(scaled)
    assert_array_equal(model.labels_, reference.labels_)
    assert_array_equal(model.predict(scaled), model.labels_)
    assert model.cluster_centers_.dtype == dtype
    assert (original != scaled).sum() == 0


@pytest.mark.parametrize("convert", CONVERTERS)
@pytest.mark.parametrize("estimator_class", [KMeans, MiniBatchKMeans])
def test_zero_rows_do_not_affect_a_cosine_fit_and_get_label_zero(convert, estimator_class, vectors):
    X = convert(np.vstack([vectors, np.zeros((30, 12))]))
    model = estimator_class(4, init=vectors[::60], metric="cosine", random_state=0).fit(X)
    assert_array_equal(model.labels_[240:], 0)
    assert model.inertia_ == pytest.approx(-model.score(vectors))
    assert_allclose(np.linalg.norm(model.cluster_centers_, axis=1), 1)
    assert_array_equal(model.predict(X[240:]), 0)
    assert_allclose(model.transform(X[240:]), 1)
    with pytest.raises(InputError, match="all zeros"):
        estimator_class(2, metric="cosine").fit(X[240:])


def test_center_of_opposite_vectors_has_unit_norm():
    model = KMeans(1, metric="cosine", random_state=0).fit([[1.0, 0], [-1, 0]])
    assert np.linalg.norm(model.cluster_centers_) == pytest.approx(1)
    assert model.inertia_ == pytest.approx(2)


def test_haversine_clusters_span_the_antimeridian_and_a_pole():
    rng = np.random.default_rng(3)
    antimeridian_group = rng.normal((-20, 180), 2, (80, 2))
    polar_group = np.c_[rng.uniform(87, 90, 80), rng.uniform(0, 360, 80)]
    coordinates = np.vstack([antimeridian_group, polar_group])
    wrapped_coordinates = np.c_[coordinates[:, 0], (coordinates[:, 1] + 180) % 360 - 180]
    model = KMeans(2, metric="haversine", random_state=0).fit(coordinates)
    wrapped_model = KMeans(2, metric="haversine", random_state=0).fit(wrapped_coordinates)
    assert_array_equal(model.labels_, wrapped_model.labels_)
    assert_array_equal(model.labels_, np.repeat(model.labels_[[0, -1]], 80))
    antimeridian_center, polar_center = model.cluster_centers_[model.labels_[[0, -1]]]
    assert abs(antimeridian_center[1]) > 179
    assert polar_center[0] > 89.5
    distances_km = 6371.0088 * haversine_distances(np.radians(coordinates), np.radians(model.cluster_centers_))
    assert_allclose(model.transform(wrapped_coordinates), distances_km, rtol=1e-9)
    assert model.inertia_ == pytest.approx(np.square(distances_km.min(axis=1)).sum(), rel=1e-3)


def test_haversine_distance_is_accurate_at_one_meter():
    coordinates = np.repeat([[48.85, 2.35], [48.85001, 2.35]], 5, axis=0)
    model = KMeans(2, metric="haversine", random_state=0).fit(coordinates)
    assert model.transform(coordinates).max() == pytest.approx(0.00111195, rel=1e-4)


@pytest.mark.parametrize(
    ("X", "message"),
    [
        ([[120, 30], [121, 31]], "row 0 .* has 120. The two columns look swapped"),
        ([[10, 30], [10, 500]], "Longitudes .* row 1"),
        ([[10, 30, 1], [10, 50, 1]], "two columns"),
        ([[10, 30], [np.nan, 50]], "NaN, first at row 1"),
        (sp.csr_array([[10, 30], [10, 50]]), "dense rows"),
    ],
)
def test_invalid_coordinates_are_rejected(X, message):
    with pytest.raises(InputError, match=message):
        KMeans(2, metric="haversine").fit(X)
