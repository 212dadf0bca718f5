"""The thread pool of one fit. A process-wide pool would deadlock in a forked child.

Durations here are estimates that callers derive from operation counts, never from a clock.
"""

import functools
import math
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Self

from kentroid.kernels.row_formats import Array
from kentroid.kernels.work_queue import STOP_REQUESTED
from kentroid.runtime.threads import get_thread_count

MAX_CALL_SECONDS = 30e-3  # Python handles Ctrl-C only between kernel calls.
THREAD_WAKEUP_SECONDS = 400e-6  # A shorter task finishes before a sleeping thread starts.
_MIN_QUEUE_SECONDS = 15e-6  # The shortest task worth dividing among workers that already spin on a work queue.
_MAX_LOAD_BALANCING_RANGES = 64


class ThreadPool:
    """The calling thread, and worker threads that start once there is enough work. `thread_count` includes both."""

    def __init__(self, thread_count: int | None = None) -> None:
        self._requested_thread_count = thread_count
        self._executor: ThreadPoolExecutor | None = None
        self._active_queue: Array | None = None
        self._queue_workers: list[Future[Any]] = []
        self._total_queue_seconds = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()

    @functools.cached_property
    def _thread_count(self) -> int:
        return self._requested_thread_count or get_thread_count()

    def map_ranges[Result](
        self, task: Callable[[int, int], Result], count: int, estimated_seconds: float
    ) -> list[Result]:
        """Return `task(start, stop)` for consecutive subranges of `range(count)`, in order.

        The subranges do not depend on the thread count, so neither does a reduction over the results.
        """
        if estimated_seconds < THREAD_WAKEUP_SECONDS or count == 1:
            return [task(0, count)]
        range_count = min(_choose_range_count(estimated_seconds), count)
        results: dict[int, Result] = {}
        pending = list(reversed(range(range_count)))

        def run_pending_ranges() -> None:
            try:
                while True:
                    try:
                        index = pending.pop()
                    except IndexError:
                        return
                    results[index] = task(index * count // range_count, (index + 1) * count // range_count)
            finally:
                pending.clear()  # After an exception, this stops the other threads too.

        self.stop_workers()
        workers = self._start_workers(run_pending_ranges, min(self._thread_count, range_count) - 1)
        try:
            run_pending_ranges()
        finally:
            for worker in workers:
                if not worker.cancel():
                    worker.result()
        return [results[index] for index in range(range_count)]

    def run_work_queue(
        self,
        task: Callable[[int, int], None],
        queue: Array,
        chunk_count: int,
        *,
        estimated_seconds: float,
        worst_case_seconds: float,
    ) -> None:
        """Process `chunk_count` chunks with a kernel that dequeues them from `queue` (see `kernels.work_queue`).

        The calling thread enqueues chunks and processes them with `task(start, stop)`. Workers call `task(0, 0)`,
        which enqueues nothing, and keep spinning on the queue for a short time between calls of this method.
        """
        if chunk_count == 1:
            task(0, 1)
            return
        self._total_queue_seconds += estimated_seconds
        is_parallel = estimated_seconds >= _MIN_QUEUE_SECONDS and self._total_queue_seconds >= THREAD_WAKEUP_SECONDS
        thread_count = min(self._thread_count, chunk_count) if is_parallel else 1
        chunks_per_call = max(int(chunk_count * thread_count * MAX_CALL_SECONDS / worst_case_seconds), 2 * thread_count)
        for start in range(0, chunk_count, chunks_per_call):
            if thread_count > 1:
                self._ensure_queue_workers(task, queue, thread_count - 1)
            task(start, min(start + chunks_per_call, chunk_count))

    def stop_workers(self) -> None:
        """Signal the workers that spin on a work queue to return. Their threads remain in the pool."""
        if self._active_queue is not None:
            self._active_queue[STOP_REQUESTED] = 1
            self._active_queue = None
            self._queue_workers = []

    def close(self) -> None:
        """Join the worker threads. The pool starts new ones if it is used again."""
        if self._executor is not None:
            self.stop_workers()
            self._executor.shutdown(cancel_futures=True)
            self._executor = None

    def _ensure_queue_workers(self, task: Callable[[int, int], None], queue: Array, worker_count: int) -> None:
        if self._active_queue is not queue:
            self.stop_workers()
            self._active_queue = queue
            queue[STOP_REQUESTED] = 0
        # `result()` is None for a worker that timed out, and raises the exception of one that failed.
        self._queue_workers = [worker for worker in self._queue_workers if not worker.done() or worker.result()]
        self._queue_workers += self._start_workers(lambda: task(0, 0), worker_count - len(self._queue_workers))

    def _start_workers(self, function: Callable[[], None], worker_count: int) -> list[Future[Any]]:
        if worker_count <= 0:
            return []
        self._executor = self._executor or ThreadPoolExecutor(self._thread_count - 1, "kentroid")
        return [self._executor.submit(function) for _ in range(worker_count)]


def _choose_range_count(estimated_seconds: float) -> int:
    """Return enough ranges to balance the load (about the square root of the work) and to keep each call short."""
    load_balancing_count = 2 << int(math.log2(estimated_seconds / THREAD_WAKEUP_SECONDS) / 2)
    return max(min(load_balancing_count, _MAX_LOAD_BALANCING_RANGES), int(estimated_seconds / MAX_CALL_SECONDS))
