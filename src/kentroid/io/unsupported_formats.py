"""Rejection by name of the formats that would otherwise be misread as text or as plain Parquet files."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from kentroid.core.errors import InputError

_SIGNATURE_BYTES = 1 << 18  # The comments that precede the first declaration of an ARFF file can be long.


class _FileFormat(NamedTuple):
    description: str
    signature_pattern: bytes
    python_reader: str


_FILE_FORMATS = (
    _FileFormat("an ARFF file", rb"(?i)(?:\xef\xbb\xbf)?(?:\s|%[^\r\n]*+)*+@relation\s", "scipy.io.arff.loadarff"),
    _FileFormat("an SPSS file", rb"\$FL[23]@\(#\)", "pandas.read_spss"),
    _FileFormat("a Stata file", rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01\x00", "pandas.read_stata"),
    _FileFormat("a SAS file", rb"\x00{12}\xc2\xea\x81\x60|HEADER RECORD\*{7}LIB", "pandas.read_sas"),
    _FileFormat("an SQLite database", rb"SQLite format 3\x00", "polars.read_database"),
    _FileFormat("a DuckDB database", rb"(?s).{8}DUCK.\x00{7}", "polars.read_database"),
    _FileFormat("an ORC file", rb"(?s)ORC.{0,8}[\x00-\x08]", "pandas.read_orc"),
    _FileFormat("an Avro file", rb"Obj\x01", "polars.read_avro"),
    _FileFormat("an HDF5 file", rb"\x89HDF\r\n", "pandas.read_hdf"),
    _FileFormat("an R data file", rb"(?:RDX[23]\n)?X\n\x00\x00\x00[\x02\x03]", "pyreadr.read_r"),
    _FileFormat("a MATLAB file", rb"MATLAB [0-9.]+ MAT-file", "scipy.io.loadmat"),
    _FileFormat("a Matrix Market file", rb"%%MatrixMarket ", "scipy.io.mmread"),
)


class _TableFormat(NamedTuple):
    description: str
    marker_pattern: str  # A glob pattern, relative to the table's directory.
    python_reader: str


_TABLE_FORMATS = (
    _TableFormat("a Delta Lake table", "_delta_log", "polars.read_delta"),
    _TableFormat("an Apache Hudi table", ".hoodie", "the hudi package"),
    _TableFormat("an Apache Iceberg table", "metadata/*.metadata.json*", "polars.scan_iceberg"),
)


def check_file_format(file_name: str, first_block: bytes) -> None:
    """Reject a file that starts with the signature of an unsupported format."""
    prefix = first_block[:_SIGNATURE_BYTES]
    for description, signature_pattern, python_reader in _FILE_FORMATS:
        if re.match(signature_pattern, prefix):
            raise InputError(
                f"{file_name} is {description}, which is not supported. Export it as CSV or Parquet, or load it in "
                f"Python with {python_reader} and pass the table."
            )


def check_table_format(data_directories: Iterable[Path]) -> None:
    """Reject directories in a transactional table, where only the log says which files and rows are current."""
    resolved_directories = {directory.resolve() for directory in data_directories}
    ancestors = {parent for directory in resolved_directories for parent in directory.parents}
    for directory in sorted(resolved_directories | ancestors):
        for description, marker_pattern, python_reader in _TABLE_FORMATS:
            if any(directory.glob(marker_pattern)):
                raise InputError(
                    f"{str(directory)!r} is {description}, whose data files can include deleted and superseded rows. "
                    f"Export its current version as Parquet, or load it in Python with {python_reader} and pass the "
                    "table."
                )
