import polars as pl
import pytest

from kentroid.text.stop_words import fit_word_normalizer
from kentroid.text.tokenize import count_words


def find_content_words(texts):
    word_counts = count_words(pl.Series(texts))
    stems = fit_word_normalizer(word_counts).normalize_words(word_counts.terms)
    return set(word_counts.terms.filter(stems.is_not_null()))


@pytest.mark.parametrize(
    ("text", "expected_words"),
    [
        ("They won't say that the computer is in the war", {"computer", "war"}),
        ("L'équipe de la ville et les joueurs", {"équipe", "ville", "joueurs"}),
        ("Der Hund war mit dem Ball in der Küche", {"hund", "ball", "küche"}),
        ("El perro y la pelota de los niños", {"perro", "pelota", "niños"}),
        ("Собака и кошка на улице", {"собака", "кошка", "улице"}),
        ("我们的电池没有问题", {"电池", "问题"}),
        ("これは東京のラーメンです", {"東京", "ラーメン"}),
    ],
)
def test_stop_words_of_the_detected_language_are_removed(text, expected_words):
    assert find_content_words([text]) == expected_words


def test_secondary_language_stop_words_are_removed_unless_they_are_primary_content_words():
    english_texts = [f"The war is on in the town of a{index}" for index in range(90)]
    german_texts = [f"Der Hund war mit dem Ball und der b{index}" for index in range(10)]
    content_words = find_content_words(english_texts + german_texts)
    assert {word for word in content_words if word.isalpha()} == {"war", "town", "hund", "ball"}
