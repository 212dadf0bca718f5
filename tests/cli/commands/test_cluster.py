import json

import numpy as np
import polars as pl
import pytest
from support.cli import read_files, run_cli


def test_cluster_prints_a_summary_and_writes_no_file_by_default(working_directory):
    summary = run_cli("cluster in.csv -k 2..6 --describe group").stdout
    assert "3 clusters" in summary
    assert "id (identifier)  [override: --columns]" in summary
    assert "group=students" in summary
    assert list(read_files(working_directory)) == ["in.csv"]


def test_json_is_consistent_with_the_written_rows():
    result = json.loads(run_cli("cluster in.csv -k 3 --label group --test-size 0.2 --json -o out.csv").stdout)
    rows = pl.read_csv("out.csv")
    assert rows.drop("cluster", "distance").equals(pl.read_csv("in.csv"))
    assert result["evaluation"]["test"]["rows"] == 60
    for cluster in result["clusters"]:
        cluster_rows = rows.filter(cluster=cluster["id"])
        assert cluster["size"] == cluster_rows.height
        assert cluster["center"]["income"] == pytest.approx(cluster_rows["income"].mean())


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_array_is_clustered_without_scaling(dtype):
    np.save("in.npy", np.array([[0, 0], [0, 1], [0, 2], [9, 0], [9, 2]], dtype))
    result = json.loads(
        run_cli("cluster in.npy -k 2 --scale none --init random --n-init 5 --search none --json").stdout
    )
    assert result["inertia"] == 4
    assert result["clusters"][1]["center"] == {"column_1": 9, "column_2": 1}
