"""Temporary changes to process-wide state, for calls that may overlap in several threads."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager


def share_between_threads(generator: Callable[[], Iterator[None]]) -> Callable[[], AbstractContextManager[None]]:
    """Decorate as `contextmanager` does, but enter only for the first of overlapping blocks, and exit for the last.

    If each block saved and restored the state itself, the last one could restore the temporary state of the first.
    """
    lock = threading.Lock()
    stack = ExitStack()
    block_count = 0

    @contextmanager
    def open_block() -> Iterator[None]:
        nonlocal block_count
        with lock:
            if block_count == 0:
                stack.enter_context(contextmanager(generator)())
            block_count += 1
        try:
            yield
        finally:
            with lock:
                block_count -= 1
                if block_count == 0:
                    stack.close()

    return open_block
