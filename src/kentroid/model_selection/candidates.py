"""Validation of the candidate values of k."""

from collections.abc import Iterable
from itertools import islice

from kentroid.core.errors import InputError
from kentroid.core.messages import Parameter
from kentroid.core.settings import check_integer

MAX_CANDIDATE_COUNT = 1000


def validate_candidates(candidates: Iterable[int] | None, row_count: int) -> tuple[list[int] | None, list[str]]:
    """Return the sorted, distinct candidates up to `row_count` (None if there are no candidates), and any warnings."""
    if candidates is None:
        return None, []
    if not isinstance(candidates, Iterable):
        raise InputError(
            Parameter("k"), f" must be an iterable of cluster counts, such as range(1, 11), not {candidates!r}."
        )
    requested = list(islice(candidates, MAX_CANDIDATE_COUNT + 1))
    for k in requested:
        check_integer("k", k)
    feasible = sorted({int(k) for k in requested if k <= row_count})
    if not feasible:
        raise InputError(
            "No value of ", Parameter("k"), f" is possible with {row_count:,} rows. Use a range within 1..{row_count}."
        )
    if len(feasible) > MAX_CANDIDATE_COUNT:
        raise InputError(
            f"At most {MAX_CANDIDATE_COUNT:,} values of ",
            Parameter("k"),
            " can be compared. Use a narrower range or a larger step.",
        )
    if max(requested) > row_count:
        return feasible, [f"There are only {row_count:,} rows, so k stops at {feasible[-1]:,}."]
    return feasible, []
