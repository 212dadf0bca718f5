import numpy as np
import pytest

from kentroid.preprocessing.sentinels import find_sentinels
from kentroid.statistics.distribution import Distribution


def detect_sentinels(**columns):
    """Run the detection on columns in which each of the given values occurs five times."""
    return find_sentinels(
        {name: Distribution.from_values(np.repeat(values, 5).astype(float)) for name, values in columns.items()}
    )


@pytest.mark.parametrize(
    ("name", "values", "expected_sentinels"),
    [
        ("x", [9, 19, 29, 99], None),
        ("x", [4.99, 9.99, 14.99, 99.99], None),
        ("x", [99, 199, 299, 999], None),
        ("x", [10, 20, 30, 99], None),
        ("UnitPrice", [*range(1, 9), 99], None),
        ("fee", [50, 100, 200, 999], None),
        ("price", [50, 100, 200, 999_999], ["999999"]),
        ("x", [*range(21), 99], ["99"]),
        ("x", [*range(18, 90), 998, 999], ["998", "999"]),
        ("x", [1, 2, 3, 4, 5, 98, 99], ["98", "99"]),
        ("x", [1, 2, 3, 4, 5, 9], None),
    ],
)
def test_nines_are_a_sentinel_unless_they_are_a_plausible_value(name, values, expected_sentinels):
    assert detect_sentinels(**{name: values}).present.get(name) == expected_sentinels


@pytest.mark.parametrize("codes", [[9], [8, 9], [9, 98, 99], [77, 88], [-9, -8, -1]])
def test_codes_outside_a_shared_scale_are_missing(codes):
    scale = [1, 2, 3, 4, 5]
    sentinels = detect_sentinels(a=scale + codes, b=scale + codes, c=scale, d=scale[:-1] + codes, visits=range(12))
    expected = list(map(str, codes))
    assert sentinels.present == {"a": expected, "b": expected, "d": expected}
    assert set(expected) <= set(sentinels.potential["c"])


@pytest.mark.parametrize("values", [range(1, 10), range(11), range(-2, 3), [-2, -1, 1, 2], [0, 1, 2, 3, 4, 5, 7, 9]])
def test_values_of_a_shared_scale_are_kept(values):
    assert detect_sentinels(a=values, b=values, c=values).present == {}


def test_counts_have_no_survey_codes():
    rng = np.random.default_rng(0)
    counts = {f"word_{index}": rng.poisson(mean, 100) for index, mean in enumerate(rng.uniform(0.1, 4, 300))}
    assert detect_sentinels(**counts).present == {}


def test_sentinel_of_another_column_is_not_saved_for_a_price():
    sentinels = detect_sentinels(years=[*range(21), 99], price=[9, 19, 29], children=range(5))
    assert "99" in sentinels.potential["children"]
    assert "99" not in sentinels.potential["price"]
