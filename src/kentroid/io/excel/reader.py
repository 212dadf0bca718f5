"""Reading of one worksheet as a grid of strings."""

import io
import string
import zipfile
import zlib
from collections.abc import Iterable
from functools import partial
from xml.etree.ElementTree import ParseError

import polars as pl
lazy import fastexcel

from kentroid.core.errors import InputError
from kentroid.core.messages import Parameter
from kentroid.io.errors import create_corrupt_file_error, create_empty_input_error
from kentroid.io.excel.formatted_cells import (
    ERROR_CELL_MARKER,
    SCAN_BLOCK_BYTES,
    parse_column_letters,
    read_xls_cells,
    read_xlsx_cells,
)
from kentroid.io.options import ReadOptions
from kentroid.table.number_parsing import DECIMAL_COMMA_PATTERN, DECIMAL_POINT_PATTERN, normalize_numerals
from kentroid.table.size_limits import check_decompressed_size, check_sheet_size
from kentroid.table.store import check_memory

_PARSE_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    ValueError,
    KeyError,
    RuntimeError,
    ParseError,
    pl.exceptions.PolarsError,
)
_BYTES_PER_CELL = 88  # fastexcel allocates 32 for each of two loads, and their strings and floats take 24.
_SCAN_OVERLAP_BYTES = 200  # Enough for a cell tag that spans two blocks.
_SCAN_TAIL_LENGTH = 1 << 16


def read_sheet(file_name: str, content: bytes, options: ReadOptions) -> tuple[pl.DataFrame, list[str]]:
    """Return the grid and notes of `options.sheet`, or by default of the visible sheet with the most cells."""
    try:
        is_archive = content.startswith(b"PK")
        members_with_errors = _scan_archive(file_name, content) if is_archive else set()
        workbook = fastexcel.read_excel(content)
        sheet_names = workbook.sheet_names
        if not sheet_names:
            raise create_empty_input_error(file_name)
        if options.sheet is not None:
            sheet_names = [_resolve_sheet_name(file_name, sheet_names, options.sheet)]
        sheets = [workbook.load_sheet(name, header_row=None, dtypes="string") for name in sheet_names]
        selected_sheet = max(sheets, key=_rank_sheet)
        grid, first_row_index = _load_grid(workbook, selected_sheet)
        if is_archive:
            cells = read_xlsx_cells(content, selected_sheet.name, members_with_errors)
        else:
            cells = read_xls_cells(content, selected_sheet.name, can_have_errors=any(map(pl.Series.has_nulls, grid)))
        grid = _replace_cells(grid, selected_sheet, cells.with_columns(pl.col("row") - first_row_index))
        grid = _disambiguate_decimal_points(workbook, selected_sheet, grid, options.decimal)
    except InputError:
        raise
    except (fastexcel.FastExcelError, *_PARSE_ERRORS) as error:
        raise create_corrupt_file_error(file_name, "a workbook (it must have no password)", error) from error
    other_names = [repr(sheet.name) for sheet in sheets if sheet is not selected_sheet and sheet.height]
    if not other_names:
        return grid, []
    return grid, [f"Read sheet {selected_sheet.name!r}. Use --sheet for {', '.join(other_names)}."]


def _rank_sheet(sheet: fastexcel.ExcelSheet) -> tuple[bool, int]:
    return sheet.height > 0 and sheet.visible == "visible", sheet.height * sheet.width


def _resolve_sheet_name(file_name: str, sheet_names: list[str], sheet: str | int) -> str:
    """Return the name of the sheet that has the case-insensitive name or the one-based position `sheet`."""
    key = str(sheet).strip().casefold()
    if isinstance(sheet, str):
        for sheet_name in sheet_names:
            if sheet_name.strip().casefold() == key:
                return sheet_name
    if key.isdecimal() and 1 <= int(key) <= len(sheet_names):
        return sheet_names[int(key) - 1]
    raise InputError(
        t"{file_name} has no sheet {sheet!r}. "
        t"Set {Parameter('sheet')} to one of {', '.join(map(repr, sheet_names))}, or to a position starting at 1."
    )


def _scan_archive(file_name: str, content: bytes) -> set[str]:
    """Reject a ZIP archive that is not a workbook or would exhaust the memory. Return the members with error cells."""
    members_with_errors = set()
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        members = archive.infolist()
        if not any(member.filename.startswith(("xl/", "content.xml")) for member in members):
            raise InputError(f"{file_name} is a zip archive, not a workbook. Extract it and specify the table inside.")
        check_decompressed_size(file_name, len(content), sum(member.file_size for member in members))
        for member in members:
            if member.filename.startswith("xl/worksheets/"):
                with archive.open(member) as sheet_xml:
                    column_letters, row_count, has_errors = _scan_sheet(
                        iter(partial(sheet_xml.read, SCAN_BLOCK_BYTES), b"")
                    )
                _check_sheet_extent(file_name, column_letters, row_count)
                if has_errors:
                    members_with_errors.add(member.filename)
    return members_with_errors


def _check_sheet_extent(file_name: str, column_letters: str, row_count: int) -> None:
    """Reject an oversized sheet. fastexcel allocates the whole rectangle from A1 to the last cell, even if empty."""
    column_letters = column_letters[:9]
    column_count = parse_column_letters(column_letters)
    last_cell = f"{column_letters}{row_count}"
    check_sheet_size(file_name, last_cell, column_count * row_count)
    check_memory(
        _BYTES_PER_CELL * column_count * row_count,
        f"A sheet of {file_name}, which extends to cell {last_cell},",
        "Delete the rows and columns beyond the table, or save it as CSV.",
    )


def _scan_sheet(xml_blocks: Iterable[bytes]) -> tuple[str, int, bool]:
    """Return the letters of the last column and the number of the last row with a value, and whether any is an error.

    The cell references are scanned, because many programs omit the sheet's `dimension` element or write a wrong one.
    """
    last_column = "A"
    last_row = 0
    has_errors = False
    overlap = b""
    for block in xml_blocks:
        xml = pl.Series([(overlap + block).decode("latin-1")])
        overlap = block[-_SCAN_OVERLAP_BYTES:]
        has_errors = has_errors or xml.str.contains(ERROR_CELL_MARKER, literal=True).item()
        # Within 26 columns and a million rows, the last rows of the block are a sufficient estimate.
        if not xml.str.contains(r'r="[A-Z]([A-Z]|[0-9]{7})').item():
            xml = xml.str.tail(_SCAN_TAIL_LENGTH)
        non_empty_tags = xml.str.extract_all(r'r="[A-Z]+[0-9]+"[^<>/]*>').explode().drop_nulls()
        references = non_empty_tags.str.slice(len('r="')).str.split_exact('"', 1).struct[0]
        columns = references.str.strip_chars_end(string.digits).unique()
        rows = references.str.strip_chars_start(string.ascii_uppercase).str.head(18).cast(pl.Int64)
        last_column = max([last_column, *columns], key=lambda letters: (len(letters), letters))
        last_row = max([last_row, *rows.top_k(1)])
    return last_column, last_row, has_errors


def _load_grid(workbook: fastexcel.ExcelReader, sheet: fastexcel.ExcelSheet) -> tuple[pl.DataFrame, int]:
    """Return the cells of `sheet` as strings, with numbers in full precision, and the index of their first row."""
    if not sheet.width:
        return pl.DataFrame(), 0
    string_frame = sheet.to_polars()
    # fastexcel rounds to nine decimals when it converts numbers to strings, so they are also loaded as floats.
    # With `skip_rows=0`, the empty rows above the first cell are loaded too.
    float_frame = workbook.load_sheet(sheet.name, header_row=None, skip_rows=0, dtypes="float").to_polars()
    first_row_index = float_frame.height - string_frame.height
    columns = []
    for strings, floats in zip(string_frame, float_frame[first_row_index:], strict=True):
        is_rounded = (strings.cast(pl.Float64, strict=False) != floats).fill_null(False)
        columns.append(_strip_date_placeholders(floats.cast(pl.String).zip_with(is_rounded, strings)))
    return pl.DataFrame(columns), first_row_index


def _disambiguate_decimal_points(
    workbook: fastexcel.ExcelReader, sheet: fastexcel.ExcelSheet, grid: pl.DataFrame, decimal: str | None
) -> pl.DataFrame:
    """Give the numeric cell 1.234 a fourth decimal where the text 1.234 would mean 1234."""
    if decimal != "," and not any(map(_has_decimal_comma, grid)):
        return grid
    # Only numeric cells convert to booleans, which distinguishes them from text cells.
    boolean_frame = workbook.load_sheet(sheet.name, header_row=None, dtypes="boolean").to_polars()
    return grid.with_columns(
        cells.zip_with(booleans.is_null(), cells.str.replace(r"^(-?[1-9][0-9]{0,2}\.[0-9]{3})(%?)$", "${1}0${2}"))
        for cells, booleans in zip(grid, boolean_frame, strict=True)
        if decimal == "," or not _has_unambiguous_point(cells)
    )


def _replace_cells(grid: pl.DataFrame, sheet: fastexcel.ExcelSheet, cells: pl.DataFrame) -> pl.DataFrame:
    """Write the `text` of `cells` at their `row` in `grid` and their `column` in `sheet`."""
    names = {column.absolute_index: column.name for column in sheet.selected_columns}
    cells = cells.filter(pl.col("row").is_between(0, grid.height - 1), pl.col("column").is_in(list(names)))
    return grid.with_columns(
        grid[names[column_index]].scatter(group["row"], group["text"])
        for (column_index,), group in cells.partition_by("column", as_dict=True).items()
    )


def _has_unambiguous_point(cells: pl.Series) -> bool:
    """Return whether a column's own cells show that its decimal separator is a point."""
    return cells.str.contains(r"^-?[0-9]+\.(?:[0-9]{1,2}|[0-9]{4,})$").any() and not _has_decimal_comma(cells)


def _has_decimal_comma(cells: pl.Series) -> bool:
    cells = normalize_numerals(cells.filter(cells.cast(pl.Float64, strict=False).is_null()))
    return (cells.str.contains(DECIMAL_COMMA_PATTERN) & ~cells.str.contains(DECIMAL_POINT_PATTERN)).any()


def _strip_date_placeholders(cells: pl.Series) -> pl.Series:
    """Remove the date 1899-12-31 from times of day, and the time 00:00:00 from a column that has only dates."""
    if not cells.str.contains(r"^[0-9-]{10} [0-9:]{8}").any():
        return cells
    cells = cells.str.replace(r"^1899-12-31 ([0-9:.]+)$", "$1")
    if cells.str.contains(r"^[0-9-]{10} [0-9:]*[1-9]").any():
        return cells
    return cells.str.replace(r"^([0-9-]{10}) 00:00:00$", "$1")
