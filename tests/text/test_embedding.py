"""These tests use a tiny model with random weights, so nothing is downloaded."""

import shutil
from pathlib import Path
from unittest.mock import Mock

import msgspec
import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

from kentroid.core.errors import InputError
from kentroid.text.corpus import Corpus
from kentroid.text.schema import TextVectorizerSchema
from kentroid.text.vectorizer import TextVectorizer

sentence_transformers = pytest.importorskip("sentence_transformers")
torch = pytest.importorskip("torch")
tokenizers = pytest.importorskip("tokenizers")
transformers = pytest.importorskip("transformers")

TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "red", "apple", "pear", "fast", "car", "train", "the"]
TEXTS = pl.Series(["red apple", "<b>red</b> pear", None, "fast car", "fast train", "<br> 12", "the"])


def save_random_model(directory, seed):
    torch.manual_seed(seed)
    config = transformers.BertConfig(
        vocab_size=len(TOKENS),
        max_position_embeddings=16,
        hidden_size=16,
        intermediate_size=16,
        num_hidden_layers=1,
        num_attention_heads=1,
    )
    transformers.BertModel(config).save_pretrained(directory)
    transformers.BertTokenizer(vocab={token: index for index, token in enumerate(TOKENS)}).save_pretrained(directory)
    sentence_transformers.SentenceTransformer(directory, local_files_only=True).save(directory, create_model_card=False)


@pytest.fixture
def model_directory(tmp_path):
    directory = str(tmp_path / "model")
    save_random_model(directory, seed=0)
    return directory


def test_vectors_match_the_model_and_clusters_have_top_terms(model_directory):
    corpus = Corpus(TEXTS, embed=model_directory)
    vectorizer, vectors = corpus.fit_vectorizer(2)
    assert corpus.is_empty.tolist() == [False, False, True, False, False, True, False]
    rendered_texts = ["red apple", "red pear", "fast car", "fast train", "the"]
    model = sentence_transformers.SentenceTransformer(model_directory)
    assert_allclose(vectors[~corpus.is_empty], model.encode(rendered_texts, normalize_embeddings=True), atol=1e-5)
    assert corpus.find_top_terms(np.array([0, 0, -1, 1, 1, -1, 1]), 2, term_count=1) == [["red"], ["fast"]]
    content = msgspec.json.encode(vectorizer.to_schema())
    restored = TextVectorizer.from_schema(msgspec.json.decode(content, type=TextVectorizerSchema))
    assert_allclose(restored.transform(TEXTS).vectors, vectors, atol=1e-5)
    assert restored.transform(TEXTS[2:3]).is_empty.tolist() == [True]


def test_text_beyond_the_token_limit_affects_the_vector(model_directory):
    texts = pl.Series(["red apple " * 30 + suffix * 30 for suffix in ("pear ", "train ")])
    _, vectors = Corpus(texts, embed=model_directory).fit_vectorizer(2)
    assert np.abs(vectors[0] - vectors[1]).max() > 0.01


def test_transform_rejects_a_deleted_or_changed_model(model_directory):
    vectorizer, _ = Corpus(TEXTS, embed=model_directory).fit_vectorizer(2)
    shutil.rmtree(model_directory)
    with pytest.raises(InputError, match="downloads nothing"):
        vectorizer.transform(TEXTS)
    save_random_model(model_directory, seed=1)
    with pytest.raises(InputError, match="differs from the one"):
        vectorizer.transform(TEXTS)


def test_transform_loads_only_local_files(model_directory, monkeypatch):
    vectorizer, _ = Corpus(TEXTS, embed=model_directory).fit_vectorizer(2)
    constructor_spy = Mock(wraps=sentence_transformers.SentenceTransformer)
    monkeypatch.setattr(sentence_transformers, "SentenceTransformer", constructor_spy)
    vectorizer.transform(TEXTS)
    assert constructor_spy.call_args.kwargs["local_files_only"]


def test_custom_model_code_is_not_executed(model_directory, tmp_path):
    marker_path = tmp_path / "executed"
    Path(model_directory, "custom.py").write_text(f"open({str(marker_path)!r}, 'w').close()\nclass Module: ...\n")
    Path(model_directory, "modules.json").write_text('[{"idx": 0, "name": "0", "path": "", "type": "custom.Module"}]')
    with pytest.raises(InputError, match="custom code are not supported"):
        Corpus(TEXTS, embed=model_directory)
    assert not marker_path.exists()


@pytest.mark.parametrize("prompt", ["", "the the the "])
@pytest.mark.parametrize("text", ["car , " * 20 + "pear", "car," * 20 + "pear", "red apple " * 300 + "train"], ids=len)
def test_every_token_reaches_the_model(model_directory, monkeypatch, text, prompt):
    model = sentence_transformers.SentenceTransformer(
        model_directory, prompts={"topic": prompt}, default_prompt_name="topic"
    )
    input_ids = []
    model[0].model.embeddings.word_embeddings.register_forward_pre_hook(
        lambda _, inputs: input_ids.extend(inputs[0].flatten().tolist())
    )
    monkeypatch.setattr(sentence_transformers, "SentenceTransformer", lambda *_, **__: model)
    Corpus(pl.Series([text]), embed=model_directory)
    for word in ("car", "pear", "red", "apple", "train"):
        assert input_ids.count(TOKENS.index(word)) == text.count(word)


def test_document_gets_its_training_vector_when_transformed_alone(model_directory):
    texts = pl.Series(["car , " * 20, "red pear " * 40 + "train", "the"])
    vectorizer, vectors = Corpus(texts, embed=model_directory).fit_vectorizer(2)
    restored = TextVectorizer.from_schema(vectorizer.to_schema())
    for index, vector in enumerate(vectors):
        assert_allclose(restored.transform(texts[index : index + 1]).vectors[0], vector, atol=1e-5)


def test_model_of_format_2_keeps_its_passages_of_equal_bytes(model_directory):
    halves = ["car , " * 9 + "red ap", "ple , " + "the , " * 8 + "trains"]
    vectorizer, _ = Corpus(TEXTS, embed=model_directory).fit_vectorizer(2)
    schema = msgspec.structs.replace(vectorizer.to_schema(), passage_unit=msgspec.UNSET)
    resaved = TextVectorizer.from_schema(TextVectorizer.from_schema(schema).to_schema())
    expected = sentence_transformers.SentenceTransformer(model_directory).encode(halves, normalize_embeddings=True)
    expected = expected.sum(axis=0) / np.linalg.norm(expected.sum(axis=0))
    assert_allclose(resaved.transform(pl.Series(["".join(halves)])).vectors[0], expected, atol=1e-5)


@pytest.fixture
def static_model_directory(tmp_path):
    """A static model with a one-hot vector for each word, zeros for unknown words, and a truncating tokenizer."""
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({token: i for i, token in enumerate(TOKENS)}, "[UNK]"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.enable_truncation(4)
    weights = np.diag([float(token.isalpha()) for token in TOKENS]).astype(np.float32)
    module = sentence_transformers.sentence_transformer.modules.StaticEmbedding(tokenizer, weights)
    sentence_transformers.SentenceTransformer(modules=[module]).save(str(tmp_path), create_model_card=False)
    return str(tmp_path)


def test_static_model_embeds_all_tokens_and_unknown_documents_are_empty(static_model_directory):
    texts = pl.Series(["red " * 300 + "car " * 400, "unknown words", None])
    corpus = Corpus(texts, embed=static_model_directory)
    vectorizer, vectors = corpus.fit_vectorizer(2)
    assert_allclose(vectors[0, [TOKENS.index("red"), TOKENS.index("car")]], [0.6, 0.8], atol=1e-5)
    documents = TextVectorizer.from_schema(vectorizer.to_schema()).transform(texts)
    assert_allclose(documents.vectors, vectors)
    assert corpus.is_empty.tolist() == documents.is_empty.tolist() == [False, True, True]


def test_model_that_knows_no_token_is_rejected(static_model_directory):
    with pytest.raises(InputError, match=r"model '.*' knows no token"):
        Corpus(pl.Series(["unknown words"]), embed=static_model_directory)
