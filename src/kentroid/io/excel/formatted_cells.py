"""The cells that fastexcel misreads: errors, which it drops, and numbers whose format it ignores."""

import io
import posixpath
import re
import string
import struct
import zipfile
from collections.abc import Collection, Iterator, Mapping
from functools import partial
from xml.etree import ElementTree

import polars as pl
lazy import xlrd

from kentroid.io.excel.number_formats import BUILTIN_FORMATS, Renderer, create_renderer

ERROR_CELL_MARKER = 't="e"'
SCAN_BLOCK_BYTES = 1 << 22

# Zero-based positions in the sheet. `text` is an error such as #DIV/0!, or else `number` has the format `style`.
_CELL_SCHEMA = pl.Schema(
    {"row": pl.Int64(), "column": pl.Int64(), "style": pl.Int64(), "number": pl.Float64(), "text": pl.String()}
)
_PREFIX = "(?:[a-zA-Z0-9]+:)?"  # An XML namespace prefix.
_CELL_CONTENT_PATTERN = rf"\s*(?:<{_PREFIX}f[^>]*(?:/>|>[^<]*</{_PREFIX}f>)\s*)?<{_PREFIX}v>[^<]*"
_UNREFERENCED_CELL_PATTERN = rf'<{_PREFIX}c(?:\s+[^r\s>][^\s=>]*="[^"]*")*\s*/?>'
_ROW_END_PATTERN = re.compile(rb"(?s:.*)</(?:\w+:)?row>")


def read_xlsx_cells(content: bytes, sheet_name: str, members_with_errors: Collection[str]) -> pl.DataFrame:
    """Return the `row`, `column` and `text` of such cells. The sheet is scanned only if it can have any."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if "xl/workbook.xml" not in archive.namelist():  # An .ods or .xlsb file.
            return _CELL_SCHEMA.to_frame()
        renderers = _read_xlsx_renderers(archive)
        member_name = _find_sheet_member(archive, sheet_name) if renderers or members_with_errors else None
        if member_name is None or not (renderers or member_name in members_with_errors):
            return _CELL_SCHEMA.to_frame()
        frames = [_CELL_SCHEMA.to_frame()]
        last_row = -1
        for xml in _read_row_blocks(archive, member_name):
            cells, last_row = _parse_cells(xml, list(renderers), last_row)
            frames.append(cells)
    return _render_cells(pl.concat(frames), renderers)


def read_xls_cells(content: bytes, sheet_name: str, *, can_have_errors: bool) -> pl.DataFrame:
    """Return what `read_xlsx_cells` does, for an Excel 97-2003 workbook. Raise `ValueError` if it is corrupt."""
    try:
        return _read_xls_cells(content, sheet_name, can_have_errors)
    except (xlrd.XLRDError, xlrd.compdoc.CompDocError, struct.error, AssertionError, LookupError) as error:
        raise ValueError(f"its cell formats are invalid ({error!r})") from error


def _read_xls_cells(content: bytes, sheet_name: str, can_have_errors: bool) -> pl.DataFrame:
    with xlrd.open_workbook(
        file_contents=content,
        formatting_info=True,
        on_demand=True,
        ignore_workbook_corruption=True,
        logfile=io.StringIO(),
    ) as book:
        format_codes = {
            xf.xf_index: book.format_map[xf.format_key].format_str for xf in book.xf_list if not xf.is_style
        }
        renderers = _create_renderers(format_codes)
        if not renderers and not can_have_errors:
            return _CELL_SCHEMA.to_frame()
        sheet = book.sheet_by_name(sheet_name)
        rows: list[tuple] = []
        for row_index in range(sheet.nrows):
            for column_index, cell_type in enumerate(sheet.row_types(row_index)):
                if cell_type == xlrd.XL_CELL_ERROR:
                    error_text = xlrd.error_text_from_code.get(sheet.cell_value(row_index, column_index))
                    rows.append((row_index, column_index, None, None, error_text))
                elif renderers and cell_type in (xlrd.XL_CELL_NUMBER, xlrd.XL_CELL_DATE):
                    cell = sheet.cell(row_index, column_index)
                    if cell.xf_index in renderers:
                        rows.append((row_index, column_index, cell.xf_index, cell.value, None))
    return _render_cells(pl.DataFrame(rows, _CELL_SCHEMA, orient="row"), renderers)


def parse_column_letters(letters: str) -> int:
    """Return the one-based number of a column: 27 for AA."""
    column_number = 0
    for letter in letters:
        column_number = 26 * column_number + string.ascii_uppercase.index(letter) + 1
    return column_number


def _create_renderers(format_codes: Mapping[int, str | None]) -> dict[int, Renderer]:
    """Return the renderer of each style index that needs one. Styles with the same format share it."""
    renderers = {code: create_renderer(code) for code in set(format_codes.values()) if code}
    return {style: renderer for style, code in format_codes.items() if code and (renderer := renderers[code])}


def _render_cells(cells: pl.DataFrame, renderers: Mapping[int, Renderer]) -> pl.DataFrame:
    """Render the numbers of each column and format together, so that they have the same number of fields."""
    frames = [cells.drop_nulls("text")]
    numbers = cells.filter(pl.col("number").is_finite())
    for renderer in set(renderers.values()):
        styles = [style for style, other in renderers.items() if other is renderer]
        for group in numbers.filter(pl.col("style").is_in(styles)).partition_by("column"):
            frames.append(group.with_columns(text=renderer(group["number"])).drop_nulls("text"))
    return pl.concat(frames)


def _read_xlsx_renderers(archive: zipfile.ZipFile) -> dict[int, Renderer]:
    if "xl/styles.xml" not in archive.namelist():
        return {}
    styles = ElementTree.fromstring(archive.read("xl/styles.xml"))
    codes_by_id = {str(format_id): code for format_id, code in BUILTIN_FORMATS.items()}
    for element in styles.iterfind("{*}numFmts/{*}numFmt"):
        codes_by_id[element.get("numFmtId", "")] = element.get("formatCode", "")
    cell_styles = enumerate(styles.iterfind("{*}cellXfs/{*}xf"))
    return _create_renderers({index: codes_by_id.get(xf.get("numFmtId", "0")) for index, xf in cell_styles})


def _find_sheet_member(archive: zipfile.ZipFile, sheet_name: str) -> str | None:
    """Return the name of the archive member that holds a sheet. Member names are case-insensitive."""
    member_names = {name.lower(): name for name in archive.namelist()}
    workbook = ElementTree.fromstring(archive.read("xl/workbook.xml"))
    relationships = ElementTree.fromstring(archive.read(member_names["xl/_rels/workbook.xml.rels"]))
    targets = {element.get("Id"): element.get("Target", "") for element in relationships}
    for sheet in workbook.iterfind("{*}sheets/{*}sheet"):
        for attribute, value in sheet.items():
            if attribute.endswith("}id") and sheet.get("name") == sheet_name:
                return member_names.get(posixpath.normpath(posixpath.join("/xl", targets[value]))[1:].lower())
    return None


def _read_row_blocks(archive: zipfile.ZipFile, member_name: str) -> Iterator[pl.Series]:
    """Yield the XML of a sheet as strings of whole rows."""
    pending = b""
    with archive.open(member_name) as member:
        for block in iter(partial(member.read, SCAN_BLOCK_BYTES), b""):
            pending += block
            if rows := _ROW_END_PATTERN.match(pending):
                yield pl.Series("tag", [rows[0].decode("latin-1")])
                pending = pending[rows.end() :]


def _parse_cells(xml: pl.Series, styles: list[int], previous_row: int) -> tuple[pl.DataFrame, int]:
    """Return the errors and the numbers with one of `styles`, and the last row index if the next block needs it."""
    # A cell may omit its reference, and then follows the previous one. It may also omit style 0.
    if 0 in styles or xml.str.contains(_UNREFERENCED_CELL_PATTERN).item():
        tags = _parse_tags(xml, rf"<{_PREFIX}(?:row|c)(?:[\s/][^>]*)?>(?:{_CELL_CONTENT_PATTERN})?")
        is_row = pl.col("tag").str.contains(rf"^<{_PREFIX}row")
        row_count = is_row.cum_sum().cast(pl.Int64)
        position = pl.int_range(pl.len())
        tags = tags.with_columns(
            row=row_count + (pl.col("row") - row_count).forward_fill().fill_null(previous_row),
            column=position + (pl.when(is_row).then(-1).otherwise("column") - position).forward_fill(),
        )
        previous_row = tags["row"][-1] if tags.height else previous_row
    else:
        attribute = "|".join([ERROR_CELL_MARKER, *(f's="{style}"' for style in styles)])
        tags = _parse_tags(xml, rf"<{_PREFIX}c(?: [^>]*)? (?:{attribute})[^>]*>{_CELL_CONTENT_PATTERN}")
    return tags.select(_CELL_SCHEMA.names()).drop_nulls(["row", "column"]), previous_row


def _parse_tags(xml: pl.Series, pattern: str) -> pl.DataFrame:
    """Return each match of `pattern` as `tag`, with the columns of `_CELL_SCHEMA`.

    The tags are split at literals, which is several times faster than regular expressions with groups.
    """
    tag = pl.col("tag")
    reference = pl.col("reference")
    cell_type = pl.col("cell_type")
    value = pl.col("value")
    letters = reference.str.strip_chars_end(string.digits).replace("", None)
    tags = (
        xml.str.extract_all(pattern)
        .explode()
        .drop_nulls()
        .to_frame()
        .lazy()
        .with_columns(start_tag=tag.str.splitn(">", 2).struct[0], value=tag.str.splitn("v>", 2).struct[1])
        .with_columns(reference=_get_attribute("r"), style=_get_attribute("s"), cell_type=_get_attribute("t"))
        .select(
            tag,
            letters.alias("letters"),
            row=reference.str.strip_chars_start(string.ascii_uppercase).cast(pl.Int64, strict=False) - 1,
            style=pl.col("style").cast(pl.Int64, strict=False).fill_null(0),
            number=pl.when(cell_type.fill_null("n") == "n").then(value.cast(pl.Float64, strict=False)),
            text=pl.when(cell_type == "e").then(value),
        )
        .collect()
    )
    column_indices = {name: parse_column_letters(name) - 1 for name in tags["letters"].drop_nulls().unique()}
    return tags.with_columns(column=tags["letters"].replace_strict(column_indices, default=None, return_dtype=pl.Int64))


def _get_attribute(name: str) -> pl.Expr:
    return pl.col("start_tag").str.splitn(f' {name}="', 2).struct[1].str.splitn('"', 2).struct[0]
