"""The profile heat map: the columns whose means differ most between clusters, colored by effect size."""

import numpy as np

from kentroid.core.types import FloatArray
from kentroid.report.heatmap import Heatmap
from kentroid.segmentation.explain.profile import ColumnSummary
from kentroid.segmentation.result import SegmentationData
from kentroid.table.batch import Batch

_SATURATION_EFFECT_SIZE = 2.0
_STD_SAMPLE_ROW_COUNT = 20_000
_MIN_WINSORIZED_ROW_COUNT = 200
_PROPORTION_KINDS = ("level", "flag")
# A fixed scale compares proportions by their differences. With their own, a rare level would have the largest effect.
_PROPORTION_STD = 0.5


def select_profile_columns(segmentation: SegmentationData, max_count: int) -> list[ColumnSummary]:
    """Return at most `max_count` summaries with the largest effects: inputs in table order, then described columns."""

    def select_largest_effects(summaries: list[ColumnSummary], count: int) -> list[ColumnSummary]:
        if len(summaries) <= count:
            return summaries
        effect_sizes = np.nan_to_num(_compute_effect_sizes(segmentation, summaries))
        ranking = np.argsort(-(np.square(effect_sizes) @ segmentation.shares), kind="stable")
        return [summaries[index] for index in np.sort(ranking[:count])]

    inputs = segmentation.description.comparable_means
    described = select_largest_effects(segmentation.described_summaries, max(max_count // 2, max_count - len(inputs)))
    return select_largest_effects(inputs, max_count - len(described)) + described


def build_profile_heatmap(segmentation: SegmentationData, summaries: list[ColumnSummary]) -> Heatmap | None:
    """Return the cluster means of `summaries`, or None if there are none."""
    if not summaries:
        return None
    caption = "Means. Purple is above the overall mean, brown below."
    total_count = len(segmentation.description.comparable_means) + len(segmentation.described_summaries)
    if len(summaries) < total_count:
        caption += f" The {len(summaries)} of {total_count:,} that differ most."
    input_names = set(segmentation.features)
    return Heatmap(
        title="Profiles",
        caption=caption,
        row_labels=[summary.title + ("" if summary.column in input_names else " (described)") for summary in summaries],
        column_labels=list(range(segmentation.k)),
        intensities=_compute_effect_sizes(segmentation, summaries) / _SATURATION_EFFECT_SIZE,
        cell_texts=[summary.format_values()[:-1] for summary in summaries],
        colorbar_labels={-1: f"-{_SATURATION_EFFECT_SIZE:g} SD", 0: "overall", 1: f"+{_SATURATION_EFFECT_SIZE:g} SD"},
    )


def _compute_effect_sizes(segmentation: SegmentationData, summaries: list[ColumnSummary]) -> FloatArray:
    """Return each cluster mean minus the overall mean, in standard deviations, with shape (summaries, k)."""
    table = segmentation.encoder.table
    numeric_names = [summary.column for summary in summaries if summary.kind not in _PROPORTION_KINDS]
    stride = 1 + table.row_count // _STD_SAMPLE_ROW_COUNT

    def subsample_columns(batch: Batch) -> FloatArray:
        return np.array([batch.get_floats(name)[-batch.start % stride :: stride] for name in numeric_names])

    sample = np.hstack(list(table.map_batches(subsample_columns, numeric_names)))
    stds = {name: _estimate_std(values) for name, values in zip(numeric_names, sample, strict=True)}
    effect_sizes = []
    for summary in summaries:
        differences = summary.by_cluster - summary.overall
        std = _PROPORTION_STD if summary.kind in _PROPORTION_KINDS else stds[summary.column]
        effect_sizes.append(differences / (std or np.abs(differences).max() or 1))
    return np.array(effect_sizes)


def _estimate_std(values: FloatArray) -> float:
    """Return the winsorized standard deviation, so that one outlier does not shrink all effect sizes of a column."""
    values = values[~np.isnan(values)]
    if len(values) >= _MIN_WINSORIZED_ROW_COUNT:
        values = values.clip(*np.quantile(values, [0.005, 0.995]))
    magnitude = np.abs(values).max(initial=0)  # Dividing by it keeps the squares from overflowing.
    return magnitude * (values / magnitude).std() if magnitude else 0
