"""Tokenization of documents into a sparse document-term matrix."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.sparse import csr_array
lazy from icu4py.breakers import WordBreaker

from kentroid.core.types import IntArray

_TOKEN = r"[\p{L}\p{N}][\p{L}\p{M}\p{N}]*(?:\+\+|#\B)?"  # "C++" and "C#" are single tokens.
# A word has a letter and a second character, or a Han or Hangul character.
_WORD = r"\p{L}.|.\p{L}|\p{Han}|\p{Hangul}"
_UNSPACED_SCRIPTS = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
_MAX_WORD_LENGTH = 48  # Longer tokens are keys or encoded data.


@dataclass(frozen=True, slots=True, eq=False)
class TermCounts:
    """A bag-of-words matrix and the term of each column. Terms are words before stemming, and stems after it."""

    counts: csr_array  # (document_count, term_count), float32
    terms: pl.Series  # distinct strings

    def map_terms(self, replacements: pl.Series, term_indices: IntArray | None = None) -> TermCounts:
        """Count each term as its replacement, or drop it if that is null. The resulting terms are sorted.

        `replacements[i]` replaces term `term_indices[i]`, which allows several replacements per term. By default it
        replaces term `i`.
        """
        is_kept = replacements.is_not_null().to_numpy()
        source_indices = np.flatnonzero(is_kept) if term_indices is None else term_indices[is_kept]
        replacements = replacements.drop_nulls()
        new_terms = replacements.unique().sort()
        target_indices = replacements.cast(pl.Enum(new_terms)).to_physical().to_numpy()
        coordinates = (source_indices.astype(np.int32), target_indices.astype(np.int32))
        mapping = csr_array((np.ones(len(replacements), np.float32), coordinates), (len(self.terms), len(new_terms)))
        return TermCounts(counts=self.counts @ mapping, terms=new_terms)

    def take_rows(self, row_indices: IntArray) -> TermCounts:
        return TermCounts(counts=self.counts[row_indices], terms=self.terms)

    def find_distinct_rows(self) -> IntArray:
        """Return one index per distinct nonempty row, sorted by hash so that the document order has no effect."""
        counts = self.counts
        integer_counts = csr_array((counts.data.astype(np.uint64), counts.indices, counts.indptr), counts.shape)
        row_hashes, row_indices = np.unique(integer_counts @ self.terms.hash().to_numpy(), return_index=True)
        return row_indices[row_hashes != 0]

    def compute_document_frequencies(self) -> IntArray:
        """Return the number of documents that contain each term."""
        return np.bincount(self.counts.indices, minlength=len(self.terms))


def count_words(texts: pl.Series) -> TermCounts:
    """Count the lowercased, NFKC-normalized words of each text. Numbers and single letters are not words."""
    # Splitting at spaces is fast. Normalization and tokenization then run once per distinct fragment.
    fragment_counts = _count_fragments(texts)
    token_lists = _normalize_text(fragment_counts.terms).str.extract_all(_TOKEN)
    tokens = token_lists.explode(empty_as_null=False)
    fragment_indices: IntArray = np.repeat(np.arange(len(token_lists)), token_lists.list.len().to_numpy())
    tokens, fragment_indices = _segment_unspaced_scripts(tokens, fragment_indices)
    is_word = tokens.str.contains(_WORD) & (tokens.str.len_chars() <= _MAX_WORD_LENGTH)
    return fragment_counts.map_terms(tokens.filter(is_word), fragment_indices[is_word.to_numpy()])


def _count_fragments(texts: pl.Series) -> TermCounts:
    """Count the space-separated fragments of each text. A repeated fragment has one matrix entry per occurrence."""
    fragment_lists = texts.str.split(" ")
    categorical = fragment_lists.explode(empty_as_null=False).cast(pl.Categorical(pl.Categories.random()))
    codes = categorical.to_physical().to_numpy()
    categories = categorical.unique()
    fragments = pl.repeat("", int(codes.max(initial=0)) + 1, eager=True)
    fragments.scatter(categories.to_physical(), categories.cast(pl.String))
    index_dtype = np.int32 if len(codes) < 2**31 else np.int64
    row_offsets = np.append(0, np.cumsum(fragment_lists.list.len().to_numpy(), dtype=np.int64)).astype(index_dtype)
    counts = csr_array(
        (np.ones(len(codes), np.float32), codes.astype(index_dtype), row_offsets), (len(texts), len(fragments))
    )
    return TermCounts(counts=counts, terms=fragments)


def _normalize_text(texts: pl.Series) -> pl.Series:
    texts = texts.str.replace_all("[\u200b™℠]", " ").str.normalize("NFKC").str.to_lowercase()
    # Lowercasing Turkish İ leaves a combining dot. Format characters (soft hyphens, joiners) are invisible.
    texts = texts.str.replace_all("i\u0307", "i", literal=True).str.replace_all(r"\p{Cf}", "")
    # NFKC decomposes the Thai and Lao vowel AM, which ICU's dictionaries store composed.
    texts = texts.str.replace_many(["\u0e4d\u0e32", "\u0ecd\u0eb2"], ["\u0e33", "\u0eb3"])
    # Without this replacement, "won't" would be counted as "won".
    return texts.str.replace_all("[a-z]+n['\u2019]t(?-u:\\b)", "not")


def _segment_unspaced_scripts(tokens: pl.Series, fragment_indices: IntArray) -> tuple[pl.Series, IntArray]:
    """Split tokens in scripts without spaces into words with ICU's dictionaries, keeping each one's fragment index."""
    is_unspaced = tokens.str.contains(_UNSPACED_SCRIPTS)
    if not is_unspaced.any():
        return tokens, fragment_indices
    unspaced_tokens = tokens.filter(is_unspaced)
    distinct_tokens = unspaced_tokens.unique().sort()
    segmented = pl.Series([" ".join(WordBreaker(token, "und")) for token in distinct_tokens])
    # A katakana sequence is one loanword, which ICU splits arbitrarily if it is not in the dictionary.
    for _ in range(2):  # Matches cannot overlap, so a one-character segment needs a second pass.
        segmented = segmented.str.replace_all(r"([\p{Katakana}ー]) ([\p{Katakana}ー])", "${1}${2}")
    word_lists = segmented.gather(distinct_tokens.search_sorted(unspaced_tokens)).str.split(" ")
    unspaced_mask = is_unspaced.to_numpy()
    word_fragment_indices = np.repeat(fragment_indices[unspaced_mask], word_lists.list.len().to_numpy())
    return (
        pl.concat([tokens.filter(~is_unspaced), word_lists.explode(empty_as_null=False)]),
        np.append(fragment_indices[~unspaced_mask], word_fragment_indices),
    )
