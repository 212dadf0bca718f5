"""Quoting and malformed records in CSV files."""

import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kentroid.core.errors import InputError
from kentroid.io.read import read_table

HEADER = "name,height,visits\n"
ROWS = "Zoë,1.5,3\nBo,2.25,14\nCy,-0.5,7\nDi,4,2\nEd,3.75,9\n"
LONG_ROW = "Lee, Flo,1,2\n"
MALFORMED_FILES = {
    "long middle row": (HEADER + ROWS + LONG_ROW + ROWS, "Line 7 .* 4 fields, but the table has 3 columns"),
    "long first row": (HEADER + LONG_ROW + ROWS, "Line 2 .* 4 fields, but the table has 3 columns"),
    "long last row": (HEADER + ROWS + LONG_ROW, "Line 7 .* 4 fields, but the table has 3 columns"),
    "long row after the sample": (HEADER + ROWS * 301 + LONG_ROW + ROWS, "Line 1,507"),
    "unclosed quote": (HEADER + ROWS + '"Flo,1,2\n' + ROWS, "line 7 .* never closed"),
    "truncated": (HEADER + ROWS + "Flo,1.", "truncated"),
    "short whitespace-separated row": ("a b c\n1 2 3\n4 5\n6 7 8\n9 1 2\n", "which is missing"),
    "header only": (HEADER, "no rows"),
    "separators only": (",,\n,,\n", "is empty"),
}


def test_literal_quotes_and_quoted_line_breaks_are_preserved(read_content):
    table = read_content('item,n\n5" nail,1\n"two\nlines",2\n"old\rbreak",3\n7" nail,4\n')
    assert table.read_cells()["item"].to_list() == ['5" nail', "two\nlines", "old\rbreak", '7" nail']


@pytest.mark.parametrize("separator", ["\t", ",", ";"])
@pytest.mark.parametrize("line_break", ["\n", "\r\n"])
@pytest.mark.parametrize("closing_cell", ['Pipe 12"', '12" pipe', '"Other'])
@pytest.mark.parametrize(("opening_column", "closing_column"), [(0, 0), (0, 3), (3, 0), (3, 3)])
@pytest.mark.parametrize("closing_row", [6, 20])
def test_stray_quotes_merge_no_rows(
    read_content, separator, line_break, closing_cell, opening_column, closing_column, closing_row
):
    rows = [[f"item {index}", str(index), f"{index}.5", "text"] for index in range(30)]
    rows[5][opening_column] = '"Weird name'
    rows[closing_row][closing_column] = closing_cell
    lines = map(separator.join, [["name", "n", "x", "note"], *rows])
    table = read_content(line_break.join(lines) + line_break)
    assert list(map(list, table.read_cells().rows())) == rows
    assert "line 7" in table.notes[0]


def test_stray_quotes_in_tsv_of_text_merge_no_rows(read_content):
    rows = [("ham", "Fine"), ("spam", '"Win now'), ("ham", "See you"), ("ham", 'A 12"'), ("spam", "Call")]
    table = read_content("label\ttext\n" + "".join(f"{label}\t{text}\n" for label, text in rows))
    assert table.read_cells().rows() == rows


def test_quoted_lines_with_separators_are_one_cell(read_content):
    cells = ["Hello\nwell, then\nso, bye", "1 High St\nLeeds, UK", "Items\n3, maybe 4"]
    table = read_content("n,text\n" + "".join(f'{index},"{cell}"\n' for index, cell in enumerate(cells)))
    assert table.read_cells()["text"].to_list() == cells


def test_field_beyond_limit_of_csv_module_is_parsed(read_content):
    field_size_limit = csv.field_size_limit()
    long_field = "x" * 1_000_000
    table = read_content(f'n,text\n1, "{long_field}"\n2, "y"\n')  # The padded quotes require the lenient tokenizer.
    assert table.read_cells()["text"].to_list() == [long_field, "y"]
    assert csv.field_size_limit() == field_size_limit


@pytest.mark.parametrize(("content", "expected_message"), MALFORMED_FILES.values(), ids=MALFORMED_FILES)
def test_malformed_file_is_rejected_with_cause(read_content, content, expected_message):
    with pytest.raises(InputError, match=expected_message):
        read_content(content)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    rows=st.lists(st.tuples(st.text('ab ,;"\n\té', max_size=6), st.integers(-99, 99), st.floats(0, 1)), min_size=2),
    separator=st.sampled_from(",;\t|"),
    line_terminator=st.sampled_from(["\n", "\r\n"]),
)
def test_output_of_csv_writer_round_trips(tmp_path_factory, rows, separator, line_terminator):
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=separator, lineterminator=line_terminator).writerows([("note", "n", "x"), *rows])
    path = tmp_path_factory.getbasetemp() / "written.csv"
    path.write_bytes(buffer.getvalue().encode())
    parsed_rows = [(text.strip(), *numbers) for text, *numbers in read_table(path).read_cells().fill_null("").rows()]
    assert parsed_rows == [(text.strip(), *map(str, numbers)) for text, *numbers in rows]
