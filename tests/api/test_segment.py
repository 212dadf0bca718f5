import inspect
import subprocess
import sys

import pytest
from support.customers import make_customers

from kentroid import InputError, segment
from kentroid.api.choose_k import Recommendation
from kentroid.segmentation.options import DEFAULT_ARGUMENTS

CUSTOMERS = make_customers()


def test_signature_matches_segment_options():
    parameters = inspect.signature(segment).parameters
    defaults = [(name, parameter.default) for name, parameter in parameters.items()]
    assert defaults[1:] == [*DEFAULT_ARGUMENTS.items(), ("scheduler", None), ("progress", None)]


def test_docstring_documents_every_parameter():
    entries = [line.split(" : ")[0] for line in inspect.getdoc(segment).splitlines() if " : " in line]
    assert ", ".join(entries).split(", ") == list(inspect.signature(segment).parameters)


def test_unknown_keyword_raises_type_error():
    with pytest.raises(TypeError, match=r"segment\(\) got an unexpected keyword argument 'colums'"):
        segment(CUSTOMERS, colums="age")


def test_printed_result_includes_reader_notes(tmp_path):
    (tmp_path / "in.csv").write_text("Customers in June\n\n" + CUSTOMERS.write_csv())
    segmentation = segment(tmp_path / "in.csv", 3)
    assert "Skipped 1 row above the table" in str(segmentation)
    assert "Skipped" not in segmentation.format_summary()


def test_choice_keeps_the_split_that_was_fitted():
    segmentation = segment(CUSTOMERS.select("id"), columns="id")
    assert isinstance(segmentation.choice, Recommendation)
    assert vars(segmentation.choice)["split"] == segmentation.k


def test_input_file_is_never_overwritten(tmp_path):
    CUSTOMERS.write_csv(tmp_path / "in.csv")
    segmentation = segment(tmp_path / "in.csv", 3)
    for write in (segmentation.save, segmentation.write):
        with pytest.raises(InputError, match="is the input"):
            write(tmp_path / "in.csv")


def test_tabular_segmentation_does_not_import_unneeded_modules(tmp_path):
    CUSTOMERS.write_csv(tmp_path / "in.csv")
    script = "import sys, kentroid; str(kentroid.segment(sys.argv[1], 3)); print(*sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path / "in.csv"], text=True)
    assert {"kentroid.text.vectorizer", "matplotlib", "msgspec", "sklearn"}.isdisjoint(output.split())
