"""Work on one batch, in a form that a thread or a Dask worker can run."""

import uuid
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, field
from functools import partial
from typing import Any, override

from kentroid.runtime.blas import limit_blas_threads
from kentroid.runtime.threads import run_sequentially

type Loader[Result] = Callable[[], Result]


@dataclass(frozen=True, slots=True, eq=False)
class BatchTask[Result]:
    """A computation on one batch, and the cached results of that batch on which it may depend.

    Attributes
    ----------
    function : callable
        Takes a mapping from cache key to cached result.
    result_loaders : mapping
        A loader for each cache key. Locally, it is called only if `function` looks up its key.
    """

    function: Callable[[Mapping[str, Any]], Result]
    result_loaders: Mapping[str, Loader[Any]] = field(default_factory=dict)

    def __call__(self) -> Result:
        with limit_blas_threads():
            return self.function(_LazyResults(self.result_loaders))


class _LazyResults(dict[str, Any]):
    """Cached results, each of which is loaded on its first lookup."""

    def __init__(self, loaders: Mapping[str, Loader[Any]]) -> None:
        super().__init__()
        self._loaders = loaders

    def __missing__(self, key: str) -> Any:
        return self.setdefault(key, self._loaders[key]())


@dataclass(frozen=True, slots=True, eq=False)
class RemoteResult:
    """The loader of a result that a Dask worker holds. Outside `submit_task`, it recomputes the result."""

    future: Any
    task: BatchTask[Any]

    def __call__(self) -> Any:
        return self.task()

    def __reduce__(self) -> tuple[Any, ...]:
        return partial, (self.task,)


def submit_task(client: Any, task: BatchTask[Any]) -> Any:
    """Submit `task` to Dask. Its cached results are passed as futures, so it runs on the worker that holds them."""
    futures = {key: loader.future for key, loader in task.result_loaders.items() if isinstance(loader, RemoteResult)}
    return client.submit(partial(run_sequentially, task.function), futures, key=f"kentroid-{uuid.uuid4()}")


class DaskTaskExecutor(Executor):
    """Gives `submit_task` the bounded, ordered `Executor.map`. Dask's own executor has no `buffersize`."""

    def __init__(self, client: Any) -> None:
        self._client = client

    @override
    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Submit the `BatchTask` in `args`. `function` must be `operator.call`."""
        (task,) = args
        return _TaskFuture(submit_task(self._client, task))


@dataclass(frozen=True, slots=True, eq=False)
class _TaskFuture:
    """The part of a Dask future that `Executor.map` uses."""

    future: Any

    def result(self, timeout: float | None = None) -> Any:
        return self.future.result(timeout)

    def cancel(self) -> None:
        # `Executor.map` also cancels each finished future, which in Dask costs a round trip to the scheduler.
        if not self.future.done():
            self.future.cancel()
