"""`SegmentOptions`: the parameters of a segmentation, validated before any data is read."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from typing import Any

import numpy as np

from kentroid.backends.dispatch import open_dataset
from kentroid.core.errors import InputError
from kentroid.core.formatting import format_count
from kentroid.core.messages import Parameter
from kentroid.core.settings import FitSettings, SizeConstraints, check_integer
from kentroid.core.types import PathLike
from kentroid.io.options import ReadOptions
from kentroid.preprocessing.options import ColumnPatterns, PreprocessingOptions
from kentroid.segmentation.model import Model
from kentroid.table.columns import ColumnFormat
lazy from kentroid.segmentation.serialization import load_model


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class SegmentOptions:
    """The parameters of `kentroid.segment` that determine its result, which are documented there.

    They keep the caller's values, so that a report can reproduce the call, except that `k` is normalized to "auto", an
    integer or a list. Construction validates everything that does not depend on the data, and loads `from_model`.
    """

    k: Any = "auto"
    columns: ColumnPatterns = None
    ignore: ColumnPatterns = None
    scale: str = "auto"
    categorical: ColumnPatterns = None
    missing: Any = None
    geo: ColumnPatterns = None
    text: str | None = None
    embed: str | None = None
    label: str | None = None
    test_size: float | None = None
    describe: ColumnPatterns = None
    weights: str | None = None
    names: str | Sequence[str] | None = None
    rules: bool = False
    metric: str | None = None
    init: str = "k-means++"
    n_init: Any = "auto"
    search: str = "auto"
    size_min: int | None = None
    size_max: int | None = None
    device: str | None = None
    seed: Any = 0
    from_model: Model | PathLike | None = None
    sheet: str | int | None = None
    encoding: str | None = None
    separator: str | None = None
    decimal: str | None = None
    header: bool | None = None
    date_order: str | None = None
    keep_totals: bool = False

    # These are derived from the parameters above.
    preprocessing: PreprocessingOptions = field(init=False, repr=False)
    read_options: ReadOptions = field(init=False, repr=False)
    cluster_names: list[str] = field(init=False, repr=False)  # empty if names are generated
    requested_k: int | list[int] | None = field(init=False, repr=False)  # a value, candidates, or None for any
    fit_settings: FitSettings = field(init=False, repr=False)  # `n_clusters` is 1 unless `requested_k` is an integer
    size_constraints: SizeConstraints | None = field(init=False, repr=False)
    previous_model: Model | None = field(init=False, repr=False)

    def __post_init__(self) -> None:
        def set_field(name: str, value: object) -> None:
            object.__setattr__(self, name, value)

        set_field("preprocessing", self._create_option_group(PreprocessingOptions))
        set_field("read_options", self._create_option_group(ReadOptions))
        set_field("cluster_names", _parse_cluster_names(self.names))
        set_field("k", _normalize_k(self.k))
        set_field("requested_k", self._get_requested_k())
        set_field("fit_settings", self._create_fit_settings())
        self._check_test_size()
        set_field("previous_model", _resolve_model(self.from_model))
        set_field("size_constraints", self._create_size_constraints())
        _check_seed(self.seed)
        _check_device(self.device)

    @property
    def input_formats(self) -> dict[str, ColumnFormat]:
        """The parsing hints for reading the table, which are those of the previous model."""
        return self.previous_model.input_formats if self.previous_model else {}

    @property
    def inherits_size_constraints(self) -> bool:
        return self.size_constraints is not None and self.size_min is None and self.size_max is None

    def get_arguments(self) -> dict[str, Any]:
        """Return the keyword arguments of `kentroid.segment` that give these options."""
        return {name: getattr(self, name) for name in DEFAULT_ARGUMENTS}

    def check_name_count(self, k: int) -> None:
        if self.cluster_names and len(self.cluster_names) != k:
            raise InputError(
                t"{Parameter('names')} has {format_count(len(self.cluster_names), 'name')} for "
                t"{format_count(k, 'cluster')}. Provide one name per cluster."
            )

    def _create_option_group[Group: (PreprocessingOptions, ReadOptions)](self, group_type: type[Group]) -> Group:
        return group_type(**{option.name: getattr(self, option.name) for option in fields(group_type)})

    def _get_requested_k(self) -> int | list[int] | None:
        if self.k != "auto":
            return self.k
        return len(self.cluster_names) if self.cluster_names and self.from_model is None else None

    def _create_fit_settings(self) -> FitSettings:
        n_clusters = self.requested_k if isinstance(self.requested_k, int) else 1
        return FitSettings(n_clusters, init=self.init, n_init=self.n_init, search=self.search)

    def _check_test_size(self) -> None:
        test_size = self.test_size
        if test_size is None:
            return
        if not (isinstance(test_size, Real) and 0 < float(test_size) < 1):
            raise InputError(
                t"{Parameter('test_size')} must be a fraction between 0 and 1, such as 0.25, not {test_size!r}."
            )
        if self.label is None:
            raise InputError(
                t"{Parameter('test_size')} requires known classes. Name their column with {Parameter('label')}."
            )

    def _create_size_constraints(self) -> SizeConstraints | None:
        """Either bound replaces both bounds of the previous model. A `size_min` of 0 alone constrains nothing."""
        constraints = SizeConstraints(size_min=self.size_min, size_max=self.size_max)
        if self.previous_model and not constraints.is_active:
            constraints = self.previous_model.size_constraints
        if constraints.size_min in (None, 0) and constraints.size_max is None:
            return None
        if self.test_size is not None:
            raise InputError(
                t"Size constraints apply to the fitted rows, and the rows that {Parameter('test_size')} holds out "
                t"would violate them. Omit one of the two."
            )
        if self.device == "cuda":
            raise InputError(t"Size constraints are solved on the CPU. Omit {Parameter('device', 'cuda')}.")
        return constraints


DEFAULT_ARGUMENTS: dict[str, Any] = {option.name: option.default for option in fields(SegmentOptions) if option.init}


def _normalize_k(k: Any) -> int | list[int] | str:
    if isinstance(k, Integral):
        check_integer("k", k)
        return int(k)
    if k is None or (isinstance(k, str) and k == "auto"):
        return "auto"
    if isinstance(k, str) or not isinstance(k, Iterable):
        raise InputError(
            t"{Parameter('k')} must be an integer, 'auto', or candidate values such as range(2, 13), not {k!r}."
        )
    return list(k)


def _parse_cluster_names(names: str | Sequence[str] | None) -> list[str]:
    if names is None:
        return []
    cluster_names = [str(name).strip() for name in (names.split(",") if isinstance(names, str) else names)]
    if not all(cluster_names) or len(set(cluster_names)) < len(cluster_names):
        raise InputError(
            t"{Parameter('names')} contains an empty or duplicate name. "
            t"Provide a unique name for each cluster, separated by commas."
        )
    return cluster_names


def _check_seed(seed: Any) -> None:
    """Check an integer seed. `create_rng` checks the other types, but it advances a `RandomState`."""
    if isinstance(seed, Real):
        check_integer("seed", seed, minimum=0)


def _check_device(device: str | None) -> None:
    """Opening one row raises whatever the fit would: for an unknown device, a missing extra or a missing GPU."""
    if device is not None:
        with open_dataset(np.ones((1, 1)), device=device):
            pass


def _resolve_model(model: Model | PathLike | None) -> Model | None:
    return model if model is None or isinstance(model, Model) else load_model(model)
