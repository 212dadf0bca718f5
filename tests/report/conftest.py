import numpy as np
import polars as pl
import pytest
from support.customers import make_customers

from kentroid import segment


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_customers().write_csv("in.csv")
    return tmp_path


@pytest.fixture(scope="session")
def segmentation():
    return segment(make_customers(), label="group")


@pytest.fixture(scope="session")
def markup_segmentation():
    """A result with HTML, mathtext and Jinja syntax in the names of its columns, levels, classes and clusters."""
    row_indices = np.arange(90)
    columns = {
        "<img src=x onerror=alert(1)> $\\frac{$": row_indices % 9,
        "_cost in $ per $unit " + "long " * 30: row_indices % 4 + 9 * (row_indices % 2),
        "kind": [f"</style><b id=injected>$x^^{index % 2}$" for index in row_indices],
        "$\\bad{$": [f"<script>alert({index % 3})</script> $\\bad{{$" for index in row_indices],
    }
    return segment(pl.DataFrame(columns), 2, label="4", names=["<i id=injected>$\\a{$", "_{{ 7 * 7 }}"], rules=True)
