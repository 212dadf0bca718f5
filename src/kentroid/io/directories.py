"""Expansion of a directory, a glob pattern or a list of paths into the files of one table."""

import os
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, takewhile
from pathlib import Path
from urllib.parse import unquote

from kentroid.core.errors import InputError
from kentroid.core.formatting import format_count, format_list
from kentroid.io.errors import create_read_error
from kentroid.io.unsupported_formats import check_table_format
from kentroid.table.columns import make_unique_names

_DOCUMENT_FORMAT = "text"
_PART_FORMAT = "part"
# The output files of Spark and Hadoop (part-00000, part-r-00000), Hive (000000_0), Athena and Trino, and Redshift.
_PART_FILE_PATTERN = re.compile(
    r"(part-([mr]-)?[0-9]{5,}(-[0-9a-z-]+)?|[0-9]{6}_[0-9](_copy_[0-9]+)?|[0-9]{8}_[0-9]{6}_[0-9]{5}_[0-9a-z_-]+"
    r"|.*[0-9]{4}_part_[0-9]{2,})(\.txt|\.c[0-9]{3})?"
)
# A directory is read in the format that has the most files in it. In a tie, the first of these formats is used.
_SUFFIXES_BY_FORMAT = {
    "Parquet": (".parquet", ".parq", ".pq"),
    "Arrow IPC": (".arrow", ".feather", ".ipc"),
    "CSV": (".csv", ".tsv"),
    "JSON": (".jsonl", ".ndjson", ".json"),
    "Excel": (".xlsx", ".xls", ".ods"),
    "NumPy": (".npy",),
    _PART_FORMAT: (),
    _DOCUMENT_FORMAT: (
        ".txt",
        ".text",
        ".md",
        ".markdown",
        ".rst",
        ".html",
        ".htm",
        ".xml",
        ".tex",
        ".eml",
        ".log",
        "",
    ),
}
_FORMAT_BY_SUFFIX = {suffix: name for name, suffixes in _SUFFIXES_BY_FORMAT.items() for suffix in suffixes}
_HIVE_NULL_VALUE = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True, slots=True, kw_only=True)
class FileSet:
    """The files of one table.

    Attributes
    ----------
    name : str
        The name of the table in messages.
    root : Path
        The directory to which file names are relative.
    paths : tuple of Path
        The files in natural sort order, in which `part-2` precedes `part-10`.
    has_documents : bool
        Whether every file has the suffix of a text document, not of a table.
    notes : list of str
        A note on the files that were skipped, if any.
    """

    name: str
    root: Path
    paths: tuple[Path, ...]
    has_documents: bool
    notes: list[str] = field(default_factory=list)

    def get_file_name(self, path: Path) -> str:
        """Return `path` relative to `root`, with forward slashes and with undecodable bytes escaped."""
        return Path(os.path.relpath(path, self.root)).as_posix().encode(errors="backslashreplace").decode()


def find_file_set(path: Path) -> FileSet | None:
    """Return the files under a directory or matching a glob pattern, or None if `path` is neither."""
    if os.path.isdir(path):
        name = path.resolve().name or str(path)
        return _select_most_frequent_format(name, path, list(_walk_files(path)), f"The directory {str(path)!r}")
    if os.path.exists(path) or not re.search(r"[*?[]", str(path)):
        return None
    # The existing prefix of the path is literal, even if it contains brackets.
    root = next(parent for parent in path.parents if os.path.isdir(parent))
    pattern_parts = [part if part == "**" else re.sub(r"\*+", "*", part) for part in path.relative_to(root).parts]
    files = set(_expand_pattern(root, pattern_parts))
    if not files:
        raise InputError(f"No file matches {str(path)!r}. Check the pattern and its directory.")
    name = "/".join(path.parts[max(0, len(root.parts) - 1) :])
    return _select_most_frequent_format(name, root, list(files), repr(str(path)))


def create_file_set(paths: Sequence[Path]) -> FileSet:
    """Return the files of an explicit list, such as a glob that the shell expanded. No listed file is skipped."""
    absolute_paths: set[Path] = set()
    for path in paths:
        file_set = find_file_set(path)
        absolute_paths.update(Path(os.path.abspath(file)) for file in (file_set.paths if file_set else [path]))
    _check_data_directories(absolute_paths)
    files = _sort_distinct_files(absolute_paths)
    return FileSet(
        name=f"{files[0].name} and {len(files) - 1:,} more",
        root=Path(os.path.commonpath([file.parent for file in files])),
        paths=tuple(files),
        has_documents=all(_get_format_name(file) == _DOCUMENT_FORMAT for file in files),
    )


def parse_hive_partition(file_name: str) -> dict[str, str | None]:
    """Return the column values that a Hive-partitioned export stores in directory names such as `year=2024/`."""
    encoded_values = dict(part.split("=", 1) for part in Path(file_name).parts[:-1] if "=" in part[1:])
    column_names = make_unique_names([unquote(key) for key in encoded_values])
    values = [None if value == _HIVE_NULL_VALUE else unquote(value) for value in encoded_values.values()]
    return dict(zip(column_names, values, strict=True))


def _select_most_frequent_format(name: str, root: Path, files: list[Path], description: str) -> FileSet:
    """Return the files of the most frequent format. `description` is the subject of the error if there are none."""
    _check_data_directories(files)
    files_by_format: dict[str | None, list[Path]] = {}
    for file in _sort_distinct_files(files):
        files_by_format.setdefault(_get_format_name(file), []).append(file)
    format_name = max(_SUFFIXES_BY_FORMAT, key=lambda candidate: len(files_by_format.get(candidate, ())))
    if format_name not in files_by_format:
        problem = f"contains only unsupported files such as {min(files).name}" if files else "is empty"
        raise InputError(
            f"{description} {problem}. Specify Parquet or CSV files, or text documents such as .txt and .html."
        )
    paths = tuple(files_by_format.pop(format_name))
    file_set = FileSet(name=name, root=root, paths=paths, has_documents=format_name == _DOCUMENT_FORMAT)
    skipped_names = [file_set.get_file_name(file) for file in chain.from_iterable(files_by_format.values())]
    if skipped_names:
        file_set.notes.append(
            f"Read {format_count(len(paths), f'{format_name} file')} and skipped {format_list(skipped_names, 3)}. "
            "Use a glob pattern such as 'directory/*.csv' to select other files."
        )
    return file_set


def _get_format_name(file: Path) -> str | None:
    name = file.name.lower().removesuffix(".gz")
    format_name = _FORMAT_BY_SUFFIX.get(Path(name).suffix)
    if format_name in (None, _DOCUMENT_FORMAT) and _PART_FILE_PATTERN.fullmatch(name):
        return _PART_FORMAT
    return format_name


def _check_data_directories(files: Iterable[Path]) -> None:
    check_table_format({file.parent for file in files if file.suffix in (".parquet", ".orc", ".avro")})


def _expand_pattern(root: Path, pattern_parts: list[str]) -> Iterator[Path]:
    """Yield the visible files under `root` that match a glob pattern or are in a directory that matches it."""
    # `Path.glob` either ignores linked directories in `**` or follows their cycles, so `_walk_files` expands `**`.
    prefix_parts = list(takewhile(lambda part: part != "**", pattern_parts))
    pattern = Path(*pattern_parts)
    for match in root.glob(str(Path(*prefix_parts))) if prefix_parts else [root]:
        if not any(map(_is_hidden, match.relative_to(root).parts)):
            for file in _walk_files(match):
                relative_path = file.relative_to(root)
                if relative_path.full_match(pattern) or relative_path.full_match(pattern / "**"):
                    yield file


def _walk_files(path: Path) -> Iterator[Path]:
    """Yield `path` if it is a file, and every visible file under it if it is a directory.

    Symbolic links are followed, except to `path`, to its ancestors and to directories that were already visited.
    """

    def raise_read_error(error: OSError) -> None:
        raise create_read_error(error.filename, error) from error

    if path.is_file():
        yield path
    if not path.is_dir():
        return
    visited_directories = set(path.resolve().parents)
    top_directories = deque([path])  # Linked directories are walked last, so that a file keeps its real name.
    while top_directories:
        for directory, subdirectory_names, file_names in os.walk(top_directories.popleft(), onerror=raise_read_error):
            real_directory = Path(directory).resolve()
            if real_directory in visited_directories:
                subdirectory_names.clear()
                continue
            visited_directories.add(real_directory)
            subdirectory_names[:] = sorted(name for name in subdirectory_names if not _is_hidden(name))
            top_directories.extend(filter(Path.is_symlink, (Path(directory, name) for name in subdirectory_names)))
            files = (Path(directory, name) for name in file_names if not _is_hidden(name))
            yield from (file for file in files if not file.is_fifo())  # Opening a pipe blocks until it has a writer.


def _sort_distinct_files(files: Iterable[Path]) -> list[Path]:
    """Return `files` in natural sort order, with one path for a file that symbolic links give several."""
    path_by_target: dict[str, Path] = {}
    for file in sorted(files, key=_get_natural_sort_key):
        target = os.path.realpath(file)
        if target not in path_by_target or target == os.path.abspath(file):
            path_by_target[target] = file
    return sorted(path_by_target.values(), key=_get_natural_sort_key)


def _is_hidden(name: str) -> bool:
    """Return whether `name` is a dotfile, or a marker of Spark, Dask or Office such as `_SUCCESS` or `~$book.xlsx`."""
    return name.startswith((".", "~$", "__MACOSX")) or bool(re.match(r"_[A-Za-z_]+(_[0-9]+)?$", name))


def _get_natural_sort_key(path: Path) -> tuple[list[list[str | int]], Path]:
    """Return a key that compares runs of digits as integers."""
    component_keys: list[list[str | int]] = []
    for component in path.parts:
        tokens = re.split(r"([0-9]{1,30})", component)  # The tokens at odd indices are the digits.
        component_keys.append([int(token) if index % 2 else token for index, token in enumerate(tokens)])
    return component_keys, path
