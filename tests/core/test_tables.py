import csv

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from openpyxl import Workbook

from cardiuq.core import tables
from cardiuq.core.errors import InputError
from cardiuq.core.tables import read_table, write_table

NAMES = ["gKr", "g_Na"]
VALUES = [[0.5, 1.234], [-2.0, 1200.5]]


@pytest.fixture
def save(tmp_path):
    def save(content):
        path = tmp_path / "points.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


@pytest.mark.parametrize("expected", [NAMES, []], ids=["names known", "names unknown"])
@pytest.mark.parametrize(
    "text",
    [
        "gKr,g_Na\n0.5,1.234\n-2,1200.5\n",
        'g_Na,note,gKr\n1.234,"two\nlines, quoted",0.5\n1200.5,,-2',
        "gKr;g_Na\n0,5;1,234\n-2;1200,5\n",
        "gKr;g_Na\n0.5;1.234\n-2;1200.5\n",
        "gKr;g_Na\n0,5;1,2340\n-2;1.200,5\n",
        "gKr\tg_Na\n0,5\t1,234\n\u22122\t1\u00a0200,5\n",
        'gKr,g_Na\n0.5,1.234\n-2,"1,200.5"\n',
        'gKr,g_Na\n"0,5","1,234"\n-2,"1200,5"\n',
        "\ufeff GKR , G Na \r\n 0.5 , 1.234\r\n-2 ,1200.5\r\n",
        "gKr,g_Na\r0.5,1.234\r-2,1200.5\r",
        "\n,,,\ngKr,g_Na,,\n0.5,1.234,,\n,,,\n\n-2,1200.5,,\n,,,\n",
        "Points of 4 May,\n\ngKr,g_Na\n0.5,1.234\n-2,1200.5\n",
        "# gKr, g_Na: multipliers\n# by A; B\ngKr,g_Na\n0.5,1.234\n# left out: 3,4\n-2,1200.5\n",
        "sep=;\ngKr;g_Na\n0,5;1,234\n-2;1200,5\n",
        ",gKr,g_Na\n0,0.5,1.234\n1,-2,1200.5\n",
        "cell,gKr,g_Na\n#1,0.5,1.234\n#2,-2,1200.5\n",
        "# gKr,g_Na\n5e-1,1.234\n-2,1.2005D+03\n",
        "# gKr g_Na\n0.5 1.234\n-2 1200.5\n",
        "  gKr     g_Na\n  0.5    1.234\n -2.0   1200.5\n",
    ],
)
def test_a_file_as_people_save_it_reads_like_the_clean_one(save, text, expected):
    assert_array_equal(read_table(save(text), expected).matrix(NAMES), VALUES)


def test_a_lone_column_of_decimal_commas_is_not_split(save):
    assert_array_equal(read_table(save("gKr\n0,5\n1,25\n"), ["gKr"]).numbers("gKr"), [0.5, 1.25])


def test_expected_names_find_the_header_below_a_title_as_wide_as_it(save):
    path = save("Exported,4 May\ngKr,g_Na\n0.5,1.234\n-2,1200.5\n")
    assert_array_equal(read_table(path, NAMES).matrix(NAMES), VALUES)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            "gKr;g_Na\n1;2\n1.234;3\n",
            r"line 3, column 'gKr': '1.234' could mean .*1234 .*Write 1234 or 1.2340",
        ),
        ("gKr;g_Na\n0,5;1.234\n", r"line 2, column 'g_Na': '1.234' could mean"),
        ("gKr\tg_Na\n0.5\t1,234\n", r"line 2, column 'g_Na': '1,234' could mean"),
        ("gKr\tg_Na\n1\t\u22121,234\n", r"line 2, column 'g_Na': .* could mean"),
        ("gKr,g_Na\n0,5,1,25\n", r"line 2, column 3: '1' has no name above it"),
        ("gKr,,g_Na\n1,2,3\n", r"line 2, column 2: '2' has no name above it"),
        ("gkr,GKR,g_Na\n1,2,3\n", r"line 1: columns 'gkr' and 'GKR' each match 'gKr'"),
        ("gKr,gKr,g_Na\n1,2,3\n", r"line 1: columns 'gKr' and 'gKr' each match"),
        ("gKrr,g_Na\n1,2\n", r"line 1: there is no column 'gKr'.*Did you mean 'gKrr'\?"),
        ("Title\n\ngKr,g_Na\n\n1,2\n3,\n", r"line 6, column 'g_Na': the cell is empty"),
        ("gKr,g_Na\n1,2\n3", r"line 3, column 'g_Na': the cell is empty"),
        ("gKr,g_Na\n1,2\n#N/A,3\n", r"line 3, column 'gKr': '#N/A' is not a number"),
        ("gKr,g_Na\n1,2\n####,3\n", r"line 3, column 'gKr': '####' is not a finite number"),
        ("gKr,g_Na\n1_0,2\n", r"'1_0' is not a finite number"),
        ("gKr,g_Na\n1e999,2\n", r"'1e999' is not a finite number"),
        ("gKr,g_Na\n50%,2\n", r"'50%' is not a finite number"),
        ("gKr,g_Na\n1,2\ngKr,g_Na\n3,4\n", r"line 3, column 'gKr': 'gKr' is not a finite number"),
        ('gKr,g_Na,note\n1,2,"open\n3,4,\n', r"line 2: cannot split the row"),
        ("gKr,g_Na\n", r"line 1: there are no rows"),
        ("1,2\n3,4\n", r"found no header"),
        ("", r"found no header"),
        ("gKr,g_Na,µ\n1,2,3\n".encode("cp1252"), r"not UTF-8"),
        ("gKr,g_Na\n1,2\n".encode("utf-16-le"), r"not UTF-8"),
    ],
)
def test_a_doubtful_file_is_refused_with_the_place_and_the_cause(save, content, message):
    with pytest.raises(InputError, match=rf"points\.csv.*{message}"):
        read_table(save(content), NAMES).matrix(NAMES)


def test_an_exact_name_wins_and_one_column_never_serves_two_names(save):
    assert_array_equal(read_table(save("k,K\n1,2\n")).matrix(["K", "k"]), [[2, 1]])
    with pytest.raises(InputError, match="one column matches both 'K' and 'k'"):
        read_table(save("k\n1\n")).matrix(["K", "k"])


def test_missing_cells_keep_their_rows_when_allowed(save):
    table = read_table(save("t,v\n0,NA\n1,\n2\n3,4\n"))
    assert_array_equal(table.numbers("v", missing=np.nan), [np.nan, np.nan, np.nan, 4])
    assert "V" in table
    assert "w" not in table


def test_a_fault_far_down_a_long_file_is_located(save):
    rows = ["1,2"] * 30_000
    rows[25_000] = "1,x"
    with pytest.raises(InputError, match="line 25002, column 'b'"):
        read_table(save("a,b\n" + "\n".join(rows))).numbers("b")


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_CELLS"])
def test_a_table_past_the_limit_is_refused(save, monkeypatch, limit):
    monkeypatch.setattr(tables, limit, 3)
    with pytest.raises(InputError, match="at most"):
        read_table(save("a,b\n1,2\n3,4\n"))


def test_unreadable_files_are_named(tmp_path):
    (tmp_path / "text.xlsx").write_text("a,b\n1,2\n")
    for name, message in [("absent.csv", "No such file"), ("text.xlsx", "not a readable"), ("a.xls", "Save")]:
        with pytest.raises(InputError, match=f"{name}.*{message}"):
            read_table(tmp_path / name)


def workbook(path, **sheets):
    book = Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_a_workbook_is_read_from_the_sheet_with_the_expected_names(tmp_path):
    rows = [["Points"], [], [None, *NAMES], [None, "0,5", 1.2345], [], [None, -2, 1200.5]]
    table = read_table(workbook(tmp_path / "a.xlsx", other=[["x"], [1]], points=rows), NAMES)
    assert_array_equal(table.matrix(NAMES), [[0.5, 1.2345], [-2, 1200.5]])
    assert_array_equal(table.lines, [4, 6])


def test_a_workbook_with_two_candidate_sheets_is_refused(tmp_path):
    path = workbook(tmp_path / "a.xlsx", control=[NAMES, *VALUES], drug=[NAMES, *VALUES])
    with pytest.raises(InputError, match="'control' and 'drug'"):
        read_table(path, NAMES)


def test_a_formula_that_was_never_calculated_is_not_taken_as_empty(tmp_path):
    table = read_table(workbook(tmp_path / "a.xlsx", points=[NAMES, [1, "=1+1"]]), NAMES)
    with pytest.raises(InputError, match=r"line 2, column 'g_Na': '=1\+1'"):
        table.numbers("g_Na", missing=0.0)


def test_written_text_is_no_formula_and_numbers_stay_numbers(tmp_path):
    write_table(tmp_path / "a.csv", pd.DataFrame({"=1+1": [-1.5, np.nan], "status": ["@x", "ok"]}))
    with (tmp_path / "a.csv").open(newline="") as file:
        assert list(csv.reader(file)) == [["'=1+1", "status"], ["-1.5", "'@x"], ["nan", "ok"]]


finite = st.floats(allow_nan=False, allow_infinity=False) | st.integers(1000, 9999).map(lambda n: n / 1000)
words = st.text("aB1_=+-@#'\",;|<$µ .", min_size=1, max_size=6).filter(lambda text: text == text.strip())


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(words, min_size=2, max_size=4, unique=True), st.data())
def test_what_is_written_reads_back_exactly(tmp_path_factory, names, data):
    path = tmp_path_factory.getbasetemp() / "round_trip.csv"
    columns = {name: data.draw(st.lists(finite, min_size=3, max_size=3)) for name in names[1:]}
    labels = data.draw(st.lists(words, min_size=3, max_size=3))
    write_table(path, {names[0]: labels, **columns})

    table = read_table(path, names)

    assert list(table.names) == names
    assert table.text(names[0]) == labels
    for name, values in columns.items():
        assert table.numbers(name).tobytes() == np.array(values).tobytes()


@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    st.lists(st.tuples(finite, finite), min_size=1, max_size=4), st.sampled_from([";.", ";,", "\t.", "\t,"])
)
def test_any_dialect_is_read_exactly_or_refused_as_ambiguous(tmp_path_factory, rows, dialect):
    delimiter, mark = dialect
    lines = [delimiter.join(repr(value).replace(".", mark) for value in row) for row in rows]
    path = tmp_path_factory.getbasetemp() / "dialect.csv"
    path.write_text("\n".join([delimiter.join(NAMES), *lines]))
    try:
        assert_array_equal(read_table(path).matrix(NAMES), rows)
    except InputError as error:
        assert "could mean" in str(error)


@pytest.mark.parametrize("label", ["Mean", "TOTAL:", "S.E.M."])
def test_a_row_that_sums_up_the_others_is_never_taken_for_data(tmp_path, label):
    (path := tmp_path / "cells.csv").write_text(f"cell,apd90\na,280\nb,300\n\n{label},290\n")
    with pytest.raises(InputError, match=r"line 5: .* seems to sum up"):
        read_table(path, ["apd90"])
    assert read_table(path, ["apd90"], named_rows=True).text("cell")[-1] == label
