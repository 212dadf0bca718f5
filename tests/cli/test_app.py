import importlib
import io
import json
import os
import subprocess
import sys
from unittest.mock import Mock

import polars as pl
import pytest
from support.cli import run_cli

PROCESS_VARIABLES = ("OPENBLAS_NUM_THREADS", "ARROW_DEFAULT_MEMORY_POOL", "POLARS_MAX_THREADS")
RENDERING_LIBRARIES = {"matplotlib", "jinja2", "PIL"}
TEXT_LIBRARIES = {"Stemmer", "stop_words"}


def run_script(script, environment=None):
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env=environment)
    assert process.returncode == 0, process.stderr
    return process.stdout


def test_help_lists_arguments_without_python_types():
    help_text = run_cli("predict --help").stdout
    assert "  MODEL  A model" in help_text
    assert "--fail-on-drift" in help_text
    assert "str>" not in help_text


def test_main_sets_environment_defaults_before_native_libraries_are_imported():
    script = f"""
import contextlib, os, sys
from kentroid.cli import main
assert not set({PROCESS_VARIABLES}) & set(os.environ)
sys.argv = ["kentroid", "cluster", "--help"]
with contextlib.suppress(SystemExit):
    main()
assert not {{"numpy", "polars", "pyarrow"}} & set(sys.modules)
print(*(os.environ[name] for name in {PROCESS_VARIABLES}))
"""
    environment = {name: value for name, value in os.environ.items() if name not in PROCESS_VARIABLES}
    assert run_script(script, environment | {"OMP_NUM_THREADS": "3"}).splitlines()[-1] == "1 system 3"


def test_cluster_works_in_a_pipe_without_importing_sklearn_or_pandas(working_directory):
    command = [sys.executable, "-X", "importtime", "-m", "kentroid", "cluster", "-", "-o", "-"]
    csv_content = (working_directory / "in.csv").read_bytes()
    process = subprocess.run(command, input=csv_content, capture_output=True, check=True)
    assert pl.read_csv(io.BytesIO(process.stdout))["cluster"].n_unique() == 3
    imported_modules = {line.split("|")[-1].strip() for line in process.stderr.decode().splitlines()}
    assert "polars" in imported_modules
    assert not imported_modules & {"sklearn", "pandas"}


@pytest.mark.parametrize(
    ("command", "unused_libraries"),
    [
        ("inspect", RENDERING_LIBRARIES | TEXT_LIBRARIES | {"numba", "scipy"}),
        ("elbow", RENDERING_LIBRARIES | TEXT_LIBRARIES),
        ("cluster", RENDERING_LIBRARIES | TEXT_LIBRARIES),
    ],
)
def test_command_does_not_import_unused_libraries(command, unused_libraries):
    script = f"""
import sys
from kentroid.cli.app import app
app(["{command}", "in.csv"], standalone_mode=False)
sys.exit(", ".join({unused_libraries} & set(sys.modules)) or 0)
"""
    run_script(script)


def test_palette_does_not_import_polars():
    run_script("import sys, kentroid; kentroid.palette; sys.exit('polars' in sys.modules)")


def test_reference_cycles_created_after_imports_are_collected():
    script = """
import contextlib, gc, sys, weakref
from kentroid.cli import main
sys.argv = ["kentroid", "--version"]
with contextlib.suppress(SystemExit):
    main()
gc.collect()
class Node:
    pass
node = Node()
node.parent = node
reference = weakref.ref(node)
del node
gc.collect()
assert reference() is None
"""
    run_script(script)


@pytest.fixture
def run_on_windows(monkeypatch):
    """Return a function that runs `main` with the branches that Typer and the application take on Windows."""
    app_module = importlib.import_module("kentroid.cli.app")
    monkeypatch.setattr("typer.core.os", Mock(wraps=os, environ=os.environ))
    monkeypatch.setattr("typer.core.os.name", "nt")
    monkeypatch.setattr(app_module, "sys", Mock(platform="win32", stdout=None))
    for name in ("gc", "_install_signal_handlers", "_configure_native_libraries"):
        monkeypatch.setattr(app_module, name, Mock())
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)  # Typer replaces it.

    def run_main(*arguments):
        monkeypatch.setattr(sys, "argv", ["kentroid", *arguments])
        with pytest.raises(SystemExit) as exit_info:
            app_module.main()
        assert exit_info.value.code == 0

    return run_main


def test_option_values_are_not_expanded_on_windows(run_on_windows, working_directory):
    (working_directory / "out1.csv").write_text("unrelated")
    (working_directory / "index.txt").touch()
    run_on_windows("cluster", "in.csv", "-k", "2", "--columns", "in*", "-o", "out[1].csv")
    assert (working_directory / "out1.csv").read_text() == "unrelated"
    assert pl.read_csv("out[1].csv", glob=False)["cluster"].max() == 1


def test_input_patterns_are_expanded_on_windows_unless_they_name_a_file(run_on_windows, capsys):
    rows = pl.read_csv("in.csv")
    for name, row_count in {"a1.csv": 10, "a2.csv": 20, "b[1].csv": 40, "b1.csv": 5}.items():
        rows.head(row_count).write_csv(name)
    run_on_windows("inspect", "a*.csv", "b[1].csv", "--json")
    assert json.loads(capsys.readouterr().out)["rows"] == 70
