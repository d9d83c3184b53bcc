"""Searches for a formula with Operon, in short rounds that each look at the target in another way."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import sympy

from kanbench import UserError
from kanbench.explain.constants import EXACT, Fit, Problem, constants_of, size, tanh
from kanbench.explain.tidying import LAW, power_law, tidied

# These settings were chosen on the development laws in benchmarks/laws.py.
ALGEBRA = "add,mul,div,square,sqrt,constant,variable"
FUNCTIONS = ALGEBRA + ",exp,log,sin,cos,tanh"
SETTINGS = {
    "objectives": ["r2", "length"],
    "max_length": 26,
    "initialization_max_length": 18,
    "population_size": 300,
    "tournament_size": 3,
    "mutation_probability": 0.5,
    "optimizer_iterations": 8,
    "epsilon": 1e-6,
    "max_evaluations": 220_000,  # about a second. A count, not a time, so that a seed always gives the same formula.
}
FEW_ROWS, MANY_ROWS = 100, 300  # that a round sees, when a formula already fits closely and when none does
CLOSE = 0.05  # the loss that counts as close
EARLIEST_END = 7  # the round after which a close fit with exact constants ends the search
SHRINKS = 0.8  # the most of a formula that tidying is expected to remove
LONG = 80  # a formula of this size is not built upon


class View(NamedTuple):
    """Operon fits this power of the target, with these operations. The power 0 stands for the logarithm."""

    power: int
    operations: str


VIEWS = [
    *(View(1, FUNCTIONS), View(1, ALGEBRA), View(-1, ALGEBRA), View(1, FUNCTIONS), View(2, ALGEBRA), View(0, ALGEBRA)),
    *(View(-2, ALGEBRA), View(1, FUNCTIONS), View(2, FUNCTIONS), View(-1, FUNCTIONS), View(1, ALGEBRA)),
]


def operon() -> Any:
    try:
        from pyoperon.sklearn import SymbolicRegressor
    except ImportError as error:
        raise UserError(
            "formulas need Operon, which is missing: pip install pyoperon. It is built for Linux on x86-64, macOS 14 "
            "or later on Apple silicon, and Windows on x86-64. The rest of explain works without it."
        ) from error
    return SymbolicRegressor


def _front(inputs: dict[Any, np.ndarray], target: np.ndarray, view: View, seed: int) -> list[Any]:
    """Operon's best formula of each length, of those that come near its best of all."""
    table = np.array([*inputs.values(), target**view.power if view.power else np.log(target)]).T
    table = table[np.isfinite(table).all(1)]
    if len(table) < 2:
        return []
    scales = np.abs(table).mean(0).clip(min=1e-300)  # not centred, which would hide products
    table /= scales
    found = operon()(view.operations, random_state=seed, **SETTINGS).fit(table[:, :-1], table[:, -1])
    names = {f"X{number}": own / float(scale) for number, (own, scale) in enumerate(zip(inputs, scales), 1)}
    names["tanh"] = tanh
    entries = [entry for entry in found.pareto_front_ if entry["variables"]]
    lowest = min((entry["mean_squared_error"] for entry in entries), default=0)
    trees = {entry["length"]: entry["tree"] for entry in entries if entry["mean_squared_error"] <= 3 * lowest + 1e-6}
    front = (float(scales[-1]) * sympy.sympify(found.get_model_string(tree, 12), names) for tree in trees.values())
    return [own ** sympy.Rational(1, view.power) if view.power else sympy.exp(own) for own in front]


def _separable(problem: Problem, expression: Any) -> Any:
    """The product of the symbols' powers to which the expression is in proportion, or nearly."""
    factor, values = sympy.S.One, problem.values(expression)
    for symbol in problem.inputs:
        powers = np.log(problem.values(expression, {symbol: 1.1 * problem.inputs[symbol]}) / values) / np.log(1.1)
        power = np.round(2 * np.median(powers)) / 2
        if symbol.is_positive and np.median(abs(powers - power)) < 0.03:
            factor *= symbol ** sympy.Rational(power)
    return factor


def _products(expression: Any) -> list[Any]:
    """The products of powers of several symbols in it, such as v/c, and the first one's square."""

    def is_power(factor: Any) -> bool:
        base, power = factor.as_base_exp()
        return base.is_Symbol and power.is_Rational

    products = {sympy.Mul(*filter(is_power, node.args)) for node in expression.atoms(sympy.Mul)}
    found = sorted((product for product in products if len(product.free_symbols) > 1), key=str)[:3]
    return [*found, *(product**2 for product in found[:1])]


def _frame(problem: Problem, best: Fit, number: int) -> tuple[Any, Any, list[Any]]:
    """What the best formula so far suggests. A round looks for `offset + factor * f(inputs)`."""
    symbols, zero, one = list(problem.inputs), sympy.S.Zero, sympy.S.One
    if number == 0:
        return zero, power_law(problem, problem.target, symbols), symbols
    if best.loss > CLOSE:  # no law is in sight: start afresh, or else add to the formula or build on it
        if number < 3 or size(best.expression) > LONG:
            return zero, one, symbols
        return (best.expression, one, symbols) if number % 3 else (zero, one, [*symbols, best.expression])
    factor = _separable(problem, best.expression)
    symbols = [symbol for symbol in symbols if not factor.has(symbol)] or symbols
    if number % 3 == 2:
        return zero, factor, symbols
    used = [symbol for symbol in symbols if best.expression.has(symbol) or best.loss > LAW] or symbols
    products = (product for product in _products(best.expression / factor) if product.free_symbols <= set(used))
    return zero, factor, [*used, *products]


def _refitted(problem: Problem, front: list[Any]) -> Iterator[tuple[Problem, Fit]]:
    for fit in sorted(map(problem.judge, front), key=lambda fit: fit.cost)[:3]:
        fit = problem.fit(fit.expression, 30)
        if np.isfinite(fit.cost) and not problem.oscillates(fit.expression):
            yield problem, fit
            if relative := problem.in_proportion(fit):
                yield relative, relative.fit(fit.expression, 30)


def _round(problem: Problem, best: Fit, number: int, smooth: np.ndarray, generator: np.random.Generator) -> list[Any]:
    offset, factor, inputs = _frame(problem, best, number)
    is_close = best.loss < CLOSE or number == 0
    target = problem.target if is_close or number % 2 else smooth
    rest = (target - problem.values(offset).clip(-problem.limit, problem.limit)) / problem.values(factor)
    view, rows = VIEWS[number % len(VIEWS)], problem.sample(generator)
    small = np.quantile(rest, 0.15)  # nearer zero, a power or a logarithm would magnify the noise
    if view.power != 1 and small > 0:
        rows = rows[rest[rows] >= small]
    elif view.power != 1:
        view = VIEWS[0]
    rows = rows[: FEW_ROWS if is_close else MANY_ROWS]
    columns = {own: problem.values(own)[rows] for own in inputs}
    return [offset + factor * own for own in _front(columns, rest[rows], view, int(generator.integers(2**31)))]


def search(problem: Problem, smooth: np.ndarray, rounds: int, seed: int) -> Iterator[Any]:
    """A straight line, and then the best formula after each round.

    `smooth` is the target without its noise, as far as a model knows it.
    """
    generator = np.random.default_rng(seed)
    terms = [sympy.S.One, *problem.inputs]
    slopes = np.linalg.lstsq(np.array([*map(problem.values, terms)]).T, problem.target)[0]
    line = sympy.Add(*(sympy.Float(slope) * term for slope, term in zip(slopes, terms)))
    best = tidied(problem, problem.fit(line))
    yield best.expression
    for number in range(rounds if problem.inputs else 0):
        if best.loss < (LAW if number > EARLIEST_END else 100 * EXACT) and not constants_of(best.expression):
            return
        front = _round(problem, best, number, smooth, generator)
        own, fit = min(_refitted(problem, front), key=lambda pair: pair[1].cost, default=(problem, best))
        if fit.cost - SHRINKS * own.price * size(fit.expression) * (1 if fit.loss < CLOSE else 0.3) < best.cost:
            best = min(best, tidied(own, fit), key=lambda fit: round(fit.cost, 9))
        yield best.expression.replace(tanh, sympy.tanh)
