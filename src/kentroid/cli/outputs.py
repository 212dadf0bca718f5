"""A command's output files: validating their paths, rendering their contents, and writing them together."""

import os
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from kentroid.cli.console import STANDARD_STREAM, print_notes, show_progress
from kentroid.core.errors import InputError
from kentroid.report.views import get_output_format
lazy from kentroid.core.types import PathLike
lazy from kentroid.io.write import validate_output_path
lazy from kentroid.report.plots.style import serialize_figure
lazy from kentroid.runtime.atomic_write import atomic_write, check_writable
lazy from kentroid.segmentation.model import LabeledTable

type OutputPaths = dict[str, str | None]  # The path of each output option, or None if it was not given.
type FileContents = dict[str, bytes]  # By path.

_MISSING_GLYPH_NOTE = (
    "Some characters in the plot appear as boxes. Install a font that has them, such as Noto Sans CJK."
)


def check_outputs(
    output_paths: OutputPaths, input_paths: Sequence[PathLike], *, as_json: bool = False, writes_image: bool = False
) -> None:
    """Raise `InputError` for a path that cannot be written, is an input, or is used by two options.

    With `writes_image`, -o is an image instead of a table.
    """
    options_by_destination = {STANDARD_STREAM: "--json"} if as_json else {}
    for option, path in output_paths.items():
        if path is None:
            continue
        if option == "-o" and not writes_image:
            validate_output_path(path, input_paths)
        elif path == STANDARD_STREAM:
            _check_standard_output(option)
        else:
            check_writable(path, input_paths)
        _reserve_destination(options_by_destination, option, path)
        if option in ("--plot", "--report", "--animate", "--centers"):
            get_output_format(option.removeprefix("--"), path)


def _check_standard_output(option: str) -> None:
    """Raise `InputError` unless `option` writes a PNG and standard output is redirected."""
    if option not in ("-o", "--plot"):
        raise InputError(f"{option} cannot write to standard output. Give it a file name.")
    if sys.stdout.isatty():
        raise InputError(f"{option} - would send a PNG to the terminal. Pipe it to a program, or give a file name.")


def _reserve_destination(options_by_destination: dict[str, str], option: str, path: str) -> None:
    is_standard_output = path == STANDARD_STREAM
    destination = path if is_standard_output else os.path.normcase(os.path.realpath(os.path.expanduser(path)))
    first_option = options_by_destination.setdefault(destination, option)
    if first_option == option:
        return
    if is_standard_output:
        raise InputError(
            f"{option} - and {first_option} would both write to standard output. Give {option} a file name."
        )
    raise InputError(f"{first_option} and {option} both name {path}. Give each its own file.")


def render_plot(plot: Callable[[str | None], Any], view: str | None, path: str | None) -> FileContents:
    """Return the file for --plot, from a result's `plot` method. If `path` is None, Matplotlib is not imported."""
    if path is None:
        return {}
    with summarize_warnings():
        return {path: serialize_figure(plot(view), get_output_format("plot", path))}


@contextmanager
def summarize_warnings() -> Iterator[None]:
    """Print each distinct warning as a note. Matplotlib's warnings, one for each missing glyph, become one note."""
    with warnings.catch_warnings(record=True) as records:
        warnings.filterwarnings("always", "Glyph .* missing")
        yield
    messages = (str(record.message) for record in records)
    print_notes(dict.fromkeys(_MISSING_GLYPH_NOTE if "Glyph" in message else message for message in messages))


def write_labeled_rows(labeled_table: LabeledTable, path: str, keep: list[str] | None = None) -> None:
    with show_progress("Writing"):
        notes = labeled_table.write(path, keep=keep)
    print_notes(notes)


@contextmanager
def stage_files(contents: FileContents) -> Iterator[None]:
    """Write temporary files, and rename them only if the block succeeds, so that all outputs change together."""
    with ExitStack() as stack:
        for path, content in contents.items():
            if path != STANDARD_STREAM:
                file = stack.enter_context(atomic_write(path))
                file.write(content)
                file.flush()
        yield
    if STANDARD_STREAM in contents:
        sys.stdout.buffer.write(contents[STANDARD_STREAM])


def write_files(contents: FileContents) -> None:
    """Write all files, or none if one fails."""
    with stage_files(contents):
        pass
