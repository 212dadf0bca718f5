"""The options that select and scale columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np

from kentroid.core.geometry import MetricName
from kentroid.core.settings import check_choice

Scale = Literal["auto", "standard", "minmax", "none"]
type ColumnPatterns = str | Sequence[str] | None


@dataclass(frozen=True, slots=True)
class PreprocessingOptions:
    """Each field is the parameter of `kentroid.segment` with the same name."""

    columns: ColumnPatterns = None
    ignore: ColumnPatterns = None
    scale: str = "auto"
    categorical: ColumnPatterns = None
    missing: Any = None  # A value or a list of values. Any of them, including "none", disables sentinel detection.
    label: str | None = None
    describe: ColumnPatterns = None
    weights: str | None = None
    metric: str | None = None
    geo: ColumnPatterns = None
    text: str | None = None
    embed: str | None = None

    def __post_init__(self) -> None:
        check_choice("scale", self.scale, get_args(Scale))
        if self.metric is not None:
            check_choice("metric", self.metric, get_args(MetricName))

    @property
    def missing_values(self) -> list[str]:
        """The values of `missing` as strings, without "none"."""
        values = [] if self.missing is None else np.atleast_1d(self.missing).tolist()
        return [str(value) for value in values if value != "none"]
