"""A symbolic formula for a model or its target, in the user's column names and raw units."""

import math
import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import sympy
from scipy.special import softmax
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from kanbench import UserError
from kanbench.explain.constants import Problem
from kanbench.explain.inspection import Inspection
from kanbench.explain.search import operon, search
from kanbench.explain.variables import Variable, variables_of
from kanbench.scores import Scores
from kanbench.training import metrics
from kanbench.training.importance import some
from kanbench.training.saved import Run
from kanbench.training.threads import using_threads

MOST_ROWS = 3_000
ROUNDS = 11


@dataclass
class Formula:
    """One expression for the target's value or the log-odds of the second class, or one logit for each of more."""

    expressions: dict[str, Any]
    variables: list[Variable]
    # All on the test rows, and of the text as printed:
    scores: Scores = field(default_factory=dict)
    network_scores: Scores = field(default_factory=dict)
    fidelity: float | None = None  # the share of rows that get the model's class, or the R² of the model's values
    undefined_rows: int = 0  # those outside a logarithm's or root's domain, which get the training mean

    @property
    def text(self) -> str:
        return "\n".join(f"{name} = {_printed(expression)}" for name, expression in self.expressions.items())

    @property
    def latex(self) -> str:
        names = {v.symbol: _latex_name(v.symbol.name) for v in self.variables}
        lines = (f"{_latex_name(name)} = {sympy.latex(e, symbol_names=names)}" for name, e in self.expressions.items())
        return " \\\\\n".join(lines)

    def evaluate(self, features: pd.DataFrame) -> np.ndarray:
        """`[rows, expressions]`, from the printed text."""
        symbols, values = [v.symbol for v in self.variables], [v.values(features) for v in self.variables]
        parsed = (sympy.parse_expr(_printed(e), {s.name: s for s in symbols}) for e in self.expressions.values())
        with np.errstate(all="ignore"):
            each = [sympy.lambdify([symbols], e, dummify=True)(values) + np.zeros(len(features)) for e in parsed]
        return np.stack(each, 1)


def _printed(expression: Any) -> str:
    return sympy.sstr(expression, full_prec=False)


def _under_one_root(product: Any) -> Any:
    """`sqrt(L/g)`, which SymPy splits while it knows that both are positive."""
    roots = [factor for factor in product.args if factor.is_Pow and factor.base.is_Symbol and factor.exp**2 * 4 == 1]
    return product / sympy.Mul(*roots) * sympy.sqrt(sympy.Mul(*roots) ** 2) if len(roots) > 1 else product


def _latex_name(name: str) -> str:
    return r"\mathrm{" + re.sub(r"[^\w()]", "_", name).replace("_", r"\_") + "}"


def problems_of(
    inspection: Inspection, variables: list[Variable], rows: np.ndarray
) -> list[tuple[Problem, np.ndarray]]:
    """For each expression, what to fit, and the model's own values for it."""
    table = inspection.data.table
    inputs = {}
    for variable in variables:
        values = variable.values(table.features.iloc[rows])
        signs = {"positive": True} if values.min() > 0 else {"real": True}  # so that SymPy knows what it may cancel
        inputs[sympy.Symbol(variable.symbol.name, **signs)] = values
    predictions = inspection.predictor.predict(table.features.iloc[rows])
    if not table.classes:
        return [(Problem(inputs, table.target[rows], np.ones(len(rows))), predictions[:, 0])]
    logits = inspection.logits(predictions)
    # Errors matter most where the model is unsure.
    weights = np.sqrt(predictions * (1 - predictions) + 0.01)[:, -logits.shape[1] :]
    problems = (Problem(inputs, own, weight, logits=True) for own, weight in zip(logits.T, weights.T))
    return [(problem, problem.target) for problem in problems]


def _score(formula: Formula, inspection: Inspection, rows: np.ndarray, fallback: list[float]) -> None:
    features, target = inspection.data.table.features.iloc[rows], inspection.data.table.target[rows]
    values, model = formula.evaluate(features), inspection.predictor.predict(features)
    formula.undefined_rows = int((~np.isfinite(values)).any(1).sum())
    predictions = np.where(np.isfinite(values), values, fallback)
    if inspection.schema.classes:
        predictions = softmax(np.c_[np.zeros(len(rows)), predictions] if predictions.shape[1] == 1 else predictions, 1)
        formula.fidelity = metrics.score(predictions, model.argmax(1))["accuracy"]
    else:
        formula.fidelity = metrics.score(predictions, model[:, 0])["r2"]
    formula.scores, formula.network_scores = metrics.score(predictions, target), metrics.score(model, target)


def fitting_and_scoring_rows(inspection: Inspection) -> tuple[np.ndarray, np.ndarray]:
    split = inspection.data.prepared.split
    rows, scored = some(split.train, len(split.train)), split.test
    if not len(scored):  # a model that was refitted on all rows has seen these, but the formula will not have
        scored, rows = np.split(rows, [math.ceil(len(rows) / 5)])
    return rows[:MOST_ROWS], scored


def scored_formula(
    inspection: Inspection, expressions: list[Any], variables: list[Variable], problems: list[Problem], rows: np.ndarray
) -> Formula:
    """From an expression for each of the problems, in their symbols."""
    names = [f"logit({name})" if inspection.schema.classes else name for name in inspection.output_names]
    plain = dict(zip(problems[0].inputs, (variable.symbol for variable in variables)))
    expressions = [each.xreplace(plain).replace(lambda node: node.is_Mul, _under_one_root) for each in expressions]
    used = [variable for variable in variables if any(each.has(variable.symbol) for each in expressions)]
    formula = Formula(dict(zip(names, expressions)), used)
    _score(formula, inspection, rows, [problem.target.mean() for problem in problems])
    return formula


@using_threads(1)
def find_formula(source: Run | Inspection, effort: float = 1.0, seed: int = 0) -> Formula:
    """Operon's search over the columns that the model uses, on training rows only. `effort` multiplies its length.

    A classifier's formula follows the model's logits. A regression's is fitted to the target itself,
    so that its constants come out exact where the data has a law.
    """
    operon()
    if not effort > 0:
        raise UserError(f"expected an effort above 0, but got {effort}.")
    inspection = Inspection(source) if isinstance(source, Run) else source
    rows, scored = fitting_and_scoring_rows(inspection)
    variables = variables_of(inspection)
    problems = problems_of(inspection, variables, rows)
    rounds = math.ceil(effort * ROUNDS / len(problems) ** 0.7)  # many classes get fewer each

    expressions: list[Any] = []
    bar = tqdm(total=len(problems) * (rounds + 1), desc="Searching for a formula", unit="round", delay=3, leave=False)
    with bar, np.errstate(all="ignore"), threadpool_limits(1):
        for problem, smooth in problems:
            for expression in search(problem, smooth, rounds, seed):
                best = expression
                bar.update()
            expressions.append(best)
    return scored_formula(inspection, expressions, variables, [problem for problem, _ in problems], scored)
