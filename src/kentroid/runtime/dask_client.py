"""A Dask client for the duration of a run, on a new local cluster or on an existing one."""

import logging
import os
import tempfile
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from kentroid.core.errors import InputError
from kentroid.core.extras import import_optional
from kentroid.core.messages import Parameter
from kentroid.runtime.memory import find_temporary_directory, get_available_memory
from kentroid.runtime.shared_context import share_between_threads
from kentroid.runtime.threads import get_thread_count

LOCAL_SCHEDULER = "local"
CONNECT_TIMEOUT_SECONDS = 10
WORKER_TIMEOUT_SECONDS = 60
REQUESTED_WORKER_TIMEOUT_SECONDS = 900  # A job queue or a cloud provider can take minutes to start a worker.
_MIN_BYTES_PER_WORKER = 700_000_000
_THREAD_COUNT_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
_PRE_SPAWN_CONFIG_KEY = "distributed.nanny.pre-spawn-environ"

_CONFIG_LOCK = threading.Lock()  # Dask's configuration is process-wide.


@contextmanager
def open_client(scheduler: Any) -> Iterator[Any]:
    """Yield a client for `scheduler`, and convert cluster failures in the block to `InputError`.

    For "local" or an address, the client is closed afterwards. None or an existing client is yielded and left open.
    """
    if scheduler is None:
        yield None
        return
    distributed = import_optional("distributed", extra="dask")
    if not isinstance(scheduler, str | distributed.Client):
        raise InputError(Parameter("scheduler"), f" must be 'local', an address or a Dask client, not {scheduler!r}.")
    with ExitStack() as stack:
        client: Any = scheduler
        if isinstance(scheduler, str):
            stack.enter_context(_suppress_dask_logging())
            if scheduler == LOCAL_SCHEDULER:
                client = _start_local_cluster(distributed, stack)
            else:
                client = _connect_to_scheduler(distributed, scheduler, stack)
        address = client.scheduler.address
        # An adaptive cluster starts a worker only for a pending task, and keeps one while that task's result is held.
        stack.callback(client.submit(int, pure=False).release)
        try:
            wait_for_worker(client)
            if scheduler != LOCAL_SCHEDULER:
                _check_worker_installations(client, address)
            yield client
        except distributed.KilledWorker as error:
            raise InputError(
                f"The Dask workers of {address} were killed repeatedly, most likely because they ran out of memory. "
                "Give each worker more memory or fewer threads, or save the files with smaller row groups."
            ) from error
        except (CancelledError, distributed.comm.CommClosedError, distributed.client.ClosedClientError) as error:
            raise InputError(
                f"The connection to the Dask scheduler at {address} was lost during the run. "
                "Restart the scheduler, and run again."
            ) from error


def wait_for_worker(client: Any) -> None:
    """Block until the cluster has a worker, or raise `InputError` after a timeout.

    The timeout is extended if the cluster manager has requested workers that have not started yet.
    """
    timeout = WORKER_TIMEOUT_SECONDS
    with suppress(TimeoutError):
        return client.wait_for_workers(1, timeout)
    if getattr(client.cluster, "plan", None):
        timeout = REQUESTED_WORKER_TIMEOUT_SECONDS
        with suppress(TimeoutError):
            return client.wait_for_workers(1, timeout - WORKER_TIMEOUT_SECONDS)
    raise InputError(
        f"The Dask scheduler at {client.scheduler.address} has had no workers for {timeout} seconds. "
        "Start some with `dask worker`."
    )


def wait_for_futures(futures: Iterable[Any]) -> None:
    """Block until `futures` are done, and raise the first exception. Their results are not transferred."""
    for future in futures:
        if future.exception():
            future.result()


def _start_local_cluster(distributed: Any, stack: ExitStack) -> Any:
    """Return a client for new worker processes, which listen on loopback and require this run's TLS certificate."""
    import_optional("cryptography", extra="dask")
    import dask.config

    worker_count = max(1, min(get_thread_count(), get_available_memory() // _MIN_BYTES_PER_WORKER))
    threads_per_worker = get_thread_count() // worker_count
    temporary_directory = tempfile.TemporaryDirectory(
        prefix="kentroid-", dir=find_temporary_directory(), ignore_cleanup_errors=True
    )
    config: dict[str, Any] = {
        "temporary-directory": stack.enter_context(temporary_directory),
        # Dask serves these routes over unencrypted HTTP, even without a dashboard.
        "distributed.scheduler.http.routes": [],
        "distributed.worker.http.routes": [],
        "distributed.worker.profile.enabled": False,
        # Dask would set these in this process, where they would also limit concurrent calls.
        **{f"{_PRE_SPAWN_CONFIG_KEY}.{name}": None for name in _THREAD_COUNT_VARIABLES},
    }
    environment = dict.fromkeys(_THREAD_COUNT_VARIABLES, "1") | {"POLARS_MAX_THREADS": str(threads_per_worker)}
    stack.enter_context(_preserve_environment())
    try:
        with _CONFIG_LOCK, dask.config.set(config):
            cluster = distributed.LocalCluster(
                n_workers=worker_count,
                threads_per_worker=threads_per_worker,
                host="127.0.0.1",
                security=distributed.Security.temporary(),
                protocol="tls://",
                dashboard_address=None,
                scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
                memory_limit=max(get_available_memory() // worker_count, _MIN_BYTES_PER_WORKER),
                silence_logs=logging.CRITICAL,
                env=environment,
            )
    except (OSError, RuntimeError) as error:
        raise InputError(
            f"Dask's worker processes could not be started ({error.__cause__ or error}). "
            "In a script, put the call under `if __name__ == '__main__':`, because each worker imports the script."
        ) from error
    return stack.enter_context(distributed.Client(stack.enter_context(cluster), set_as_default=False))


@share_between_threads
def _preserve_environment() -> Iterator[None]:
    """Restore the environment variables that Dask sets in this process whenever it starts or restarts a worker."""
    import dask.config

    names = {*dask.config.get(_PRE_SPAWN_CONFIG_KEY), "PYTHONHASHSEED", "__DASK_PARENT_PID"}
    original_values = {name: os.environ.get(name) for name in names.difference(_THREAD_COUNT_VARIABLES)}
    try:
        yield
    finally:
        for name, value in original_values.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def _connect_to_scheduler(distributed: Any, address: str, stack: ExitStack) -> Any:
    """Return a client for `address`. Dask reads the certificates for a tls:// address from its own configuration."""
    try:
        return stack.enter_context(distributed.Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False))
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        reason = str(error.__cause__ or error).rpartition(": ")[2].rstrip(".")
        raise InputError(
            f"No Dask scheduler could be reached at {address}: {reason}. Check the address and that `dask scheduler` "
            "is running there. A tls:// address requires the certificates in Dask's configuration."
        ) from error


def _check_worker_installations(client: Any, address: str) -> None:
    # A nested function is pickled by value, so it also runs on workers that cannot import this module.
    def is_kentroid_installed() -> bool:
        from importlib.util import find_spec

        return find_spec("kentroid") is not None

    for worker, is_installed in client.run(is_kentroid_installed).items():
        if not is_installed:
            raise InputError(
                f"The worker {worker} of the Dask scheduler at {address} lacks kentroid. "
                "Install the same version, with its dask extra, on every machine."
            )


@share_between_threads
def _suppress_dask_logging() -> Iterator[None]:
    """Silence Dask's logger within the block. Failures are raised, so the log would only repeat them."""
    logger = logging.getLogger("distributed")
    previous_level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(previous_level)
