"""Progress messages of a fit: INFO records of the logger "kentroid", which `verbose` also prints."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from kentroid.core.results import IterationCallback, IterationState

_logger = logging.getLogger("kentroid")
_is_verbose: ContextVar[bool] = ContextVar("kentroid_is_verbose", default=False)


@contextmanager
def print_progress(is_enabled: bool) -> Iterator[None]:
    """Print the messages that the calling thread reports within this block, if `is_enabled`."""
    token = _is_verbose.set(is_enabled)
    try:
        yield
    finally:
        _is_verbose.reset(token)


def report_progress(message: str, *arguments: object) -> None:
    """Report `message % arguments`."""
    _logger.info(message, *arguments)
    if _is_verbose.get():
        print(message % arguments, flush=True)


def add_iteration_logging(callback: IterationCallback | None) -> IterationCallback | None:
    """Return `callback`, extended to log each iteration if the logger is enabled. This adds no pass over the data."""
    if not _logger.isEnabledFor(logging.INFO):
        return callback

    def log_iteration(state: IterationState) -> None:
        if state.phase == "start":
            _logger.info("Initialization complete")
        elif state.phase == "assign":
            _logger.info("Iteration %d: %d rows changed cluster.", state.iteration - 1, state.moved_row_count)
        if callback:
            callback(state)

    return log_iteration
