import gzip
import io

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reading import read_features

from kanbench import UserError
from kanbench.data import limits
from kanbench.data.files.infer import read_table
from kanbench.data.files.options import ReadOptions
from kanbench.data.table import Schema

ROWS = [
    f"{n * 37 % 50 + 0.25},{['male', 'female', 'café'][n % 3]},{n * 7 % 11},{'yes' if n % 4 else 'no'}"
    for n in range(40)
]
CLEAN = "\n".join(["size,sex,visits,bought", *ROWS]) + "\n"


@pytest.fixture
def save(tmp_path):
    def write(content):
        (tmp_path / "table").write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / "table"

    return write


@pytest.fixture
def read(save):
    return lambda content, target="bought", **options: read_table(save(content), target, ReadOptions(**options))


def with_column(cells, separator=";"):
    """A table whose column `x` repeats the cells."""
    return "\n".join(
        [
            f"x{separator}k{separator}bought",
            *(separator.join([cells[n % len(cells)], "ab"[n % 2], "yn"[n % 3 > 0]]) for n in range(60)),
        ]
    )


def binary(write):
    buffer = io.BytesIO()
    write(pd.read_csv(io.StringIO(CLEAN)), buffer)
    return buffer.getvalue()


SAME = {
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    **{encoding: CLEAN.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "cp1252")},
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "some trailing separators": CLEAN.replace("yes\n", "yes,,\n"),
    "blank rows": "\n" + CLEAN.replace("no\n", "no\n\n,,,\n  \n"),
    "title": "Sales, 2026\nDraft\n\n" + CLEAN,
    "padded title": "Sales,,,\nSource:,till,,\n,,,\n" + CLEAN,
    "labelled totals": CLEAN + "1020,Total,,\n",
    "bare totals": (CLEAN + "1020.00,,202,yes\n").replace(",", ";").replace(".", ","),
    "spaces": CLEAN.replace(",", " , "),
    "spaces before quotes": CLEAN.replace(",male", ', "male"'),
    "letter case": CLEAN.replace(",male", ",MALE", 2),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "parquet": binary(lambda frame, buffer: frame.to_parquet(buffer)),
    "xlsx": binary(lambda frame, buffer: frame.to_excel(buffer, index=False, startrow=2, startcol=1)),
}


@pytest.mark.slow
@pytest.mark.parametrize("form", SAME)
def test_reads_like_the_clean_file(read, form):
    clean, table = read(CLEAN), read(SAME[form], target="BOUGHT")
    assert clean.features["size"][1] == 37.25 and clean.features.sex[2] == "café" and len(clean.target) == 40
    pd.testing.assert_frame_equal(table.features, clean.features)
    assert table.fingerprint == clean.fingerprint


def test_no_header_loses_no_row(read):
    table = read("\n".join(ROWS), target="4")
    assert list(table.features) == ["1", "2", "3"] and len(table.target) == 40 and "no header" in " ".join(table.notes)


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["3,14", "1.234,5"], [3.14, 1234.5]),
        (["1,234.5", "2,500"], [1234.5, 2500]),
        (["$5", "-$7.5", "(2)", "3 €"], [5, -7.5, -2, 3]),
        (["12%", "0.5 %"], [12, 0.5]),
        (["−4", "1e3", "+2", "5-"], [-4, 1000, 2, -5]),
        (["1 234,5", "7"], [1234.5, 7]),
    ],
)
def test_number_spellings(read, cells, numbers):
    assert read(with_column(cells)).features.x[: len(cells)].tolist() == numbers


@given(st.lists(st.integers(-(10**10), 10**10), min_size=2, max_size=9, unique=True), st.booleans())
def test_formatted_numbers_round_trip(read, cents, european):
    cells = [f"{value / 100:,.2f}".translate(str.maketrans(",.", ".,") if european else {}) for value in cents]
    assert read(with_column(cells)).features.x[: len(cells)].tolist() == [value / 100 for value in cents]


@pytest.mark.parametrize("cells", [["2.500", "1.250"], ["2,500", "7"]])
def test_an_ambiguous_mark_needs_the_option(read, cells):
    with pytest.raises(UserError, match="'x'.*--decimal"):
        read(with_column(cells))
    assert {read(with_column(cells), decimal=mark).features.x[0] for mark in ".,"} == {2.5, 2500}


def test_missing_numbers_are_counted(read):
    table = read(with_column(["1.5", "", " ", "?", "NA", "N/A", "null", "#DIV/0!", "2", "3"]))
    assert table.features.x.isna().sum() == 42 and table.readings["x"] == "number, 42 missing"


def test_stray_text_among_numbers_is_missing_and_located(read):
    table = read(CLEAN.replace("37.25", "tall"))
    assert np.isnan(table.features["size"][1]) and "'tall' (data row 2)" in table.notes[0]
    assert not read(CLEAN.replace("37.25", "tall"), missing=["tall"]).notes


@pytest.mark.parametrize("cells", [["NA", "None", "EU"], ["00700", "00701", "12345"], ["0", "1", "2", "3+"]])
def test_these_are_categories(read, cells):
    assert read(with_column(cells)).features.x[: len(cells)].tolist() == cells


@pytest.mark.parametrize(
    "cells",
    [
        ["2024-03-01", "2024-12-25"],
        ["01/03/2024", "25/12/2024"],
        ["3/1/24", "12/25/24"],
        ["1 Mar 2024", "25 Dec 2024"],
    ],
)
def test_dates_become_features(read, cells):
    features = read(with_column(cells)).features
    assert features["x (month)"][:2].tolist() == [3, 12] and features["x (day count)"][0] == 19783


@pytest.mark.parametrize("form", ["%Y-%m-%d", "%Y-%m-%d %H:%M:%S", "%Y-%m", "%d/%m/%Y"])
def test_a_stray_word_among_dates_is_named(read, form):
    cells = list(pd.date_range("2021-01-20", periods=60, freq="31D").strftime(form))
    cells[7] = "pending"
    table = read(with_column(cells))
    assert "pending" in table.notes[0] and table.features["x (day count)"].isna().sum() == 1


def test_ambiguous_dates_need_the_option(read):
    content = with_column(["01/03/2024", "02/04/2024"])
    with pytest.raises(UserError, match="'x'.*ambiguous.*--date-format"):
        read(content)
    assert read(content, date_format="%d/%m/%Y").features["x (month)"][0] == 3


@pytest.mark.parametrize(
    ("cells", "why"),
    [
        ([f"A-{n}" for n in range(60)], "an identifier"),
        ([str(n + 1) for n in range(60)], "a row number"),
        ([f"the customer rang {n} times" for n in range(60)], "free text"),
        (["7"], "constant"),
    ],
)
def test_useless_columns_are_listed(read, cells, why):
    table = read(with_column(cells))
    assert list(table.features) == ["k"] and table.left_out == {"x": why}


def test_rows_without_a_target_are_counted(read):
    table = read(CLEAN.replace(",yes\n", ",\n", 2).replace(",yes\n", ",NA\n", 1))
    assert table.classes == ["no", "yes"] and "Left out 3 row(s) with no target." in table.notes


def test_options_override_guesses(read):
    assert read(CLEAN, categorical=["visits"]).features.visits.dtype == "category"
    assert read(CLEAN, positive="no").classes == ["yes", "no"]
    assert read(CLEAN, "visits").classes is None and len(read(CLEAN, "visits", task="classification").classes) == 11


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.replace("37.25,", "37.25,9,"), "line 3 is ragged"),
        (CLEAN.replace("37.25,", ""), "line 3 is ragged"),
        (CLEAN.replace("37.25,", "").replace("bought\n", 'bought\n1,"a\nb\nc",2,no\n'), "line 6 is ragged"),
        (CLEAN.replace("visits", "size"), "'size' is repeated"),
        (CLEAN.replace(",no\n", ',"no\n', 1), "never closed"),
        ("bought\nyes\nno\n", "only one column"),
        ("size,bought\n", "no rows"),
        ("", "no rows"),
        (CLEAN.replace("no\n", "yes\n"), "one class"),
        (CLEAN.replace("bought", "sold"), "no column 'bought'.*size, sex"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:60], "cannot read"),
        (b"PAR1 broken", "cannot read"),
        (b"PK\x03\x04 broken", "cannot read"),
    ],
    ids=lambda value: str(value)[:16],
)
def test_a_broken_file_names_the_cause(read, content, cause):
    with pytest.raises(UserError, match=cause):
        read(content)


def test_a_stray_cell_is_named_by_the_sheets_own_row_number(read):
    def write(frame, buffer):
        with pd.ExcelWriter(buffer, engine="openpyxl") as book:
            pd.concat([frame] * 10).to_excel(book, sheet_name="all", index=False, startrow=4)
            book.sheets["all"]["G290"] = 9

    with pytest.raises(UserError, match="line 290 is ragged"):
        read(binary(write))


def test_several_sheets(read):
    def write(frame, buffer):
        with pd.ExcelWriter(buffer) as book:
            frame.to_excel(book, sheet_name="all", index=False)
            frame[:10].to_excel(book, sheet_name="few", index=False)

    assert "Read the sheet 'all'" in " ".join(read(binary(write)).notes)
    assert len(read(binary(write), sheet="few").target) == 10


@pytest.mark.parametrize(
    ("limit", "form"),
    [
        ("columns", "crlf"),
        ("classes", "crlf"),
        ("categories", "crlf"),
        ("cells", "parquet"),
        ("unpacked bytes", "gzip"),
        ("unpacked bytes", "xlsx"),
    ],
)
def test_limits(read, monkeypatch, limit, form):
    monkeypatch.setitem(limits.LIMITS, limit, len(SAME[form]) if limit == "unpacked bytes" else 1)
    with pytest.raises(UserError, match=f"too many {limit}"):
        read(SAME[form])


def test_a_vast_sparse_sheet_is_refused(read):
    book, buffer = openpyxl.Workbook(), io.BytesIO()
    book.active["A1"], book.active["XFD1048576"] = "a", "b"
    book.save(buffer)
    with pytest.raises(UserError, match="too many cells"):
        read(buffer.getvalue())


@pytest.fixture
def read_new(read, save):
    def run(training, content):
        table = read(training)
        schema = Schema.fit(table, np.arange(len(table.target)), 100)
        return schema, *schema.arrays(read_features(save(content), schema, ReadOptions())[0])

    return run


def test_new_rows_go_by_name_and_saved_kinds(read_new):
    schema, numbers, codes = read_new(CLEAN, "extra;Visits;sex;size\nq;3;MALE;2.500\nq;;robot;\n")
    np.testing.assert_equal(numbers, [[2.5, 3], [np.nan, np.nan]])
    assert codes.tolist() == [[schema.vocabulary["sex"].index("male")], [-1]]
    schema, numbers, _ = read_new(with_column(["25/12/2024", "13/01/2024"]), "x,k\n01/03/2024,a\n")
    assert numbers[0, schema.numbers.index("x (month)")] == 3
    schema, numbers, _ = read_new(with_column(["2024-12-25", "2024-01-13"]), "x,k\n20.03.2024,a\n")
    assert numbers[0, schema.numbers.index("x (month)")] == 3


@pytest.mark.parametrize(
    ("training", "content", "cause"),
    [
        (CLEAN, "size,sex\n1,male\n", "no column 'visits'"),
        (CLEAN, "size,sex,visits\n1,male,2 or 3\n", "'visits', data row 1: '2 or 3'"),
        (with_column(["12%", "40%"]), "x,k\n0.12,a\n", "percent in training"),
    ],
    ids=["absent", "text", "percent"],
)
def test_bad_new_rows_are_located(read_new, training, content, cause):
    with pytest.raises(UserError, match=cause):
        read_new(training, content)


@pytest.mark.parametrize("last", ["12.5,Total,3,yes", "5000,Total,3,yes", "1020,male,3,yes"])
def test_a_last_row_that_only_resembles_totals_is_kept(read, last):
    assert len(read(CLEAN + last).target) == len(ROWS) + 1
