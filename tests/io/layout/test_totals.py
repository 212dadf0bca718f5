"""Detection of totals, subtotals and statistics by their arithmetic."""

import numpy as np
import polars as pl
import pytest
from support.file_formats import capture_bytes

from kentroid.io import byte_stream
from kentroid.io.layout import totals

ROW_COUNT = 60


@pytest.fixture(params=["small", "large"])
def search_mode(request, monkeypatch):
    """Run a test also as a large table is searched: screened, aggregated and in several blocks."""
    if request.param == "large":
        monkeypatch.setattr(byte_stream, "BLOCK_BYTES", 500)
        for name, value in {"_MAX_UNSCREENED_CELL_COUNT": 0, "_MAX_UNAGGREGATED_CELL_COUNT": 0}.items():
            monkeypatch.setattr(totals, name, value)
        monkeypatch.setattr(totals, "_BLOCK_CELL_COUNT", 50)
        monkeypatch.setattr(totals, "_EDGE_ROW_COUNT", 8)


@pytest.fixture
def rows():
    rng = np.random.default_rng(0)
    return [
        [f"District {index}", round(rng.uniform(200, 1800), 1), int(rng.integers(10, 90)), round(rng.uniform(1, 9), 2)]
        for index in range(ROW_COUNT)
    ]


def summarize_rows(label, rows, function=np.sum):
    return [label, *function(np.array([row[1:] for row in rows]), axis=0).round(2).tolist()]


def format_csv(rows, format_number="{:.10g}".format, separator=","):
    lines = [["name", "spend", "visits", "rate"], *([name, *map(format_number, numbers)] for name, *numbers in rows)]
    return "".join(separator.join(line) + "\n" for line in lines)


def get_names(table):
    return table.read_cells()["name"].to_list()


@pytest.mark.usefixtures("search_mode")
class TestSmallAndLargeTables:
    @pytest.mark.parametrize("label", ["Total", "Nationwide", ""])
    @pytest.mark.parametrize("index", [0, ROW_COUNT // 2, ROW_COUNT])
    def test_sum_is_skipped_whatever_its_label_and_position(self, read_content, rows, label, index):
        content = format_csv([*rows[:index], summarize_rows(label, rows), *rows[index:]])
        table = read_content(content)
        assert get_names(table) == [row[0] for row in rows]
        assert label in table.notes[0]
        assert "--keep-totals" in table.notes[0]
        assert read_content(content, keep_totals=True).row_count == ROW_COUNT + 1

    @pytest.mark.parametrize("label", ["Total", "Total Gas", "Sum", "Average", "Median", "Count", ""])
    @pytest.mark.parametrize("index", [0, 2, ROW_COUNT - 1])
    def test_ordinary_row_with_label_of_total_is_data(self, read_content, rows, label, index):
        rows[index][0] = label
        assert read_content(format_csv(rows)).row_count == ROW_COUNT

    @pytest.mark.parametrize(
        ("format_number", "separator"),
        [
            ("{:.0f}".format, ","),
            ('"${:,.2f}"'.format, ","),
            ("{:,.0f}".format, "\t"),
            (lambda number: f"{number:,.0f}".replace(",", "."), ";"),
            (lambda number: f"{number:_.2f}".replace(".", ",").replace("_", " "), ";"),
        ],
    )
    def test_sum_of_rounded_and_formatted_numbers_is_skipped(self, read_content, rows, format_number, separator):
        content = format_csv([summarize_rows("Nationwide", rows), *rows], format_number, separator)
        assert read_content(content, decimal="," if separator == ";" else None).row_count == ROW_COUNT

    def test_total_can_have_rate(self, read_content, rows):
        total = [*summarize_rows("World", rows)[:-1], 4.4]
        assert read_content(format_csv([*rows, total])).row_count == ROW_COUNT

    @pytest.mark.parametrize("is_total_first", [False, True])
    def test_nested_subtotals_are_skipped(self, read_content, rows, is_total_first):
        rows[7][0] = "Total Gas"
        lines = []
        for region in (rows[:30], rows[30:]):
            for group in (region[:1], region[1:12], region[12:]):
                lines += [*group, summarize_rows("Subtotal", group)]
            lines.append(summarize_rows(f"Region {len(lines)} Total", region))
        lines.append(summarize_rows("Total", rows))
        step = -1 if is_total_first else 1
        assert get_names(read_content(format_csv(lines[::step]))) == [row[0] for row in rows[::step]]

    def test_statistics_are_skipped(self, read_content, rows):
        functions = {"Total": np.sum, "Average": np.mean, "Median": np.median, "Min": np.min, "Max": np.max}
        summaries = [summarize_rows(label, rows, function) for label, function in functions.items()]
        summaries += [summarize_rows("Std. dev.", rows, np.std), ["Count", *[ROW_COUNT] * 3]]
        assert read_content(format_csv(rows + summaries)).row_count == ROW_COUNT

    @pytest.mark.parametrize("label", ["", "Total"])
    def test_last_row_of_means_is_skipped(self, read_content, rows, label):
        assert read_content(format_csv([*rows, summarize_rows(label, rows, np.mean)])).row_count == ROW_COUNT

    @pytest.mark.parametrize("listed_row_count", [10, ROW_COUNT - 1])
    def test_total_of_incomplete_list_is_skipped(self, read_content, rows, listed_row_count):
        content = format_csv([*rows[:listed_row_count], summarize_rows("Total", rows)])
        assert read_content(content).row_count == listed_row_count


@pytest.mark.parametrize("has_grand_total", [False, True])
@pytest.mark.parametrize("step", [1, -1])
def test_subtotals_named_after_their_groups_are_skipped(read_content, rows, has_grand_total, step):
    groups = {"North": rows[:5], "East": rows[5:35], "South": rows[35:]}
    lines = [row for name, group in groups.items() for row in (*group, summarize_rows(name, group))]
    lines += [summarize_rows("Nationwide", rows)] * has_grand_total
    assert get_names(read_content(format_csv(lines[::step]))) == [row[0] for row in rows[::step]]


def test_breakdown_of_total_is_skipped(read_content, rows):
    regions = [summarize_rows(name, rows[offset::3]) for offset, name in enumerate(["North", "East", "South"])]
    content = format_csv([summarize_rows("Nationwide", rows), *regions, *rows])
    assert get_names(read_content(content)) == [row[0] for row in rows]


def test_total_includes_category_named_average(read_content):
    content = "name,votes\nPoor,120\nGood,455\nAverage,301\nTotal,876\n"
    assert get_names(read_content(content)) == ["Poor", "Good", "Average"]


@pytest.mark.parametrize("write", [pl.DataFrame.write_parquet, pl.DataFrame.write_ndjson])
def test_total_in_typed_file_is_skipped(read_content, rows, write):
    schema = {"name": pl.String, "spend": pl.Float32, "visits": pl.Float64, "rate": pl.Float64}
    frame = pl.DataFrame([*rows, summarize_rows("Nationwide", rows)], schema=schema, orient="row")
    content = capture_bytes(lambda file: write(frame, file))
    assert read_content(content).row_count == ROW_COUNT
    assert read_content(content, keep_totals=True).row_count == ROW_COUNT + 1


GENERATORS = {
    "small integers": lambda rng, shape: rng.integers(0, 6, shape),
    "sparse counts": lambda rng, shape: rng.poisson(0.2, shape),
    "heavy tails": lambda rng, shape: rng.pareto(1, shape).round(1),
    "centered": lambda rng, shape: (values := rng.normal(size=shape)) - values.mean(axis=0),
    "evenly spaced": lambda rng, shape: np.outer(np.arange(1, shape[0] + 1), rng.uniform(1, 99, shape[1]).round(2)),
    "geometric": lambda rng, shape: np.outer(2.0 ** np.arange(shape[0]), rng.integers(1, 3, shape[1])),
    "duplicates": lambda rng, shape: np.repeat(rng.uniform(size=shape), 2, axis=0),
    "cumulative": lambda rng, shape: rng.uniform(size=shape).cumsum(axis=0),
}


@pytest.mark.parametrize("generate", GENERATORS.values(), ids=GENERATORS)
def test_data_without_totals_loses_no_row(read_content, generate):
    rng = np.random.default_rng(0)
    for row_count in (3, 4, 6, 12, 40):
        for column_count in (1, 2, 5, 20):
            frame = pl.from_numpy(generate(rng, (row_count, column_count)), orient="row")
            assert read_content(frame.write_csv()).row_count == frame.height
