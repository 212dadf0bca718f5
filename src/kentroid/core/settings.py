"""The parameters of a fit, validated in one place for every interface."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any, Literal, Self, get_args

from kentroid.core.errors import InputError
from kentroid.core.messages import Parameter
from kentroid.core.types import FloatArray

InitName = Literal["k-means++", "random", "random-partition", "random-location"]
SearchName = Literal["auto", "none", "thorough"]
_INIT_NAMES = get_args(InitName)
_SEARCH_NAMES = get_args(SearchName)


def check_integer(name: str, value: Any, minimum: int = 1) -> None:
    """Raise `InputError` unless the parameter `name` is an integer (not a bool) of at least `minimum`."""
    if isinstance(value, bool) or not isinstance(value, int | Integral) or int(value) < minimum:
        raise InputError(Parameter(name), f" must be an integer of at least {minimum}, not {value!r}.")


def check_non_negative(name: str, value: Any) -> None:
    """Raise `InputError` unless the parameter `name` is a finite, non-negative number."""
    if not isinstance(value, float | Real) or not 0 <= float(value) < math.inf:
        raise InputError(Parameter(name), f" must be a finite number of at least 0, not {value!r}.")


def check_choice(name: str, value: Any, choices: Collection[str]) -> None:
    """Raise `InputError` unless the parameter `name` is one of `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise InputError(Parameter(name), f" must be one of {', '.join(map(repr, choices))}, not {value!r}.")


@dataclass(frozen=True, slots=True, eq=False)
class FitSettings:
    """The parameters of `KMeans` that the engine uses. An array or callable `init` gives embedded centers."""

    n_clusters: int
    init: str | FloatArray | Callable[[], FloatArray] = "k-means++"
    n_init: int | Literal["auto"] = "auto"
    max_iter: int = 300
    tol: float = 1e-4
    search: str = "auto"

    def __post_init__(self) -> None:
        check_integer("n_clusters", self.n_clusters)
        check_integer("max_iter", self.max_iter)
        if self.n_init != "auto":
            check_integer("n_init", self.n_init)
        if isinstance(self.init, str):
            check_choice("init", self.init, _INIT_NAMES)
        check_choice("search", self.search, _SEARCH_NAMES)
        check_non_negative("tol", self.tol)

    @property
    def uses_search(self) -> bool:
        """Whether the fit runs a local search. With explicit initial centers, only `search="thorough"` does."""
        return self.search == "thorough" or (self.search == "auto" and isinstance(self.init, str))

    @property
    def initialization_count(self) -> int:
        """The effective value of `n_init`."""
        if not isinstance(self.init, str) and not callable(self.init):
            return 1
        if self.n_init == "auto":
            return 1 if self.init == "k-means++" else 10
        return self.n_init

    def with_initial_centers(self, centers: FloatArray) -> Self:
        """Return settings that run Lloyd's algorithm from `centers`, without a local search."""
        return replace(self, init=centers, search="none")


@dataclass(frozen=True, slots=True)
class SizeConstraints:
    """The minimum and maximum number of rows in each cluster; None means unbounded.

    Feasibility depends on the row count and on k, so `engine.constrained.check_size_constraints` validates them.
    """

    size_min: int | None = None
    size_max: int | None = None

    @property
    def is_active(self) -> bool:
        return self.size_min is not None or self.size_max is not None


@dataclass(frozen=True, slots=True)
class MiniBatchSettings:
    """The parameters of `MiniBatchKMeans` that `FitSettings` lacks."""

    batch_size: int
    init_size: int | None
    max_no_improvement: int | None
    reassignment_ratio: float

    def __post_init__(self) -> None:
        check_integer("batch_size", self.batch_size)
        check_non_negative("reassignment_ratio", self.reassignment_ratio)
        if self.init_size is not None:
            check_integer("init_size", self.init_size)
        if self.max_no_improvement is not None:
            check_integer("max_no_improvement", self.max_no_improvement, minimum=0)
