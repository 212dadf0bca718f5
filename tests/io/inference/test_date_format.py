"""Inference of date formats."""

from datetime import date, datetime

import pytest
from support.table_values import parse_column


@pytest.mark.parametrize(
    "cells",
    [
        ("2024-02-01", "2024-01-31"),
        ("01/02/2024", "31/01/2024"),
        ("2/1/24", "1/31/24"),
        ("01.02.2024", "31.01.2024"),
        ("1 Feb 2024", "31 January 2024"),
        ("01-Feb-24", "31-Jan-24"),
        ("Feb 1, 2024", "January 31, 2024"),
    ],
)
def test_one_date_format_is_inferred_for_whole_column(cells):
    assert parse_column(*cells).values.to_list() == [date(2024, 2, 1), date(2024, 1, 31)]


@pytest.mark.parametrize(
    "cell", ["2024-01-31 14:30", "2024-01-31T14:30:00Z", "2024-01-31T15:30:00.000+01:00", "1/31/2024 2:30 PM"]
)
def test_time_of_day_is_parsed_and_offset_is_converted_to_utc(cell):
    assert parse_column(cell).values.to_list() == [datetime(2024, 1, 31, 14, 30)]


def test_dates_that_fit_both_orders_are_ambiguous_without_date_order(read_content):
    content = "day,n\n01/02/2024,1\n03/04/2024,2\n"
    assert "`date_order='mdy'`" in str(read_content(content).get_column("day").ambiguity)
    assert read_content(content, date_order="mdy").read_values("day")[0] == date(2024, 1, 2)
    assert read_content(content, date_order="dmy").read_values("day")[0] == date(2024, 2, 1)


def test_cells_that_fit_one_order_take_precedence_over_date_order(read_content):
    table = read_content("day,n\n01/02/2024,1\n01/25/2024,2\n", date_order="dmy")
    assert table.read_values("day").to_list() == [date(2024, 1, 2), date(2024, 1, 25)]


def test_equal_evidence_for_both_orders_is_ambiguous(read_content):
    assert read_content("day,n\n" + "01/02/2024,1\n" * 60 + "13/01/2024,1\n01/13/2024,1\n").get_column("day").ambiguity


def test_rare_dates_in_another_syntax_are_parsed():
    values = parse_column("2024-03-01", *["25/01/2024"] * 80, "2/3/24", "4 Mar 2024").values
    assert values.gather([0, -2, -1]).to_list() == [date(2024, 3, 1), date(2024, 3, 2), date(2024, 3, 4)]


def test_markers_do_not_turn_dates_into_text():
    assert parse_column("TBD", "TBD", "2024-01-31").values.to_list() == [None, None, date(2024, 1, 31)]
