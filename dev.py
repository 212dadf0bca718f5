"""Run kentroid or its tests from a clone, with nothing installed but Python 3.15 or later.

    python dev.py run ARGUMENT...    the kentroid command
    python dev.py test [ARGUMENT...] pytest
    python dev.py lint               ruff, mypy and import-linter

The project is installed into .venv beside this file, again whenever pyproject.toml has changed.
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PROGRAMS = ENVIRONMENT / ("Scripts" if os.name == "nt" else "bin")
EXTRAS = {"run": "", "test": "[dask,test]", "lint": "[dask,lint,test]"}
PYTEST = ["pytest", "--numprocesses=auto", "--maxprocesses=4", "--dist=loadfile"]
LINTERS = [["ruff", "check"], ["ruff", "format", "--check"], ["mypy"], ["lint-imports"]]


def install(task: str) -> None:
    stamp, project = ENVIRONMENT / f"installed-for-{task}", (ROOT / "pyproject.toml").read_bytes()
    if stamp.exists() and stamp.read_bytes() == project:
        return
    print(f"Installing kentroid{EXTRAS[task]} into {ENVIRONMENT}", file=sys.stderr)
    venv.create(ENVIRONMENT, with_pip=True)
    command = [PROGRAMS / "python", "-m", "pip", "install", "--quiet", "--editable", f"{ROOT}{EXTRAS[task]}"]
    if subprocess.call(command, stdout=sys.stderr):
        sys.exit("The installation failed; pip's message is above.")
    stamp.write_bytes(project)


def main(task: str = "", *arguments: str) -> int:
    if task not in EXTRAS:
        sys.exit(__doc__)
    install(task)
    if task == "run":
        return subprocess.call([PROGRAMS / "kentroid", *arguments])
    commands = [[*PYTEST, *arguments]] if task == "test" else LINTERS
    statuses = [subprocess.call([PROGRAMS / name, *rest], cwd=ROOT) for name, *rest in commands]
    return int(any(statuses))


if __name__ == "__main__":
    try:
        sys.exit(main(*sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(130)
