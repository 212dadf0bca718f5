"""Language detection, stop word removal and stemming.

Stop words come from the `stop-words` package and from `word_lists/`, which has one word per line. `english.txt`
replaces the package's list, which contains content words such as "computer" and "research". The other files extend the
package's lists, which are short or missing for those languages.
"""

import unicodedata
from dataclasses import dataclass
from importlib.resources import files

import numpy as np
import polars as pl
import Stemmer
import stop_words
from numpy.typing import NDArray
from scipy.sparse import csr_array

from kentroid.text.tokenize import TermCounts

_ENGLISH_INDEX = 0  # English is first in the list of languages, so it wins ties.
_MIN_STOP_WORD_FRACTION = 0.05  # of all words, for a language other than English to be the primary language
_MIN_DOCUMENT_FRACTION = 0.002  # of all documents, for a secondary language to be detected
_MIN_STOP_WORD_LEAD = 2  # distinct stop words by which a document must favor a secondary language
# A secondary language's stop word is removed only if this fraction of the documents that contain it is in the language.
_MIN_SAME_LANGUAGE_FRACTION = 0.25
# These languages are identified by their script, so one stop word is sufficient evidence.
_DISTINCT_SCRIPT_LANGUAGES = ("chinese", "japanese", "korean", "thai")
_SAMPLE_SIZE = 20_000


@dataclass(frozen=True, slots=True)
class WordNormalizer:
    """The stop words of every language in a corpus, and the Snowball stemmer of the primary language."""

    stop_words: tuple[str, ...]
    stemmer: str | None

    def normalize_words(self, words: pl.Series) -> pl.Series:
        """Return the stem of each word, or null for a stop word."""
        # One or two hiragana are inflections or particles. Chinese concatenates stop words into longer function words.
        function_word_pattern = r"^\p{Hiragana}{1,2}$"
        if han_stop_words := "".join(word for word in self.stop_words if len(word) == 1 and "一" <= word <= "鿿"):
            function_word_pattern += f"|^[{han_stop_words}]+$"
        is_stop_word = words.is_in(list(self.stop_words)) | words.str.contains(function_word_pattern)
        if self.stemmer:
            words = pl.Series(Stemmer.Stemmer(self.stemmer, 0).stemWords(words.to_list()), dtype=pl.String)
        return words.set(is_stop_word, None)


def fit_word_normalizer(word_counts: TermCounts) -> WordNormalizer:
    """Detect the languages of a corpus from its stop words, and return the normalizer for them.

    One language's stop words are another's content words ("die", "war"), so only detected languages contribute theirs.
    English always does.
    """
    stop_word_lists = _load_stop_word_lists()
    languages = list(stop_word_lists)
    all_stop_words = [word for word_list in stop_word_lists.values() for word in word_list]
    word_indices = word_counts.terms.is_in(all_stop_words).arg_true()
    words = word_counts.terms.gather(word_indices)
    sample = word_counts.counts[word_counts.find_distinct_rows()[:_SAMPLE_SIZE]]
    counts = sample[:, word_indices.to_numpy()].astype(np.float64)  # (documents, words)
    membership = np.column_stack([words.is_in(word_list).to_numpy() for word_list in stop_word_lists.values()])
    language_totals = (counts @ membership).sum(axis=0)

    # One ASCII word is not evidence, because it may be English: "dog" is a Danish stop word.
    evidence = (counts.sum(axis=0) > 0) * np.where(words.str.contains("^[a-z]+$"), 1, 2) @ membership
    is_plausible = (evidence > 1) & (language_totals >= _MIN_STOP_WORD_FRACTION * sample.data.sum(dtype=np.float64))
    primary_index = _ENGLISH_INDEX
    if language_totals[is_plausible].max(initial=0) > language_totals[_ENGLISH_INDEX]:
        primary_index = int(np.argmax(language_totals * is_plausible))

    detected_indices = [
        index
        for index, language in enumerate(languages)
        if index in (_ENGLISH_INDEX, primary_index)
        or (language in _DISTINCT_SCRIPT_LANGUAGES and language_totals[index])
    ]
    selected_words = {word for index in detected_indices for word in stop_word_lists[languages[index]]}
    for index, is_content_word in _detect_secondary_languages(counts, membership, detected_indices).items():
        selected_words |= set(stop_word_lists[languages[index]]) - set(words.filter(is_content_word))
    primary_language = languages[primary_index]
    return WordNormalizer(
        stop_words=tuple(sorted(selected_words)),
        stemmer=primary_language if primary_language in Stemmer.algorithms() else None,
    )


def _detect_secondary_languages(
    counts: csr_array, membership: NDArray[np.bool_], detected_indices: list[int]
) -> dict[int, NDArray[np.bool_]]:
    """Greedily add the languages that match some documents better than those in `detected_indices`.

    `counts` is (documents, words), and `membership` is (words, languages). The result maps each added language's index
    to a mask of the words that occur mostly in documents of other languages, where they are content words.
    """
    occurrences = counts.sign()
    match_counts = occurrences @ membership  # (documents, languages)
    content_word_masks: dict[int, NDArray[np.bool_]] = {}
    while True:
        best_match_counts = match_counts[:, [*detected_indices, *content_word_masks]].max(axis=1, keepdims=True)
        leads = match_counts - best_match_counts
        votes = (leads >= _MIN_STOP_WORD_LEAD).sum(axis=0)
        if votes.max() <= _MIN_DOCUMENT_FRACTION * len(match_counts):
            return content_word_masks
        index = int(np.argmax(votes))
        is_in_language = (leads[:, index] > 0) & (match_counts[:, index] >= _MIN_STOP_WORD_LEAD)
        content_word_masks[index] = is_in_language @ occurrences < _MIN_SAME_LANGUAGE_FRACTION * occurrences.sum(axis=0)


def _load_stop_word_lists() -> dict[str, list[str]]:
    """Return the normalized stop words of each language: English first, then the others alphabetically."""
    bundled_lists = {
        path.name.removesuffix(".txt"): path.read_text(encoding="utf-8").split()
        for path in (files("kentroid.text") / "word_lists").iterdir()
        if path.name.endswith(".txt")
    }
    word_lists = {"english": bundled_lists["english"]}
    for language in sorted({*stop_words.AVAILABLE_LANGUAGES, *bundled_lists} - {"english"}):
        words = stop_words.get_stop_words(language) if language in stop_words.AVAILABLE_LANGUAGES else []
        words = [unicodedata.normalize("NFKC", word).lower() for word in words + bundled_lists.get(language, [])]
        word_lists[language] = [word for word in words if word.isprintable() and " " not in word]
    return word_lists
