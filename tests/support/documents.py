"""Synthetic documents with known topics."""

import numpy as np
import polars as pl


def make_documents(topic_count, document_count, *, terms_per_topic=12, shared_term_count=2, seed=0):
    """Return the texts and their topics. A text has six terms of its topic, and `shared_term_count` of no topic."""
    rng = np.random.default_rng(seed)
    topics = np.arange(document_count) % topic_count
    texts = []
    for topic in topics:
        topic_terms = [f"t{topic}w{index}" for index in rng.integers(terms_per_topic, size=6)]
        shared_terms = [f"and any{index}" for index in rng.integers(30, size=shared_term_count)]
        texts.append(" ".join(["The", *topic_terms, *shared_terms]))
    return pl.Series("text", texts), topics


def append_texts(texts, *extra_texts):
    return pl.concat([texts, pl.Series(extra_texts, dtype=pl.String)])
