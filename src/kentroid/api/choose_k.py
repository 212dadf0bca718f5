"""`choose_k()` and its result."""

from collections.abc import Iterable
from typing import Any, Self

lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from kentroid.backends.cpu.dataset import CpuDataset
from kentroid.core.sampling import create_rng
from kentroid.model_selection.result import KSelection
from kentroid.runtime.blas import limit_blas_threads
lazy from kentroid.estimators.vector_column import convert_vector_column
lazy from kentroid.model_selection.select_k import select_k
lazy from kentroid.report.html import render_k_selection
lazy from kentroid.report.plots.figures import plot_k_selection


@limit_blas_threads()
def choose_k(
    X: Any, k: Iterable[int] | None = None, *, sample_weight: Any = None, random_state: Any = None
) -> Recommendation:
    """Recommend a number of clusters.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The data, or a column of vectors. It is not scaled, so standardize columns whose units differ.
    k : iterable of int, optional
        The candidate values. The default searches from 1 to 256.
    sample_weight : array-like of shape (n_samples,), optional
        The weight of each row.
    random_state : int, RandomState or Generator, optional
        The seed, for a reproducible result.

    Returns
    -------
    Recommendation
        The recommended `k`, its `alternatives` and `confidence`, and the `scores` of each candidate.

    Examples
    --------
    >>> import numpy as np
    >>> from kentroid import choose_k
    >>> means = np.repeat([[0, 0], [10, 0], [0, 10]], 100, axis=0)
    >>> X = np.random.default_rng(0).normal(means)
    >>> choose_k(X, random_state=0).k
    3
    """
    with CpuDataset(convert_vector_column(X), sample_weight) as dataset:
        selection = select_k(dataset, k, create_rng(random_state))
    return Recommendation.from_selection(selection)


class Recommendation(KSelection):
    """A recommended number of clusters and its evidence. It prints as a table, and renders as HTML in a notebook.

    Attributes
    ----------
    k : int
        The recommended number of clusters, or 1 if the data has no cluster structure.
    split : int
        `k`, or if that is 1, a practical number of clusters: the most stable from 3 to 8.
    has_groups : bool
        False if the data has no cluster structure, even if the candidates exclude 1.
    alternatives : list of int
        Other reasonable values.
    confidence : {"high", "medium", "low"}
        The strength of the evidence for `k`.
    reason : str
        The evidence, in words.
    elbow : int
        The elbow of the curve of the within-cluster sum of squares (WCSS).
    scores : list of CriterionScores
        For each candidate: `k`, `wcss`, `silhouette`, `calinski_harabasz`, `davies_bouldin`, `gap` and `gap_error`.
    warnings : list of str
        What to check before relying on the recommendation.
    """

    @classmethod
    def from_selection(cls, selection: KSelection) -> Self:
        """Copy `selection`, including a cached `split`, because recomputing that would use other random numbers."""
        recommendation = object.__new__(cls)
        vars(recommendation).update(vars(selection))
        return recommendation

    def plot(self, view: str | None = None, *, ax: Axes | None = None) -> Axes | Figure:
        """Plot the criteria against k.

        Parameters
        ----------
        view : {"wcss", "silhouette", "calinski_harabasz", "davies_bouldin", "gap"}, optional
            One criterion. The default is all of them, or "wcss" if `ax` is passed.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on.

        Returns
        -------
        matplotlib.figure.Figure or matplotlib.axes.Axes
            A new figure, or `ax`.
        """
        return plot_k_selection(self, view, ax)

    def _repr_html_(self) -> str:
        return render_k_selection(self)
