"""If-then rules in the original units, from a surrogate decision tree that approximates the cluster labels."""

from dataclasses import dataclass
from decimal import ROUND_FLOOR, Decimal
from functools import cache, partial
from typing import NamedTuple

import numpy as np
lazy from sklearn.tree import DecisionTreeClassifier

from kentroid.core.formatting import escape_text, format_number
from kentroid.core.types import FloatArray, IntArray, Labels
from kentroid.preprocessing.encoder import PreprocessorState, TabularBatchEncoder, TabularEncoder
from kentroid.segmentation.labeling import Labeling
from kentroid.table.batch import BatchFunction
from kentroid.table.categories import MISSING_CODE
from kentroid.table.hashing import sample_batch_rows

_MIN_SAMPLE_SIZE = 1000
_MAX_SAMPLE_SIZE = 50_000
_MAX_SAMPLE_CELL_COUNT = 5_000_000
_MIN_LEAF_FRACTION = 0.02  # of the total weight; lowered to half of the smallest cluster if that is less


@dataclass(frozen=True, slots=True, kw_only=True)
class Rule:
    """A conjunction of conditions that predicts a cluster.

    Attributes
    ----------
    cluster : int
        The predicted cluster.
    conditions : tuple of str
        The conditions, such as "age > 40".
    rows : int
        The number of rows that satisfy all conditions.
    precision : float
        The fraction of those rows that are in `cluster`.
    """

    cluster: int
    conditions: tuple[str, ...]
    rows: int
    precision: float


@dataclass(frozen=True, slots=True, kw_only=True)
class Rules:
    """A set of rules, of which each row satisfies exactly one.

    Attributes
    ----------
    rules : tuple of Rule
        The rules, ordered by cluster and then by decreasing number of rows.
    fidelity : float
        The fraction of rows whose rule predicts their cluster.
    """

    rules: tuple[Rule, ...]
    fidelity: float


class _Branch(NamedTuple):
    """One edge of the tree. Values of at most `threshold` go left."""

    feature_index: int
    threshold: float
    missing_goes_left: bool
    is_left: bool


type _Path = tuple[_Branch, ...]


class _Leaf(NamedTuple):
    cluster: int
    path: _Path


class _Interval(NamedTuple):
    """The values of one feature that a path allows: lower < value <= upper."""

    lower: float = -np.inf
    upper: float = np.inf


def fit_rules(encoder: TabularEncoder, labeling: Labeling) -> Rules:
    """Fit a small decision tree to a sample, and evaluate its leaves on all rows."""
    row_count = int(labeling.totals.sizes.sum())
    max_sample_size = max(_MIN_SAMPLE_SIZE, _MAX_SAMPLE_CELL_COUNT // encoder.feature_count)
    labels, weights, *features = _sample_rows(encoder, labeling, min(row_count, _MAX_SAMPLE_SIZE, max_sample_size))
    leaves = _fit_tree(features, labels.astype(np.intp), weights, max_leaf_count=2 * labeling.k)
    leaf_counts = np.asarray(sum(encoder.map_batches(partial(_count_leaf_rows, leaves, labeling.get_labels))))

    rules = []
    for leaf, (matched_count, correct_count, *missing_counts) in zip(leaves, leaf_counts.tolist(), strict=True):
        conditions = tuple(
            _format_condition(encoder.state, feature_index, interval, has_missing=missing_counts[feature_index] > 0)
            for feature_index, interval in _compute_intervals(leaf.path).items()
        )
        precision = correct_count / matched_count
        rules.append(Rule(cluster=leaf.cluster, conditions=conditions, rows=matched_count, precision=precision))
    rules.sort(key=lambda rule: (rule.cluster, -rule.rows))
    return Rules(rules=tuple(rules), fidelity=sum(rule.rows * rule.precision for rule in rules) / row_count)


def _sample_rows(encoder: TabularEncoder, labeling: Labeling, size: int) -> FloatArray:
    """Sample about `size` assigned rows. The rows of the result are the labels, the weights, and each raw feature."""
    get_labels = labeling.get_labels
    weights = labeling.weights
    is_large = encoder.table.is_large
    probability = size / labeling.totals.sizes.sum()

    def sample_batch(batch_encoder: TabularBatchEncoder) -> FloatArray:
        batch = batch_encoder.batch
        labels = get_labels(batch)
        if is_large:
            rows = sample_batch_rows(batch, probability * (labels >= 0))
        else:
            rows = np.sort(np.random.default_rng(0).choice(np.flatnonzero(labels >= 0), size, replace=False))
        row_weights = np.ones(len(rows)) if weights is None else weights(batch)[rows]
        features = [_read_raw_feature(batch_encoder, index)[rows] for index in range(batch_encoder.feature_count)]
        return np.array([labels[rows], row_weights, *features])

    return np.hstack(list(encoder.map_batches(sample_batch)))


def _fit_tree(features: list[FloatArray], labels: IntArray, weights: FloatArray, max_leaf_count: int) -> list[_Leaf]:
    """Return the leaves of a decision tree, after merging each subtree that predicts a single cluster."""
    # scikit-learn's trees use float32, which would merge large values, so the tree is fitted to ranks.
    distinct_values = [np.unique(values[~np.isnan(values)]) for values in features]
    ranks = [
        np.where(np.isnan(values), np.nan, np.searchsorted(distinct, values))
        for values, distinct in zip(features, distinct_values, strict=True)
    ]
    cluster_fractions = np.bincount(labels, weights) / weights.sum()
    classifier = DecisionTreeClassifier(
        max_leaf_nodes=max_leaf_count,
        min_weight_fraction_leaf=min(_MIN_LEAF_FRACTION, cluster_fractions[cluster_fractions > 0].min() / 2),
        random_state=0,
    )
    tree = classifier.fit(np.column_stack(ranks), labels, weights).tree_
    node_clusters = classifier.classes_[tree.value[:, 0].argmax(axis=1)]

    def collect_clusters(node: int) -> set[int]:
        if tree.children_left[node] < 0:
            return {int(node_clusters[node])}
        return collect_clusters(tree.children_left[node]) | collect_clusters(tree.children_right[node])

    def collect_leaves(node: int, path: _Path) -> list[_Leaf]:
        clusters = collect_clusters(node)
        if len(clusters) == 1:
            return [_Leaf(cluster=clusters.pop(), path=path)]
        feature_index = int(tree.feature[node])
        left_branch = _Branch(
            feature_index=feature_index,
            threshold=_round_threshold(distinct_values[feature_index], tree.threshold[node]),
            missing_goes_left=bool(tree.missing_go_to_left[node]),
            is_left=True,
        )
        left_leaves = collect_leaves(tree.children_left[node], (*path, left_branch))
        right_leaves = collect_leaves(tree.children_right[node], (*path, left_branch._replace(is_left=False)))
        return left_leaves + right_leaves

    return collect_leaves(0, ())


def _round_threshold(distinct_values: FloatArray, rank: float) -> float:
    """Return the number with the fewest digits from the value at `rank` up to, but excluding, the next value."""
    if rank >= len(distinct_values) - 1:
        return np.inf
    lower, upper = distinct_values[int(rank) : int(rank) + 2]
    largest = Decimal(np.nextafter(upper, lower))
    for exponent in range(largest.adjusted() + 1, largest.adjusted() - 15, -1):
        threshold = float(largest.quantize(Decimal(1).scaleb(exponent), ROUND_FLOOR))
        if lower <= threshold < upper:
            return threshold
    return float(lower)


def _count_leaf_rows(leaves: list[_Leaf], get_labels: BatchFunction[Labels], encoder: TabularBatchEncoder) -> IntArray:
    """For each leaf, count its rows, those in its cluster, and their missing values in each feature on its path."""
    labels = get_labels(encoder.batch)
    read_feature = cache(partial(_read_raw_feature, encoder))
    counts = np.zeros((len(leaves), 2 + encoder.feature_count), np.int64)
    rows_by_path: dict[_Path, IntArray] = {(): np.flatnonzero(labels >= 0)}
    for leaf_counts, (cluster, path) in zip(counts, leaves, strict=True):
        for depth, branch in enumerate(path, 1):
            if path[:depth] not in rows_by_path:
                parent_rows = rows_by_path[path[: depth - 1]]
                values = read_feature(branch.feature_index)[parent_rows]
                goes_left = np.where(np.isnan(values), branch.missing_goes_left, values <= branch.threshold)
                rows_by_path[path[:depth]] = parent_rows[goes_left == branch.is_left]
        rows = rows_by_path[path]
        leaf_counts[0] = len(rows)
        leaf_counts[1] = np.count_nonzero(labels[rows] == cluster)
        for branch in path:
            leaf_counts[2 + branch.feature_index] = np.count_nonzero(np.isnan(read_feature(branch.feature_index)[rows]))
    return counts


def _compute_intervals(path: _Path) -> dict[int, _Interval]:
    intervals: dict[int, _Interval] = {}
    for branch in path:
        interval = intervals.get(branch.feature_index, _Interval())
        if branch.is_left:
            intervals[branch.feature_index] = interval._replace(upper=min(branch.threshold, interval.upper))
        else:
            intervals[branch.feature_index] = interval._replace(lower=max(branch.threshold, interval.lower))
    return intervals


def _get_column_name(state: PreprocessorState, feature_index: int) -> str:
    return next(name for name, indices in state.feature_indices.items() if feature_index in indices)


def _read_raw_feature(encoder: TabularBatchEncoder, feature_index: int) -> FloatArray:
    """Return a feature before scaling: the values of a numeric column, or the 0/1 indicator of a level."""
    name = _get_column_name(encoder.state, feature_index)
    if name not in encoder.category_codes:
        return encoder.batch.get_floats(name)
    codes = encoder.category_codes[name]
    level_code = encoder.state.feature_indices[name].index(feature_index)
    return np.where(codes == MISSING_CODE, np.nan, codes == level_code)


def _format_condition(state: PreprocessorState, feature_index: int, interval: _Interval, *, has_missing: bool) -> str:
    name = _get_column_name(state, feature_index)
    title = escape_text(name)
    is_numeric = feature_index < len(state.numeric_features)
    kind = state.numeric_features[feature_index].kind if is_numeric else "level"
    has_lower = interval.lower != -np.inf
    has_upper = interval.upper != np.inf

    def format_threshold(threshold: float) -> str:
        return format_number(threshold, kind) if kind == "date" else f"{threshold:.15g}"

    if interval.lower == np.inf:
        return f"{title} is missing"
    if not has_lower and not has_upper:
        return f"{title} is not missing"
    if kind == "level":
        level = escape_text(state.feature_names[feature_index].removeprefix(f"{name}="))
        text = f"{title} is not {level}" if has_upper else f"{title} is {level}"
    elif kind == "boolean":
        text = f"{title} is no" if has_upper else f"{title} is yes"
    elif not has_upper:
        text = f"{title} > {format_threshold(interval.lower)}"
    elif not has_lower:
        text = f"{title} <= {format_threshold(interval.upper)}"
    else:
        text = f"{format_threshold(interval.lower)} < {title} <= {format_threshold(interval.upper)}"
    return f"({text} or missing)" if has_missing else text
