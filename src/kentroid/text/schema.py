"""The JSON schema of a fitted text vectorizer: the "text" key of a saved model.

The field names are the JSON keys, so renaming one changes the model format. This module does not import SciPy, because
it is loaded with every model.
"""

from typing import Annotated, Any, Literal

import numpy as np
import Stemmer
from msgspec import UNSET, Meta, Struct, UnsetType
from numpy.typing import NDArray

type _Count = Annotated[int, Meta(ge=0, le=2**53)]
type PassageUnit = Literal["tokens", "bytes"]  # by which long documents are split for a sentence embedding

_ARRAY_DTYPES = {"holders": "<u4", "probe": "<f4", "origin": "<f4", "scales": "<f4", "directions": "i1"}


class TextVectorizerSchema(Struct, frozen=True, kw_only=True):
    """A vocabulary with either a sentence embedding or an LSA projection. Arrays are base64 strings in JSON."""

    rows: _Count  # training documents
    blank: _Count  # training documents without a vector
    stemmer: str | None
    stop_words: str  # space-separated
    terms: str  # space-separated
    holders: bytes  # the document frequency of each term
    documents: _Count  # distinct training documents
    words: _Count  # `Vocabulary.occurrence_count`
    unknown_words: _Count  # `Vocabulary.unknown_occurrence_count`

    # The fields of `SentenceEmbedding`.
    embed: str | UnsetType = UNSET
    probe: bytes | UnsetType = UNSET
    passage_unit: PassageUnit | UnsetType = UNSET  # Format 2 omits it, and splits by bytes.

    # The fields of `LsaProjection`, which are required without `embed`.
    origin: bytes | UnsetType = UNSET
    scales: bytes | UnsetType = UNSET
    directions: bytes | UnsetType = UNSET

    def __post_init__(self) -> None:
        """Check the constraints that the types do not express. msgspec reports them as `ValidationError`."""
        terms = self.terms.split()
        frequencies = self.decode_array("holders")
        _check_field("blank", self.blank <= self.rows)
        _check_field("stemmer", self.stemmer is None or self.stemmer in Stemmer.algorithms())
        _check_field("stop_words", self.stop_words.isprintable())
        _check_field("terms", self.terms.isprintable() and len(set(terms)) == len(terms))
        _check_field("holders", len(frequencies) == len(terms) and frequencies.max(initial=0) <= self.documents)
        _check_field("words", frequencies.sum() <= self.words)
        _check_field("unknown_words", self.unknown_words <= self.words)
        if self.embed is not UNSET:
            _check_field("embed", self.embed.isprintable())
            probe = self.decode_array("probe").astype(np.float64)
            _check_field("probe", len(probe) > 0 and (not probe.any() or abs(np.linalg.norm(probe) - 1) < 0.01))
            return
        scales = self.decode_array("scales")
        origin = self.decode_array("origin")
        _check_field("scales", 0 < len(scales) == len(terms) and ((scales >= 0) & (scales <= 1)).all())
        _check_field("origin", 0 < np.linalg.norm(origin.astype(np.float64)) < 1)
        _check_field("directions", len(self.decode_array("directions")) == len(terms) * len(origin))

    def decode_array(self, field_name: str) -> NDArray[Any]:
        """Return a read-only, one-dimensional view of an array field."""
        buffer = getattr(self, field_name)
        dtype = np.dtype(_ARRAY_DTYPES[field_name])
        _check_field(field_name, buffer is not UNSET and len(buffer) % dtype.itemsize == 0)
        return np.frombuffer(buffer, dtype)


def encode_array(field_name: str, values: NDArray[Any]) -> bytes:
    """Return `values` in the byte layout of the array field `field_name`."""
    return values.astype(_ARRAY_DTYPES[field_name]).tobytes()


def _check_field(field_name: str, is_valid: object) -> None:
    if not is_valid:
        raise ValueError(f"Missing or invalid `{field_name}`")
