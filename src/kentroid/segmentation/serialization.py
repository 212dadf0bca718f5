"""The JSON model format. Every release must load the models of earlier releases, and predict the same with them.

The field names of the schemas, here and in `inputs.schemas`, are the JSON keys. Unknown keys are ignored. Any addition
that changes a label or a distance requires a new `MODEL_VERSION`. Format 3 added `formats`, `size_min`,
`size_max` and the kinds of vectors.
"""

import json
import os
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from kentroid.core.errors import InputError
from kentroid.core.settings import SizeConstraints
from kentroid.core.types import FloatArray, PathLike
from kentroid.preprocessing.encoder import MAX_SCALED_VALUE
from kentroid.segmentation.inputs.base import FeatureSpace
from kentroid.segmentation.inputs.registry import INPUT_KINDS
from kentroid.segmentation.inputs.schemas import Count, FiniteFloat, Text, check_field
from kentroid.segmentation.inputs.vectors import VectorSpace
from kentroid.segmentation.migration import migrate_format_2
from kentroid.segmentation.model import Model
from kentroid.segmentation.saved_file import MODEL_FORMAT, PALETTE_FORMAT, create_corruption_error, read_saved_file
from kentroid.table.columns import ColumnFormat, ColumnKind, PercentScale

MODEL_VERSION = 3
_MIN_MODEL_VERSION = 2


class _VersionSchema(msgspec.Struct):
    """The keys that every version of the format has."""

    format: str
    version: Count


class _HeaderSchema(_VersionSchema):
    kind: str
    scale: str
    metric: str
    weighted: bool


class _ClusterSchema(msgspec.Struct):
    name: Text
    rows: Count
    center: list[FiniteFloat]


class _FormatSchema(msgspec.Struct, omit_defaults=True):
    """The fields of `ColumnFormat`."""

    kind: ColumnKind
    decimal: Literal[".", ","] | None = None
    date_order: Literal["dmy", "mdy"] | None = None
    percent_scale: PercentScale | None = None
    has_unparsable_cells: bool = False
    is_na_level: bool = False


class _FitSchema(msgspec.Struct, kw_only=True):
    formats: dict[str, _FormatSchema]
    size_min: Count | None = None
    size_max: Annotated[int, msgspec.Meta(ge=1, lt=2**53)] | None = None
    whitening: list[list[FiniteFloat]] | None = None
    clusters: Annotated[list[_ClusterSchema], msgspec.Meta(min_length=1)]


def serialize_model(model: Model) -> bytes:
    """Return one JSON object with the keys of the header, of the feature space, and of the fit."""
    feature_space = model.feature_space
    header = _HeaderSchema(
        format=MODEL_FORMAT,
        version=MODEL_VERSION,
        kind=feature_space.kind,
        scale=feature_space.scale,
        metric=model.metric,
        weighted=model.is_weighted,
    )
    fit = _FitSchema(
        formats={name: _FormatSchema(**asdict(column_format)) for name, column_format in model.input_formats.items()},
        size_min=model.size_constraints.size_min,
        size_max=model.size_constraints.size_max,
        whitening=None if model.whitening is None else model.whitening.tolist(),
        clusters=[
            _ClusterSchema(name=name, rows=size, center=center)
            for name, size, center in zip(model.names, model.sizes, model.encoded_centers.tolist(), strict=True)
        ],
    )
    content: dict[str, Any] = {}
    for section in (header, feature_space.to_schema(), fit):
        content |= msgspec.to_builtins(section, enc_hook=np.generic.item)
    return json.dumps(content, indent=1, allow_nan=False).encode() + b"\n"


def load_model(path: PathLike) -> Model:
    name = os.fspath(path)
    content = read_saved_file(path)
    if content["format"] == PALETTE_FORMAT:
        raise InputError(f"{name} is a palette. Apply it to an image with `kentroid predict`.")
    return deserialize_model(content, name)


def deserialize_model(content: dict[str, Any], file_name: str) -> Model:
    """Validate the result of `read_saved_file` and convert it to a model."""
    try:
        version = msgspec.convert(content, _VersionSchema).version
        if version > MODEL_VERSION:
            raise InputError(
                f"{file_name} is a model of format {version}, and this version of kentroid reads up to format "
                f"{MODEL_VERSION}. Upgrade kentroid to open it."
            )
        check_field(version >= _MIN_MODEL_VERSION, "version")
        return _convert_model(content, Path(file_name).expanduser().absolute())
    except (msgspec.ValidationError, UnicodeError) as error:  # A lone surrogate in a key raises UnicodeError.
        raise create_corruption_error(file_name, error) from error


def _convert_model(content: dict[str, Any], path: Path) -> Model:
    header = msgspec.convert(content, _HeaderSchema)
    check_field(header.kind in INPUT_KINDS, "kind")
    feature_space = INPUT_KINDS[header.kind].from_content(content)
    check_field(header.scale == feature_space.scale, "scale")
    if header.version == 2:
        check_field(not isinstance(feature_space, VectorSpace), "kind")
        content = migrate_format_2(content)
    fit = msgspec.convert(content, _FitSchema)
    check_field(fit.formats.keys() <= set(feature_space.input_names), "formats")
    whitening = None
    if header.metric != feature_space.geometry.name:
        check_field(header.metric == "mahalanobis" and not feature_space.geometry.is_spherical, "metric")
        whitening = _convert_whitening(fit.whitening or [], feature_space.feature_count)
    return Model(
        feature_space=feature_space,
        encoded_centers=_convert_centers(fit.clusters, feature_space),
        whitening=whitening,
        names=tuple(cluster.name for cluster in fit.clusters),
        sizes=tuple(cluster.rows for cluster in fit.clusters),
        is_weighted=header.weighted,
        input_formats={name: ColumnFormat(**msgspec.structs.asdict(schema)) for name, schema in fit.formats.items()},
        size_constraints=SizeConstraints(size_min=fit.size_min, size_max=fit.size_max),
        path=path,
    )


def _convert_whitening(rows: list[list[float]], feature_count: int) -> FloatArray:
    """The matrix must be symmetric and positive definite."""
    check_field(len(rows) == feature_count and all(len(row) == feature_count for row in rows), "whitening")
    whitening = np.array(rows, np.float64)
    check_field(np.allclose(whitening, whitening.T, rtol=0, atol=1e-9 * abs(whitening).max()), "whitening")
    check_field(np.linalg.eigvalsh(whitening)[0] > 0, "whitening")
    return whitening


def _convert_centers(clusters: list[_ClusterSchema], feature_space: FeatureSpace) -> FloatArray:
    check_field(all(len(cluster.center) == feature_space.feature_count for cluster in clusters), "center")
    centers = np.array([cluster.center for cluster in clusters], np.float64)
    if feature_space.geometry.is_spherical:
        check_field(np.allclose(np.hypot.reduce(centers, axis=1), 1, rtol=0, atol=1e-4), "center")
    if feature_space.scale != "none":
        check_field(abs(centers).max() <= 2 * MAX_SCALED_VALUE, "center")
    return centers
