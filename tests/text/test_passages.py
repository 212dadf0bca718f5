from hypothesis import given, settings
from hypothesis import strategies as st

from kentroid.text.passages import Passage, split_to_limit


def count_bytes(texts):
    return [len(text.encode()) for text in texts]


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.text("aé語😀", min_size=1), min_size=1).map(" ".join), st.integers(1, 40))
def test_passages_fit_the_limit_and_contain_every_character_in_order(text, max_token_count):
    (passages,) = split_to_limit([text], count_bytes, max_token_count)
    assert "".join(passage.text for passage in passages).replace(" ", "") == text.replace(" ", "")
    for passage in passages:
        assert passage.weight == len(passage.text.encode()) > 0
        assert passage.weight <= max_token_count or len(passage.text) == 1


def test_texts_are_split_at_spaces_and_only_if_they_exceed_the_limit():
    assert split_to_limit(["one two three four", "one two three"], count_bytes, 13) == [
        [Passage("one two", 7), Passage("three four", 10)],
        [Passage("one two three", 13)],
    ]
