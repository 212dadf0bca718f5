"""Neither a saved model nor a default report contains the value of an individual row."""

import json

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from kentroid import load, segment
from kentroid.preprocessing.disclosure import MIN_GROUP_SIZE
from kentroid.projection.planar import decode_values
from kentroid.report.redaction import redact_scatter
from kentroid.report.scatter_data import build_static_scatter
from kentroid.segmentation.disclosure import coarsen_small_clusters, format_disclosure_notes


def make_salaries(row_count, sigma=0.3):
    rng = np.random.default_rng(row_count)
    return pl.DataFrame({"salary": rng.lognormal(11, sigma, row_count), "tenure": rng.uniform(1, 30, row_count)})


def save_and_load(segmentation, directory):
    segmentation.save(directory / "model.json")
    return load(directory / "model.json")


def render_report(segmentation, directory, **options):
    segmentation.report(directory / "report.html", **options)
    return (directory / "report.html").read_text("utf-8")


def decode_parameters(model, name):
    """Return each number that `model` holds about the column `name`, in the column's unit."""
    state = model.feature_space.preprocessor
    index = state.feature_indices[name].start
    feature = state.numeric_features[index]
    encoded_values = np.array([0, feature.low, feature.high, *model.encoded_centers[:, index]])
    cuts = model.feature_space.histograms[name].cuts
    return np.array([*decode_values(feature, encoded_values), *cuts, feature.log_unit or 0])


@pytest.mark.parametrize(
    ("row_count", "sigma", "k"), [(6, 0.3, 2), (10, 0.3, 2), (10, 0.3, 6), (45, 1.5, 3), (101, 2, 4)]
)
def test_model_contains_no_value_of_a_row(row_count, sigma, k, tmp_path):
    table = make_salaries(row_count, sigma)
    segmentation = segment(table, k)
    model = save_and_load(segmentation, tmp_path)
    for column in table:
        parameters = decode_parameters(model, column.name)
        assert not np.isclose(parameters[:, None], column.to_numpy(), rtol=1e-5).any()
        assert all(
            count == 0 or count >= MIN_GROUP_SIZE for count in model.feature_space.histograms[column.name].counts
        )
    assert_array_equal(model.predict(table).labels, segmentation.labels)


@pytest.mark.parametrize("rare_value", [12_345.0, 87_654.0])
def test_model_hides_the_rare_value_of_a_binary_column(rare_value, tmp_path):
    table = make_salaries(60).with_columns(bonus=pl.Series([50_000.0] * 59 + [rare_value]))
    model = save_and_load(segment(table, 2, columns="salary,tenure,bonus"), tmp_path)
    assert not np.isclose(decode_parameters(model, "bonus"), rare_value, rtol=1e-3).any()


@pytest.mark.parametrize("row_count", [5, 10, 30, 1000])
def test_drift_is_detected_without_the_extreme_values(row_count, tmp_path):
    table = make_salaries(row_count)
    model = save_and_load(segment(table, 1), tmp_path)
    new_table = make_salaries(500)
    assert model.predict(new_table).drift == []
    for factor in (0.01, 100):
        drifts = model.predict(new_table.with_columns(pl.col("salary") * factor)).drift
        assert [drift.column for drift in drifts] == ["salary"]


def test_rare_levels_are_pooled(tmp_path):
    table = make_salaries(20).with_columns(job=pl.Series(["clerk"] * 9 + ["nurse"] * 8 + ["pilot"] * 2 + ["mayor"]))
    segmentation = segment(table, 2)
    assert "job" in save_and_load(segmentation, tmp_path).features
    content = (tmp_path / "model.json").read_text() + render_report(segmentation, tmp_path)
    assert "nurse" in content
    assert "pilot" not in content
    assert "mayor" not in content


@pytest.mark.parametrize("contact", ["ann@example.com", "+1 415-555-0134"])
def test_contact_details_among_other_levels_are_pooled(contact, tmp_path):
    table = make_salaries(100).with_columns(channel=pl.Series(["web"] * 50 + ["shop"] * 45 + [contact] * 5))
    assert "channel" not in segment(table, 2).features
    segmentation = segment(table, 2, columns="*")
    assert "channel" in save_and_load(segmentation, tmp_path).features
    assert contact not in (tmp_path / "model.json").read_text() + render_report(segmentation, tmp_path)


def test_location_of_a_single_row_is_not_saved(tmp_path):
    points = np.r_[np.random.default_rng(0).normal([48, 2], 0.01, (30, 2)), [[48.7654, 2.9876]]]
    table = pl.DataFrame(points, ["latitude", "longitude"], orient="row")
    segmentation = segment(table, 2)
    prediction = save_and_load(segmentation, tmp_path).predict(table)
    assert_array_equal(prediction.labels, segmentation.labels)
    assert prediction.distances[-1] > 1
    assert "48.76" not in json.dumps(prediction.model.names) + render_report(segmentation, tmp_path)


def test_notes_say_whether_a_small_center_is_rounded():
    for row_count, k, expected in [(5, 4, "rounded"), (2, 1, "exact")]:
        segmentation = segment(make_salaries(row_count), k)
        (note,) = format_disclosure_notes(segmentation, coarsen_small_clusters(segmentation))
        assert f"is {expected}" in note


def test_report_shows_individual_values_only_with_examples(tmp_path):
    table = make_salaries(300).with_columns(
        pl.Series("salary", [98_765_432.0, *range(1000, 1299)]),
        award=pl.Series([None, 7_654_321.0] + [None] * 298),
    )
    segmentation = segment(table, 3, columns="salary,tenure", describe="award", scale="standard")
    assert segmentation.sizes[-1] == 1
    default_page = render_report(segmentation, tmp_path)
    examples_page = render_report(segmentation, tmp_path, examples=True)
    assert "salary has an outlying value in 1 row (1)" in default_page
    for value in ("98,765,432", "7,654,321"):
        assert value not in default_page
        assert value in examples_page


def test_report_scatter_does_not_distinguish_close_values():
    scatter = build_static_scatter(segment(make_salaries(50), 2))
    redacted_points = redact_scatter(scatter).points
    assert 0 < np.abs(redacted_points - scatter.points).max() < 0.2
    scatter.points[:] += 1e-7
    assert_array_equal(redact_scatter(scatter).points, redacted_points)


@pytest.mark.parametrize("pattern", ["", "*/*.csv", "**/*", "smith/*.csv"])
def test_report_contains_no_directory_name_or_stray_cell(pattern, tmp_path):
    directory = tmp_path / "layoffs" / "smith"
    directory.mkdir(parents=True)
    lines = make_salaries(200).write_csv().splitlines()
    (directory / "a.csv").write_text("\n".join([*lines, "ask Jones,3", *lines[1:]]))
    (directory / "b.csv").write_text("\n".join(lines))
    (directory / "notes.pdf").write_text("text")
    segmentation = segment(tmp_path / "layoffs" / pattern, 2)
    assert "Jones" in str(segmentation.source.notes)
    page = render_report(segmentation, tmp_path)
    assert not [word for word in ("layoffs", "smith", "Jones") if word in page]
