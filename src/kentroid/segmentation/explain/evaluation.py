"""External validation: compare the clusters with known classes, optionally on a held-out test set."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
lazy from scipy.optimize import linear_sum_assignment

from kentroid.core.errors import InputError
from kentroid.core.messages import Parameter
from kentroid.core.types import FloatArray, IntArray, Labels
from kentroid.preprocessing.feature_matrix import BatchEncoder, Encoder
from kentroid.preprocessing.training_sample import compute_row_uniforms, has_many_duplicates, sort_rows_by_hash
from kentroid.segmentation.labeling import Labeling
from kentroid.statistics.value_counts import count_categories
from kentroid.table.batch import Batch, BatchFunction, WeightFunction
from kentroid.table.table import Table

MAX_CLASS_COUNT = 1000

type MaskFunction = BatchFunction[NDArray[np.bool_]]


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class ClassColumn:
    """A column of known classes."""

    name: str
    class_names: list[str]

    @classmethod
    def from_table(cls, table: Table, name: str) -> Self:
        categories = count_categories(table, [name])[name]
        class_count = categories.distinct_count
        labeled_count = table.row_count - table.get_column(name).missing_count
        if not 0 < class_count <= MAX_CLASS_COUNT or 2 * class_count > max(labeled_count, 40):
            raise InputError(
                t"Column {name!r} has {class_count:,} distinct values in {table.row_count:,} rows, so it does not "
                t"contain classes. Set {Parameter('label')} to a column of known classes, or summarize this column "
                t"per cluster with {Parameter('describe')}."
            )
        return cls(name=name, class_names=categories.names.to_list())

    def encode_batch(self, batch: Batch) -> Labels:
        """Return the index of each row's class in `class_names`, or -1 if it is missing."""
        class_indices = {class_name: index for index, class_name in enumerate(self.class_names)}
        # 0 and -0 are one class, and each batch may spell it either way.
        for spelling, other_spelling in (("0", "-0"), ("-0", "0")):
            if spelling in class_indices:
                class_indices.setdefault(other_spelling, class_indices[spelling])
        categories = batch.get_categories(self.name)
        lookup_table = np.array([*(class_indices[name] for name in categories.names), -1], np.int32)
        return lookup_table[categories.codes]


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class ClassificationScores:
    """The agreement between clusters and classes, over the rows that have both.

    Attributes
    ----------
    classes : list of str
        The class names.
    counts : ndarray of shape (class_count, k)
        The contingency table.
    matched_clusters : list of int or None
        The cluster that predicts each class, or None if there are too few clusters.
    """

    classes: list[str]
    counts: IntArray
    matched_clusters: list[int | None]

    @property
    def column_clusters(self) -> list[int | None]:
        """The cluster of each column of `confusion`: the matched clusters, and then the unmatched ones."""
        unmatched = [cluster for cluster in range(self.counts.shape[1]) if cluster not in self.matched_clusters]
        return [*self.matched_clusters, *unmatched]

    @property
    def confusion(self) -> IntArray:
        """The confusion matrix, with one row per class and the correct predictions on the diagonal."""
        padded_counts = np.pad(self.counts, ((0, 0), (0, 1)))
        return padded_counts[:, [-1 if cluster is None else cluster for cluster in self.column_clusters]]

    @property
    def accuracy(self) -> float:
        """The fraction of rows whose cluster is matched with their class."""
        return float(np.trace(self.confusion) / self.counts.sum())

    # `ari` and `nmi` follow scikit-learn's definitions. They need only the contingency table, and importing
    # scikit-learn would double the run time of the command.

    @property
    def ari(self) -> float:
        """The adjusted Rand index (Hubert and Arabie, 1985)."""
        joint_pairs = _count_ordered_pairs(self.counts)
        class_pairs = _count_ordered_pairs(self.counts.sum(axis=1))
        cluster_pairs = _count_ordered_pairs(self.counts.sum(axis=0))
        if joint_pairs == class_pairs == cluster_pairs:
            return 1.0
        expected_pairs = class_pairs * cluster_pairs / _count_ordered_pairs(self.counts.sum())
        return (joint_pairs - expected_pairs) / ((class_pairs + cluster_pairs) / 2 - expected_pairs)

    @property
    def nmi(self) -> float:
        """The mutual information, normalized by the arithmetic mean of the two entropies."""
        entropy_sum = _compute_entropy(self.counts.sum(axis=1)) + _compute_entropy(self.counts.sum(axis=0))
        if not entropy_sum:
            return 1.0
        return float(np.clip(2 - 2 * _compute_entropy(self.counts) / entropy_sum, 0, 1))

    def compute_class_scores(self) -> list[dict[str, Any]]:
        """Compute the scores of each class.

        Returns
        -------
        list of dict
            For each class: `name`, `cluster`, `precision`, `recall`, `f1` and `support`.
        """
        confusion = self.confusion
        class_scores = []
        for index, name in enumerate(self.classes):
            correct_count = int(confusion[index, index])
            support = int(confusion[index].sum())
            predicted_count = int(confusion[:, index].sum())
            class_scores.append(
                {
                    "name": name,
                    "cluster": self.matched_clusters[index],
                    "precision": correct_count / max(predicted_count, 1),
                    "recall": correct_count / max(support, 1),
                    "f1": 2 * correct_count / max(support + predicted_count, 1),
                    "support": support,
                }
            )
        return class_scores

    def to_dict(self) -> dict[str, Any]:
        """Return the scores as JSON-serializable values."""
        return {
            "rows": int(self.counts.sum()),
            "accuracy": self.accuracy,
            "ari": self.ari,
            "nmi": self.nmi,
            "confusion": self.confusion.tolist(),
            "confusion_clusters": self.column_clusters,
            "classes": self.compute_class_scores(),
        }


def _count_ordered_pairs(group_sizes: IntArray | np.integer) -> float:
    return float(np.sum(group_sizes * (group_sizes - 1.0)))


def _compute_entropy(counts: IntArray) -> float:
    probabilities = counts[counts > 0] / counts.sum()
    return float(-probabilities @ np.log(probabilities))


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class Evaluation:
    """The comparison of the clusters with a column of known classes.

    Attributes
    ----------
    label : str
        The name of that column.
    all : ClassificationScores
        The scores over all rows.
    train, test : ClassificationScores or None
        With `test_size`, the scores over the training rows and over the held-out rows.
    is_test : ndarray of shape (row_count,) or None
        With `test_size`, whether each row was held out. None for a large table.
    """

    label: str
    all: ClassificationScores
    train: ClassificationScores | None = None
    test: ClassificationScores | None = None
    is_test: NDArray[np.bool_] | None = None

    def to_dict(self) -> dict[str, Any]:
        """Return the evaluation as JSON-serializable values."""
        content: dict[str, Any] = {"label": self.label, **self.all.to_dict()}
        for split_name, scores in (("train", self.train), ("test", self.test)):
            if scores:
                content[f"{split_name}_accuracy"] = scores.accuracy
                content[split_name] = scores.to_dict()
        return content


def evaluate_clusters(class_column: ClassColumn, labeling: Labeling, is_test: MaskFunction | None) -> Evaluation:
    """Score the clusters against the classes. Clusters are matched with classes on the training rows only."""
    table = labeling.table
    get_labels = labeling.get_labels
    k = labeling.k
    class_names = class_column.class_names

    def count_batch(batch: Batch) -> IntArray:
        classes = class_column.encode_batch(batch)
        labels = get_labels(batch)
        is_scored = (classes >= 0) & (labels >= 0)
        masks = [is_scored]
        if is_test is not None:
            masks += [is_scored & ~is_test(batch), is_scored & is_test(batch)]
        return np.array([compute_contingency_table(classes[mask], labels[mask], len(class_names), k) for mask in masks])

    counts_by_split = table.sum_batches(count_batch, [class_column.name])
    if not all(counts.any() for counts in counts_by_split):
        raise InputError(
            f"Too few rows have both a class in {class_column.name!r} and an input value. "
            "Check those columns for missing values."
        )
    matched_clusters = match_clusters(counts_by_split[0 if is_test is None else 1])
    overall_scores, *split_scores = (
        ClassificationScores(classes=class_names, counts=counts, matched_clusters=matched_clusters)
        for counts in counts_by_split
    )
    if is_test is None:
        return Evaluation(label=class_column.name, all=overall_scores)
    return Evaluation(
        label=class_column.name,
        all=overall_scores,
        train=split_scores[0],
        test=split_scores[1],
        is_test=None if table.is_large else is_test(table.to_batch()),
    )


def compute_contingency_table(
    row_labels: IntArray, column_labels: IntArray, row_count: int, column_count: int
) -> IntArray:
    """Count each pair of labels, in an array of shape (row_count, column_count)."""
    cell_indices = row_labels.astype(np.int64) * column_count + column_labels
    return np.bincount(cell_indices, minlength=row_count * column_count).reshape(row_count, -1)


def match_clusters(counts: IntArray | FloatArray) -> list[int | None]:
    """Return the column of each row in a maximum-weight matching of `counts`, or None for an unmatched row."""
    rows, columns = linear_sum_assignment(counts, maximize=True)
    columns_by_row = dict(zip(rows.tolist(), columns.tolist(), strict=True))
    return [columns_by_row.get(row) for row in range(len(counts))]


def select_test_rows(
    class_column: ClassColumn, encoder: Encoder, weights: WeightFunction, test_size: float, rng: np.random.Generator
) -> MaskFunction:
    """Hold out the fraction `test_size` of the usable rows that have a class, independently of the row order."""
    sample_test_rows = _sample_test_rows_by_hash if encoder.table.is_large else _sample_test_rows_stratified
    return sample_test_rows(class_column, encoder, weights, test_size, rng)


def _sample_test_rows_stratified(
    class_column: ClassColumn, encoder: Encoder, weights: WeightFunction, test_size: float, rng: np.random.Generator
) -> MaskFunction:
    """Sample systematically from the rows sorted by class, so that each class contributes its exact proportion."""
    batch = encoder.table.to_batch()
    classes = class_column.encode_batch(batch)
    rows = sort_rows_by_hash(encoder.to_batch(), None if weights is None else weights(batch))
    rows = rng.permutation(rows[classes[rows] >= 0])
    rows = rows[np.argsort(classes[rows], kind="stable")]
    test_count = round(test_size * len(rows))
    _check_test_count(test_size, test_count, len(rows))
    positions = ((np.arange(test_count) + rng.random()) * len(rows) / test_count).astype(np.int64)
    is_test = np.zeros(len(classes), bool)
    is_test[rows[positions]] = True
    return encoder.table.cache_per_batch(lambda batch: is_test)


def _sample_test_rows_by_hash(
    class_column: ClassColumn, encoder: Encoder, weights: WeightFunction, test_size: float, rng: np.random.Generator
) -> MaskFunction:
    """Sample each row independently. In a large table, the class proportions are then accurate enough."""
    table = encoder.table
    salt = int(rng.integers(4, 2**32))  # The training sample uses the smaller salts.
    by_index = has_many_duplicates(encoder, weights)

    def sample_batch(batch_encoder: BatchEncoder) -> NDArray[np.bool_]:
        is_sampled = compute_row_uniforms(batch_encoder, weights, salt, by_index) < test_size
        return is_sampled & (class_column.encode_batch(batch_encoder.batch) >= 0)

    is_test = encoder.cache_per_batch(sample_batch)
    labeled_count = table.row_count - table.get_column(class_column.name).missing_count
    _check_test_count(test_size, table.find_rows(is_test).row_count, labeled_count)
    return is_test


def _check_test_count(test_size: float, test_count: int, labeled_count: int) -> None:
    if not 0 < test_count < labeled_count:
        raise InputError(
            t"{Parameter('test_size', test_size)} holds out {test_count:,} of {labeled_count:,} labeled rows. "
            t"Choose a fraction that leaves rows for both training and testing."
        )
