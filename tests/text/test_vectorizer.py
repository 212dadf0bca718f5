import msgspec
import pytest
from numpy.testing import assert_array_equal
from support.documents import append_texts, make_documents

from kentroid.text.corpus import Corpus
from kentroid.text.schema import TextVectorizerSchema
from kentroid.text.vectorizer import TextVectorizer


def test_deserialized_vectorizer_reproduces_training_vectors_for_any_batch():
    texts, _ = make_documents(4, 400)
    vectorizer, vectors = Corpus(texts).fit_vectorizer(4)
    content = msgspec.json.encode(vectorizer.to_schema())
    restored = TextVectorizer.from_schema(msgspec.json.decode(content, type=TextVectorizerSchema))
    assert_array_equal(restored.transform(texts).vectors, vectors)
    documents = restored.transform(append_texts(texts[5:6], f"<i>{texts[9].upper()}</i> novel", "wholly novel", None))
    assert_array_equal(documents.vectors[:2], vectors[[5, 9]])
    assert documents.is_empty.tolist() == [False, False, True, True]
    assert restored.transform(texts[:0]).vectors.shape == (0, vectorizer.feature_count)


@pytest.mark.parametrize("document_count", [30, 300])
def test_serialized_vectorizer_omits_words_private_to_one_repeated_document(document_count):
    texts, _ = make_documents(2, document_count, terms_per_topic=6, shared_term_count=0)
    private_text = "t0w1 Zbigniew Quill, 4111222233334444 GB29NWBK6016"
    vectorizer, _ = Corpus(append_texts(texts, *[private_text] * 20)).fit_vectorizer(2)
    content = msgspec.json.encode(vectorizer.to_schema()).decode().lower()
    assert not [word for word in ("zbigniew", "quill", "4111222233334444", "gb29nwbk") if word in content]


def test_drift_is_reported_only_for_unknown_terms_rare_terms_and_empty_documents():
    rare_topic_texts = make_documents(4, 40, terms_per_topic=3)[0][3::4]
    vectorizer, _ = Corpus(append_texts(make_documents(3, 900)[0], *rare_topic_texts)).fit_vectorizer(3)

    def get_drift_messages(texts):
        return [drift.message for drift in vectorizer.detect_drift("text", vectorizer.transform(texts))]

    typical_texts, _ = make_documents(3, 200, seed=1)
    for texts in (typical_texts, typical_texts[:1], typical_texts[:0]):
        assert get_drift_messages(texts) == []
    assert "are unknown" in get_drift_messages(typical_texts.str.replace_all("w", "x"))[0]
    new_rare_topic_texts = make_documents(4, 400, terms_per_topic=3, seed=2)[0][3::4]
    assert "previously rare" in get_drift_messages(new_rare_topic_texts)[0]
    assert "no known word" in get_drift_messages(append_texts(typical_texts, *[None] * 200))[0]
