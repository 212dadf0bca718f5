"""Heat maps as data: cluster profiles, confusion matrices and correlation matrices."""

from dataclasses import dataclass

import numpy as np

from kentroid.core.types import FloatArray
from kentroid.report.colors import parse_hex_colors
lazy from kentroid.segmentation.explain.evaluation import Evaluation

# Neither is the color of one of the first clusters, and they differ under every kind of color blindness.
_NEGATIVE_COLOR = "#8c510a"
_POSITIVE_COLOR = "#542788"
_MAX_CLASS_COUNT = 50
_MAX_CORRELATION_COLUMN_COUNT = 16


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class Heatmap:
    """A table whose cells each have a text and a color."""

    title: str
    caption: str
    row_labels: list[str]
    column_labels: list[str] | list[int]  # Names, or cluster indices.
    intensities: FloatArray  # (rows, columns), saturating at -1 and 1; NaN for an empty cell
    cell_texts: list[list[str]]
    colorbar_labels: dict[int, str]  # By intensity, in ascending order.

    @property
    def cell_colors(self) -> FloatArray:
        return map_intensities_to_rgb(self.intensities)


def map_intensities_to_rgb(intensities: FloatArray) -> FloatArray:
    """Apply the diverging color map, which is white at 0 and NaN. Channels range from 0 to 1."""
    negative, positive = parse_hex_colors([_NEGATIVE_COLOR, _POSITIVE_COLOR])
    clipped = np.nan_to_num(intensities).clip(-1, 1)[..., None]
    return 1 + 0.92 * np.abs(clipped) * (np.where(clipped < 0, negative, positive) - 1)


def build_confusion_heatmap(evaluation: Evaluation) -> Heatmap:
    """Return the confusion matrix of the largest classes, with each class's matched cluster on the diagonal."""
    scores = evaluation.test or evaluation.all
    matches = scores.matched_clusters
    largest_classes = np.argsort(-scores.counts.sum(axis=1), kind="stable")[:_MAX_CLASS_COUNT].tolist()
    class_indices = sorted(largest_classes, key=lambda index: (matches[index] is None, matches[index] or 0))
    clusters = [cluster for index in class_indices if (cluster := matches[index]) is not None]
    clusters += [cluster for cluster in range(scores.counts.shape[1]) if cluster not in clusters]
    counts = scores.counts[np.ix_(class_indices, clusters)]

    caption = f"Accuracy is {scores.accuracy:.1%} on {'the test rows' if evaluation.test else 'all rows'}."
    if len(class_indices) < len(scores.classes):
        caption += f" The {len(class_indices)} largest of {len(scores.classes):,} classes."
    return Heatmap(
        title=f"Against {evaluation.label}",
        caption=caption,
        row_labels=[scores.classes[index] for index in class_indices],
        column_labels=clusters,
        intensities=counts / counts.sum(axis=1, keepdims=True).clip(1),
        cell_texts=[[f"{count:,}" for count in row] for row in counts],
        colorbar_labels={0: "none", 1: "whole class"},
    )


def build_correlation_heatmap(column_names: list[str], correlations: FloatArray) -> Heatmap:
    """Return the strict lower triangle of `correlations`, limited to the most strongly correlated columns."""
    strengths = np.abs(np.nan_to_num(correlations))
    np.fill_diagonal(strengths, 0)
    ranking = np.argsort(-strengths.max(axis=1, initial=0), kind="stable")
    indices = np.sort(ranking[:_MAX_CORRELATION_COLUMN_COUNT])
    labels = [column_names[index] for index in indices]
    cells = correlations[np.ix_(indices[1:], indices[:-1])]

    def format_cell(row: int, column: int) -> str:
        if column > row:
            return ""
        return "-" if np.isnan(cells[row, column]) else f"{cells[row, column]:z.2f}"

    caption = "Pearson's r"
    if len(indices) < len(column_names):
        caption += f", for the {len(indices)} most correlated of {len(column_names)} columns"
    return Heatmap(
        title="Correlations",
        caption=caption,
        row_labels=labels[1:],
        column_labels=labels[:-1],
        intensities=np.where(np.tri(len(cells), dtype=bool), cells, np.nan),
        cell_texts=[[format_cell(row, column) for column in range(len(cells))] for row in range(len(cells))],
        colorbar_labels={-1: "-1", 0: "0", 1: "1"},
    )
