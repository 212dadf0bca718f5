"""Reading of Arrow IPC files and streams, which include Feather files and the shards of Hugging Face datasets."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl
lazy import pyarrow as pa

from kentroid.io.arrow_types import describe_arrow_schema
from kentroid.io.dataframes import convert_to_frame
from kentroid.io.errors import create_corrupt_file_error
from kentroid.table.partition import FramePartition
from kentroid.table.source_metadata import SourceMetadata
from kentroid.table.store import Store

_FILE_SIGNATURE = b"ARROW1\x00\x00"
ARROW_SIGNATURES = (_FILE_SIGNATURE, b"\xff\xff\xff\xff")  # A stream starts with a continuation marker.
_PARTITION_BYTES = 1 << 25


def read_arrow_ipc(
    file_name: str, source: Path | bytes, store: Store
) -> tuple[list[FramePartition], pl.Schema, SourceMetadata]:
    """Return the partitions, schema and metadata. Record batches that do not fit in memory are spilled."""
    partitions = []
    try:
        with pa.BufferReader(source) if isinstance(source, bytes) else pa.OSFile(str(source)) as stream:
            for table in _read_tables(stream):
                table.validate(full=True)  # Polars assumes valid UTF-8 and offsets.
                frame = convert_to_frame(table)
                partitions += store.add_frame(frame)
    except (OSError, UnicodeDecodeError, pa.ArrowException, pl.exceptions.PolarsError) as error:
        raise create_corrupt_file_error(file_name, "Arrow IPC", error) from error
    return partitions, frame.schema, describe_arrow_schema(table.schema, frame.columns)


def _read_tables(stream: Any) -> Iterator[Any]:
    """Yield at least one table, each of the consecutive record batches that fill a partition."""
    if stream.read_at(len(_FILE_SIGNATURE), 0) == _FILE_SIGNATURE:
        reader = pa.ipc.open_file(stream)
        batches = map(reader.get_batch, range(reader.num_record_batches))
    else:
        stream.seek(0)
        reader = batches = pa.ipc.open_stream(stream)
    pending_batches: list[Any] = []
    byte_count = 0
    for batch in batches:
        if byte_count >= _PARTITION_BYTES:
            yield pa.Table.from_batches(pending_batches)
            pending_batches = []
            byte_count = 0
        pending_batches.append(batch)
        byte_count += batch.get_total_buffer_size()
    yield pa.Table.from_batches(pending_batches, reader.schema)
