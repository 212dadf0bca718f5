"""Comparison of several values of k by the segmentations that they give."""

from contextlib import suppress
from dataclasses import dataclass, replace

from kentroid.core.errors import InputError
from kentroid.core.sampling import create_rng
from kentroid.model_selection.mixture.structure import TableStructure
from kentroid.model_selection.practical_k import PRACTICAL_K_VALUES
from kentroid.model_selection.result import KSelection, replace_silhouettes
from kentroid.runtime.blas import limit_blas_threads
from kentroid.segmentation.explain.description import Decision
from kentroid.segmentation.feature_weighting import analyze_table, list_weighting_decisions
from kentroid.segmentation.fit import create_fit_method, fit_matrix, select_weighting
from kentroid.segmentation.fit_quality import measure_silhouette
from kentroid.segmentation.k_selection import get_fitted_k, select_k_for_data
from kentroid.segmentation.options import SegmentOptions
from kentroid.segmentation.pipeline import run_segmentation
from kentroid.segmentation.preprocess import prepare_table
from kentroid.segmentation.result import SegmentationData
from kentroid.table.table import Table

_SHORTLIST_LENGTH = 3
_MAX_REFITTED_K = 20


@dataclass(frozen=True, slots=True, kw_only=True)
class ShortlistEntry:
    """The result that `segment` gives for one value of k.

    Attributes
    ----------
    k : int
        The number of clusters.
    silhouette, stability : float
        As in `Segmentation`.
    sizes : list of int
        The number of rows in each cluster.
    names : list of str
        The name of each cluster.
    """

    k: int
    silhouette: float
    stability: float
    sizes: list[int]
    names: list[str]


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class KComparison:
    selection: KSelection
    fitted_k: int  # the k that `run_segmentation` fits with the same options
    shortlist: list[ShortlistEntry]
    decisions: list[Decision]


@limit_blas_threads()
def compare_k_values(table: Table, options: SegmentOptions) -> KComparison:
    """Select k as `run_segmentation` does. For an ordinary table, each silhouette is that of its fit for that k."""
    assert not isinstance(options.requested_k, int)
    prepared = prepare_table(table, options.preprocessing)
    structure = analyze_table(prepared)
    weighting = select_weighting(prepared, options.metric, structure, None)
    selection = select_k_for_data(
        prepared, structure, weighting, options.requested_k, create_rng(options.seed), exact=True
    )
    fitted_k = get_fitted_k(selection, prepared)
    decisions = prepared.decisions + (list_weighting_decisions(prepared, weighting, structure) if weighting else [])
    if structure is None:
        return KComparison(selection=selection, fitted_k=fitted_k, shortlist=[], decisions=decisions)

    silhouettes = {}
    for score in selection.scores:
        if score.silhouette is not None and (score.k <= _MAX_REFITTED_K or score.k == fitted_k):
            rng = create_rng(options.seed)
            method = create_fit_method(prepared, options, options.metric, score.k, weighting)
            with suppress(InputError):  # There are fewer distinct rows than clusters.
                fit = fit_matrix(prepared.matrix, method, rng)
                silhouettes[score.k] = measure_silhouette(prepared.matrix, method, fit, rng).mean
    del prepared
    k_values = _select_shortlist(selection, fitted_k, options)
    return KComparison(
        selection=replace_silhouettes(selection, silhouettes),
        fitted_k=fitted_k,
        shortlist=_fit_entries(table, options, structure, k_values),
        decisions=decisions,
    )


def build_shortlist(segmentation: SegmentationData) -> list[ShortlistEntry]:
    """Return the entries for the selected k and its best alternatives, in ascending order of k."""
    if segmentation.choice is None or segmentation.structure is None or segmentation.k == 1:
        return []
    k_values = _select_shortlist(segmentation.choice, segmentation.k, segmentation.options)
    other_k_values = [k for k in k_values if k != segmentation.k]
    entries = _fit_entries(segmentation.source, segmentation.options, segmentation.structure, other_k_values)
    return sorted([_create_entry(segmentation), *entries], key=lambda entry: entry.k)


def _select_shortlist(selection: KSelection, fitted_k: int, options: SegmentOptions) -> list[int]:
    """Without a clear best k, the neighbors of `fitted_k` fill the list."""
    k_values = [fitted_k, *selection.alternatives]
    if not selection.has_groups or selection.confidence == "low":
        candidates = options.requested_k if isinstance(options.requested_k, list) else PRACTICAL_K_VALUES
        k_values += sorted(candidates, key=lambda k: abs(k - fitted_k))
    return sorted([k for k in dict.fromkeys(k_values) if k > 1][:_SHORTLIST_LENGTH])


def _fit_entries(
    table: Table, options: SegmentOptions, structure: TableStructure, k_values: list[int]
) -> list[ShortlistEntry]:
    entries = []
    for k in k_values:
        with suppress(InputError):  # The distinct rows or the size constraints do not allow this k.
            k_options = replace(options, k=k, names=None, rules=False)
            entries.append(_create_entry(run_segmentation(table, k_options, structure=structure)))
    return entries


def _create_entry(segmentation: SegmentationData) -> ShortlistEntry:
    return ShortlistEntry(
        k=segmentation.k,
        silhouette=segmentation.silhouette,
        stability=segmentation.stability,
        sizes=segmentation.sizes.tolist(),
        names=segmentation.description.names,
    )
