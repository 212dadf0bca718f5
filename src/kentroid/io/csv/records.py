"""Splitting of a CSV byte stream at record boundaries, so that each chunk can be parsed independently."""

import re
from collections.abc import Iterable, Iterator

from kentroid.io.options import WHITESPACE
from kentroid.table.size_limits import MAX_RECORD_BYTES

_SEARCH_WINDOW_BYTES = 1 << 16


def split_at_record_boundaries(blocks: Iterable[bytes], separator: str) -> Iterator[bytes]:
    """Yield the bytes of `blocks` in chunks, of which all but the last end at a line break outside quotes.

    A record of more than `MAX_RECORD_BYTES` ends the iteration. Its start is the last chunk, for the caller to reject.
    """
    scanner = _RecordScanner(separator)
    pending = b""
    for block in filter(None, blocks):
        if boundary := scanner.find_last_boundary(pending):
            yield pending[:boundary]
        incomplete_record_bytes = len(pending) - boundary
        pending = pending[boundary:] + block
        if incomplete_record_bytes > MAX_RECORD_BYTES:
            break
    yield pending


class _RecordScanner:
    """Regular expressions that match CSV records with one field separator."""

    def __init__(self, separator: str) -> None:
        separators = rb" \t" if separator == WHITESPACE else re.escape(separator.encode())
        unquoted_text = rb"[^%s\r\n]*+" % separators
        # A quote opens a quoted field only at the start of a field. Elsewhere it is literal, as in: 5" disk.
        field = rb'(?: *+"[^"]*+(?:""[^"]*+)*+"|(?! *+"))' + unquoted_text
        remaining_fields = rb"(?:[%s]%s)*+(?:\r*+\n|\r++(?=[^\n]))" % (separators, field)
        self._record_remainder = re.compile(unquoted_text + remaining_fields)
        self._complete_records = re.compile(rb"(?:%s%s)*+" % (field, remaining_fields))
        # After a single quote character that follows ordinary text, no field is open, whatever precedes it.
        self._closing_quote = re.compile(rb'[^%s\r\n" ]"(?=[^"])' % separators)

    def find_last_boundary(self, data: bytes) -> int:
        """Return the end offset of the last complete record in `data`, which starts at a record boundary."""
        start = self._find_late_boundary(data)
        records = self._complete_records.match(data, start)
        return records.end() if records else start

    def _find_late_boundary(self, data: bytes) -> int:
        """Return a record boundary near the end of `data` if one can be found without a full scan, or else 0."""
        if b'"' not in data:
            return data.rfind(b"\n") + 1
        closing_quote = self._closing_quote.search(data, max(0, len(data) - _SEARCH_WINDOW_BYTES))
        if closing_quote is None:
            return 0
        remainder = self._record_remainder.match(data, closing_quote.end())
        return remainder.end() if remainder else 0
