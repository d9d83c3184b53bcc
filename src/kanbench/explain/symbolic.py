"""Reads a formula off a small KAN, by snapping each of its edges to a function from a library."""

import math
from dataclasses import dataclass, field
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import sympy
import torch
from scipy.optimize import least_squares

from kanbench import UserError
from kanbench.explain import formula as formulas
from kanbench.explain.constants import Fit, Problem, size
from kanbench.explain.inspection import Inspection
from kanbench.explain.tidying import tidied
from kanbench.explain.variables import Variable, all_variables
from kanbench.nn.edges import EdgeLayer, trace
from kanbench.training.saved import Run
from kanbench.training.threads import using_threads

X = sympy.Symbol("x")
LIBRARY = (X, X**2, X**3, 1 / X, sympy.sqrt(X), *(f(X) for f in (sympy.exp, sympy.log, sympy.sin, sympy.tanh, abs)))
LIBRARY += (sympy.exp(-(X**2)),)
EDGE_ROWS = 300
CANDIDATES = 4  # of an edge's best functions, each of which is then tried in the whole formula
IDLE = 1e-5  # an edge with a smaller share of its node's variance is a constant
MOST_EDGES = 20
LEAST_EDGE_R2 = 0.9
LEAST_FIDELITY = 0.9
# Where the search for `a` and `b` in `c * f(a * x + b) + d` starts, for a standardised x.
_STARTS = np.array(list(product(np.outer([1, -1], np.geomspace(0.1, 8, 24)).ravel(), np.linspace(-6, 6, 37))))


class Candidate(NamedTuple):
    function: Any  # from the library
    expression: Any  # in X, with its constants
    r2: float


@dataclass
class Edge:
    layer: int
    source: Any  # a `Variable` in the first layer, and after that a node's number
    node: int
    candidates: list[Candidate]  # the one in use comes first


@dataclass
class Snapped(formulas.Formula):
    """`expression` is SymPy, in the columns' names. `edges` has a row for each edge, with its function and R²."""

    edges: pd.DataFrame = field(default_factory=pd.DataFrame)
    tangled: str | None = None  # why the formula means little, or why there is none

    @property
    def expression(self) -> Any:
        return next(iter(self.expressions.values()), None)

    def __str__(self) -> str:
        if self.expression is None:
            return str(self.tangled)
        name = "rmse" if "rmse" in self.scores else "accuracy"
        scores = f"Held-out {name}: formula {self.scores[name]:.4g}, network {self.network_scores[name]:.4g}"
        return "\n".join(filter(None, [self.tangled, self.text, scores, self.edges.to_string(index=False)]))


def _fit_function(function: Any, x: np.ndarray, y: np.ndarray) -> Candidate:
    """The least-squares `c * f(a * x + b) + d`. Given `a` and `b`, the others follow directly."""
    f, mean, scale = sympy.lambdify(X, function), x.mean(), x.std()
    z, centred = (x - mean) / scale, y - y.mean()

    def slopes_and_errors(ab: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values = f(ab[:, :1] * z + ab[:, 1:])
        values = values - values.mean(1, keepdims=True)
        slopes = values @ centred / np.square(values).sum(1)
        return slopes, np.nan_to_num((slopes[:, None] * values - centred) / y.std(), nan=9, posinf=9, neginf=9)

    ab = np.array([1.0, 0.0])
    if function != X:
        start = _STARTS[np.square(slopes_and_errors(_STARTS)[1]).sum(1).argmin()]
        ab = least_squares(lambda ab: slopes_and_errors(ab[None])[1][0], start, max_nfev=30).x
    (c,), (errors,) = slopes_and_errors(ab[None])
    d = y.mean() - c * f(ab[0] * z + ab[1]).mean()
    inner = float(ab[0] / scale) * X + float(ab[1] - ab[0] * mean / scale)
    return Candidate(function, float(c) * function.subs(X, inner) + float(d), float(1 - np.square(errors).mean()))


def _candidates(x: np.ndarray, y: np.ndarray) -> list[Candidate]:
    """The best first. A longer function must fit clearly better."""
    library = LIBRARY if len(np.unique(x)) > 3 else LIBRARY[:1]
    fits = [_fit_function(function, x[:EDGE_ROWS], y[:EDGE_ROWS]) for function in library]
    return sorted(fits, key=lambda fit: math.log(max(1 - fit.r2, 1e-7)) + 0.2 * size(fit.function))[:CANDIDATES]


@torch.no_grad()
def _curves(inspection: Inspection, variables: list[Variable]) -> tuple[list[tuple[Any, ...]], list[np.ndarray]]:
    """Each edge that matters, with its inputs and values on training rows; and each node's constant part.

    A first-layer edge is a function of a raw column, through whatever encoding that has.
    """
    rows = inspection.features.iloc[:EDGE_ROWS]
    curves: list[tuple[Any, ...]] = []
    constants: list[np.ndarray] = []
    needed = None  # the nodes that the later layers use
    for depth, (layer, x) in reversed(list(enumerate(trace(inspection.kan, inspection.encode(rows))))):
        values, nodes = layer.edges(x).double().numpy(), layer(x).double().numpy()
        parts: list[tuple[Any, np.ndarray, np.ndarray]] = []
        if depth:
            parts = [(at, x[:, at].double().numpy(), values[..., at]) for at in range(layer.in_features)]
        features = inspection.input_features[inspection.kan.select(torch.arange(inspection.inputs.shape[1])).numpy()]
        for variable in () if depth else variables:
            raw, summed = variable.values(rows), values[..., features == variable.feature].sum(-1)
            if variable.category is not None and np.ptp(raw):  # its level's effect, beside the commonest level's
                others = [other.values(rows) for other in variables if other.feature == variable.feature]
                summed = np.outer(raw, summed[raw == 1].mean(0) - summed[sum(others) == 0].mean(0))
            parts.append((variable, raw, summed))
        kept = [
            (depth, source, node, raw, summed[:, node])
            for source, raw, summed in parts
            for node in (range(layer.out_features) if needed is None else sorted(needed))
            if np.ptp(raw) and summed[:, node].var() > IDLE * nodes[:, node].var() > 0
        ]
        constant = nodes.mean(0)
        for _, _, node, _, y in kept:
            constant[node] -= y.mean()
        curves, needed = kept + curves, {source for _, source, *_ in kept} if depth else None
        constants.insert(0, constant)
    return curves, constants


def _composed(edges: list[Edge], constants: list[np.ndarray], symbols: dict[str, Any]) -> list[Any]:
    """The last layer's nodes."""
    nodes: list[Any] = []
    for depth, constant in enumerate(constants):
        sums = [sympy.Float(value) for value in constant]
        for edge in (edge for edge in edges if edge.layer == depth):
            argument = nodes[edge.source] if depth else symbols[edge.source.symbol.name]
            sums[edge.node] += edge.candidates[0].expression.subs(X, argument)
        nodes = sums
    return nodes


def _best_fit(problem: Problem, edges: list[Edge], constants: list[np.ndarray], target_scaling: Any) -> Fit:
    """An edge alone cannot tell a parabola from the crest of a wave, so its runners-up are tried in the whole."""
    symbols = {symbol.name: symbol for symbol in problem.inputs}

    def refitted() -> Fit:
        outputs = _composed(edges, constants, symbols)
        mean, scale = target_scaling
        return problem.fit(outputs[1] - outputs[0] if len(outputs) == 2 else mean + scale * outputs[0], steps=40)

    best = refitted()
    for edge in edges:
        chosen = edge.candidates
        for other in chosen[1:]:
            before, edge.candidates = edge.candidates, [other, *(each for each in chosen if each is not other)]
            if (fit := refitted()).cost < best.cost:
                best = fit
            else:
                edge.candidates = before
    return best


def _too_tangled(why: str) -> str:
    return f"This network is too tangled to read a formula off: {why}."


@using_threads(1)
def snap(source: Run | Inspection) -> Snapped:
    """Fit each edge that pruning has left, compose them, refit the constants on training rows, and tidy the result.

    It is for a regression, or for the log-odds of two classes.
    """
    inspection = Inspection(source) if isinstance(source, Run) else source
    if inspection.network is None or inspection.schema.outputs > 2:
        raise UserError("snap needs a KAN, on a regression or two classes. find_formula takes any model.")
    is_plain = all(isinstance(layer, EdgeLayer) for layer in inspection.kan.layers)
    if inspection.members or inspection.mixes_columns or not is_plain:
        why = "it is a bag, or has parts besides edges. Train one plain KAN, or use find_formula"
        return Snapped({}, [], tangled=_too_tangled(why))
    variables = all_variables(inspection)
    curves, constants = _curves(inspection, variables)
    if len(curves) > MOST_EDGES:
        return Snapped({}, [], tangled=_too_tangled(f"it has {len(curves)} edges. Prune it to {MOST_EDGES} or fewer"))

    rows, scored = formulas.fitting_and_scoring_rows(inspection)
    ((problem, _),) = formulas.problems_of(inspection, variables, rows)
    scaler = inspection.encoder.target
    with np.errstate(all="ignore"):
        edges = [Edge(depth, source, node, _candidates(x, y)) for depth, source, node, x, y in curves]
        expression = tidied(problem, _best_fit(problem, edges, constants, (float(scaler.mean), float(scaler.scale))))
    formula = formulas.scored_formula(inspection, [expression.expression], variables, [problem], scored)

    table = pd.DataFrame(map(_row, edges), columns=["layer", "from", "to", "function", "r2"])
    tangled = None
    if (table.r2 < LEAST_EDGE_R2).any():
        tangled = _too_tangled(f"no function in the library follows one edge, whose R² is {table.r2.min():.2f}")
    elif not (formula.fidelity or 0) >= LEAST_FIDELITY:
        tangled = _too_tangled("the formula does not follow the network")
    return Snapped(**vars(formula), edges=table, tangled=tangled)


def _row(edge: Edge) -> tuple[Any, ...]:
    source = f"node {edge.source + 1}" if edge.layer else edge.source.symbol.name
    return edge.layer + 1, source, f"node {edge.node + 1}", str(edge.candidates[0].function), edge.candidates[0].r2
