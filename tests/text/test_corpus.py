import os
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.documents import append_texts, make_documents

from kentroid.core.errors import InputError
from kentroid.text.corpus import Corpus
from kentroid.text.vectorizer import TextVectorizer

PRINT_VECTOR_DIGEST = """
import hashlib
from support.documents import make_documents
from kentroid.text.corpus import Corpus

texts, _ = make_documents(20, 17_000, terms_per_topic=100)
print(hashlib.sha1(Corpus(texts).fit_vectorizer(20)[1]).hexdigest())
"""


def compute_vectors(texts, n_clusters, weights=None):
    return Corpus(texts, weights).fit_vectorizer(n_clusters)[1]


@pytest.mark.parametrize("document_count", [6, 50, 2000])
def test_each_document_is_nearest_to_the_mean_of_its_topic(document_count):
    texts, topics = make_documents(3, document_count, terms_per_topic=8)
    vectors = compute_vectors(texts, 3)
    assert_allclose(np.linalg.norm(vectors, axis=1), 1, rtol=1e-5)
    topic_means = np.array([vectors[topics == topic].mean(axis=0) for topic in range(3)])
    assert_array_equal((vectors @ topic_means.T).argmax(axis=1), topics)


def test_very_long_document_is_nearest_to_its_topic():
    texts, _ = make_documents(2, 20)
    long_text = " ".join(texts[::2].to_list() * 5000)
    vectors = compute_vectors(append_texts(texts, long_text), 2)
    assert (vectors[:20:2] @ vectors[-1]).min() > (vectors[1:20:2] @ vectors[-1]).max()


def test_empty_documents_are_marked_and_do_not_affect_other_vectors():
    texts, _ = make_documents(3, 300)
    corpus = Corpus(append_texts(texts, None, "", " \n", "<br>", "of the 12", "unheard"))
    _, vectors = corpus.fit_vectorizer(3)
    assert corpus.is_empty.tolist() == [False] * 300 + [True] * 6
    assert not vectors[300:].any()
    assert_array_equal(compute_vectors(append_texts(texts, None, "<br>"), 3)[:300], compute_vectors(texts, 3))


def test_frequently_repeated_document_without_shared_terms_is_not_empty():
    texts, _ = make_documents(2, 300)
    assert not Corpus(append_texts(texts, *["Password"] * 50)).is_empty.any()


@pytest.mark.parametrize(
    ("texts", "cause"),
    [
        ([], "only missing values"),
        ([None, None], "only missing values"),
        (["the", "<p>1 2</p>", ""], "only missing values"),
        ([f"id{index}" for index in range(100)], "share no word"),
    ],
)
def test_corpus_without_usable_words_is_rejected(texts, cause):
    with pytest.raises(InputError, match=f"No words are left.*'notes'.*{cause}"):
        Corpus(pl.Series("notes", texts, pl.String))


@pytest.mark.parametrize("texts", [["apple"], ["apple"] * 5, ["apple", "brick", "cloud", "dog", "egg"]])
def test_minimal_corpus_has_a_distinct_vector_per_distinct_document(texts):
    vectorizer, vectors = Corpus(pl.Series(texts)).fit_vectorizer(2)
    assert_allclose(np.linalg.norm(vectors, axis=1), 1, rtol=1e-5)
    assert len(np.unique(vectors.round(3), axis=0)) == len(set(texts))
    restored = TextVectorizer.from_schema(vectorizer.to_schema())
    assert_array_equal(restored.transform(pl.Series(texts)).vectors, vectors)


def test_vectors_are_independent_of_row_order_duplicates_and_zero_weight_rows():
    texts, _ = make_documents(4, 400)
    expected = compute_vectors(texts, 4)
    row_indices = np.random.default_rng(0).permutation(np.append(np.arange(400), [7] * 500))
    assert_array_equal(compute_vectors(texts.gather(row_indices), 4), expected[row_indices])
    unrelated_texts, _ = make_documents(9, 100, seed=1)
    weights = np.repeat([2.0, 0], [400, 100])
    assert_array_equal(compute_vectors(append_texts(texts, *unrelated_texts), 4, weights)[:400], expected)


def test_vectors_are_independent_of_thread_count():
    variable_names = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS")
    digests = set()
    for thread_count in ("1", "4"):
        environment = os.environ | dict.fromkeys(variable_names, thread_count)
        environment["PYTHONPATH"] = os.pathsep.join(sys.path)
        digests.add(subprocess.check_output([sys.executable, "-c", PRINT_VECTOR_DIGEST], env=environment))
    assert len(digests) == 1


def test_top_terms_distinguish_clusters_and_use_the_most_frequent_surface_form():
    battery_texts = ["The phone batteries died", "My phone's batteries", "A phone battery"]
    screen_texts = ["Phone screens", "phone screens cracked"]
    corpus = Corpus(pl.Series([*battery_texts, *screen_texts, ""]))
    labels = np.array([0, 0, 0, 1, 1, -1])
    assert corpus.find_top_terms(labels, 3, term_count=1) == [["batteries"], ["screens"], []]
    assert "the" not in corpus.find_top_terms(np.zeros(6, int), 1)[0]


def test_top_terms_treat_integer_weights_as_repeats():
    texts, topics = make_documents(3, 90)
    weights = np.random.default_rng(0).integers(1, 9, 90)
    row_indices = np.repeat(np.arange(90), weights)
    expected = Corpus(texts.gather(row_indices)).find_top_terms(topics[row_indices], 3)
    assert Corpus(texts, weights.astype(float)).find_top_terms(topics, 3) == expected
