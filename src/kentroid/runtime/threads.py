"""The thread count, and an ordered parallel map for NumPy and Polars code, which releases the GIL."""

import functools
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any

from kentroid.runtime.blas import limit_blas_threads, limit_thread_local_blas

_MIN_PARALLEL_CELLS = 1 << 20
_BLOCK_CELLS = 1 << 18  # A block and its temporaries fit in the CPU cache.
_MIN_BLOCK_ROWS = 256

# True while the current thread is one of several workers, where nested parallelism would oversubscribe the CPUs.
_is_worker: ContextVar[bool] = ContextVar("kentroid_is_worker", default=False)


def get_thread_count() -> int:
    """Return OMP_NUM_THREADS if it is set, limited by the CPU affinity and the container's CPU quota."""
    affinity_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 0
    cpu_count = _get_cpu_count(affinity_count)
    requested = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    return min(int(requested), cpu_count) if requested.isdigit() and int(requested) > 0 else cpu_count


@functools.cache
def _get_cpu_count(affinity_count: int) -> int:
    """Return joblib's CPU count. That reads cgroup files, so it is cached; `affinity_count` is only the cache key."""
    from joblib import cpu_count

    return cpu_count()


def create_executor(thread_count: int) -> ThreadPoolExecutor:
    """Return an executor in whose threads `parallel_map` is sequential."""
    return ThreadPoolExecutor(thread_count, "kentroid", initializer=_initialize_worker)


def _initialize_worker() -> None:
    _is_worker.set(True)
    limit_thread_local_blas()


def run_sequentially[Result](function: Callable[..., Result], /, *arguments: Any) -> Result:
    """Return `function(*arguments)` with BLAS and `parallel_map` sequential, for another scheduler's tasks."""
    token = _is_worker.set(True)
    try:
        with limit_blas_threads():
            return function(*arguments)
    finally:
        _is_worker.reset(token)


def parallel_map[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], cell_count: int
) -> list[Result]:
    """Return `function(item)` for each item, in order. Threads are used only if the total `cell_count` is large."""
    items = list(items)
    with limit_blas_threads():
        if cell_count < _MIN_PARALLEL_CELLS or len(items) == 1 or _is_worker.get():
            return list(map(function, items))
        with create_executor(get_thread_count()) as executor:
            return list(executor.map(function, items))


def map_row_blocks[Result](function: Callable[[slice], Result], row_count: int, column_count: int) -> list[Result]:
    """Return `function(block)` for each block of `split_row_blocks`, in order."""
    return parallel_map(function, split_row_blocks(row_count, column_count), row_count * column_count)


def split_row_blocks(row_count: int, column_count: int) -> list[slice]:
    """Split the rows into cache-sized blocks. The blocks do not depend on the thread count."""
    block_rows = max(_MIN_BLOCK_ROWS, _BLOCK_CELLS // column_count)
    return [slice(start, min(start + block_rows, row_count)) for start in range(0, row_count, block_rows)]
