"""Time the GPU back end beside flash-kmeans and flashlib.

    python benchmarks/gpu.py [--dtypes float16 float32] [--no-autotune]
    TRITON_INTERPRET=1 python benchmarks/gpu.py --tiny    # checks this script without a GPU; the times mean nothing

Every library starts from the same centers and runs the same number of iterations: 25, or fewer if kentroid converges
sooner. Each time is the minimum of several warm runs. A peer's time is that of its faster kernel configuration,
heuristic or autotuned. kentroid's time also includes the final labels and the inertia, which the peers do not compute.
"""

import argparse
import math
import sys
import time
from functools import partial
from importlib import import_module
from importlib.metadata import version
from importlib.util import find_spec
from itertools import product

import torch
from timing import compute_geometric_mean, format_milliseconds, print_header, print_row

from kentroid import KMeans
from kentroid.backends.gpu import open_gpu_dataset
from kentroid.backends.gpu.device import select_device

# (row count, column count, cluster count)
SHAPES = [
    (100_000, 64, 256),
    (2_000_000, 128, 1024),
    (2_000_000, 128, 16_384),
    (1_000_000, 768, 4096),
    (30_000_000, 16, 32),
]
TINY_SHAPES = [(300, 8, 4), (100, 130, 3)]
DISTRIBUTIONS = ["groups", "noise"]
PEER_MODULES = ["flash_kmeans", "flashlib"]
MAX_ITERATIONS = 25
MIN_MEASUREMENT_SECONDS = 0.5
MIN_RUN_COUNT = 2


def generate_input(shape, distribution, dtype, device):
    """Return the rows, and evenly spaced rows as initial centers.

    "noise" is standard normal. "groups" adds the means of 1.5 x `cluster_count` overlapping groups of uneven size.
    """
    row_count, column_count, cluster_count = shape
    options = {"generator": torch.Generator(device).manual_seed(0), "device": device}
    X = torch.randn((row_count, column_count), **options)
    if distribution == "groups":
        means = torch.randn((cluster_count * 3 // 2, column_count), **options)
        X += means[(torch.rand(row_count, **options) ** 1.5 * (len(means) - 1)).round().long()]
    X = X.to(dtype)
    return X, X[:: row_count // cluster_count][:cluster_count].clone()


def measure_time(function, device):
    """Return the minimum seconds of several calls, and the last result. The minimum excludes compilation."""
    synchronize, durations = torch.get_device_module(device).synchronize, []
    while len(durations) <= MIN_RUN_COUNT or sum(durations[1:]) < MIN_MEASUREMENT_SECONDS:
        synchronize()
        start_time = time.perf_counter()
        result = function()
        synchronize()
        durations.append(time.perf_counter() - start_time)
    return min(durations), result


def fit_peer(module_name, X, initial_centers, iteration_count, use_heuristic):
    """Return the centers. The peers' shared signature is batched, and flashlib overwrites `init_centroids`."""
    _labels, centers, actual_iteration_count = import_module(module_name).batch_kmeans_Euclid(
        X[None],
        len(initial_centers),
        max_iters=iteration_count,
        tol=0.0,
        init_centroids=initial_centers[None].clone(),
        use_heuristic=use_heuristic,
    )
    assert actual_iteration_count == iteration_count
    return centers[0]


def measure_peer(module_name, X, initial_centers, iteration_count, autotune):
    """Return the seconds and the inertia of the peer's fastest configuration, or NaN if the peer cannot run."""
    if not (X.is_cuda and find_spec(module_name)):
        return math.nan, math.nan
    measurements = []
    for use_heuristic in (True, False) if autotune else (True,):
        fit = partial(fit_peer, module_name, X, initial_centers, iteration_count, use_heuristic)
        try:
            seconds, centers = measure_time(fit, X.device)
        except Exception as error:  # A peer need not support every shape.
            print(f"{module_name} failed with {use_heuristic=}: {error!r}", file=sys.stderr)
        else:
            measurements.append((seconds, open_gpu_dataset(X).compute_inertia(centers.double().cpu().numpy())))
    return min(measurements, default=(math.nan, math.nan))


def count_label_mismatches(X, model):
    """Count the rows, in a sample of about 5,000, that the CPU back end labels differently."""
    stride = max(1, len(X) // 5000)
    expected_labels = model.predict(X[::stride].double().cpu().numpy())
    return int((expected_labels != torch.as_tensor(model.labels_[::stride]).cpu().numpy()).sum())


def run_case(shape, distribution, dtype_name, device, autotune):
    """Print one table row. Return the speedup over the faster peer, and the count of label mismatches."""
    X, initial_centers = generate_input(shape, distribution, getattr(torch, dtype_name), device)
    init = initial_centers.double().cpu().numpy()
    model = KMeans(len(init), init=init, max_iter=MAX_ITERATIONS, tol=0, device="cuda")
    fit_seconds, _ = measure_time(partial(model.fit, X), device)
    centers = model.cluster_centers_.astype(float)
    assignment_seconds, _ = measure_time(partial(open_gpu_dataset(X).assign_labels, centers), device)
    peers = [measure_peer(name, X, initial_centers, model.n_iter_, autotune) for name in PEER_MODULES]
    peer_seconds, peer_inertia = min((peer for peer in peers if not math.isnan(peer[0])), default=peers[0])
    speedup, mismatch_count = peer_seconds / fit_seconds, count_label_mismatches(X, model)
    print_row(
        "{:,} x {}, k={:,}".format(*shape),
        distribution,
        dtype_name,
        model.n_iter_,
        format_milliseconds(fit_seconds),
        *("not run" if math.isnan(seconds) else format_milliseconds(seconds) for seconds, _ in peers),
        f"{speedup:.2f}x",
        f"{peer_inertia / model.inertia_:.4f}",
        format_milliseconds(assignment_seconds),
        mismatch_count,
    )
    return speedup, mismatch_count


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--dtypes", nargs="+", default=["float16", "float32"])
    parser.add_argument("--no-autotune", action="store_true", help="skip the peers' autotuning, which takes minutes")
    parser.add_argument("--tiny", action="store_true")
    options, device = parser.parse_args(), select_device()
    if device.type != "cuda" and not options.tiny:
        parser.error("Triton's interpreter can run only --tiny.")
    print(torch.cuda.get_device_name(device) if device.type == "cuda" else "Triton's interpreter")
    print(", ".join(f"{name} {version(name)}" for name in ["torch", "triton", *PEER_MODULES] if find_spec(name)))
    print_header(
        *("input", "distribution", "dtype", "iterations", "kentroid, ms", "flash-kmeans, ms", "flashlib, ms"),
        *("speedup", "inertia ratio", "assignment pass, ms", "label mismatches"),
    )
    cases = product(TINY_SHAPES if options.tiny else SHAPES, DISTRIBUTIONS, options.dtypes)
    speedups, mismatch_counts = zip(*(run_case(*case, device, not options.no_autotune) for case in cases), strict=True)
    mean_speedup = compute_geometric_mean(speedups)
    print(f"\nSpeedup: {min(speedups):.2f}x to {max(speedups):.2f}x, geometric mean {mean_speedup:.2f}x.")
    return f"{sum(mismatch_counts)} labels differ from the CPU's." if any(mismatch_counts) else 0


if __name__ == "__main__":
    sys.exit(main())
