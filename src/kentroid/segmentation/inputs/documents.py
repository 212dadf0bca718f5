"""A column of text, vectorized and clustered into topics by cosine distance."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from kentroid.core.geometry import COSINE
from kentroid.core.types import FloatArray
from kentroid.model_selection.result import KSelection
from kentroid.preprocessing.drift import Drift
from kentroid.preprocessing.feature_matrix import BatchEncoder, Encoder
from kentroid.preprocessing.options import PreprocessingOptions
from kentroid.preprocessing.training_sample import build_feature_matrix
from kentroid.segmentation.explain.description import ClusterDescription, Decision
from kentroid.segmentation.explain.distinguishing_features import create_cluster_names
from kentroid.segmentation.inputs.base import FeatureSpace, PreparationRequest, PreparedData
from kentroid.segmentation.labeling import Labeling
from kentroid.table.batch import Batch
from kentroid.table.strings import cast_to_string, mask_values
from kentroid.table.table import Table

# The text modules import SciPy, which the other input kinds do not need.
lazy from kentroid.model_selection.topic_count import select_topic_count
lazy from kentroid.projection.planar import Projection, fit_pca
lazy from kentroid.segmentation.inputs.schemas import DocumentSchema
lazy from kentroid.text.corpus import Corpus
lazy from kentroid.text.markup import strip_markup
lazy from kentroid.text.vectorizer import TextVectorizer, VectorizedDocuments

# `dataclass` resolves the names in field annotations, even quoted ones. An alias keeps the import lazy.
type _Vectorizer = TextVectorizer

_TERMS_PER_NAME = 3


class _DocumentBatchEncoder(BatchEncoder):
    """Precomputed unit vectors. All features of a document without a usable word are missing."""

    def __init__(self, vectors: NDArray[np.floating], is_empty: NDArray[np.bool_], batch: Batch) -> None:
        super().__init__(batch, feature_count=vectors.shape[1], precision=np.float32)
        self._vectors = vectors
        self._is_empty = is_empty

    def scale_rows(self, rows: slice) -> FloatArray:
        block = self._vectors[rows].astype(np.float64)
        block[self._is_empty[rows]] = np.nan
        return block.T


class _DocumentEncoder(Encoder[_DocumentBatchEncoder]):
    """`table` must have one batch. `documents` has the term statistics that drift detection needs."""

    def __init__(
        self,
        table: Table,
        vectors: NDArray[np.floating],
        is_empty: NDArray[np.bool_],
        documents: VectorizedDocuments | None = None,
    ) -> None:
        super().__init__(table, partial(_DocumentBatchEncoder, vectors, is_empty), feature_count=vectors.shape[1])
        self.documents = documents


@dataclass(frozen=True, eq=False, kw_only=True)
class DocumentSpace(FeatureSpace):
    kind = "documents"
    geometry = COSINE
    unassigned_reason = "without a usable word"

    column_name: str
    vectorizer: _Vectorizer
    missing_texts: tuple[str, ...]  # whole documents that are read as missing

    @classmethod
    def prepare_data(cls, request: PreparationRequest) -> PreparedData:
        table = request.column_roles.table
        options = request.options
        (column_name,) = request.column_roles.get_columns("documents")
        texts = _read_texts(table, column_name, options.missing_values)
        has_file_names = table.is_document_collection and column_name != "file"
        file_names = table.read_cells(["file"]).to_series() if has_file_names else None
        corpus = Corpus(texts, None if request.weights is None else request.weights(table.to_batch()), options.embed)
        method = "TF-IDF and latent semantic analysis" if options.embed is None else "their sentence embeddings"
        decision = Decision(
            topic="Documents",
            text=f"{column_name} contains documents, compared by {method} (cosine)",
            columns=(column_name,),
            option="--embed",
        )

        def prepare_for_k(k: int | None) -> PreparedData:
            vectorizer, vectors = corpus.fit_vectorizer(k)
            encoder = _DocumentEncoder(table, vectors, corpus.is_empty)
            space = cls(column_name=column_name, vectorizer=vectorizer, missing_texts=tuple(options.missing_values))
            return PreparedData(
                column_roles=request.column_roles,
                feature_space=space,
                encoder=encoder,
                matrix=build_feature_matrix(encoder, request.weights),
                weights=request.weights,
                decisions=[decision],
                describe_clusters=partial(_describe_clusters, corpus, partial(_format_documents, texts, file_names)),
                prepare_for_k=prepare_for_k,
            )

        return prepare_for_k(request.k)

    @classmethod
    def from_content(cls, content: dict[str, Any]) -> Self:
        schema = DocumentSchema.from_content(content)
        vectorizer = TextVectorizer.from_schema(schema.text)
        return cls(column_name=schema.inputs[0], vectorizer=vectorizer, missing_texts=schema.blanks)

    def to_schema(self) -> DocumentSchema:
        return DocumentSchema(inputs=self.input_names, blanks=self.missing_texts, text=self.vectorizer.to_schema())

    @property
    def input_names(self) -> tuple[str, ...]:
        return (self.column_name,)

    @property
    def feature_count(self) -> int:
        return self.vectorizer.feature_count

    def adapt_table(self, table: Table) -> Table:
        return materialize_documents(table)

    def match_inputs(self, table: Table) -> dict[str, str]:
        """The documents of a directory are always in the column "text", whatever the model's input is named."""
        return {self.column_name: "text"} if table.is_document_collection else super().match_inputs(table)

    def rename_inputs(self, new_names: dict[str, str]) -> Self:
        return replace(self, column_name=new_names[self.column_name])

    def create_encoder(self, table: Table) -> Encoder:
        documents = self.vectorizer.transform(_read_texts(table, self.column_name, self.missing_texts))
        return _DocumentEncoder(table, documents.vectors, documents.is_empty, documents)

    def detect_drift(self, encoder: Any) -> list[Drift]:
        return self.vectorizer.detect_drift(self.column_name, encoder.documents)

    def derive_options(self, options: PreprocessingOptions) -> PreprocessingOptions:
        missing = list(self.missing_texts) if options.missing is None and self.missing_texts else options.missing
        return replace(options, text=self.column_name, embed=self.vectorizer.embedding_model_name, missing=missing)

    def fit_projection(self, points: FloatArray, weights: FloatArray, whitening: FloatArray | None) -> Projection:
        return fit_pca(points, weights, None, "the documents")

    def select_k(
        self,
        X: Any,
        weights: FloatArray | None,
        candidates: Iterable[int] | None,
        rng: np.random.Generator,
        *,
        exact: bool,
    ) -> KSelection:
        return select_topic_count(X, weights, candidates, rng, exact=exact)


def materialize_documents(table: Table) -> Table:
    """Load the whole table, because term weights and document vectors depend on the whole collection."""
    return table.materialize("Processing the documents of", "Use fewer rows at a time.")


def _read_texts(table: Table, column_name: str, missing_texts: Iterable[str]) -> pl.Series:
    """Read the source cells, because type inference can take documents for numbers, dates or variant spellings."""
    texts = cast_to_string(table.read_cells([column_name]).to_series())
    if normalized_missing_texts := [text.strip().lower() for text in missing_texts]:
        return mask_values(texts, texts.str.strip_chars().str.to_lowercase().is_in(normalized_missing_texts))
    return texts


def _describe_clusters(
    corpus: Corpus, get_documents: Callable[[list[int]], list[str]], centers: FloatArray, labeling: Labeling
) -> ClusterDescription:
    top_terms = corpus.find_top_terms(labeling.assignment.labels, labeling.k)
    return ClusterDescription(
        names=create_cluster_names(top_terms, _TERMS_PER_NAME, "other"),
        heading="Top terms and most typical documents",
        phrases=[terms or ["no distinctive term"] for terms in top_terms],
        traits=[[] for _ in centers],
        extra_fields={"terms": top_terms},
        get_documents=get_documents,
    )


def _format_documents(texts: pl.Series, file_names: pl.Series | None, row_indices: list[int]) -> list[str]:
    """Return each document as one line without markup, prefixed with its file name if it has one."""
    lines = [" ".join((text or "").split()) for text in strip_markup(texts.gather(row_indices))]
    if file_names is None:
        return lines
    return [f"{file_names[row_index]}: {line}" for row_index, line in zip(row_indices, lines, strict=True)]
