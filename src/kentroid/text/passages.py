"""Splitting of documents into passages that fit the input of a sentence-embedding model."""

import math
import re
from collections.abc import Callable
from itertools import batched, pairwise
from typing import Any, NamedTuple

import numpy as np

from kentroid.core.extras import import_optional

_TOKENIZER_BATCH_SIZE = 256
_TARGET_FILL_FRACTION = 0.9  # Token density varies within a text, so full passages would often need a second split.
_LAST_WORD_BOUNDARY = re.compile(r".*(?=\s)|.*(?=\W)", re.DOTALL)  # A space is preferred to punctuation.
_MAX_SAMPLED_PASSAGE_COUNT = 8
_BYTES_PER_TOKEN = 4
_DEFAULT_MAX_TOKEN_COUNT = 512


class Passage(NamedTuple):
    text: str
    weight: int  # in the mean of a document's passages


def split_by_tokens(model: Any, texts: list[str]) -> list[list[Passage]]:
    """Split each text into passages that `model` does not truncate, which are weighted by their token counts."""
    tokenizer = getattr(model, "tokenizer", None)
    if not isinstance(tokenizer, import_optional("transformers", extra="embed").PreTrainedTokenizerBase):
        return [[Passage(text, 1)] for text in texts]  # Static and word embeddings have no length limit.
    prompt = model.prompts.get(model.default_prompt_name) or ""

    def count_tokens(batch: list[str]) -> list[int]:
        encoding = tokenizer([prompt + text for text in batch], add_special_tokens=False, verbose=False)
        return list(map(len, encoding["input_ids"]))

    # The model's input also has special tokens, and possibly a chat template.
    features = model.preprocess(["a"], prompt=prompt or None)
    input_length = features["attention_mask"].sum() if "attention_mask" in features else features["input_ids"].numel()
    max_token_count = model.max_seq_length - (int(input_length) - count_tokens(["a"])[0])
    return [
        passages
        for batch in batched(texts, _TOKENIZER_BATCH_SIZE, strict=False)
        for passages in split_to_limit(list(batch), count_tokens, max(1, max_token_count))
    ]


def split_to_limit(
    texts: list[str], count_tokens: Callable[[list[str]], list[int]], max_token_count: int
) -> list[list[Passage]]:
    """Split each text until its passages have at most `max_token_count` tokens, or one character.

    Each part is counted again, because a part can have more tokens alone than it has within its text.
    """
    passage_lists = []
    for text, token_count in zip(texts, count_tokens(texts), strict=True):
        if token_count <= max_token_count or len(text) == 1:
            passage_lists.append([Passage(text, token_count)])
            continue
        parts = _split_evenly(text, math.ceil(token_count / (_TARGET_FILL_FRACTION * max_token_count)))
        nested_passages = split_to_limit(parts, count_tokens, max_token_count)
        passage_lists.append([passage for passages in nested_passages for passage in passages])
    return passage_lists


def _split_evenly(text: str, part_count: int) -> list[str]:
    """Split `text` into at most `part_count` parts of similar length, between words if possible."""
    part_count = min(part_count, len(text))
    max_shift = len(text) // part_count // 2
    offsets = [0]
    for index in range(1, part_count):
        offset = len(text) * index // part_count
        boundary = _LAST_WORD_BOUNDARY.match(text, offset - max_shift, offset + 1)
        offsets.append(boundary.end() if boundary else offset)
    return [part for start, stop in pairwise([*offsets, len(text)]) if (part := text[start:stop].strip())]


def sample_by_bytes(model: Any, texts: list[str]) -> list[list[Passage]]:
    """Return evenly spaced passages of equal length for each text, on which models of format 2 were fitted."""
    max_passage_bytes = _BYTES_PER_TOKEN * (model.max_seq_length or _DEFAULT_MAX_TOKEN_COUNT)
    passage_lists = []
    for text in texts:
        count = -(-len(text.encode()) // max_passage_bytes)
        indices = np.linspace(0, count - 1, min(count, _MAX_SAMPLED_PASSAGE_COUNT)).round().astype(int)
        passage_lists.append(
            [Passage(text[len(text) * index // count : len(text) * (index + 1) // count], 1) for index in indices]
        )
    return passage_lists
