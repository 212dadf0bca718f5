"""`kentroid explore`."""

from contextlib import suppress
from typing import Annotated

from typer import Argument, Option

from kentroid.cli import options
from kentroid.cli.console import print_notes
from kentroid.cli.inputs import read_input
from kentroid.core.errors import InputError
lazy from kentroid.core.settings import check_choice
lazy from kentroid.explorer.points import PointSet
lazy from kentroid.explorer.server import ExplorerServer
lazy from kentroid.explorer.session import Session


def run_explore(
    file: Annotated[
        str | None, Argument(metavar="FILE", help="A table with two numeric columns. Omit it for built-in examples.")
    ] = None,
    *,
    k: Annotated[int, Option("-k", metavar="K", help="The initial number of clusters.")] = 3,
    columns: Annotated[list[str] | None, Option(metavar="X,Y", help="The two axes, by name or position.")] = None,
    scale: Annotated[str, Option(metavar="METHOD", help="standard, or none for no scaling.")] = "standard",
    missing: options.MissingOption = None,
    init: Annotated[str, Option(metavar="METHOD", help="The initialization, as in cluster.")] = "k-means++",
    seed: options.SeedOption = 0,
    port: Annotated[int, Option(min=0, max=65535, metavar="N", help="The local port; 0 selects a free one.")] = 0,
    browser: Annotated[bool, Option(help="Whether to open the page in your browser.")] = True,
    read_arguments: options.ReadArguments,
) -> None:
    """Step through k-means in the browser."""
    read_options = read_arguments.to_options()
    check_choice("scale", scale, ("standard", "none"))
    if file is None and columns:
        raise InputError("--columns selects columns of a file. Name the file too.")
    points = None
    if file is not None:
        table = read_input(file, read_options)
        preprocessing_arguments = options.PreprocessingArguments(columns=columns, scale=scale, missing=missing)
        points = PointSet.from_table(table, preprocessing_arguments.to_options())

    with ExplorerServer(Session(points, k, init, seed), port) as server, suppress(KeyboardInterrupt):
        print(server.url, flush=True)
        print_notes(["The explorer is at this address, on this computer only. Press Ctrl-C to stop it."])
        if browser:
            server.open_browser()
        server.serve_forever()
