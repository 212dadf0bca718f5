"""CSV output, with protection against formula injection in spreadsheets."""

import io
from functools import partial
from typing import BinaryIO

import polars as pl

from kentroid.core.formatting import format_count
from kentroid.table.batch import Batch, BatchFunction
from kentroid.table.number_parsing import NUMBER_PATTERN, normalize_numerals
from kentroid.table.strings import cast_to_string
from kentroid.table.table import Table

_FORMULA_PATTERN = r"^\s*[=+\-@]"
_PHONE_NUMBER_PATTERN = r"^\+[0-9(][0-9 ()./-]{5,}(?: ?(?:x|ext\.?) ?[0-9]+)?$"
# Values that start like a formula but cannot run anything: numbers, phone numbers, runs of signs and non-finite floats.
_SAFE_VALUE_PATTERN = rf"{NUMBER_PATTERN}|{_PHONE_NUMBER_PATTERN}|^[-+]+$|^[-+](?i:inf|infinity|nan)$"


def write_csv(
    file: BinaryIO,
    table: Table,
    extra_names: list[str],
    create_extra_columns: BatchFunction[list[pl.Series]],
    separator: str,
) -> list[str]:
    """Write the source cells of `table` followed by the columns `extra_names` as UTF-8, and return notes."""
    header, escaped_count = _escape_formulas(pl.Series([*table.column_names, *extra_names]))
    file.write(_serialize_rows(pl.DataFrame([header.to_list()], orient="row"), separator))
    missing_counts = {column.name: column.missing_count for column in table.columns if column.kind == "number"}
    serialize_batch = partial(_serialize_batch, missing_counts, create_extra_columns, separator)
    for content, batch_escaped_count in table.map_batches(serialize_batch):
        file.write(content)
        escaped_count += batch_escaped_count
    if not escaped_count:
        return []
    return [
        f"Put an apostrophe before {format_count(escaped_count, 'cell')} that a spreadsheet would run as a formula. "
        "A .xlsx or .parquet file keeps such cells unchanged."
    ]


def _serialize_batch(
    missing_counts: dict[str, int], create_extra_columns: BatchFunction[list[pl.Series]], separator: str, batch: Batch
) -> tuple[bytes, int]:
    """Return the CSV rows and the number of escaped cells. `missing_counts` covers the table's numeric columns."""
    columns = []
    escaped_count = 0
    for cells in batch.read_cells():
        # A cell that was parsed as a number is not a formula.
        is_fully_parsed = cells.name in missing_counts and (
            not missing_counts[cells.name] or batch.get_column(cells.name).missing_count == cells.null_count()
        )
        if not cells.dtype.is_numeric() and not is_fully_parsed:
            cells, column_escaped_count = _escape_formulas(cast_to_string(cells))
            escaped_count += column_escaped_count
        columns.append(cells)
    return _serialize_rows(pl.DataFrame(columns + create_extra_columns(batch)), separator), escaped_count


def _serialize_rows(rows: pl.DataFrame, separator: str) -> bytes:
    buffer = io.BytesIO()
    rows.write_csv(buffer, separator=separator, include_header=False)
    return buffer.getvalue()


def _escape_formulas(cells: pl.Series) -> tuple[pl.Series, int]:
    """Prefix an apostrophe to each string that a spreadsheet would evaluate. Return the strings and that count."""
    row_indices = cells.str.contains(_FORMULA_PATTERN).arg_true()
    row_indices = row_indices.filter(cells.gather(row_indices).cast(pl.Float64, strict=False).is_null())
    if not row_indices.is_empty():
        is_safe = normalize_numerals(cells.gather(row_indices)).str.contains(_SAFE_VALUE_PATTERN)
        row_indices = row_indices.filter(~is_safe)
    if row_indices.is_empty():
        return cells, 0
    return cells.clone().scatter(row_indices, "'" + cells.gather(row_indices)), len(row_indices)
