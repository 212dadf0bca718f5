"""Time one library's default training plus assignment: `large_k_libraries.py LIBRARY INPUT.npy K OUTPUT.npz`.

`large_k.py` runs this in a new process. It imports only NumPy and that library, so any interpreter with both will do.
"""

import sys
import time
from typing import Any

import numpy as np


def fit_kentroid(X: Any, k: int) -> tuple[Any, Any]:
    from kentroid import KMeans

    model = KMeans(k, random_state=0).fit(X)
    return model.cluster_centers_, model.labels_


def fit_faiss(X: Any, k: int) -> tuple[Any, Any]:
    import faiss

    model = faiss.Kmeans(X.shape[1], k, niter=10, min_points_per_centroid=1)  # The minimum only triggers a warning.
    model.train(X)
    return model.centroids, model.assign(X)[1]


def fit_superkmeans(X: Any, k: int) -> tuple[Any, Any]:
    from superkmeans import SuperKMeans

    model = SuperKMeans(k, X.shape[1])
    centers = model.train(X)
    return centers, model.assign_training_points(X, centers)


LIBRARIES = {"kentroid": fit_kentroid, "faiss": fit_faiss, "SuperKMeans": fit_superkmeans}


def main() -> None:
    name, input_path, k, output_path = sys.argv[1:]
    X = np.load(input_path)
    LIBRARIES[name](X[:8000], 1000)  # Warm-up: imports, compiles and starts threads.
    start = time.perf_counter()
    cpu_start = time.process_time()
    centers, labels = LIBRARIES[name](X, int(k))
    cpu_seconds = time.process_time() - cpu_start
    np.savez(output_path, centers=centers, labels=labels, seconds=time.perf_counter() - start, cpu_seconds=cpu_seconds)


if __name__ == "__main__":
    main()
