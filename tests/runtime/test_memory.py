import subprocess
import sys

import pytest

from kentroid import InputError
from kentroid.runtime import memory

MB = 10**6

CGROUP_V2_FILES = {
    "cgroup": "0::/pod/job",
    "pod/job/memory.max": "max",
    "pod/job/memory.high": "max",
    "pod/memory.high": "max",
    "pod/memory.max": 90 * MB,
    "pod/memory.current": 70 * MB,
    "pod/memory.stat": f"anon 1\ninactive_file {20 * MB}\nactive_file {10 * MB}",
}
CGROUP_V1_FILES = {
    "cgroup": "5:cpu:/\n4:memory:/docker/abc",
    "memory/memory.limit_in_bytes": 90 * MB,
    "memory/memory.usage_in_bytes": 70 * MB,
    "memory/memory.stat": f"total_inactive_file {30 * MB}",
}


@pytest.mark.parametrize("files", [CGROUP_V1_FILES, CGROUP_V2_FILES], ids=["v1", "v2"])
def test_cgroup_limit_applies_and_page_cache_is_available(tmp_path, monkeypatch, files):
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(memory, "_CGROUP_MEMBERSHIP_FILE", tmp_path / "cgroup")
    monkeypatch.setattr(memory, "_CGROUP_ROOT", tmp_path)
    assert memory.get_available_memory() == 50 * MB


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces these limits.")
@pytest.mark.parametrize("limit_name", ["RLIMIT_AS", "RLIMIT_DATA"])
def test_available_memory_can_be_allocated_under_a_resource_limit(limit_name):
    script = f"""
import resource
from kentroid.runtime.memory import get_available_memory
resource.setrlimit(resource.{limit_name}, (150_000_000, 150_000_000))
print(len(bytearray(get_available_memory() - 5_000_000)))
"""
    assert 50 * MB < int(subprocess.check_output([sys.executable, "-c", script])) < 150 * MB


def test_environment_variable_lowers_the_limit(monkeypatch):
    monkeypatch.setenv("KENTROID_MEMORY", "1 MiB")
    assert memory.get_available_memory() == 0


def test_invalid_environment_variable_is_rejected(monkeypatch):
    monkeypatch.setenv("KENTROID_MEMORY", "plenty")
    with pytest.raises(InputError, match="not a size"):
        memory.get_available_memory()


@pytest.mark.parametrize(
    ("text", "expected_bytes"), [("512", 512), ("800MB", 800 * MB), ("1.5 GiB", 3 * 2**29), ("2k", 2000)]
)
def test_memory_limit_accepts_decimal_and_binary_prefixes(text, expected_bytes):
    assert memory._parse_memory_limit(text) == expected_bytes


def test_fits_in_memory_allows_for_a_copy_and_the_filters(monkeypatch):
    monkeypatch.setattr(memory, "get_available_memory", lambda: 1600)
    assert memory.fits_in_memory(99)
    assert not memory.fits_in_memory(101)
