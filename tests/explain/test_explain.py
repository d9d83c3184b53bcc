import shutil
import warnings

import numpy as np
import pandas as pd
import pytest

from kanbench.explain.diagram import strong_edges
from kanbench.explain.effects import effect
from kanbench.explain.inspection import Inspection
from kanbench.explain.interactions import interactions, joint_effect
from kanbench.explain.page import explain
from kanbench.explain.refit import prune_run
from kanbench.scores import number
from kanbench.training.saved import load_run


def test_importance_is_by_column_and_agrees_with_permutation(spend_run, gamma_run):
    table = Inspection(load_run(spend_run)).importance
    assert list(table.index[:2]) == ["age", "plan"] and set(table.index[2:]) == {"noise", "joined"}
    assert Inspection(load_run(gamma_run)).importance.corr("spearman").iloc[0, 1] > 0.85


def test_an_additive_models_curves_are_exact_and_in_raw_units(spend_run):
    run = load_run(spend_run)
    inspection = Inspection(run)
    age, plan = effect(inspection, "age"), effect(inspection, "plan")
    predicted = run.predictor.predict(inspection.features.iloc[[5] * len(age.at)].assign(age=age.at))
    np.testing.assert_allclose(predicted - predicted[0], age.values - age.values[0], atol=0.01)
    assert np.polyfit(age.at, age.values[:, 0], 1)[0] == pytest.approx(20, rel=0.1)
    bars = dict(zip(plan.at, plan.values[:, 0]))
    assert bars["Plus"] - bars["Basic"] == pytest.approx(300, rel=0.1)


@pytest.mark.slow
def test_the_page_holds_its_figures(cli, tier_run, customers, tmp_path):
    cli("explain", tier_run, "--out", tmp_path, "--data", shutil.copy(customers, tmp_path))
    page = (tmp_path / "explain.html").read_text()
    assert page.count("<img") >= 4 and "<b>" not in page and "outside the grid" in page
    assert f"right {load_run(tier_run).result['test_accuracy']:.1%} of the time" in page


@pytest.mark.slow
@pytest.mark.parametrize("backbone", ["rbf", "spline_mlp", "additive"])
def test_other_backbones_are_explained_after_pruning(fit, backbone):
    run = load_run(
        fit(
            "-c",
            "poker_dealt",
            "--data.hands=1500",
            "-c",
            f"backbones/{backbone}",
            "--model.hidden=[4]" if backbone != "additive" else "--threads=1",
        )
    )
    assert "Diagram" in explain(prune_run(run, inputs=0.7, tolerance=1, epochs=1)[0]).read_text()


@pytest.mark.slow
@pytest.mark.parametrize("model", ["recipes/bagged", "baselines/boosting"])
def test_any_models_effects_are_what_predict_gives(fit, customers, tmp_path, model):
    frame = pd.read_csv(customers).assign(town=lambda rows: [f"T{row % 40 // 3 * (row % 2)}" for row in rows.index])
    frame.assign(spend=frame.spend + 400 * frame.noise.isna()).to_csv(tmp_path / "rows.csv", index=False)
    table = ("-c", "table", "--data.path", tmp_path / "rows.csv", "--data.target=spend", "--data.drop=[tier]")
    run = load_run(fit(*table, "-c", model, "--data.members=2", "--trainer.max_epochs=8", "--model.hidden=[12]"))
    inspection = Inspection(run)
    rows = inspection.background

    def change(**setting):
        return (run.predictor.predict(rows.assign(**setting)) - run.predictor.predict(rows)).mean()

    town, noise = effect(inspection, "town"), effect(inspection, "noise")
    assert town.data[0] == pytest.approx((frame.town == "T0").mean(), abs=0.03)
    assert town.values[0, 0] == pytest.approx(change(town=pd.Categorical(["T0"] * len(rows))), abs=0.01)
    assert noise.values[7, 0] == pytest.approx(change(noise=noise.at[7]), abs=0.01)
    assert noise.blank[0] == pytest.approx(change(noise=np.nan), abs=0.01)
    assert (noise.band[0] <= noise.values + 0.01).all() and (noise.band[0] < noise.band[1]).any()
    assert ("Diagram" in explain(run).read_text()) == (model == "recipes/bagged")


def test_another_table_is_refused(cli, tier_run, customers, tmp_path):
    pd.read_csv(customers)[:300].to_csv(tmp_path / "other.csv", index=False)
    with pytest.raises(SystemExit, match="not the table"):
        cli("explain", tier_run, "--data", tmp_path / "other.csv")


@pytest.mark.slow
def test_a_date_is_set_as_a_whole_and_a_known_interaction_is_found(cli, fit, tmp_path):
    generator, rows = np.random.default_rng(0), 1500
    days = pd.Timestamp("2021-01-01") + pd.to_timedelta(generator.integers(900, size=rows), "D")
    frame = pd.DataFrame(generator.uniform(-1, 1, (rows, 3)), columns=["a", "b", "价格"]).assign(day=days)
    frame["y"] = (
        4 * frame.a * frame.b + 2 * frame["价格"] + 3 * (days.day_of_week == 6) + (days - days.min()).days / 450
    )
    frame.to_csv(tmp_path / "rows.csv", index=False)
    run = load_run(
        fit("-c", "table", "--data.path", tmp_path / "rows.csv", "--data.target=y", "-c", "baselines/boosting")
    )
    inspection = Inspection(run)

    def predicted_on(day):
        frame[:200].assign(day=day).to_csv(tmp_path / "new.csv", index=False)
        cli("predict", run.folder, tmp_path / "new.csv", "--out", tmp_path / "answers.csv")
        return pd.read_csv(tmp_path / "answers.csv").prediction.mean()

    inspection.background = run.data().table.features[:200]
    for part in ("day count", "weekday"):
        curve = effect(inspection, f"day ({part})")
        through_predict = np.array([predicted_on(np.datetime64(int(day), "D")) for day in curve.at[[0, 3, 6]]])
        np.testing.assert_allclose(np.diff(curve.values[[0, 3, 6], 0]), np.diff(through_predict), atol=1e-4)
    assert np.datetime64(int(curve.at[curve.values.argmax()]), "D").item().weekday() == 6

    (pair,) = interactions(inspection)
    assert {pair.first.name, pair.second.name} == {"a", "b"}
    a, b = generator.uniform(-1, 1, (2, rows))
    predicted = run.predictor.predict(run.data().table.features.assign(a=a, b=b))[:, 0]
    learned = np.polyfit(a * b, predicted, 1)[0]  # trees learn somewhat less than the true 4
    assert pair.share == pytest.approx((learned * a * b).var() / predicted.var(), abs=0.06)
    low, _, high = np.polyfit((joint := joint_effect(inspection, pair)[0]).at, joint.values, 1)[0]
    assert low == pytest.approx(-3.2, abs=0.7) and high == pytest.approx(3.2, abs=0.7)
    with warnings.catch_warnings(action="error", category=UserWarning):
        page = explain(run).read_text("utf-8")
    assert f"off by {number(run.result['test_mae'])} on average" in page and "Columns that interact" in page


def test_a_classifiers_effects_are_changes_in_its_chances(tier_run):
    inspection = Inspection(run := load_run(tier_run))
    rows, age = inspection.background, effect(inspection, "age")
    change = run.predictor.predict(rows.assign(age=age.at[5])) - run.predictor.predict(rows)
    assert age.values[5, 0] == pytest.approx(100 * change[:, 1].mean(), abs=1e-3)


def test_the_diagram_shows_gates_and_the_partners_of_product_nodes(fit, customers):
    table = ("-c", "table", "--data.path", customers, "--data.target=spend", "--data.drop=[tier]")
    run = load_run(
        fit(*table, "-c", "recipes/bagged", "--data.members=2", "--trainer.max_epochs=3", "--model.hidden=[4]")
    )
    first, second = strong_edges(Inspection(run))
    assert any(edge.source.startswith("age\ngate ") for edge in first)
    pairs = {(edge.source, edge.partner) for edge in second if edge.partner}
    assert pairs and pairs <= {("node 3", "node 1"), ("node 4", "node 2")}
    assert {partner for _, partner in pairs} <= {edge.target for edge in first}
