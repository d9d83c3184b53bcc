import shutil

import numpy as np
import pandas as pd
import pytest
import sympy

from kanbench import UserError
from kanbench.explain.formula import find_formula
from kanbench.explain.inspection import Inspection
from kanbench.explain.page import explain
from kanbench.explain.refit import prune_run
from kanbench.training.saved import load_run


def test_importance_is_by_column_and_agrees_with_permutation(spend_run, gamma_run):
    table = Inspection(load_run(spend_run)).importance
    assert list(table.index[:2]) == ["age", "plan"] and set(table.index[2:]) == {"noise", "joined"}
    assert Inspection(load_run(gamma_run)).importance.corr("spearman").iloc[0, 1] > 0.85


def test_an_additive_models_curves_are_exact_and_in_raw_units(spend_run):
    run = load_run(spend_run)
    inspection = Inspection(run)
    age, plan = inspection.effect("age"), inspection.effect("plan")
    predicted = run.predictor.predict(inspection.features.iloc[[5] * len(age.at)].assign(age=age.at))
    np.testing.assert_allclose(predicted - predicted[0], age.values - age.values[0], atol=0.01)
    assert np.polyfit(age.at, age.values[:, 0], 1)[0] == pytest.approx(20, rel=0.1)
    bars = dict(zip(plan.at, plan.values[:, 0]))
    assert bars["Plus"] - bars["Basic"] == pytest.approx(300, rel=0.1)


def test_the_page_holds_its_figures(cli, tier_run, customers, tmp_path):
    cli("explain", tier_run, "--out", tmp_path, "--formula", "--data", shutil.copy(customers, tmp_path))
    page = (tmp_path / "explain.html").read_text()
    assert page.count("<img") == 4 and "<b>" not in page and "outside the grid" in page and "logit(low) =" in page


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

    town, noise = inspection.effect("town"), inspection.effect("noise")
    assert town.data[0] == pytest.approx((frame.town == "T0").mean(), abs=0.03)
    assert town.values[0, 0] == pytest.approx(change(town=pd.Categorical(["T0"] * len(rows))), abs=0.01)
    assert noise.values[7, 0] == pytest.approx(change(noise=noise.at[7]), abs=0.01)
    assert noise.blank[0] == pytest.approx(change(noise=np.nan), abs=0.01)
    assert (noise.band[0] <= noise.values + 0.01).all() and (noise.band[0] < noise.band[1]).any()
    assert ("Diagram" in explain(run).read_text()) == (model == "recipes/bagged")
    with pytest.raises(UserError, match="not a bag"):
        prune_run(run)


def test_another_table_is_refused(cli, tier_run, customers, tmp_path):
    pd.read_csv(customers)[:300].to_csv(tmp_path / "other.csv", index=False)
    with pytest.raises(SystemExit, match="not the table"):
        cli("explain", tier_run, "--data", tmp_path / "other.csv")


@pytest.mark.parametrize(
    ("law", "columns"),
    [("exp(sin(pi*x1) + x2**2)", 2), ("2*sin(3*x1) + x2**2 - 0.5*x3", 6), ("x1*x2 + log(x3 + 2)", 3)],
)
def test_a_law_is_recovered(fit_table, tmp_path, law, columns):
    frame = pd.DataFrame(
        np.random.default_rng(5).uniform(-1, 1, (2000, columns)),
        columns=[f"x{n + 1}" for n in range(columns)],
    )
    frame.assign(y=sympy.lambdify(list(frame), law)(**frame)).to_csv(tmp_path / "law.csv", index=False)
    formula = find_formula(load_run(fit_table(tmp_path / "law.csv", "y")))
    assert formula.text == f"y = {sympy.sympify(law)}" and formula.scores["rmse"] < 1e-9


def test_gammas_formula_scores_as_printed_and_close_to_its_network(gamma_run):
    run = load_run(gamma_run)
    formula, data = find_formula(run), run.data()
    rows, names = data.prepared.split.test, {"Abs": np.abs, **vars(np)}
    logit = eval(formula.text.split(" = ")[1], names, dict(data.table.features.iloc[rows].items()))
    assert ((logit > 0) == data.table.target[rows]).mean() == pytest.approx(formula.scores["accuracy"], abs=1e-3)
    assert (
        formula.scores["accuracy"] > formula.network_scores["accuracy"] - 0.02 and r"\mathrm{fAlpha}" in formula.latex
    )
