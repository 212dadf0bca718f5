"""The Numba decorators for kernels, and the disk cache of their machine code.

Kernels are serial and release the GIL. They allocate nothing, so Numba's reference counting is disabled, which reduces
compile time and call overhead. Fast-math is off, because the error bounds and the NaN checks rely on IEEE 754.

This module patches private attributes of Numba's dispatcher, so the package pins Numba's minor version.
"""

import contextlib
import functools
import gc
import hashlib
import pickle
import sys
import threading
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

import numba
from numba import njit, typeof, types
from numba.core import event, serialize
from numba.core.caching import FunctionCache
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import overload

Compiled = Callable[..., Any]

_KERNEL_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_CALLEE_OPTIONS = _KERNEL_OPTIONS | {"no_cpython_wrapper": True}
_CHECKSUM_SIZE = hashlib.sha256().digest_size
_SIGNAL_POLL_SECONDS = 0.1  # On Windows, a signal does not interrupt a wait for a lock.
_entry_points: dict[tuple[Any, Hashable], Compiled] = {}


def compute_source_hash(package_directory: Path) -> str:
    """Return the SHA-256 of the modules in `package_directory` and its subpackages, except the Triton code in `gpu`."""
    gpu_directory = package_directory / "gpu"
    source_hash = hashlib.sha256()
    for path in sorted(package_directory.rglob("*.py")):
        if not path.is_relative_to(gpu_directory):
            source_hash.update(path.read_bytes())
    return source_hash.hexdigest()


# Computed at import, so that a process that outlives an upgrade does not cache its old code under the new hash.
_SOURCE_HASH = compute_source_hash(Path(__file__).parent)


def kernel(function: Callable[..., Any]) -> Compiled:
    """Decorate a function that Python calls. It is compiled on first use for each signature, and cached on disk."""
    dispatcher = njit(nogil=True, **_KERNEL_OPTIONS)(function)
    # Numba raises RuntimeError if no cache directory is writable. Each process then compiles the kernel itself.
    with contextlib.suppress(RuntimeError):
        dispatcher._cache = _KernelCache(function)
    dispatcher.compile = functools.partial(_compile_interruptibly, dispatcher.compile)
    return dispatcher


def subroutine(function: Callable[..., Any]) -> Compiled:
    """Decorate a function that only compiled code calls."""
    return _disable_literal_specialization(njit(**_CALLEE_OPTIONS)(function))


def inlined(function: Callable[..., Any]) -> Compiled:
    """Decorate a function that only compiled code calls, and that LLVM must inline into its callers."""
    return _disable_literal_specialization(njit(forceinline=True, **_CALLEE_OPTIONS)(function))


def overload_by_type(select_implementation: Callable[..., Callable[..., Any]], *, inline: bool = True) -> Compiled:
    """Return a function for compiled code, whose implementation is selected at compile time.

    `select_implementation` receives the Numba types of the arguments, and returns the Python function to compile.
    """

    def stub(*arguments: Any) -> Any:
        raise TypeError("This function can be called only from compiled code.")

    overload(stub, jit_options=_CALLEE_OPTIONS | {"forceinline": inline}, strict=False)(select_implementation)
    return stub


def overload_by_format(dense: Callable[..., Any], sparse: Callable[..., Any], *, inline: bool = True) -> Compiled:
    """Return a function for compiled code that runs `dense` if its first argument is an array, otherwise `sparse`."""
    return overload_by_type(
        lambda *argument_types: dense if isinstance(argument_types[0], types.Array) else sparse, inline=inline
    )


def get_entry_point(dispatcher: Any, key: Hashable, *arguments: Any) -> Compiled:
    """Return the kernel `dispatcher`, compiled for the types of `arguments`, as a function without type checks.

    Numba takes microseconds to infer the type of a named tuple, which is most of an iteration on small data. The result
    is cached by `key`, so `key` must differ whenever the type of an argument differs.
    """
    if (dispatcher, key) not in _entry_points:
        _entry_points[dispatcher, key] = dispatcher.compile(tuple(map(typeof, arguments)))
    return _entry_points[dispatcher, key]


def _compile_interruptibly(compile_signature: Compiled, signature: Any) -> Any:
    """Return `compile_signature(signature)`, computed outside the main thread so that Ctrl-C is not lost.

    Signal handlers run in the main thread. If that thread compiled, their exceptions would often be raised in one of
    LLVM's callbacks or finalizers, where Python discards them. An interrupt cancels the next compiler pass instead.
    """
    cancellation = _CancellationListener()

    def compile_until_cancelled() -> Any:
        with global_compiler_lock, event.install_listener("numba:run_pass", cancellation), _suspend_collection():
            return compile_signature(signature)

    # If this thread holds the lock, it is compiling a caller of the kernel, and a new thread would deadlock.
    if threading.current_thread() is not threading.main_thread() or global_compiler_lock.is_locked():
        return compile_until_cancelled()
    with ThreadPoolExecutor(1, "kentroid-compiler") as executor:
        try:
            future = executor.submit(compile_until_cancelled)
            while not future.done():
                wait([future], _SIGNAL_POLL_SECONDS)
        finally:
            cancellation.is_cancelled = True
    return future.result()


class _CancellationListener(event.Listener):
    """Aborts a compilation before its next pass, once `is_cancelled` is set."""

    is_cancelled = False

    def on_start(self, _event: Any) -> None:
        if self.is_cancelled:
            raise KeyboardInterrupt  # Numba would catch an `Exception`, and cache it as a typing failure.

    def on_end(self, _event: Any) -> None:
        pass


@contextlib.contextmanager
def _suspend_collection() -> Iterator[None]:
    """Disable garbage collection. Compilation allocates so many objects that it would take 10% of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _disable_literal_specialization(dispatcher: Any) -> Compiled:
    """Prevent Numba from compiling `dispatcher` again for each constant argument that it is called with."""
    get_call_template = dispatcher.get_call_template

    def get_nonliteral_template(argument_types: Any, keyword_types: Any) -> Any:
        return get_call_template(tuple(map(types.unliteral, argument_types)), keyword_types)

    dispatcher.get_call_template = get_nonliteral_template
    return dispatcher


@functools.cache
def _print_compilation_notice() -> None:
    """Explain the delay on a terminal, once per process."""
    if sys.stderr is not None and sys.stderr.isatty():
        print("kentroid is compiling its kernels for this CPU. This takes a few seconds, once.", file=sys.stderr)


class _KernelCache(FunctionCache):
    """A disk cache that tolerates edits to a callee's module, concurrent writers, corrupt files and full disks.

    Each entry is one file, which holds a SHA-256 checksum and then the pickled compile result. A file that is
    unreadable, incomplete or corrupt is a cache miss. Any other error propagates.
    """

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # The base class first imports all of Numba's typing rules. That is a third of the startup time, and loading
        # does not need them.
        try:
            content = self._get_entry_path(sig, target_context.codegen()).read_bytes()
        except OSError:
            content = b""
        checksum = content[:_CHECKSUM_SIZE]
        payload = content[_CHECKSUM_SIZE:]
        if checksum == hashlib.sha256(payload).digest():
            return self._impl.rebuild(target_context, pickle.loads(payload))
        _print_compilation_notice()
        return None

    def save_overload(self, sig: Any, data: Any) -> None:
        payload = serialize.dumps(self._impl.reduce(data))
        with contextlib.suppress(OSError):
            self._get_entry_path(sig, data.codegen).write_bytes(hashlib.sha256(payload).digest() + payload)

    def _get_entry_path(self, signature: Any, codegen: Any) -> Path:
        """Return the file for this version of the sources and of Numba, this signature and this CPU."""
        key = repr((_SOURCE_HASH, numba.__version__, signature, codegen.magic_tuple()))
        key_hash = hashlib.sha256(key.encode()).hexdigest()
        return Path(self.cache_path, f"{self._impl.filename_base}.{key_hash[:16]}.nbc")
