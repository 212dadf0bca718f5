import itertools

import pytest

from kentroid import InputError
from kentroid.model_selection.candidates import validate_candidates


def test_candidates_are_sorted_deduplicated_and_truncated_with_a_warning():
    assert validate_candidates([9, 3, 2, 3], row_count=5) == ([2, 3], ["There are only 5 rows, so k stops at 3."])


def test_unbounded_iterable_is_rejected():
    with pytest.raises(InputError, match="At most 1,000 values of `k`"):
        validate_candidates(itertools.count(1), row_count=10**6)
