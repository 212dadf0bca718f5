from dataclasses import asdict

import pytest

from kentroid.cli.options import PreprocessingArguments, ReadArguments, parse_k
from kentroid.io.options import ReadOptions
from kentroid.preprocessing.options import PreprocessingOptions


@pytest.mark.parametrize(("text", "expected"), [("4", 4), ("2..12", range(2, 13)), ("auto", None)])
def test_parse_k_accepts_an_integer_a_range_or_auto(text, expected):
    assert parse_k(text) == expected


@pytest.mark.parametrize(
    ("group_type", "options_type"), [(ReadArguments, ReadOptions), (PreprocessingArguments, PreprocessingOptions)]
)
def test_option_group_has_the_fields_and_defaults_of_its_library_type(group_type, options_type):
    assert asdict(group_type()) == asdict(options_type())
