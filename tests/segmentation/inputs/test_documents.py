import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from support.input_kinds import TOPICS, make_documents

from kentroid import InputError, segment

MESSAGES = make_documents()


@pytest.fixture(scope="module")
def segmentation():
    return segment(MESSAGES, 3, text="message", label="group")


def test_topics_are_named_by_their_top_terms(segmentation):
    assert segmentation.evaluation.all.accuracy == 1
    for cluster, words in zip(segmentation.to_dict()["clusters"], TOPICS.values(), strict=True):
        assert set(cluster["terms"][:5]) <= set(words.split())
        assert cluster["name"] == ", ".join(cluster["terms"][:3])


def test_documents_are_quoted_only_in_the_summary_and_in_a_report_with_examples(segmentation, tmp_path):
    typical_text = MESSAGES["message"][segmentation.typical_rows[0][0]].removeprefix("<p>").removesuffix("</p>")
    segmentation.report(tmp_path / "default.html")
    segmentation.report(tmp_path / "examples.html", examples=True)
    segmentation.save(tmp_path / "model.json")
    assert f"> {typical_text}" in str(segmentation)
    assert typical_text in (tmp_path / "examples.html").read_text("utf-8")
    for file_name in ("default.html", "model.json"):
        assert "About the" not in (tmp_path / file_name).read_text("utf-8")
    assert "About the" not in segmentation._repr_html_() + str(segmentation.to_dict())


def test_empty_document_keeps_its_row_and_has_no_cluster():
    empty_documents = pl.DataFrame({"message": [None, " ", "<br>", "the of and", "my parcel"], "group": "none"})
    segmentation = segment(pl.concat([empty_documents, MESSAGES]), 3, text="message", missing="My parcel")
    assert segmentation.table["cluster"].is_null().arg_true().to_list() == [0, 1, 2, 3, 4]
    assert "5 rows without a usable word" in segmentation.warnings[0]
    assert (segmentation.predict(empty_documents).labels == -1).all()


def test_directory_of_text_files_is_clustered_and_predicted(segmentation, tmp_path):
    for index, text in enumerate(MESSAGES["message"]):
        (tmp_path / f"{index}.txt").write_text(text)
    from_directory = segment(tmp_path, 3)
    assert_array_equal(from_directory.labels, segmentation.labels)
    assert f"> {segmentation.typical_rows[0][0]}.txt: About the" in str(from_directory)
    assert_array_equal(segmentation.predict(tmp_path).labels, segmentation.labels)


def test_ambiguous_first_line_requires_the_header_option(segmentation, tmp_path):
    (tmp_path / "lines.txt").write_text("\n".join(MESSAGES["message"]) + "\n")
    with pytest.raises(InputError, match="`header=False`"):
        segment(tmp_path / "lines.txt", 3)
    assert_array_equal(segment(tmp_path / "lines.txt", 3, header=False).labels, segmentation.labels)


def test_excluded_prose_column_suggests_the_text_option():
    assert "[override: --text]" in str(segment(MESSAGES, 2))


def test_held_out_documents_are_scored():
    assert segment(MESSAGES, 3, label="group", test_size=0.3).evaluation.test.accuracy == 1


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (MESSAGES, {"text": "message", "rules": True}, "`rules`"),
        (MESSAGES, {"text": "message", "metric": "euclidean"}, "cannot be combined with `metric='euclidean'`"),
        (MESSAGES, {"text": "message", "columns": "group"}, "cannot be combined with `columns`"),
        (MESSAGES, {"text": "message,group"}, "one column"),
        (MESSAGES, {"columns": "message"}, "`text"),
        (MESSAGES.select("message", copy="message"), {}, "`text`"),
        (pl.DataFrame({"n": np.arange(9.5)}), {"text": "n"}, "holds numbers, not documents"),
        (np.full((5, 2), np.nan), {"text": "1"}, "is empty, but must hold documents"),
        (pl.DataFrame({"n": [1.5, 4, 2]}), {"embed": "any"}, "Name their column with `text`"),
        (pl.DataFrame({"note": ["the", "<b>of</b>", "and"]}), {"text": "note"}, "No words are left"),
    ],
)
def test_invalid_document_input_is_rejected(source, options, message):
    with pytest.raises(InputError, match=message):
        segment(source, 2, **options)
