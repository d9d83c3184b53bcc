"""A trained KAN as a symbolic formula, in the user's column names and raw units."""

import keyword
import re
import unicodedata
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import sympy
import torch
from threadpoolctl import threadpool_limits

from kanbench.explain.expressions import Problem
from kanbench.explain.inspection import Inspection
from kanbench.explain.rounding import simplify
from kanbench.explain.search import EXACT, Search
from kanbench.reporting import metrics
from kanbench.training.saved import Run

MOST_VARIABLES = 16
SEARCH_ROWS = 2_500
WORK = 160_000  # a few seconds
LOGIT_SLACK = 0.03  # squared error in a logit that is worth giving up for a shorter formula
_RESERVED = {
    "sin",
    "cos",
    "exp",
    "tanh",
    "log",
    "sqrt",
    "Abs",
    "abs",
    "pi",
    "E",
    "e",
    "Float",
    "Integer",
    "Symbol",
}


@dataclass
class Variable:
    symbol: Any
    feature: str
    category: str | None = None  # the variable is 1 for this category, and 0 for the others
    fill: float = 0.0

    def values(self, features: pd.DataFrame) -> np.ndarray:
        column = features[self.feature]
        return (column.fillna(self.fill) if self.category is None else column == self.category).to_numpy(float)

    def __str__(self) -> str:
        if self.category is None:
            return f"{self.symbol}: {self.feature}, or {self.fill:.6g} where it is missing"
        return f"{self.symbol}: 1 if {self.feature} is {self.category}, else 0"


@dataclass
class Formula:
    """One expression for the target's value or the log-odds of the second class, or one logit for each of more."""

    expressions: dict[str, Any]
    variables: list[Variable]
    scores: metrics.Scores  # on the test rows, of the text as printed
    network_scores: metrics.Scores
    undefined_rows: int = 0  # test rows outside a logarithm's or root's domain, scored as the training mean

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
            return np.stack(
                [sympy.lambdify([symbols], e, dummify=True)(values) + np.zeros(len(features)) for e in parsed],
                1,
            )


def _printed(expression: Any) -> str:
    return sympy.sstr(expression, full_prec=False)


def _latex_name(name: str) -> str:
    return r"\mathrm{" + re.sub(r"[^\w()]", "_", name).replace("_", r"\_") + "}"


def _identifier(name: str, taken: set[str]) -> str:
    """Only letters, digits and underscores, so that no name can act as code when the text is parsed."""
    name = unicodedata.normalize("NFKC", name)
    name = re.sub("_+", "_", "".join(c if c.isalnum() and f"_{c}".isidentifier() else "_" for c in name)).strip("_")
    name = name if name.isidentifier() else f"x{name}"
    while name in taken or name in _RESERVED or keyword.iskeyword(name):
        name += "_"
    taken.add(name)
    return name


def _variables(inspection: Inspection) -> list[Variable]:
    """The numbers and categories that the network relies on most."""
    schema, taken, ranked = inspection.schema, set[str](), []
    importance = {
        f: inspection.importance.importance[column.name] for column in schema.columns for f in column.features
    }
    for feature in inspection.main_features(4 * MOST_VARIABLES):
        if feature in schema.vocabulary:
            curve = inspection.effect(feature)
            pull = np.abs(curve.values - curve.values[0]).max(1) * np.sqrt(curve.data)  # against the commonest
            ranked += [
                (importance[feature] * p / pull.max(), feature, name, 0.0) for name, p in zip(curve.at, pull) if p
            ]
        else:
            ranked.append(
                (
                    importance[feature],
                    feature,
                    None,
                    float(inspection.encoder.fill[schema.numbers.index(feature)]),
                )
            )
    variables = []
    for _, feature, category, fill in sorted(ranked, key=lambda entry: -entry[0])[:MOST_VARIABLES]:
        name = _identifier(feature if category is None else f"{feature} is {category}", taken)
        variables.append(Variable(sympy.Symbol(name), feature, category, float(f"{fill:.6g}")))
    return variables


def _fit(
    variables: list[Variable],
    rows: pd.DataFrame,
    target: np.ndarray,
    weight: np.ndarray,
    work: int,
    slack: float,
) -> Any:
    """The first rows fit the constants, and the others choose among the formulas."""
    raw = np.array([variable.values(rows) for variable in variables]).reshape(len(variables), len(rows))
    mean, spread = raw.mean(1), np.where(raw.std(1) > 0, raw.std(1), 1)
    z, centre, scale = (raw - mean[:, None]) / spread[:, None], target.mean(), target.std() or 1.0
    if not variables:
        return sympy.Float(centre, 4)
    cut = min(SEARCH_ROWS, len(rows) * 4 // 5)
    fitting, checking = (
        Problem(z[:, p].copy(), (target[p] - centre) / scale, weight[p]) for p in (slice(cut), slice(cut, None))
    )
    # Products help with interactions, but can also imitate the one right function so well that it is never tried.
    history = [*Search(fitting, products=False).run(work // 3), *Search(fitting, products=True).run(work)]
    losses = [checking.loss(formula) for formula in history]
    good_enough = [
        formula for formula, loss in zip(history, losses) if loss <= 1.03 * min(losses) + slack / scale**2 + EXACT
    ]
    best = min(good_enough, key=lambda formula: len(list(formula.parts())))
    Problem(z, (target - centre) / scale, weight).fit(best, 30)
    symbols = [variable.symbol for variable in variables]
    best.constant = best.constant * scale + centre
    for term in best.terms:
        term.constant *= scale
    expression = best.symbolic([(symbol - float(m)) / float(s) for symbol, m, s in zip(symbols, mean, spread)])
    return simplify(expression, symbols, raw, lambda values: float(np.mean((weight * (values - target) / scale) ** 2)))


@torch.no_grad()
def find_formula(source: Run | Inspection, effort: float = 1.0) -> Formula:
    """Search over the columns that the network uses, on training rows only. More `effort` allows longer formulas.

    A classifier's formula follows the network's logits. A regression's is fitted to the target itself,
    so that its constants come out exact where the data has a law.
    """
    inspection = Inspection(source) if isinstance(source, Run) else source
    schema, prepared, table = inspection.schema, inspection.data.prepared, inspection.data.table
    rows, scored = np.random.default_rng(0).permutation(prepared.split.train), prepared.split.test
    if not len(scored):  # a model that was refitted on all rows has seen these, but the formula will not have
        scored, rows = np.split(rows, [len(rows) // 5])
    rows = rows[: 4 * SEARCH_ROWS]
    if schema.classes:
        likely = inspection.predictor.predict(table.features.iloc[rows])
        targets = inspection.effect_scale(likely)
        weights = np.sqrt(likely * (1 - likely) + 0.01)[:, -targets.shape[1] :]  # errors matter most where it is unsure
        names = [f"logit({name})" for name in inspection.output_names]
    else:
        targets, weights, names = table.target[rows, None], np.ones((len(rows), 1)), [schema.target]
    variables, work = _variables(inspection), int(effort * WORK / len(names) ** 0.5)
    slack = LOGIT_SLACK if schema.classes else 0.0
    with np.errstate(all="ignore"), threadpool_limits(1):
        found = [
            _fit(variables, table.features.iloc[rows], t, w / w.mean(), work, slack)
            for t, w in zip(targets.T, weights.T)
        ]
    used = [variable for variable in variables if any(expression.has(variable.symbol) for expression in found)]
    formula = Formula(dict(zip(names, found)), used, {}, {})

    values = formula.evaluate(table.features.iloc[scored])
    formula.undefined_rows = int((~np.isfinite(values)).any(1).sum())
    answers = torch.tensor(np.where(np.isfinite(values), values, targets.mean(0)))
    if schema.classes:
        answers = (torch.cat([torch.zeros_like(answers), answers], 1) if len(names) == 1 else answers).softmax(1)
    truth = table.target[scored]
    formula.scores = metrics.score(answers.numpy(), truth)
    formula.network_scores = metrics.score(inspection.predictor.predict(table.features.iloc[scored]), truth)
    return formula
