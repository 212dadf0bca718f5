"""The Typer application and its entry point, which is the only code that changes process-wide state."""

import gc
import io
import os
import signal
import sys
from collections.abc import Callable
from types import FrameType
from typing import Annotated, Any, NoReturn
lazy from glob import glob
lazy from importlib.metadata import version

import typer
from typer.core import TyperArgument, TyperCommand

from kentroid.cli.commands.cluster import run_cluster
from kentroid.cli.commands.elbow import run_elbow
from kentroid.cli.commands.explore import run_explore
from kentroid.cli.commands.inspect import run_inspect
from kentroid.cli.commands.palette import run_palette
from kentroid.cli.commands.predict import run_predict
from kentroid.cli.console import handle_errors
from kentroid.cli.options import expand_option_groups
from kentroid.runtime.memory import limit_allocator_reservations

COMMANDS: dict[str, Callable[..., None]] = {
    "cluster": run_cluster,
    "elbow": run_elbow,
    "inspect": run_inspect,
    "predict": run_predict,
    "explore": run_explore,
    "palette": run_palette,
}
EXAMPLES = {
    "cluster": [
        "cluster customers.csv --report report.html --save segments.json",
        "cluster iris.csv -k 3 --scale none --label species -o labeled.csv",
        "cluster tickets.csv --text message -k 12",
        "cluster stores.csv --geo lat,lon --size-max 40 --plot map.png",
    ],
    "elbow": ["elbow customers.csv -k 2..12 --plot elbow.png"],
    "inspect": ["inspect customers.csv --plot rows.png"],
    "predict": ["predict segments.json july.csv -o labeled.csv --fail-on-drift"],
    "explore": ["explore", "explore customers.csv --columns age,income -k 4"],
    "palette": ["palette photo.jpg -k 8 -o poster.png"],
}


class _Command(TyperCommand):
    def invoke(self, ctx: Any) -> Any:
        """Run the command. Windows shells do not expand glob patterns, so those among the input files are expanded."""
        if sys.platform == "win32" and "files" in ctx.params:
            ctx.params["files"] = [path for pattern in ctx.params["files"] for path in _expand_pattern(pattern)]
        return super().invoke(ctx)

    def format_options(self, ctx: Any, formatter: Any) -> None:
        """List the arguments and options. Typer's implementation would add the Python type of each argument."""
        parameters = self.get_params(ctx)
        arguments = [parameter for parameter in parameters if isinstance(parameter, TyperArgument)]
        options = [parameter for parameter in parameters if parameter.param_type_name == "option"]
        with formatter.section("Arguments"):
            formatter.write_dl([(argument.metavar, argument.help) for argument in arguments])
        with formatter.section("Options"):
            formatter.write_dl([option.get_help_record(ctx) for option in options])


def _expand_pattern(pattern: str) -> list[str]:
    """Return the paths that match `pattern`, or `pattern` itself if it is an existing path or matches none."""
    path = os.path.expanduser(pattern)
    return [pattern] if os.path.exists(path) else sorted(glob(path, recursive=True)) or [pattern]


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"kentroid {version('kentroid')}")
        raise typer.Exit


def _declare_global_options(
    _version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """Do nothing: the option's callback handles it."""


def _create_app() -> typer.Typer:
    application = typer.Typer(
        callback=_declare_global_options,
        help="Exact, fast k-means: from a file to clusters that you can explain.",
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    for name, command in COMMANDS.items():
        # A paragraph that begins with \b is not wrapped.
        epilog = "\b\nFor example:\n" + "\n".join(f"  kentroid {example}" for example in EXAMPLES[name])
        application.command(name, cls=_Command, epilog=epilog)(handle_errors(expand_option_groups(command)))
    return application


app = _create_app()


def main() -> None:
    """Configure the process, and run the command in `sys.argv`."""
    _configure_streams()
    _install_signal_handlers()
    _configure_native_libraries()
    _configure_garbage_collector()
    try:
        # On Windows, Typer would also expand option values: `-o out[1].csv` would overwrite out1.csv.
        app(prog_name="kentroid", windows_expand_args=False)
    finally:
        _discard_unwritable_output()
        gc.freeze()  # The interpreter then skips these objects in its final collection.


def _configure_streams() -> None:
    """Escape the characters of a file that the terminal's encoding lacks, instead of raising an error."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def _install_signal_handlers() -> None:
    """Turn termination signals into `SystemExit`, so that partly written files are removed."""

    def raise_system_exit(signal_number: int, _frame: FrameType | None) -> NoReturn:
        sys.exit(128 + signal_number)

    for name in ("SIGTERM", "SIGHUP"):
        signal_number = getattr(signal, name, None)  # Windows has no SIGHUP.
        # An ignored signal stays ignored, as SIGHUP is under nohup.
        if signal_number is not None and signal.getsignal(signal_number) == signal.SIG_DFL:
            signal.signal(signal_number, raise_system_exit)


def _configure_native_libraries() -> None:
    """Set the defaults that OpenBLAS, Arrow, Polars and the allocators read when they are loaded."""
    limit_allocator_reservations()
    # The rows are already divided among threads, with which BLAS threads would only compete.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Arrow's default pool reserves 1 GB of address space, which counts against `ulimit -v`.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    thread_count = os.environ.get("OMP_NUM_THREADS", "")
    if thread_count.isdigit() and int(thread_count):
        os.environ.setdefault("POLARS_MAX_THREADS", thread_count)


def _configure_garbage_collector() -> None:
    """Exempt the objects that exist after an import from cycle detection. Reference counting still frees them.

    Imports create many objects and little garbage, and traversing those objects takes up to a tenth of a short run.
    Lazy imports happen at any time, so a callback freezes the heap if modules were loaded since the last collection.
    """
    module_count = 0

    def freeze_after_imports(phase: str, _info: dict[str, int]) -> None:
        nonlocal module_count
        if phase == "start" and len(sys.modules) != module_count:
            module_count = len(sys.modules)
            gc.freeze()

    gc.callbacks.append(freeze_after_imports)


def _discard_unwritable_output() -> None:
    """Redirect a failed standard output to the null device. Python would otherwise report it again at exit."""
    if sys.stdout is None:
        return
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
