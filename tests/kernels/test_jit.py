"""The disk cache of compiled kernels."""

import shutil
from pathlib import Path
from unittest.mock import Mock

import numba
import numpy as np
import pytest
from support.subprocesses import run_python

import kentroid
from kentroid.kernels import jit

# Prints the result of one kernel and its number of cache hits.
CALL_KERNEL = """
    import numpy as np
    from kentroid.kernels.nearest.packed_centers import move_centers

    squared_shift = move_centers(np.zeros((1, 2)), np.ones((1, 2)), np.zeros(1))
    print(squared_shift, sum(move_centers.stats.cache_hits.values()))
"""
CACHE_MISS = "2.0 0\n"
CACHE_HIT = "2.0 1\n"


def get_first_element(values):
    return values[0]


@pytest.fixture
def cache_entry(tmp_path, monkeypatch):
    """The cache file of `get_first_element`, which has been compiled once."""
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    jit.kernel(get_first_element)(np.ones(1))
    (path,) = tmp_path.rglob("*.nbc")
    return path


def count_cache_hits():
    """Call `get_first_element` through a new dispatcher, as a new process would."""
    dispatcher = jit.kernel(get_first_element)
    assert dispatcher(np.full(1, 7.0)) == 7
    return sum(dispatcher.stats.cache_hits.values())


def test_cache_recovers_from_empty_files_and_is_invalidated_by_edited_callee(tmp_path):
    package_directory = tmp_path / "kentroid"
    shutil.copytree(Path(kentroid.__file__).parent, package_directory, ignore=shutil.ignore_patterns("__pycache__"))
    environment = {"PYTHONPATH": str(tmp_path), "NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    assert [run_python(CALL_KERNEL, **environment) for _ in range(2)] == [CACHE_MISS, CACHE_HIT]

    for path in (tmp_path / "cache").rglob("*.nbc"):
        path.write_bytes(b"")
    assert [run_python(CALL_KERNEL, **environment) for _ in range(2)] == [CACHE_MISS, CACHE_HIT]

    callee_module = package_directory / "kernels" / "simd" / "vector.py"
    callee_module.write_bytes(callee_module.read_bytes() + b"\n")
    assert run_python(CALL_KERNEL, **environment) == CACHE_MISS


def test_kernel_runs_without_writable_cache_directory():
    deny_writes = """
    import tempfile

    def raise_permission_error(*_, **__):
        raise PermissionError

    tempfile.TemporaryFile = raise_permission_error
    """
    assert run_python(deny_writes + CALL_KERNEL) == CACHE_MISS


@pytest.mark.parametrize(
    "corrupt",
    [
        pytest.param(lambda content: content[: len(content) // 2], id="truncated"),
        pytest.param(lambda content: content[:1000] + bytes([content[1000] ^ 1]) + content[1001:], id="bit flip"),
        pytest.param(lambda content: content + b"\0", id="trailing byte"),
    ],
)
def test_corrupt_cache_entry_is_replaced(cache_entry, corrupt):
    cache_entry.write_bytes(corrupt(cache_entry.read_bytes()))
    assert [count_cache_hits(), count_cache_hits()] == [0, 1]


def test_kernel_runs_if_cache_entry_is_neither_readable_nor_writable(cache_entry):
    cache_entry.unlink()
    cache_entry.mkdir()
    assert count_cache_hits() == 0


@pytest.mark.usefixtures("cache_entry")
def test_error_in_loading_valid_cache_entry_propagates(monkeypatch):
    monkeypatch.delattr("numba.core.compiler.CompileResult._rebuild")
    with pytest.raises(AttributeError, match="_rebuild"):
        count_cache_hits()


@pytest.mark.parametrize(
    ("module", "changes_hash"), [("pairwise.py", True), ("simd/vector.py", True), ("gpu/bounds.py", False)]
)
def test_source_hash_covers_subpackages_except_gpu(tmp_path, module, changes_hash):
    path = tmp_path / module
    path.parent.mkdir(exist_ok=True)
    path.write_text("LIMIT = 1\n")
    original_hash = jit.compute_source_hash(tmp_path)
    path.write_text("LIMIT = 2\n")
    assert (jit.compute_source_hash(tmp_path) != original_hash) == changes_hash


# Sends a signal from a ctypes callback of LLVM, in which Python discards exceptions.
INTERRUPT_COMPILATION = """
    import gc, os, signal, sys, time
    import numpy as np
    from llvmlite.binding import ExecutionEngine
    from kentroid.kernels.nearest.packed_centers import move_centers

    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    find_module = ExecutionEngine._find_module_ptr

    def send_signal_once(*arguments):
        ExecutionEngine._find_module_ptr = find_module
        signal.raise_signal(getattr(signal, os.environ["SIGNAL_NAME"]))
        time.sleep(0.5)
        return find_module(*arguments)

    ExecutionEngine._find_module_ptr = send_signal_once
    arguments = (np.zeros((1, 2)), np.ones((1, 2)), np.zeros(1))
    try:
        move_centers(*arguments)
    except BaseException as error:
        print(type(error).__name__)
    print(move_centers(*arguments), gc.isenabled())
"""


@pytest.mark.parametrize(
    ("signal_name", "exception_name"), [("SIGINT", "KeyboardInterrupt"), ("SIGTERM", "SystemExit")]
)
def test_signal_during_compilation_or_cache_load_is_raised_and_kernel_still_works(
    tmp_path, signal_name, exception_name
):
    for _ in range(2):  # The second process loads the kernel from the cache.
        output = run_python(INTERRUPT_COMPILATION, NUMBA_CACHE_DIR=str(tmp_path), SIGNAL_NAME=signal_name)
        assert output == f"{exception_name}\n2.0 True\n"


def test_interrupt_cancels_the_remaining_compiler_passes(tmp_path, monkeypatch):
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    dispatcher = jit.kernel(get_first_element)
    with monkeypatch.context() as patch:
        patch.setattr(jit, "wait", Mock(side_effect=KeyboardInterrupt))
        with pytest.raises(KeyboardInterrupt):
            dispatcher(np.ones(1))
    assert dispatcher.signatures == []
    assert dispatcher(np.ones(1)) == 1


def test_kernel_can_be_called_from_compiled_code(tmp_path, monkeypatch):
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    dispatcher = jit.kernel(get_first_element)
    assert numba.njit(lambda values: dispatcher(values))(np.ones(1)) == 1


def test_kernel_compiles_in_a_thread_that_outlives_the_main_thread():
    code = f"""
    import textwrap, threading
    import kentroid.kernels.jit

    def call_kernel():
        threading.main_thread().join()
        exec(textwrap.dedent({CALL_KERNEL!r}))

    threading.Thread(target=call_kernel).start()
    """
    assert run_python(code) in (CACHE_MISS, CACHE_HIT)
