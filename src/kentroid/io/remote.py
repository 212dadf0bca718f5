"""URLs and file objects as input. They are copied to temporary files, which are then read like any others."""

import os
import re
import shutil
import tempfile
import weakref
from pathlib import Path, PurePosixPath
from typing import Any

from kentroid.core.errors import InputError
from kentroid.core.extras import import_optional
from kentroid.core.types import PathLike
from kentroid.runtime.memory import find_temporary_directory

_URL_PATTERN = re.compile(r"(?:\w+::)*[A-Za-z][\w+.-]+://")  # One letter would be a Windows drive.


def is_file_object(source: Any) -> bool:
    return callable(getattr(source, "read", None))


def get_opened_paths(file: Any) -> tuple[Path, ...]:
    """Return the path from which a file object was opened, if there is one."""
    name = getattr(file, "name", None)
    return (Path(name).absolute(),) if isinstance(name, str | os.PathLike) and os.path.isfile(name) else ()


def copy_file_object(file: Any, owner: object) -> Path:
    """Return a temporary copy of `file`, which is deleted when `owner` is collected."""
    name = next((path.name for path in get_opened_paths(file)), "the file object")
    return _copy_file(file, _create_directory(owner) / name)


def localize_url(source: PathLike, owner: object) -> PathLike:
    """Return a local path for a URL, and any other path unchanged. A copy is deleted when `owner` is collected."""
    if not (isinstance(source, str) and _URL_PATTERN.match(source)):
        return source
    fsspec = import_optional("fsspec", extra="remote")
    try:
        file_system, path = fsspec.url_to_fs(source)
        if "file" in file_system.protocol and "::" not in source:
            return Path(path)
        return _download_files(fsspec.open_files(source), owner)
    except InputError:
        raise
    except Exception as error:  # Each file system has its own exception types.
        raise InputError(
            f"Cannot read the URL ({type(error).__name__}: {error}). Name a file, or several with a glob pattern."
        ) from error


def _download_files(files: list[Any], owner: object) -> Path:
    """Return the copy of a single file, or a directory that has the relative paths of several."""
    if not files:
        raise FileNotFoundError("no file matches the pattern")
    # A query string can hold a credential, and ".." would leave the directory.
    paths = [PurePosixPath(file.path.partition("?")[0].replace("\\", "/").replace("..", "__")) for file in files]
    root = PurePosixPath(os.path.commonpath([path.parent for path in paths]))
    directory = _create_directory(owner) / (root.name or "files")
    for file, path in zip(files, paths, strict=True):
        with file as content:
            copy = _copy_file(content, directory / path.relative_to(root))
    return copy if len(files) == 1 else directory


def _create_directory(owner: object) -> Path:
    directory = tempfile.mkdtemp(prefix="kentroid-", dir=find_temporary_directory())
    weakref.finalize(owner, shutil.rmtree, directory, ignore_errors=True)
    return Path(directory)


def _copy_file(file: Any, path: Path) -> Path:
    """Copy the rest of a binary file, or of a text file as UTF-8."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        is_text = isinstance(file.read(0), str)
        with path.open("w", encoding="utf-8", newline="") if is_text else path.open("wb") as copy:
            shutil.copyfileobj(file, copy)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot copy {path.name} to the temporary directory: {error}.") from error
    return path
