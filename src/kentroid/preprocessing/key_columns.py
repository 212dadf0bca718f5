"""Detection of the columns that were assigned rather than measured: keys, indexes, dates and previous results."""

import re
from collections.abc import Mapping, Sequence
from functools import partial

from kentroid.preprocessing.column_names import normalize_column_name
from kentroid.statistics.distribution import Distribution
from kentroid.statistics.value_counts import MAX_CATEGORY_COUNT
from kentroid.table.batch import Batch
from kentroid.table.number_parsing import NUMERIC_CODE_PATTERN
from kentroid.table.table import Table

# These patterns match the output of `normalize_column_name`.
_IDENTIFIER_NAME_PATTERN = r"^id\b|\b(id|uuid|guid|ssn|isbn|sku|zip|zipcode|postcode|(zip|post|postal) code|rownames)$"
_KEY_SUFFIX_PATTERN = r"\b(number|no|nr|num|nbr|key|code|row|serial|phone)$"
_POSSIBLE_IDENTIFIER_NAME_PATTERN = rf"{_KEY_SUFFIX_PATTERN}|^index$|^[a-z]{{3,}}id$"
_ENTITY_PATTERN = (
    r"\b(invoice|order|account|acct|customer|cust|client|member|user|employee|emp|patient|student|ticket|transaction"
    r"|txn|receipt|policy|claim|contract|booking|reservation|shipment|tracking|case|loan|card|serial|batch|lot|part"
    r"|item|product|stock|store|branch|vendor|supplier|document|record|reference|ref|po|registration|roll|bill)"
)
_ENTITY_KEY_NAME_PATTERN = rf"{_ENTITY_PATTERN} ?(number|no|nr|num|nbr|key|ref|id)$"
_COORDINATE_NAME_PATTERN = r"[a-cx-z][0-9]?"  # In a textbook example, the values of x can be 1, 2, 3.
_INDEX_NAME_PATTERN = r"index level \d+|null dask index|unnamed 0( \d+)?|level 0"
_PHONE_NAME_PATTERN = (
    r"(phone|\b(tel|tel[eé]fon[oe]?|mobile|mob|cell|fax|contact|whats ?app|msisdn)) ?(no|nr|num|number|nummer)? ?\d?$"
)
_DATE_NAME_PATTERN = r"\b(date|dt|dob|birthday|datetime|timestamp|datum|fecha)\b|(?<!man)(?<!candi)date$"
_EVENT_NAME_PATTERN = (
    r"\b(day|week|month|period|time|since|until|start|end|due|expiry|signup|joined|created|updated|modified|opened"
    r"|closed|hired|born|registered|shipped|ordered|delivered)$|\w (at|on)$|^(first|last) "
)
_LABEL_NAME_PATTERN = r"cluster(?P<suffix>_[0-9]+)?"  # It matches the name as the output has it.

_MIN_PHONE_NUMBER = 10**6
_MIN_INEXACT_INTEGER = 10**15  # From 16 digits, distinct integers can have the same float64 value.
_MAX_COUNT = 100
_RECENT_SERIAL_DATES = (32_874, 54_789)  # 1990 to 2050, in spreadsheet days.
# Spreadsheet days from 1910 to 2100, YYYYMMDD, and Unix seconds and milliseconds from 1990 to 2100.
_DATE_RANGES = ((3654, 73_051), (19_000_101, 21_001_231), (6.3e8, 4.2e9), (6.3e11, 4.2e12))


def find_declared_roles(table: Table, distributions: Mapping[str, Distribution]) -> dict[str, str]:
    """Return the reasons to exclude the columns that are the source's index, or that pandas or kentroid added to it."""
    roles = dict.fromkeys(table.source_metadata.index_names, "identifier")
    numeric_names = {column.name for column in table.columns if column.kind == "number"}
    for name in numeric_names:
        distribution = distributions.get(name)
        if distribution and not distribution.is_integer:
            continue
        if match := re.fullmatch(_LABEL_NAME_PATTERN, name):
            result_names = numeric_names & {name, "distance" + (match["suffix"] or "")}
            roles |= dict.fromkeys(result_names, "previous result")
        elif re.fullmatch(_INDEX_NAME_PATTERN, normalize_column_name(name)):
            roles[name] = "identifier"

    # pandas and R write an index without a name, which the reader names by its position.
    named_columns = set(table.column_names) - {"column_1", *roles}
    is_only_unnamed = bool(named_columns) and "column_2" not in named_columns
    if is_only_unnamed and "column_1" in distributions and distributions["column_1"].is_integer:
        roles["column_1"] = "identifier"
    return roles


def find_code_columns(table: Table, distributions: Mapping[str, Distribution]) -> set[str]:
    """Return the columns of `distributions` whose integers are codes, with a cell such as 00101 or of 16 digits."""
    integer_names = [name for name, distribution in distributions.items() if distribution.is_integer]
    string_names = table.find_string_columns(integer_names)
    code_names: set[str] = set()
    if string_names:
        code_names = code_names.union(*table.map_batches(partial(_find_batch_code_columns, string_names)))
    long_names = [name for name in table.get_formats(integer_names) if has_inexact_integers(distributions[name])]
    if long_names:
        schema = table.read_cells_at([], long_names).schema
        code_names.update(name for name in long_names if schema[name].is_integer() or schema[name].is_decimal())
    return code_names


def has_inexact_integers(distribution: Distribution) -> bool:
    return max(map(abs, distribution.value_range)) >= _MIN_INEXACT_INTEGER


def has_identifier_name(name: str) -> bool:
    """Return whether `name` is that of a key, whatever the values are."""
    return bool(re.search(f"{_IDENTIFIER_NAME_PATTERN}|{_ENTITY_KEY_NAME_PATTERN}", normalize_column_name(name)))


def has_phone_name(name: str) -> bool:
    return re.search(_PHONE_NAME_PATTERN, normalize_column_name(name)) is not None


def is_phone_number(name: str, distribution: Distribution) -> bool:
    """Return whether an integer column holds phone numbers. A few cells may be placeholders such as 0."""
    return has_phone_name(name) and bool(distribution.fractions[distribution.values >= _MIN_PHONE_NUMBER].sum() > 0.5)


def is_serial_date(name: str, distribution: Distribution) -> bool:
    """Return whether the name and the range show that the numbers of a column are dates."""
    minimum, maximum = distribution.value_range
    if not any(low <= minimum and maximum <= high for low, high in _DATE_RANGES):
        return False
    normalized_name = normalize_column_name(name)
    if re.search(_DATE_NAME_PATTERN, normalized_name) and not re.search(r"\bto date\b", normalized_name):
        return True
    low, high = _RECENT_SERIAL_DATES
    return low <= minimum and maximum <= high and bool(re.search(_EVENT_NAME_PATTERN, normalized_name))


def is_identifier(name: str, distribution: Distribution) -> bool:
    """Return whether an integer column was assigned rather than measured. Uniqueness alone does not show that."""
    normalized_name = normalize_column_name(name)
    row_count = distribution.non_missing_count
    distinct_count = distribution.distinct_count
    consecutive_count = distribution.consecutive_count
    minimum, maximum = distribution.value_range

    min_sequence_length = 5 if minimum in (0, 1) else 10
    if consecutive_count == row_count - 1 and row_count >= min_sequence_length:
        return row_count > 20 or not re.fullmatch(_COORDINATE_NAME_PATTERN, normalized_name)
    # Measurements that are dense enough to have many consecutive values would also have duplicates.
    duplicate_count = row_count - distinct_count
    if consecutive_count >= 20 and 20 * duplicate_count <= consecutive_count:
        return True
    if re.search(_IDENTIFIER_NAME_PATTERN, normalized_name):
        return distinct_count > 2
    if re.search(_ENTITY_KEY_NAME_PATTERN, normalized_name):
        return distinct_count > 2 and not _is_count(distribution)
    if name == "index" and not duplicate_count:  # As `reset_index` of pandas names it.
        return True

    has_fixed_length = minimum >= 1000 and len(f"{minimum:.0f}") == len(f"{maximum:.0f}")
    if has_fixed_length and distinct_count > 2 and re.search(_KEY_SUFFIX_PATTERN, normalized_name):
        return True
    if not re.search(_POSSIBLE_IDENTIFIER_NAME_PATTERN, normalized_name) or 3 * distinct_count <= row_count:
        return False
    is_nearly_sequential = consecutive_count >= 0.9 * distinct_count > MAX_CATEGORY_COUNT
    return normalized_name.endswith("code") or has_fixed_length or is_nearly_sequential


def _is_count(distribution: Distribution) -> bool:
    """Return whether "order_num" is a number of orders. Counts are concentrated near 0, and keys are not."""
    minimum, maximum = distribution.value_range
    return minimum <= 1 and maximum <= _MAX_COUNT and distribution.mean < 0.45 * maximum


def _find_batch_code_columns(names: Sequence[str], batch: Batch) -> list[str]:
    code_names = []
    for cells in batch.read_cells(names):
        # A code starts with "0" or "+", or is long. This filter is much faster than the regular expression.
        possible_codes = cells.filter((cells < "1") | (cells.str.len_bytes() > 15))
        if possible_codes.str.contains(NUMERIC_CODE_PATTERN).any():
            code_names.append(cells.name)
    return code_names
