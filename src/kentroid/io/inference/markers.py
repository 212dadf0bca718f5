"""Detection of markers: the words and symbols, such as "(X)" or "Don't know", that stand for a missing value."""

from functools import partial

import polars as pl

from kentroid.io.inference.multipass import ColumnChunk, ColumnCoroutine, Converter
from kentroid.table.columns import ColumnFormat
from kentroid.table.number_parsing import get_max_unparsable_count

_NONRESPONSE_PATTERN = (
    r"(?:i )?(?:do ?n[o']?t|does ?n[o']?t|did ?n[o']?t|can ?n?[o']?t) (?:know|apply|answer|say|remember|recall).*"
    r"|(?:i )?prefer not to .*|refus(?:ed?|al)|declined?(?: to .*)?|skipped|unsure|dk(?:/\w+)?"
    r"|no (?:answer|response|opinion)|not (?:sure|asked|answered|stated|reported|recorded|measured|specified)"
    r"|suppressed|withheld|confidential|redacted|tb[acd]|n[./]?[dr]\.?"
    r"|wei(?:ß|ss) nicht|keine angabe|k\. ?a\.|ne sai[st] pas|nsp|no sabe.*|ns/nc|não sabe|non so|weet niet"
)
# Statistical agencies write a footnote letter in brackets, or a run of symbols.
_MARKER_PATTERN = rf"(?i)^(?:[(\[](?:\pL{{1,3}}|[*-]+)[)\]]|[*#.?_/†‡-]+|{_NONRESPONSE_PATTERN})$"
_MAX_WORD_COUNT = 5
_MIN_MEASUREMENT_DISTINCT_COUNT = 25  # With fewer distinct numbers, "K" among 1 to 12 or "X" among 1 to 22 is a level.


def is_marker(tokens: pl.Series) -> pl.Series:
    """Return a mask of the tokens that are conventional markers."""
    return tokens.str.contains(_MARKER_PATTERN)


def are_unparsable_tokens_missing(
    get_unparsable_tokens: Converter, token_count: int, unparsable_count: int, hint: ColumnFormat | None
) -> ColumnCoroutine[bool]:
    """Return whether a column of numbers or dates keeps its kind, with its unparsable tokens as missing values.

    It does if, apart from conventional markers, they are rare, or are a few repeated words among many distinct values.
    `hint` is the column's format in the training data.
    """
    max_unparsable_count = get_max_unparsable_count(token_count)
    parsed_count = token_count - unparsable_count
    if not parsed_count and hint is None:
        return False
    if unparsable_count <= max_unparsable_count:
        return True
    chunk_words = yield partial(_count_words, get_unparsable_tokens)
    word_count = sum(count for count, _ in chunk_words)
    if word_count <= get_max_unparsable_count(parsed_count + word_count):
        return True
    words = set().union(*(distinct_words for _, distinct_words in chunk_words))
    if len(words) > _MAX_WORD_COUNT:
        return False
    if hint and hint.has_unparsable_cells:
        return True
    has_digits = any(character.isdigit() for word in words for character in word)
    if has_digits or not 2 * len(words) <= word_count <= parsed_count:
        return False
    chunk_values = yield partial(_list_parsed_tokens, list(words))
    return len(set().union(*chunk_values)) >= _MIN_MEASUREMENT_DISTINCT_COUNT


def _count_words(get_unparsable_tokens: Converter, chunk: ColumnChunk) -> tuple[int, list[str]]:
    """Return the number of unparsable tokens that are not conventional markers, and the first distinct ones."""
    tokens = get_unparsable_tokens(chunk)
    words = tokens.filter(~is_marker(tokens))
    return len(words), _list_distinct_tokens(words, _MAX_WORD_COUNT + 1)


def _list_parsed_tokens(words: list[str], chunk: ColumnChunk) -> list[str]:
    tokens = chunk.tokens.filter(~chunk.tokens.is_in(words) & ~is_marker(chunk.tokens))
    return _list_distinct_tokens(tokens, _MIN_MEASUREMENT_DISTINCT_COUNT)


def _list_distinct_tokens(tokens: pl.Series, max_count: int) -> list[str]:
    """Return up to `max_count` distinct tokens. All rows are hashed only if the first ones have too few."""
    distinct_tokens = tokens.head(10 * max_count).unique()
    if len(distinct_tokens) < max_count:
        distinct_tokens = tokens.unique()
    return distinct_tokens.head(max_count).to_list()
