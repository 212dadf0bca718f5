"""KMeans on two local Dask workers against dask-ml, from the same initial centers, and the time per iteration.

python benchmarks/dask_workers.py [--rows 5000000] [--no-peer]
"""

import argparse
import time

import dask.array as da
import numpy as np
from distributed import Client, wait
from generators import make_groups
from timing import format_milliseconds, measure_best_time, print_header, print_machine, print_row

from kentroid import KMeans
from kentroid.backends.dispatch import open_dataset

FEATURE_COUNT = 12
K = 30
ITERATIONS = 20


def create_distributed_array(row_count: int, partition_count: int) -> da.Array:
    """Return an array whose partitions are generated and persisted on the workers."""

    def make_partition(block_id: tuple[int, int]) -> np.ndarray:
        means = make_groups(K, FEATURE_COUNT, K, "f8", 0)
        rng = np.random.default_rng(block_id[0])
        return means[rng.integers(K // 2, size=row_count // partition_count)] + rng.normal(
            size=(row_count // partition_count, FEATURE_COUNT)
        )

    X = da.map_blocks(
        make_partition,
        chunks=((row_count // partition_count,) * partition_count, (FEATURE_COUNT,)),
        meta=np.empty((0, 0)),
    ).persist()
    wait(X)
    return X


def compare_fits(X: da.Array, with_peer: bool) -> None:
    initial_centers = X[:K].compute()
    fits = {
        "kentroid": KMeans(K, init=initial_centers, max_iter=ITERATIONS, tol=0),
        "kentroid, default": KMeans(K, random_state=0),
    }
    if with_peer:
        from dask_ml import cluster

        cluster.KMeans(K, init=initial_centers, max_iter=1).fit(X[:10_000])  # dask-ml also compiles.
        fits["dask-ml"] = cluster.KMeans(K, init=initial_centers, max_iter=ITERATIONS, tol=0)
    scorer = KMeans(K, random_state=0).fit(X)
    print_header("fit", "seconds", "iterations", "inertia")
    for name, model in fits.items():
        seconds, _ = measure_best_time(lambda model=model: model.fit(X), 3)
        scorer.cluster_centers_ = model.cluster_centers_  # dask-ml's own inertia is not a sum of squares.
        print_row(name, f"{seconds:.2f}", model.n_iter_, f"{-scorer.score(X):.6g}")


def measure_iteration_times(X: da.Array) -> None:
    """Time iterations with unchanged centers (all rows pruned) and with a changing k (no row pruned)."""
    print_header("rows", "partitions", "ms, all rows pruned", "ms, no row pruned")
    for array in (create_distributed_array(2000, 2), create_distributed_array(200_000, 200), X):
        candidate_centers = array[: 2 * K].compute()
        with open_dataset(array) as dataset:
            dataset.compute_cluster_statistics(candidate_centers[:K])
            median_times = []
            for get_center_count in (lambda index: K, lambda index: K - 1 + index % 2):
                times = []
                for index in range(30):
                    start_time = time.perf_counter()
                    dataset.compute_cluster_statistics(candidate_centers[: get_center_count(index)])
                    times.append(time.perf_counter() - start_time)
                median_times.append(float(np.median(times)))
        print_row(f"{array.shape[0]:,}", array.npartitions, *map(format_milliseconds, median_times))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("--no-peer", action="store_true")
    options = parser.parse_args()
    print_machine()
    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None):
        X = create_distributed_array(options.rows, 10)
        compare_fits(X, not options.no_peer)
        measure_iteration_times(X)


if __name__ == "__main__":
    main()
