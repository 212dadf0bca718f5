import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.spatial.distance import cdist
from sklearn.metrics import adjusted_rand_score
from support.batching import force_batching
from support.cli import run_cli
from support.input_kinds import make_vector_column

from kentroid import InputError, inspect, load, segment
from kentroid.io.read import read_table
from kentroid.preprocessing.vectors import read_vectors

LENGTH = 160


def make_vectors(row_count=300, seed=0):
    """Return float32 vectors around three fixed centers, and their groups."""
    frame = make_vector_column(row_count, seed, LENGTH)
    return frame["vector"].to_numpy(), frame["group"].to_numpy()


VECTORS, GROUPS = make_vectors()
FRAME = pl.DataFrame({"id": [f"row {index}" for index in range(300)], "tokens": np.arange(300) % 7, "vector": VECTORS})


def replace_vectors(cells, frame=FRAME):
    """Return `frame` with a list column in which the rows that are keys of `cells` have those values."""
    vectors = [cells.get(index, vector) for index, vector in enumerate(VECTORS.tolist())]
    return frame.with_columns(vector=pl.Series(vectors, dtype=pl.List(pl.Float32)))


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["one batch", "in memory", "on disk"])
def batching(request, monkeypatch):
    if request.param != "one batch":
        force_batching(monkeypatch, 70, on_disk=request.param == "on disk")


COLUMNS = {
    "list": lambda: pa.array(list(VECTORS), pa.list_(pa.float32())),
    "large list": lambda: pa.array(list(VECTORS.astype("f8")), pa.large_list(pa.float64())),
    "fixed size": lambda: pa.array(list(VECTORS), pa.list_(pa.float32(), LENGTH)),
    "float16": lambda: pa.array(list(VECTORS.astype("f2"))),
    "int8": lambda: pa.array(list((10 * VECTORS).astype("i1"))),
    "tensor": lambda: pa.FixedShapeTensorArray.from_numpy_ndarray(VECTORS),
}


@pytest.mark.parametrize("column_type", COLUMNS)
def test_vector_column_is_only_input_and_is_written_unchanged(column_type, batching):
    table = pa.table({"tokens": FRAME["tokens"], "vector": COLUMNS[column_type]()})
    pq.write_table(table, "in.parquet", row_group_size=64)
    run_cli("cluster in.parquet -k 3 -o out.parquet")
    output = pq.read_table("out.parquet")
    assert adjusted_rand_score(GROUPS, output["cluster"]) == 1
    assert output.select(["tokens", "vector"]).equals(pq.read_table("in.parquet"))


@pytest.mark.parametrize("convert_cell", [np.asarray, np.ndarray.tolist, list, tuple, lambda row: [0, *row.tolist()]])
def test_pandas_cells_are_vectors(convert_cell):
    cells = [None, float("nan"), *map(convert_cell, VECTORS[2:])]
    result = segment(pd.DataFrame({"tokens": FRAME["tokens"], "vector": cells}), k=3)
    assert result.features == ["vector"]
    assert result.labels[:2].tolist() == [-1, -1]
    assert adjusted_rand_score(GROUPS[2:], result.labels[2:]) == 1


@pytest.mark.parametrize("open_writer", [pa.ipc.new_file, pa.ipc.new_stream])
def test_arrow_ipc_gives_labels_of_frame(open_writer, batching):
    table = FRAME.to_arrow()
    with open_writer("in.arrow", table.schema) as writer:
        writer.write_table(table, max_chunksize=50)
    np.testing.assert_array_equal(segment("in.arrow", k=3).labels, segment(FRAME, k=3).labels)


def test_truncated_arrow_ipc_is_rejected(tmp_path):
    (tmp_path / "in.arrow").write_bytes(FRAME.write_ipc(None).getvalue()[:5000])
    with pytest.raises(InputError, match="Arrow IPC"):
        segment("in.arrow", k=3)


@pytest.mark.parametrize("column_type", ["list", "fixed size"])
def test_vectors_are_not_copied(column_type):
    column = COLUMNS[column_type]()
    vectors = read_vectors(read_table(pa.table({"vector": column})).to_batch(), ["vector"], LENGTH)
    assert np.shares_memory(vectors, column.flatten().to_numpy())


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_labels_and_distances_match_centers(metric, batching):
    result = segment(FRAME, k=5, metric=metric)
    result.write_centers("centers.npy")
    distances = cdist(VECTORS, np.load("centers.npy"), metric)
    np.testing.assert_array_equal(result.labels, distances.argmin(axis=1))
    np.testing.assert_allclose(result.distances, distances.min(axis=1), rtol=1e-4)


def test_result_does_not_depend_on_row_order(batching):
    np.testing.assert_array_equal(segment(FRAME.reverse(), k=7).labels[::-1], segment(FRAME, k=7).labels)


def test_dask_gives_local_result(monkeypatch):
    distributed = pytest.importorskip("distributed")
    force_batching(monkeypatch, 70, on_disk=True)
    FRAME.write_parquet("in.parquet", row_group_size=64)
    with distributed.Client(processes=False, n_workers=1, dashboard_address=None) as client:
        labels = segment("in.parquet", k=5, scheduler=client).labels
    np.testing.assert_array_equal(labels, segment("in.parquet", k=5).labels)


def test_missing_vectors_get_no_cluster(batching):
    cells = dict.fromkeys(range(80)) | {100: [None] + [1.0] * (LENGTH - 1), 200: [float("inf")] * LENGTH}
    result = segment(replace_vectors(cells), k=3)
    assert np.flatnonzero(result.labels == -1).tolist() == list(cells)
    assert adjusted_rand_score(np.delete(GROUPS, list(cells)), np.delete(result.labels, list(cells))) == 1


def test_zero_vector_gets_no_cluster_under_cosine():
    result = segment(replace_vectors({5: [0.0] * LENGTH}), k=3, metric="cosine")
    assert np.flatnonzero(result.labels == -1).tolist() == [5]


def test_ragged_vector_is_named(batching):
    frame = replace_vectors({0: None, 149: [1.0, 2.0]})
    message = f"row 150 has length 2, but the most common length is {LENGTH}"
    with pytest.raises(InputError, match=message):
        segment(frame, k=3)
    with pytest.raises(InputError, match=message):
        segment(FRAME, k=3).predict(frame)
    assert segment(frame, k=3, ignore="vector").features == ["tokens"]


def test_lists_of_varying_length_are_metadata():
    lists = [[1] * (index % 5) for index in range(300)]
    frame = FRAME.with_columns(token_ids=pl.Series(lists), scores=pl.Series(lists).cast(pl.List(pl.Float32)))
    assert segment(frame, k=3).features == ["vector"]


def test_columns_selects_among_several_vector_columns():
    frame = FRAME.with_columns(other=pl.Series(VECTORS[:, :4]))
    with pytest.raises(InputError, match="'vector', 'other'"):
        segment(frame, k=3)
    assert segment(frame, k=3, columns="other").features == ["other"]
    assert segment(frame, k=3, ignore="other").features == ["vector"]
    assert segment(frame, k=3, columns="tokens").features == ["tokens"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": "vector,tokens"}, "must be the only input"),
        ({"scale": "standard"}, "Omit `scale`"),
        ({"describe": "vector"}, "Remove it from `describe`"),
        ({"label": "vector"}, "Remove it from `label`"),
        ({"text": "vector"}, "holds vectors"),
        ({"geo": "vector,tokens"}, "holds vectors"),
        ({"rules": True}, "does not apply to vectors"),
    ],
)
def test_conflicting_option_is_rejected(options, message):
    with pytest.raises(InputError, match=message):
        segment(FRAME, k=3, **options)


def test_other_columns_describe_label_and_weight(batching):
    frame = FRAME.with_columns(group=GROUPS, size=10 * GROUPS)
    result = segment(frame, k=3, describe="size", label="group", weights="tokens")
    assert result.evaluation.all.ari == 1
    assert sorted(result.profile["size"]) == [0, 10, 20]
    expected_center = np.average(VECTORS[GROUPS == 0], axis=0, weights=FRAME["tokens"].filter(GROUPS == 0))
    np.testing.assert_allclose(result.centers.row(0), expected_center, atol=1e-5)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_saved_model_predicts_and_refits_new_vectors(metric):
    segment(FRAME, k=3, metric=metric).save("model.json")
    segment(VECTORS, k=3, metric=metric).save("array_model.json")
    vectors, groups = make_vectors(seed=1)
    pl.DataFrame({"Vector": vectors}).write_parquet("new.parquet")
    for model in map(load, ["model.json", "array_model.json"]):
        for source in ("new.parquet", vectors):
            prediction = model.predict(source)
            np.testing.assert_array_equal(prediction.labels, groups)
            assert prediction.drift == []
            assert segment(source, from_model=model).kept == 1


def test_predict_reports_other_vectors():
    result = segment(FRAME, k=3)
    assert [drift.column for drift in result.predict(pl.DataFrame({"vector": VECTORS + 1})).drift] == ["vector"]
    assert result.predict(replace_vectors({0: None}).head(1)).labels.tolist() == [-1]
    for source in (pl.DataFrame({"vector": VECTORS[:, :8]}), VECTORS[:, :8]):
        with pytest.raises(InputError, match=f"have length 8, and the model's have length {LENGTH}"):
            result.predict(source)
    with pytest.raises(InputError, match="holds numbers, not vectors"):
        result.predict(pl.DataFrame({"vector": [1.5]}))


@pytest.mark.parametrize("source", [FRAME, VECTORS], ids=["column", "array"])
def test_summary_and_report_do_not_list_components(source, tmp_path):
    result = segment(source)
    result.report("report.html", examples=True)
    assert result.k == 3
    assert result.names == [f"like row {rows[0] + 1}" for rows in result.typical_rows]
    assert len(str(result).splitlines()) < 16
    for text in (str(result), (tmp_path / "report.html").read_text()):
        assert "column_118" not in text
        assert "vector[" not in text


def test_wide_array_of_different_units_is_scaled_by_column():
    assert inspect(VECTORS).to_dict()["kind"] == "vectors"
    assert inspect(VECTORS * np.geomspace(1, 1e4, LENGTH)).to_dict()["kind"] == "columns"


def test_other_commands_accept_vector_column(batching):
    FRAME.write_parquet("in.parquet")
    assert json.loads(run_cli("elbow in.parquet -k 1..6 --json").stdout)["k"] == 3
    columns = json.loads(run_cli("inspect in.parquet --json").stdout)["columns"]
    assert [(column["name"], column["kind"]) for column in columns if column["role"] == "input"] == [
        ("vector", "vector")
    ]
