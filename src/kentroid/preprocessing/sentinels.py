"""Detection of the numbers that mean missing: sentinels such as -999, and the nonresponse codes of a survey."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from kentroid.core.types import FloatArray
from kentroid.preprocessing.column_names import is_price_name
from kentroid.statistics.distribution import Distribution

_NINES_PATTERN = r"-9|-?9{2,}(\.9+)?"
_SENTINEL_PATTERN = rf"{_NINES_PATTERN}|-1|-[0-9]+00"
_COMMON_SENTINELS = ("-99999", "-9999", "-999", "-99", "9999", "99999", "999999", "9999999")
_MAX_COMPANION_OFFSET = 3  # Surveys use 96, 97 and 98 together with 99.
_MAX_PRICE_RATIO = 100  # To the next largest value.
_MAX_TWO_DIGIT_RATIO = 10

_SURVEY_CODE_PATTERN = r"-[1-9]|[7-9]|-?(66|77|88|9[5-9]|666|777|888|99[5-9]|999[7-9])"
_MAX_SCALE_VALUE = 10
_MAX_SURVEY_DISTINCT_COUNT = 24
_MIN_SCALE_COLUMN_COUNT = 3


class _SentinelCandidate(NamedTuple):
    value: str
    is_conclusive: bool  # Whether this column alone shows that the value is a sentinel.


class _RatingScale(NamedTuple):
    """A column of the integers from 0 or 1 to `maximum`, and of `codes` that a gap separates from them."""

    maximum: int
    codes: list[int]


class DetectedSentinels(NamedTuple):
    """The values that mean missing, by column."""

    present: dict[str, list[str]]  # Those that occur. Columns without any are omitted.
    potential: dict[str, list[str]]  # Those that a model also treats as missing in later data.


def find_sentinels(distributions: Mapping[str, Distribution]) -> DetectedSentinels:
    """Return the sentinels and survey codes of each column.

    A sentinel is a repeated minimum or maximum that matches `_SENTINEL_PATTERN`, whose gap to the other values exceeds
    their range, and that is not a plausible price. With a smaller but distinct gap, the only negative value of a column
    is a sentinel if it consists of nines or is a sentinel in another column.
    """
    candidates = {name: _find_candidates(name, distribution) for name, distribution in distributions.items()}
    confirmed_values = {
        candidate.value
        for column_candidates in candidates.values()
        for candidate in column_candidates
        if candidate.is_conclusive
    }
    survey_codes = _find_survey_codes(distributions)
    present = {}
    potential = {}
    for name, distribution in distributions.items():
        codes = survey_codes.get(name, [])
        sentinels = {candidate.value for candidate in candidates[name]} & confirmed_values
        sentinels |= {code for code in codes if float(code) in distribution.values}
        other_values = distribution.values
        if sentinels:
            present[name] = sorted(sentinels, key=float)
            other_values = other_values[~np.isin(other_values, list(map(float, sentinels)))]
        if len(other_values):
            potential[name] = codes + _list_distant_sentinels(name, other_values, sorted(confirmed_values))
    return DetectedSentinels(present=present, potential=potential)


def _list_distant_sentinels(name: str, values: FloatArray, detected_values: Sequence[str]) -> list[str]:
    """Return the common sentinels and `detected_values` that are too far from `values` to be measurements."""
    minimum = float(values[0])
    maximum = float(values[-1])
    return [
        text
        for text in dict.fromkeys([*_COMMON_SENTINELS, *detected_values])
        if max(minimum - float(text), float(text) - maximum) > maximum - minimum
        and not _is_plausible_value(name, float(text), values)
    ]


@np.errstate(over="ignore")  # A gap that overflows to infinity still compares correctly.
def _find_candidates(name: str, distribution: Distribution) -> list[_SentinelCandidate]:
    if distribution.distinct_count <= 2:
        return []
    values = distribution.values
    end_counts = {0: 1, -1: _count_top_codes(distribution)}  # The number of suspect values at each end.
    row_counts = {0: distribution.counts[0], -1: distribution.counts[-end_counts[-1] :].sum()}
    extremes = {index: f"{values[index]:.15g}" for index in (0, -1) if row_counts[index] >= 2}
    extremes = {index: text for index, text in extremes.items() if re.fullmatch(_SENTINEL_PATTERN, text)}
    candidates = []
    for index, text in extremes.items():
        other_values = values[1:] if index == 0 else values[: -end_counts[-1]]
        if len(extremes) == 2 and len(values) - end_counts[-1] > 2:
            other_values = values[1 : -end_counts[-1]]
        if _is_plausible_value(name, values[index], other_values):
            continue
        suspect_values = values[:1] if index == 0 else values[-end_counts[-1] :]
        gap = abs(other_values[index] - suspect_values[0])
        if gap > other_values[-1] - other_values[0] and gap > 2 * np.diff(other_values).max():
            candidates += [_SentinelCandidate(f"{value:.15g}", is_conclusive=True) for value in suspect_values]
        elif values[index] < 0 <= other_values[0] and gap > 20 * np.median(np.diff(other_values[:20])):
            candidates.append(_SentinelCandidate(text, is_conclusive=bool(re.fullmatch(_NINES_PATTERN, text))))
    return candidates


def _count_top_codes(distribution: Distribution) -> int:
    """Return how many of the largest values are one family of codes, such as 998 and 999."""
    values = distribution.values
    if not distribution.is_integer or values[-1] < 99:
        return 1
    code_count = int(np.count_nonzero(values >= values[-1] - _MAX_COMPANION_OFFSET))
    return code_count if len(values) - code_count >= 2 else 1


def _is_plausible_value(name: str, value: float, other_values: FloatArray) -> bool:
    """Return whether a `value` of nines, such as 99 or 999.99, can be real although it is far above `other_values`."""
    largest_value = float(other_values[-1])
    if not 0 < largest_value < value < _MAX_PRICE_RATIO * largest_value:
        return False
    if is_price_name(name) or _has_price_endings(other_values):
        return True
    # 99 is an ordinary number, except above a scale of consecutive integers or much smaller values.
    is_scale = bool(np.median(np.diff(other_values)) == 1) if len(other_values) > 1 else False
    return value < 100 and value < _MAX_TWO_DIGIT_RATIO * largest_value and not is_scale


def _has_price_endings(values: FloatArray) -> bool:
    """Return whether most positive values end in 9, as 19, 4.99 and 1299 do."""
    positive_values = values[np.searchsorted(values, 0, side="right") :]
    texts = [f"{value:.15g}" for value in positive_values[-10:]]
    return 2 * sum(text.endswith("9") for text in texts) > len(texts)


def _find_survey_codes(distributions: Mapping[str, Distribution]) -> dict[str, list[str]]:
    """Return, for each column of a rating scale that several columns share, the codes outside that scale."""
    scales = {
        name: scale
        for name, distribution in distributions.items()
        if (scale := _split_rating_scale(distribution)) and not is_price_name(name)
    }
    names_by_maximum = defaultdict(list)
    for name, scale in scales.items():
        names_by_maximum[scale.maximum].append(name)

    codes_by_maximum = {}
    for maximum, names in names_by_maximum.items():
        if len(names) < _MIN_SCALE_COLUMN_COUNT:
            continue
        # A single digit can be a rare count, so it must recur across the columns.
        min_column_count = max(2, len(names) / 4)
        column_counts = Counter(code for name in names for code in scales[name].codes)
        digit_column_count = sum(any(0 < code < 10 for code in scales[name].codes) for name in names)
        codes = [code for code in column_counts if not 0 < code < 10 or digit_column_count >= min_column_count]
        codes_by_maximum[maximum] = [str(code) for code in sorted(codes)]
    # In some columns of a scale, no row has its largest value.
    return {
        name: codes_by_maximum.get(scale.maximum) or codes_by_maximum.get(scale.maximum + 1, [])
        for name, scale in scales.items()
    }


def _split_rating_scale(distribution: Distribution) -> _RatingScale | None:
    if not distribution.is_integer or distribution.distinct_count > _MAX_SURVEY_DISTINCT_COUNT:
        return None
    values = [int(value) for value in distribution.values]
    ratings = [value for value in values if value >= 0 and not re.fullmatch(_SURVEY_CODE_PATTERN, str(value))]
    if not ratings:
        return None
    maximum = ratings[-1]
    # Counts start at 0 and have a tail with holes, so the gap above them must be wider.
    max_step = 2 if ratings[0] == 0 else 1
    for value in values:
        if maximum < value <= maximum + max_step:
            maximum = value
    scale_values = [value for value in values if 0 <= value <= maximum]
    codes = [value for value in values if value not in scale_values]
    is_signed_scale = (-1 in values and 0 in values) or values[0] == -maximum
    is_dense = len(scale_values) >= max(2, maximum / 2)
    are_codes = all(re.fullmatch(_SURVEY_CODE_PATTERN, str(code)) for code in codes)
    if maximum > _MAX_SCALE_VALUE or is_signed_scale or not is_dense or not are_codes:
        return None
    return _RatingScale(maximum=maximum, codes=codes)
