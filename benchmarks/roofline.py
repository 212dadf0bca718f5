"""The fraction of the machine's memory or arithmetic limit that one assignment pass (`predict`) reaches.

    python benchmarks/roofline.py [--data DIRECTORY]

Memory is the speed at which all threads read a large array. Arithmetic is BLAS's float32 multiply-adds a second,
times 2 or 4 where the filter uses 16- or 8-bit integers. Each pair of a row and a center counts its products, and three
more operations to keep the best two scores.
"""

import argparse
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from inputs import list_inputs
from timing import format_milliseconds, measure_best_time, print_header, print_machine, print_row

from kentroid import KMeans
from kentroid.backends.cpu.dataset import CpuDataset
from kentroid.backends.cpu.filter_selection import select_filter_dtypes
from kentroid.runtime.threads import get_thread_count


def measure_machine_limits() -> tuple[float, float]:
    """Return the bytes read and the multiply-adds computed per second."""
    square = np.ones((3000, 3000), np.float32)
    large = np.ones(2**28, np.int32)
    with ThreadPoolExecutor(get_thread_count()) as pool:
        read_seconds, _ = measure_best_time(lambda: list(pool.map(np.max, np.array_split(large, get_thread_count()))))
    return large.nbytes / read_seconds, len(square) ** 3 / measure_best_time(lambda: square @ square)[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path)
    options = parser.parse_args()
    print_machine()
    bandwidth, multiply_add_rate = measure_machine_limits()
    print(f"{bandwidth / 1e9:.0f} GB and {multiply_add_rate / 1e9:.0f} billion float32 multiply-adds a second")
    print_header("input", "ms", "limit", "fraction of it")
    for case in list_inputs(options.data, 1):
        X = case.load()
        initial_centers = X[np.random.default_rng(2).choice(X.shape[0], case.k, replace=False)]
        model = KMeans(case.k, init=initial_centers, max_iter=5).fit(X)
        model.predict(X)
        seconds, _ = measure_best_time(lambda model=model, X=X: model.predict(X), 0.3)
        matrix = CpuDataset(X).matrix
        input_bytes = X.data.nbytes + X.indices.nbytes if hasattr(X, "indices") else X.nbytes
        products = matrix.value_count * select_filter_dtypes(matrix, case.k, keep_bounds=False)[0].itemsize / 4
        lower_bounds = {
            "memory": (input_bytes + model.cluster_centers_.nbytes + 4 * matrix.row_count) / bandwidth,
            "arithmetic": case.k * (products + 3 * matrix.row_count) / multiply_add_rate,
        }
        limit = max(lower_bounds, key=lower_bounds.__getitem__)
        print_row(case.describe(X), format_milliseconds(seconds), limit, f"{lower_bounds[limit] / seconds:.0%}")


if __name__ == "__main__":
    main()
