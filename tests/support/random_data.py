"""Random tables and arrays with edge cases, for fuzzing. All randomness comes from the `random.Random` argument."""

import datetime as dt
import decimal

import numpy as np
import polars as pl

# fmt: off
COLUMN_NAMES = [
    "", " ", "*", "^a$", "^.*$", "cluster", "distance", "count", "len", "level", "literal", "index", "id", "0", "1",
    "a,b", 'a"b', "a\nb", "$x^$", "{0}", "[b]", "%s", "é", "名前", "😀", "A", "a", "a_2", "column_1", "n" * 300,
    "lat", "lon", "latitude", "longitude", "text", "file", "weight", "=1+1", "<b>", "Total", "year", "zip", "size",
]
EXTREME_FLOATS = [
    0.0, -0.0, 1e308, -1e308, 1e200, 1e154, 1e39, 1e-39, 1e-170, 1e-308, 5e-324, 2.0**63, -999.0, 99999.0,
    float("inf"), float("-inf"), float("nan"),
]
EDGE_CASE_CELLS = [
    "", " ", "NA", "-", "?", "#DIV/0!", "1,234", "1.234", "1.234,5", "1 234", "$5", "5 €", "(5)", "5-", "40%", "1e999",
    "9" * 400, "0x1F", "007", "+1 555 0100", "٣", "²", "\N{MINUS SIGN}5", "1e", "e5", ".", "true", "No", "Total", "=A1",
    "2024-02-30", "0000-01-01", "9999-12-31", "0001-01-01 00:00:00+14:00", "31/01/2024", "1/31/24", "31 Jan 2024",
    "2024-01-31T23:59:60Z", "12:30", '"', "a\nb", "\r", "\t", "\x00", "\x1b[2J", "\ufeff", "İß", "😀", "(other)", "<p>",
]
_SCALAR_DTYPES = [
    *["f8", "f4"] * 4, "f2", ">f8", ">i4", "g", "u1", "i8", "u8", "?", "c16", "U9", "S9", "O",
    "M8[D]", "M8[ns]", "m8[s]",
]
# fmt: on
_STRUCTURED_DTYPES = [[("a", "f8"), ("b", ">i2")], [("a", "f4", (2,))], [("a", [("b", "f8")])]]
_ARRAY_SHAPES = [(), (40,), (0, 2), (40, 0), (1, 3), (40, 1), *[(40, 3)] * 9, (40, 2, 3), (40, 1, 1), (9, 2, 2, 3)]
_TOPIC_WORDS = [
    ["invoice", "refund", "price", "charge", "billing"],
    ["parcel", "courier", "van", "tracking", "late"],
    ["login", "password", "reset", "locked", "account"],
]


def generate_random_table(rng):
    """Return a table of any shape, whose names and values include edge cases."""
    row_count = rng.choice([0, 1, 2, 3, 5, 12, 40, 40, 40, 120, 300])
    column_count = rng.choice([1, 2, 2, 3, 4, 7])
    names = [rng.choice(COLUMN_NAMES) if rng.random() < 0.3 else f"c{index}" for index in range(column_count)]
    return pl.DataFrame([pl.Series(name, _generate_column(rng, row_count)) for name in dict.fromkeys(names)])


def generate_portable_table(rng, row_count=30):
    """Return a table that every file format represents exactly."""
    numeric_columns = {
        name: [round(rng.gauss(20 * (row_index % 3), 2), 2) for row_index in range(row_count)]
        for name in ("width", "größe")
    }
    return pl.DataFrame(numeric_columns | {"town": rng.choices(["Oslo", "São Paulo", 'a, "b"; c'], k=row_count)})


def generate_parquet_column(rng, row_count):
    """Return a column of a data type that Parquet supports and CSV does not."""
    small_integers = pl.Series([rng.choice([0, 1, 2, 100, None]) for _ in range(row_count)], dtype=pl.Int64)
    large_integers = pl.Series([rng.choice([0, 10**6, 2**31 - 1, -(2**31)]) for _ in range(row_count)], dtype=pl.Int64)
    numeric_dtypes = [pl.Int8, pl.UInt64, pl.Int128, pl.Float16, pl.Float32, pl.Decimal(38, 10)]
    string_dtypes = [pl.Binary, pl.Categorical, pl.Enum(["0", "1", "2", "100"])]
    max_decimal = decimal.Decimal("9" * 38)
    generators = [
        lambda: small_integers.cast(rng.choice(numeric_dtypes)),
        lambda: small_integers.cast(rng.choice([pl.Time, pl.Duration("ns"), pl.Datetime("ns", "Asia/Tokyo")])),
        lambda: small_integers.cast(pl.String).cast(rng.choice(string_dtypes)),
        lambda: large_integers.cast(pl.Date),
        lambda: (large_integers * 2**31).cast(rng.choice([pl.Datetime("ms"), pl.Datetime("us"), pl.Duration("ms")])),
        lambda: pl.Series([rng.choice([max_decimal, None]) for _ in range(row_count)], dtype=pl.Decimal(38, 0)),
        lambda: pl.Series([None] * row_count, dtype=pl.Null),
        lambda: generate_parquet_column(rng, row_count).to_frame("field").to_struct(),
        lambda: generate_parquet_column(rng, row_count).to_frame("item").select(pl.concat_list("item")).to_series(),
        lambda: pl.Series([[rng.random(), 1.0] for _ in range(row_count)], dtype=pl.Array(pl.Float64, 2)),
    ]
    return rng.choice(generators)()


def generate_random_array(rng):
    """Return an array of any shape, data type and memory order, with some extreme values."""
    shape = rng.choice(_ARRAY_SHAPES)
    values = np.random.default_rng(rng.getrandbits(32)).normal(size=shape)
    values = values * rng.choice([0, 1, 100, 100, 1e30, 1e300, 1e-300])
    is_extreme = np.arange(np.size(values)).reshape(shape) % rng.choice([2, 17, 999]) == 1
    values = np.where(is_extreme, rng.choice(EXTREME_FLOATS), values)
    with np.errstate(all="ignore"):
        return values.astype(rng.choice(_SCALAR_DTYPES + _STRUCTURED_DTYPES), order=rng.choice("CF"))


def _generate_column(rng, row_count):
    """Return values of one type, possibly with missing values and with one edge case."""
    cells = _generate_values(rng, row_count)
    missing_fraction = rng.choice([0, 0, 0, 0.05, 0.5, 0.95])
    cells = [None if rng.random() < missing_fraction else cell for cell in cells]
    if row_count and rng.random() < 0.2:
        edge_cases = EXTREME_FLOATS
        if not any(isinstance(cell, float) for cell in cells) or rng.random() < 0.4:
            cells = [None if cell is None else str(cell) for cell in cells]
            edge_cases = EDGE_CASE_CELLS
        cells[rng.randrange(row_count)] = rng.choice(edge_cases)
    return cells


def _generate_values(rng, row_count):
    row_indices = range(row_count)

    def sample_mixture(scale, offset=0.0):
        return [(rng.gauss(0, 1) + 6 * (row_index % 3)) * scale + offset for row_index in row_indices]

    def sample_categories(values):
        categories = rng.sample(values, min(len(values), rng.choice([1, 2, 3, 8])))
        return rng.choices(categories, k=row_count)

    def sample_sentence(row_index):
        return " ".join(rng.choices([*_TOPIC_WORDS[row_index % 3], "the", "my", "is"], k=rng.randint(1, 14)))

    start_time = dt.datetime(rng.choice([1, 1899, 1970, 2024, 9990]), 1, 2)
    generators = [
        *[lambda: sample_mixture(1)] * 4,
        lambda: sample_mixture(rng.choice([1e-320, 1e-300, 1e-160, 1e-30, 1e30, 1e150, 1e300, 9e306])),
        lambda: sample_mixture(1, rng.choice([1e9, 1e15, 1e17])),
        lambda: [rng.lognormvariate(0, rng.choice([2, 50])) * (rng.random() < 0.7) for _ in row_indices],
        lambda: [rng.uniform(-90, 90) for _ in row_indices],
        lambda: sample_categories([-180.0, -90.0, 0.0, 90.0, 180.0, 360.0]),
        lambda: sample_categories(EXTREME_FLOATS),
        lambda: sample_categories([0, 1, 2, 3, -1, 2**63 - 1, -(2**63)]),
        lambda: list(row_indices),
        lambda: sample_categories([True, False]),
        lambda: [None] * row_count,
        lambda: sample_categories(EDGE_CASE_CELLS),
        lambda: sample_categories(["red", "Red", "green", "blue", "None"]),
        lambda: [f"level {rng.randrange(150)}" for _ in row_indices],
        lambda: [sample_sentence(row_index) for row_index in row_indices],
        lambda: [start_time + dt.timedelta(hours=rng.randrange(9999)) for _ in row_indices],
        lambda: [start_time.date() + dt.timedelta(days=rng.randrange(999)) for _ in row_indices],
    ]
    return rng.choice(generators)()
