"""A synthetic customer table with three known groups."""

import numpy as np
import polars as pl


def make_customers(row_count=300, seed=0):
    """Return identifiers, skewed and incomplete numbers, categories, and the true class in the column "group"."""
    rng = np.random.default_rng(seed)
    groups = rng.choice(3, row_count, p=[0.5, 0.3, 0.2])
    incomes = (np.array([30_000, 60_000, 90_000])[groups] + rng.normal(0, 4000, row_count)).round()
    columns = {
        "id": np.arange(1, row_count + 1),
        "email": [f"person{index}@example.com" for index in range(row_count)],
        "age": (np.array([25, 60, 42])[groups] + rng.normal(0, 3, row_count)).round(),
        "income": np.where(rng.random(row_count) < 0.05, np.nan, incomes),
        "spend": np.exp(np.array([3, 4, 6])[groups] + rng.normal(0, 0.7, row_count)).round(2),
        "plan": np.where(rng.random(row_count) < np.array([0.1, 0.5, 0.9])[groups], "Premium", "Basic"),
        "member": rng.choice(["yes", "no"], row_count),
        "group": np.array(["students", "retired", "families"])[groups],
    }
    return pl.DataFrame(columns, nan_to_null=True)
