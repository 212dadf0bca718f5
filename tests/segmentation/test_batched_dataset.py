"""A large table gives the same segmentation in memory, out of core and on Dask workers, for any batch size."""

import json
import os
import pickle
import signal

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.batching import force_batching
from support.customers import make_customers

from kentroid import InputError, inspect, segment
from kentroid.preprocessing import training_sample
from kentroid.report.html import render_report
from kentroid.table import store

ROW_COUNT = 9000


def make_table():
    rng = np.random.default_rng(0)
    return make_customers(ROW_COUNT).with_columns(
        age=pl.when(pl.col("id") % 1000 == 7).then(-999).otherwise("age"),
        weight=pl.col("id") % 4,
        lat=rng.choice([-20, 40, 60], ROW_COUNT) + rng.normal(size=ROW_COUNT),
        lon=rng.choice([0, 180], ROW_COUNT) + rng.normal(size=ROW_COUNT),
        score=pl.when(pl.col("id") % 5 == 0).then(pl.lit("refused")).otherwise((pl.col("id") % 13).cast(pl.String)),
    )


TABLE = make_table()
DEFAULT_OPTIONS = {"ignore": "lat,lon,weight,score"}
CASES = {
    "k selection": DEFAULT_OPTIONS | {"describe": "group", "rules": True},
    "weights and test set": {"k": 3, "ignore": "lat,lon", "weights": "weight", "label": "group", "test_size": 0.3},
    "missing-value token": {"k": 3, "columns": "age,score", "missing": "refused"},
    "geographic": {"k": 6, "geo": "lat,lon"},
    "cosine": {"k": 3, "columns": "lat,lon,spend", "metric": "cosine"},
    "duplicate rows": {"k": 3, "columns": "plan,member,weight"},
}


@pytest.fixture(autouse=True)
def reduce_sample_size(monkeypatch):
    monkeypatch.setattr(training_sample, "SAMPLE_ROW_COUNT", 2000)


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory):
    """The table as in.csv, and as uneven Parquet files in partitions/."""
    directory = tmp_path_factory.mktemp("inputs")
    TABLE.write_csv(directory / "in.csv")
    (directory / "partitions").mkdir()
    for index, (start, stop) in enumerate([(0, 1), (1, 4000), (4000, 4000), (4000, ROW_COUNT)]):
        TABLE[start:stop].write_parquet(directory / "partitions" / f"{index}.parquet", row_group_size=1000)
    return directory


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed")
    with distributed.Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as client:
        yield client


def serialize_without_notes(segmentation):
    return json.dumps({key: value for key, value in segmentation.to_dict().items() if key != "notes"})


def assert_same_segmentation(actual, expected):
    """Floats are compared approximately, because their sums depend on the batches."""

    def parse_approximate_float(text):
        return pytest.approx(float(text), rel=1e-7, abs=1e-9)

    assert_array_equal(actual.labels, expected.labels)
    expected_content = json.loads(serialize_without_notes(expected), parse_float=parse_approximate_float)
    assert json.loads(serialize_without_notes(actual)) == expected_content


@pytest.mark.parametrize("case", CASES)
def test_out_of_core_result_equals_in_memory_result(monkeypatch, input_directory, case):
    force_batching(monkeypatch, ROW_COUNT, on_disk=False)
    in_memory = segment(input_directory / "in.csv", **CASES[case])
    force_batching(monkeypatch, 1700, on_disk=True)
    out_of_core = segment(input_directory / "in.csv", **CASES[case])
    assert len(in_memory.source.partitions) == 1
    assert len(out_of_core.source.partitions) == 6
    assert any(decision.topic == "Sampled" for decision in in_memory.decisions)
    assert_same_segmentation(out_of_core, in_memory)
    assert_array_equal(out_of_core.predict(input_directory / "partitions").labels, in_memory.labels)


@pytest.mark.parametrize(
    ("case", "source", "kills_worker"), [("k selection", "partitions", True), ("weights and test set", "in.csv", False)]
)
def test_distributed_result_equals_in_memory_result(
    monkeypatch, input_directory, client, tmp_path, case, source, kills_worker
):
    killed_process_ids = []

    def kill_one_worker(stage):
        if kills_worker and stage == "Fitting all rows: iteration 1" and not killed_process_ids:
            killed_process_ids.append(min(client.run(os.getpid).values()))
            os.kill(killed_process_ids[0], signal.SIGTERM)

    force_batching(monkeypatch, 3000, on_disk=False)
    in_memory = segment(input_directory / "in.csv", **CASES[case])
    distributed = segment(input_directory / source, **CASES[case], scheduler=client, progress=kill_one_worker)
    assert len(killed_process_ids) == kills_worker
    assert_same_segmentation(distributed, in_memory)
    distributed.write(f"{tmp_path}/out/")
    assert_array_equal(pl.read_parquet(tmp_path / "out")["cluster"], in_memory.labels)


def test_large_table_is_explained_like_a_small_one(monkeypatch):
    small = segment(TABLE, **CASES["k selection"])
    exact_columns = inspect(TABLE).columns
    force_batching(monkeypatch, 1700, on_disk=True)
    large = segment(TABLE, **CASES["k selection"])
    assert large.names == small.names
    assert large.features == small.features
    assert np.mean(large.labels == small.labels) > 0.999
    means = large.table.group_by("cluster").agg(pl.col("income", "spend").mean()).sort("cluster")
    assert_allclose(large.centers["income", "spend"], means["income", "spend"], rtol=1e-12)
    assert "person" in render_report(large, examples=True)
    for column, exact_column in zip(inspect(TABLE).columns, exact_columns, strict=True):
        assert column == pytest.approx(exact_column | {"distinct": column["distinct"]})
        assert column["distinct"] == pytest.approx(exact_column["distinct"], rel=0.05)


def test_labels_are_invariant_to_units_and_to_row_and_column_order(monkeypatch):
    force_batching(monkeypatch, 1700, on_disk=False)
    order = np.random.default_rng(1).permutation(ROW_COUNT)
    permuted = TABLE[order, ::-1].with_columns(pl.col("spend") * 1.17)
    expected_labels = segment(TABLE, 7, **DEFAULT_OPTIONS).labels[order]
    assert_array_equal(segment(permuted, 7, **DEFAULT_OPTIONS).labels, expected_labels)


def test_sampling_preserves_a_cluster_of_five_distant_rows(monkeypatch):
    force_batching(monkeypatch, 20_000, on_disk=False)
    rng = np.random.default_rng(1)
    X = rng.normal(size=(100_000, 3)) + rng.choice([0, 8], (100_000, 1))
    X[-5:] += [900, -900, 0]
    assert segment(X, 3, scale="none").sizes[-1] == 5


def test_warm_start_keeps_cluster_numbers(monkeypatch, input_directory):
    previous = segment(TABLE[:500], 3, **DEFAULT_OPTIONS)
    force_batching(monkeypatch, 1700, on_disk=True)
    refitted = segment(input_directory / "partitions", from_model=previous.model)
    assert refitted.kept == np.mean(refitted.labels == previous.predict(TABLE).labels) > 0.98


def test_invalid_weight_is_reported_with_its_file_and_row(monkeypatch, tmp_path):
    force_batching(monkeypatch, 1700, on_disk=True)
    TABLE.write_parquet(tmp_path / "a.parquet")
    TABLE.with_columns(weight=8000 - pl.col("id")).write_parquet(tmp_path / "b.parquet")
    with pytest.raises(InputError, match=r"row 8,001 of b\.parquet is '-1'"):
        segment(tmp_path, 3, weights="weight")


@pytest.mark.parametrize("options", [{"size_max": 3100, **DEFAULT_OPTIONS}, {"text": "group"}])
def test_in_memory_feature_is_rejected_only_if_memory_is_insufficient(monkeypatch, input_directory, options):
    path = input_directory / "in.csv"
    expected_labels = segment(path, 3, **options).labels
    force_batching(monkeypatch, 1700, on_disk=True)
    assert_array_equal(segment(path, 3, **options).labels, expected_labels)
    monkeypatch.setattr(store, "UNCHECKED_BYTES", 0)
    monkeypatch.setattr(store, "get_available_memory", lambda: 1000)
    with pytest.raises(InputError, match=r"in\.csv needs at least \d+ MB of memory at once"):
        segment(path, 3, **options)


def test_result_of_a_large_table_can_be_pickled(monkeypatch):
    force_batching(monkeypatch, 1700, on_disk=True)
    segmentation = segment(TABLE, **CASES["weights and test set"])
    restored = pickle.loads(pickle.dumps(segmentation))
    assert str(restored) == str(segmentation)
    assert restored.table.equals(segmentation.table)
