"""Limits on the size of input, which are far above those of real tables. `name` is the source, for messages."""

from kentroid.core.errors import InputError

MAX_COLUMNS = 100_000
MAX_CELL_BYTES = 10_000_000
MAX_RECORD_BYTES = 100_000_000
MAX_SHEET_CELLS = 200_000_000
MAX_DECOMPRESSED_BYTES = 16_000_000_000

# Real tables compress by a factor of 3 to 30. A limit on the ratio stops a decompression bomb before it fills memory.
MAX_COMPRESSION_RATIO = 200
UNCHECKED_DECOMPRESSED_BYTES = 250_000_000

# A cell takes memory even if the file omits it, whereas a cell that is present takes at least one byte of the file.
MAX_CELLS_PER_BYTE = 10
UNCHECKED_CELL_COUNT = 100_000_000


def check_column_count(name: str, column_count: int) -> None:
    if column_count > MAX_COLUMNS:
        raise InputError(
            f"{name} has {column_count:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Check that each line is one row, or keep fewer columns."
        )


def check_cell_size(name: str, byte_count: int) -> None:
    if byte_count > MAX_CELL_BYTES:
        raise InputError(
            f"{name} has a cell of {byte_count:,} bytes, and the limit is {MAX_CELL_BYTES:,}. "
            "Shorten it, or look for a quotation mark that is never closed."
        )


def check_record_size(name: str, line_number: int, byte_count: int) -> None:
    if byte_count > MAX_RECORD_BYTES:
        raise InputError(
            f"Line {line_number:,} of {name} starts a row that is longer than the limit of {MAX_RECORD_BYTES:,} bytes. "
            "Check that each line is one row, and look for a quotation mark that is never closed."
        )


def check_cell_density(name: str, row_count: int, column_count: int, byte_count: int) -> None:
    """Reject a file of `byte_count` bytes that omits nearly all cells of a very large table."""
    max_cell_count = max(UNCHECKED_CELL_COUNT, MAX_CELLS_PER_BYTE * byte_count)
    if row_count * column_count > max_cell_count:
        raise InputError(
            f"{name} has about {row_count:,} rows of {column_count:,} columns in {byte_count:,} bytes, "
            f"so nearly all cells are absent, and the limit for such a table is {max_cell_count:,} cells. "
            "Give every row the same few columns."
        )


def check_sheet_size(name: str, last_cell: str, cell_count: int) -> None:
    """Reject a worksheet whose used range, which ends at the reference `last_cell`, is too large."""
    if cell_count > MAX_SHEET_CELLS:
        raise InputError(
            f"A sheet of {name} extends to cell {last_cell}: {cell_count:,} cells, "
            f"and the limit is {MAX_SHEET_CELLS:,}. Delete the rows and columns beyond the table, or save it as CSV."
        )


def check_decompressed_size(
    name: str, compressed_bytes: int, decompressed_bytes: int, max_bytes: int | None = MAX_DECOMPRESSED_BYTES
) -> None:
    """Reject a decompression bomb. `max_bytes` is None for a stream, which is never entirely in memory."""
    limit = max(UNCHECKED_DECOMPRESSED_BYTES, MAX_COMPRESSION_RATIO * compressed_bytes)
    if max_bytes is not None:
        limit = min(limit, max_bytes)
    if decompressed_bytes > limit:
        raise InputError(
            f"{name} decompresses to more than {limit:,} bytes, the limit for a file of {compressed_bytes:,} bytes. "
            "If it is a real table, save it as uncompressed CSV or as Parquet."
        )
