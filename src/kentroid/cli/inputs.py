"""Reading a command's input table."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from kentroid.cli.console import print_notes, show_progress
from kentroid.cli.outputs import OutputPaths, check_outputs
from kentroid.core.errors import InputError
from kentroid.io.options import ReadOptions
lazy from kentroid.io.read import read_table
lazy from kentroid.io.write import validate_output_size
lazy from kentroid.runtime.dask_client import open_client
lazy from kentroid.table.column_subset import keep_columns
lazy from kentroid.table.columns import ColumnFormat
lazy from kentroid.table.table import Table


def read_input(
    files: str | list[str],
    read_options: ReadOptions,
    client: Any = None,
    formats: Mapping[str, ColumnFormat] | None = None,
) -> Table:
    """Read a table, and print the reader's notes."""
    with show_progress("Reading"):
        table = read_table(files, read_options, client, formats=formats)
    print_notes(table.notes)
    return table


@contextmanager
def open_input(
    files: list[str],
    read_options: ReadOptions,
    scheduler: str | None,
    output_paths: OutputPaths,
    formats: Mapping[str, ColumnFormat] | None = None,
    keep: list[str] | None = None,
) -> Iterator[Table]:
    """Yield the table of `read_input`, and keep the Dask client, if any, open until the block ends.

    `output_paths` are checked again, because the files of a directory or glob are known only after reading. `keep`
    selects the columns that -o writes, and is also checked.
    """
    table_output_path = output_paths.get("-o")
    if keep is not None and table_output_path is None:
        raise InputError("--keep selects the columns that -o writes. Add -o and a file name.")
    with open_client(scheduler) as client:
        table = read_input(files, read_options, client, formats)
        check_outputs(output_paths, table.paths)
        if table_output_path is not None:
            validate_output_size(keep_columns(table, keep), table_output_path)
        yield table
