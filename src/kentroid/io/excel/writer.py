"""Writing of one worksheet, in which a string is never converted to a formula, a URL or a number."""

import io
from collections.abc import Mapping
from decimal import Decimal
from typing import Any, BinaryIO

import polars as pl
lazy import xlsxwriter

from kentroid.core.errors import InputError
from kentroid.io.output_types import MAX_EXACT_DIGIT_COUNT, ColumnNotation
from kentroid.table.number_parsing import mask_non_finite
from kentroid.table.special_types import mask_out_of_range_dates
from kentroid.table.store import check_memory
from kentroid.table.strings import cast_to_string, mask_values

MAX_ROW_COUNT = 1_048_575  # Excluding the header.
MAX_COLUMN_COUNT = 16_384
MAX_CELL_LENGTH = 32_767  # In UTF-16 code units.
OTHER_FORMAT_REMEDY = "Write a .csv or .parquet file instead."

_WORKBOOK_OPTIONS = {
    "strings_to_formulas": False,
    "strings_to_urls": False,
    "strings_to_numbers": False,
    "in_memory": True,  # Otherwise a failed write leaves the rows in temporary files.
    "use_zip64": True,  # It takes effect only if the size requires it.
}
_MIN_BYTES_PER_CELL = 300  # XlsxWriter keeps Python objects and XML for every cell.
_MAX_TABLE_HEADER_LENGTH = 255
_UNIX_EPOCH_SERIAL = 25_569  # 1970-01-01 as an Excel serial date.
_MILLISECONDS_PER_DAY = 86_400_000
_DATE_COLUMN_PIXELS = 145  # Excel displays #### for a date that is wider than its column.


def check_sheet_shape(row_count: int, column_count: int) -> None:
    """Raise `InputError` if a table of this shape exceeds the limits of Excel or the available memory."""
    if row_count > MAX_ROW_COUNT or column_count > MAX_COLUMN_COUNT:
        raise InputError(
            f"{row_count:,} rows of {column_count:,} columns do not fit an Excel sheet, which is limited to "
            f"{MAX_ROW_COUNT:,} rows and {MAX_COLUMN_COUNT:,} columns. {OTHER_FORMAT_REMEDY}"
        )
    operation = f"An Excel sheet of {row_count:,} rows and {column_count:,} columns"
    check_memory(_MIN_BYTES_PER_CELL * row_count * column_count, operation, OTHER_FORMAT_REMEDY)


def write_sheet(
    file: BinaryIO, cells: pl.DataFrame, values: pl.DataFrame, notations: Mapping[str, ColumnNotation]
) -> None:
    """Write a workbook with one sheet.

    `values` is `cells` with the columns of `notations` parsed. Each cell is its number, date or boolean if Excel
    represents that exactly, and otherwise a string.
    """
    strings = pl.DataFrame(
        [cast_to_string(column.fill_nan(None) if column.dtype.is_float() else column) for column in cells]
    )
    for column in strings:
        _check_cell_lengths(column)
    values = pl.DataFrame(list(map(_select_exact_values, values, strings, strict=True)))
    values = values.with_columns(
        _convert_percentages(values[name]) for name, notation in notations.items() if notation.unit[1] == "%"
    )
    number_formats = [_choose_number_format(column.dtype, notations.get(column.name)) for column in values]

    buffer = io.BytesIO()
    workbook = xlsxwriter.Workbook(buffer, _WORKBOOK_OPTIONS)
    worksheet = workbook.add_worksheet()
    worksheet.add_write_handler(float, _write_float)
    _write_values(workbook, worksheet, values, number_formats)
    # A Polars column has one data type, so the strings are written separately.
    for column_index, (column_values, column_strings) in enumerate(zip(values, strings, strict=True)):
        row_indices = (column_values.is_null() & (column_strings != "")).arg_true()
        for row_index, text in zip(row_indices, column_strings.gather(row_indices), strict=True):
            worksheet.write_string(row_index + 1, column_index, text)
    workbook.close()
    file.write(buffer.getbuffer())


def _write_values(workbook: Any, worksheet: Any, values: pl.DataFrame, number_formats: list[str]) -> None:
    """Write the header and the typed cells as an Excel table. A header that a table rejects is written above it."""
    has_table_header = _is_valid_table_header(values.columns)
    if not has_table_header:
        worksheet.write_row(0, 0, values.columns)
        values = pl.DataFrame({str(column_index): column for column_index, column in enumerate(values)})
    date_columns = [column for column in values if column.dtype.is_temporal()]
    values.with_columns(map(_convert_to_serial_dates, date_columns)).write_excel(
        workbook,
        worksheet,
        position="A1" if has_table_header else "A2",
        include_header=has_table_header,
        autofilter=False,
        column_formats=dict(zip(values.columns, number_formats, strict=True)),
        column_widths={column.name: _DATE_COLUMN_PIXELS for column in date_columns},
        freeze_panes="A2",
    )


def _check_cell_lengths(strings: pl.Series) -> None:
    """Reject a string that XlsxWriter would truncate."""
    candidates = strings.filter(strings.str.len_bytes() > MAX_CELL_LENGTH)
    if any(len(text.encode("utf-16-le")) > 2 * MAX_CELL_LENGTH for text in candidates):
        raise InputError(
            f"Column {strings.name!r} has a cell longer than Excel's limit of {MAX_CELL_LENGTH:,} characters. "
            f"{OTHER_FORMAT_REMEDY}"
        )


def _is_valid_table_header(column_names: list[str]) -> bool:
    """Return whether an Excel table accepts these names. For duplicates, XlsxWriter only warns and writes no rows."""
    are_unique = len({name.lower() for name in column_names}) == len(column_names)
    return are_unique and all(name.isprintable() and len(name) <= _MAX_TABLE_HEADER_LENGTH for name in column_names)


def _select_exact_values(values: pl.Series, strings: pl.Series) -> pl.Series:
    """Return `values` with null wherever Excel cannot represent one exactly."""
    dtype = values.dtype
    if dtype == pl.Boolean:
        return values
    if dtype.is_float():
        return mask_non_finite(values.cast(pl.Float64))
    if dtype.is_numeric():
        digits = values.cast(pl.String)
        significands = digits.str.replace(r"\.([0-9]*?)0*$", "$1").str.strip_chars_start("-0")
        # A column of identifiers is not split into numbers and strings.
        if (significands.str.len_bytes() <= MAX_EXACT_DIGIT_COUNT).all():
            return digits.cast(pl.Float64)
    elif dtype == pl.Date or (isinstance(dtype, pl.Datetime) and dtype.time_zone is None):
        dates = mask_out_of_range_dates(values)
        # Excel's calendar is correct from March 1900 to 9999, and its resolution is a millisecond.
        is_exact = dates.dt.year().is_between(1901, 9999)
        if dtype == pl.Datetime:
            is_exact &= dates.dt.nanosecond() % 1_000_000 == 0
        return mask_values(dates, ~is_exact)
    return strings.clear(len(strings))


def _convert_percentages(percentages: pl.Series) -> pl.Series:
    """Return fractions, as which Excel stores percentages. Moving the exponent avoids the rounding of a division."""
    fractions = [None if value is None else float(Decimal(repr(value)).scaleb(-2)) for value in percentages]
    return pl.Series(percentages.name, fractions, pl.Float64)


def _choose_number_format(dtype: pl.DataType, notation: ColumnNotation | None) -> str:
    """Return the format that displays a column with the unit and the decimals of its source."""
    if dtype.is_temporal():
        return "yyyy-mm-dd" if dtype == pl.Date else "yyyy-mm-dd hh:mm:ss"
    if notation is None or not (
        any(notation.unit) or (len(notation.decimal_counts) == 1 and notation.zero_padded_counts)
    ):
        return "General"
    decimal_count = min(max(notation.decimal_counts, default=0), MAX_EXACT_DIGIT_COUNT)
    required_count = min(min(notation.decimal_counts, default=0), decimal_count)
    fraction = "." + "0" * max(required_count, 1) + "#" * (decimal_count - max(required_count, 1))
    prefix, suffix = (unit if unit in ("", "%") else f'"{unit}"' for unit in notation.unit)
    return f"{prefix}0{fraction if decimal_count else ''}{suffix}"


def _convert_to_serial_dates(dates: pl.Series) -> pl.Series:
    """Return Excel serial dates. XlsxWriter needs `datetime` objects, which cannot represent every date."""
    return dates.dt.epoch("ms") / _MILLISECONDS_PER_DAY + _UNIX_EPOCH_SERIAL


class _RoundTripFloat(float):
    """A float that is formatted without loss. XlsxWriter requests 16 significant digits, and some values need 17."""

    __slots__ = ()

    def __format__(self, format_spec: str) -> str:
        return repr(self)


def _write_float(worksheet: Any, row_index: int, column_index: int, value: float, cell_format: Any = None) -> int:
    return worksheet.write_number(row_index, column_index, _RoundTripFloat(value), cell_format)
