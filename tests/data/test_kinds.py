import gzip
import uuid

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reading import read_features

from kanbench import UserError
from kanbench.data import limits
from kanbench.data.files.cells import Cells, read_cells
from kanbench.data.files.columns import ColumnReader
from kanbench.data.files.infer import read_table
from kanbench.data.files.options import ReadOptions
from kanbench.data.table import Schema
from kanbench.data.user import File
from kanbench.estimators import KANRegressor

ROWS = 600
RANDOM = np.random.default_rng
X = RANDOM(0).normal(size=ROWS).round(3)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("kinds") / "table"


@pytest.fixture(scope="module")
def read(path):
    def table(columns, encoding_of_file="utf-8", **options):
        pd.DataFrame({"y": X, "x": X[::-1], **columns}).to_csv(path, index=False, encoding=encoding_of_file)
        return read_table(path, "y", ReadOptions(**options))

    return table


@pytest.mark.parametrize("form", ["{} bhp", "{}kg", "EUR {}", "{} km/h", "{} m²", "{} °C", "{} €", "{} sq. ft."])
def test_a_number_with_a_unit_is_that_number(read, form):
    numbers = (100 * X).round(1)
    np.testing.assert_array_equal(read({"v": [form.format(n) for n in numbers]}).features.v, numbers)


def test_another_unit_is_missing_in_a_cell_and_an_error_in_a_column(read, path):
    weights = [f"{abs(n):.2f} kg" for n in X]
    assert "'500 g' (data row 4)" in read({"v": [*weights[:3], "500 g", *weights[4:]]}).notes[0]
    schema = Schema.fit(read({"v": weights}), np.arange(ROWS), 100)
    path.write_text("x,v\n1,3 KG\n1,4\n")
    assert read_features(path, schema, ReadOptions())[0].v.tolist() == [3, 4]
    path.write_text("x,v\n1,3 lb\n")
    with pytest.raises(UserError, match="'3 lb' is not a number in kg"):
        read_features(path, schema, ReadOptions())


@pytest.mark.parametrize("levels", [["1st", "2nd", "3rd"], ["S1", "S2", "S3"], ["Shop 1", "Shop 2", "Shop 3"]])
def test_names_with_digits_stay_categories(read, levels):
    assert read({"v": levels * 200}).features.v.dtype == "category"


def test_clock_times_and_other_scripts_digits(read):
    table = read({"at": ["06:30", "6:15 PM", "12:00 am", "23:59:24"] * 150, "n": ["４１", "٣", "1．5", "7"] * 150})
    assert table.features["at"][:4].tolist() == pytest.approx([6.5, 18.25, 0, 23.99])
    assert table.features.n[:4].tolist() == [41, 3, 1.5, 7]


def test_an_identifier_is_known_by_its_values(read):
    distinct = RANDOM(1).permutation(50_000)[:ROWS]
    table = read(
        {
            "Reynolds number": np.sort(distinct)[X.argsort().argsort()],
            "order number": distinct,
            "voucher": [f"V{n}" if n % 5 == 0 else "" for n in range(ROWS)],
        }
    )
    assert list(table.features) == ["x", "Reynolds number", "voucher"]
    assert (table.features.voucher == "filled").tolist() == [n % 5 == 0 for n in range(ROWS)]


@given(seed=st.integers(0, 10_000), levels=st.integers(20, 60))
def test_whole_numbers_are_codes_only_if_they_matter_and_their_order_does_not(read, seed, levels):
    code, amount, idle = RANDOM(seed).integers(levels, size=(3, ROWS))
    y = RANDOM(seed).normal(size=levels)[code] + np.sin(5 * amount / levels) + X / 5
    kinds = read({"y": y, "code": code, "amount": amount, "idle": idle}).features.dtypes
    assert (kinds.code, kinds.amount, kinds.idle) == ("category", float, float)


@pytest.mark.parametrize("key", ["P{}".format, int])
@pytest.mark.parametrize("is_classes", [True, False])
def test_an_identifier_that_fixes_the_target_groups_the_rows(read, key, is_classes):
    patient = RANDOM(0).integers(200, size=ROWS)
    y = (RANDOM(1).integers(2, size=200) if is_classes else RANDOM(1).normal(size=200))[patient]
    columns = {"y": y, "who": list(map(key, patient))}
    table = read(columns)
    assert "who" not in table.features and (pd.Series(table.groups).groupby(patient).nunique() == 1).all()
    assert "--categorical 'who'" in "".join(table.notes)
    assert (undone := read(columns, categorical=["who"])).groups is None and "who" in undone.features


def test_a_shop_or_a_score_stays_a_feature(read):
    shop = RANDOM(0).integers(100, size=ROWS)
    for columns in ({"y": 10 * X[shop] + X, "v": [f"S{n}" for n in shop]}, {"y": shop > 40, "v": shop}):
        table = read(columns)
        assert table.groups is None and "v" in table.features


def test_a_model_reopens_its_table_with_the_columns_that_it_was_trained_on(read, path):
    patient = RANDOM(0).integers(200, size=ROWS)
    read({"y": X[patient], "who": patient})
    trained = File(path=str(path), target="y", numeric=["who"]).preprocessing()
    assert File(path=str(path), target="y").with_preprocessing(trained).table.features.who.dtype == float


@pytest.mark.parametrize(("others", "count"), [(["EU", "APAC"], 3), (["YES", "NO"], 2), (["ill", "well"], 2)])
def test_na_is_a_class_among_codes_like_it(read, others, count):
    assert len(read({"y": [*others, "NA"] * 200}).classes) == count
    assert len(read({"y": [*others, "NA"] * 200}, categorical=["y"]).classes) == 3


def test_a_long_tail_holds_no_outlier(read):
    assert not read({"y": np.exp(3 * X)}).is_outlier.any()
    assert np.flatnonzero(read({"y": np.r_[X[1:], -9999]}).is_outlier).tolist() == [ROWS - 1]
    assert not read({"y": np.r_[X[1:], -9999]}, numeric=["y"]).is_outlier.any()


@pytest.mark.parametrize(
    ("second", "names"),
    [(",Bike,Car,Response", ["Own?: Bike", "Own?: Car"]), ("years,,,yes or no", ["Own?", "column 3"])],
)
def test_a_second_header_row(path, second, names):
    rows = [f"{20 + n % 7},{'Bike' * (n % 2)},{'Car' * (n % 3 > 0)},{['no', 'yes'][n % 5 > 1]}" for n in range(40)]
    second = second.replace(",Bike", "Response,Bike")
    path.write_text("\n".join(["age,Own?,,buy", second, *rows]))
    table = read_table(path, "buy", ReadOptions())
    assert list(table.features) == ["age", *names] and table.classes == ["no", "yes"] and len(table.target) == 40


@pytest.mark.parametrize(
    ("encoding", "towns"),
    [
        ("cp1251", ["Москва", "Казань", "Новосибирск"]),
        ("gbk", ["北京市", "上海市", "广州市"]),
        ("cp932", ["東京都", "おおさか", "名古屋"]),
        ("cp1252", ["Köln", "Bonn", "Ulm"]),
        ("cp1252", ["São Paulo", "Besançon", "Málaga"]),
    ],
)
def test_a_guessed_encoding_is_right_and_is_said(read, encoding, towns):
    table = read({"town": towns * 200}, encoding)
    assert table.features.town[:3].tolist() == towns and "--encoding" in "".join(table.notes)


def test_parquets_own_types(path):
    frame = pd.DataFrame({"y": X, "grade": pd.Categorical([1, 2, 3] * 200)}, index=X / 7)
    keys = pa.array([uuid.UUID(int=n * 7919).bytes for n in range(ROWS)], pa.uuid())
    pyarrow.parquet.write_table(pa.Table.from_pandas(frame).append_column("key", keys), path)
    assert read_table(path, "y", ReadOptions()).features.dtypes.to_dict() == {"grade": "category"}


def test_what_would_unpack_past_a_limit_is_refused_first(path, monkeypatch):
    monkeypatch.setitem(limits.LIMITS, "unpacked bytes", 1_000_000)
    monkeypatch.setitem(limits.LIMITS, "cells", 50_000)
    pyarrow.parquet.write_table(pa.table({"y": X, "text": ["long" * 1000] * ROWS}), path)
    with pytest.raises(UserError, match="too many unpacked bytes"):
        read_table(path, "y", ReadOptions())
    path.write_bytes(gzip.compress(b"y,x\n" + b"1,2\n" * 30_000))
    monkeypatch.setattr(gzip, "decompress", None)
    with pytest.raises(UserError, match="too many cells"):
        read_table(path, "y", ReadOptions())


def test_messages_name_the_other_sheet_and_the_number_of_columns(path):
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    book.create_sheet("Data").append(["x", "y"])
    book.save(path)
    with pytest.raises(UserError, match="--sheet 'Data'"):
        read_table(path, "y", ReadOptions())
    path.write_text(",".join(f"column{n}" for n in range(200_000)) + "\n" + "1," * 199_999 + "1\n")
    with pytest.raises(UserError, match="too many columns: found 200,000"):
        read_table(path, "y", ReadOptions())


def test_the_estimators_read_a_frame_as_its_file_is_read(read):
    shop = RANDOM(0).integers(30, size=ROWS)
    columns = {
        "x": X[::-1],
        "shop": shop,
        "power": [f"{n} bhp" for n in RANDOM(1).integers(50, 200, ROWS)],
        "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(RANDOM(2).integers(900, size=ROWS), "D"),
        "member": X > 0,
    }
    y = 5 * X[shop] + X
    model = KANRegressor((4,), members=1, epochs=1).fit(pd.DataFrame(columns), y)
    assert model.predictor_.schema.columns == read({"y": y, **columns}).columns
    assert [column.kind for column in model.predictor_.schema.columns][1:] == ["code", "number", "date", "category"]


@pytest.mark.parametrize("units", ["-,-,", "$,%,-"])
def test_a_row_of_units_that_are_only_symbols_is_part_of_the_header(path, units):
    path.write_text("\n".join(["cost,share,buy", units, *(f"{n * 1.5},{n % 7},{n % 2}" for n in range(30))]))
    cells = read_cells(path, ReadOptions(), ["buy"])
    assert list(cells.frame) == ["cost", "share", "buy"] and cells.frame.cost.iloc[0] == "0.0"
    assert len(cells.frame) == 30 and "first 2 rows as the header" in cells.notes[0]


@given(st.lists(st.sampled_from(["1", "-2.5", "1e3", "0.125", "12.345", "007", "", "NA", "inf", "-"]), min_size=3))
def test_the_quick_way_to_read_numbers_agrees_with_the_careful_one(cells):
    frame = pd.DataFrame({"x": pd.Series(cells, dtype="str")})
    # A spelling of "missing" that does not occur turns the quick way off.
    quick, careful = (ColumnReader(Cells(frame, [], True), ReadOptions(missing=own)) for own in (None, ["absent"]))
    assert quick.guess_kind("x") == careful.guess_kind("x")
    pd.testing.assert_series_equal(quick.numbers("x")[1], careful.numbers("x")[1])
