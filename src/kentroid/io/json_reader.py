"""Parsing of JSON Lines and of JSON arrays of objects."""

import io
import json
import re
from collections import Counter
from typing import Any

import polars as pl

from kentroid.io.dataframes import convert_to_frame
from kentroid.io.errors import create_corrupt_file_error
from kentroid.table.size_limits import check_cell_density

_JSON_KEY_PATTERN = re.compile(rb'[{,]\s*("[^"]{0,200}")\s*:')
_JSON_STRING_OR_NON_FINITE_PATTERN = re.compile(rb'("[^"\\]*(?:\\.[^"\\]*)*"?)|-?Infinity|NaN')
_JSON_SAMPLE_BYTES = 1 << 19
_MAX_ORDERED_KEY_COUNT = 32  # Polars returns the keys of a larger object in a hash order that varies between runs.


def parse_json(file_name: str, content: bytes) -> pl.DataFrame:
    """Parse JSON Lines or a JSON array of objects."""
    _check_json_density(file_name, content)
    if b"NaN" in content or b"Infinity" in content:  # They are invalid JSON, but Python's `json` module writes them.
        content = _JSON_STRING_OR_NON_FINITE_PATTERN.sub(lambda match: match[1] or b"null", content)
    read_json = pl.read_json if re.match(rb"\s*\[", content) else pl.read_ndjson
    try:
        frame = read_json(io.BytesIO(content), infer_schema_length=None)
        schema = _order_fields(pl.Struct(frame.schema), content).to_schema()
        if any(repr(dtype) != repr(frame.schema[name]) for name, dtype in schema.items()):
            frame = read_json(io.BytesIO(content), schema=schema)
        return convert_to_frame(frame[list(schema)])
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        format_name = "JSON with one object per row (and no comments or trailing commas)"
        raise create_corrupt_file_error(file_name, format_name, error) from error


def _order_fields(dtype: Any, content: bytes) -> Any:
    """Return `dtype` with the fields of its large structs in the order in which their keys first occur in `content`."""
    if isinstance(dtype, pl.List):
        return pl.List(_order_fields(dtype.inner, content))
    if not isinstance(dtype, pl.Struct):
        return dtype
    fields = dtype.fields
    if len(fields) > _MAX_ORDERED_KEY_COUNT:
        fields = sorted(fields, key=lambda field: (_find_key(field.name, content), field.name))
    return pl.Struct({field.name: _order_fields(field.dtype, content) for field in fields})


def _find_key(name: str, content: bytes) -> int:
    """Return the offset of the first key `name`, whose non-ASCII characters may be escaped."""
    spellings = {json.dumps(name, ensure_ascii=is_escaped).encode() for is_escaped in (False, True)}
    matches = (re.search(re.escape(spelling) + rb"\s*:", content) for spelling in spellings)
    return min((match.start() for match in matches if match), default=len(content))


def _check_json_density(file_name: str, content: bytes) -> None:
    """Reject JSON whose keys are data, such as IDs or dates, because each distinct key becomes a column."""
    sample = content[:_JSON_SAMPLE_BYTES]
    key_counts = Counter(_JSON_KEY_PATTERN.findall(sample))
    # The most frequent key occurs about once per row.
    sample_row_count = max([*key_counts.values(), sample.count(b"\n{")])
    check_cell_density(file_name, sample_row_count * len(content) // len(sample), len(key_counts), len(content))
