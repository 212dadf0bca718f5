"""A limit of one thread for BLAS and LAPACK, which concurrent calls share.

The rows are already divided among threads. BLAS threads would spin beside those, so that concurrent calls stall each
other, and BLAS rounding depends on the thread count.
"""

import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import threadpoolctl

type _ThreadCounts = dict[str, tuple[Any, int]]  # the controller and the original count, by library path

_lock = threading.Lock()
_active_blocks: dict[object, int] = {}  # the thread identifier of each open `limit_blas_threads` block
_process_wide_counts: _ThreadCounts = {}


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Make the loaded BLAS libraries single-threaded within the block.

    A process-wide thread count is restored when the last block in any thread ends. With `threadpool_limits`, blocks
    that overlap would restore each other's limit. A nested block also limits the libraries that were loaded meanwhile.
    """
    block = object()
    thread_local_counts = limit_thread_local_blas()
    try:
        with _lock:
            _active_blocks[block] = threading.get_ident()
            _process_wide_counts.update(_limit_libraries(_list_libraries(is_thread_local=False)))
        yield
    finally:
        with _lock:
            _active_blocks.pop(block, None)
            _restore_libraries(thread_local_counts)
            if not _active_blocks:
                _restore_libraries(_process_wide_counts)


def limit_thread_local_blas() -> _ThreadCounts:
    """Limit the libraries that have a count per thread, which a new thread does not inherit. Return the old counts."""
    return _limit_libraries(_list_libraries(is_thread_local=True))


def _list_libraries(*, is_thread_local: bool) -> list[Any]:
    return [
        library
        for library in threadpoolctl.get_cached_controller().lib_controllers
        if library.user_api == "blas" and _has_thread_local_count(library) == is_thread_local
    ]


def _has_thread_local_count(library: Any) -> bool:
    if library.internal_api == "openblas":
        return library.threading_layer == "openmp" and os.name != "nt"  # Visual C++ has one count per process.
    return library.internal_api == "mkl"


def _limit_libraries(libraries: Iterable[Any]) -> _ThreadCounts:
    original_counts = {}
    for library in libraries:
        if (thread_count := library.num_threads or 1) > 1:
            original_counts[library.filepath] = (library, thread_count)
            _set_thread_count(library, 1)
    return original_counts


def _restore_libraries(original_counts: _ThreadCounts) -> None:
    while original_counts:
        _, (library, thread_count) = original_counts.popitem()
        if library.num_threads == 1:  # Otherwise other code has set a count since, which is kept.
            _set_thread_count(library, thread_count)


def _set_thread_count(library: Any, thread_count: int) -> None:
    # threadpoolctl obeys only the thread that last set OpenBLAS's count, but here another thread may restore it.
    threadpoolctl.OpenBLASController.clear_controlling_thread(force=True)
    library.set_num_threads(thread_count)
    threadpoolctl.OpenBLASController.clear_controlling_thread()


def _end_blocks_of_other_threads() -> None:
    """Release the limit in a forked child, in which only the forking thread exists."""
    for block, thread_id in list(_active_blocks.items()):
        if thread_id != threading.get_ident():
            del _active_blocks[block]
    _lock.release()
    if not _active_blocks:
        _restore_libraries(_process_wide_counts)


if hasattr(os, "register_at_fork"):  # Windows cannot fork.
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_end_blocks_of_other_threads
    )
