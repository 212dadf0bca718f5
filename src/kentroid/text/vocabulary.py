"""The vocabulary of a corpus, and TF-IDF weighting."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from kentroid.core.types import IntArray
from kentroid.text.stop_words import WordNormalizer
from kentroid.text.tokenize import TermCounts

MAX_TERM_COUNT = 20_000
SMALL_CORPUS_SIZE = 64  # A corpus of at most this many documents may need the terms that occur in only one.
_MIN_DOCUMENT_FREQUENCIES = (5, 3, 2)  # thresholds in order of preference
_MAX_DROPPED_FRACTION = 0.25  # of all occurrences


@dataclass(frozen=True, eq=False, kw_only=True)
class Vocabulary:
    """Terms and their training statistics.

    All counts are over distinct documents. An *occurrence* is a (document, term) pair, regardless of term frequency.
    """

    normalizer: WordNormalizer
    terms: pl.Series  # sorted
    document_frequencies: IntArray  # (term_count,)
    document_count: int
    occurrence_count: int  # including the terms that were dropped
    # The leave-one-out estimate: occurrences whose term would be unknown if their document were not in the corpus.
    unknown_occurrence_count: int

    def align_counts(self, term_counts: TermCounts) -> csr_array:
        """Return the counts of the known terms as a (documents, self.terms) matrix with sorted indices."""
        term_indices = term_counts.terms.cast(pl.Enum(self.terms), strict=False).to_physical()
        known_counts = term_counts.counts[:, term_indices.is_not_null().arg_true().to_numpy()]
        column_indices = term_indices.drop_nulls().to_numpy().astype(known_counts.indices.dtype)[known_counts.indices]
        shape = (known_counts.shape[0], len(self.terms))
        counts = csr_array((known_counts.data, column_indices, known_counts.indptr), shape)
        counts.sort_indices()
        return counts

    def compute_tfidf(self, term_counts: TermCounts) -> csr_array:
        """Return L2-normalized rows of sublinear term frequency times smoothed inverse document frequency."""
        counts = self.align_counts(term_counts)
        idf = (1 + np.log((1 + self.document_count) / (1 + self.document_frequencies))).astype(np.float32)
        values = (1 + np.log(counts.data)) * idf[counts.indices]
        squared_values = csr_array((values * values, counts.indices, counts.indptr), counts.shape)
        row_norms = np.sqrt(squared_values @ np.ones(counts.shape[1], np.float32))
        values /= np.repeat(row_norms, np.diff(counts.indptr))
        return csr_array((values, counts.indices, counts.indptr), counts.shape)


def fit_vocabulary(
    normalizer: WordNormalizer, distinct_documents: TermCounts, frequencies_with_duplicates: IntArray
) -> Vocabulary:
    """Select the terms of a corpus. Rare terms link few documents and may be private, so most of them are dropped.

    `frequencies_with_duplicates` is each term's document frequency before duplicate documents were removed.
    """
    frequencies = distinct_documents.compute_document_frequencies()
    counts = distinct_documents.counts
    document_count = counts.shape[0]
    occurrence_count = int(frequencies.sum())
    lowest_threshold = 2 if document_count > SMALL_CORPUS_SIZE else 1
    acceptable_thresholds = (
        threshold
        for threshold in _MIN_DOCUMENT_FREQUENCIES
        if frequencies[frequencies < threshold].sum() <= _MAX_DROPPED_FRACTION * occurrence_count
    )
    min_frequency = next(acceptable_thresholds, lowest_threshold)
    frequency_order = np.argsort(-frequencies, kind="stable")
    term_indices = frequency_order[: min(MAX_TERM_COUNT, np.count_nonzero(frequencies >= min_frequency))]
    kept_frequencies = frequencies[term_indices]
    unknown_occurrence_count = occurrence_count - int(kept_frequencies[kept_frequencies > min_frequency].sum())

    # Each document keeps its most frequent term so that it is not empty, unless that term is private to it.
    term_ranks = np.argsort(frequency_order)[counts.indices]
    fallback_indices = frequency_order[np.minimum.reduceat(term_ranks, counts.indptr[:-1])]
    is_shared = frequencies[fallback_indices] >= lowest_threshold
    is_often_repeated = frequencies_with_duplicates[fallback_indices] >= _MIN_DOCUMENT_FREQUENCIES[0]
    term_indices = np.union1d(term_indices, fallback_indices[is_shared | is_often_repeated])
    return Vocabulary(
        normalizer=normalizer,
        terms=distinct_documents.terms.gather(term_indices),
        document_frequencies=frequencies[term_indices],
        document_count=document_count,
        occurrence_count=occurrence_count,
        unknown_occurrence_count=unknown_occurrence_count,
    )
