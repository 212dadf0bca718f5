"""The examples, the README's commands and the help's examples work as they are written."""

import doctest
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

import kentroid
from kentroid.cli.app import EXAMPLES, app

ROOT = Path(__file__).parents[1]
README = (ROOT / "README.md").read_text("utf-8")


def find_code_blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", README, re.DOTALL | re.MULTILINE)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("examples", "docs"):
        shutil.copytree(ROOT / name, tmp_path / name)
    return tmp_path


@pytest.mark.parametrize(
    ("script", "expected_text", "output_file"),
    [
        ("countries", "Australia       is in cluster 2, 0 km", "countries.png"),
        ("ten_points", "Recommended: k = 2", "elbow.png"),
        ("iris", "precision  recall", "iris.html"),
    ],
)
def test_example_script_runs(script, expected_text, output_file, working_directory, capsys):
    runpy.run_path(f"examples/{script}.py")
    assert expected_text in capsys.readouterr().out
    assert (working_directory / output_file).stat().st_size


def test_readme_commands_run_in_order():
    lines = [shlex.split(line, comments=True) for block in find_code_blocks("sh") for line in block.splitlines()]
    # The explorer waits for its user, and has tests of its own.
    commands = [arguments[1:] for arguments in lines if arguments[:1] == ["kentroid"] and arguments[1] != "explore"]
    assert len(commands) > 4
    for arguments in commands:
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert result.exit_code == 0, result.stderr


def test_readme_summary_matches_command_output():
    expected = re.search(r"```\n(customers\.csv: .*?)```", README, re.DOTALL)[1]
    output = CliRunner().invoke(app, ["cluster", "examples/customers.csv"]).stdout
    assert output.split()[: len(expected.split())] == expected.split()


def test_readme_python_runs():
    namespace = {}
    for block in find_code_blocks("python"):
        exec(block, namespace)
    assert namespace["model"].n_clusters_ > 1


@pytest.mark.parametrize("name", kentroid.__all__)
def test_docstring_example_passes(name):
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    for example in doctest.DocTestFinder().find(getattr(kentroid, name), globs={}):
        runner.run(example)
    assert runner.tries > 0
    assert runner.failures == 0


def test_api_reference_is_current():
    generator = runpy.run_path(str(ROOT / "tools" / "generate_api_reference.py"))
    assert (ROOT / "docs" / "api.md").read_text("utf-8") == generator["generate_reference"]()


def test_manual_links_resolve():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / file if file else page
            assert target.exists(), f"{page.name} links to {file}"
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE) if anchor else [""]
            slugs = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
            assert anchor in slugs, f"{page.name} links to {file}#{anchor}"


@pytest.mark.parametrize("line", [line for lines in EXAMPLES.values() for line in lines])
def test_help_example_parses(line):
    name, *arguments = line.split()
    assert f"kentroid {line}" in CliRunner().invoke(app, [name, "--help"]).stdout
    assert typer.main.get_command(app).commands[name].make_context(name, arguments).params


def test_shell_completion_lists_options():
    variables = {"_KENTROID_COMPLETE": "complete_bash", "COMP_WORDS": "kentroid cluster --siz", "COMP_CWORD": "2"}
    command = [sys.executable, "-m", "kentroid"]
    result = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert result.stdout.split() == ["--size-min", "--size-max"]
