"""Fuzz trials of the commands. Each must end in a result or in one error message, and is reproduced by its seed.

A trial takes a `random.Random` and a directory for its files. It returns a true value if its input was accepted.
"""

import json
import random
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from support.batching import force_batching
from support.corruption import corrupt_bytes, corrupt_workbook_member, mutate_json
from support.file_formats import (
    SERIALIZERS,
    generate_image_file,
    serialize_array,
    serialize_csv,
    serialize_parquet,
    write_file,
)
from support.random_data import (
    EXTREME_FLOATS,
    generate_parquet_column,
    generate_portable_table,
    generate_random_array,
    generate_random_table,
)
from support.table_values import get_column_values
from typer.testing import CliRunner

from kentroid.cli.app import app
from kentroid.io.read import read_table

MODEL_FIXTURE_PATHS = sorted((Path(__file__).parents[1] / "fixtures").glob("model-*.json"))

_SUBDIRECTORY_TEMPLATES = ["", "", "", "year={}", "c0={}", "a=%FF{}", "*={}", "^a$={}", "=", "[{}]", "é"]


def run_command(*arguments):
    """Return the standard output of a command (parsed, with --json), or None if the command rejects its input."""
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        warnings.simplefilter("error", UserWarning)
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    if result.exit_code == 0:
        return json.loads(result.stdout) if "--json" in arguments else result.stdout
    assert (result.exit_code, result.stdout) == (2, ""), result.stderr
    assert result.stderr.splitlines()[-1].startswith("Error: "), result.stderr
    assert "There is not enough memory" not in result.stderr
    return None


def run_trial(trial_name, seed, directory):
    """Run one of `TRIALS`, and return whether its input was accepted."""
    return bool(TRIALS[trial_name](random.Random(f"{trial_name} {seed}"), directory))


def _read_labels(path):
    """Return the cluster column, which is the second to last, whatever its name is."""
    return pl.read_parquet(path).to_series(-2).to_list()


def _sample_cluster_options(rng, column_count):
    """Return options that select the input features, and options that only `cluster` has."""
    first_column = rng.randint(1, column_count)
    second_column = rng.randint(1, column_count)
    input_options = [
        *[[]] * 4,
        ["--scale", rng.choice(["none", "standard", "minmax"])],
        ["--metric", rng.choice(["cosine", "mahalanobis"])],
        ["--columns", rng.choice([first_column, "1.."])],
        ["--geo", f"{first_column},{second_column}"],
        [rng.choice(["--text", "--categorical", "--weights"]), first_column],
    ]
    report_options = [
        *[[]] * 8,
        ["--label", second_column],
        ["--label", second_column, "--test-size", 0.3],
        ["--describe", second_column],
        ["--rules"],
    ]
    return rng.choice(input_options), rng.choice(report_options)


def _run_table_commands(rng, path, directory):
    """Run the commands on a table. If `cluster` accepts it, the saved model must predict the same labels."""
    inspection = run_command("inspect", path, "--json")
    if not inspection:
        return None
    assert run_command("inspect", path)
    column_names = [column["name"] for column in inspection["columns"]]
    input_options, report_options = _sample_cluster_options(rng, len(column_names))
    format_options = rng.choice([[], ["--json"]])
    if rng.random() < 0.25:
        run_command("elbow", path, "-k", "1..4", *input_options, *format_options)

    model_path = directory / "model.json"
    cluster_output = directory / "cluster.parquet"
    predict_output = directory / "predict.parquet"
    options = ["-k", rng.choice([1, 2, 2, 3, 3, "2..4", "auto"]), *input_options, *report_options, *format_options]
    summary = run_command("cluster", path, *options, "--save", model_path, "-o", cluster_output)
    if not summary:
        assert not model_path.exists()
        assert not cluster_output.exists()
        return None

    prediction = run_command("predict", model_path, path, *format_options, "-o", predict_output)
    assert prediction, "the model rejects its training file"
    assert len(_read_labels(cluster_output)) == inspection["rows"]
    assert _read_labels(cluster_output) == _read_labels(predict_output), "predict and cluster give different labels"
    run_command("predict", model_path, path, "-o", directory / rng.choice(["out.csv", "out.xlsx"]))
    other_table = generate_random_table(rng)
    extra_names = [f"extra {index}" for index in range(other_table.width - len(column_names))]
    other_table.columns = column_names[: other_table.width] + extra_names
    other_path = write_file(directory / "other.csv", serialize_csv(rng, other_table))
    run_command("predict", model_path, other_path, *format_options)
    return summary


def _generate_any_table(rng):
    return rng.choice([generate_portable_table, generate_random_table])(rng)


def _corrupt_json_document(rng, document):
    if rng.random() < 0.15:
        return corrupt_bytes(rng, json.dumps(document).encode())
    return json.dumps(mutate_json(rng, document)).encode()


def fuzz_valid_files(rng, directory):
    table = generate_portable_table(rng, rng.choice([2, 30, 200]))
    path = write_file(directory / "in", SERIALIZERS[rng.choice(list(SERIALIZERS))](rng, table))
    assert get_column_values(read_table(path)) == table.to_dict(as_series=False)
    return True


def fuzz_corrupt_files(file_format, rng, directory):
    content = SERIALIZERS[file_format](rng, _generate_any_table(rng))
    corrupt = corrupt_workbook_member if file_format == "xlsx" and rng.random() < 0.7 else corrupt_bytes
    path = write_file(directory / f"in.{file_format}", corrupt(rng, content))
    if rng.random() < 0.15:
        return _run_table_commands(rng, path, directory)
    with pytest.MonkeyPatch.context() as monkeypatch:
        if rng.random() < 0.3:
            force_batching(monkeypatch, 50, on_disk=True)
        return run_command("inspect", path, "--json")


def fuzz_random_tables(rng, directory):
    file_format = rng.choice(list(SERIALIZERS))
    path = write_file(directory / f"in.{file_format}", SERIALIZERS[file_format](rng, generate_random_table(rng)))
    return _run_table_commands(rng, path, directory)


def fuzz_extreme_numbers(rng, directory):
    scales = rng.choices([1, 1, 1e-320, 1e-300, 1e-160, 1e-100, 1e100, 1e155, 1e289, 9e306], k=3)
    columns = [[rng.gauss(6 * (row_index % 3), 1) * scale for row_index in range(40)] for scale in scales]
    for _ in range(rng.choice([0, 1, 4])):
        columns[0][rng.randrange(40)] = rng.choice(EXTREME_FLOATS)
    with pytest.MonkeyPatch.context() as monkeypatch:
        if rng.random() < 0.3:
            force_batching(monkeypatch, 17, on_disk=False)
        path = write_file(directory / "in.csv", serialize_csv(rng, pl.DataFrame(columns)))
        return _run_table_commands(rng, path, directory)


def fuzz_parquet_dtypes(rng, directory):
    table = generate_portable_table(rng).with_columns(generate_parquet_column(rng, 30).alias("typed"))
    return _run_table_commands(rng, write_file(directory / "in.parquet", serialize_parquet(rng, table)), directory)


def fuzz_random_arrays(rng, directory):
    content = serialize_array(generate_random_array(rng))
    if rng.random() < 0.3:
        content = corrupt_bytes(rng, content)
    return _run_table_commands(rng, write_file(directory / "in.npy", content), directory)


def fuzz_mutated_json(rng, directory):
    rows = generate_portable_table(rng, rng.choice([1, 3, 30])).to_dicts()
    for _ in range(rng.choice([1, 2, 8])):
        row_index = rng.randrange(len(rows))
        rows[row_index] = mutate_json(rng, rows[row_index])
    text = rng.choice([json.dumps(rows), "\n".join(map(json.dumps, rows))])
    return _run_table_commands(rng, write_file(directory / "in.json", text), directory)


def fuzz_directories(rng, directory):
    table = _generate_any_table(rng)
    file_format = rng.choice([*SERIALIZERS, "txt"])
    extension = "csv.gz" if file_format == "gz" else file_format
    subdirectory_template = rng.choice(_SUBDIRECTORY_TEMPLATES)
    for file_index in range(rng.randint(1, 4)):
        file_table = rng.choice([*[table] * 8, table[:0], table[:1], table[:, ::-1], generate_random_table(rng)])
        content = SERIALIZERS.get(file_format, serialize_csv)(rng, file_table)
        path = directory / "in" / subdirectory_template.format(file_index) / f"{file_index}.{extension}"
        write_file(path, rng.choice([*[content] * 8, b"", corrupt_bytes(rng, content)]))
    pattern = rng.choice(["", "", "*", "**/*.*", "[0-1]*", "**"])
    return _run_table_commands(rng, directory / "in" / pattern, directory)


def fuzz_plots(rng, directory):
    path = write_file(directory / "in.csv", serialize_csv(rng, generate_random_table(rng)))
    command = rng.choice([["cluster", "-k", 2], ["cluster", "-k", "1..3"], ["inspect"], ["elbow", "-k", "1..3"]])
    report_options = ["--report", directory / "report.html", "--examples"] if command[0] == "cluster" else []
    return run_command(*command, path, *report_options, "--plot", directory / "plot.svg")


def fuzz_batched_tables(rng, directory):
    """Batching must not change the inferred columns, and spilling the batches must not change the labels."""
    file_format = rng.choice(["csv", "parquet", "npy"])
    path = write_file(directory / f"in.{file_format}", SERIALIZERS[file_format](rng, generate_random_table(rng)))
    cluster_count = rng.randint(1, 3)

    def inspect_columns():
        inspection = run_command("inspect", path, "--json")
        keys = ("name", "kind", "role", "missing")
        return inspection and [[column[key] for key in keys] for column in inspection["columns"]]

    expected_columns = inspect_columns()
    labels = {}
    for on_disk in (False, True):
        with pytest.MonkeyPatch.context() as monkeypatch:
            force_batching(monkeypatch, rng.choice([17, 64, 1000]), on_disk=on_disk)
            columns = inspect_columns()
            assert columns == expected_columns, f"{columns} in batches, but {expected_columns} in one batch"
            output = directory / f"{on_disk}.parquet"
            labels[on_disk] = run_command("cluster", path, "-k", cluster_count, "-o", output) and _read_labels(output)
    assert labels[False] == labels[True], "out-of-core processing changes the labels"
    return labels[False]


def fuzz_images(rng, directory):
    content = generate_image_file(rng)
    if rng.random() < 0.7:
        content = corrupt_bytes(rng, content)
    path = write_file(directory / "in.png", content)
    palette_path = directory / "palette.json"
    output = directory / rng.choice(["out.png", "out.gif", "out.webp", "out.bmp", "out.tif"])
    palette = run_command(
        "palette", path, "-k", rng.choice([1, 3, 300]), "--json", "--save", palette_path, "-o", output
    )
    if palette:
        assert np.isclose(sum(color["share"] for color in palette["colours"]), 1)
        assert run_command("predict", palette_path, path, "--json")["colours"] == palette["colours"]
    return palette


def fuzz_models(rng, directory):
    fixture_path = rng.choice(MODEL_FIXTURE_PATHS)
    model_path = write_file(
        directory / "model.json", _corrupt_json_document(rng, json.loads(fixture_path.read_bytes()))
    )
    table_path = fixture_path.with_name(f"{fixture_path.stem}-scored.csv")
    output = directory / "out.parquet"
    prediction = run_command("predict", model_path, table_path, *rng.choice([[], ["--json"]]), "-o", output)
    if prediction:
        labels, distances = pl.read_parquet(output)[:, -2:]
        has_distance = distances.filter(labels.is_not_null()).is_finite().fill_null(False)
        assert has_distance.all(), "a labeled row has no finite distance"
        if rng.random() < 0.2:
            run_command("cluster", table_path, "--from", model_path)
    return prediction


def fuzz_palettes(rng, directory):
    document = {"format": "kentroid-palette", "version": 1, "colours": ["#000000", "#ff8000"], "error": 3.5}
    palette_path = write_file(directory / "palette.json", _corrupt_json_document(rng, document))
    image_path = write_file(directory / "in.png", generate_image_file(rng))
    return run_command("predict", palette_path, image_path, "--json", "-o", directory / "out.png")


TRIALS = {
    **{f"corrupt_{file_format}": partial(fuzz_corrupt_files, file_format) for file_format in SERIALIZERS},
    "valid_files": fuzz_valid_files,
    "random_tables": fuzz_random_tables,
    "extreme_numbers": fuzz_extreme_numbers,
    "parquet_dtypes": fuzz_parquet_dtypes,
    "random_arrays": fuzz_random_arrays,
    "mutated_json": fuzz_mutated_json,
    "directories": fuzz_directories,
    "plots": fuzz_plots,
    "batched_tables": fuzz_batched_tables,
    "images": fuzz_images,
    "models": fuzz_models,
    "palettes": fuzz_palettes,
}
