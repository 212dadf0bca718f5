import json
from pathlib import Path

import pytest
from support.cli import read_files, run_cli

from kentroid import InputError


@pytest.mark.parametrize(
    ("arguments", "expected_signature"),
    [("inspect in.csv --plot p.svg", b"<?xml"), ("elbow in.csv -k 4 --view gap --plot p.pdf", b"%PDF")],
)
def test_plot_format_follows_the_file_extension(arguments, expected_signature):
    assert json.loads(run_cli(arguments + " --json").stdout)
    assert Path(arguments.split()[-1]).read_bytes().startswith(expected_signature)


def test_plot_on_stdout_moves_the_summary_to_stderr():
    result = run_cli("cluster in.csv -k 3 --plot - --view sizes")
    assert result.stdout_bytes.startswith(b"\x89PNG")
    assert result.stdout_bytes.endswith(b"IEND\xaeB`\x82")
    assert "3 clusters" in result.stderr


@pytest.mark.parametrize(
    ("options", "expected_text"),
    [
        ("--plot p.jpg", "--plot cannot write 'p.jpg'. Use a file name that ends in .png or .svg or .pdf"),
        ("--report r.pdf", ".html"),
        ("--animate -", "cannot write to standard output"),
        ("--plot - --json", "both write to standard output"),
        ("--plot - -o -", "both write to standard output"),
        ("--report r.html --save ./r.html", "both name"),
        ("--animate absent/a.gif", "does not exist"),
        ("--report empty.html", "is the input"),
        ("--examples", "Add --report"),
        ("--view sizes", "Add --plot"),
        ("--plot p.png --view pie", "--view must be one of"),
        ("--plot p.png --view confusion", "--label"),
    ],
)
def test_outputs_are_validated_before_the_input_is_read(working_directory, options, expected_text):
    Path("empty.html").touch()
    original_files = read_files(working_directory)
    assert expected_text in run_cli(f"cluster empty.html {options}", expected_exit_code=2).stderr
    assert read_files(working_directory) == original_files


@pytest.mark.parametrize("source", ["notes", "notes/*.html"])
@pytest.mark.parametrize("option", ["--report", "--save"])
def test_output_cannot_replace_a_file_of_an_input_directory_or_glob(working_directory, source, option):
    input_directory = working_directory / "notes"
    input_directory.mkdir()
    for index, text in enumerate(["late parcel", "lost parcel", "reset password", "wrong password"]):
        (input_directory / f"{index}.html").write_text(f"<p>{text}</p>")
    original_files = read_files(input_directory)
    assert "is the input" in run_cli(f"cluster {source} -k 2 {option} notes/0.html", expected_exit_code=2).stderr
    assert read_files(input_directory) == original_files


@pytest.mark.parametrize(("error", "exit_code"), [(KeyboardInterrupt(), 130), (OSError(28, "No space left"), 2)])
def test_failed_write_leaves_existing_outputs_unchanged(error, exit_code, working_directory, monkeypatch):
    def write_partially(file, *args, **kwargs):
        file.write(b"partial")
        raise error

    monkeypatch.setattr("kentroid.io.write.write_csv", write_partially)
    for name in ("out.csv", "m.json"):
        Path(name).write_text("previous content")
    original_files = read_files(working_directory)
    run_cli("cluster in.csv -k 3 -o out.csv --save m.json", exit_code)
    assert read_files(working_directory) == original_files


def test_failed_write_leaves_no_plot_or_report(working_directory, monkeypatch):
    def raise_error(*args, **kwargs):
        raise InputError("The disk is full.")

    monkeypatch.setattr("kentroid.io.write.write_csv", raise_error)
    run_cli("cluster in.csv -k 2 -o out.csv --report r.html --plot p.png --view sizes", expected_exit_code=2)
    assert list(read_files(working_directory)) == ["in.csv"]
