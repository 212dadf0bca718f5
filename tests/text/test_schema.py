import json
import subprocess
import sys

import msgspec
import pytest
from support.documents import make_documents

from kentroid.text.corpus import Corpus
from kentroid.text.schema import TextVectorizerSchema

VOCABULARY_KEYS = ["rows", "blank", "stemmer", "stop_words", "terms", "holders", "documents", "words", "unknown_words"]
LSA_MODEL_KEYS = [*VOCABULARY_KEYS, "origin", "scales", "directions"]


@pytest.fixture(scope="module")
def fields():
    texts, _ = make_documents(2, 50)
    vectorizer, _ = Corpus(texts).fit_vectorizer(2)
    return msgspec.to_builtins(vectorizer.to_schema())


def test_keys_are_those_of_the_model_format(fields):
    assert list(fields) == LSA_MODEL_KEYS


@pytest.mark.parametrize("key", LSA_MODEL_KEYS)
def test_missing_field_is_named_in_the_error(fields, key):
    with pytest.raises(msgspec.ValidationError, match=f"`{key}`"):
        msgspec.convert({name: value for name, value in fields.items() if name != key}, TextVectorizerSchema)


@pytest.mark.parametrize("value", [-1, [], "\0", float("nan")])
@pytest.mark.parametrize("key", LSA_MODEL_KEYS)
def test_invalid_field_is_named_in_the_error(fields, key, value):
    with pytest.raises(msgspec.ValidationError, match=rf"`(\$\.)?{key}`"):
        msgspec.convert(fields | {key: value}, TextVectorizerSchema)


@pytest.mark.parametrize("key", LSA_MODEL_KEYS)
def test_lone_surrogate_is_rejected(fields, key):
    with pytest.raises(msgspec.DecodeError):
        msgspec.json.decode(json.dumps(fields | {key: "\ud800"}), type=TextVectorizerSchema)


def test_truncated_array_is_rejected(fields):
    with pytest.raises(msgspec.ValidationError, match="`directions`"):
        msgspec.convert(fields | {"directions": fields["directions"][4:]}, TextVectorizerSchema)


def test_schema_does_not_import_scipy():
    script = "import sys, kentroid.text.schema; sys.exit('scipy' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
