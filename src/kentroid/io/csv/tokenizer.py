"""Lenient splitting of CSV text into records and fields."""

import importlib.util
from collections.abc import Iterable, Iterator
from types import ModuleType

from kentroid.io.options import WHITESPACE
from kentroid.table.size_limits import MAX_CELL_BYTES

type Record = list[str]


def _load_private_csv_module() -> ModuleType:
    """Return a new instance of `_csv`, the implementation of `csv`, that accepts fields of `MAX_CELL_BYTES`.

    The field size limit is module state (PEP 489), so the limit of the `csv` module that other code uses is unchanged.
    """
    spec = importlib.util.find_spec("_csv")
    assert spec is not None
    assert spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.field_size_limit(MAX_CELL_BYTES)
    return module


_private_csv = _load_private_csv_module()
CsvError: type[Exception] = _private_csv.Error


def parse_records(lines: Iterable[str], separator: str) -> Iterator[Record]:
    """Yield the fields of each record. Unlike Polars, this accepts spaces and other characters around quotes.

    Raises `CsvError` for a field that is longer than `MAX_CELL_BYTES` or has an unquoted carriage return.
    """
    if separator == WHITESPACE:
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    return _private_csv.reader(lines, delimiter=separator, skipinitialspace=True)
