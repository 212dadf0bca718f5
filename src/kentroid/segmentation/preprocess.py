"""From a table and its options to the feature matrix that is clustered."""

from dataclasses import replace
from functools import partial

import numpy as np

from kentroid.core.errors import InputError
from kentroid.core.formatting import format_count, format_list
from kentroid.core.messages import Parameter
from kentroid.core.types import FloatArray
from kentroid.preprocessing.column_roles import INPUT_ROLES, RESERVED_ROLES, ColumnRoles, find_prose_columns
from kentroid.preprocessing.options import PreprocessingOptions
from kentroid.segmentation.explain.description import Decision
from kentroid.segmentation.inputs.base import FeatureSpace, PreparationRequest, PreparedData
from kentroid.segmentation.inputs.detection import DetectedInput, detect_input_kind
from kentroid.segmentation.inputs.registry import INPUT_KINDS
from kentroid.table.batch import Batch, WeightFunction
from kentroid.table.strings import quote_cell
from kentroid.table.table import Table


def prepare_table(table: Table, options: PreprocessingOptions) -> PreparedData:
    """Detect the input kind of `table` and preprocess it."""
    return prepare_input(detect_input_kind(table, options))


def prepare_input(detected_input: DetectedInput) -> PreparedData:
    """Preprocess a table whose kind is known, with the weights of its weight column, if it has one."""
    return prepare_weighted_input(detected_input, read_row_weights(detected_input.column_roles))


def prepare_weighted_input(
    detected_input: DetectedInput,
    weights: WeightFunction,
    reference_space: FeatureSpace | None = None,
    k: int | None = None,
) -> PreparedData:
    """Preprocess the rows of positive weight. The other arguments are those of `PreparationRequest`."""
    column_roles = detected_input.column_roles
    table = column_roles.table
    _check_has_inputs(column_roles)
    request = PreparationRequest(
        column_roles=column_roles, options=detected_input.options, weights=weights, reference_space=reference_space, k=k
    )
    prepared = INPUT_KINDS[detected_input.kind].prepare_data(request)

    matrix = prepared.matrix
    if not matrix.usable_count and weights is None:
        raise InputError(f"{table.name} has only rows {prepared.feature_space.unassigned_reason}. Check its inputs.")
    if not matrix.usable_count:
        raise InputError(
            t"No row of {table.name} has both a positive weight and an input value. Check {Parameter('weights')}."
        )

    decisions = _list_exclusion_decisions(column_roles) + _list_sentinel_decisions(column_roles) + prepared.decisions
    if table.is_large and len(matrix.values) < matrix.usable_count:
        text = f"k, the initialization and any metric are fitted on {len(matrix.values):,} rows, and the centers on all"
        decisions.append(Decision(topic="Sampled", text=text))
    return replace(prepared, decisions=decisions)


def _check_has_inputs(column_roles: ColumnRoles) -> None:
    if column_roles.get_columns(*INPUT_ROLES):
        return
    table = column_roles.table
    reasons = [f"{name} ({role})" for name, role in column_roles.roles.items() if role != "not chosen"]
    raise InputError(
        t"{table.name} has {format_count(table.row_count, 'row')} and no column to cluster by: "
        t"{format_list(reasons, 8) or 'all ignored'}. Name numeric or categorical columns with {Parameter('columns')}, "
        t"or a column of documents with {Parameter('text')}; `kentroid inspect` shows how each column is read."
    )


def read_row_weights(column_roles: ColumnRoles) -> WeightFunction:
    """Validate the weight column and return a function that reads it, or None if there is no such column."""
    if not (names := column_roles.get_columns("weights")):
        return None
    name = names[0]
    table = column_roles.table
    if table.get_column(name).kind in ("text", "date"):
        raise table.create_kind_error(name, "weights")
    invalid_rows, positive_rows = table.find_rows_for_each(partial(_mask_invalid_and_positive, name), [name])
    if invalid_rows.row_count:
        row_index = invalid_rows.row_indices[0]
        cell = table.read_cells_at([row_index], [name]).item()
        raise InputError(
            f"The weight in {table.format_row_location(row_index)} is "
            f"{'missing' if cell is None else quote_cell(cell)}. Every value of {name!r} must be a number of at least "
            "0; a row of weight 0 is labeled but does not affect the fit."
        )
    if not positive_rows.row_count:
        raise InputError(
            t"Every weight in {name!r} is 0. Give some rows a positive weight, or omit {Parameter('weights')}."
        )
    read_weights = partial(_read_weights, name)
    # Caching the weights of a large table would take memory for every row.
    return read_weights if table.is_large else table.cache_per_batch(read_weights)


def _read_weights(name: str, batch: Batch) -> FloatArray:
    return np.array(batch.get_floats(name))


def _mask_invalid_and_positive(name: str, batch: Batch) -> list[np.ndarray]:
    weights = batch.get_floats(name)
    return [np.isnan(weights) | (weights < 0), weights > 0]


def _list_exclusion_decisions(column_roles: ColumnRoles) -> list[Decision]:
    """Return one decision for each reason for which columns were excluded automatically."""
    decisions = []
    for role in dict.fromkeys(column_roles.roles.values()):
        if role in INPUT_ROLES or role in RESERVED_ROLES:
            continue
        names = column_roles.get_columns(role)
        has_prose = find_prose_columns(column_roles.table, dict.fromkeys(names, role))
        decisions.append(
            Decision(
                topic="Left out",
                text=f"{format_list(names)} ({role})",
                columns=tuple(names),
                option="--text" if has_prose else "--columns",
            )
        )
    return decisions


def _list_sentinel_decisions(column_roles: ColumnRoles) -> list[Decision]:
    """Return one decision for each set of missing-value codes that was detected."""
    names_by_sentinels: dict[str, list[str]] = {}
    for name, sentinels in column_roles.sentinels.items():
        names_by_sentinels.setdefault(" and ".join(sentinels), []).append(name)
    return [
        Decision(
            topic="Missing",
            text=f"{sentinels} is read as missing in {format_list(names)}",
            columns=tuple(names),
            option="--missing none",
        )
        for sentinels, names in names_by_sentinels.items()
    ]
