"""`kentroid elbow`."""

from dataclasses import asdict
from typing import Annotated

from typer import Option

from kentroid.cli import options
from kentroid.cli.console import print_json, print_notes, print_summary
from kentroid.cli.inputs import open_input
from kentroid.cli.outputs import check_outputs, render_plot, write_files
from kentroid.core.errors import InputError
from kentroid.report.views import CRITERION_VIEWS
lazy from kentroid.api.choose_k import Recommendation
lazy from kentroid.report.text import format_shortlist
lazy from kentroid.segmentation.k_comparison import compare_k_values
lazy from kentroid.segmentation.options import SegmentOptions


def run_elbow(
    files: options.FilesArgument,
    *,
    k: Annotated[
        str, Option("-k", metavar="RANGE", help="The values to compare: 2..12, 10 for 1..10, or auto.")
    ] = "auto",
    as_json: options.JsonOption = False,
    plot: options.PlotOption = None,
    view: Annotated[
        str | None, Option(metavar="NAME", help=f"Plot only one view: {', '.join(CRITERION_VIEWS)}.")
    ] = None,
    preprocessing_arguments: options.PreprocessingArguments,
    seed: options.SeedOption = 0,
    scheduler: options.SchedulerOption = None,
    read_arguments: options.ReadArguments,
) -> None:
    """Show the WCSS and other criteria for each k, and recommend one."""
    requested_k = options.parse_k(k)
    candidates = range(1, requested_k + 1) if isinstance(requested_k, int) else requested_k
    options.check_view(view, CRITERION_VIEWS, plot)
    if preprocessing_arguments.metric == "mahalanobis":
        raise InputError("--metric mahalanobis is learned for one k, so elbow cannot compare with it. Omit --metric.")
    output_paths = {"--plot": plot}
    check_outputs(output_paths, files, as_json=as_json)
    segment_options = SegmentOptions(
        k=candidates or "auto", seed=seed, **asdict(preprocessing_arguments), **asdict(read_arguments)
    )

    with open_input(files, segment_options.read_options, scheduler, output_paths) as table:
        comparison = compare_k_values(table, segment_options)
    print_notes(str(decision) for decision in comparison.decisions)
    recommendation = Recommendation.from_selection(comparison.selection)
    write_files(render_plot(recommendation.plot, view, plot))
    if as_json:
        shortlist = [asdict(entry) for entry in comparison.shortlist]
        print_json(recommendation.to_dict() | {"cluster_k": comparison.fitted_k, "shortlist": shortlist})
        return
    range_option = f" -k {candidates[0]}..{candidates[-1]}" if candidates else ""
    lines = [
        f"`kentroid cluster{range_option}` would fit k = {comparison.fitted_k}.",
        *format_shortlist(comparison.shortlist, comparison.fitted_k),
    ]
    print_summary("\n".join([str(recommendation), "", *lines]), output_paths.values())
