"""Joint detection of whether a table has groups, how many, and in which features."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from kentroid.core.types import FloatArray, IntArray, Precision
from kentroid.model_selection.decision_rule import LOOKAHEAD_COUNT
from kentroid.model_selection.mixture.em import MixtureModel
from kentroid.model_selection.mixture.feature_weights import compute_feature_weights
from kentroid.model_selection.mixture.imputation import find_donor_rows
from kentroid.model_selection.mixture.knee import (
    HIGH_SHARPNESS,
    MIN_LARGE_GAIN,
    Knee,
    count_large_components,
    find_knees,
    has_significant_gain,
    has_small_gain,
)
from kentroid.model_selection.mixture.normal_scores import NormalScores, compute_normal_scores
from kentroid.model_selection.mixture.path import MixturePath
from kentroid.model_selection.mixture.relevance import find_associated_variables, screen_variables
from kentroid.model_selection.mixture.variables import Variable, encode_one_hot, extract_variables

MIN_ROW_COUNT = 30  # With fewer rows, the tests have no power.
MAX_FEATURE_COUNT = 512

_MIN_SAMPLE_SIZE = 2000
_MAX_SAMPLE_SIZE = 6000
_MAX_SAMPLE_CELL_COUNT = 25_000  # Only tables with few features get more than the minimum sample size.
_MIN_SCREENED_ROW_COUNT = 100  # With fewer rows, a variable that seems unrelated keeps its weight.
_MAX_NUMERIC_COUNT = 128
_MIN_OBSERVED_FRACTION = 0.3  # of a variable in the mixture, which would otherwise fit mostly imputed values
_MAX_REPEATED_POINT_COUNT = 12
_MAX_SUBGROUP_TEST_COUNT = 12

_NULL_MAX_K = 6  # If no gain is significant up to this k, there are no groups.
_USUAL_MAX_K = 9
_LARGE_GAIN_MAX_K = 11  # the limit while the gains remain large
_SEPARATED_MAX_K = 19  # the limit while the components also remain well separated
_MAX_SEPARATED_NUMERIC_COUNT = 12  # With more numeric variables, any components are well separated.
_MIN_ROWS_PER_COMPONENT = 5
_NEGLIGIBLE_GAIN = 0.04
_VANISHED_GAIN = 0.01
_MIN_RISING_GAIN = 0.1
_MAX_SEPARATED_ENTROPY = 0.15


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class TableStructure:
    """What the mixture model finds in a sample of rows.

    Attributes
    ----------
    has_groups : bool or None
        Whether the rows have natural groups. None if there are too few rows or too many variables to tell.
    has_dependence : bool
        Whether any variables depend on each other.
    feature_weights : ndarray of shape (feature_count,)
        The factor for each feature. It is 0 for a feature that is unrelated to the groups or is a duplicate.
    duplicate_features : dict
        For each feature that repeats another variable, a feature of that variable.
    knees : list of Knee
        The well-defined numbers of groups, best first. Most real tables have none.
    labels : ndarray of shape (n,) or None
        The groups of the sample at the best knee.
    min_k : int
        A lower bound on the number of groups.
    has_more_groups : bool
        Whether there may be more groups than the mixture resolves: the groups at the knee have modes within them or,
        without a knee, the likelihood was still rising at the largest k.
    """

    has_groups: bool | None
    has_dependence: bool = False
    feature_weights: FloatArray
    duplicate_features: dict[int, int] = field(default_factory=dict)
    knees: list[Knee] = field(default_factory=list)
    labels: IntArray | None = None
    min_k: int = 1
    has_more_groups: bool = False

    def has_groups_at(self, k: int) -> bool | None:
        """Return `has_groups` for a requested k. Many groups can look like none to a mixture of few components."""
        return None if self.has_groups is False and self.has_dependence and k > _LARGE_GAIN_MAX_K else self.has_groups


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class _ScoredVariables:
    """`scores` and `values` have shape (variable_count, n), and hold level indices for a categorical variable."""

    variables: list[Variable]
    scores: FloatArray
    values: FloatArray
    is_multimodal: NDArray[np.bool_]


def select_sample_rows(row_count: int, feature_count: int, weights: FloatArray | None) -> IntArray:
    """Return the indices of an unweighted sample in random order, from rows that are sorted by a hash of their values.

    The sample is systematic, because identical rows are adjacent. It has no more rows than the effective sample size
    of `weights`, so that repeated rows do not pass for evidence.
    """
    size = int(
        np.clip(min(row_count // 6, _MAX_SAMPLE_CELL_COUNT // feature_count), _MIN_SAMPLE_SIZE, _MAX_SAMPLE_SIZE)
    )
    if weights is None:
        size = min(size, row_count)
        row_indices = (2 * np.arange(size) + 1) * row_count // (2 * size)
    else:
        fractions = weights / weights.sum()
        size = min(size, max(round(1 / float(fractions @ fractions)), min(row_count, MIN_ROW_COUNT)))
        row_indices = np.searchsorted(np.cumsum(fractions), (np.arange(size) + 0.5) / size)
    return np.random.default_rng(0).permutation(row_indices)


def detect_structure(
    X: FloatArray,
    column_features: Sequence[range],
    precision: Precision,
    *,
    expected_k: int | None = None,
    counts_groups: bool = True,
) -> TableStructure:
    """Analyze the rows of `select_sample_rows`, which have NaN for missing values.

    The result depends on no seed, so that the same table always gets the same k. `column_features` has the feature
    indices of each column. With `expected_k`, larger values are tried only while the components are well separated.
    Without `counts_groups`, the analysis ends as soon as it has found that there are groups.
    """
    rng = np.random.default_rng(0)
    variables = extract_variables(X, column_features)
    if len(X) < MIN_ROW_COUNT or not variables:
        return TableStructure(has_groups=None, feature_weights=np.ones(X.shape[1]))
    scored = _score_variables(variables, rng)
    if (labels := _label_repeated_points(variables)) is not None:
        knee = Knee(k=int(labels.max()) + 1, sharpness=math.inf, prefers_scores=False)
        return TableStructure(has_groups=True, feature_weights=np.ones(X.shape[1]), knees=[knee], labels=labels)

    screening = screen_variables(variables, scored.scores)
    is_original = screening.original_indices == np.arange(len(variables))
    is_relevant = is_original & (screening.is_dependent | scored.is_multimodal)
    is_modeled = is_relevant & (np.isnan(scored.scores).mean(axis=1) <= 1 - _MIN_OBSERVED_FRACTION)
    duplicate_features = {
        feature_index: variables[screening.original_indices[index]].feature_indices[0]
        for index in np.flatnonzero(~is_original)
        for feature_index in variables[index].feature_indices
    }

    def weigh_features(is_used: NDArray[np.bool_]) -> FloatArray:
        weights = compute_feature_weights(X, variables, is_used)
        if is_used[is_original].all():  # A feature that is constant in the sample may vary in other rows.
            weights[weights == 0] = 1
            weights[list(duplicate_features)] = 0
        return weights

    structure = TableStructure(
        has_groups=False,
        has_dependence=bool(screening.is_dependent[is_original].any()),
        feature_weights=weigh_features(is_original),
        duplicate_features=duplicate_features,
    )
    if not is_modeled.any():
        return structure
    if sum(variables[index].is_numeric for index in np.flatnonzero(is_modeled)) > _MAX_NUMERIC_COUNT:
        return replace(structure, has_groups=None)

    path = _create_path(scored, is_modeled, precision, rng)
    if not _extend_until_significant(path, bool(scored.is_multimodal[is_modeled].any())):
        return structure
    if len(X) < _MIN_SCREENED_ROW_COUNT:
        is_relevant = is_original
    structure = replace(structure, has_groups=True, feature_weights=weigh_features(is_relevant))
    if not counts_groups:
        return structure

    knees = _extend_until_knee(path, len(X), expected_k)
    if not knees:
        min_k = count_large_components(path.get_gains(), path.penalty)
        return replace(structure, min_k=min_k, has_more_groups=_may_have_more_groups(path))
    fits = path.score_fits if knees[0].prefers_scores else path.value_fits
    labels = np.unique(fits[knees[0].k - 1].labels, return_inverse=True)[1]
    is_used = is_original & find_associated_variables(variables, scored.scores, labels, is_modeled)
    if labels.max() + 1 < knees[0].k or not is_used.any():
        return structure
    has_subgroups = _find_subgroup_variables(scored, is_modeled, labels, rng)
    return replace(
        structure,
        feature_weights=weigh_features(is_used | has_subgroups),
        knees=knees[:1] if has_subgroups.any() else knees,
        labels=labels,
        has_more_groups=bool(has_subgroups.any()),
    )


def _find_subgroup_variables(
    scored: _ScoredVariables, is_modeled: NDArray[np.bool_], labels: IntArray, rng: np.random.Generator
) -> NDArray[np.bool_]:
    """Return whether each variable is still multimodal within a group, as in a grid or in groups of groups."""
    has_subgroups = np.zeros(len(is_modeled), bool)
    for index in np.flatnonzero(is_modeled & scored.is_multimodal)[:_MAX_SUBGROUP_TEST_COUNT]:
        values = scored.variables[index].values
        for group in range(labels.max() + 1):
            group_values = values[(labels == group) & ~np.isnan(values)]
            if len(group_values) >= MIN_ROW_COUNT and np.ptp(group_values) > 0 and not has_subgroups[index]:
                has_subgroups[index] = compute_normal_scores(group_values, rng).is_multimodal
    return has_subgroups


def _score_variables(variables: list[Variable], rng: np.random.Generator) -> _ScoredVariables:
    results = [
        compute_normal_scores(variable.values, rng)
        if variable.is_numeric
        else NormalScores(scores=variable.values, dithered_values=variable.values, is_multimodal=False)
        for variable in variables
    ]
    scores, values, is_multimodal = map(np.array, zip(*results, strict=True))
    return _ScoredVariables(variables=variables, scores=scores, values=values, is_multimodal=is_multimodal)


def _label_repeated_points(variables: list[Variable]) -> IntArray | None:
    """Label the rows if they are copies of a few points, other than all combinations of independent variables."""
    row_count = len(variables[0].values)
    labels = np.zeros(row_count, np.int64)
    combination_count = 1
    for variable in variables:
        distinct_values, codes = np.unique(variable.values, return_inverse=True)
        combination_count *= len(distinct_values)
        labels = np.unique(labels * len(distinct_values) + codes, return_inverse=True)[1]
        if labels.max() >= min(_MAX_REPEATED_POINT_COUNT, row_count // 3) or np.isnan(distinct_values[-1]):
            return None
    return labels if len(variables) == 1 or 2 * (labels.max() + 1) <= combination_count else None


def _create_path(
    scored: _ScoredVariables, is_modeled: NDArray[np.bool_], precision: Precision, rng: np.random.Generator
) -> MixturePath:
    level_counts = np.array([variable.level_count for variable in scored.variables])[is_modeled]
    is_numeric = level_counts == 0
    scores = scored.scores[is_modeled]
    values = scored.values[is_modeled]

    def encode_categories() -> list[FloatArray]:
        return list(map(encode_one_hot, values[~is_numeric], level_counts[~is_numeric]))

    if (is_missing := np.isnan(values)).any():
        blocks = [np.where(block.any(axis=0), block, np.nan) for block in encode_categories()]
        donor_rows = find_donor_rows(np.concatenate([values[is_numeric], *blocks]), is_missing)
        scores = np.take_along_axis(scores, donor_rows, axis=1)
        values = np.take_along_axis(values, donor_rows, axis=1)
    indicators = encode_categories()
    score_model = MixtureModel(scores[is_numeric], indicators)
    return MixturePath(score_model, MixtureModel(values[is_numeric], indicators), precision, rng)


def _extend_until_significant(path: MixturePath, has_multimodal_variable: bool) -> bool:
    """Return whether there are groups."""
    while not (has_multimodal_variable or has_significant_gain(path.get_gains(), path.penalty)):
        if path.max_k >= (_USUAL_MAX_K if has_small_gain(path.get_gains(), path.penalty) else _NULL_MAX_K):
            return False
        path.add_component()
    return True


def _extend_until_knee(path: MixturePath, row_count: int, expected_k: int | None) -> list[Knee]:
    """Add components until the gains have become negligible after a knee, or a further knee is unlikely."""
    while True:
        path.add_component()
        knees = find_knees(path.get_gains(), path.penalty, path.numeric_count)
        is_flat = _get_last_gains(path)[1] < max(_NEGLIGIBLE_GAIN, path.penalty)
        if knees and knees[0].sharpness >= HIGH_SHARPNESS and is_flat:
            return knees
        max_k = min(_USUAL_MAX_K, (expected_k or _USUAL_MAX_K) + LOOKAHEAD_COUNT)
        if expected_k is None and _get_last_gains(path).min() > MIN_LARGE_GAIN:
            max_k = _LARGE_GAIN_MAX_K
        if _may_have_more_groups(path):
            if path.numeric_count <= _MAX_SEPARATED_NUMERIC_COUNT:
                max_k = _SEPARATED_MAX_K
            elif expected_k and expected_k + LOOKAHEAD_COUNT <= _LARGE_GAIN_MAX_K:
                max_k = max(max_k, expected_k + LOOKAHEAD_COUNT)
        if _has_pending_knee(path):
            max_k = max(max_k, path.max_k + 1)
        if path.max_k >= min(max_k, row_count // _MIN_ROWS_PER_COMPONENT):
            return knees


def _get_last_gains(path: MixturePath) -> FloatArray:
    """Return the largest gain among the last components, for the scores and for the values."""
    return path.get_gains()[:, -LOOKAHEAD_COUNT:].max(axis=1)


def _has_pending_knee(path: MixturePath) -> bool:
    """Return whether the gains of the values have just vanished, so that a knee lacks only its lookahead."""
    last_gain = path.get_gains()[1, -1]
    return bool(
        last_gain < _VANISHED_GAIN and _get_last_gains(path)[1] > _MIN_RISING_GAIN and path.max_k < _SEPARATED_MAX_K
    )


def _may_have_more_groups(path: MixturePath) -> bool:
    """Return whether the likelihood is still rising, with components that hardly overlap."""
    is_rising = _get_last_gains(path)[1] > max(_MIN_RISING_GAIN, path.penalty)
    return is_rising and path.value_fits[-1].entropy < _MAX_SEPARATED_ENTROPY
