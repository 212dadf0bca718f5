"""An array of images, clustered by their pixel values. Each center is itself an image."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from kentroid.core.errors import InputError
from kentroid.core.types import FloatArray
from kentroid.preprocessing.column_roles import ColumnRoles
from kentroid.preprocessing.drift import Drift
from kentroid.segmentation.explain.description import ClusterDescription, Decision
from kentroid.segmentation.explain.distinguishing_features import name_by_typical_rows
from kentroid.segmentation.explain.profile import summarize_columns
from kentroid.segmentation.inputs.base import PreparationRequest, PreparedData
from kentroid.segmentation.inputs.tabular import TabularSpace
from kentroid.segmentation.labeling import Labeling
from kentroid.table.table import Table
lazy from kentroid.projection.planar import Projection, fit_pca
lazy from kentroid.segmentation.inputs.schemas import ImageSchema

_CHANNEL_COUNTS = (1, 2, 3, 4)  # gray, gray with alpha, RGB, RGBA


@dataclass(frozen=True, eq=False, kw_only=True)
class ImageSpace(TabularSpace):
    kind = "images"

    shape: tuple[int, ...]  # of one image

    @classmethod
    def prepare_data(cls, request: PreparationRequest) -> PreparedData:
        prepared = TabularSpace.prepare_data(request)
        pixel_space = prepared.feature_space
        shape = request.column_roles.table.image_shape
        assert isinstance(pixel_space, TabularSpace)
        assert shape
        text = f"each row is an image of {_format_shape(shape)}, compared pixel by pixel"
        return replace(
            prepared,
            column_features=None,
            feature_space=cls(preprocessor=pixel_space.preprocessor, histograms=pixel_space.histograms, shape=shape),
            decisions=[Decision(topic="Images", text=text, option="--scale"), *prepared.decisions],
            describe_clusters=partial(describe_images, request.column_roles),
        )

    @classmethod
    def from_content(cls, content: dict[str, Any]) -> Self:
        schema = ImageSchema.from_content(content)
        return cls(preprocessor=schema.to_preprocessor(), histograms=schema.to_histograms(), shape=schema.shape)

    def to_schema(self) -> ImageSchema:
        return ImageSchema.from_preprocessor(self.preprocessor, self.histograms, shape=self.shape)

    def match_inputs(self, table: Table) -> dict[str, str]:
        shape = table.image_shape
        if shape and _squeeze_shape(shape) != _squeeze_shape(self.shape):
            raise InputError(
                f"The images of {table.name} are {_format_shape(shape)}, and the model's are "
                f"{_format_shape(self.shape)}. Resize them to that shape."
            )
        return super().match_inputs(table)

    def create_masked_encoder(self, table: Table, masked_columns: list[str]) -> None:
        return None

    def detect_drift(self, encoder: Any) -> list[Drift]:
        """Return at most one entry, which summarizes all pixels."""
        pixel_drifts = super().detect_drift(encoder)
        if not pixel_drifts:
            return []
        largest = max(pixel_drifts, key=lambda drift: abs(drift.share - drift.training_share))
        message = (
            f"{len(pixel_drifts):,} of {self.feature_count:,} have changed. In {largest.column}, {largest.message}"
        )
        return [replace(largest, column="pixels", message=message)]

    def fit_projection(self, points: FloatArray, weights: FloatArray, whitening: FloatArray | None) -> Projection:
        return fit_pca(points, weights, whitening, "the images")


def _format_shape(shape: tuple[int, ...]) -> str:
    return " x ".join(map(str, shape))


def _squeeze_shape(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size > 1]


def describe_images(column_roles: ColumnRoles, centers: FloatArray, labeling: Labeling) -> ClusterDescription:
    """Describe each cluster by its mean image, in the original pixel values, and name it after its most typical row."""
    table = column_roles.table
    assert table.image_shape
    summaries = summarize_columns(column_roles, table.column_names, labeling)
    mean_images = np.column_stack([summary.by_cluster for summary in summaries]).reshape(-1, *table.image_shape)
    value_ranges = np.array(
        [
            distribution.value_range
            for distribution in column_roles.distributions.values()
            if distribution.distinct_count
        ]
    )
    return ClusterDescription(
        names=name_by_typical_rows(labeling.typical_rows),
        heading="--report and --plot show each center as an image.",
        phrases=[],
        traits=[[] for _ in centers],
        input_summaries=summaries,
        center_images=_convert_to_rgb(mean_images, value_ranges.min(), value_ranges.max()),
    )


def _convert_to_rgb(images: FloatArray, min_value: float, max_value: float) -> FloatArray:
    """Map values from `min_value` to `max_value` onto RGB from 0 to 1. The channel axis may be first or last."""
    intensities = np.nan_to_num((images - min_value) / ((max_value - min_value) or 1)).clip(0, 1)
    if intensities.ndim == 3:
        intensities = intensities[..., None]
    elif intensities.shape[3] not in _CHANNEL_COUNTS and intensities.shape[1] in _CHANNEL_COUNTS:
        intensities = np.moveaxis(intensities, 1, 3)
    if intensities.shape[3] not in _CHANNEL_COUNTS:  # A multispectral image is shown as the mean of its bands.
        intensities = intensities.mean(axis=3, keepdims=True)
    elif intensities.shape[3] in (2, 4):  # Composite over white.
        intensities = 1 + intensities[..., -1:] * (intensities[..., :-1] - 1)
    return np.repeat(intensities, 3 // intensities.shape[3], axis=3)
