"""Inference of date formats. One field order must fit a whole column, which decides day-first or month-first."""

import re
from collections import Counter
from functools import partial

import polars as pl

from kentroid.core.messages import Message, Parameter
from kentroid.io.inference.markers import are_unparsable_tokens_missing, is_marker
from kentroid.io.inference.multipass import ColumnChunk, ColumnCoroutine, ColumnType, Converter, sum_over_chunks
from kentroid.table.columns import ColumnFormat
from kentroid.table.number_parsing import MAX_UNPARSABLE_FRACTION
from kentroid.table.strings import copy_strings, mask_missing_tokens, mask_values, quote_cell

_MONTH_NAME_PATTERN = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE_PATTERN = "|".join(
    [
        r"[0-9]{4}[-/.][0-9]{1,2}[-/.][0-9]{1,2}",  # 2024-01-31
        r"[0-9]{1,2}[-/.][0-9]{1,2}[-/.](?:[0-9]{4}|[0-9]{2})",  # 31/01/2024 or 1/31/24
        rf"[0-9]{{1,2}}[- ]{_MONTH_NAME_PATTERN}[- ](?:[0-9]{{4}}|[0-9]{{2}})",  # 31 Jan 2024
        rf"{_MONTH_NAME_PATTERN} [0-9]{{1,2}},? [0-9]{{4}}",  # January 31, 2024
    ]
)
_DATETIME_PATTERN = rf"^(?P<date>{_DATE_PATTERN})(?P<time>[ T][0-9]{{1,2}}:[0-9]{{2}}[0-9:. APMapmZ+-]*)?$"
_TIME_FORMATS = ("%H:%M:%S%.f", "%H:%M", "%I:%M:%S %p", "%I:%M %p", "%H:%M:%S%.f%#z", "%H:%M:%S%.f %#z")
_SAMPLE_SIZE = 50


def is_date(cell: str) -> bool:
    """Return whether `cell` has the syntax of a date, with or without a time."""
    return re.match(_DATETIME_PATTERN, cell) is not None


def infer_date_type(
    location: str, date_order: str | None, hint: ColumnFormat | None
) -> ColumnCoroutine[ColumnType | None]:
    """Return the type of the column `location`, or None if it does not hold dates.

    The order of day and month follows from the cells, the option `date_order` or `hint`. If none of them determines
    it, the type has an `ambiguity`.
    """
    hint = hint if hint and hint.kind == "date" else None
    default_order = date_order or (hint.date_order if hint else None)
    chunk_samples = yield _sample_tokens
    sample = pl.concat(chunk_samples).head(_SAMPLE_SIZE)
    converters = _create_candidate_converters(sample, default_order)
    if not converters:
        if hint is None:
            return None
        converters = {None: _create_missing_dates}

    def count_parsed_dates(chunk: ColumnChunk) -> tuple:
        candidates = [chunk.convert_once(converter) for converter in converters.values()]
        is_equal = candidates[0] == candidates[-1]  # Null unless the cell parses with both orders.
        return chunk.tokens.count(), is_equal.count(), is_equal.sum(), *(dates.count() for dates in candidates)

    token_count, common_count, equal_count, *parsed_counts = yield from sum_over_chunks(count_parsed_dates)
    order = list(converters)[parsed_counts.index(max(parsed_counts))]
    ambiguity = None
    # Only the cells that fit a single order are evidence. A rare exception among them is a typing error.
    is_determined = min(parsed_counts) - common_count < MAX_UNPARSABLE_FRACTION * (max(parsed_counts) - common_count)
    if len(converters) > 1 and not is_determined:
        order = default_order or order
        if default_order is None and equal_count < common_count:
            ambiguity = _describe_ambiguity(location, sample[0])
    converter = converters[order]

    def get_unparsable_tokens(chunk: ColumnChunk) -> pl.Series:
        return chunk.tokens.filter(chunk.convert_once(converter).is_null())

    unparsable_count = token_count - parsed_counts[list(converters).index(order)]
    if not (yield from are_unparsable_tokens_missing(get_unparsable_tokens, token_count, unparsable_count, hint)):
        return None
    known_order = default_order if order is None or (len(converters) > 1 and not is_determined) else order
    column_format = ColumnFormat("date", date_order=known_order)
    return ColumnType(column_format, partial(_convert_dates, converter, known_order), ambiguity)


def _describe_ambiguity(location: str, example: str) -> Message:
    return Message(
        t"The dates in {location}, such as {quote_cell(example)}, could be day-first or month-first. "
        t"Use {Parameter('date_order', 'dmy')} for the first or {Parameter('date_order', 'mdy')} for the second."
    )


def _create_missing_dates(chunk: ColumnChunk) -> pl.Series:
    return pl.Series(dtype=pl.Date).clear(len(chunk.cells))


def _convert_dates(converter: Converter, date_order: str | None, chunk: ColumnChunk) -> pl.Series:
    """Apply `converter`, and parse the dates that have another syntax or order as they would be parsed alone."""
    dates = chunk.convert_once(converter)
    if dates.count() == chunk.tokens.count():
        return dates
    row_indices = (dates.is_null() & chunk.tokens.is_not_null()).arg_true()
    tokens = chunk.tokens.gather(row_indices)
    patterns = tokens.filter(tokens.str.contains(_DATETIME_PATTERN)).str.replace_all("[0-9]", "1").unique()
    formats: dict[str, str | None] = {}  # The order of each format.
    for match in filter(None, (re.match(_DATETIME_PATTERN, pattern) for pattern in patterns.sort())):
        for order, date_format in _list_date_formats(match["date"], date_order).items():
            if order is None or date_order:
                formats |= dict.fromkeys(_add_time_formats(date_format, [match]), order)
    if not formats:
        return dates
    sorted_formats = sorted(formats, key=lambda date_format: formats[date_format] != date_order)
    other_dates = _parse_with_formats(sorted_formats, pl.Datetime("us"), tokens)
    return dates.clone().scatter(row_indices, other_dates.cast(dates.dtype))


def _sample_tokens(chunk: ColumnChunk) -> pl.Series:
    """Return the first `_SAMPLE_SIZE` non-missing tokens. The whole chunk is read only if its head has too few."""
    tokens = _drop_markers(mask_missing_tokens(chunk.cells.head(4 * _SAMPLE_SIZE)))
    if len(tokens) < _SAMPLE_SIZE:
        tokens = _drop_markers(chunk.tokens)
    return copy_strings(tokens.head(_SAMPLE_SIZE))


def _drop_markers(tokens: pl.Series) -> pl.Series:
    return tokens.filter(~is_marker(tokens))


def _create_candidate_converters(sample: pl.Series, default_order: str | None) -> dict[str | None, Converter]:
    """Return a converter for each order that fits a column that starts with the tokens `sample`."""
    matches = [match for token in sample if (match := re.match(_DATETIME_PATTERN, token))]
    if 2 * len(matches) <= len(sample):
        return {}
    dtype = pl.Datetime("us") if any(match["time"] for match in matches) else pl.Date()
    syntaxes = Counter(tuple(_list_date_formats(match["date"], default_order).items()) for match in matches)
    converters: dict[str | None, Converter] = {}
    for order, date_format in max(syntaxes, key=syntaxes.__getitem__):
        formats = _add_time_formats(date_format, matches)
        if matching_formats := [candidate for candidate in formats if _parse_dates(sample, candidate, dtype).count()]:
            converters[order] = partial(_parse_chunk, matching_formats, dtype)
    return converters


def _add_time_formats(date_format: str, matches: list[re.Match[str]]) -> list[str]:
    """Return `date_format` with each time format that `matches` can have, and then without one."""
    delimiters = {match["time"][0] for match in matches if match["time"]}  # "T" or a space.
    time_formats = sorted(delimiter + time_format for delimiter in delimiters for time_format in _TIME_FORMATS)
    return [date_format + time_format for time_format in [*time_formats, ""]]


def _list_date_formats(date: str, default_order: str | None) -> dict[str | None, str]:
    """Return the `strptime` format of `date` for each possible order, or under None if its syntax fixes the order."""
    if date[0].isalpha():
        return {None: "%B %d, %Y" if "," in date else "%B %d %Y"}
    first_field, delimiter, second_field, _, last_field = re.split(r"([-/. ])", date)
    year = "%Y" if len(last_field) == 4 else "%y"
    if len(first_field) == 4:
        return {None: delimiter.join(["%Y", "%m", "%d"])}
    if second_field.isalpha():
        return {None: delimiter.join(["%d", "%B", year])}
    formats: dict[str | None, str] = {"dmy": delimiter.join(["%d", "%m", year])}
    if delimiter != "." or default_order == "mdy":  # The locales that write points put the day first.
        formats["mdy"] = delimiter.join(["%m", "%d", year])
    return formats


def _parse_chunk(formats: list[str], dtype: pl.Date | pl.Datetime, chunk: ColumnChunk) -> pl.Series:
    return _parse_with_formats(formats, dtype, chunk.tokens)


def _parse_with_formats(formats: list[str], dtype: pl.Date | pl.Datetime, tokens: pl.Series) -> pl.Series:
    """Parse each token with the first of `formats` that matches it."""
    return pl.select(pl.coalesce([_parse_dates(tokens, candidate, dtype) for candidate in formats])).to_series()


def _parse_dates(tokens: pl.Series, date_format: str, dtype: pl.Date | pl.Datetime) -> pl.Series:
    """Parse `tokens`, with null where that fails. Times with an offset become naive UTC times."""
    if isinstance(dtype, pl.Date):
        dates = tokens.str.to_date(date_format, strict=False)
    else:
        dates = tokens.str.to_datetime(date_format, time_unit="us", strict=False).dt.replace_time_zone(None)
    # %Y also matches a two-digit year, as one of the first century.
    return dates if date_format.startswith("%Y") else mask_values(dates, dates.dt.year() < 100)
