"""Time every feature in Python and as a command against a peer, at three input sizes.

    python benchmarks/all_features.py [--only TEXT ...] [--cold]

"Call" is the work alone, after a warm-up call if that took under 3 s. "Command" is the whole process, against the
peer's whole script. --cold adds the command's first run, with an empty kernel cache.
"""

import argparse
import json
import os
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from feature_cases import FEATURES, SETUP, Feature, write_input
from timing import print_header, print_machine, print_row, run_python

TIMER_SCRIPT = """
import json, sys, time
file, setup, work = sys.argv[1:]
namespace = {"file": file}
exec(setup, namespace)
work = compile(work, "work", "exec")
times = []
while len(times) < 2 or sum(times[1:]) < 0.5:
    start = time.perf_counter()
    exec(work, namespace)
    times.append(time.perf_counter() - start)
    if len(times) == 1:
        first_end_time = time.time()
    if times[0] > 3:
        break
print(json.dumps([min(times), first_end_time]))
"""


class CallTiming(NamedTuple):
    call_seconds: float
    script_seconds: float  # From interpreter startup to the end of the first call.
    peak_megabytes: float


def time_call(code: str, file: str, directory: str) -> CallTiming:
    """Time the part of `code` after "# timed" in a new process, excluding its imports."""
    setup, _, work = code.rpartition("# timed\n")
    imports = "".join(line for line in work.splitlines(keepends=True) if line.startswith(("from ", "import ")))
    start_time = time.time()
    process = run_python(["-c", TIMER_SCRIPT, file, SETUP + setup + imports, work], cwd=directory)
    call_seconds, first_end_time = json.loads(process.stdout)
    return CallTiming(
        call_seconds=call_seconds, script_seconds=first_end_time - start_time, peak_megabytes=process.peak_megabytes
    )


def format_seconds(seconds: float) -> str:
    return f"{seconds:.{2 if seconds >= 0.1 else 3 if seconds >= 0.01 else 5}f}"


def compare_feature(feature: Feature, row_count: int, directory: str, with_cold: bool) -> None:
    file = f"{row_count}-{feature.file}"
    is_smallest = row_count == feature.sizes[0]
    if not Path(directory, file).exists():  # Written by a child, so that this process stays small.
        run_python([Path(__file__).resolve(), "--write", Path(feature.file).stem, row_count, file], cwd=directory)
    if "orders.json" in feature.call and is_smallest:
        run_python(["-m", "kentroid", "cluster", file, "-k", "6", "--save", "orders.json"], cwd=directory)
    code = "import kentroid\n" + ("" if "# timed" in feature.call else "# timed\n") + feature.call
    run_python(["-c", f"file = {file!r}\n{SETUP}{code}"], cwd=directory)  # Warm-up, which compiles the kernels.
    timing = time_call(code, file, directory)
    peer_timing = time_call(feature.peer, file, directory)
    peak_megabytes = timing.peak_megabytes
    command_cells = ["", "", ""]
    if feature.command:
        arguments = ["-m", "kentroid", *feature.command.format(file, seventh=row_count // 7).split()]
        process = min((run_python(arguments, cwd=directory) for _ in range(2)), key=lambda run: run.seconds)
        peak_megabytes = process.peak_megabytes
        command_cells[:2] = format_seconds(process.seconds), f"{peer_timing.script_seconds / process.seconds:.1f}x"
        if with_cold and is_smallest:
            with tempfile.TemporaryDirectory() as cache_directory:
                environment = os.environ | {"NUMBA_CACHE_DIR": cache_directory}
                command_cells[2] = f"{run_python(arguments, cwd=directory, env=environment).seconds:.1f}"
    print_row(
        feature.name if is_smallest else "",
        f"{row_count:,}",
        format_seconds(timing.call_seconds),
        f"{peer_timing.call_seconds / timing.call_seconds:.1f}x",
        *command_cells,
        f"{peak_megabytes:,.0f} ({peer_timing.peak_megabytes:,.0f})",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=[""])
    parser.add_argument("--cold", action="store_true")
    parser.add_argument("--write", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.write:
        write_input(options.write[0], int(options.write[1]), Path(options.write[2]))
        return
    print_machine()
    print_header("feature", "rows", "call, s", "speedup", "command, s", "speedup", "cold, s", "MB (peer)")
    with tempfile.TemporaryDirectory() as directory:
        for feature in FEATURES:
            if any(text in feature.name for text in options.only):
                for row_count in (*feature.sizes, 10 * feature.sizes[1]):
                    compare_feature(feature, row_count, directory, options.cold)


if __name__ == "__main__":
    main()
