"""Cluster a file several times the size of a memory limit, and write its labels. Linux only.

    python benchmarks/out_of_core.py [--cap MB] [--times N] [--limit AS|DATA] [--directory PATH] [csv] [parquet] [npy]

The limit is RLIMIT_AS, which counts every mapping, or RLIMIT_DATA. The directory needs seven times the file size.
"""

import argparse
import itertools
import json
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from timing import print_header, print_machine, print_row, run_python

BATCH_ROWS = 1_000_000


def write_input(path: Path, size_bytes: int) -> None:
    """Write at least `size_bytes`. Each batch gets its own noise, so that rows are not duplicates."""
    import polars as pl
    import pyarrow.parquet
    from generators import make_customers

    template = make_customers(BATCH_ROWS)
    rng = np.random.default_rng(1)

    def make_batch(index: int) -> pl.DataFrame:
        noisy = [(pl.col(name) * rng.normal(1, 0.02, BATCH_ROWS)).round(2) for name in ("spend", "balance", "score")]
        return template.with_columns(pl.col("id") + index * BATCH_ROWS, *noisy)

    with path.open("wb") as file:
        if path.suffix == ".npy":
            count = -(-size_bytes // (BATCH_ROWS * 8 * 8))
            header = {"descr": "<f8", "fortran_order": False, "shape": (count * BATCH_ROWS, 8)}
            np.lib.format.write_array_header_1_0(file, header)
            for index in range(count):
                file.write(make_batch(index).drop("id", "region").to_numpy(order="c").tobytes())
        elif path.suffix == ".csv":
            for index in itertools.count():
                make_batch(index).write_csv(file, include_header=not index)
                if file.tell() >= size_bytes:
                    break
        else:
            with pyarrow.parquet.ParquetWriter(file, template.to_arrow().schema) as writer:
                for index in itertools.count():
                    writer.write_table(make_batch(index).to_arrow())
                    if file.tell() >= size_bytes:
                        break


def run_cluster_command(path: Path, resource_id: int, limit_bytes: int) -> tuple[dict, float, float]:
    """Return the JSON result, the seconds, and the peak resident memory in MB."""
    output = path.with_name("out.csv" if path.suffix == ".csv" else "out.parquet")
    arguments = ["-m", "kentroid", "cluster", path, "-o", output, "--json"]
    process = run_python(arguments, preexec_fn=lambda: resource.setrlimit(resource_id, (limit_bytes, limit_bytes)))
    return json.loads(process.stdout), process.seconds, process.peak_megabytes


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("formats", nargs="*", default=["csv", "parquet", "npy"])
    parser.add_argument("--cap", type=int, default=1000)
    parser.add_argument("--times", type=float, default=4)
    parser.add_argument("--limit", choices=["AS", "DATA"], default="AS")
    parser.add_argument("--directory")
    options = parser.parse_args()
    print_machine()
    print_header("file", "GB", "rows", f"RLIMIT_{options.limit}, MB", "peak resident MB", "seconds", "k")
    for file_format in options.formats:
        with tempfile.TemporaryDirectory(dir=options.directory) as directory:
            path = Path(directory, f"in.{file_format}")
            limit_bytes = options.cap * 10**6
            # A child's peak memory starts from its parent's, so the file is made in another process.
            subprocess.run(
                [sys.executable, __file__, "--write", path, str(int(options.times * limit_bytes))], check=True
            )
            result, seconds, peak = run_cluster_command(path, getattr(resource, f"RLIMIT_{options.limit}"), limit_bytes)
            gigabytes = f"{path.stat().st_size / 1e9:.1f}"
            print_row(
                file_format,
                gigabytes,
                f"{result['rows']:,}",
                f"{options.cap:,}",
                f"{peak:,.0f}",
                f"{seconds:.0f}",
                result["k"],
            )


if __name__ == "__main__":
    if sys.argv[1:2] == ["--write"]:
        write_input(Path(sys.argv[2]), int(sys.argv[3]))
    else:
        main()
