"""The contract that every input kind fulfills. The tests one directory up cover the kind "columns"."""

import json
import pickle

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.corruption import corrupt_each_field
from support.input_kinds import make_coordinates, make_directions, make_documents, make_images, make_vector_column

from kentroid import InputError, inspect, load, segment
from kentroid.segmentation.inputs.registry import INPUT_KINDS

FACTORIES = {
    "places": make_coordinates,
    "directions": make_directions,
    "vectors": make_vector_column,
    "unit vectors": make_vector_column,
    "images": make_images,
    "documents": make_documents,
}


def make_source(kind, **arguments):
    """Return an input of `kind`, and the true group of each row."""
    data = FACTORIES[kind](**arguments)
    return data if kind == "images" else (data.drop("group"), data["group"].to_numpy())


@pytest.fixture(scope="module", params=FACTORIES)
def kind(request):
    return request.param


@pytest.fixture(scope="module")
def source(kind):
    return make_source(kind)[0]


@pytest.fixture(scope="module")
def groups(kind):
    return make_source(kind)[1]


@pytest.fixture(scope="module")
def options(kind):
    return {"metric": "cosine"} if kind in ("directions", "unit vectors") else {}


@pytest.fixture(scope="module")
def segmentation(source, options):
    return segment(source, 3, **options)


@pytest.fixture
def model_path(segmentation, tmp_path):
    segmentation.save(tmp_path / "model.json")
    return tmp_path / "model.json"


def test_every_registered_kind_is_tested():
    assert set(INPUT_KINDS) == {"columns", *FACTORIES}


def test_groups_are_recovered_in_order_of_size(kind, groups, segmentation):
    assert len(set(zip(segmentation.labels, groups, strict=True))) == 3
    assert segmentation.sizes.tolist() == sorted(segmentation.sizes, reverse=True)
    assert json.loads(json.dumps(segmentation.to_dict(), allow_nan=False))["kind"] == kind
    assert segmentation.profile.height == segmentation.centers.height == 3
    assert all(name in str(segmentation) for name in segmentation.names)


def test_k_is_selected(source, options):
    assert segment(source, **options).k == 3


def test_inspect_reports_the_kind(kind, source, options):
    inspection = inspect(source, **options)
    assert f"to be clustered as {kind}" in str(inspection)
    assert len(inspection.plot("points").axes[0].collections[0].get_offsets()) == inspection.table.row_count


def test_distances_are_invariant_to_row_order(source, options, segmentation):
    assert_allclose(segment(source[::-1], 3, **options).distances[::-1], segmentation.distances, atol=1e-6)


def test_loaded_model_reproduces_the_fit_and_accepts_one_row(kind, source, segmentation, model_path):
    model = load(model_path)
    prediction = model.predict(source)
    assert_array_equal(prediction.labels, segmentation.labels)
    assert_array_equal(prediction.distances, segmentation.distances)
    assert_allclose(model.predict(source[7:8]).distances, segmentation.distances[7], atol=1e-6)
    assert prediction.drift == []
    assert model.predict(make_source(kind, row_count=200, seed=1)[0]).drift == []


def test_sample_of_one_group_drifts(kind, segmentation):
    source, groups = make_source(kind, row_count=900, seed=1)
    if kind == "documents":
        source = source.with_columns(pl.col("message") + " gardens, tulips, hedges and ponds " + pl.col("message"))
    assert segmentation.predict(source[np.flatnonzero(groups == groups[0])]).drift


def test_transform_returns_the_space_of_the_fit(source, segmentation):
    points = segmentation.transform(source)
    means = np.array([points[segmentation.labels == cluster].mean(axis=0) for cluster in range(3)])
    assert_array_equal(np.linalg.norm(points[:, None] - means, axis=2).argmin(axis=1), segmentation.labels)


def test_warm_start_keeps_cluster_numbers_and_names(kind, groups, segmentation, model_path):
    largest_group = groups[segmentation.labels == 0][0]
    new_source, new_groups = make_source(kind, row_count=400, seed=2)
    is_retained = (new_groups != largest_group) | (np.arange(400) < 80)
    refitted = segment(new_source[np.flatnonzero(is_retained)], from_model=model_path)
    assert refitted.names == segmentation.names
    assert refitted.kept == 1
    assert refitted.model.feature_space.kind == kind
    assert refitted.sizes.argmax() == 1


def test_size_constraints_apply_to_fit_and_not_to_predict(source, options):
    size_max = len(source) // 3
    constrained = segment(source, 3, size_max=size_max, **options)
    assert constrained.sizes.tolist() == [size_max] * 3
    prediction = constrained.predict(source)
    assert prediction.sizes.max() > size_max
    assert (constrained.distances >= prediction.distances - 1e-6).all()


def test_report_animation_and_plot_are_rendered(segmentation, tmp_path):
    segmentation.report(tmp_path / "report.html", examples=True)
    segmentation.animate(tmp_path / "animation.gif")
    assert all(name in (tmp_path / "report.html").read_text("utf-8") for name in segmentation.names)
    assert "Sizes" in [ax.get_title("left") for ax in segmentation.plot().axes]


def test_result_can_be_pickled(segmentation):
    assert str(pickle.loads(pickle.dumps(segmentation))) == str(segmentation)


@pytest.mark.parametrize("invalid_value", [{}, float("nan"), [[]]])
def test_corruption_of_any_field_is_rejected(model_path, invalid_value):
    for key in corrupt_each_field(model_path, invalid_value):
        # Only a learned metric uses the whitening, and the model of an array has no formats.
        if key != "whitening" and (key, invalid_value) != ("formats", {}):
            with pytest.raises(InputError, match=r"corrupt:|not a kentroid model"):
                load(model_path)


def test_model_with_another_kind_is_rejected(kind, model_path):
    content = json.loads(model_path.read_text())
    for other_kind in {*FACTORIES, "sounds"} - {kind}:
        model_path.write_text(json.dumps(content | {"kind": other_kind}))
        with pytest.raises(InputError, match="is corrupt"):
            load(model_path)
