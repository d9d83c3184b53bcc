"""A wrong guess about a column loses no signal, and every way in reads it alike."""

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reading import read_features
from sklearn.linear_model import LinearRegression

from kanbench import UserError
from kanbench.data.base import TableModule
from kanbench.data.files.infer import read_table
from kanbench.data.files.options import ReadOptions
from kanbench.data.table import Schema
from kanbench.data.user import File

ROWS = 300
RANDOM = np.random.default_rng
NOISE = RANDOM(0).normal(size=ROWS).round(3)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("guesses") / "table"


@pytest.fixture(scope="module")
def read(path):
    def table(v, y, name="v", **options):
        pd.DataFrame({name: v, "other": NOISE[::-1], "y": y}).to_csv(path, index=False)
        return read_table(path, "y", ReadOptions(**options))

    return table


@pytest.fixture(scope="module")
def read_new(path):
    def features(table, content):
        if isinstance(content, str):
            path.write_text(content)
        else:
            content.to_parquet(path)
        return read_features(path, Schema.fit(table, np.arange(len(table.target)), 100), ReadOptions())[0]

    return features


@pytest.mark.parametrize("levels", [["AA", "Aa", "aa"], ["mW", "MW"], ["polish", "Polish"], ["007", "07", "x"]])
def test_spellings_that_differ_in_the_target_stay_apart(read, read_new, levels):
    which = RANDOM(1).integers(len(levels), size=ROWS)
    table = read(np.array(levels)[which], which + NOISE / 2)
    assert table.features.v.tolist() == [levels[n] for n in which]
    assert read_new(table, "v,other\n" + ",0\n".join([*levels, ""])).v.tolist() == levels


def test_spellings_that_do_not_are_one(read):
    which = RANDOM(1).integers(4, size=ROWS)
    assert read(np.array(["MALE", "male", "Female", "female"])[which], which // 2 + NOISE).features.v.nunique() == 2


@pytest.mark.parametrize(("labels", "count"), [(["AA", "Aa", "aa"], 3), (["Yes", "yes", "No", "NO"], 2)])
def test_classes_that_differ_in_case(read, labels, count):
    y = np.resize(labels, ROWS)
    assert len(read(NOISE, y).classes) == count
    assert len(read(NOISE, y, categorical=["y"]).classes) == len(labels)


@pytest.mark.parametrize("effect", [lambda n: n / 100, lambda n: np.sin(n / 4)], ids=["trend", "wave"])
@pytest.mark.parametrize("first", [1, 1700])
def test_consecutive_numbers_stay_if_they_carry_signal(read, effect, first):
    steps = np.arange(ROWS)
    assert "v" in read(first + steps, effect(steps) + NOISE / 2).features
    assert read(first + steps, NOISE).left_out == {"v": "a row number"}


@pytest.mark.parametrize("form", [int, "C{:04}".format])
def test_the_row_number_of_a_file_sorted_by_its_target_is_left_out(read, form):
    assert "v" in read([form(n + 1) for n in range(ROWS)], np.repeat(["a", "b"], ROWS // 2)).left_out


@given(odd=st.sampled_from(["00", "0500", "tbc", "10 - 20", "5 acres", "12%?"]), rounding=st.sampled_from([1, 2500]))
def test_an_odd_cell_does_not_decide_a_columns_kind(read, odd, rounding):
    numbers = RANDOM(1).integers(150_000, size=ROWS) // rounding * rounding
    table = read([odd, *numbers[1:]], numbers / 1e4 + NOISE)
    assert table.features.v[1:].tolist() == numbers[1:].tolist()


def test_text_among_numbers_is_missing_and_counted(read):
    cells = [f"about {n}" if n % 4 == 0 else n * 1.5 for n in range(ROWS)]
    table = read(cells, NOISE)
    assert table.readings["v"] == "number, 75 missing" and "75 cell(s)" in table.notes[0]


@pytest.mark.parametrize("form", ["{:05}", "Route {}", "{} to 1e9"])
def test_a_number_within_sparse_text_stays_if_it_carries_signal(read, read_new, form):
    numbers = RANDOM(1).permutation(5000)[:ROWS]
    table = read(list(map(form.format, numbers)), numbers / 1000 + NOISE)
    assert table.features.v.tolist() == numbers.tolist()
    assert read_new(table, f"v,other\n{form.format(42)},0\n").v.tolist() == [42]


def test_a_few_common_levels_among_many_rare_ones_stay(read):
    towns = ["Oslo" if n % 4 == 0 else "".join(RANDOM(n).choice(list("abcdefg"), 8)) for n in range(ROWS)]
    assert "v" in read(towns, 2 * (np.arange(ROWS) % 4 == 0) + NOISE).features


def test_bands_keep_their_order(read):
    table = read(np.resize(["<10", "10-19", "20-59", "60+"], ROWS), NOISE)
    assert table.features["v (number)"][2:4].tolist() == [20, 60] and table.features.v.nunique() == 4


def test_a_curve_at_whole_numbers_is_no_code(read):
    heat = RANDOM(1).choice(np.arange(100, 220, 20), ROWS)
    assert list(read(heat, -((heat - 150) ** 2) / 50 + NOISE).features) == ["v", "other"]


def test_a_code_is_found_without_its_zeros(read, read_new):
    table = read(np.resize(["00700", "00120", "10115"], ROWS), NOISE)
    assert read_new(table, "v,other\n700,0\n120.0,0\n").v.tolist() == ["00700", "00120"]


@pytest.mark.parametrize("marker", ["-999", -999, "-999.00"])
def test_a_marker_is_matched_as_a_number_and_remembered(read, read_new, marker):
    table = read(np.r_[-999.0, NOISE[1:]], NOISE, missing=[marker])
    assert np.isnan(table.features.v[0]) and read_new(table, "v,other\n-999,0\n").v.isna().all()


@pytest.mark.parametrize(
    "form", ["{}h {}m", "{} hrs {} mins", "{} hours, {} minutes", "PT{}H{}M", "0 days {:02}:{:02}:00", "{}h{:02}"]
)
def test_durations(read, read_new, form):
    hours, minutes = RANDOM(1).integers(24, size=ROWS), RANDOM(2).integers(60, size=ROWS)
    table = read(list(map(form.format, hours, minutes)), NOISE)
    np.testing.assert_allclose(table.features.v, hours + minutes / 60)
    assert read_new(table, "v,other\n45m,0\n2 days,0\n").v.tolist() == [0.75, 48]


def test_typed_durations_and_periods_keep_their_meaning(path, read_new):
    seconds = RANDOM(1).integers(3000, size=ROWS)
    frame = pd.DataFrame({"v": seconds.astype("m8[s]"), "month": pd.period_range("2000-01", periods=ROWS, freq="M")})
    frame.assign(y=seconds / 100).to_parquet(path)
    table = read_table(path, "y", ReadOptions())
    new = read_new(table, frame.astype({"v": "m8[ns]"})[:3])
    model = LinearRegression().fit(table.features, table.target)
    np.testing.assert_allclose(model.predict(new), seconds[:3] / 100)
    assert new["month (month)"].tolist() == [1, 2, 3]


@pytest.mark.parametrize("rows", ['v\n1\n""\n3\n', "v\n1\n\n3\n\n", "v,note\n1,a\n,\n\n3,b\n"])
def test_a_blank_row_keeps_its_place(path, read_new, rows):
    pd.DataFrame({"v": NOISE, "y": NOISE}).to_csv(path, index=False)
    np.testing.assert_array_equal(read_new(read_table(path, "y", ReadOptions()), rows).v, [1, np.nan, 3])


@pytest.mark.parametrize(
    ("common", "rare", "positive"),
    [("ok", "fraud", "fraud"), ("yes", "no", "yes"), ("1", "0", "1"), ("spam", "not spam", "spam")],
)
def test_the_positive_class_is_the_one_that_a_person_would_mean(read, common, rare, positive):
    y = np.where(NOISE > 1, rare, common)
    table = read(NOISE, y)
    assert table.classes[1] == positive and np.array(table.classes)[table.target].tolist() == y.tolist()
    assert read(NOISE, y, positive=rare).classes[1] == rare


def test_an_outlying_target_is_tested_on_but_not_trained_on(read, path):
    assert "data row 1 (60,000)" in read(NOISE, np.r_[60_000, 100 + NOISE[1:]]).notes[0]
    splits = [File(path=str(path), target="y", fold=fold, members=2).prepared.split for fold in range(5)]
    assert sorted(np.concatenate([split.test for split in splits])) == list(range(ROWS))
    assert not any(0 in split.train or 0 in split.val for split in splits)


def test_a_model_of_format_2_reopens_the_table_that_it_had(read, path):
    for y in (np.r_[60_000, NOISE[1:]], np.where(NOISE > 1, "fraud", "ok")):
        read(np.arange(ROWS) + 1700.0 + 0.5, y)
        data = File(path=str(path), target="y", legacy_split=True)
        assert (len(data.table.target), data.table.classes) in ((ROWS - 1, None), (ROWS, ["fraud", "ok"]))


@pytest.mark.parametrize("fold", range(5))
def test_groups_and_times_are_kept_apart_at_once(path, fold):
    rows = pd.DataFrame({"shop": np.resize(list("abcdef"), ROWS), "week": np.arange(ROWS) // 6, "y": NOISE})
    rows.to_csv(path, index=False)
    split = File(path=str(path), target="y", group_by="shop", order_by="week", fold=fold).prepared.split
    train, test = rows.iloc[np.r_[split.train, split.val]], rows.iloc[split.test]
    assert train.week.max() < test.week.min() and not set(train.shop) & set(test.shop)


def test_a_users_own_datamodule_reads_as_a_file_does(read):
    frame = pd.DataFrame({"v": ["tbc", *(f"{n} kg" for n in range(1, ROWS))], "other": NOISE[::-1]})
    frame["y"] = np.where(NOISE > 1, "fraud", "ok")

    class Own(TableModule):
        label = "y"

        def read(self):
            return frame

    assert Own().table.fingerprint == read(frame.v, frame.y).fingerprint


@pytest.mark.parametrize(
    ("encoding", "separator", "cell"),
    [
        ("cp1252", ",", "Montréal"),
        ("utf-16-le", ",", "Oslo"),
        ("utf-16-be", ";", "Oslo"),
        ("utf-8", "§", "x" * 200_000),
    ],
    ids=["western", "little", "big", "long"],
)
def test_unusual_text_is_read(path, encoding, separator, cell):
    frame = pd.DataFrame({"town": np.resize([cell, "Calgary", "Ottawa"], 30), "y": NOISE[:30]})
    path.write_bytes(frame.to_csv(index=False, sep=separator).encode(encoding))
    assert read_table(path, "y", ReadOptions(separator=separator)).features.town[0] == cell


def test_the_first_visible_sheet_is_read(path):
    book = openpyxl.Workbook()
    for sheet, factor in ((book.active, 1), (book.create_sheet("Final"), 2)):
        for row in [("v", "y"), *((factor * n, n) for n in NOISE)]:
            sheet.append(row)
    book.active.sheet_state, book.active = "hidden", 1
    book.save(path)
    assert read_table(path, "y", ReadOptions()).features.v[0] == 2 * NOISE[0]


def test_a_wrong_setting_is_reported_without_the_parsers_dump(fit_table, read, path):
    read(NOISE, NOISE)
    with pytest.raises((SystemExit, UserError), match=r"^(kanbench: )?folds must be at least 2\.$"):
        fit_table(path, "y", "--data.folds", "1")


def test_a_product_that_fixes_the_target_is_a_feature_unless_it_is_named_as_a_key(read):
    product = np.r_[np.repeat([0, 1, 2], 40), 3 + np.arange(180) // 3]
    names, price = [f"model {chr(0x400 + n)}{n}" for n in product], NOISE[product]
    assert "v" in read(names, price).features
    assert read(names, price, name="customer_id").groups is not None
