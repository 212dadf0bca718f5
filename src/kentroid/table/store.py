"""Storage of a table's partitions in memory or on disk, and execution of its tasks on threads or Dask workers."""

import io
import operator
import os
import pickle
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

import polars as pl

from kentroid.core.errors import InputError
from kentroid.runtime.dask_client import wait_for_futures
from kentroid.runtime.memory import find_temporary_directory, get_available_memory
from kentroid.runtime.threads import create_executor, get_thread_count
from kentroid.table.partition import FramePartition, Partition, select_frame_columns
from kentroid.table.tasks import BatchTask, DaskTaskExecutor, Loader, RemoteResult, submit_task

UNCHECKED_BYTES = 30_000_000  # Up to this size, data is assumed to fit without a query of the available memory.
RESERVED_BYTES = 300_000_000  # For the training sample, and for libraries that are not yet imported.
MAX_BATCH_ROW_COUNT = 1 << 18
MIN_BATCH_CELL_COUNT = 1 << 18
MAX_BATCH_CELL_COUNT = 1 << 23
_MAX_DASK_BATCH_CELL_COUNT = 1 << 22
_OVERHEAD_BYTES_PER_CELL = 56  # What parsing, preprocessing and writing add to the size of a cell in memory.
_WORKING_BYTES_PER_CELL = 160  # The peak for a cell of a batch that is being processed.
_BYTES_PER_EFFECTIVE_CELL = 24
_BYTES_PER_THREAD = 100_000_000

_SPILL_CREATION_LOCK = threading.Lock()


class Store:
    """Keeps frames in memory while the table fits. Once it does not, all of them move to a spill file.

    Parameters
    ----------
    client : distributed.Client, optional
        Runs the tasks. A store with a client is out-of-core from the start.
    cached_results : mapping, optional
        The output of another store's `load_cached_results`.

    Attributes
    ----------
    is_out_of_core : bool
        Whether the rows are on disk and read in each pass.
    byte_count : int
        The in-memory size of all cells, including those on disk.
    """

    def __init__(self, client: Any = None, cached_results: Mapping[str, list[Any]] | None = None) -> None:
        self.is_out_of_core = client is not None
        self.byte_count = 0
        self._client = client
        self._reserved_bytes = 0
        self._spill_file: _SpillFile | None = None
        self._frames_in_memory: list[_StoredFrame] = []
        self._result_loaders = {
            key: [_create_loader(result) for result in results] for key, results in (cached_results or {}).items()
        }

    @property
    def client(self) -> Any:
        """The Dask client, or None once it is closed. Tasks then run locally."""
        return self._client if self._client is not None and self._client.status == "running" else None

    @cached_property
    def available_bytes(self) -> int:
        """The memory budget of the table, which is measured once."""
        return max(0, get_available_memory() - RESERVED_BYTES)

    def fits_in_memory(self, cell_count: int, byte_count: int = 0) -> bool:
        """Return whether `cell_count` more cells, of `byte_count` bytes, fit in addition to those reserved."""
        if self.is_out_of_core:
            return False
        required_bytes = self._reserved_bytes + byte_count + _OVERHEAD_BYTES_PER_CELL * cell_count
        return required_bytes <= UNCHECKED_BYTES or required_bytes <= self.available_bytes

    def reserve_memory(self, cell_count: int, byte_count: int = 0) -> bool:
        """Reserve memory for more cells and return True, or start spilling and return False."""
        if self.fits_in_memory(cell_count, byte_count):
            self._reserved_bytes += byte_count + _OVERHEAD_BYTES_PER_CELL * cell_count
        else:
            self.start_spilling()
        return not self.is_out_of_core

    def start_spilling(self) -> None:
        """Make the store out-of-core, and move its frames to disk."""
        self.is_out_of_core = True
        while self._frames_in_memory:
            self._frames_in_memory.pop().spill(self._open_spill_file())

    def add_partition(self, frame: pl.DataFrame) -> FramePartition:
        """Store `frame` as one partition."""
        stored_frame = _StoredFrame(frame)
        byte_count = int(frame.estimated_size())
        self.byte_count += byte_count
        if self.reserve_memory(frame.height * frame.width, byte_count):
            self._frames_in_memory.append(stored_frame)
        else:
            stored_frame.spill(self._open_spill_file())
        return Partition(row_count=frame.height, read=stored_frame.read)

    def add_frame(self, frame: pl.DataFrame) -> list[FramePartition]:
        """Store `frame` as one partition if it fits in memory, and otherwise as batch-sized partitions on disk."""
        if self.fits_in_memory(frame.height * frame.width, int(frame.estimated_size())):
            return [self.add_partition(frame)]
        self.start_spilling()
        batch_row_count = self.get_batch_row_count(compute_effective_width(frame))
        return [self.add_partition(rows) for rows in frame.iter_slices(batch_row_count)]

    def get_batch_row_count(self, column_count: int) -> int:
        """Return the number of rows to process at a time. Results do not depend on it."""
        cell_count = self.available_bytes // (_WORKING_BYTES_PER_CELL * self._thread_count)
        max_cell_count = _MAX_DASK_BATCH_CELL_COUNT if self._client else MAX_BATCH_CELL_COUNT
        cell_count = min(max(cell_count, MIN_BATCH_CELL_COUNT), max_cell_count)
        return max(1, min(cell_count // max(column_count, 1), MAX_BATCH_ROW_COUNT))

    def run_tasks[Result](self, tasks: Sequence[BatchTask[Result]]) -> Iterator[Result]:
        """Yield the results of `tasks` in order. Only a few tasks are pending at a time, which bounds the memory."""
        executor: Executor
        if client := self.client:
            executor = DaskTaskExecutor(client)
            buffer_size = 2 * max(1, sum(client.nthreads().values()))
        elif len(tasks) == 1:
            # In the calling thread, the task is free to parallelize over its columns or row blocks.
            yield tasks[0]()
            return
        else:
            executor = create_executor(self._thread_count)
            buffer_size = self._thread_count
        with executor:
            yield from executor.map(operator.call, tasks, buffersize=buffer_size)

    def map_items[Item, Result](self, function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
        """Yield `function` of each item, as `run_tasks` does."""
        return self.run_tasks([BatchTask(partial(_apply_to_item, function, item)) for item in items])

    def compute_results[Result](self, tasks: Sequence[BatchTask[Result]], *, on_disk: bool) -> list[Loader[Result]]:
        """Run `tasks`, and return a loader for each result. The store must have no running client."""
        if on_disk:
            return list(self.map_items(self._run_and_spill, tasks))
        return [_create_loader(result) for result in self.run_tasks(tasks)]

    def cache_results(self, key: str, tasks: Sequence[BatchTask[Any]], owner: object) -> None:
        """Run one task for each batch, and keep the results on disk or on the workers until `owner` is collected."""
        if client := self.client:
            futures = [submit_task(client, task) for task in tasks]
            wait_for_futures(futures)
            self._result_loaders[key] = [
                RemoteResult(future, task) for future, task in zip(futures, tasks, strict=True)
            ]
        else:
            self._result_loaders[key] = self.compute_results(tasks, on_disk=True)
        weakref.finalize(owner, self._result_loaders.pop, key)

    def get_result_loaders(self, batch_index: int) -> dict[str, Loader[Any]]:
        """Return the loaders of one batch's cached results, by cache key."""
        # Iterate over a copy, because a finalizer can remove a key at any time.
        return {key: loaders[batch_index] for key, loaders in self._result_loaders.copy().items()}

    def load_cached_results(self) -> dict[str, list[Any]]:
        """Return the cached results of all batches, by cache key."""
        return {key: [load() for load in loaders] for key, loaders in self._result_loaders.copy().items()}

    @cached_property
    def _thread_count(self) -> int:
        return max(1, min(get_thread_count(), self.available_bytes // _BYTES_PER_THREAD))

    def _run_and_spill[Result](self, task: BatchTask[Result]) -> Loader[Result]:
        load_bytes = self._open_spill_file().append(pickle.dumps(task(), pickle.HIGHEST_PROTOCOL))
        return lambda: pickle.loads(load_bytes())

    def _open_spill_file(self) -> _SpillFile:
        with _SPILL_CREATION_LOCK:
            if self._spill_file is None:
                self._spill_file = _SpillFile(is_named=self._client is not None)
        return self._spill_file


def compute_effective_width(frame: pl.DataFrame) -> int:
    """Return `estimate_effective_width` of a frame."""
    return estimate_effective_width(frame.width, frame.estimated_size() / max(1, frame.height))


def estimate_effective_width(column_count: int, bytes_per_row: float) -> int:
    """Return the column count by which to size batches, in which a long string counts as several cells."""
    return max(column_count, int(bytes_per_row // _BYTES_PER_EFFECTIVE_CELL))


def check_memory(required_bytes: int, operation: str, remedy: object) -> None:
    """Raise `InputError` if an `operation` that cannot run in batches needs more than the available memory.

    `required_bytes` is a lower bound, and `remedy` is a message part.
    """
    if required_bytes <= UNCHECKED_BYTES:
        return
    available_bytes = get_available_memory()
    if required_bytes > available_bytes:
        raise InputError(
            f"{operation} needs at least {required_bytes / 1e6:,.0f} MB of memory at once, "
            f"and {available_bytes / 1e6:,.0f} MB are available. ",
            remedy,
        )


def _create_loader[Result](result: Result) -> Loader[Result]:
    return lambda: result


def _apply_to_item[Item, Result](
    function: Callable[[Item], Result], item: Item, cached_results: Mapping[str, Any]
) -> Result:
    return function(item)


class _StoredFrame:
    """A frame that is in memory until it is spilled as Parquet."""

    def __init__(self, frame: pl.DataFrame) -> None:
        self._content: pl.DataFrame | Loader[bytes] = frame

    def spill(self, spill_file: _SpillFile) -> None:
        assert isinstance(self._content, pl.DataFrame)
        buffer = io.BytesIO()
        self._content.write_parquet(buffer, compression="lz4", statistics=False)
        self._content = spill_file.append(buffer.getvalue())

    def read(self, column_names: Sequence[str]) -> pl.DataFrame:
        if isinstance(self._content, pl.DataFrame):
            return select_frame_columns(self._content, column_names)
        return pl.read_parquet(self._content(), columns=list(column_names))


class _SpillFile:
    """A private, append-only temporary file, which is deleted when no loader refers to it.

    It has a name only if Dask workers must open it. An unnamed file is deleted even if the process is killed.
    """

    def __init__(self, *, is_named: bool) -> None:
        self._directory = find_temporary_directory()
        self._lock = threading.Lock()
        # On Windows, other processes cannot open a file that the system deletes on close.
        create_file: Callable[..., Any] = (
            partial(tempfile.NamedTemporaryFile, delete=False) if is_named else tempfile.TemporaryFile
        )
        try:
            self._file = create_file(buffering=0, prefix="kentroid-", dir=self._directory)
        except OSError as error:
            raise self._create_write_error(error) from error
        weakref.finalize(self, _close_and_delete if is_named else operator.methodcaller("close"), self._file)

    @property
    def path(self) -> str:
        return self._file.name

    def append(self, content: bytes) -> Loader[bytes]:
        """Write `content`, and return its loader."""
        with self._lock:
            offset = self._file.seek(0, os.SEEK_END)
            unwritten = memoryview(content)
            try:
                while unwritten:
                    unwritten = unwritten[self._file.write(unwritten) :]
            except OSError as error:
                raise self._create_write_error(error) from error
        return _SpilledBytes(self, offset, len(content))

    def read(self, offset: int, size: int) -> bytes:
        with self._lock:
            self._file.seek(offset)
            return self._file.read(size)

    def _create_write_error(self, error: OSError) -> InputError:
        return InputError(
            f"Cannot write the spill file in {self._directory!r}: {error.strerror or error}. "
            "Free disk space, or set TMPDIR to a directory on another file system."
        )


def _close_and_delete(file: Any) -> None:
    file.close()
    with suppress(OSError):  # On Windows, a worker may still have the file open.
        os.unlink(file.name)


class _SpilledBytes:
    """The loader of a byte range of a spill file. In another process, it opens the file by its path."""

    def __init__(self, spill_file: _SpillFile, offset: int, size: int) -> None:
        self._spill_file = spill_file
        self._offset = offset
        self._size = size

    def __call__(self) -> bytes:
        return self._spill_file.read(self._offset, self._size)

    def __reduce__(self) -> tuple[Any, ...]:
        return partial, (_read_byte_range, self._spill_file.path, self._offset, self._size)


def _read_byte_range(path: str, offset: int, size: int) -> bytes:
    try:
        with open(path, "rb") as file:
            file.seek(offset)
            return file.read(size)
    except OSError as error:
        raise InputError(
            f"A Dask worker cannot read the spill file {path!r}: {error.strerror}. "
            "Use Parquet files that every machine can read, or set TMPDIR to a shared directory."
        ) from error
