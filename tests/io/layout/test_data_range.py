"""Detection of separators, headers, titles and footers."""

import pytest
from support.table_values import get_column_values

from kentroid.core.errors import InputError

HEADER = "name,height,visits\n"
ROWS = "Zoë,1.5,3\nBo,2.25,14\nCy,-0.5,7\nDi,4,2\nEd,3.75,9\n"
CLEAN_CSV = HEADER + ROWS

EQUIVALENT_FILES = {
    "semicolons": CLEAN_CSV.replace(",", ";"),
    "decimal commas": CLEAN_CSV.replace(",", ";").replace(".", ","),
    "tabs": CLEAN_CSV.replace(",", "\t"),
    "doubled tabs": CLEAN_CSV.replace(",", "\t").replace("Cy\t", "Cy\t\t"),
    "pipes": CLEAN_CSV.replace(",", "|"),
    "runs of spaces": " " + CLEAN_CSV.replace(",", "   ").replace("\n", " \n "),
    "spaces and quotes": CLEAN_CSV.replace(",", "  ").replace("Bo", '"Bo"'),
    "commented names": "# made by hand\n# " + CLEAN_CSV.replace(",", " "),
    "comments": "# made by hand, in a hurry, on a train, at night\n# twice\n" + CLEAN_CSV,
    "space after commas": CLEAN_CSV.replace(",", ", ").replace("14", '"14"'),
    "space after quotes": CLEAN_CSV.replace("Bo", '"Bo" '),
    "declared separator": "sep=:\n" + CLEAN_CSV.replace(",", ":"),
    "CR LF": CLEAN_CSV.replace("\n", "\r\n"),
    "CR": CLEAN_CSV.replace("\n", "\r"),
    "CR CR LF": CLEAN_CSV.replace("\n", "\r\r\n"),
    "no final line break": CLEAN_CSV.rstrip(),
    "empty rows": "\n" + CLEAN_CSV.replace("Cy", ",,\n  \n\nCy") + ",,\n\n",
    "trailing separators": CLEAN_CSV.replace("\n", ",,\n"),
    "trailing separators on rows only": HEADER + ROWS.replace("\n", ",\n"),
    "empty first column": "," + CLEAN_CSV.replace("\n", "\n,"),
    "title": "Visitors\n" + CLEAN_CSV,
    "title with commas": "Visitors, north, south, east, 2024\n\n" + CLEAN_CSV,
    "export metadata": "Report,Visitors\nRows,5\nExported,2024-01-31\n\n" + CLEAN_CSV,
    "group names": ",Measured,Measured\n" + CLEAN_CSV,
    "units": HEADER + ",(m),count\n" + ROWS,
    "repeated header": CLEAN_CSV.replace("Cy", HEADER + "Cy"),
    "total": CLEAN_CSV + "Total,11,35\n",
    "total without a label": CLEAN_CSV + ",11,35\n",
    "subtotals": CLEAN_CSV.replace("Cy", "Bo Total,3.75,17\nCy") + "Subtotal,7.25,18\nGrand Total,11,35\n",
    "average": CLEAN_CSV + "Average,2.2,7\n",
    "horizontal rule": HEADER + "----,------,---\n" + ROWS,
    "no units": HEADER + ",-,-\n" + ROWS,
    "title with commas and no empty row": "Visitors, north, south, east, 2024\n" + CLEAN_CSV,
    "total and source": CLEAN_CSV + "Grand Total,11,35\n\nSource: the front desk",
    "note": CLEAN_CSV + "Counted at the door during one week\n",
    "wide note": CLEAN_CSV + "\nSource: desk, door, gate, lift, 2024\n",
    "note in second column": CLEAN_CSV + ",Counted at the door during one week,\n",
    "note with marker": CLEAN_CSV + "1,Counted at the door during one week,\n*,Heights are in whole metres,\n",
    "note with form number": CLEAN_CSV + "\n5130.9,Line 15: Removed For Sale,\n,** Provisional,\n",
    "short notes with markers": CLEAN_CSV + "a,Includes estimates,\n1,Revised,\n",
    "caption below total": CLEAN_CSV + "Total,11,35\nFigures Rounded,,\n",
    "column numbers and units": HEADER + "1,2,3\n,(m),count\n" + ROWS,
    "note in two cells": CLEAN_CSV + "Source:,Front Desk,\n",
    "wrapped note": CLEAN_CSV + "Note: counted at the\nMain Door\n",
    "more notes than rows": CLEAN_CSV + "".join(f"{index}/ See appendix\n" for index in range(1, 40)),
    "row count": CLEAN_CSV + "(5 rows)\n",
    "column numbers above header": "1,2,3\n" + CLEAN_CSV,
    "column indices above header": "Visitors\n0,1,2\n" + CLEAN_CSV,
    "column numbers below header": HEADER + "1,2,3\n" + ROWS,
    "bracketed column numbers": HEADER + ",(1),(2)\n" + ROWS,
    "column numbers after letter": HEADER + "A,(1),(2)\n" + ROWS,
    "units and column numbers": HEADER + ",(m),count\n(1),(2),(3)\n" + ROWS,
    "code fence": "```csv\n" + CLEAN_CSV + "```\n",
}


@pytest.mark.parametrize("content", EQUIVALENT_FILES.values(), ids=EQUIVALENT_FILES)
def test_dialect_titles_and_footers_do_not_change_table(read_content, content):
    assert get_column_values(read_content(content)) == {
        "name": ["Zoë", "Bo", "Cy", "Di", "Ed"],
        "height": [1.5, 2.25, -0.5, 4, 3.75],
        "visits": [3, 14, 7, 2, 9],
    }


def test_notes_report_only_skipped_rows(read_content):
    title_note, footer_note = read_content("Visitors\n" + CLEAN_CSV + "Total,11,35\n").notes
    assert "Visitors" in title_note
    assert "Total" in footer_note
    assert read_content(CLEAN_CSV).notes == []


@pytest.mark.parametrize(
    "row",
    [
        "Saint Vincent and the Grenadines,,",
        "Source Ltd,,",
        "(unknown),,",
        "Total,2,4",
        "Total,,",
        "Max,4,14",
        "Flo,,",
        "Flo",
        "Flo,NA,NA",
        "Flo,tall,2",
        "Flo,tall,many",
        "Total Gas,1,2",
        ",1,2",
        "Average,9,1",
    ],
)
@pytest.mark.parametrize("is_last", [False, True])
def test_atypical_first_or_last_data_row_is_kept(read_content, row, is_last):
    table = read_content(f"{CLEAN_CSV}{row}\n" if is_last else f"{HEADER}{row}\n{ROWS}")
    assert table.column_names == ["name", "height", "visits"]
    assert table.row_count == 6


def test_row_after_empty_row_is_data_in_double_spaced_file(read_content):
    assert read_content((CLEAN_CSV + "Flo,,\n").replace("\n", "\n\n")).row_count == 6


def test_identifier_with_only_a_comment_is_data(read_content):
    rows = "".join(f"{index},{index % 5},{index % 3},\n" for index in range(20))
    assert read_content("id,q1,q2,comment\n" + rows + "20,,,would rather not answer this\n").row_count == 21


def test_keep_totals_keeps_footer(read_content):
    assert read_content(CLEAN_CSV + "Total,11,35\nSource: the front desk\n", keep_totals=True).row_count == 7


@pytest.mark.parametrize(
    ("content", "expected_names", "expected_row_count"),
    [
        (ROWS, ["column_1", "column_2", "column_3"], 5),
        ("1,2,3\n4,9,1\n7,5,2\n", ["column_1", "column_2", "column_3"], 3),
        ("?,?,3\n4,9,1\n7,5,2\n", ["column_1", "column_2", "column_3"], 3),
        ("1.5\n2.5\n", ["column_1"], 2),
        ("a,b\n1,2\n", ["a", "b"], 1),
        ("Sales\nx,y\n1,2\n", ["x", "y"], 1),
        ("land,2019,2020\nA,1,2\nB,3,4\n", ["land", "2019", "2020"], 2),
        (",Births,\nland,2019,2020\nA,1,2\nB,3,4\n", ["land", "2019", "2020"], 2),
        ("id,10,20,30\n1,5,3,8\n2,4,4,1\n", ["id", "10", "20", "30"], 2),
        ("land,2024-01-01,2024-02-01\nA,1,2\nB,3,4\n", ["land", "2024-01-01", "2024-02-01"], 2),
        ("0,1\n0.5,2.5\n1.5,3\n", ["0", "1"], 2),
        (",0,1\n0,0.5,2.5\n1,1.5,3\n", ["column_1", "0", "1"], 2),
        ("1,2,3\nland,2019,2020\nA,1,2\nB,3,4\n", ["land", "2019", "2020"], 2),
        ("land,2019,2020\n1,2,3\nA,1,2\nB,3,4\n", ["land", "2019", "2020"], 2),
        ("a,b,c\n1,2,3\n" + "10.5,250,31\n11.5,270,32\n" * 3, ["a", "b", "c"], 6),
        ("a,b,c\n1,2,3\n" + "2,5,1\n4,4,2\n" * 3, ["a", "b", "c"], 7),
        ("0,1\ncolour,size\nred,1\nblue,2\n", ["colour", "size"], 2),
        ("born,died\n1901,1950\n1920,1910\n", ["born", "died"], 2),
        ("#,x\n1,2\n2,5\n", ["#", "x"], 2),
        (",a,a,a_2\nx,1,2,3\n", ["column_1", "a", "a_3", "a_2"], 1),
        ('"a" "b"\n"r1" 1 2\n"r2" 3 4\n', ["column_1", "a", "b"], 2),
        ("^a$,*\n1,2\n3,4\n", ["^a$_", "*_"], 2),
        ("x^2,y\n1,2\n3,4\n", ["x^2", "y"], 2),
        ("colour,size\nred,big\nblue,small\n", ["colour", "size"], 2),
        ("colour,size,note\nred,,\nblue,small,x\ngreen,big,y\n", ["colour", "size", "note"], 3),
        ("full name\nAnn Lee\nBo Chan\n", ["full name"], 2),
        ("review\nGood, cheap\nBad\nFine so far\nAwful\n", ["review"], 4),
        ("review\nGood, cheap\nBad, late, dear\nFine, so far\nAwful\n", ["review"], 4),
        ("address\n12 High Street\n7 Mill Lane\n3 Park Road\n", ["address"], 3),
        ("weight\n1,5\n2,25\n3\n", ["weight"], 3),
        ("review\nGood, cheap\nBad, late\nFine, so far\n", ["review"], 3),
        ("tags,n\na;b,1\nc;d,2\n", ["tags", "n"], 2),
        ("shop\tn\nStore 1\t5\nStore 2\t6\n", ["shop", "n"], 2),
        ("1,5;2,5\n3,5;4,5\n", ["column_1", "column_2"], 2),
        ("a,b,c\n1,2\n3,4\n5,6,7\n8,9\n", ["a", "b", "c"], 4),
        ("a,b,c,d,e\n1,2,3,4,5\n6,7,8,9,1\n\n2,3,4,5,6\n", ["a", "b", "c", "d", "e"], 3),
        ("a,b,c,d\nx,1,2,3\ny,4,5,6\n\nz,7,,\n", ["a", "b", "c", "d"], 3),
    ],
)
def test_header_and_data_rows_are_detected(read_content, content, expected_names, expected_row_count):
    table = read_content(content)
    assert table.column_names == expected_names
    assert table.row_count == expected_row_count


def test_options_override_detection(read_content):
    assert read_content("5,3\n1,2\n", header=True).column_names == ["5", "3"]
    assert read_content("a,b\nc,d\n", header=False).row_count == 2
    assert read_content(CLEAN_CSV, header=False).row_count == 6
    assert read_content("a:b\n1:2\n", separator=":").column_names == ["a", "b"]
    assert read_content("a,b\nc,d\n", separator="none").column_names == ["a,b"]
    with pytest.raises(InputError, match="one ASCII character"):
        read_content(CLEAN_CSV, separator="::")
