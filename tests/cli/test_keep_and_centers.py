import numpy as np
import polars as pl
import pytest
from support.batching import force_batching
from support.cli import read_files, run_cli
from support.input_kinds import make_directions, make_documents

from kentroid import InputError, segment

READERS = {"csv": pl.read_csv, "parquet": pl.read_parquet, "xlsx": pl.read_excel}


@pytest.fixture(autouse=True)
def rows(working_directory):
    frame = make_directions()
    frame.write_csv("rows.csv")
    return frame


@pytest.mark.parametrize("extension", READERS)
@pytest.mark.parametrize("on_disk", [False, True])
def test_keep_writes_selected_columns_in_requested_order(rows, monkeypatch, extension, on_disk):
    if on_disk:
        force_batching(monkeypatch, 70, on_disk=True)
    run_cli("cluster rows.csv -k 3 -o all.parquet --save model.json")
    expected = pl.read_parquet("all.parquet").select("group", "v", "cluster")
    for command in ("cluster rows.csv -k 3", "predict model.json rows.csv"):
        run_cli(f"{command} --keep group,1 -o kept.{extension}")
        output = READERS[extension](f"kept.{extension}")
        assert output.columns == ["group", "v", "cluster", "distance"]
        assert output.drop("distance").equals(expected)


def test_keep_selects_columns_of_array():
    X = make_directions().to_numpy()
    segment(X, k=3).write("kept.parquet", keep="column_2")
    np.testing.assert_array_equal(pl.read_parquet("kept.parquet").drop("cluster", "distance"), X[:, 1:2])


def test_centers_are_cluster_means_in_original_units(rows):
    run_cli("cluster rows.csv -k 3 --ignore group --centers centers.npy -o out.csv")
    means = pl.read_csv("out.csv").group_by("cluster").mean().sort("cluster").select(list("vwxyz"))
    np.testing.assert_allclose(np.load("centers.npy"), means.to_numpy())


def test_centers_of_documents_are_their_vectors():
    result = segment(make_documents(), k=3, text="message")
    result.write_centers("centers.npy")
    similarities = result.transform(make_documents()) @ np.load("centers.npy").T
    np.testing.assert_array_equal(similarities.argmax(axis=1), result.labels)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("rows.csv --keep v", "Add -o"),
        ("rows.csv --keep absent -o out.csv", "no column 'absent'"),
        ("rows.csv --keep , -o out.csv", "--keep selects no column"),
        ("rows.csv --centers centers.csv", "ends in .npy"),
        ("rows.csv --centers -", "cannot write to standard output"),
        ("rows.csv --centers same.npy --save same.npy", "both name same.npy"),
        ("rows.npy --centers rows.npy", "never overwritten"),
        ("'*.npy' --centers rows.npy", "never overwritten"),
    ],
)
def test_invalid_output_options_change_no_file(rows, working_directory, arguments, message):
    np.save("rows.npy", rows.to_numpy())
    files = read_files(working_directory)
    assert message in run_cli(f"cluster {arguments} -k 3", expected_exit_code=2).stderr
    assert read_files(working_directory) == files


def test_write_centers_does_not_overwrite_input(rows):
    np.save("rows.npy", rows.to_numpy())
    with pytest.raises(InputError, match="never overwritten"):
        segment("rows.npy", k=3).write_centers("rows.npy")
