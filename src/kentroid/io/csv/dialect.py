"""Detection of the field separator from the first lines of a file."""

from collections import Counter
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from kentroid.io.csv.tokenizer import CsvError, Record, parse_records
from kentroid.io.options import NO_SEPARATOR, WHITESPACE
from kentroid.table.number_parsing import is_number

CANDIDATE_SEPARATORS = ("\t", ";", "|", ",", WHITESPACE)  # A tie selects the first, which is rarer inside a field.
SAMPLE_RECORD_COUNT = 200


class _SeparatorScore(NamedTuple):
    """The evidence for a separator, compared in field order."""

    consistency: float  # The fraction of records that have the typical field count.
    numeric_fraction: float  # The fraction of their fields that are numbers.


_REJECTED = _SeparatorScore(consistency=0, numeric_fraction=0)


def detect_separator(lines: list[str]) -> str:
    """Return the separator that splits `lines` most consistently, or `NO_SEPARATOR` if they are a single column."""
    text = "".join(lines).replace("\t", "\t" + WHITESPACE)  # A tab is also whitespace.
    candidates = [separator for separator in CANDIDATE_SEPARATORS if separator in text]
    if not candidates:
        return NO_SEPARATOR
    samples = {separator: parse_sample_records(lines, separator) for separator in candidates}
    scores = {separator: _score_separator(records, separator) for separator, records in samples.items()}
    separator = max(candidates, key=scores.__getitem__)
    score = scores[separator]
    if not score.consistency:
        return NO_SEPARATOR
    if _is_single_column(lines, samples[separator], separator, has_numbers=score.numeric_fraction > 0):
        return NO_SEPARATOR
    return separator


def parse_sample_records(lines: list[str], separator: str) -> list[Record]:
    """Return the first `SAMPLE_RECORD_COUNT` non-empty records."""
    non_empty_records = (record for record in parse_records(lines, separator) if "".join(record).strip())
    records: list[Record] = []
    with suppress(CsvError):  # An oversized field ends the sample. It is reported when the whole file is parsed.
        records.extend(islice(non_empty_records, SAMPLE_RECORD_COUNT))
    return records


def find_typical_field_count(records: list[Record]) -> int:
    """Return the most frequent field count, weighted by field count so that titles and notes have little effect."""
    frequencies = Counter(map(len, records))
    repeated_counts = [count for count, frequency in frequencies.items() if frequency > 1 and count > 1]
    if repeated_counts:
        return max(repeated_counts, key=lambda count: frequencies[count] * count)
    return next((count for count in frequencies if count > 1), 1)


def _score_separator(records: list[Record], separator: str) -> _SeparatorScore:
    field_count = find_typical_field_count(records)
    ends_consistently = len(records) >= 3 and all(len(record) == field_count for record in records[-3:])
    splits_most_records = 2 * sum(len(record) > 1 for record in records) >= len(records)
    starts_consistently = len(records) >= 4 and all(len(record) == field_count for record in records[:4])
    if field_count == 1:
        return _REJECTED
    typical_records = [record for record in records if len(record) == field_count]
    fields = [field.strip() for record in typical_records[-10:] for field in record[:50] if field.strip()]
    consistency = len(typical_records) / len(records)
    numeric_fraction = sum(map(is_number, fields)) / max(len(fields), 1)
    # Notes can outnumber the rows of a small table of numbers.
    if not (ends_consistently or splits_most_records or (starts_consistently and numeric_fraction >= 0.3)):
        return _REJECTED
    if separator != WHITESPACE:
        return _SeparatorScore(consistency=consistency, numeric_fraction=numeric_fraction)
    # Prose is full of spaces, so whitespace must yield numbers. It wins a tie only against a split that yields none.
    if numeric_fraction >= 0.3 and consistency >= 0.5:
        return _SeparatorScore(consistency=consistency, numeric_fraction=1e-9)
    return _REJECTED


def _is_single_column(lines: list[str], records: list[Record], separator: str, *, has_numbers: bool) -> bool:
    """Return whether a first record of one field is the header of a single column whose values contain `separator`."""
    header, *rows = records
    if len(header) > 1 or not rows:
        return False
    if separator == WHITESPACE:  # Mostly words, as in: 12 High Street.
        return 2 * sum(map(is_number, rows[-1])) < len(rows[-1])
    if separator == "," and all(is_number(",".join(row).strip()) for row in rows):  # Decimal commas, as in: 1,5.
        return True
    text = "".join(lines)
    is_punctuation = text.count(separator + " ") >= 0.9 * text.count(separator)
    has_many_unsplit_rows = 3 * sum(len(row) == 1 for row in rows) > len(rows)
    return not has_numbers and (is_punctuation or has_many_unsplit_rows)
