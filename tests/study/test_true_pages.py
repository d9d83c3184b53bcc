"""`compare`, `explain` and `predict` say only what is so, and `compare` mends what is damaged."""

import html
import json
import re
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import mean_absolute_error, recall_score

from kanbench.compare import compare, study
from kanbench.compare.effort import Effort
from kanbench.data.base import TableModule
from kanbench.data.table import Table
from kanbench.explain.inspection import Inspection
from kanbench.explain.page import explain
from kanbench.explain.plots import importance_figure
from kanbench.reporting.statistics import clopper_pearson
from kanbench.training.saved import load_run

RANDOM = np.random.default_rng
slow = pytest.mark.slow


@pytest.fixture(autouse=True)
def brief(monkeypatch, tmp_path):
    monkeypatch.setattr("kanbench.compare.effort.BY_SIZE", {np.inf: Effort(3, 2, 8)})
    monkeypatch.chdir(tmp_path)


def houses(rows, seed=0):
    area, garden, noise = RANDOM(seed).normal(size=(3, rows))
    frame = pd.DataFrame({"m2": 100 + 20 * area, "sqft": (1076 + 215 * area).round(), "garden": garden})
    return frame.assign(town=np.resize(["Ely", "Wells"], rows), price=300 + 30 * area + 20 * garden + 5 * noise)


def test_the_interval_of_a_share_is_clopper_and_pearsons():
    for hits in (0, 7, 30):
        low, high = clopper_pearson(pd.Series([hits / 30]), 30)
        assert (low[0], high[0]) == pytest.approx(stats.binomtest(hits, 30).proportion_ci())


@slow
def test_a_tie_goes_to_the_simplest_model_with_a_caution_and_an_interval():
    wide = np.arange(60) % 2 == 1
    frame = pd.DataFrame({"width": RANDOM(0).normal(20 * wide), "wide": wide}, index=np.arange(60)[::-1])
    found = compare(frame, target="wide", out="study", workers=1)
    assert found.model == "linear" and "tie. Use the linear model" in found.verdict and "Caution" in found.verdict
    assert float(re.search(r"between ([\d.]+)% and 100", found.verdict)[1]) < 90
    assert found.winner.predict(frame).tolist() == wide.tolist()
    assert found.winner.predict_proba(frame).argmax(1).tolist() == wide.tolist()
    assert importance_figure(Inspection(found.winner.run)).axes[1].get_xlim()[1] < 1.1


@slow
def test_the_two_pages_agree_and_judge_twin_columns_together():
    found = compare(houses(300), target="price", out="study", workers=1)
    importance = json.loads(Path("study/findings.json").read_text())["importance"]
    assert list(importance)[:2] == ["m2 and sqft", "garden"]
    assert Inspection(found.winner.run).importance.importance.to_dict() == pytest.approx(importance)
    pages = [html.unescape(page.read_text()) for page in (found.report, explain("study/best"))]
    assert all(sentence in page for page in pages for sentence in found.verdict.split("\n")[1:3])


@slow
def test_predict_gives_scores_intervals_and_flags(cli, capsys):
    compare(houses(600), target="price", out="study", workers=1)
    new = houses(4000, seed=1)
    new.loc[0, "garden"], new.loc[1, "garden"], new.loc[2, "town"] = 50, np.nan, "York"
    new.to_csv("new.csv", index=False)
    cli("predict", "study/best", "new.csv", "--out=out.csv", "--interval=0.9", "--flags")
    out, printed = pd.read_csv("out.csv"), capsys.readouterr().out
    assert new.price.between(out.lower, out.upper).mean() == pytest.approx(0.9, abs=0.03)
    assert out["flags"][:3].tolist() == ["garden: outside the training range", "garden: blank", "town: unseen category"]
    assert out["flags"].isna().mean() > 0.95
    stated = float(re.search(r"MAE +([\d.]+)", printed)[1])
    assert stated == pytest.approx(mean_absolute_error(new.price, out.prediction), rel=1e-3)
    with pytest.raises(SystemExit, match="too few"):
        cli("predict", "study/best", "new.csv", "--out=out.csv", "--interval=0.9999")


@slow
def test_predict_scores_the_labels_that_it_wrote(cli, capsys, tier_run, customers):
    cli("predict", tier_run, customers, "--out=out.csv", "--threshold=0.9")
    positive = load_run(tier_run).predictor.schema.classes[1]
    written = pd.read_csv("out.csv").prediction.str.lstrip("'")
    recall = recall_score(pd.read_csv(customers).tier, written, pos_label=positive)
    assert re.search(rf"positive-class recall +{recall:.1%}", capsys.readouterr().out)
    with pytest.raises(SystemExit, match="predicts a number"):
        cli("predict", tier_run, customers, "--out=out.csv", "--interval=0.9")


@slow
def test_an_interval_on_a_table_in_time_order_is_qualified(cli, capsys, fit_table, customers):
    run = fit_table(customers, "spend", "--data.order_by=joined")
    cli("predict", run, customers, "--out=out.csv", "--interval=0.8")
    assert "ordered in time" in capsys.readouterr().out


@slow
def test_the_same_command_mends_damaged_runs():
    frame = houses(100)
    before = compare(frame, target="price", out="study", workers=1).winner.predict(frame)
    truncated, deleted = Path("study").glob("refits/*/*/checkpoints/final.ckpt")
    for path in (truncated, *Path("study").glob("runs/*/linear*/*/predictions.parquet")):
        path.write_bytes(path.read_bytes()[:300])
    deleted.unlink()
    np.testing.assert_allclose(compare(frame, target="price", out="study", workers=1).winner.predict(frame), before)
    assert load_run("study/kan").result["model"] == "kan"


@slow
def test_a_time_limit_leaves_the_last_effort_that_every_model_finished(monkeypatch):
    monkeypatch.setattr("kanbench.compare.effort.BY_SIZE", {np.inf: Effort(5, 8, 64)})
    refit = study.handover.refit

    def out_of_time_at_the_second_level(models, so_far, points, out, pool):
        if so_far.runs.fold.nunique() > 2:
            pool.deadline = time.monotonic()
        return refit(models, so_far, points, out, pool)

    monkeypatch.setattr(study.handover, "refit", out_of_time_at_the_second_level)
    found = compare(houses(100), target="price", out="study", workers=1, time_limit=3600)
    assert "time limit" in found.verdict and set(pd.read_csv("study/results.csv").model.value_counts()) == {2}
    assert np.isfinite(found.winner.predict(houses(3))).all()


@slow
def test_each_members_target_encoding_does_not_count_against_the_limit(monkeypatch):
    monkeypatch.setitem(study.survey.limits.LIMITS, "inputs after encoding", 40)
    features = pd.DataFrame(RANDOM(0).choice(list("abcdefghijkl"), (300, 3)))
    table = Table.build(features, pd.Series(np.arange(300) % 10), "classification")
    assert TableModule(members=8, target_encoding=True).with_table(table).prepared.encoder.width == 36 + 8 * 30
