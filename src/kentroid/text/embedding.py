"""Document vectors from a sentence-embedding model. Code that is distributed with a model is never executed."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from kentroid.core.errors import InputError
from kentroid.core.extras import import_optional
from kentroid.core.messages import Parameter
from kentroid.runtime.shared_context import share_between_threads
from kentroid.text.lsa import Float32Array, normalize_vectors
from kentroid.text.passages import sample_by_bytes, split_by_tokens
from kentroid.text.schema import PassageUnit

_PROBE_SENTENCE = "Clusters are groups of documents about one topic."
_MAX_PROBE_DISTANCE = 0.1  # Different hardware or precision moves the vector much less.
_PROGRESS_BAR_THRESHOLD = 1000  # passages


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class SentenceEmbedding:
    """A model's name or directory, and its embedding of a fixed sentence, which serves as its fingerprint."""

    model_name: str
    probe: Float32Array  # a unit vector, or zeros if a static model knows no token of the sentence
    passage_unit: PassageUnit = "tokens"

    @property
    def feature_count(self) -> int:
        return len(self.probe)

    def transform(self, texts: pl.Series) -> Float32Array:
        """Embed the output of `normalize_texts`. `model_name` may be from an untrusted file, so nothing downloads."""
        model = _load_model(self.model_name, allow_download=False)
        probe = _embed_passages(model, [_PROBE_SENTENCE])[0]
        if probe.shape != self.probe.shape or np.linalg.norm(probe - self.probe) > _MAX_PROBE_DISTANCE:
            raise InputError(
                f"The embedding model {self.model_name!r} differs from the one that these clusters were fitted with. "
                "Restore that version, or cluster the documents again."
            )
        return _embed_documents(model, texts, self)


def normalize_texts(texts: pl.Series) -> pl.Series:
    """Normalize Unicode and whitespace in texts without markup. A text that contains no letter becomes null."""
    texts = texts.str.normalize("NFKC").str.replace_all(r"\s+", " ").str.strip_chars()
    return texts.set(~texts.str.contains(r"\p{L}"), None)


def fit_sentence_embedding(model_name: str, texts: pl.Series) -> tuple[SentenceEmbedding, Float32Array]:
    """Load a model from a directory or the Hugging Face Hub. Return it with a unit vector per text.

    The vector is zero for a null text, and for one in which the model finds no token.
    """
    if model_name and (directory := Path(model_name).expanduser()).is_dir():
        model_name = str(directory.resolve())
    model = _load_model(model_name, allow_download=True)
    embedding = SentenceEmbedding(model_name=model_name, probe=_embed_passages(model, [_PROBE_SENTENCE])[0])
    return embedding, _embed_documents(model, texts, embedding)


def _load_model(model_name: str, *, allow_download: bool) -> Any:
    if not model_name.strip():
        raise InputError(t"{Parameter('embed')} is empty. Pass a model name on the Hugging Face Hub, or a directory.")
    sentence_transformers = import_optional("sentence_transformers", extra="embed")
    try:
        with _suppress_loading_progress():
            model = sentence_transformers.SentenceTransformer(
                model_name, trust_remote_code=False, local_files_only=not allow_download
            )
    except Exception as error:  # The exception type depends on which model file is invalid, and how.
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        if allow_download:
            remedy = (
                "Pass a model name on the Hugging Face Hub, such as sentence-transformers/all-MiniLM-L6-v2, or a model "
                "directory. Models that require custom code are not supported."
            )
        else:
            remedy = (
                "A saved model downloads nothing. Restore the directory or, if you trust the name, run `hf download` "
                "on it."
            )
        raise InputError(f"Cannot load the embedding model {model_name!r}: {cause}. {remedy}") from error
    tokenizer = getattr(model, "tokenizer", None)
    if isinstance(tokenizer, import_optional("tokenizers", extra="embed").Tokenizer):
        tokenizer.no_truncation()  # A static model has no length limit, but may inherit one with its tokenizer.
    return model


@share_between_threads
def _suppress_loading_progress() -> Iterator[None]:
    """Disable the progress bars of Transformers within the block, unless standard error is a terminal."""
    transformers_logging = import_optional("transformers.utils.logging", extra="embed")
    suppress_progress_bar = transformers_logging.is_progress_bar_enabled() and not _is_stderr_terminal()
    if suppress_progress_bar:
        transformers_logging.disable_progress_bar()
    try:
        yield
    finally:
        if suppress_progress_bar:
            transformers_logging.enable_progress_bar()


def _is_stderr_terminal() -> bool:
    return sys.stderr is not None and sys.stderr.isatty()


def _embed_documents(model: Any, texts: pl.Series, embedding: SentenceEmbedding) -> Float32Array:
    """Embed each distinct text once. A text beyond the model's length limit gets the mean of its passages."""
    distinct_texts = texts.drop_nulls().unique().sort()
    # The last row is for null texts.
    vectors = np.zeros((len(distinct_texts) + 1, embedding.feature_count), np.float32)
    split_texts = split_by_tokens if embedding.passage_unit == "tokens" else sample_by_bytes
    if passage_lists := split_texts(model, distinct_texts.to_list()):
        offsets = np.cumsum([0, *map(len, passage_lists[:-1])])
        passages = list(chain.from_iterable(passage_lists))
        passage_vectors = _embed_passages(model, [passage.text for passage in passages])
        passage_vectors *= np.array([passage.weight for passage in passages], np.float32)[:, None]
        vectors[:-1] = normalize_vectors(np.add.reduceat(passage_vectors, offsets))
    return vectors[texts.cast(pl.Enum(distinct_texts)).to_physical().cast(pl.Int64).fill_null(-1).to_numpy()]


def _embed_passages(model: Any, passages: list[str]) -> Float32Array:
    show_progress_bar = len(passages) > _PROGRESS_BAR_THRESHOLD and _is_stderr_terminal()
    return model.encode(passages, normalize_embeddings=True, show_progress_bar=show_progress_bar).astype(np.float32)
