import pytest
from support.customers import make_customers


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_customers().write_csv("in.csv")
    return tmp_path
