"""Inference of text and Boolean columns, and access to the converted values."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.table_values import parse_column


def test_source_cells_are_unchanged(read_content):
    table = read_content("zip,price\n00101, $5.10\n00102,$6\n")
    assert table.read_cells().rows() == [("00101", " $5.10"), ("00102", "$6")]


def test_na_is_value_among_uppercase_codes_and_missing_elsewhere():
    assert parse_column("NL", "NA", "ZA").values.to_list() == ["NL", "NA", "ZA"]
    assert parse_column("male", "NA", "None").values.to_list() == ["male", None, "None"]
    assert parse_column("NA", "", None).kind == "empty"
    assert parse_column("None", "unknown", "-").kind == "text"


def test_spelling_variants_are_merged_except_in_short_codes():
    assert set(parse_column("Köln", "Köln ", "KÖLN", "Ko\u0308ln", "Köln.").values) == {"Köln"}
    assert parse_column("AA", "Aa", "aa").values.n_unique() == 3


def test_column_is_boolean_only_if_every_value_is_boolean_token():
    assert parse_column("Yes", "no", "NA", "TRUE").values.to_list() == [True, False, None, True]
    assert parse_column("yes", "no", "maybe").kind == "text"
    assert parse_column("yes", "no", "unknown").kind == "text"


def test_lowercase_true_and_false_are_booleans(read_content):
    assert read_content("a,b\n1,true\n2,false\n3,true\n").read_floats("b").tolist() == [1, 0, 1]


def test_block_has_one_row_per_requested_column(read_content):
    table = read_content("a,b,c,d\n1,yes,2.5,1970-01-03\n,no,4,\n")
    read_block = table.to_batch().create_block_reader(["c", "a", "b", "d"])
    assert_array_equal(read_block(slice(2)), [[2.5, 4], [1, np.nan], [1, 0], [2, np.nan]])


def test_kind_error_quotes_offending_cell(read_content):
    error = read_content("a,b\n1,2\n3,x\n").create_kind_error("b", "numbers")
    assert "'b' of in.csv holds text, not numbers: row 2 is 'x'" in str(error)


@pytest.mark.parametrize(
    ("other_cells", "is_level"),
    [
        (("EMEA", "APAC", "Japan"), True),
        (("Europe", "Asia"), True),
        (("Europe", "North America"), False),
        (("YES", "NO"), False),
    ],
)
def test_na_is_a_level_among_regions_that_lack_north_america(other_cells, is_level):
    assert parse_column("NA", *other_cells).missing_count == (0 if is_level else 1)
