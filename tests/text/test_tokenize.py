import re
from collections import Counter

import numpy as np
import polars as pl
import pytest

from kentroid.text.tokenize import count_words


@pytest.mark.parametrize(
    ("text", "expected_words"),
    [
        ("C++ or C#, in 3D", {"c++", "c#", "3d"}),
        ("İstanbul Straße नमस्ते Москва", {"istanbul", "straße", "नमस्ते", "москва"}),
        ("我们在北京学习iPhone电池", {"北京", "学习", "iphone", "电池"}),
        ("東京でアプリケーションとサッカーの試合", {"東京", "アプリケーション", "サッカー", "試合"}),
        ("ทำงานสำเร็จ", {"สำเร็จ"}),
    ],
)
def test_words_are_tokenized_intact_in_any_script(text, expected_words):
    assert expected_words <= set(count_words(pl.Series([text])).terms)


def test_word_counts_match_naive_reference():
    rng = np.random.default_rng(0)
    texts = ["".join(rng.choice(list("abAB  ,\n-"), length)) for length in rng.integers(0, 60, 300)]
    word_counts = count_words(pl.Series(texts))
    for text, row in zip(texts, word_counts.counts.toarray(), strict=True):
        actual = {word: count for word, count in zip(word_counts.terms, row, strict=True) if count}
        assert actual == Counter(re.findall("[ab]{2,}", text.lower()))
