"""Fitted scikit-learn estimators that predict as ours do, for tools that only know scikit-learn's classes."""

from typing import Any

import numpy as np
from sklearn.cluster import KMeans
from sklearn.decomposition import TruncatedSVD
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer

from kentroid.core.errors import InputError
from kentroid.core.geometry import Geometry
from kentroid.core.messages import Parameter
from kentroid.kernels.row_formats import Array


def export_to_sklearn(centers: Array, geometry: Geometry, state: dict[str, Any]) -> Any:
    """Return an estimator for the embedded `centers`. `state` holds the other fitted attributes, on the host."""
    if geometry.name == "haversine":
        raise InputError(
            "scikit-learn has no transformer for ",
            Parameter("metric", "haversine"),
            ", so this model cannot be exported. Pickle it instead.",
        )
    # Fitting one row sets the private attributes that `predict` needs.
    kmeans = KMeans(1, init=centers[:1], n_init=1).fit(centers[:1])
    kmeans.set_params(**KMeans(len(centers)).get_params())
    kmeans.cluster_centers_ = centers.copy()
    kmeans._n_features_out = len(centers)
    kmeans.labels_ = np.array(state.get("labels_", ()), np.int32)
    kmeans.inertia_ = state.get("inertia_", np.nan) / geometry.inertia_scale
    kmeans.n_iter_ = state.get("n_iter_", 0)

    first_step = kmeans
    if geometry.name == "cosine":
        first_step = Normalizer().fit(centers[:1])
    elif geometry.whitening is not None:
        # This transformer multiplies by a fixed matrix, and ONNX and skops support it.
        first_step = TruncatedSVD(centers.shape[1])
        first_step.components_ = geometry.whitening.T.copy()
        first_step.n_features_in_ = centers.shape[1]
    if "feature_names_in_" in state:
        first_step.feature_names_in_ = state["feature_names_in_"].copy()
    return kmeans if first_step is kmeans else make_pipeline(first_step, kmeans)
