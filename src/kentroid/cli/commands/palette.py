"""`kentroid palette`, and `kentroid predict` with a saved palette."""

import os
import sys
from collections.abc import Iterable
from typing import Annotated

from typer import Argument, Exit, Option

from kentroid.cli import options
from kentroid.cli.console import STANDARD_STREAM, ExitCode, print_json, print_notes, print_summary, show_progress
from kentroid.cli.outputs import check_outputs, render_plot, write_files
from kentroid.core.errors import InputError
from kentroid.report.views import PALETTE_VIEWS
lazy from kentroid.api.palette import Palette, RecoloredImage, palette
lazy from kentroid.io.image_output import get_image_format

_MAX_K_LENGTH = 9


def run_palette(
    image: Annotated[str, Argument(metavar="IMAGE", help="A PNG, JPEG, WebP, TIFF or GIF, or - for standard input.")],
    *,
    k: Annotated[str, Option("-k", metavar="K", help="The number of colors.")] = "8",
    output: Annotated[
        str | None,
        Option("-o", "--output", metavar="OUT", help="Write the recolored image: .png, .webp, .tif, .gif, .bmp or -."),
    ] = None,
    as_json: options.JsonOption = False,
    report: Annotated[str | None, Option(metavar="R.html", help="Write an HTML page of the colors and images.")] = None,
    plot: options.PlotOption = None,
    view: Annotated[str | None, Option(metavar="NAME", help="colours: plot the palette without the images.")] = None,
    save: Annotated[str | None, Option(metavar="P.json", help="Save the palette, for predict.")] = None,
    search: options.SearchOption = "auto",
    seed: options.SeedOption = 0,
) -> None:
    """Find an image's dominant colors, and quantize it to them. Writes no file unless requested."""
    if not k.strip().isdecimal() or len(k) > _MAX_K_LENGTH:
        raise InputError(f"-k must be the number of colors, such as 8, not {k!r}.")
    options.check_view(view, PALETTE_VIEWS, plot)
    output_paths = {"-o": output, "--save": save, "--report": report, "--plot": plot}
    check_outputs(output_paths, [image], as_json=as_json, writes_image=True)
    image_format = get_image_format(output or STANDARD_STREAM)

    with show_progress():
        recolored = palette(image, int(k), search=search, seed=seed)
        contents = {} if output is None else {output: recolored.encode_image(image_format)}
    contents |= render_plot(recolored.plot, view, plot)
    if report is not None:
        contents[report] = recolored.render_html().encode()
    if save is not None:
        contents[save] = recolored.palette.serialize()
    write_files(contents)
    _print_result(recolored, output_paths.values(), as_json=as_json)


def apply_palette(
    saved_palette: Palette, image: str, output: str | None, *, as_json: bool, fail_on_drift: bool
) -> None:
    """Run `kentroid predict` with a palette. The caller has validated `output`."""
    image_format = get_image_format(output or STANDARD_STREAM)
    recolored = saved_palette.predict(image)
    is_rejected = fail_on_drift and bool(recolored.drift)
    if output is not None and is_rejected:
        print_notes(["No image was written, because of --fail-on-drift."])
    elif output is not None:
        write_files({output: recolored.encode_image(image_format)})
    _print_result(recolored, [output], as_json=as_json)
    if is_rejected:
        raise Exit(ExitCode.DRIFT)


def _print_result(recolored: RecoloredImage, output_paths: Iterable[str | None], *, as_json: bool) -> None:
    if as_json:
        print_json(recolored.to_dict())
    else:
        use_color = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
        print_summary(recolored.format_summary(use_color=use_color), output_paths)
