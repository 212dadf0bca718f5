import json
from pathlib import Path

import numpy as np
import pytest
from support import naive
from support.cli import run_cli


@pytest.fixture(autouse=True)
def blobs_file(working_directory):
    """Write blobs.csv, with three groups and an unrelated Boolean column."""
    X, _ = naive.make_blobs([[0, 0], [9, 0], [0, 9]], std=1)
    lines = [f"{x:.3f},{y:.3f},{flag}" for (x, y), flag in zip(X, np.resize(["yes", "no"], len(X)), strict=True)]
    Path("blobs.csv").write_text("\n".join(["x,y,member", *lines]))


def test_bar_chart_marks_the_recommended_k():
    lines = run_cli("elbow blobs.csv -k 6").stdout.splitlines()
    chart_rows = [line for line in lines if "#" in line or line.endswith(" .")]
    assert lines[0].startswith("Recommended: k = 3")
    assert [row.split()[0] for row in chart_rows] == list("123456")
    assert ["recommended" in row for row in chart_rows] == [False, False, True, False, False, False]


def test_json_agrees_with_the_cluster_command():
    result = json.loads(run_cli("elbow blobs.csv --json").stdout)
    assert result["k"] == result["elbow"] == json.loads(run_cli("cluster blobs.csv --json").stdout)["k"] == 3
    assert {"k", "wcss", "silhouette", "calinski_harabasz", "davies_bouldin", "gap"} <= set(result["scores"][0])


@pytest.mark.parametrize(("k", "expected_text"), [("9..2", "ascending range"), ("500..600", "possible with 180 rows")])
def test_invalid_range_is_rejected(k, expected_text):
    result = run_cli(f"elbow blobs.csv -k {k}", expected_exit_code=2)
    assert result.stdout == ""
    assert expected_text in result.stderr
