import sys
from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest
import sympy
from hypothesis import given, settings
from hypothesis import strategies as st

from kanbench.explain import formula as formulas
from kanbench.explain.constants import Problem, compute, size
from kanbench.explain.formula import find_formula
from kanbench.explain.search import SETTINGS
from kanbench.explain.tidying import SLACK, tidied
from kanbench.training.saved import load_run

needs_operon = pytest.mark.skipif(not find_spec("pyoperon"), reason="Operon has no wheel for this platform")
SYMBOLS = {name: sympy.Symbol(name, positive=True) for name in "xys"}


@pytest.fixture
def brief_rounds(monkeypatch):
    """For tests to which it does not matter how good a formula is."""
    monkeypatch.setitem(SETTINGS, "max_evaluations", 20_000)


def parsed(text):
    return sympy.sympify(text, SYMBOLS)


def problem_for(law, noise=0.01, seed=0, **given_columns):
    generator = np.random.default_rng(seed)
    columns = {name: generator.uniform(1, 3, 1500) for name in SYMBOLS} | given_columns
    target = sympy.lambdify(list(SYMBOLS.values()), parsed(law))(*columns.values())
    target = target + noise * target.std() * generator.normal(size=1500)
    return Problem(dict(zip(SYMBOLS.values(), columns.values())), target, np.ones(1500))


@pytest.mark.parametrize(
    ("found", "law"),
    [
        ("1.001*x*(y - 3.002) + 2.999*x - 0.0039", "x*y"),
        ("0.4*exp(-0.51*x**2/s**2 + 0.01*y)/(s + 0.003)", "exp(-x**2/(2*s**2))/(sqrt(2*pi)*s)"),
        ("0.26*(0.3*x + 0.001)*(1.02*y - 0.002*s)", "x*y/(4*pi)"),
        ("2.01*sin(0.999*x + 1.569) + 0.003*tanh(y)", "2*cos(x)"),
        ("0.5*log(2.001*x/(1.999*y)) + 0.002", "log(x/y)/2"),
    ],
)
def test_tidying_finds_the_textbooks_form(found, law):
    problem = problem_for(law)
    assert tidied(problem, problem.fit(parsed(found))).expression == parsed(law)


def test_a_constant_that_is_not_round_stays():
    problem = problem_for("9.81*x*y", noise=0.003)
    assert str(tidied(problem, problem.fit(parsed("9.0*x*y + 0.1"))).expression.evalf(3)) == "9.81*x*y"


TERMS = ["x", "x*y", "exp(-x**2/(2*s**2))/s", "sin(2*y)", "1/(x + s)", "log(s)*y", "sqrt(x*s)", "tanh(x - y)"]


@pytest.mark.slow
@settings(max_examples=8)
@given(st.lists(st.sampled_from(TERMS), min_size=2, max_size=3, unique=True), st.sampled_from([0, 0.01, 0.3]))
def test_tidying_never_lengthens_a_formula_or_makes_it_worse_on_held_out_rows(terms, noise):
    problem = problem_for(" + ".join(terms[:2]), noise)
    found = problem.fit(parsed("0.1 + " + " + ".join(f"0.9*{term}" for term in terms)))
    short = tidied(problem, found).expression
    rows = slice(problem.fitting, None)
    columns = [values.numpy()[rows] for values in problem.inputs.values()]
    errors = [
        np.mean((sympy.lambdify(list(problem.inputs), own)(*columns) - problem.target[rows]) ** 2)
        for own in (short, found.expression)
    ]
    assert errors[0] <= SLACK * errors[1] + 1e-11 and size(short) <= size(found.expression)


@pytest.mark.parametrize(
    ("text", "oscillates"),
    [
        ("sin(168.7*x - 26.3)", True),
        ("y + 0.01*cos(7.0*x)", True),
        ("y/(x - 2.5)", True),
        ("sin(0.5*x)*y", False),
        ("(x - 2.5)**2/(x + 1)", False),
    ],
)
def test_a_swing_between_the_values_of_a_count_is_seen(text, oscillates):
    problem = problem_for("y", x=np.arange(1500.0) % 7)
    assert problem.oscillates(parsed(text)) == oscillates


def test_what_is_not_real_is_undefined():
    assert compute(sympy.log(-2.0) * SYMBOLS["x"], problem_for("x").inputs).isnan().all()


@pytest.mark.slow
@needs_operon
@pytest.mark.parametrize(
    ("law", "low", "noise"),
    [("2*sin(3*x1) + x2**2 - x3/2", -1, 0), ("x1*x2 + log(x3 + 2)", -1, 0), ("2*pi*x1*sqrt(x2/x3)", 1, 0.01)],
)
def test_a_law_is_recovered_among_other_columns(fit_table, tmp_path, law, low, noise):
    generator = np.random.default_rng(5)
    frame = pd.DataFrame(generator.uniform(low, low + 2, (2000, 5)), columns=[f"x{n + 1}" for n in range(5)])
    y = sympy.lambdify(list(frame), law)(**frame) * (1 + noise * generator.normal(size=2000))
    frame.assign(y=y).to_csv(tmp_path / "law.csv", index=False)
    formula = find_formula(load_run(fit_table(tmp_path / "law.csv", "y")), effort=0.2 if noise else 1)
    assert formula.text == f"y = {sympy.sympify(law)}" and formula.scores["r2"] > 1 - noise / 10 - 1e-12
    assert formula.fidelity == pytest.approx(formula.network_scores["r2"], abs=0.05)


@pytest.mark.slow
@needs_operon
def test_a_common_category_a_blank_and_a_distant_number_are_variables(fit_table, tmp_path):
    generator, rows = np.random.default_rng(0), 1500
    towns = np.where(generator.random(rows) < 0.15, "Big", [f"T{row % 60}" for row in range(rows)])
    frame = pd.DataFrame({"town": towns, "year": generator.uniform(2000, 2020, rows), "x": generator.normal(size=rows)})
    frame.loc[::5, "x"] = np.nan
    frame["y"] = 3 * (towns == "Big") + (frame.year - 2010) / 2 + frame.x.fillna(4) + generator.normal(0, 0.1, rows)
    frame.to_csv(tmp_path / "rows.csv", index=False)
    formula = find_formula(load_run(fit_table(tmp_path / "rows.csv", "y")), effort=0.05)
    assert {str(variable.symbol) for variable in formula.variables} == {
        "town_is_Big",
        "year_shifted",
        "x",
        "x_is_blank",
    }
    (year,) = (own for own in formula.variables if own.feature == "year")
    assert formula.scores["rmse"] < 0.11 and year.origin in (2009, 2010, 2011)
    assert str(year).endswith(f"minus {year.origin:.0f}")


@pytest.mark.slow
@needs_operon
def test_the_seed_fixes_the_formula_and_effort_lengthens_the_search(gamma_run, monkeypatch, brief_rounds):
    run, searches = load_run(gamma_run), []
    first, again, other = (find_formula(run, effort=0.05, seed=seed).text for seed in (0, 0, 1))
    assert first == again != other
    monkeypatch.setattr(formulas, "search", lambda *args: searches.append(args[2]) or [sympy.Float(1)])
    find_formula(run), find_formula(run, effort=2)
    assert searches == [formulas.ROUNDS, 2 * formulas.ROUNDS]


@pytest.mark.slow
@needs_operon
def test_gammas_formula_scores_as_printed_and_close_to_its_network(gamma_run):
    run = load_run(gamma_run)
    formula, data = find_formula(run), run.data()
    features, target = data.table.features.iloc[data.prepared.split.test], data.table.target[data.prepared.split.test]
    logit = eval(formula.text.split(" = ")[1], {"Abs": np.abs, **vars(np)}, dict(features.items()))
    assert ((logit > 0) == target).mean() == pytest.approx(formula.scores["accuracy"], abs=1e-3)
    assert ((logit > 0) == run.predictor.predict(features).argmax(1)).mean() == pytest.approx(
        formula.fidelity, abs=1e-3
    )
    assert formula.scores["accuracy"] > formula.network_scores["accuracy"] - 0.02
    assert r"\mathrm{fAlpha}" in formula.latex


@pytest.mark.slow
@needs_operon
def test_the_page_says_what_a_formula_was_fitted_to(cli, tier_run, spend_run, tmp_path, monkeypatch, brief_rounds):
    monkeypatch.setattr(formulas, "ROUNDS", 1)
    for run, start, said in ((tier_run, "logit(low) =", "to the model's log-odds"), (spend_run, "spend =", "itself")):
        cli("explain", run, "--out", tmp_path / said, "--formula")
        assert (tmp_path / said / "formula.txt").read_text().startswith(start)
        assert said in (page := (tmp_path / said / "explain.html").read_text()) and "<b>" not in page


def test_without_operon_only_the_formula_is_refused(cli, spend_run, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyoperon.sklearn", None)
    with pytest.raises(SystemExit, match="formulas need Operon"):
        cli("explain", spend_run, "--out", tmp_path, "--formula")
    cli("explain", spend_run, "--out", tmp_path)
    assert (tmp_path / "explain.html").exists()
