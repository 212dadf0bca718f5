import subprocess

import polars as pl
import pytest
from support.cli import MODULE_COMMAND, read_files, run_cli
from support.customers import make_customers


def run_with_closed_stdout(arguments):
    """Return the standard error and the exit code of a command whose standard output has no reader."""
    command = MODULE_COMMAND + arguments.split()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        return process.stderr.read(), process.wait()


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        ("cluster absent.csv", "does not exist"),
        ("cluster in.csv -k 5..2", "ascending range"),
        ("cluster in.csv --init best", "'random-partition'"),
        ("cluster in.csv -o in.csv", "is the input"),
        ("cluster in.csv --save in.csv", "is the input"),
        ("cluster in.csv -o out.txt", "Cannot infer the output format"),
        ("cluster in.csv -o out.csv --save out.csv", "both name"),
        ("cluster in.csv -o - --json", "both write"),
        ("cluster in.csv -o out.csv --save absent/m.json", "does not exist"),
        ("predict in.csv in.csv", "not a kentroid model"),
        ("inspect in.csv --label grup", "Did you mean 'group'"),
    ],
)
def test_input_error_prints_one_line_and_changes_no_file(arguments, expected_text, working_directory):
    original_files = read_files(working_directory)
    result = run_cli(arguments, expected_exit_code=2)
    assert result.stdout == ""
    assert len(result.stderr.splitlines()) == 1
    assert expected_text in result.stderr
    assert read_files(working_directory) == original_files


def test_library_error_spells_parameters_as_options():
    message = run_cli("cluster in.csv --test-size 0.2", expected_exit_code=2).stderr
    assert "--test-size" in message
    assert "--label" in message
    assert "`" not in message


@pytest.mark.parametrize(
    "commands",
    [["inspect in.parquet"], ["cluster in.parquet -k 3 --rules --save m.json", "predict m.json in.parquet"]],
)
def test_file_text_is_not_interpreted_as_markup_or_escape_sequences(commands):
    table = make_customers().rename({"age": "[bold]age\x1b[2J"}).with_columns(pl.col("plan") + "\x1b]0;x\x07")
    table.write_parquet("in.parquet")
    for arguments in commands:
        output = run_cli(arguments).output
        assert "[bold]age" in output
        assert not set(output) & set("\x1b\x07")


@pytest.mark.parametrize("arguments", ["inspect in.csv", "cluster in.csv -k 2 -o -"])
def test_broken_pipe_exits_141_without_a_message(arguments):
    assert run_with_closed_stdout(arguments) == (b"", 141)


def test_broken_pipe_is_not_reported_as_a_failure_to_write_the_plot():
    make_customers(20_000).write_csv("in.csv")
    stderr, exit_code = run_with_closed_stdout("cluster in.csv -k 2 -o - --plot p.png --view sizes")
    assert b"Error" not in stderr
    assert exit_code == 141
