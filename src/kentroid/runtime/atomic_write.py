"""Atomic writes of files and directories, and the validation of output paths before any work is done."""

import os
import re
import secrets
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from kentroid.core.errors import InputError
from kentroid.core.types import PathLike


def check_writable(path: PathLike, inputs: Sequence[PathLike] = ()) -> None:
    """Raise `InputError` if `path` cannot be written or is one of `inputs`, where "-" is standard input."""
    target = _resolve_path(path)
    _check_parent_exists(target)
    if os.path.exists(target) and not os.path.isfile(target):
        raise InputError(f"{os.fspath(path)} is a directory or a device. Specify a file name.")
    for input_path in inputs:
        with suppress(OSError):  # A file that does not exist cannot be an input.
            input_status = os.fstat(0) if os.fspath(input_path) == "-" else _resolve_path(input_path).stat()
            if os.path.samestat(input_status, target.stat()):
                raise InputError(f"{os.fspath(path)} is the input, which is never overwritten. Choose another name.")
    if os.path.exists(target) and not os.access(target, os.W_OK):
        raise InputError(f"{os.fspath(path)} is read-only. Choose another name, or grant write permission.")
    # On network drives and under access control lists, only an actual write is a reliable test.
    temporary_path = _generate_temporary_path(target)
    try:
        temporary_path.touch(exist_ok=False)
        temporary_path.unlink()
        with suppress(FileNotFoundError):
            target.stat()  # Fails if the name is too long.
    except OSError as error:
        raise _create_write_error(path, error) from error


@contextmanager
def atomic_write(path: PathLike) -> Iterator[BinaryIO]:
    """Yield a binary file that replaces `path` when the block ends, and is deleted if the block raises.

    Symbolic links are followed, and a replaced file keeps its permissions.
    """
    target = _resolve_path(path)
    temporary_path = _generate_temporary_path(target)
    try:
        with temporary_path.open("xb") as file:
            with suppress(OSError):  # The target may not exist, or the file system may have no permissions.
                shutil.copymode(target, temporary_path)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(target)
    except OSError as error:
        raise _create_write_error(path, error) from error
    finally:
        with suppress(OSError):
            temporary_path.unlink()


def check_output_directory(path: PathLike, filename_pattern: str, inputs: Sequence[PathLike] = ()) -> None:
    """Raise `InputError` unless the directory `path` can be replaced.

    It must contain none of `inputs`, and only files whose names match the regular expression `filename_pattern`.
    """
    target = _resolve_path(path)
    if os.path.exists(target) and not os.path.isdir(target):
        raise InputError(f"{target.name} is a file, but the trailing / requests a directory. Choose another name.")
    filenames = sorted(os.listdir(target)) if os.path.exists(target) else []
    for filename in filenames:
        if not re.fullmatch(filename_pattern, filename):
            raise InputError(
                f"The directory {os.fspath(path)} already contains {filename!r}. Specify a new or empty directory."
            )
    if filenames and any(_resolve_path(input_path).is_relative_to(target) for input_path in inputs):
        raise InputError(f"{os.fspath(path)} contains the input, which is never overwritten. Choose another name.")
    _check_parent_exists(target)
    check_writable(_generate_temporary_path(target))


@contextmanager
def atomic_write_directory(path: PathLike) -> Iterator[Path]:
    """Yield an empty directory that replaces `path` when the block ends. Call `check_output_directory` first."""
    target = _resolve_path(path)
    temporary_path = _generate_temporary_path(target)
    backup_path = _generate_temporary_path(target)
    try:
        temporary_path.mkdir()
        with suppress(OSError):
            shutil.copymode(target, temporary_path)
        yield temporary_path
        with suppress(FileNotFoundError):
            target.rename(backup_path)
        temporary_path.rename(target)
    except OSError as error:
        raise _create_write_error(path, error) from error
    finally:
        if backup_path.exists() and not target.exists():
            backup_path.rename(target)
        # The temporary directory is removed twice, because a worker may create a file during the first removal.
        for directory in (backup_path, temporary_path, temporary_path):
            shutil.rmtree(directory, ignore_errors=True)


def _resolve_path(path: PathLike) -> Path:
    return Path(os.path.realpath(os.path.expanduser(path)))


def _generate_temporary_path(target: Path) -> Path:
    """Return an unused name in the directory of `target`, since a rename is atomic only within a file system."""
    return target.with_name(f".kentroid-{secrets.token_hex(8)}.tmp")


def _check_parent_exists(target: Path) -> None:
    if not os.path.isdir(target.parent):
        raise InputError(
            f"The directory {str(target.parent)!r} does not exist, so {target.name} cannot be written. Create it first."
        )


def _create_write_error(path: PathLike, error: OSError) -> InputError:
    return InputError(
        f"{os.fspath(path)} cannot be written: {error.strerror or error}. Nothing was changed. "
        "Check that the disk has free space and that no other program has the file open, or choose another path."
    )
