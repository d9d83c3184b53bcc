import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import f1_score

from kanbench.compare.effort import Effort, efforts
from kanbench.compare.thresholds import best_threshold
from kanbench.data.table import Table
from kanbench.scores import number
from kanbench.training.saved import load_run

RANDOM = np.random.default_rng


@pytest.fixture
def analyst(cli, tmp_path, monkeypatch, capsys):
    """Runs a short `compare` on a frame's last column, or `predict` on new rows, and returns what was printed."""
    monkeypatch.setattr("kanbench.compare.effort.BY_SIZE", {np.inf: Effort(2, 2, 10)})
    monkeypatch.chdir(tmp_path)

    class Analyst:
        def compare(self, frame, *args):
            frame.to_csv("rows.csv", index=False)
            cli("compare", "rows.csv", "--target", frame.columns[-1], "--out=study", "--workers=1", *args)
            return capsys.readouterr().out

        def predict(self, frame, *args, model="best"):
            frame.to_csv("new.csv", index=False)
            cli("predict", f"study/{model}", "new.csv", f"--out={model}.csv", *args)
            return pd.read_csv(f"{model}.csv", dtype={"id": str}), capsys.readouterr().out

    return Analyst()


@pytest.mark.slow
def test_the_winner_is_handed_over_refitted_with_its_folds_scores(analyst, cli, customers, tmp_path):
    frame = pd.read_csv(customers).drop(columns="tier")
    printed = analyst.compare(frame)
    runs = pd.read_csv("study/results.csv")
    means = runs.groupby("model").test_rmse.mean()
    assert "id: left out" in printed and "5. trivial" in printed and means.idxmin() == "linear"
    for folder, model in (("best", "linear"), ("kan", "kan")):
        result = load_run(f"study/{folder}").result
        assert (result["model"], result["rows_train"], result["rows_test"]) == (model, 600, 0)
        assert result["test_rmse"] == pytest.approx(means[model])
        cli("explain", f"study/{folder}")
    page = (tmp_path / "study/report.html").read_text()
    assert "Use the linear model" in page and "Predicted against actual" in page and "<b>" not in page
    assert list(json.loads((tmp_path / "study/findings.json").read_text())["importance"])[:2] == ["age", "plan"]
    cli("report", "study")
    assert (tmp_path / "study/report.html").read_text() == page

    new = pd.DataFrame({"id": ["007", "=A1", "x"], "age": [50, 200, None], "noise": 0, "plan": ["Basic", "Basic", ""]})
    for model in ("best", "kan"):
        found, printed = analyst.predict(new.assign(joined="2021-01-01"), "--keep", "ID", model=model)
        assert found.id.tolist() == ["007", "'=A1", "x"]
        assert found.prediction[:2].tolist() == pytest.approx([6000, 9000], rel=0.03)
        assert "age: 1 row(s) lie outside" in printed and "age: 1 row(s) are blank" in printed
        assert "plan: 1 row(s) are blank" in printed and "noise" not in printed


@pytest.mark.slow
def test_a_trend_goes_on_from_the_last_row(analyst):
    days = np.arange(560)
    frame = pd.DataFrame({"day": pd.Timestamp("2023-01-01") + pd.to_timedelta(days, "D"), "promo": days % 3 // 2})
    frame["sales"] = 100 + days + 30 * frame.promo + RANDOM(0).normal(0, 5, 560)
    printed = analyst.compare(frame[:500], "--order-by=day")
    assert "Warning" not in printed and load_run("study/kan").result["rows_val"] == 0
    for model in ("best", "kan"):
        assert (
            analyst.predict(frame[500:], model=model)[0].prediction - frame.sales[500:].to_numpy()
        ).abs().mean() < 15


@pytest.mark.slow
@pytest.mark.parametrize("rare", ["fraud", "stolen"])  # before and after "ok"
def test_a_rare_class_gets_a_threshold_that_can_be_changed(analyst, tmp_path, rare):
    x = RANDOM(1).normal(size=(1500, 2))
    is_rare = x[:, 0] + RANDOM(2).normal(size=1500) > 2.5
    frame = pd.DataFrame(x, columns=["a", "b"]).assign(kind=np.where(is_rare, rare, "ok"))
    analyst.compare(frame)
    threshold = load_run("study").decision.threshold
    assert threshold < 0.5 and f"threshold of {threshold:g}" in (tmp_path / "study/report.html").read_text()
    for args, least in (((), threshold), (("--threshold=0.02",), 0.02)):
        found, _ = analyst.predict(frame, *args)
        assert ((found.prediction == rare) == (found[f"probability_{rare}"] >= least)).all()
        assert (found.prediction[is_rare] == rare).mean() > 0.2
    if rare == "fraud":  # the classes' order plays no part in this
        analyst.compare(frame, "--metric=accuracy")
        assert load_run("study").decision is None


def test_the_threshold_has_the_best_f1():
    chances = RANDOM(0).random(300).round(2)
    is_case = RANDOM(1).random(300) < chances**3
    best = max(f1_score(is_case, chances >= threshold) for threshold in np.unique(chances))
    assert f1_score(is_case, chances >= best_threshold(chances, is_case)) == best


@pytest.mark.slow
def test_no_model_predicts_a_negative_amount_and_a_wild_one_is_named(analyst):
    x = RANDOM(0).normal(size=500)
    frame = pd.DataFrame({"x": x, "claim": (100 * x + RANDOM(1).normal(0, 10, 500)).clip(min=0)})
    frame.loc[41, "claim"] = 1e6
    assert "data row 42 (1,000,000)" in analyst.compare(frame)
    for run in pd.read_csv("study/results.csv").run:
        assert load_run(f"study/{run}").predictions().answers.min() >= -1e-4
    found = analyst.predict(pd.DataFrame({"x": [-9, -1, 1], "other": 0}))[0].prediction
    assert found.min() >= 0 and found.tolist() == pytest.approx([0, 0, 100], abs=15)


@pytest.mark.slow
def test_options_that_look_like_yaml_stay_text(analyst):
    frame = pd.DataFrame({"null": np.arange(120) // 3, "x": RANDOM(0).normal(size=120).round(2).astype(str)})
    frame = frame.assign(**{"1e3": frame.x.astype(float) * 2})
    frame.loc[5, "x"] = "1e+20"
    analyst.compare(frame, "--group-by=null", "--missing=1e+20")
    table = load_run("study").data().table
    assert table.groups is not None and list(table.features) == ["x"] and table.features.x.isna().sum() == 1


@pytest.mark.parametrize(
    ("value", "text"), [(292_512.3, "292,500"), (0.000012344, "0.00001234"), (-3.5, "-3.5"), (0, "0"), (100, "100")]
)
def test_numbers_read_as_people_write_them(value, text):
    assert number(value) == text


def test_a_giveaway_of_many_rare_levels_is_pointed_out(analyst):
    left = RANDOM(0).random(200) < 0.3
    reason = np.where(left, [f"reason {n}" for n in RANDOM(1).integers(25, size=200)], "still here")
    frame = pd.DataFrame({"age": RANDOM(2).integers(20, 60, 200), "reason": reason, "left": left})
    assert "Warning: 'reason'" in analyst.compare(frame, "--dry-run")


def test_a_giveaway_column_is_pointed_out(cli, customers, capsys):
    cli("compare", customers, "--target", "tier", "--dry-run")
    warnings = [line for line in capsys.readouterr().out.splitlines() if line.startswith("Warning")]
    assert len(warnings) == 1 and "'spend'" in warnings[0]


@pytest.mark.parametrize(
    ("name", "target", "line"),
    [
        ("Telco-Customer-Churn", "Churn", "TotalCharges: number, 11 missing"),
        ("bank-additional", "y", "cons.price.idx: number"),
        ("winequality-white", "quality", "Rows: 4,898"),
    ],
)
def test_real_tables_are_understood(cli, real_data, capsys, name, target, line):
    cli("compare", real_data(f"tables/{name}.csv"), "--target", target, "--dry-run")
    printed = capsys.readouterr().out
    assert line in printed and "Warning" not in printed


def test_many_encoded_classes_count_as_a_wider_table():
    features = pd.DataFrame(np.random.default_rng(0).integers(12, size=(1_000, 300))).astype(str)
    members = [
        efforts(Table.build(features, pd.Series(np.arange(1_000) % classes), "classification"), False)[-1].members
        for classes in (2, 10)
    ]
    assert members == [4, 1]
