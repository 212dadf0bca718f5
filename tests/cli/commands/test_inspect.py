import json

import polars as pl
import pytest
from support.cli import run_cli
from support.customers import make_customers


def test_inspect_reports_roles_statistics_and_correlations():
    table = make_customers()
    result = json.loads(run_cli("inspect in.csv --json").stdout)
    columns = {column["name"]: column for column in result["columns"]}
    assert [columns[name]["role"] for name in ("id", "age", "plan")] == ["left out", "input", "input"]
    assert columns["id"]["mean"] == pytest.approx(150.5)
    assert columns["income"]["missing"] == table["income"].null_count()
    assert result["correlations"]["matrix"][0][1] == pytest.approx(table.select(pl.corr("age", "income")).item())
    assert "left out (identifier)" in run_cli("inspect in.csv").stdout
