"""Selection of a text file's encoding from chardet's ranking of the candidates."""

import re
from itertools import islice

lazy import chardet

from kentroid.core.errors import InputError
from kentroid.core.messages import Parameter
from kentroid.table.strings import quote_cell

_WESTERN_ENCODING = "cp1252"
_CANDIDATE_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *(f"cp{number}" for number in range(1250, 1258)),
    *("koi8-r", "cp932", "gb18030", "cp949", "big5hkscs"),
)
_NON_LATIN_CODE_PAGES = ("cp1251", "cp1253", "cp1255", "cp1256", "koi8-r")
# Symbols such as £ and short names score about equally in all code pages, so the others must exceed the confidence of
# cp1252 by a factor. Between these two factors the file is ambiguous.
_MAX_TIE_RATIO = 1.5
_MIN_DECISIVE_RATIO = 3
_HEADER_BYTES = 1000
_HEADER_WORD_COUNT = 8
_MAX_SAMPLE_WORD_COUNT = 1000
_MIN_WORD_BYTES = 3  # Shorter ones are symbols and units, such as £ and °C.
_MAX_WORD_BYTES = 30
_ASCII_LETTERS = bytes(range(ord("@"), 0x80))  # With the punctuation that is a trail byte in East Asian encodings.


def detect_encoding(file_name: str, block: bytes) -> str:
    """Return the name of the codec for `block`, or raise `InputError` if it is binary or the codec is ambiguous."""
    words = _sample_words(block)
    # chardet scores letter pairs, so digits and repeated cells mislead it. Null bytes mark UTF-16, UTF-32 or binary.
    sample = block if b"\0" in block else b" ".join([*words, b" "])
    candidates = _list_candidate_encodings(words)
    ranking = chardet.detect_all(sample, ignore_threshold=True, include_encodings=candidates, compat_names=False)
    encoding = ranking[0]["encoding"]
    if encoding is None:
        raise InputError(
            t"{file_name} is binary, not a table. Specify a CSV, Excel, Parquet, JSON Lines or .npy file, or set "
            t"{Parameter('encoding')} if it is text. To cluster the colors of an image, use `kentroid palette`."
        )
    if is_unicode_encoding(encoding):
        return encoding
    _check_not_corrupt_utf8(file_name, words)
    western_confidence = sum(result["confidence"] for result in ranking if result["encoding"] == _WESTERN_ENCODING)
    if ranking[0]["confidence"] >= _MIN_DECISIVE_RATIO * western_confidence:
        return encoding
    if ranking[0]["confidence"] > _MAX_TIE_RATIO * western_confidence:
        _check_same_text(file_name, words, encoding)
    return _WESTERN_ENCODING


def is_unicode_encoding(encoding: str) -> bool:
    return encoding.lower().startswith(("ascii", "utf"))


def _sample_words(block: bytes) -> list[bytes]:
    """Return the distinct words that have non-ASCII bytes, and the first few others, which indicate the language."""
    words = []
    if not block.isascii():
        for match in islice(re.finditer(rb"[\x80-\xff][@-\xff]*", block), _MAX_SAMPLE_WORD_COUNT):
            preceding_bytes = block[max(0, match.start() - _MAX_WORD_BYTES) : match.start()]
            words.append(preceding_bytes[len(preceding_bytes.rstrip(_ASCII_LETTERS)) :] + match[0])
    header_words = filter(bytes.isascii, re.findall(rb"[@-\xff]+", block[:_HEADER_BYTES]))
    return list(dict.fromkeys([*words, *islice(header_words, _HEADER_WORD_COUNT)]))


def _list_candidate_encodings(words: list[bytes]) -> list[str]:
    """Omit the code pages of other alphabets if most non-ASCII words also have ASCII letters, as "café" has."""
    has_ascii_letter = [bool(re.search(rb"[A-Za-z]", word)) for word in words if not word.isascii()]
    is_latin = 2 * sum(has_ascii_letter) > len(has_ascii_letter)
    return [name for name in _CANDIDATE_ENCODINGS if not (is_latin and name in _NON_LATIN_CODE_PAGES)]


def _check_not_corrupt_utf8(file_name: str, words: list[bytes]) -> None:
    """Reject UTF-8 text that has some invalid bytes, because any code page would garble its valid characters."""
    non_ascii_words = [word for word in words if not word.isascii()]
    invalid_words = [word for word in non_ascii_words if word.decode(errors="ignore").encode() != word]
    if invalid_words and 3 * len(invalid_words) <= 2 * len(non_ascii_words):
        raise InputError(
            t"{file_name} has UTF-8 text, but {quote_cell(invalid_words[0].decode(errors='replace'))} has a byte that "
            t"is invalid in UTF-8. Correct that cell, or specify another encoding with {Parameter('encoding')}."
        )


def _check_same_text(file_name: str, words: list[bytes], encoding: str) -> None:
    """Reject a file in which a word differs between `encoding` and cp1252."""
    for word in words:
        text = word.decode(encoding, errors="replace")
        western_text = word.decode(_WESTERN_ENCODING, errors="replace")
        if text != western_text and len(word) >= _MIN_WORD_BYTES:
            raise InputError(
                t"The encoding of {file_name} is ambiguous. It contains {quote_cell(text)} with "
                t"{Parameter('encoding', encoding)}, or {quote_cell(western_text)} with "
                t"{Parameter('encoding', _WESTERN_ENCODING)}. Specify the encoding."
            )
