from types import SimpleNamespace

import pytest

from kentroid.report.text import LINE_WIDTH, describe_quality, format_summary


@pytest.mark.parametrize(
    ("silhouette", "stability", "expected"),
    [
        (0.5, 0.75, "They are well separated and are stable."),
        (0.25, 0.6, "They are moderately separated but are only partly stable."),
        (0.24, 0.9, "They overlap but are stable."),
        (0.1, 0.59, "They overlap and are unstable."),
    ],
)
def test_quality_sentence_follows_the_thresholds(silhouette, stability, expected):
    scores = SimpleNamespace(has_groups=True, silhouette=silhouette, stability=stability)
    assert describe_quality(scores, with_scores=False) == expected


def test_notes_are_wrapped_under_one_topic(segmentation):
    lines = format_summary(segmentation, ["first " * 40, "second"]).splitlines()
    assert max(map(len, lines)) <= LINE_WIDTH
    assert sum(line.startswith("Read") for line in lines) == 1
    assert " " * 12 + "second" in lines
