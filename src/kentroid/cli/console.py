"""Console output and exit codes.

Results go to standard output. Progress, notes and errors go to standard error. Text from a file is never interpreted as
markup or as an escape sequence.
"""

import functools
import json
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import Any

import typer
lazy from rich.console import Console
lazy from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from kentroid.core.errors import InputError
from kentroid.core.formatting import escape_text
from kentroid.core.messages import Parameter

STANDARD_STREAM = "-"
_PROGRESS_DELAY_SECONDS = 1.0


class ExitCode(IntEnum):
    ERROR = 2
    DRIFT = 3
    INTERRUPTED = 130  # 128 + SIGINT
    BROKEN_PIPE = 141  # 128 + SIGPIPE


def handle_errors[**Parameters](command: Callable[Parameters, None]) -> Callable[Parameters, None]:
    """Make the expected exceptions of `command` produce a message and an exit code instead of a traceback."""

    @functools.wraps(command)
    def run_command(*args: Parameters.args, **kwargs: Parameters.kwargs) -> None:
        try:
            command(*args, **kwargs)
            sys.stdout.flush()
        except KeyboardInterrupt as error:
            raise typer.Exit(ExitCode.INTERRUPTED) from error
        except (InputError, MemoryError, OSError) as error:
            # If the pipe breaks while another output's atomic write is open, that write wraps the error.
            if _is_broken_pipe(error.__cause__ if isinstance(error, InputError) else error):
                raise typer.Exit(ExitCode.BROKEN_PIPE) from error
            print_notes([f"Error: {_format_error(error)}"])
            raise typer.Exit(ExitCode.ERROR) from error

    return run_command


def _is_broken_pipe(error: BaseException | None) -> bool:
    # Polars raises a plain OSError that has only the text of the original error.
    return isinstance(error, BrokenPipeError) or (isinstance(error, OSError) and "broken pipe" in str(error).lower())


def _format_error(error: InputError | MemoryError | OSError) -> str:
    if isinstance(error, InputError):
        return error.message.render(Parameter.format_option)
    if isinstance(error, MemoryError):
        return "There is not enough memory. Use fewer rows or --columns, or a smaller -k."
    return f"{error}. Check that the disk has free space, and that the output is writable."


def print_notes(notes: Iterable[str]) -> None:
    for note in notes:
        print(escape_text(note), file=sys.stderr)


def print_json(document: dict[str, Any]) -> None:
    print(json.dumps(document, indent=2, allow_nan=False))


def print_summary(summary: str, output_paths: Iterable[str | None]) -> None:
    """Print `summary` to standard output, or to standard error if one of `output_paths` is standard output."""
    print(summary, file=sys.stderr if STANDARD_STREAM in output_paths else sys.stdout)


@contextmanager
def show_progress(initial_stage: str = "") -> Iterator[Callable[[str], None] | None]:
    """Show a progress bar after `_PROGRESS_DELAY_SECONDS`, and yield a callback that sets the name of the stage.

    If standard error is not a terminal, show nothing and yield None.
    """
    if not sys.stderr.isatty():
        yield None
        return
    progress = Progress(
        BarColumn(20),
        TimeElapsedColumn(),
        TextColumn("{task.description}", markup=False),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    task_id = progress.add_task(initial_stage, total=None)
    timer = threading.Timer(_PROGRESS_DELAY_SECONDS, progress.start)
    timer.start()
    try:
        yield lambda stage: progress.update(task_id, description=stage)
    finally:
        timer.cancel()
        timer.join()
        progress.stop()
