"""`kentroid cluster`."""

import sys
from dataclasses import asdict
from typing import Annotated

from typer import Option

from kentroid.cli import options
from kentroid.cli.console import print_json, print_notes, print_summary, show_progress
from kentroid.cli.inputs import open_input
from kentroid.cli.outputs import check_outputs, render_plot, stage_files, summarize_warnings, write_labeled_rows
from kentroid.core.errors import InputError
from kentroid.report.views import CLUSTER_VIEWS, UNAVAILABLE_VIEW_MESSAGES
lazy from kentroid.api.segment import segment_table
lazy from kentroid.report.html import render_report
lazy from kentroid.report.plots.animation import render_animation
lazy from kentroid.segmentation.disclosure import coarsen_small_clusters, format_disclosure_notes
lazy from kentroid.segmentation.options import SegmentOptions
lazy from kentroid.segmentation.serialization import serialize_model

_NEXT_STEPS_HINT = "Next        -o labeled.csv   --report report.html   --save segments.json   --rules"


def run_cluster(
    files: options.FilesArgument,
    *,
    k: Annotated[
        str, Option("-k", metavar="K", help="The number of clusters: 4, a range such as 2..12, or auto.")
    ] = "auto",
    output: options.OutputOption = None,
    keep: options.KeepOption = None,
    centers: Annotated[str | None, Option(metavar="C.npy", help="Write the centers as an array.")] = None,
    as_json: options.JsonOption = False,
    report: Annotated[str | None, Option(metavar="R.html", help="Write a self-contained HTML report.")] = None,
    examples: Annotated[
        bool, Option("--examples", help="Let the report show documents and individual rows' values.")
    ] = False,
    plot: options.PlotOption = None,
    view: Annotated[str | None, Option(metavar="NAME", help=f"Plot only one view: {', '.join(CLUSTER_VIEWS)}.")] = None,
    animate: Annotated[str | None, Option(metavar="A.gif", help="Write the iterations of k-means as a GIF.")] = None,
    preprocessing_arguments: options.PreprocessingArguments,
    names: Annotated[str | None, Option(metavar="A,B,C", help="Names for the clusters, in order.")] = None,
    rules: Annotated[bool, Option("--rules", help="Add a few if-then rules that approximate the clusters.")] = False,
    test_size: Annotated[
        float | None, Option(metavar="FRACTION", help="With --label, the fraction of rows to hold out.")
    ] = None,
    save: Annotated[str | None, Option(metavar="M.json", help="Save the model, for predict and --from.")] = None,
    from_model: Annotated[
        str | None, Option("--from", metavar="M.json", help="Refit from a model, keeping its numbers and names.")
    ] = None,
    init: Annotated[
        str, Option(metavar="METHOD", help="Initialization: k-means++, random, random-partition or random-location.")
    ] = "k-means++",
    n_init: Annotated[int | None, Option(min=1, metavar="N", help="The number of initializations.")] = None,
    search: options.SearchOption = "auto",
    size_min: Annotated[int | None, Option(min=0, metavar="N", help="The minimum number of rows per cluster.")] = None,
    size_max: Annotated[int | None, Option(min=1, metavar="N", help="The maximum number of rows per cluster.")] = None,
    device: Annotated[str | None, Option(metavar="NAME", help="cuda to fit on a GPU.")] = None,
    seed: options.SeedOption = 0,
    scheduler: options.SchedulerOption = None,
    read_arguments: options.ReadArguments,
) -> None:
    """Preprocess a file, choose k, cluster and explain. Writes no file unless requested."""
    requested_k = options.parse_k(k)
    options.check_view(view, CLUSTER_VIEWS, plot)
    if view == "confusion" and preprocessing_arguments.label is None:
        raise InputError(UNAVAILABLE_VIEW_MESSAGES["confusion"])
    if examples and report is None:
        raise InputError("--examples adds to the report. Add --report and a file name.")
    output_paths = {
        "-o": output,
        "--centers": centers,
        "--save": save,
        "--report": report,
        "--plot": plot,
        "--animate": animate,
    }
    check_outputs(output_paths, files if from_model is None else [*files, from_model], as_json=as_json)
    segment_options = SegmentOptions(
        k=requested_k or "auto",
        test_size=test_size,
        names=names,
        rules=rules,
        init=init,
        n_init=n_init or "auto",
        search=search,
        size_min=size_min,
        size_max=size_max,
        device=device,
        seed=seed,
        from_model=from_model,
        **asdict(preprocessing_arguments),
        **asdict(read_arguments),
    )

    with open_input(
        files, segment_options.read_options, scheduler, output_paths, segment_options.input_formats, keep
    ) as table:
        with show_progress() as report_progress:
            segmentation = segment_table(table, segment_options, report_progress)
        contents = render_plot(segmentation.plot, view, plot)
        if report is not None:
            contents[report] = render_report(segmentation, examples=examples).encode()
        if animate is not None:
            with summarize_warnings():
                contents[animate] = render_animation(segmentation)
        if centers is not None:
            contents[centers] = segmentation.serialize_centers()
        if save is not None:
            saved_model = coarsen_small_clusters(segmentation)
            contents[save] = serialize_model(saved_model)
            print_notes(format_disclosure_notes(segmentation, saved_model))
        with stage_files(contents):
            if output is not None:
                write_labeled_rows(segmentation, output, keep)

    if as_json:
        print_json(segmentation.to_dict())
        return
    print_summary(segmentation.format_summary(), output_paths.values())
    if sys.stdout.isatty() and not any(output_paths.values()):
        print_notes([_NEXT_STEPS_HINT])
