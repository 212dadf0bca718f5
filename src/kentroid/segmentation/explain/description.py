"""The records that describe the clusters and the preprocessing, for every input kind."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from kentroid.core.types import FloatArray
from kentroid.preprocessing.outliers import Outlier
from kentroid.segmentation.explain.distinguishing_features import DistinguishingFeature
from kentroid.segmentation.explain.profile import ColumnSummary


@dataclass(frozen=True, slots=True, kw_only=True)
class Decision:
    """A choice that was made automatically, such as a transformation of some columns.

    Attributes
    ----------
    topic : str
        A heading, such as "Scaled" or "Missing".
    text : str
        What was done.
    columns : tuple of str
        The affected columns.
    option : str
        The command-line option that overrides the choice, or "" if there is none.
    """

    topic: str
    text: str
    columns: tuple[str, ...] = ()
    option: str = ""

    def __str__(self) -> str:
        hint = f"  {format_option_hint(self.option)}" if self.option else ""
        return f"{self.topic}: {self.text}{hint}"


def format_option_hint(option: str) -> str:
    """Return a reference to the `option` that changes a decision, which cannot be read as the setting in use."""
    return f"[override: {option}]"


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class ClusterDescription:
    """The values that describe each cluster. Renderers show the fields that the input kind has filled."""

    names: list[str]
    heading: str  # shown above `phrases`
    phrases: list[list[str]]  # for each cluster, the most distinctive first
    traits: list[list[DistinguishingFeature]]
    input_summaries: list[ColumnSummary] = field(default_factory=list)  # the centers, in the original units
    has_comparable_means: bool = False  # whether a table of `input_summaries` is informative
    trait_summaries: list[ColumnSummary] = field(default_factory=list)  # the source of the values in `traits`
    trait_unit: str = ""  # the unit of `trait_summaries`, if it is not the original one
    extra_fields: dict[str, list[Any]] = field(default_factory=dict)  # additional JSON keys, with a value per cluster
    outliers: list[Outlier] = field(default_factory=list)
    get_documents: Callable[[list[int]], list[str]] | None = None  # maps row indices to their text
    center_images: FloatArray | None = None  # shape (k, height, width, 3), from 0 to 1

    @property
    def comparable_means(self) -> list[ColumnSummary]:
        return self.input_summaries if self.has_comparable_means else []
