"""The use of threads, processes and memory by a fit."""

import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.subprocesses import run_python

from kentroid import KMeans
from kentroid.backends.cpu import thread_pool
from kentroid.runtime.threads import get_thread_count

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="requires fork, signals and demand paging")


@pytest.mark.parametrize(("row_count", "feature_count", "k"), [(120_000, 3, 6), (6000, 70, 80)])
def test_seeded_fit_is_independent_of_thread_count(row_count, feature_count, k, monkeypatch):
    X = np.random.default_rng(0).normal(size=(row_count, feature_count))
    results = set()
    for thread_count in (1, 2, 5):
        monkeypatch.setattr(thread_pool, "get_thread_count", lambda thread_count=thread_count: thread_count)
        model = KMeans(k, max_iter=20, random_state=0).fit(X)
        results.add((model.cluster_centers_.tobytes(), model.labels_.tobytes(), model.inertia_))
    assert len(results) == 1


def test_concurrent_fits_match_sequential_fits():
    X = np.random.default_rng(1).normal(size=(60_000, 4))

    def fit_and_predict(seed):
        return KMeans(5, max_iter=20, random_state=seed).fit(X).predict(X)

    with ThreadPoolExecutor(4) as executor:
        concurrent_labels = list(executor.map(fit_and_predict, range(6)))
    assert_array_equal(concurrent_labels, [fit_and_predict(seed) for seed in range(6)])


@linux_only
def test_thread_count_respects_omp_num_threads_and_cpu_affinity(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert get_thread_count() == 1
    code = """
        import os
        from kentroid.runtime.threads import get_thread_count

        get_thread_count()
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
        print(get_thread_count())
    """
    assert run_python(code, OMP_NUM_THREADS="8") == "1\n"


@linux_only
def test_fit_succeeds_in_forked_child():
    code = """
        import os, signal
        import numpy as np
        from kentroid import KMeans

        X = np.random.default_rng(2).normal(size=(100_000, 4))

        def compute_inertia():
            return KMeans(8, init=X[:8], max_iter=10).fit(X).inertia_

        expected = compute_inertia()
        if os.fork() == 0:
            signal.alarm(60)
            os._exit(int(compute_inertia() != expected))
        print(os.wait()[1])
    """
    assert run_python(code) == "0\n"


@linux_only
@pytest.mark.parametrize("options", ["init=X[:300], tol=0", "search='thorough'"])
def test_keyboard_interrupt_stops_fit_and_worker_threads(options):
    code = f"""
        import os, signal, threading
        import numpy as np
        from kentroid import KMeans

        signal.signal(signal.SIGINT, signal.default_int_handler)
        X = np.random.default_rng(3).random((200_000, 8))
        KMeans(3).fit(X)
        timer = threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT))
        timer.start()
        try:
            while True:
                KMeans(300, max_iter=10_000, {options}).fit(X)
        except KeyboardInterrupt:
            timer.join()
            print(threading.active_count())
    """
    assert run_python(code) == "1\n"


@pytest.mark.parametrize(
    ("row_count", "feature_count", "k", "dtype"),
    [(1_000_000, 2, 50, "f4"), (400_000, 17, 8, "f4"), (60_000, 128, 100, "f4"), (1_000_000, 1, 20, "f8")],
)
def test_peak_memory_is_at_most_half_the_input_plus_32_bytes_per_row(row_count, feature_count, k, dtype):
    X = np.random.default_rng(4).random((row_count, feature_count)).astype(dtype)
    model = KMeans(k, max_iter=5, random_state=0).fit(X)
    tracemalloc.start()
    try:
        model.fit(X).predict(X)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes <= X.nbytes / 2 + 32 * row_count + 64 * k * feature_count + 2e6


@linux_only
def test_element_count_can_exceed_int32():
    X = np.zeros((54_000, 40_000), np.float32)  # Zero pages that are only read use no physical memory.
    X[-3:] = 1
    model = KMeans(2, init=X[[0, -1]], tol=0, max_iter=1).fit(X)
    assert X.size > 2**31
    assert model.labels_.sum() == 3
    assert model.labels_[-1] == 1
    assert model.inertia_ == 0
