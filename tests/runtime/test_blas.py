"""The BLAS thread limit that concurrent calls share."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import threadpoolctl
from support.subprocesses import run_python

from kentroid.engine.metric_learning import learn_metric
from kentroid.runtime.blas import limit_blas_threads
from kentroid.runtime.threads import parallel_map, run_sequentially
from kentroid.table.store import Store

ORIGINAL_COUNT = 3


def get_thread_counts(*_):
    return {library["num_threads"] for library in threadpoolctl.threadpool_info() if library["user_api"] == "blas"}


@pytest.fixture(autouse=True)
def _multithreaded_blas():
    with threadpoolctl.threadpool_limits(ORIGINAL_COUNT, "blas"):
        if get_thread_counts() != {ORIGINAL_COUNT}:
            pytest.skip("The thread count of this BLAS cannot be set.")
        yield


def test_limit_is_reentrant_and_is_restored_after_an_exception():
    with limit_blas_threads():
        with limit_blas_threads():
            assert get_thread_counts() == {1}
        assert get_thread_counts() == {1}
    with pytest.raises(ZeroDivisionError), limit_blas_threads():
        divmod(1, 0)
    assert get_thread_counts() == {ORIGINAL_COUNT}


@pytest.mark.parametrize("exit_order", [(0, 1), (1, 0)])
def test_limit_lasts_until_the_last_overlapping_block_ends(exit_order):
    blocks = [limit_blas_threads(), limit_blas_threads()]
    with ThreadPoolExecutor(1) as first_thread, ThreadPoolExecutor(1) as second_thread:
        threads = [first_thread, second_thread]
        for thread, block in zip(threads, blocks, strict=True):
            thread.submit(block.__enter__).result()
        for index in exit_order:
            assert threads[index].submit(get_thread_counts).result() == {1}
            threads[index].submit(blocks[index].__exit__, None, None, None).result()
        assert get_thread_counts() == {ORIGINAL_COUNT}
        with threadpoolctl.threadpool_limits(2, "blas"):  # Neither thread still controls OpenBLAS.
            assert get_thread_counts() == {2}


def test_count_that_other_code_sets_within_the_block_is_kept():
    with limit_blas_threads():
        threadpoolctl.threadpool_limits(2, "blas")
    assert get_thread_counts() == {2}


def test_nested_block_limits_a_library_that_was_loaded_meanwhile():
    code = """
    import numpy, threadpoolctl
    from kentroid.runtime.blas import limit_blas_threads

    def get_thread_counts():
        return {library["num_threads"] for library in threadpoolctl.threadpool_info()}

    original_counts = get_thread_counts()
    with limit_blas_threads():
        import scipy.linalg
        with limit_blas_threads():
            print(get_thread_counts())
    print(get_thread_counts() == original_counts)
    """
    assert run_python(code, OPENBLAS_NUM_THREADS="2") == "{1}\nTrue\n"


class ThreadLocalLibrary(threading.local):
    """A mock of threadpoolctl's controller for MKL."""

    user_api = "blas"
    internal_api = "mkl"
    filepath = "libmkl_rt.so"
    num_threads = ORIGINAL_COUNT

    def set_num_threads(self, thread_count):
        self.num_threads = thread_count


def test_thread_local_count_is_limited_in_workers_and_restored_while_another_block_is_open(monkeypatch):
    library = ThreadLocalLibrary()
    monkeypatch.setattr(threadpoolctl, "get_cached_controller", lambda: SimpleNamespace(lib_controllers=[library]))

    def get_counts_during_and_after():
        return run_sequentially(lambda: library.num_threads), library.num_threads

    assert parallel_map(lambda _: library.num_threads, range(4), 1 << 30) == [1] * 4
    with limit_blas_threads(), ThreadPoolExecutor(1) as executor:
        assert executor.submit(get_counts_during_and_after).result() == (1, ORIGINAL_COUNT)
        assert library.num_threads == 1
    assert library.num_threads == ORIGINAL_COUNT


@pytest.mark.skipif(not hasattr(os, "fork"), reason="This system cannot fork.")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_child_does_not_inherit_the_limit_of_another_thread():
    block = limit_blas_threads()
    with ThreadPoolExecutor(1) as executor:
        executor.submit(block.__enter__).result()
        if (child_id := os.fork()) == 0:
            try:
                os._exit(10 * max(run_sequentially(get_thread_counts)) + max(get_thread_counts()))
            finally:
                os._exit(0)
        executor.submit(block.__exit__, None, None, None).result()
    assert divmod(os.waitstatus_to_exitcode(os.waitpid(child_id, 0)[1]), 10) == (1, ORIGINAL_COUNT)


@pytest.mark.parametrize("item_count", [1, 4])
def test_tasks_run_with_one_blas_thread(item_count):
    assert parallel_map(get_thread_counts, range(item_count), 1 << 30) == [{1}] * item_count
    assert list(Store().map_items(get_thread_counts, range(item_count))) == [{1}] * item_count
    assert get_thread_counts() == {ORIGINAL_COUNT}


def test_metric_learning_runs_with_one_blas_thread(monkeypatch):
    observed_counts = set()
    eigh = np.linalg.eigh
    monkeypatch.setattr(np.linalg, "eigh", lambda matrix: observed_counts.update(get_thread_counts()) or eigh(matrix))
    rng = np.random.default_rng(0)
    learn_metric(rng.normal(size=(100, 3)), None, np.arange(100, dtype=np.int32) % 2, 2, rng)
    assert observed_counts == {1}
