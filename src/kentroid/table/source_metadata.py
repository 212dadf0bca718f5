"""What a typed source declares about its columns, beyond their cells."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class SourceMetadata:
    """The declarations of a Parquet file, a JSON file or a data frame. A text file has none.

    Attributes
    ----------
    typed_names : frozenset of str
        The columns whose type the source declares. Their strings stay strings on output.
    index_names : tuple of str
        The columns that are levels of a pandas or Dask index. They identify rows, and are not features by default.
    arrow_fields : mapping
        The `pyarrow.Field` of each column whose type Polars cannot represent, which Parquet output restores.
    pandas_columns : mapping
        The entry of each column in the pandas metadata of an Arrow schema, which Parquet output copies.
    """

    typed_names: frozenset[str] = frozenset()
    index_names: tuple[str, ...] = ()
    arrow_fields: Mapping[str, Any] = field(default_factory=dict)
    pandas_columns: Mapping[str, dict[str, Any]] = field(default_factory=dict)

    @classmethod
    def merge(cls, file_metadata: Iterable[Self]) -> Self:
        """Return the metadata of concatenated files: the types on which all agree, and the index of any of them."""
        items = list(file_metadata)
        return cls(
            typed_names=frozenset.intersection(*(item.typed_names for item in items)),
            index_names=tuple(dict.fromkeys(name for item in items for name in item.index_names)),
            arrow_fields=_intersect_mappings([item.arrow_fields for item in items]),
            pandas_columns=_intersect_mappings([item.pandas_columns for item in items]),
        )


def _intersect_mappings[Value](mappings: list[Mapping[str, Value]]) -> dict[str, Value]:
    first, *others = mappings
    return {key: value for key, value in first.items() if all(key in other and other[key] == value for other in others)}
