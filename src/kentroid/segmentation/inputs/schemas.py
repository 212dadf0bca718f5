"""The fields that each input kind stores in a model file.

The field names are the JSON keys, so renaming one changes the model format. The schemas are separate from the feature
spaces so that only saving or loading a model imports msgspec.
"""

import math
import sys
from typing import Annotated, Any, Literal, Self

from msgspec import Meta, Struct, ValidationError, convert

from kentroid.preprocessing.drift import ReferenceHistogram
from kentroid.preprocessing.encoder import MAX_SCALED_VALUE, CategoricalFeature, NumericFeature, PreprocessorState
from kentroid.preprocessing.options import Scale
from kentroid.text.schema import TextVectorizerSchema

_MAX_LEVEL_COUNT = 126  # Category codes are int8.

FiniteFloat = Annotated[float, Meta(ge=-sys.float_info.max, le=sys.float_info.max)]
PositiveFloat = Annotated[float, Meta(gt=0, le=sys.float_info.max)]
Count = Annotated[int, Meta(ge=0, lt=2**53)]
Text = Annotated[str, Meta(pattern=r"^[^\ud800-\udfff]*$")]  # JSON can encode lone surrogates, and UTF-8 cannot.


def check_field(is_valid: object, key: str) -> None:
    """Raise `ValidationError` for the JSON key `key` unless `is_valid`."""
    if not is_valid:
        raise ValidationError(f"Invalid `{key}`")


class FeatureSpaceSchema(Struct):
    inputs: tuple[Text, ...]

    @classmethod
    def from_content(cls, content: dict[str, Any]) -> Self:
        return convert(content, cls)


class HistogramSchema(Struct):
    blank: Count
    cuts: tuple[FiniteFloat, ...]
    counts: tuple[Count, ...]

    def __post_init__(self) -> None:
        check_field(list(self.cuts) == sorted(self.cuts), "cuts")


class NumericColumnSchema(Struct):
    name: Text
    kind: Literal["number", "boolean", "date"]
    log_unit: PositiveFloat | None
    center: FiniteFloat
    spread: PositiveFloat
    low: FiniteFloat | None
    high: FiniteFloat | None
    blanks: list[Text]
    histogram: HistogramSchema

    def __post_init__(self) -> None:
        check_field(self.low is None or self.high is None or self.low <= self.high, "low")
        check_field(len(self.histogram.counts) == len(self.histogram.cuts) + 1, "histogram")

    def to_feature(self) -> NumericFeature:
        return NumericFeature(
            name=self.name,
            kind=self.kind,
            log_unit=self.log_unit,
            center=self.center,
            scale=self.spread,
            low=self.low,
            high=self.high,
        )


class CategoricalColumnSchema(Struct):
    name: Text
    levels: Annotated[tuple[Text, ...], Meta(max_length=_MAX_LEVEL_COUNT)]
    pooled: bool
    weight: Annotated[float, Meta(ge=-MAX_SCALED_VALUE, le=MAX_SCALED_VALUE)]
    blanks: list[Text]
    histogram: HistogramSchema

    def __post_init__(self) -> None:
        check_field(self.levels or self.pooled, "levels")
        check_field(len(set(self.levels)) == len(self.levels), "levels")
        check_field(len(self.histogram.counts) == len(self.levels) + 1, "histogram")

    def to_feature(self) -> CategoricalFeature:
        return CategoricalFeature(name=self.name, levels=self.levels, pooled=self.pooled, weight=self.weight)


class TabularSchema(FeatureSpaceSchema, kw_only=True):
    """The kinds "columns" and "directions". msgspec places these keyword-only fields after those of a subclass."""

    scale: Scale
    numbers: list[NumericColumnSchema]
    categories: list[CategoricalColumnSchema]

    def __post_init__(self) -> None:
        names = [column.name for column in self.columns]
        check_field(0 < len(names) == len(set(names)), "inputs")
        check_field(sorted(names) == sorted(self.inputs), "inputs")

    @property
    def columns(self) -> list[NumericColumnSchema | CategoricalColumnSchema]:
        return [*self.numbers, *self.categories]

    @classmethod
    def from_preprocessor(
        cls, state: PreprocessorState, histograms: dict[str, ReferenceHistogram], **subclass_fields: Any
    ) -> Self:
        def create_histogram(name: str) -> HistogramSchema:
            histogram = histograms[name]
            return HistogramSchema(blank=histogram.missing_count, cuts=histogram.cuts, counts=histogram.counts)

        numbers = [
            NumericColumnSchema(
                name=feature.name,
                kind=feature.kind,
                log_unit=feature.log_unit,
                center=feature.center,
                spread=feature.scale,
                low=feature.low,
                high=feature.high,
                blanks=state.missing_values.get(feature.name, []),
                histogram=create_histogram(feature.name),
            )
            for feature in state.numeric_features
        ]
        categories = [
            CategoricalColumnSchema(
                name=feature.name,
                levels=feature.levels,
                pooled=feature.pooled,
                weight=feature.weight,
                blanks=state.missing_values.get(feature.name, []),
                histogram=create_histogram(feature.name),
            )
            for feature in state.categorical_features
        ]
        return cls(
            inputs=state.input_names,
            scale=state.scale,  # type: ignore[arg-type]
            numbers=numbers,
            categories=categories,
            **subclass_fields,
        )

    def to_preprocessor(self) -> PreprocessorState:
        return PreprocessorState(
            scale=self.scale,
            input_names=self.inputs,
            numeric_features=tuple(column.to_feature() for column in self.numbers),
            categorical_features=tuple(column.to_feature() for column in self.categories),
            missing_values={column.name: column.blanks for column in self.columns if column.blanks},
        )

    def to_histograms(self) -> dict[str, ReferenceHistogram]:
        return {
            column.name: ReferenceHistogram(
                missing_count=column.histogram.blank, counts=column.histogram.counts, cuts=column.histogram.cuts
            )
            for column in self.columns
        }


class GeographicSchema(TabularSchema):
    """The kind "places": an unscaled latitude and longitude."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_field(self.scale == "none", "scale")
        check_field(len(self.inputs) == 2, "inputs")
        unscaled_features = [NumericFeature(name=name) for name in self.inputs]
        check_field([column.to_feature() for column in self.numbers] == unscaled_features, "numbers")


class ImageSchema(TabularSchema):
    """The kind "images": one numeric column per pixel and channel."""

    shape: Annotated[tuple[Count, ...], Meta(min_length=2, max_length=3)]

    def __post_init__(self) -> None:
        super().__post_init__()
        check_field(math.prod(self.shape) == len(self.numbers) and not self.categories, "shape")


class VectorSchema(FeatureSpaceSchema):
    """The kinds "vectors" and "unit vectors": one column of vectors, or one numeric column per component."""

    mean: Annotated[list[FiniteFloat], Meta(min_length=1)]
    radius: FiniteFloat
    counts: tuple[Count, ...]

    def __post_init__(self) -> None:
        check_field(len(self.inputs) == len(set(self.inputs)) and len(self.inputs) in (1, len(self.mean)), "inputs")
        check_field(len(self.counts) == len(self.mean) + 2 and max(self.counts) == self.counts[-1], "counts")


class DocumentSchema(FeatureSpaceSchema):
    """The kind "documents"."""

    blanks: tuple[Text, ...]
    text: TextVectorizerSchema

    def __post_init__(self) -> None:
        check_field(len(self.inputs) == 1, "inputs")
