"""Chunked parsing of CSV text into grids of strings, including any titles and footers."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

import numpy as np
import polars as pl

from kentroid.core.errors import InputError
from kentroid.core.formatting import format_count
from kentroid.core.messages import Parameter
from kentroid.io.byte_stream import peek_first_block
from kentroid.io.csv.dialect import (
    SAMPLE_RECORD_COUNT,
    detect_separator,
    find_typical_field_count,
    parse_sample_records,
)
from kentroid.io.csv.records import split_at_record_boundaries
from kentroid.io.csv.stray_quotes import are_separate_rows, has_merged_rows, split_line
from kentroid.io.csv.tokenizer import CsvError, Record, parse_records
from kentroid.io.layout.footer import is_attribution
from kentroid.io.options import WHITESPACE
from kentroid.table.number_parsing import is_number
from kentroid.table.size_limits import (
    MAX_CELL_BYTES,
    check_cell_density,
    check_cell_size,
    check_column_count,
    check_record_size,
)
from kentroid.table.strings import quote_cell

_SAMPLE_BYTES = 1 << 18
_MIN_SAMPLE_LINE_COUNT = 20
_MAX_SAMPLE_LINE_COUNT = 5 * SAMPLE_RECORD_COUNT
_SEPARATOR_DECLARATION_PATTERN = re.compile(rb'"?sep=([\t -~])"?[,;\t]*\r?\n')  # Excel's first line: sep=;
_QUOTED_FIELD_OR_LINE_BREAK_PATTERN = re.compile(rb'(?<![^,;\t| \r\n])("[^"]*+(?:""[^"]*+)*+")|\r\r?\n|\r')


class CsvParser:
    """A single-use parser that detects the dialect from the first block, and applies it to all blocks.

    Parameters
    ----------
    file_name : str
        The name of the file in messages.
    blocks : iterator of bytes
        The content, in UTF-8.
    separator : str or None
        The field separator, or None to detect it.

    Attributes
    ----------
    separator : str
        The field separator in use.
    notes : list of str
        What the parser assumed.
    is_truncated : bool
        Set by `parse_grids`: the last line has too few fields and no line break, but the sampled rows are complete.
    """

    def __init__(self, file_name: str, blocks: Iterator[bytes], separator: str | None) -> None:
        first_block, self._blocks = peek_first_block(blocks)
        self._file_name = file_name
        self.notes: list[str] = []
        self.is_truncated = False
        self._has_stray_quotes = False

        first_block = _normalize_line_breaks(first_block)
        self.separator, data = _detect_dialect(first_block, separator)
        records = parse_sample_records(_decode_sample_lines(data), self.separator)
        column_count = find_typical_field_count(records)
        title_count = next((index for index, record in enumerate(records) if len(record) == column_count), 0)
        self._header_prefix = b""
        if _has_row_names(records, column_count):
            data = data.lstrip()
            self._header_prefix = b'""' + self.separator.encode()
            self.notes.append("The header is one name short, so the first column is read as row names.")
        elif title_count and self.separator != WHITESPACE:
            # The preceding record may be a header that names trailing empty fields which the rows omit.
            column_count = max(column_count, len(records[title_count - 1]))
        check_column_count(file_name, column_count)

        self._column_count = column_count
        self._title_count = title_count
        self._preamble_bytes = len(first_block) - len(data)
        self._has_complete_rows = all(len(record) >= column_count for record in records[title_count:-1])

    def parse_grids(self) -> Iterator[pl.DataFrame]:
        """Yield the rows of each chunk as a frame of strings, whose column names are the column indices."""
        first_line_number = 1
        for chunk_index, raw_chunk in enumerate(split_at_record_boundaries(self._blocks, self.separator)):
            check_record_size(self._file_name, first_line_number, len(raw_chunk))
            chunk = _normalize_line_breaks(raw_chunk)
            if chunk_index == 0:
                chunk = self._header_prefix + chunk[self._preamble_bytes :]
            if not chunk:
                continue
            line_count = int(np.count_nonzero(np.frombuffer(chunk, np.uint8) == ord("\n")))
            check_cell_density(self._file_name, line_count, self._column_count, len(chunk))
            title_count = 0 if chunk_index else self._title_count
            grid = self._parse_chunk(chunk, first_line_number, line_count, title_count)
            check_cell_size(self._file_name, max(grid.select(pl.all().str.len_bytes().max().fill_null(0)).row(0)))
            self.is_truncated = self._has_complete_rows and self._ends_in_short_line(chunk) and grid[-1, -1] is None
            first_line_number += line_count
            yield grid

    def _ends_in_short_line(self, chunk: bytes) -> bool:
        """Return whether the text after the last line break is a record with too few fields."""
        records = parse_sample_records([chunk[chunk.rfind(b"\n") + 1 :].decode()], self.separator)
        return bool(records) and len(records[0]) < self._column_count

    def _parse_chunk(self, chunk: bytes, first_line_number: int, line_count: int, title_count: int) -> pl.DataFrame:
        """Parse a chunk with Polars, after rewriting it if it does not conform to RFC 4180."""
        if not self._has_padded_quotes(chunk):
            data = _collapse_whitespace(chunk) if self.separator == WHITESPACE else chunk
            with suppress(pl.exceptions.ComputeError, pl.exceptions.SchemaError, OSError):
                grid = _parse_strict_csv(data, self.separator, self._column_count)
                if grid.height >= line_count + (not chunk.endswith(b"\n")) or not has_merged_rows(grid, self.separator):
                    return grid
        return _parse_strict_csv(self._rewrite_chunk(chunk, first_line_number, title_count), ",", self._column_count)

    def _has_padded_quotes(self, chunk: bytes) -> bool:
        """Return whether spaces may precede an opening quote, which Polars misreads without raising an error."""
        if b'"' not in chunk:
            return False
        padded_quote = re.escape(self.separator.encode()) + rb' +"[^"]'
        return self.separator == WHITESPACE or re.search(padded_quote, chunk) is not None

    def _rewrite_chunk(self, chunk: bytes, first_line_number: int, title_count: int) -> bytes:
        """Return the records as strict CSV. The first `title_count` non-empty ones may have any number of fields."""
        column_count = self._column_count
        output = io.TextIOWrapper(io.BytesIO(), encoding="utf-8", newline="")
        writer = csv.writer(output, quoting=csv.QUOTE_ALL)
        for line_number, record in self._parse_leniently(chunk, first_line_number):
            if self.separator == "\t" and len(record) > column_count and sum(map(bool, record)) == column_count:
                record = list(filter(None, record))  # Tabs were repeated to align the columns.
            if len(record) > column_count and "".join(record[column_count:]).strip():
                if title_count <= 0 and not is_attribution(record[0]):
                    raise self._create_field_count_error(line_number, record)
                record = [self.separator.join(record)]
            if title_count > 0 and "".join(record).strip():
                title_count -= 1
            writer.writerow(record[:column_count])
        output.seek(0)
        return output.buffer.read()

    def _parse_leniently(self, chunk: bytes, first_line_number: int) -> Iterator[tuple[int, Record]]:
        """Yield each record with the number of the line on which it starts."""
        next_line_number = first_line_number
        is_exhausted = False
        record_lines: list[str] = []

        def decode_lines() -> Iterator[str]:
            nonlocal next_line_number, is_exhausted
            for line in io.BytesIO(chunk):
                next_line_number += 1
                record_lines.append(line.decode())
                yield record_lines[-1]
            is_exhausted = True

        line_number = first_line_number
        try:
            for record in parse_records(decode_lines(), self.separator):
                if is_exhausted:  # The tokenizer reads past the last line only inside a quoted field.
                    raise InputError(
                        f"The quote on line {line_number:,} of {self._file_name} is never closed. "
                        "The file may be truncated. Copy it again, or correct that line."
                    )
                if len(record_lines) > 1 and are_separate_rows(record_lines, self.separator, self._column_count):
                    self._add_stray_quote_note(line_number)
                    for offset, line in enumerate(record_lines):
                        yield line_number + offset, split_line(line, self.separator, self._column_count)
                else:
                    yield line_number, record
                record_lines.clear()
                line_number = next_line_number
        except CsvError as error:
            raise InputError(
                f"Line {line_number:,} of {self._file_name} starts a field that exceeds the limit of "
                f"{MAX_CELL_BYTES:,} bytes or contains an unquoted line break. "
                "Shorten it, or look for a quote that is never closed."
            ) from error

    def _add_stray_quote_note(self, line_number: int) -> None:
        if not self._has_stray_quotes:
            self.notes.append(f"The quote on line {line_number:,} is read as text, because complete rows follow it.")
        self._has_stray_quotes = True

    def _create_field_count_error(self, line_number: int, record: Record) -> InputError:
        return InputError(
            t"Line {line_number:,} of {self._file_name} has {len(record):,} fields, but the table has "
            t"{format_count(self._column_count, 'column')}: {quote_cell(self.separator.join(record))}. "
            t"Quote each field that contains {self.separator!r}, or set {Parameter('separator')}."
        )


def _detect_dialect(data: bytes, separator: str | None) -> tuple[str, bytes]:
    """Return the separator, and `data` without any `sep=` line or leading comments of a whitespace-separated file."""
    if declaration := _SEPARATOR_DECLARATION_PATTERN.match(data):
        data = data[declaration.end() :]
        separator = separator or declaration[1].decode()
    if not separator:
        lines = _decode_sample_lines(data)
        separator = detect_separator([line for line in lines if not line.startswith("# ")] or lines)
    if separator == WHITESPACE and (comments := re.match(rb"(?:#.*\n)+", data)):
        # The last comment line is kept, because `numpy.savetxt` writes the header there.
        last_comment = comments[0].splitlines(keepends=True)[-1]
        data = last_comment.lstrip(b"# ") + data[comments.end() :]
    return separator, data


def _decode_sample_lines(data: bytes) -> list[str]:
    lines = []
    byte_count = 0
    for line in islice(io.BytesIO(data), _MAX_SAMPLE_LINE_COUNT):
        lines.append(line[:MAX_CELL_BYTES].decode(errors="ignore"))
        byte_count += len(line)
        if byte_count > (_SAMPLE_BYTES if len(lines) >= _MIN_SAMPLE_LINE_COUNT else MAX_CELL_BYTES):
            break
    return lines


def _has_row_names(records: list[Record], column_count: int) -> bool:
    """Return whether the header omits a first column of unique labels, as in the output of R's `write.table`."""
    header, *rows = records or [[]]
    return (
        len(header) == column_count - 1 > 1
        and len(rows) > 1
        and all(len(row) == column_count for row in rows)
        and len({row[0] for row in rows}) == len(rows)
        and any(row[-1].strip() for row in rows)
        and not any(map(is_number, header))
        and any(map(is_number, rows[0]))
    )


def _normalize_line_breaks(data: bytes) -> bytes:
    """Return `data` with every line ending in LF or CR LF. A CR inside a quoted field is kept."""
    if b"\r" not in data or not re.search(rb"\r(?!\n)", data):
        return data
    return _QUOTED_FIELD_OR_LINE_BREAK_PATTERN.sub(lambda match: match[1] or b"\n", data)


def _collapse_whitespace(data: bytes) -> bytes:
    """Replace each run of spaces and tabs with one space, and strip each line."""
    data = data.replace(b"\t", b" ").replace(b"\r", b"")
    while b"  " in data:
        data = data.replace(b"  ", b" ")
    return data.replace(b" \n", b"\n").replace(b"\n ", b"\n").strip(b" ")


def _parse_strict_csv(data: bytes, separator: str, column_count: int) -> pl.DataFrame:
    schema = {str(column_index): pl.String for column_index in range(column_count)}
    return pl.read_csv(data, has_header=False, separator=separator, schema=schema, missing_columns="insert")
