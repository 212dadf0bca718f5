"""Time and memory measurement, and Markdown tables, for the benchmarks."""

import math
import os
import platform
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

_MAX_REPEAT_COUNT = 500
_PROCESS_STATUS = Path("/proc/self/status")


class ProcessResult(NamedTuple):
    stdout: bytes
    seconds: float
    peak_megabytes: float


def measure_best_time(function: Callable[[], Any], budget_seconds: float = 1.0) -> tuple[float, Any]:
    """Repeat `function` for `budget_seconds`, and return the shortest time and the last result."""
    times: list[float] = []
    while sum(times) < budget_seconds and len(times) < _MAX_REPEAT_COUNT:
        result = None  # Frees the previous result before the timer starts.
        start = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - start)
    return min(times), result


def measure_peak_memory(function: Callable[[], Any]) -> tuple[float, float, Any]:
    """Return one call's seconds, its increase of resident memory in bytes (NaN except on Linux), and its result."""
    if _PROCESS_STATUS.exists():
        Path("/proc/self/clear_refs").write_text("5")  # Resets the high-water mark.
    initial_bytes = _read_status_bytes("VmRSS")
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, _read_status_bytes("VmHWM") - initial_bytes, result


def _read_status_bytes(field_name: str) -> float:
    if not _PROCESS_STATUS.exists():
        return math.nan
    return 1024 * int(re.findall(rf"{field_name}:\s*(\d+)", _PROCESS_STATUS.read_text())[0])


def run_python(arguments: Iterable[object], **popen_options: Any) -> ProcessResult:
    """Run the interpreter with `arguments`. The child's peak memory is at least its parent's current memory."""
    command = [sys.executable, *map(str, arguments)]
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.PIPE, **popen_options)
    stdout = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{command} failed with wait status {status}.")
    peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return ProcessResult(stdout=stdout, seconds=time.perf_counter() - start, peak_megabytes=peak_bytes / 1e6)


def compute_geometric_mean(values: Iterable[float]) -> float:
    return statistics.geometric_mean(values)


def format_speedups(speedups: list[float]) -> str:
    return f"at least {min(speedups):.1f}x, {compute_geometric_mean(speedups):.1f}x in geometric mean"


def format_milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:,.{2 if seconds < 0.01 else 0}f}"


def print_row(*cells: Any) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*names: str) -> None:
    print()
    print_row(*names)
    print_row(*["---"] * len(names))


def print_machine() -> None:
    from kentroid.kernels.simd import cpu_features
    from kentroid.runtime.threads import get_thread_count

    cpu_info = Path("/proc/cpuinfo")
    model_names = re.findall(r"model name\s*: (.*)", cpu_info.read_text()) if cpu_info.exists() else []
    code_path = "AVX-512" if cpu_features.HAS_AVX512 else "AVX2" if cpu_features.HAS_AVX2 else "portable"
    print(f"{model_names[0] if model_names else platform.processor()}, {get_thread_count()} threads, {code_path} path")
    if "OPENBLAS_CORETYPE" in os.environ:
        print(f"OPENBLAS_CORETYPE={os.environ['OPENBLAS_CORETYPE']} is set, which slows the peers.")
