"""A tokenized collection of training documents, from which vectorizers are fitted and top terms are computed."""

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from kentroid.core.errors import InputError
from kentroid.core.messages import Parameter
from kentroid.core.types import FloatArray, IntArray
from kentroid.text.embedding import SentenceEmbedding, fit_sentence_embedding, normalize_texts
from kentroid.text.lsa import Float32Array, LsaProjection, choose_component_count, fit_lsa
from kentroid.text.markup import strip_markup
from kentroid.text.stop_words import fit_word_normalizer
from kentroid.text.tokenize import TermCounts, count_words
from kentroid.text.vectorizer import TextVectorizer
from kentroid.text.vocabulary import fit_vocabulary


class Corpus:
    """Training documents, tokenized once.

    Vectorizers are fitted on one copy of each document that has a positive weight. A heavily duplicated text therefore
    neither biases the LSA components nor makes its private words look frequent, and the row order has no effect.

    Parameters
    ----------
    texts : polars.Series
        The documents, which may contain markup and nulls.
    weights : ndarray of shape (document_count,), default=None
        The weight of each document.
    embed : str, default=None
        The name or directory of a sentence-embedding model to use in place of LSA.

    Attributes
    ----------
    is_empty : ndarray of shape (document_count,)
        True for the documents that have no usable word, whose vectors are zero.
    """

    def __init__(self, texts: pl.Series, weights: FloatArray | None = None, embed: str | None = None) -> None:
        column_name = texts.name
        texts = strip_markup(texts)
        self._weights = np.ones(len(texts)) if weights is None else weights

        word_counts = count_words(texts)
        training_word_counts = self._drop_zero_weight_rows(word_counts)
        normalizer = fit_word_normalizer(training_word_counts)
        stems = normalizer.normalize_words(word_counts.terms)
        term_counts = word_counts.map_terms(stems)
        training_term_counts = self._drop_zero_weight_rows(term_counts)
        distinct_indices = training_term_counts.find_distinct_rows()
        distinct_documents = training_term_counts.take_rows(distinct_indices)

        frequencies_with_duplicates = training_term_counts.compute_document_frequencies()
        self._vocabulary = fit_vocabulary(normalizer, distinct_documents, frequencies_with_duplicates)
        self._surface_forms = _find_surface_forms(self._vocabulary.terms, training_word_counts, stems)
        self._distinct_row_indices = np.flatnonzero(self._weights)[distinct_indices]
        self._tfidf = self._vocabulary.compute_tfidf(term_counts)
        # Only the most recent LSA result is cached, keyed by component count.
        self._lsa_cache: dict[int, tuple[TextVectorizer, Float32Array]] = {}
        self._embedding_result: tuple[TextVectorizer, Float32Array] | None = None

        if embed is None:
            self.is_empty = np.diff(self._tfidf.indptr) == 0
        else:
            texts = normalize_texts(texts)
            self.is_empty = texts.is_null().to_numpy()
        if not self._weights[~self.is_empty].any():
            location = f" in {column_name!r}" if column_name else ""
            has_terms = distinct_documents.counts.nnz > 0
            cause = "share no word" if has_terms else "contain only missing values, markup, numbers and stop words"
            raise InputError(
                f"No words are left to cluster by: the {len(texts):,} documents{location} {cause}. "
                "Select a column of natural-language text."
            )
        if embed is not None:
            embedding, vectors = fit_sentence_embedding(embed, texts)
            self.is_empty = np.asarray(~vectors.any(axis=1))
            if not self._weights[~self.is_empty].any():
                raise InputError(
                    t"The embedding model {embed!r} knows no token of the documents. "
                    t"Set {Parameter('embed')} to a model for their language."
                )
            self._embedding_result = (self._build_vectorizer(embedding), vectors)

    def fit_vectorizer(self, n_clusters: int | None) -> tuple[TextVectorizer, Float32Array]:
        """Return a vectorizer and the vectors of these documents.

        The LSA dimension is sufficient for `n_clusters` topics, or for a typical number if that is None.
        """
        if self._embedding_result is not None:
            return self._embedding_result
        component_count = choose_component_count(n_clusters)
        if component_count not in self._lsa_cache:
            projection = fit_lsa(self._tfidf[self._distinct_row_indices], component_count)
            self._lsa_cache = {component_count: (self._build_vectorizer(projection), projection.transform(self._tfidf))}
        return self._lsa_cache[component_count]

    def find_top_terms(self, labels: IntArray, n_clusters: int, term_count: int = 10) -> list[list[str]]:
        """Return, for each cluster, the terms whose mean TF-IDF inside it most exceeds their mean outside it.

        Documents with the label -1 are ignored. Ties are broken alphabetically.
        """
        row_indices = np.flatnonzero((labels >= 0) & (self._weights > 0))
        weights = self._weights[row_indices] / self._weights.max()
        membership = csr_array((weights, (labels[row_indices], row_indices)), (n_clusters, len(labels)))
        cluster_sums = membership @ self._tfidf
        cluster_weights = np.bincount(labels[row_indices], weights, n_clusters)
        term_totals = cluster_sums.sum(axis=0)
        top_terms = []
        for cluster_index, cluster_weight in enumerate(cluster_weights):
            entries = slice(*cluster_sums.indptr[cluster_index : cluster_index + 2])
            term_indices = cluster_sums.indices[entries]
            inside_sums = cluster_sums.data[entries]
            outside_weight = cluster_weights.sum() - cluster_weight
            outside_means = (term_totals[term_indices] - inside_sums) / (outside_weight or 1)
            # Rounding keeps floating-point error from breaking ties.
            differences = np.round(inside_sums / cluster_weight - outside_means, 9)
            ranking = np.lexsort((term_indices, -differences))[:term_count]
            ranking = ranking[differences[ranking] > 0]
            top_terms.append(self._surface_forms.gather(term_indices[ranking]).to_list())
        return top_terms

    def _drop_zero_weight_rows(self, term_counts: TermCounts) -> TermCounts:
        return term_counts if self._weights.all() else term_counts.take_rows(np.flatnonzero(self._weights))

    def _build_vectorizer(self, projection: LsaProjection | SentenceEmbedding) -> TextVectorizer:
        return TextVectorizer(
            vocabulary=self._vocabulary,
            projection=projection,
            training_row_count=len(self.is_empty),
            training_empty_count=int(self.is_empty.sum()),
        )


def _find_surface_forms(terms: pl.Series, word_counts: TermCounts, stems: pl.Series) -> pl.Series:
    """Return the most frequent word for each stem in `terms`, for display: "battery" for "batteri"."""
    forms = pl.DataFrame(
        {"term": stems, "word": word_counts.terms, "frequency": word_counts.compute_document_frequencies()}
    )
    most_frequent = forms.sort("frequency", "word", descending=[True, False]).unique("term", keep="first")
    return terms.to_frame("term").join(most_frequent, "term", "left", maintain_order="left")["word"]
