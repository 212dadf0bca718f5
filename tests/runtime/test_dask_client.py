"""Dask clients. Every cluster is started by the test, on the loopback interface."""

import logging
import os
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from unittest.mock import Mock

import numpy as np
import pytest

from kentroid.backends.dispatch import split_into_partitions
from kentroid.backends.partitioned.dataset import open_partitions
from kentroid.core.errors import InputError
from kentroid.runtime import dask_client
from kentroid.runtime.dask_client import open_client, wait_for_worker
from kentroid.table.store import Store

dask = pytest.importorskip("dask")
distributed = pytest.importorskip("distributed")
pytest.importorskip("cryptography")


@pytest.fixture
def empty_cluster():
    with distributed.LocalCluster(
        host="127.0.0.1", protocol="tcp", n_workers=0, threads_per_worker=1, processes=False, dashboard_address=None
    ) as cluster:
        yield cluster


def get_process_state():
    logger = logging.getLogger("distributed")
    log_levels = [logger.level, *(handler.level for handler in logger.handlers)]
    return dict(os.environ), deepcopy(dask.config.config), log_levels


def test_overlapping_local_clusters_leave_no_process_wide_state(monkeypatch):
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MALLOC_TRIM_THRESHOLD_"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PYTHONHASHSEED", "0")  # Dask replaces this value.
    monkeypatch.setattr(dask_client, "get_thread_count", lambda: 1)
    dask_client.get_available_memory()  # Its imports may set variables.
    original_state = get_process_state()
    blocks = [open_client("local"), open_client("local")]
    with ThreadPoolExecutor(2) as executor:
        clients = list(executor.map(lambda block: block.__enter__(), blocks))
    try:
        assert not {"OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"} & set(os.environ)
        assert dask.base.get_scheduler() is None
        clients[1].restart()
        for client in clients:
            assert client.submit(os.getenv, "OMP_NUM_THREADS").result() == "1"
            assert client.submit(os.getenv, "MALLOC_TRIM_THRESHOLD_").result()
    finally:
        for block in blocks:
            block.__exit__(None, None, None)
    assert get_process_state() == original_state


@pytest.mark.parametrize("use_address", [False, True])
def test_adaptive_cluster_scales_up_from_zero_workers_and_keeps_one(empty_cluster, use_address):
    adaptive = empty_cluster.adapt(minimum=0, maximum=1, interval="20ms", wait_count=1)
    X = np.arange(12.0).reshape(6, 2)
    with (
        distributed.Client(empty_cluster, set_as_default=False) as user_client,
        open_client(empty_cluster.scheduler_address if use_address else user_client) as client,
    ):
        assert list(Store(client).map_items(abs, [-1, -2])) == [1, 2]
        assert empty_cluster.sync(adaptive.target) == 1
        with open_partitions(split_into_partitions(X, None, 2), client=client) as dataset:
            assert dataset.moments.mean.tolist() == [5, 6]


def test_cluster_that_gets_no_worker_is_rejected(empty_cluster, monkeypatch):
    monkeypatch.setattr(dask_client, "WORKER_TIMEOUT_SECONDS", 0.2)
    with pytest.raises(InputError, match="has had no workers"), open_client(empty_cluster.scheduler_address):
        pass


def test_timeout_is_extended_while_requested_workers_are_pending():
    client = Mock(**{"cluster.plan": {"job-0"}, "wait_for_workers.side_effect": [TimeoutError, None]})
    wait_for_worker(client)
    client.wait_for_workers.side_effect = TimeoutError
    with pytest.raises(InputError, match=f"{dask_client.REQUESTED_WORKER_TIMEOUT_SECONDS} seconds"):
        wait_for_worker(client)
