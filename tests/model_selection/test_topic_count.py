import numpy as np
import polars as pl
import pytest
from support.documents import make_documents

from kentroid import KMeans
from kentroid.model_selection.topic_count import select_topic_count
from kentroid.text.corpus import Corpus


def select_for_texts(texts, candidates=None):
    _, vectors = Corpus(texts).fit_vectorizer(None)
    return select_topic_count(vectors, None, candidates, np.random.default_rng(0))


@pytest.mark.parametrize(("topic_count", "document_count"), [(2, 10), (3, 12), (2, 200), (5, 50), (25, 600)])
def test_distinct_topics_are_counted(topic_count, document_count):
    texts, _ = make_documents(topic_count, document_count, terms_per_topic=8, shared_term_count=1)
    assert select_for_texts(texts).k == topic_count


@pytest.mark.parametrize("document_count", [8, 400])
def test_overlapping_topics_from_two_sources_give_a_moderate_k_with_low_confidence(document_count):
    rng = np.random.default_rng(0)
    texts = [" ".join(f"s{index % 2}w{word}" for word in rng.zipf(1.1, 8) % 300) for index in range(document_count)]
    selection = select_for_texts(pl.Series(texts))
    assert 3 <= selection.k <= 20
    assert selection.confidence == "low"


@pytest.mark.parametrize("texts", [["apple"], ["apple", "brick"], ["apple", "brick", "cloud", "dog"]])
def test_repeated_documents_give_one_topic_each(texts):
    assert select_for_texts(pl.Series(texts * 20)).k == len(texts)


def test_selected_k_is_among_the_candidates():
    texts, _ = make_documents(6, 300)
    assert select_for_texts(texts, range(2, 13)).k == select_for_texts(texts, range(6, 9)).k == 6
    selection = select_for_texts(texts, range(8, 11))
    assert [score.k for score in selection.scores] == [8, 9, 10]
    assert selection.k == 8
    assert select_for_texts(texts, range(2, 4)).warnings


def test_heavily_duplicated_text_does_not_change_the_topic_count():
    texts, _ = make_documents(6, 300)
    assert select_for_texts(pl.concat([texts, texts.gather([0] * 1000)])).k == 6


def test_wcss_covers_all_rows_when_a_sample_is_clustered():
    texts, _ = make_documents(3, 12_000)
    _, vectors = Corpus(texts).fit_vectorizer(None)
    selection = select_topic_count(vectors, None, [3], np.random.default_rng(0))
    model = KMeans(3, metric="cosine", random_state=0).fit(vectors)
    expected_wcss = ((vectors - model.cluster_centers_[model.labels_]) ** 2).sum()
    assert selection.scores[0].wcss == pytest.approx(expected_wcss, 1e-4)
