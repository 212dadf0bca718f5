import pytest


@pytest.fixture
def read_content(tmp_path):
    """Return a function that writes text or bytes to `tmp_path / "in.csv"`, and reads that file with `ReadOptions`."""
    # The GPU tests load this file on Python 3.12, on which `kentroid.io` cannot be imported.
    from kentroid.io.options import ReadOptions
    from kentroid.io.read import read_table

    def read_content(content, **options):
        path = tmp_path / "in.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, ReadOptions(**options))

    return read_content
