"""The shell command, or the Python call, that reproduces a segmentation. File names appear without directories."""

import os
import shlex
from collections.abc import Iterable
from typing import Any

import numpy as np

from kentroid.core.messages import format_option_name
from kentroid.report.redaction import is_file_list, redact_source_name
from kentroid.segmentation.model import Model
from kentroid.segmentation.options import DEFAULT_ARGUMENTS, SegmentOptions
from kentroid.segmentation.result import SegmentationData
from kentroid.table.table import Table

_REPORT_NAME = "report.html"


def format_reproduction_command(segmentation: SegmentationData, *, examples: bool) -> str:
    """Return the `kentroid cluster` command that writes the same report.

    The result is a Python call if the table was not read from files, or if no option can express an argument.
    """
    source_name = _get_source_name(segmentation.source)
    arguments = _get_non_default_arguments(segmentation.options)
    options = _format_options(arguments)
    if source_name is None or options is None:
        return _format_python_call(source_name, arguments, examples=examples)
    words = ["kentroid", "cluster", *_format_file_arguments(segmentation.source, source_name), *options]
    words += ["--report", _REPORT_NAME]
    if examples:
        words.append("--examples")
    return shlex.join(words)


def _get_source_name(table: Table) -> str | None:
    if table.name == "standard input":
        return "-"
    return redact_source_name(table) if table.paths else None


def _format_file_arguments(table: Table, source_name: str) -> list[str]:
    names = [path.name for path in table.paths] if is_file_list(table) else [source_name]
    return [f"./{name}" if name != "-" and name.startswith("-") else name for name in names]


def _format_python_call(source_name: str | None, arguments: dict[str, Any], *, examples: bool) -> str:
    source = "table" if source_name is None else repr(source_name)
    keywords = "".join(f", {name}={value!r}" for name, value in arguments.items())
    report_keywords = ", examples=True" if examples else ""
    return f'kentroid.segment({source}{keywords}).report("{_REPORT_NAME}"{report_keywords})'


def _get_non_default_arguments(options: SegmentOptions) -> dict[str, Any]:
    arguments = {
        name: _normalize_argument(name, value) for name, value in options.get_arguments().items() if value is not None
    }
    return {name: value for name, value in arguments.items() if value != DEFAULT_ARGUMENTS[name]}


def _normalize_argument(name: str, value: Any) -> Any:
    """Return `value` as built-in types, without directory names."""
    if name == "from_model":
        return "model.json" if isinstance(value, Model) else os.path.basename(value)
    if name == "embed" and os.path.isdir(os.path.expanduser(value)):
        return os.path.basename(os.path.abspath(value))
    if name == "k" and isinstance(value, list) and value == list(range(value[0], value[-1] + 1)):
        return range(value[0], value[-1] + 1)
    return _convert_to_builtins(value)


def _convert_to_builtins(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, Iterable) and not isinstance(value, str):
        return [_convert_to_builtins(item) for item in value]
    return value


def _format_options(arguments: dict[str, Any]) -> list[str] | None:
    """Return the command-line words for `arguments`, or None if no option can express one of them."""
    words = []
    for name, value in arguments.items():
        option = format_option_name(name)
        match value:
            case bool():
                words.append(option if value else f"--no-{name}")
            case range():
                words += [option, f"{value[0]}..{value[-1]}"]
            case str() | int() | float():
                words += [option, str(value)]
            case list() if name == "names" and not any("," in str(item) for item in value):
                words += [option, ",".join(map(str, value))]
            case list() if name not in ("k", "names"):
                for item in value:
                    words += [option, str(item)]
            case _:
                return None
    return words
