"""`kentroid inspect`."""

from typing import Annotated

from typer import Option

from kentroid.cli import options
from kentroid.cli.console import print_json, print_summary
from kentroid.cli.inputs import open_input
from kentroid.cli.outputs import check_outputs, render_plot, write_files
from kentroid.report.views import TABLE_VIEWS
lazy from kentroid.api.inspect import inspect_table


def run_inspect(
    files: options.FilesArgument,
    *,
    as_json: options.JsonOption = False,
    plot: options.PlotOption = None,
    view: Annotated[str | None, Option(metavar="NAME", help=f"Plot only one view: {', '.join(TABLE_VIEWS)}.")] = None,
    preprocessing_arguments: options.PreprocessingArguments,
    scheduler: options.SchedulerOption = None,
    read_arguments: options.ReadArguments,
) -> None:
    """Show a file's shape, first rows, columns and correlations."""
    read_options = read_arguments.to_options()
    options.check_view(view, TABLE_VIEWS, plot)
    output_paths = {"--plot": plot}
    check_outputs(output_paths, files, as_json=as_json)
    preprocessing_options = preprocessing_arguments.to_options()

    with open_input(files, read_options, scheduler, output_paths) as table:
        inspection = inspect_table(table, preprocessing_options)
        write_files(render_plot(inspection.plot, view, plot))
    if as_json:
        print_json(inspection.to_dict())
    else:
        print_summary(str(inspection), output_paths.values())
