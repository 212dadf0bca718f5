"""The options that several commands share."""

import functools
import inspect
import re
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Annotated, Any

from typer import Argument, Option

from kentroid.core.errors import InputError
from kentroid.io.options import ReadOptions
lazy from kentroid.preprocessing.options import PreprocessingOptions

# Typer does not resolve the aliases of `type` statements.
FilesArgument = Annotated[
    list[str],
    Argument(metavar="FILE", help="A table, a .npy array, a directory, a glob, a URL, or - for standard input."),
]
OutputOption = Annotated[
    str | None,
    Option(
        "-o",
        "--output",
        metavar="OUT",
        help="Write the rows with their clusters: .csv, .tsv, .parquet, .xlsx, DIR/ or -.",
    ),
]
KeepOption = Annotated[list[str] | None, Option(metavar="COLS", help="The input columns that -o writes. Default: all.")]
JsonOption = Annotated[bool, Option("--json", help="Print one JSON object.")]
PlotOption = Annotated[str | None, Option(metavar="P.png", help="Plot the result: .png, .svg, .pdf, or - for PNG.")]
SearchOption = Annotated[str, Option(metavar="EFFORT", help="Local search: auto, none (plain Lloyd) or thorough.")]
SeedOption = Annotated[int, Option(min=0, metavar="N", help="The random seed. The same seed gives the same result.")]
SchedulerOption = Annotated[
    str | None, Option(metavar="ADDRESS", help="Run on Dask: a scheduler's address, or local to start a cluster.")
]
MissingOption = Annotated[
    list[str] | None,
    Option(metavar="VALUE", help="A value to treat as missing; may be repeated. none: detect no sentinel values."),
]


class OptionGroup:
    """A dataclass whose fields `expand_option_groups` presents as options of a command."""


@dataclass(frozen=True, kw_only=True)
class ReadArguments(OptionGroup):
    """The command-line form of `ReadOptions`."""

    sheet: Annotated[str | None, Option(metavar="NAME", help="A workbook's sheet, by name or position.")] = None
    encoding: Annotated[str | None, Option(metavar="NAME", help="The text encoding, such as cp1251.")] = None
    separator: Annotated[str | None, Option(metavar="CHAR", help="The delimiter: a character, tab or space.")] = None
    decimal: Annotated[str | None, Option(metavar=".|,", help="The decimal separator.")] = None
    header: Annotated[bool | None, Option("--header/--no-header", help="Whether the first row is a header.")] = None
    date_order: Annotated[str | None, Option(metavar="dmy|mdy", help="The order of dates such as 01/02/2024.")] = None
    keep_totals: Annotated[bool, Option("--keep-totals", help="Keep rows that look like totals or footers.")] = False

    def to_options(self) -> ReadOptions:
        return ReadOptions(**asdict(self))


@dataclass(frozen=True, kw_only=True)
class PreprocessingArguments(OptionGroup):
    """The command-line form of `PreprocessingOptions`."""

    columns: Annotated[
        list[str] | None, Option(metavar="COLS", help="The inputs, by name, glob or position: Age,'Mnt*',5-8.")
    ] = None
    ignore: Annotated[list[str] | None, Option(metavar="COLS", help="Columns to exclude.")] = None
    scale: Annotated[str, Option(metavar="METHOD", help="auto, standard, minmax, or none for no scaling.")] = "auto"
    categorical: Annotated[list[str] | None, Option(metavar="COLS", help="Numeric columns to one-hot encode.")] = None
    missing: MissingOption = None
    geo: Annotated[
        str | None, Option(metavar="LAT,LON", help="Cluster by great-circle distance, on two columns of degrees.")
    ] = None
    text: Annotated[str | None, Option(metavar="COL", help="Cluster the documents in this column into topics.")] = None
    embed: Annotated[
        str | None, Option(metavar="MODEL", help="A sentence-embedding model for documents: a name or directory.")
    ] = None
    metric: Annotated[
        str | None,
        Option(metavar="NAME", help="euclidean, cosine, haversine, or mahalanobis (learned; usual with --scale auto)."),
    ] = None
    weights: Annotated[str | None, Option(metavar="COL", help="A column of row weights.")] = None
    describe: Annotated[
        list[str] | None,
        Option(metavar="COLS", help="Columns to summarize for each cluster, but not to use as inputs."),
    ] = None
    label: Annotated[
        str | None, Option(metavar="COL", help="Known classes, used only for evaluation and never as an input.")
    ] = None

    def to_options(self) -> PreprocessingOptions:
        return PreprocessingOptions(**asdict(self))


def expand_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Wrap `command` so that Typer sees the fields of each `OptionGroup` parameter in place of that parameter."""
    group_types: dict[str, type] = {}
    parameters: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(command).parameters.items():
        if isinstance(parameter.annotation, type) and issubclass(parameter.annotation, OptionGroup):
            group_types[name] = parameter.annotation
            parameters += inspect.signature(parameter.annotation).parameters.values()
        else:
            parameters.append(parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY))

    @functools.wraps(command)
    def run_command(**arguments: Any) -> None:
        for name, group_type in group_types.items():
            field_names = inspect.signature(group_type).parameters
            arguments[name] = group_type(**{field_name: arguments.pop(field_name) for field_name in field_names})
        command(**arguments)

    run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run_command


def parse_k(text: str) -> int | range | None:
    """Parse "4", an inclusive range such as "2..12", or "auto", which gives None."""
    if text.strip().lower() == "auto":
        return None
    match = re.fullmatch(r"(?P<first>[0-9]{1,7})(?:(?:\.\.|-)(?P<last>[0-9]{1,7}))?", text.strip())
    if match:
        first = int(match["first"])
        last = int(match["last"] or first)
        if 1 <= first <= last:
            return range(first, last + 1) if match["last"] else first
    raise InputError(f"-k must be an integer of at least 1, an ascending range such as 2..12, or auto, not {text!r}.")


def check_view(view: str | None, views: tuple[str, ...], plot_path: str | None) -> None:
    """Raise `InputError` if --view is not one of `views`, or is given without --plot."""
    if view is None:
        return
    if plot_path is None:
        raise InputError("--view selects what --plot draws. Add --plot and a file name.")
    if view not in views:
        raise InputError(f"--view must be one of {', '.join(views)}, not {view!r}.")
