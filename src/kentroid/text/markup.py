"""Removal of HTML tags, character entities, URLs and email addresses from text."""

import html
from collections.abc import Callable

import polars as pl

# Feeds often drop an entity's ampersand. Only punctuation entities are repaired: "#233;" may be an order number.
_BROKEN_ENTITY = r"(?:^| )(#0*(?:3[2-9]|1[2-8][0-9]|82[0-9]{2})|amp|apos|gt|hellip|lt|[mn]dash|nbsp|quot|[lr][sd]quo);"
_ENTITY = r"&#?[0-9A-Za-z]{1,31};"
_HIDDEN_ELEMENTS = (r"(?s)<!--.*?-->", r"(?is)<script[\s>].*?</script\s*>", r"(?is)<style[\s>].*?</style\s*>")
# Text after a tag name must contain an attribute, so that "a<b and c>d" does not match.
_TAG = r"</?[A-Za-z][A-Za-z0-9:-]*(?:\s[^<>]*=[^<>]*|\s*/?)>|<!\[CDATA\[|<(?:![A-Za-z]|\?xml)[^<>]*>"
_URL = r"(?i-u:\b(?:https?://|ftp://|www\.))[!-~\p{Latin}]+"
_EMAIL = r"[\p{Latin}0-9._+-]+@[A-Za-z0-9-]+(?:\.[A-Za-z0-9-]+)+"


def strip_markup(texts: pl.Series) -> pl.Series:
    """Return the rendered text of each document without URLs and email addresses. Null becomes the empty string."""
    texts = texts.cast(pl.String).fill_null("")
    texts = _transform_matching(texts, ";", _unescape_entities)
    texts = _transform_matching(texts, "<", _remove_tags)
    texts = _transform_matching(texts, r"://|(?i-u:www\.)", lambda subset: subset.str.replace_all(_URL, " "))
    return _transform_matching(texts, "@", lambda subset: subset.str.replace_all(_EMAIL, " "))


def _transform_matching(texts: pl.Series, pattern: str, transform: Callable[[pl.Series], pl.Series]) -> pl.Series:
    """Apply `transform` only to the texts that contain `pattern`, which is much cheaper to test and usually rare."""
    row_indices = texts.str.contains(pattern).arg_true()
    if row_indices.is_empty():
        return texts
    return texts.clone().scatter(row_indices, transform(texts.gather(row_indices)))


def _unescape_entities(texts: pl.Series) -> pl.Series:
    texts = texts.str.replace_all(_BROKEN_ENTITY, "&${1};").str.replace_all("&(?:amp;)+", "&")
    entities = texts.str.extract_all(_ENTITY).explode().drop_nulls().unique().to_list()
    if not entities:
        return texts
    return texts.str.replace_many(entities, [html.unescape(entity) for entity in entities])


def _remove_tags(texts: pl.Series) -> pl.Series:
    for pattern in (*_HIDDEN_ELEMENTS, _TAG):
        texts = texts.str.replace_all(pattern, " ")
    return texts
