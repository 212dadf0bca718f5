"""Block-wise reading of a file or standard input, with gzip decompression and transcoding to UTF-8."""

import codecs
import gzip
import io
import os
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from itertools import chain
from pathlib import Path
from typing import BinaryIO

from kentroid.core.errors import InputError
from kentroid.core.messages import Parameter
from kentroid.core.types import PathLike
from kentroid.io.errors import create_corrupt_file_error, create_read_error
from kentroid.table.size_limits import check_decompressed_size
lazy from kentroid.io.encoding import detect_encoding, is_unicode_encoding

BLOCK_BYTES = 1 << 23  # A constant, so that parsing does not depend on the available memory.

_GZIP_SIGNATURE = b"\x1f\x8b"
# A block is decoded in parts, because one emoji makes a Python string use four bytes for every character.
_DECODE_CALLS_PER_BLOCK = 32


def parse_input_path(source: PathLike) -> Path | None:
    """Return `source` with `~` expanded, or None for "-", which denotes standard input."""
    return None if os.fspath(source) == "-" else Path(os.path.expanduser(source))


def get_standard_input() -> BinaryIO:
    """Return binary standard input, or raise `InputError` if no data is piped or redirected to it."""
    if sys.stdin is None or sys.stdin.isatty():
        raise InputError("Standard input is a terminal or closed. Pipe data to it, or replace '-' with a file name.")
    return sys.stdin.buffer


def read_blocks(file_name: str, path: Path | None) -> Iterator[bytes]:
    """Yield the content of `path` (standard input if None) in blocks of `BLOCK_BYTES`, decompressing gzip."""
    try:
        with path.open("rb") if path else nullcontext(get_standard_input()) as file:
            source = _CountingReader(file)
            stream = gzip.GzipFile(fileobj=source) if source.signature == _GZIP_SIGNATURE else source
            decompressed_bytes = 0
            while block := stream.read(BLOCK_BYTES):
                decompressed_bytes += len(block)
                check_decompressed_size(file_name, source.byte_count, decompressed_bytes, max_bytes=None)
                yield block
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise create_corrupt_file_error(file_name, "gzip", error) from error
    except OSError as error:
        raise create_read_error(path or file_name, error) from error


def peek_first_block(blocks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    """Return the first block (empty if there is none), and an iterator over all blocks including that one."""
    first_block = next(blocks, b"")
    return first_block, chain([first_block], blocks)


def transcode_to_utf8(
    file_name: str, blocks: Iterator[bytes], encoding: str | None, notes: list[str]
) -> Iterator[bytes]:
    """Yield the text in `blocks` as UTF-8 without a byte order mark.

    If `encoding` is None, it is detected from the first block that is not ASCII, and a note is appended to `notes` if
    it is not a Unicode encoding. The first block is always examined, because UTF-16 and binary data can be ASCII bytes.
    """
    ascii_byte_count = 0
    for block in blocks:
        is_ascii = block.isascii()
        if not (is_ascii and ascii_byte_count):
            block_encoding = encoding or detect_encoding(file_name, block)
            if not is_ascii or block_encoding.lower() != "ascii":
                break
        ascii_byte_count += len(block)
        yield block
    else:
        return
    if not encoding and not is_unicode_encoding(block_encoding):
        notes.append(f"Decoded as {block_encoding}. Use --encoding if non-ASCII characters look wrong.")
    yield from _decode_blocks(file_name, chain([block], blocks), block_encoding, ascii_byte_count)


def _decode_blocks(file_name: str, blocks: Iterable[bytes], encoding: str, offset: int) -> Iterator[bytes]:
    """Transcode `blocks`, which start at byte `offset` of the file, from `encoding` to UTF-8."""
    reader = _BlockReader(blocks, offset)
    try:
        text = io.TextIOWrapper(reader, encoding=encoding, newline="")  # type: ignore[type-var]
        byte_order_mark = b"" if offset else codecs.BOM_UTF8
        yield _read_utf8_block(text).removeprefix(byte_order_mark)
        while block := _read_utf8_block(text):
            yield block
    except LookupError as error:
        raise InputError(
            t"{encoding!r} is not a text encoding. Set {Parameter('encoding')} to one such as utf-8, utf-16 or cp1252."
        ) from error
    except UnicodeError as error:
        location = f" after its first {reader.block_offset / 1e6:,.0f} MB" if reader.block_offset >= BLOCK_BYTES else ""
        raise InputError(
            t"{file_name} is not {encoding} text{location}. Specify its encoding with {Parameter('encoding')}."
        ) from error


def _read_utf8_block(text: io.TextIOBase) -> bytes:
    """Return at least `BLOCK_BYTES` of `text` as UTF-8, or all that remains."""
    parts = []
    byte_count = 0
    while byte_count < BLOCK_BYTES and (characters := text.read(BLOCK_BYTES // _DECODE_CALLS_PER_BLOCK)):
        parts.append(characters.encode())
        byte_count += len(parts[-1])
    return b"".join(parts)


class _CountingReader:
    """A binary reader that counts the bytes read, and exposes the first two without seeking, which a pipe cannot."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.signature = file.read(len(_GZIP_SIGNATURE))
        self.byte_count = 0

    def read(self, size: int, /) -> bytes:
        prefix = b"" if self.byte_count else self.signature
        data = prefix + self._file.read(size - len(prefix))
        self.byte_count += len(data)
        return data

    def seek(self, offset: int, /) -> object:
        """Seek in the file. `gzip.GzipFile` requires the method, but calls it only to rewind."""
        return self._file.seek(offset)


class _BlockReader(io.BufferedIOBase):
    """Non-empty `blocks` as a binary stream. `block_offset` is the file offset of the block that is being read."""

    def __init__(self, blocks: Iterable[bytes], offset: int) -> None:
        self._blocks = iter(blocks)
        self._block = io.BytesIO()
        self.block_offset = offset

    def readable(self) -> bool:
        return True

    def read1(self, size: int = -1, /) -> bytes:
        if data := self._block.read(size):
            return data
        if next_block := next(self._blocks, b""):
            self.block_offset += self._block.tell()
            self._block = io.BytesIO(next_block)
        return self._block.read(size)
