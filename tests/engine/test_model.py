import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import naive

from kentroid.backends.dispatch import open_dataset, split_into_partitions
from kentroid.backends.partitioned.dataset import open_partitions
from kentroid.core.errors import InputError
from kentroid.core.geometry import Geometry
from kentroid.core.settings import FitSettings, SizeConstraints
from kentroid.engine.model import fit_model

X = np.random.default_rng(0).lognormal(size=(300, 2))


@pytest.mark.parametrize("constraints", [None, SizeConstraints()])
def test_unconstrained_labels_are_the_nearest_centers(constraints):
    with open_dataset(X) as dataset:
        model = fit_model(dataset, FitSettings(4), constraints=constraints, random_state=0)
    assert model.output_centers is model.centers
    assert model.empty_cluster_count == 0
    assert_array_equal(model.labels, naive.assign_labels(X, model.centers))
    assert model.inertia == pytest.approx(naive.compute_inertia(X, model.centers))


def test_constrained_labels_satisfy_the_constraints():
    with open_dataset(X) as dataset:
        model = fit_model(dataset, FitSettings(4), constraints=SizeConstraints(size_max=75), random_state=0)
    assert np.bincount(model.labels).tolist() == [75] * 4
    assert model.inertia == pytest.approx(((X - model.centers[model.labels]) ** 2).sum())


def test_labels_and_inertia_refer_to_the_rounded_output_centers():
    geometry = Geometry("haversine")
    with open_dataset(X, geometry=geometry) as dataset:
        model = fit_model(dataset, FitSettings(4), random_state=0, output_precision=np.float32)
        assert model.inertia == dataset.compute_inertia(model.centers)
    assert model.output_centers.shape == (4, 2)
    assert model.output_centers.dtype == np.float32
    assert_array_equal(model.centers, geometry.embed(model.output_centers))
    assert_array_equal(model.labels, naive.assign_labels(geometry.embed(X), model.centers))


@pytest.mark.parametrize("constraints", [None, SizeConstraints(size_max=6)])
def test_empty_clusters_are_counted(constraints):
    with open_dataset(np.repeat(np.eye(2), 3, axis=0)) as dataset:
        assert fit_model(dataset, FitSettings(3), constraints=constraints, random_state=0).empty_cluster_count == 1


def test_constraints_are_rejected_for_a_partitioned_dataset():
    with open_partitions(split_into_partitions(X, None, 100)) as dataset, pytest.raises(InputError, match="`size_min`"):
        fit_model(dataset, FitSettings(4), constraints=SizeConstraints(size_min=10))
