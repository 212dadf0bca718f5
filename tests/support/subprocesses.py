"""Running Python code in a new interpreter."""

import os
import subprocess
import sys
import textwrap


def run_python(code, **environment):
    """Run indented `code` with additional `environment` variables, assert that it succeeds, and return its stdout."""
    process = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout
