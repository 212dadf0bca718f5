import html
import re
from pathlib import Path

import pytest
from support.cli import run_cli

from kentroid import segment


def read_command(report_path):
    markup = re.search("<pre>(.*)</pre>", Path(report_path).read_text("utf-8"), re.DOTALL)[1]
    return html.unescape(re.sub("</?span>", "", markup))


def test_in_memory_table_is_reproduced_by_a_python_call(segmentation):
    segmentation.report("r.html")
    assert read_command("r.html") == "kentroid.segment(table, label='group').report(\"report.html\")"


def test_argument_that_no_option_can_express_is_reproduced_by_a_python_call():
    segment("in.csv", [2, 4]).report("r.html")
    assert read_command("r.html") == "kentroid.segment('in.csv', k=[2, 4]).report(\"report.html\")"


@pytest.mark.parametrize(
    "options",
    [
        "-k 2..5 --columns age --columns 's*,income' --missing -1 --seed 4 --separator , --header --rules --examples",
        '--names "it\'s,b  c" --label group --test-size 0.2 --init random --n-init 2',
        "--from {directory}/m.json",
    ],
)
def test_command_in_report_reproduces_the_report(working_directory, options):
    directory = working_directory.as_posix()
    segment("in.csv", 4).save("m.json")
    run_cli(f"cluster {directory}/in.csv --report first.html {options.format(directory=directory)}")
    first_report = Path("first.html").read_text("utf-8")
    assert working_directory.name not in first_report
    run_cli(read_command("first.html").removeprefix("kentroid "))
    assert Path("report.html").read_text("utf-8") == first_report
