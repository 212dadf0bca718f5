"""Access to the typed values of a `Table`, for comparisons."""

import polars as pl

from kentroid.io.read import read_table


def get_column_values(table):
    """Return the values of each column as a list, keyed by column name."""
    return {name: table.read_values(name).to_list() for name in table.column_names}


def parse_column(*cells):
    """Return the typed column that is inferred from the strings `cells`."""
    return read_table(pl.DataFrame({"x": cells})).to_batch().get_column("x")
