"""The fitted transform from documents to unit vectors, its drift test and its serialization."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl
from msgspec import UNSET
from numpy.typing import NDArray

from kentroid.core.types import IntArray
from kentroid.preprocessing.drift import Drift, create_drift, find_largest_shift
from kentroid.text.embedding import SentenceEmbedding, normalize_texts
from kentroid.text.lsa import Float32Array, LsaProjection
from kentroid.text.markup import strip_markup
from kentroid.text.schema import TextVectorizerSchema, encode_array
from kentroid.text.stop_words import WordNormalizer
from kentroid.text.tokenize import count_words
from kentroid.text.vocabulary import Vocabulary

# A term is overrepresented if its fraction of all occurrences grew by this ratio, and enough documents contain it.
_OVERREPRESENTATION_RATIO = 8
_MIN_OVERREPRESENTED_FREQUENCY = 5


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class VectorizedDocuments:
    """Document vectors, and the term statistics that `TextVectorizer.detect_drift` needs."""

    vectors: Float32Array  # (document_count, feature_count): unit vectors, or zeros where `is_empty`
    is_empty: NDArray[np.bool_]  # (document_count,)
    document_frequencies: IntArray  # of each vocabulary term, among the distinct documents
    occurrence_count: int  # the sum of the document frequencies of all terms, including unknown ones


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class TextVectorizer:
    """The fitted parameters that map documents to unit vectors. It contains data only."""

    vocabulary: Vocabulary
    projection: LsaProjection | SentenceEmbedding
    training_row_count: int
    training_empty_count: int

    @property
    def feature_count(self) -> int:
        return self.projection.feature_count

    @property
    def embedding_model_name(self) -> str | None:
        return self.projection.model_name if isinstance(self.projection, SentenceEmbedding) else None

    def transform(self, texts: pl.Series) -> VectorizedDocuments:
        vocabulary = self.vocabulary
        texts = strip_markup(texts)
        word_counts = count_words(texts)
        term_counts = word_counts.map_terms(vocabulary.normalizer.normalize_words(word_counts.terms))
        if isinstance(self.projection, LsaProjection):
            vectors = self.projection.transform(vocabulary.compute_tfidf(term_counts))
        else:
            vectors = self.projection.transform(normalize_texts(texts))
        distinct_documents = term_counts.take_rows(term_counts.find_distinct_rows())
        known_term_indices = vocabulary.align_counts(distinct_documents).indices
        return VectorizedDocuments(
            vectors=vectors,
            is_empty=np.asarray(~vectors.any(axis=1)),
            document_frequencies=np.bincount(known_term_indices, minlength=len(vocabulary.terms)),
            occurrence_count=distinct_documents.counts.nnz,
        )

    def detect_drift(self, column_name: str, documents: VectorizedDocuments) -> list[Drift]:
        """Return the first significant increase in unknown terms, rare terms or empty documents, or an empty list."""
        vocabulary = self.vocabulary
        frequencies = documents.document_frequencies
        # Documents about another subject may consist of known terms that were rare in training.
        is_overrepresented = (frequencies >= _MIN_OVERREPRESENTED_FREQUENCY) & (
            frequencies * vocabulary.occurrence_count
            > _OVERREPRESENTATION_RATIO * documents.occurrence_count * vocabulary.document_frequencies
        )
        # Each value is the (count, total) in `documents`, and the (count, total) in training.
        proportions: dict[str, tuple[tuple[Any, int], tuple[Any, int]]] = {
            "of the words are unknown": (
                (documents.occurrence_count - frequencies.sum(), documents.occurrence_count),
                (vocabulary.unknown_occurrence_count, vocabulary.occurrence_count),
            ),
            "of the words are previously rare terms": (
                (frequencies[is_overrepresented].sum(), documents.occurrence_count),
                (vocabulary.document_frequencies[is_overrepresented].sum(), vocabulary.occurrence_count),
            ),
            "of the documents have no known word": (
                (documents.is_empty.sum(), len(documents.is_empty)),
                (self.training_empty_count, self.training_row_count),
            ),
        }
        for description, ((count, total), (training_count, training_total)) in proportions.items():
            if shift := find_largest_shift([int(count)], total, [int(training_count)], training_total):
                _, fraction, training_fraction = shift
                if fraction > training_fraction:
                    return [create_drift(column_name, description, fraction, training_fraction)]
        return []

    def to_schema(self) -> TextVectorizerSchema:
        vocabulary = self.vocabulary
        projection = self.projection
        projection_fields: dict[str, Any]
        if isinstance(projection, SentenceEmbedding):
            projection_fields = {
                "embed": projection.model_name,
                "probe": encode_array("probe", projection.probe),
                "passage_unit": projection.passage_unit,
            }
        else:
            projection_fields = {
                "origin": encode_array("origin", projection.origin),
                "scales": encode_array("scales", projection.scales),
                "directions": encode_array("directions", projection.directions),
            }
        return TextVectorizerSchema(
            rows=self.training_row_count,
            blank=self.training_empty_count,
            stemmer=vocabulary.normalizer.stemmer,
            stop_words=" ".join(vocabulary.normalizer.stop_words),
            terms=" ".join(vocabulary.terms),
            holders=encode_array("holders", vocabulary.document_frequencies),
            documents=vocabulary.document_count,
            words=vocabulary.occurrence_count,
            unknown_words=vocabulary.unknown_occurrence_count,
            **projection_fields,
        )

    @classmethod
    def from_schema(cls, schema: TextVectorizerSchema) -> Self:
        vocabulary = Vocabulary(
            normalizer=WordNormalizer(stop_words=tuple(schema.stop_words.split()), stemmer=schema.stemmer),
            terms=pl.Series(schema.terms.split(), dtype=pl.String),
            document_frequencies=schema.decode_array("holders").astype(np.int64),
            document_count=schema.documents,
            occurrence_count=schema.words,
            unknown_occurrence_count=schema.unknown_words,
        )
        projection: LsaProjection | SentenceEmbedding
        if schema.embed is not UNSET:
            projection = SentenceEmbedding(
                model_name=schema.embed,
                probe=schema.decode_array("probe"),
                passage_unit="bytes" if schema.passage_unit is UNSET else schema.passage_unit,
            )
        else:
            projection = LsaProjection(
                directions=schema.decode_array("directions").reshape(len(vocabulary.terms), -1),
                scales=schema.decode_array("scales"),
                origin=schema.decode_array("origin"),
            )
        return cls(
            vocabulary=vocabulary,
            projection=projection,
            training_row_count=schema.rows,
            training_empty_count=schema.blank,
        )
