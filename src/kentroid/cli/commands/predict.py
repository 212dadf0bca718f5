"""`kentroid predict`."""

from typing import Annotated

from typer import Argument, Exit, Option

from kentroid.cli import options
from kentroid.cli.commands.palette import apply_palette
from kentroid.cli.console import ExitCode, print_json, print_notes, print_summary, show_progress
from kentroid.cli.inputs import open_input
from kentroid.cli.outputs import check_outputs, write_labeled_rows
from kentroid.core.errors import InputError
lazy from kentroid.api.segment import load
lazy from kentroid.segmentation.model import Model


def run_predict(
    model_path: Annotated[
        str, Argument(metavar="MODEL", help="A model that `cluster --save` or `palette --save` wrote.")
    ],
    files: options.FilesArgument,
    *,
    output: options.OutputOption = None,
    keep: options.KeepOption = None,
    as_json: options.JsonOption = False,
    fail_on_drift: Annotated[
        bool, Option("--fail-on-drift", help="Write no rows and exit 3 if the file differs from the training data.")
    ] = False,
    scheduler: options.SchedulerOption = None,
    read_arguments: options.ReadArguments,
) -> None:
    """Label new rows with a saved model, and report drift."""
    read_options = read_arguments.to_options()
    model = load(model_path)
    output_paths = {"-o": output}
    check_outputs(output_paths, [*files, model_path], as_json=as_json, writes_image=not isinstance(model, Model))
    if not isinstance(model, Model):
        if len(files) > 1 or scheduler:
            raise InputError("A palette recolors one image, on this machine. Name one file, without --scheduler.")
        if keep is not None:
            raise InputError("A palette recolors an image, which has no columns. Omit --keep.")
        apply_palette(model, files[0], output, as_json=as_json, fail_on_drift=fail_on_drift)
        return

    with open_input(files, read_options, scheduler, output_paths, model.input_formats, keep) as table:
        with show_progress("Labeling rows"):
            prediction = model.predict(table)
        print_notes(prediction.messages)
        is_rejected = fail_on_drift and bool(prediction.drift)
        if output is not None and is_rejected:
            print_notes(["No rows were written, because of --fail-on-drift."])
        elif output is not None:
            write_labeled_rows(prediction, output, keep)
    if as_json:
        print_json(prediction.to_dict())
    else:
        print_summary(prediction.format_summary(), output_paths.values())
    if is_rejected:
        raise Exit(ExitCode.DRIFT)
