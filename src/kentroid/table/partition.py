"""Ranges of consecutive rows that are read on demand."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import methodcaller

import polars as pl

type Reader[Content] = Callable[[Sequence[str]], Content]


@dataclass(frozen=True, slots=True, eq=False)
class Partition[Content]:
    """A range of rows. It holds a reader rather than the rows, so it is cheap to send to a Dask worker.

    Attributes
    ----------
    row_count : int
        The number of rows.
    read : callable
        Takes the names of the required columns and returns the rows.
    file_name : str
        The source file, for error messages.
    first_row_index : int
        The index of the first row in that file.
    """

    row_count: int
    read: Reader[Content]
    file_name: str = ""
    first_row_index: int = 0

    def with_reader[Other](self, read: Reader[Other]) -> Partition[Other]:
        """Return a partition of the same rows that is read by `read`."""
        return Partition(
            row_count=self.row_count, read=read, file_name=self.file_name, first_row_index=self.first_row_index
        )

    def map[Other](self, transform: Callable[[Content], Other]) -> Partition[Other]:
        """Return a partition of the same rows that applies `transform` on every read."""
        return self.with_reader(partial(_read_and_transform, self.read, transform))


type FramePartition = Partition[pl.DataFrame]


def select_frame_columns(frame: pl.DataFrame, column_names: Sequence[str]) -> pl.DataFrame:
    """Return the given columns of `frame`, or `frame` itself if they are all of its columns."""
    return frame if column_names == frame.columns else frame[list(column_names)]


def wrap_frame(frame: pl.DataFrame) -> FramePartition:
    """Return a partition that reads from the in-memory `frame`."""
    return Partition(row_count=frame.height, read=partial(select_frame_columns, frame))


def assign_to_file[Content](file_name: str, partitions: Iterable[Partition[Content]]) -> list[Partition[Content]]:
    """Return the non-empty `partitions` as the consecutive row ranges of the file `file_name`."""
    assigned = []
    first_row_index = 0
    for partition in partitions:
        if partition.row_count:
            assigned.append(replace(partition, file_name=file_name, first_row_index=first_row_index))
            first_row_index += partition.row_count
    return assigned


def split_partition(partition: FramePartition, target_row_count: int) -> list[FramePartition]:
    """Split a partition of more than twice `target_row_count` rows into equal slices of at most that many.

    Each slice reads the whole of `partition`, which should therefore be in memory.
    """
    if partition.row_count <= 2 * target_row_count:
        return [partition]
    slice_count = math.ceil(partition.row_count / target_row_count)
    slice_length = math.ceil(partition.row_count / slice_count)
    return [
        replace(
            partition.map(methodcaller("slice", start, slice_length)),
            row_count=min(slice_length, partition.row_count - start),
            first_row_index=partition.first_row_index + start,
        )
        for start in range(0, partition.row_count, slice_length)
    ]


def coalesce_partitions(
    partitions: Sequence[FramePartition], max_row_count: int, file_name: str
) -> list[FramePartition]:
    """Merge adjacent partitions up to `max_row_count` rows, and number their rows as those of one file `file_name`."""
    groups: list[list[FramePartition]] = [[]]
    group_row_count = 0
    for partition in partitions:
        if groups[-1] and group_row_count + partition.row_count > max_row_count:
            groups.append([])
            group_row_count = 0
        groups[-1].append(partition)
        group_row_count += partition.row_count
    merged = [
        Partition(row_count=sum(member.row_count for member in group), read=partial(concat_partitions, group))
        for group in groups
    ]
    return assign_to_file(file_name, merged)


def concat_partitions(
    partitions: Iterable[FramePartition], column_names: Sequence[str], max_row_count: int | None = None
) -> pl.DataFrame:
    """Read one or more partitions into one frame, stopping after `max_row_count` rows if that is given."""
    frames = []
    row_count = 0
    for partition in partitions:
        frames.append(partition.read(column_names))
        row_count += frames[-1].height
        if max_row_count is not None and row_count >= max_row_count:
            break
    frame = frames[0] if len(frames) == 1 else pl.concat(frames, rechunk=False)
    return frame if max_row_count is None else frame.head(max_row_count)


def _read_and_transform[Content, Other](
    read: Reader[Content], transform: Callable[[Content], Other], column_names: Sequence[str]
) -> Other:
    return transform(read(column_names))
