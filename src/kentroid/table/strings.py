"""Normalization of string columns: missing-value tokens, whitespace and equivalent spellings."""

import unicodedata
from collections import Counter
from typing import NamedTuple

import polars as pl

from kentroid.table.number_parsing import MISSING_TOKENS, is_ascii, normalize_numerals
from kentroid.table.special_types import format_special_values

# Unlike `MISSING_TOKENS`, this omits "None", "unknown" and "-", which are often valid categories.
TEXT_MISSING_TOKENS = ("", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "\\N", "?")
MAX_SPELLING_COUNT = 1000  # Spellings are unified only in columns with at most this many distinct values.
ESCAPED_FORMULA_PATTERN = r"^'([=+\-@])"  # The apostrophe stops a spreadsheet from evaluating the cell.
_MIN_CODE_FRACTION = 0.9
_REGION_PATTERN = (
    r"(?i)^(?:emea|apac|apj|latam|mena|mea|anz|dach|eu|europe|asia(?:[ -]pacific)?|africa|oceania"
    r"|(?:latin|south) america|middle east)$"
)
_NORTH_AMERICA_PATTERN = r"(?i)^(?:north(?:ern)? america|americas?|amer|noram)$"
_EMAIL_PATTERN = r"[^\s@]@[^\s@.]+(?:\.[^\s@.]+)*\.[A-Za-z]{2}"
_PHONE_PATTERN = "|".join(
    [
        r"(?:\+|00)[1-9](?:[ ()./-]{0,2}[0-9]){7,14}",  # +44 20 7946 0958
        r"(?:1[ .-])?(?:\([0-9]{3}\) ?|[0-9]{3}[ .-])[0-9]{3}[ .-][0-9]{4}",  # (212) 555-0123
        r"\(?0[0-9]{1,4}\)?[ /-]{1,3}[0-9]{3,4}[ -]?[0-9]{3,4}",  # 020 7946 0958
        r"0[1-9][0-9]{8,9}",  # 0612345678
        r"0[0-9](?:[ .][0-9]{2}){4}",  # 01 23 45 67 89
    ]
)
_CONTACT_PATTERN = rf"{_EMAIL_PATTERN}|^(?:tel: ?)?(?:{_PHONE_PATTERN})(?: ?(?:x|ext\.?) ?[0-9]+)?$"
_FOLDABLE_LENGTHS = range(4, 51)
_MAX_QUOTED_LENGTH = 60


class NaEvidence(NamedTuple):
    """Counts of the cells that show whether "NA" is a level of a text column. They are additive over batches."""

    value_count: int  # The cells that are not missing-value tokens.
    code_count: int
    boolean_count: int
    region_count: int
    north_america_count: int

    @property
    def is_na_level(self) -> bool:
        """Among codes such as NL, or regions such as Europe, "NA" is Namibia or North America."""
        if self.boolean_count or self.north_america_count:
            return False
        return self.region_count > 0 or self.code_count >= _MIN_CODE_FRACTION * self.value_count > 0


def cast_to_string(cells: pl.Series) -> pl.Series:
    """Convert a column of any dtype to strings: lists and structs to JSON, and binary data to hexadecimal."""
    cells = format_special_values(cells)
    if cells.dtype.is_nested():
        # Polars encodes only structs as JSON, so each cell is wrapped in one, and the wrapper is stripped.
        to_json = pl.when(pl.col("v").is_not_null()).then(pl.struct("v").struct.json_encode())
        wrapped_json = cells.to_frame("v").select(to_json).to_series()
        return wrapped_json.str.strip_prefix('{"v":').str.strip_suffix("}").alias(cells.name)
    if cells.dtype == pl.Duration:
        return cells.dt.to_string("iso")
    return cells.cast(pl.String)


def copy_strings(values: pl.Series) -> pl.Series:
    """Copy a selection of strings, which would otherwise keep the buffers of its source column in memory."""
    return pl.Series(values.name, values.to_list(), pl.String) if values.dtype == pl.String else values


def quote_cell(cell: object) -> str:
    """Format a cell for a message: quoted, on one line, truncated, and with control characters escaped."""
    text = " ".join(str(cell).split())
    return repr(text if len(text) <= _MAX_QUOTED_LENGTH else text[: _MAX_QUOTED_LENGTH - 3] + "...")


def mask_values(cells: pl.Series, mask: pl.Series) -> pl.Series:
    """Return `cells` with null where `mask` is true."""
    return cells.set(mask.fill_null(False), None) if mask.any() else cells


def mask_missing_tokens(cells: pl.Series) -> pl.Series:
    """Apply `normalize_numerals` to strings of numbers or dates, and replace `MISSING_TOKENS` with null."""
    cells = normalize_numerals(cells)
    return mask_values(cells, cells.str.to_lowercase().is_in(MISSING_TOKENS))


def parse_text(cells: pl.Series) -> pl.Series:
    """Apply `normalize_text` and `mask_missing_text` to a whole column."""
    text = normalize_text(cells)
    return mask_missing_text(text, has_na_level(text))


def has_low_cardinality(cells: pl.Series) -> bool:
    """Return whether the first rows have few distinct values, which are then faster to process than the rows."""
    return 2 * cells.head(MAX_SPELLING_COUNT).n_unique() <= MAX_SPELLING_COUNT


def normalize_text(cells: pl.Series) -> pl.Series:
    """Strip whitespace and formula escapes, apply Unicode NFC, and replace no-break spaces."""
    text = cells.str.strip_chars()
    if text.str.starts_with("'").any():
        text = text.str.replace(ESCAPED_FORMULA_PATTERN, "$1")
    if not is_ascii(text):
        text = text.str.normalize("NFC").str.replace_all("\N{NO-BREAK SPACE}", " ", literal=True)
    return text


def has_na_level(text: pl.Series) -> bool:
    """Return whether a whole column of `text` contains "NA" as a level."""
    return (text == "NA").any() and count_na_evidence(text).is_na_level


def count_na_evidence(text: pl.Series) -> NaEvidence:
    values = text.filter(~text.is_in(TEXT_MISSING_TOKENS))
    return NaEvidence(
        value_count=len(values),
        code_count=int(values.str.contains("^[A-Z]{2,5}$").sum()),
        boolean_count=int(values.is_in(["YES", "TRUE", "FALSE"]).sum()),
        region_count=int(values.str.contains(_REGION_PATTERN).sum()),
        north_america_count=int(values.str.contains(_NORTH_AMERICA_PATTERN).sum()),
    )


def mask_missing_text(text: pl.Series, is_na_level: bool) -> pl.Series:
    """Replace `TEXT_MISSING_TOKENS` with null, except for "NA" if `is_na_level`."""
    return mask_values(text, text.is_in([token for token in TEXT_MISSING_TOKENS if token != "NA" or not is_na_level]))


def contains_contact_details(texts: pl.Series) -> pl.Series:
    """Return a mask of the strings that contain an e-mail address or are a formatted phone number."""
    return texts.str.contains(_CONTACT_PATTERN)


def fold_spelling(text: str) -> str:
    """Remove differences in case, spacing, Unicode form and a trailing period."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().removesuffix(".").split())


def find_canonical_spellings(counts: pl.DataFrame) -> dict[str, str]:
    """Map variants such as "MALE" and "Male." to their most frequent spelling.

    `counts` has the columns `level` and `count`. Short values and values with digits are not mapped, because their
    case can be significant: Aa and AA are different genotypes.
    """
    total_counts = Counter[str]()
    for level, count in counts.drop_nulls().iter_rows():
        total_counts[level] += count
    if len(total_counts) > MAX_SPELLING_COUNT:
        return {}
    canonical_by_key: dict[str, str] = {}
    replacements = {}
    for level in sorted(total_counts, key=lambda level: (total_counts[level], level), reverse=True):
        key = fold_spelling(level)
        if len(key) not in _FOLDABLE_LENGTHS or any(map(str.isdigit, key)):
            continue
        canonical = canonical_by_key.setdefault(key, level)
        if canonical != level:
            replacements[level] = canonical
    return replacements
