"""A table with more distinct values than the sketches of a large table can hold exactly."""

import numpy as np
import polars as pl

ROW_COUNT = 60_000
NUMERIC_NAMES = ["normal", "skewed", "offset", "rating", "income", "counter", "sparse_integers"]


def make_mixed_columns():
    rng = np.random.default_rng(0)
    unique_strings = np.arange(ROW_COUNT).astype("U6") + "x"
    return pl.DataFrame(
        {
            "normal": rng.normal(size=ROW_COUNT),
            "skewed": np.where(rng.random(ROW_COUNT) < 0.4, 0, rng.lognormal(size=ROW_COUNT)),
            "offset": np.r_[1e12 + rng.normal(size=ROW_COUNT - 3), -999, -999, np.nan],
            "rating": rng.integers(1, 6, ROW_COUNT),
            "income": rng.normal(50_000, 9000, ROW_COUNT).round(),
            "counter": np.arange(ROW_COUNT) + 5000,
            "sparse_integers": rng.choice(3 * ROW_COUNT, ROW_COUNT, replace=False),
            "rare": np.arange(ROW_COUNT) == ROW_COUNT - 1,
            "city": np.where(rng.random(ROW_COUNT) < 0.7, rng.choice(["a", "b"], ROW_COUNT), unique_strings),
            "note": unique_strings,
        }
    )
