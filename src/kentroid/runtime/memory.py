"""The memory available to this process, and the directory for data that does not fit in it."""

import os
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from kentroid.core.errors import InputError

MEMORY_LIMIT_VARIABLE = "KENTROID_MEMORY"
# An open dataset may need a float64 copy of the input, and half as much again for the distance filters.
_PEAK_BYTES_PER_VALUE = 16
_MEMORY_FILE_SYSTEMS = ("tmpfs", "ramfs")
_M_ARENA_MAX = -8  # from malloc.h
_CGROUP_MEMBERSHIP_FILE = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")


class _CgroupLayout(NamedTuple):
    """The names of the memory controller's files in one version of cgroups."""

    subdirectory: str
    limit_files: tuple[str, ...]
    usage_file: str
    page_cache_keys: tuple[str, ...]  # in memory.stat


_CGROUP_V1 = _CgroupLayout(
    subdirectory="memory",
    limit_files=("memory.limit_in_bytes",),
    usage_file="memory.usage_in_bytes",
    page_cache_keys=("total_active_file", "total_inactive_file"),
)
_CGROUP_V2 = _CgroupLayout(
    subdirectory="",
    limit_files=("memory.max", "memory.high"),
    usage_file="memory.current",
    page_cache_keys=("active_file", "inactive_file"),
)


def get_available_memory() -> int:
    """Return the bytes that can be allocated within free memory, cgroups, `ulimit -v` and `-d`, and KENTROID_MEMORY."""
    import psutil

    process = psutil.Process()
    usage = process.memory_info()
    available = [psutil.virtual_memory().available, *_iterate_cgroup_available_bytes()]
    if sys.platform == "linux":  # Other systems have no such limits, or do not enforce them.
        for resource, used_bytes in ((psutil.RLIMIT_AS, usage.vms), (psutil.RLIMIT_DATA, usage.data)):
            soft_limit = process.rlimit(resource)[0]
            if soft_limit != psutil.RLIM_INFINITY:
                available.append(soft_limit - used_bytes)
    if limit_text := os.environ.get(MEMORY_LIMIT_VARIABLE, "").strip():
        available.append(_parse_memory_limit(limit_text) - usage.rss)
    return max(0, min(available))


def fits_in_memory(value_count: int) -> bool:
    """Return whether a dense matrix of `value_count` values can be converted and clustered in memory."""
    return _PEAK_BYTES_PER_VALUE * value_count < get_available_memory()


def limit_allocator_reservations() -> None:
    """Under `ulimit -v` or `-d`, stop allocators from reserving unused address space, which counts toward the limit.

    This changes process-wide state, and must run before Polars is imported.
    """
    if sys.platform != "linux":
        return
    import resource

    soft_limits = [resource.getrlimit(name)[0] for name in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    if any(limit != resource.RLIM_INFINITY for limit in soft_limits):
        import ctypes

        os.environ.setdefault("_RJEM_MALLOC_CONF", "retain:false,narenas:1")  # for the jemalloc in Polars
        with suppress(AttributeError):  # Only glibc has these arenas, of 64 MB per thread.
            ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def find_temporary_directory() -> str:
    """Return a writable directory on disk. In many containers, the default temporary directory is in memory."""
    import psutil

    file_systems = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}

    def is_writable_on_disk(directory: str) -> bool:
        path = Path(directory).resolve()
        file_system = next((file_systems[parent] for parent in (path, *path.parents) if parent in file_systems), None)
        return file_system not in _MEMORY_FILE_SYSTEMS and os.access(path, os.W_OK)

    default = tempfile.gettempdir()
    return next(filter(is_writable_on_disk, (default, "/var/tmp", os.path.expanduser("~"), os.curdir)), default)


def _parse_memory_limit(text: str) -> int:
    """Convert a size such as "800MB" or "4 GiB" to bytes."""
    match = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) ?(?:([KMGT])(i?))?B?", text, re.IGNORECASE)
    if not match:
        raise InputError(
            f"{MEMORY_LIMIT_VARIABLE} is {text!r}, which is not a size. Set it to a value such as 800MB or 4GB."
        )
    number, prefix, binary_marker = match.groups()
    exponent = 1 + "KMGT".index(prefix.upper()) if prefix else 0
    return int(float(number) * (1024 if binary_marker else 1000) ** exponent)


def _iterate_cgroup_available_bytes() -> Iterator[int]:
    """Yield the bytes available in this process's cgroup and in each of its ancestors that has a limit."""
    with suppress(OSError):
        for line in _CGROUP_MEMBERSHIP_FILE.read_text().splitlines():
            _, controllers, group_path = line.split(":", 2)
            if controllers and "memory" not in controllers.split(","):
                continue
            layout = _CGROUP_V1 if controllers else _CGROUP_V2
            group = Path(group_path.lstrip("/"))
            for ancestor in (group, *group.parents):
                with suppress(OSError, ValueError):  # The group is not mounted here, or all of its limits are "max".
                    yield _read_cgroup_available_bytes(_CGROUP_ROOT / layout.subdirectory / ancestor, layout)


def _read_cgroup_available_bytes(directory: Path, layout: _CgroupLayout) -> int:
    """Return the limit minus the usage. The page cache is reclaimable, so it counts as available."""
    limit_texts = [(directory / name).read_text().strip() for name in layout.limit_files]
    limit = min(int(text) for text in limit_texts if text != "max")
    statistics = dict(line.split() for line in (directory / "memory.stat").read_text().splitlines())
    page_cache_bytes = sum(int(statistics.get(key, 0)) for key in layout.page_cache_keys)
    return limit - int((directory / layout.usage_file).read_text()) + page_cache_bytes
