"""Writing of Parquet files with the types of their source."""

from collections.abc import Iterator
from itertools import chain
from typing import BinaryIO

import polars as pl
lazy import pyarrow as pa
lazy import pyarrow.parquet as pq

from kentroid.io.arrow_types import (
    convert_to_arrow,
)
from kentroid.table.source_metadata import SourceMetadata

_MAX_GROUP_BYTES = 1 << 27  # Far below the 2 GiB that the 32-bit offsets of an Arrow string array can address.


def write_parquet(file: BinaryIO, frame: pl.DataFrame, metadata: SourceMetadata) -> None:
    """Write `frame` with the types of its source, raising `OSError` if the disk is full."""
    if metadata.arrow_fields or metadata.pandas_columns:
        group_row_count = frame.height * _MAX_GROUP_BYTES // max(int(frame.estimated_size()), 1)
        write_row_groups(file, frame.iter_slices(max(group_row_count, 1)), metadata)
        return
    try:
        frame.write_parquet(file)
    except pl.exceptions.ComputeError as error:  # Polars reports I/O errors with this type.
        raise OSError(str(error)) from error


def write_row_groups(file: BinaryIO, frames: Iterator[pl.DataFrame], metadata: SourceMetadata) -> None:
    """Write each frame as a row group, so that the frames need not be in memory together."""
    groups = (convert_to_arrow(frame, metadata) for frame in frames)
    first_group = next(groups)
    dictionary_columns = [field.name for field in first_group.schema if not pa.types.is_floating(field.type)]
    with pq.ParquetWriter(file, first_group.schema, compression="zstd", use_dictionary=dictionary_columns) as writer:
        for group in chain([first_group], groups):
            writer.write_table(group)
