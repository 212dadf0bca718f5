"""Inference of numeric columns and their decimal separator."""

import pytest
from support.table_values import parse_column

from kentroid.core.errors import InputError


@pytest.mark.parametrize(
    ("cell", "expected_value"),
    [
        *[(cell, 1234.5) for cell in ("1,234.5", "1.234,5", "1 234,5", "1\u202f234,5", "1'234.5", "1234,5")],
        *[(cell, 1234.5) for cell in (" 1234.5 ", "$1,234.50", "1.234,50 €", "R$ 1.234,5", "CHF 1234.5", "1,2345E+03")],
        *[(cell, -12.5) for cell in ("(12.5)", "12.5-", "\u221212.5", "-$12.50", "$-12.5", "($12.50)", "-12,5 %")],
        ("12,34,567", 1234567),
        ("1.234.567", 1234567),
        ("\uff11\uff12", 12),
        ("2,5e-3", 0.0025),
        ("40%", 40),
    ],
)
def test_localized_number_is_parsed(cell, expected_value):
    assert parse_column(cell, "7").values.to_list() == [expected_value, 7]


@pytest.mark.parametrize("token", ["", " ", "NA", "n/a", "NaN", "?", "-", "None", "#DIV/0!", "inf", None])
def test_missing_value_token_in_numeric_column_is_null(token):
    column = parse_column("1", token, "2")
    assert column.kind == "number"
    assert column.missing_count == 1
    assert column.values.to_list() == [1, None, 2]


@pytest.mark.parametrize(
    ("content", "expected_values"),
    [
        ("a;b\n1,234;1\n2,5;2\n", [1.234, 2.5]),
        ("a;b\n1,234;1\n2.5;2\n", [1234, 2.5]),
        ("a;b\n1,234;0,5\n2,500;2\n", [1.234, 2.5]),
        ("a;b\n1,234;0.5\n2,500;2\n", [1234, 2500]),
        ("a;b\n1.234;0,5\n2.500;2\n", [1234, 2500]),
        ("a;b\n1.234;0.5\n2.500;2\n", [1.234, 2.5]),
        ("a,b\n1.234,1\n2.500,2\n", [1.234, 2.5]),
        ('a,b\n"1,234",1\n700,2\n', [1234, 700]),
    ],
)
def test_ambiguous_separator_is_resolved_by_other_cells(read_content, content, expected_values):
    assert read_content(content).read_values("a").to_list() == expected_values


@pytest.mark.parametrize(
    "content",
    [
        'a,b\n1.234,"1,2"\n2.500,"3,5"\n',
        "a;b\n1.234;1\n2.500;2\n",
        "a\tb\n1,234\t1\n2,500\t2\n",
        "a;b;c\n1,234;0,5;0.5\n2,500;2;2\n",
    ],
)
def test_unresolved_separator_requires_decimal_option(read_content, content):
    with pytest.raises(InputError, match="`decimal="):
        read_content(content)
    assert {read_content(content, decimal=decimal).read_values("a")[0] for decimal in ".,"} == {1.234, 1234}


def test_last_row_can_determine_decimal_separator(read_content):
    assert read_content("a;b\n" + "1,250;1\n" * 5000 + "1,5;2\n").read_values("a").max() == 1.5


def test_rare_unparsable_value_is_missing_and_reported(read_content):
    table = read_content("a,b\n" + "1,2\n" * 30 + "about 3,2\n1,2\n")
    assert table.get_column("a").kind == "number"
    assert table.get_column("a").missing_count == 1
    assert "row 31 is 'about 3'" in table.notes[0]


@pytest.mark.parametrize(
    "cells", [("<30", ">30", "30"), ("$1", "€2"), ("1-2", "3-4"), ("10.0.0.1", "10.0.0.2"), ("12:30", "13:45")]
)
def test_column_that_only_resembles_numbers_is_text(cells):
    assert parse_column(*cells).values.to_list() == list(cells)


@pytest.mark.parametrize(
    ("cell", "expected_value"),
    [
        ("100+", 100),
        (">120", 120),
        ("< 0.5", 0.5),
        ("≥1,000.5", 1000.5),
        ("<-3", -3),
        ("$250+", 250),
        ("65 or more", 65),
    ],
)
def test_censored_value_is_its_bound(cell, expected_value):
    assert parse_column("1", "2", cell, cell).values.to_list() == [1, 2, expected_value, expected_value]


@pytest.mark.parametrize("marker", ["(X)", "[c]", "**", "Don't know", "Don\u2019t know", "Prefer not to say", "k.A."])
def test_conventional_marker_is_missing_at_any_frequency(marker):
    assert parse_column(*["1", marker, "2", marker, marker] * 4).values.to_list() == [1, None, 2, None, None] * 4


def test_repeated_word_is_missing_among_measurements_and_a_level_among_few_numbers():
    measurements = parse_column(*map(str, range(80)), *["pending"] * 20)
    assert (measurements.kind, measurements.missing_count) == ("number", 20)
    assert parse_column(*["K", *map(str, range(1, 13))] * 10).kind == "text"


@pytest.mark.parametrize(
    ("cells", "expected_values"),
    [(("40%", "0.25"), [0.4, 0.25]), (("40%", "25"), [40, 25]), (("40%", "0"), [40, 0]), (("0.4%", "0.2"), [0.4, 0.2])],
)
def test_percentage_takes_the_scale_of_the_other_cells(cells, expected_values):
    assert parse_column(*cells).values.to_list() == expected_values
