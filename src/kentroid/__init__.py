"""Exact, fast k-means."""

import sys

# PEP 810 imports these modules on first use, so the command does not load scikit-learn, nor `KMeans` Polars.
__lazy_modules__ = [
    "kentroid.api.choose_k",
    "kentroid.api.inspect",
    "kentroid.api.palette",
    "kentroid.api.segment",
    "kentroid.engine.steps",
    "kentroid.estimators.batched",
    "kentroid.estimators.kmeans",
    "kentroid.estimators.minibatch",
    "kentroid.estimators.seeding",
    "kentroid.metrics.silhouette",
]

from kentroid.core.errors import InputError
from kentroid.engine.steps import steps
from kentroid.estimators.batched import fit_batched
from kentroid.estimators.kmeans import KMeans
from kentroid.estimators.minibatch import MiniBatchKMeans
from kentroid.estimators.seeding import kmeans_plusplus
from kentroid.metrics.silhouette import silhouette_samples, silhouette_score

__all__ = [
    "InputError",
    "KMeans",
    "MiniBatchKMeans",
    "fit_batched",
    "kmeans_plusplus",
    "silhouette_samples",
    "silhouette_score",
    "steps",
]

# The layers above `estimators` require Python 3.15. The others also run on GPU hosts that have Python 3.12.
if sys.version_info >= (3, 15):
    from kentroid.api.choose_k import choose_k
    from kentroid.api.inspect import inspect
    from kentroid.api.palette import palette
    from kentroid.api.segment import load, segment

    __all__ += ["choose_k", "inspect", "load", "palette", "segment"]


def __getattr__(name: str) -> str:
    """Provide `__version__` on demand, because reading package metadata is slow."""
    if name != "__version__":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from importlib.metadata import version

    return version("kentroid")
