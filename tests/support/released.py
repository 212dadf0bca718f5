"""Inputs and seeded calls whose results are pinned in `fixtures/`."""

import numpy as np
import scipy.sparse

from kentroid import KMeans, MiniBatchKMeans


def make_blobs(row_count=600, feature_count=5, seed=0):
    """Return six overlapping groups. The legacy generator is used because NumPy never changes its stream."""
    rng = np.random.RandomState(seed)
    means = 2 * rng.normal(size=(6, feature_count))
    return means[rng.randint(6, size=row_count)] + rng.normal(size=(row_count, feature_count))


SEEDED_FITS = {
    "default": lambda: KMeans(8, random_state=0).fit(make_blobs()),
    "subsampled": lambda: KMeans(8, random_state=1).fit(make_blobs(60_000)),
    "float32": lambda: KMeans(20, random_state=2).fit(make_blobs(3000, 40).astype(np.float32)),
    "weighted": lambda: KMeans(8, random_state=3).fit(make_blobs(), sample_weight=1 + np.arange(600) % 7),
    "sparse": lambda: KMeans(8, random_state=4).fit(scipy.sparse.csr_array(make_blobs(600, 30).clip(2) - 2)),
    "random_init": lambda: KMeans(8, init="random", search="none", random_state=5).fit(make_blobs()),
    "one_feature": lambda: KMeans(8, random_state=6).fit(make_blobs(600, 1)),
    "cosine": lambda: KMeans(8, metric="cosine", random_state=7).fit(make_blobs()),
    "size_constraints": lambda: KMeans(8, size_min=70, size_max=80, random_state=8).fit(make_blobs()),
    "auto_k": lambda: KMeans("auto", random_state=9).fit(make_blobs()),
    "minibatch": lambda: MiniBatchKMeans(8, random_state=10).fit(make_blobs(20_000)),
}
