"""The time that each plot, report or animation adds to `kentroid cluster`, and the size of its file.

    python benchmarks/plots.py [ROWS]

Each is rendered in a new process, so the time includes importing Matplotlib and Jinja2.
"""

import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from generators import make_customers
from timing import measure_peak_memory, print_header, print_machine, print_row

import kentroid

RENDERERS = {
    "r.html": lambda result, path: result.report(path),
    "p.png": lambda result, path: result.plot().savefig(path, dpi=160),
    "a.gif": lambda result, path: result.animate(path),
}


def measure_output(table_path: Path, k: int | str, name: str) -> tuple[int, float, float, int]:
    result = kentroid.segment(table_path, k)
    path = table_path.with_name(name)
    seconds, memory, _ = measure_peak_memory(lambda: RENDERERS[name](result, path))
    return result.k, seconds, memory, path.stat().st_size


def main(row_count: int) -> None:
    print_machine()
    print_header("rows", "k", "file", "seconds added", "memory added, MB", "size, MB")
    with tempfile.TemporaryDirectory() as directory:
        make_customers(row_count).write_parquet(table_path := Path(directory, "customers.parquet"))
        for k in ("auto", 50):
            for name in RENDERERS:
                with ProcessPoolExecutor(1, get_context("spawn")) as executor:
                    cluster_count, seconds, memory, size = executor.submit(measure_output, table_path, k, name).result()
                print_row(
                    f"{row_count:,}", cluster_count, name, f"{seconds:.2f}", f"{memory / 1e6:.0f}", f"{size / 1e6:.2f}"
                )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1_000_000)
