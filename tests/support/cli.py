"""Helpers for tests that run the `kentroid` command."""

import shlex
import sys

from typer.testing import CliRunner

from kentroid.cli.app import app

MODULE_COMMAND = [sys.executable, "-m", "kentroid"]


def run_cli(arguments, expected_exit_code=0):
    """Run the command in this process, with `arguments` split as a shell would, and return Typer's result."""
    result = CliRunner().invoke(app, shlex.split(arguments), catch_exceptions=False)
    assert result.exit_code == expected_exit_code, result.stderr
    return result


def read_files(directory):
    """Return the content of each file in `directory`, by name."""
    return {path.name: path.read_bytes() for path in directory.iterdir()}
