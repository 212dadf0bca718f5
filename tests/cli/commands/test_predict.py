import json
from pathlib import Path

import polars as pl
from support.cli import run_cli
from support.customers import make_customers


def test_predict_reproduces_the_training_labels():
    run_cli("cluster in.csv -k 3 --save m.json -o training.csv")
    assert run_cli("predict m.json in.csv --fail-on-drift -o -").stdout == Path("training.csv").read_text()


def test_fail_on_drift_exits_3_and_writes_no_rows():
    run_cli("cluster in.csv -k 3 --save m.json")
    make_customers().with_columns(pl.col("spend") * 100).write_csv("cents.csv")
    assert json.loads(run_cli("predict m.json cents.csv --json").stdout)["drift"][0]["column"] == "spend"
    result = run_cli("predict m.json cents.csv --fail-on-drift -o out.csv", expected_exit_code=3)
    assert "Drift in spend" in result.stderr
    assert not Path("out.csv").exists()
