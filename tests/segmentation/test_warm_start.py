import numpy as np
import polars as pl
import pytest
from support.customers import make_customers

from kentroid import InputError, load, segment

TRAINING_TABLE = make_customers(600).drop("group")


@pytest.fixture(scope="module")
def previous():
    return segment(TRAINING_TABLE, 3, names=["young", "old", "rich"])


@pytest.fixture
def model_path(previous, tmp_path):
    previous.save(tmp_path / "model.json")
    return tmp_path / "model.json"


@pytest.mark.parametrize("unit_factor", [1, 100])
def test_cluster_numbers_and_names_are_kept_when_sizes_and_units_change(previous, model_path, unit_factor):
    new_rows = make_customers(3000, seed=2).filter(pl.col("group") == "families").drop("group")
    table = pl.concat([TRAINING_TABLE, new_rows]).with_columns(pl.col("spend") * unit_factor)
    refitted = segment(table, from_model=model_path)
    assert refitted.names == ["young", "old", "rich"]
    assert refitted.sizes.argmax() == 2
    assert np.mean(refitted.labels[: TRAINING_TABLE.height] == previous.labels) > 0.98


def test_conflicting_options_are_rejected(model_path):
    with pytest.raises(InputError, match="cannot be combined with `k` or `columns`"):
        segment(TRAINING_TABLE, 4, columns="age", from_model=model_path)


def test_refit_keeps_size_constraints_unless_they_are_replaced(tmp_path):
    table = make_customers(300).drop("group")
    path = tmp_path / "model.json"
    segment(table, 2, size_max=155).save(path)
    refit = segment(table, from_model=path)
    assert refit.sizes.max() <= 155
    assert refit.model.size_constraints.size_max == 155
    assert segment(table, from_model=path, size_min=0).sizes.max() > 155
    assert segment(table, from_model=path, size_max=160).sizes.max() == 160
    with pytest.raises(InputError, match=r"model's size constraints.*at most 155 rows.*size_min=0"):
        segment(make_customers(400), from_model=path)


def test_refit_never_overwrites_its_model(tmp_path):
    table = make_customers(300).drop("group")
    path = tmp_path / "model.json"
    segment(table, 2).save(path)
    for previous_model in (path, load(path)):
        with pytest.raises(InputError, match="is the input"):
            segment(table, from_model=previous_model).save(path)
