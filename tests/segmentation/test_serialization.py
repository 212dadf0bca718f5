"""Never regenerate the model fixtures: they represent the files that users have."""

import json
from pathlib import Path

import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.corruption import corrupt_each_field
from support.customers import make_customers

from kentroid import InputError, load, segment
from kentroid.segmentation.serialization import serialize_model

FIXTURES = Path(__file__).parents[1] / "fixtures"
FORMAT_2_KINDS = ["columns", "directions", "places", "images", "documents"]
TRAINING_TABLE = make_customers(600).drop("group")


@pytest.fixture(scope="module")
def segmentation():
    return segment(TRAINING_TABLE, 3, names=["young", "old", "rich"])


@pytest.fixture
def model_path(segmentation, tmp_path):
    segmentation.save(tmp_path / "model.json")
    return tmp_path / "model.json"


@pytest.mark.parametrize("kind", FORMAT_2_KINDS)
def test_released_model_predicts_the_same(kind):
    table_path = FIXTURES / f"model-2-{kind}-scored.csv"
    expected = pl.read_csv(table_path)
    prediction = load(FIXTURES / f"model-2-{kind}.json").predict(table_path)
    assert_array_equal(prediction.labels, expected["cluster"].fill_null(-1))
    tolerances = {"rtol": 1e-7} if kind == "columns" else {"rtol": 1e-6, "atol": 1e-6}
    assert_allclose(prediction.distances, expected["distance"], **tolerances)


@pytest.mark.parametrize("kind", FORMAT_2_KINDS)
def test_migration_from_format_2_only_adds_keys(kind):
    path = FIXTURES / f"model-2-{kind}.json"
    content = json.loads(serialize_model(load(path)))
    del content["formats"]
    assert content == json.loads(path.read_bytes()) | {"version": 3, "size_min": None, "size_max": None}


def test_loaded_model_reproduces_the_fit_exactly(segmentation, model_path):
    prediction = load(model_path).predict(TRAINING_TABLE)
    assert_array_equal(prediction.labels, segmentation.labels)
    assert_array_equal(prediction.distances, segmentation.distances)
    assert prediction.drift == []


def test_model_file_contains_nothing_about_other_columns(tmp_path):
    table = make_customers().with_columns(importance=2)
    segment(table, 3, describe="plan", label="group", weights="importance").save(tmp_path / "model.json")
    text = (tmp_path / "model.json").read_text()
    for word in ("email", "example.com", "plan", "Premium", "group", "students", "importance"):
        assert word not in text


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_unknown_keys_and_byte_order_marks_are_accepted(model_path, encoding):
    content = json.loads(model_path.read_text()) | {"comment": "edited"}
    model_path.write_text(json.dumps(content), encoding)
    assert load(model_path).names == ("young", "old", "rich")


@pytest.mark.parametrize(
    ("modify_text", "message"),
    [
        (lambda text: text[:300], "not valid JSON"),
        (lambda text: "a,b\n1,2\n", "not a kentroid model"),
        (lambda text: text.replace('"version": 3', '"version": 4'), "Upgrade"),
        (lambda text: text.replace('"version": 3', '"version": 1'), "corrupt: Invalid `version`"),
        (lambda text: text.replace('"scale"', r'"\ud800"'), "corrupt"),
        (lambda text: text.replace('"auto"', r'"\ud800"'), "corrupt"),
    ],
)
def test_unreadable_model_is_rejected(model_path, modify_text, message):
    model_path.write_text(modify_text(model_path.read_text()))
    with pytest.raises(InputError, match=message):
        load(model_path)


@pytest.mark.parametrize("invalid_value", [{}, float("nan"), float("inf"), pytest.param(10**400, id="1e400"), [[]]])
def test_corruption_of_any_field_is_rejected(model_path, invalid_value):
    for key in corrupt_each_field(model_path, invalid_value):
        if key == "formats" and invalid_value == {}:  # The model of an array has no formats.
            continue
        with pytest.raises(InputError, match=r"corrupt:|not a kentroid model"):
            load(model_path)


@pytest.mark.parametrize(
    ("section", "key", "value"),
    [("clusters", "name", "\ud800"), ("categories", "weight", 1e308)],
    ids=["lone surrogate", "huge number"],
)
def test_value_that_no_fit_produces_is_rejected(section, key, value, tmp_path):
    content = json.loads((FIXTURES / "model-2-columns.json").read_bytes())
    content[section][0][key] = value
    (tmp_path / "model.json").write_text(json.dumps(content))
    with pytest.raises(InputError, match=rf"corrupt: .*{section}\[0\]\.{key}"):
        load(tmp_path / "model.json")


def test_palette_is_rejected_as_a_previous_model():
    with pytest.raises(InputError, match="is a palette"):
        segment(TRAINING_TABLE, from_model=FIXTURES / "palette-0.1.0.json")
