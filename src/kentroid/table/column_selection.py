"""Selection of columns by name, glob or position."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase

from kentroid.core.errors import InputError
from kentroid.core.messages import Parameter
from kentroid.table.table import Table

_POSITION_PATTERN = re.compile(r"(?P<first>[0-9]{1,9})(?P<range>(?:-|\.\.)(?P<last>[0-9]{1,9})?)?")


def select_columns(table: Table, patterns: Sequence[str]) -> list[str]:
    """Return the column names that `patterns` select, in the requested order and without duplicates.

    A pattern is a comma-separated list of names, globs, one-based positions and ranges such as `2-5` or `2..5`. Names
    take precedence, so a name that contains a comma, a bracket or only digits needs no escaping.
    """
    name_index = _NameIndex(table.column_names)
    selected_names: list[str] = []
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        for term in name_index.split_pattern(pattern):
            selected_names += (
                name_index.find_name(term) or _select_by_position(table, term) or _select_by_glob(table, term)
            )
    return list(dict.fromkeys(selected_names))


def select_single_column(table: Table, pattern: str, parameter_name: str) -> str:
    """Return the one column name that `pattern`, the value of the parameter `parameter_name`, selects."""
    names = select_columns(table, pattern)
    if len(names) != 1:
        raise InputError(
            t"{Parameter(parameter_name)} takes one column, but {pattern!r} selects {len(names):,}. Give one name."
        )
    return names[0]


def match_columns(table: Table, names: Sequence[str]) -> dict[str, str]:
    """Apply `match_names` to the table's column names."""
    return match_names(table.column_names, names)


def match_names(column_names: Sequence[str], names: Sequence[str]) -> dict[str, str]:
    """Map `names` to `column_names`, which may differ in case, spacing and underscores.

    A name without a unique match is omitted.
    """
    exact_names = set(column_names)
    unmatched_names = _group_by_folded_name(exact_names.difference(names))
    candidates = {name: [name] if name in exact_names else unmatched_names.pop(_fold_name(name), []) for name in names}
    return {name: matches[0] for name, matches in candidates.items() if len(matches) == 1}


class _NameIndex:
    """Lookup of column names that tolerates the differences that `_fold_name` removes."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names_by_folded = _group_by_folded_name(names)
        self._max_token_count = 1 + max(name.count(",") for name in names)

    def find_name(self, term: str) -> list[str]:
        """Return a list of the exact or the only inexact match of `term`, or an empty list."""
        candidates = self._names_by_folded.get(_fold_name(term), [])
        if term in candidates:
            return [term]
        return candidates if len(candidates) == 1 else []

    def split_pattern(self, pattern: str) -> Iterator[str]:
        """Split `pattern` into non-empty terms at the commas that are not part of the longest matching name."""
        tokens = pattern.split(",")
        start = 0
        while start < len(tokens):
            for stop in range(min(len(tokens), start + self._max_token_count), start, -1):
                term = ",".join(tokens[start:stop]).strip()
                if self.find_name(term):
                    break
            if term:
                yield term
            start = stop


def _fold_name(name: str) -> str:
    """Remove differences in case, spacing, underscores and Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


def _group_by_folded_name(names: Iterable[str]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for name in names:
        groups.setdefault(_fold_name(name), []).append(name)
    return groups


def _select_by_position(table: Table, term: str) -> list[str]:
    match = _POSITION_PATTERN.fullmatch(term)
    if not match:
        return []
    column_count = len(table.columns)
    first = int(match["first"])
    last = int(match["last"] or column_count) if match["range"] else first
    if not 1 <= first <= last <= column_count:
        raise InputError(
            f"{table.name} has no column {term!r}. "
            f"Give a name, or a position or ascending range from 1 to {column_count:,}."
        )
    return [column.name for column in table.columns[first - 1 : last]]


def _select_by_glob(table: Table, term: str) -> list[str]:
    if set(term) & set("*?["):
        names = [name for name in table.column_names if fnmatchcase(name, term)]
        names = names or [name for name in table.column_names if fnmatchcase(name.casefold(), term.casefold())]
        if names:
            return names
    raise table.create_unknown_column_error(term)
