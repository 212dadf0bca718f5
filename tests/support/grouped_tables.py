"""Tables with planted groups and nuisance columns."""

import numpy as np
import polars as pl

CENTERS = np.array([[0, 0, 0], [7, 0, 2], [0, 7, 4], [7, 7, -3]])


def make_grouped_table(row_count=600, seed=0):
    """Return a table of four well-separated groups in the columns x, y and z, and the true labels."""
    rng = np.random.default_rng(seed)
    labels = rng.choice(4, row_count, p=[0.35, 0.3, 0.2, 0.15])
    return pl.DataFrame(rng.normal(CENTERS[labels]), schema=["x", "y", "z"], orient="row"), labels


def make_noise_table(row_count=600, seed=1):
    """Return independent columns of several kinds, each with a single mode."""
    rng = np.random.default_rng(seed)
    return pl.DataFrame(
        {
            "region": rng.choice(["north", "south", "east"], row_count),
            "member": rng.integers(2, size=row_count),
            "age": rng.integers(18, 70, row_count),
            "visits": rng.poisson(2, row_count),
            "refunds": (rng.random(row_count) < 0.4) * rng.lognormal(3, 1, row_count),
        }
    )
