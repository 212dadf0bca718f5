import errno
import os

import pytest

from kentroid.core.errors import InputError
from kentroid.runtime.atomic_write import atomic_write


@pytest.mark.parametrize(
    ("error", "expected_type"),
    [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(errno.ENOSPC, "No space"), InputError)],
)
def test_failed_write_leaves_existing_file_unchanged(tmp_path, error, expected_type):
    path = tmp_path / "out.csv"
    path.write_text("old")

    def write_and_raise():
        with atomic_write(path) as file:
            file.write(b"partial")
            raise error

    with pytest.raises(expected_type):
        write_and_raise()
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "old"


@pytest.mark.skipif(os.name != "posix", reason="requires symbolic links and permissions")
def test_replacing_file_preserves_symlink_and_permissions(tmp_path):
    target = tmp_path / "target.csv"
    target.touch(0o600)
    symlink = tmp_path / "symlink.csv"
    symlink.symlink_to(target)
    with atomic_write(symlink) as file:
        file.write(b"new")
    assert symlink.is_symlink()
    assert target.read_text() == "new"
    assert target.stat().st_mode & 0o777 == 0o600
