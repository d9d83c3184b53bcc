"""Shortens a fitted SymPy expression as far as its error allows."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import sympy

SLACK = 1.02  # rounding may raise the squared error by this factor
NEGLIGIBLE = 1e-9


def _simpler(value: float) -> Iterator[Any]:
    """Stand-ins for a constant, the simplest first."""
    yield sympy.Integer(0)
    if abs(value) < 1e4:
        yield sympy.Integer(round(value))
    halves = round(2 * value / math.pi)
    if abs(value - halves * math.pi / 2) < 0.01 and abs(halves) <= 200:
        yield halves * sympy.pi / 2
    yield from (sympy.Float(f"{value:.{digits}g}", 15) for digits in (2, 3, 4, 5, 6, 8, 11, 15))


def _round(expression: Any, symbols: list[Any], values: np.ndarray, loss: Callable[[Any], float], limit: float) -> Any:
    floats = sorted(expression.atoms(sympy.Float), key=abs)
    slots = [sympy.Dummy() for _ in floats]
    compute = sympy.lambdify([symbols, slots], expression.xreplace(dict(zip(floats, slots))))
    constants, chosen = [np.float64(value) for value in floats], {}
    start = loss(compute(values, constants))
    for place, value in enumerate(floats):
        # The slack is released bit by bit, or the first constants would use it all.
        allowed = start + max(limit - start, 0) * (place + 1) / len(floats)
        for option in _simpler(float(value)):
            constants[place], chosen[value] = np.float64(option), option
            if loss(compute(values, constants)) <= allowed:
                break
    return expression.xreplace(chosen)


def _leading(bracket: Any) -> Any:
    terms = [term for term in sympy.Add.make_args(bracket) if not term.is_Number]
    return max((term.as_coeff_Mul()[0] for term in terms), key=abs, default=1)


def _monic(expression: Any) -> Any:
    """Move each bracket's scale out of its product or logarithm."""

    def pulled(factor: Any) -> list[Any]:
        base, power = factor.as_base_exp()
        if not (base.is_Add and power.is_Number):
            return [factor]
        scale = _leading(base)
        scale = scale if power.is_Integer else abs(scale)
        return [scale**power, sympy.Add(*(term / scale for term in base.args)) ** power]

    def product(node: Any) -> Any:
        return sympy.Mul(*(part for factor in sympy.Mul.make_args(node) for part in pulled(factor)))

    def logarithm(argument: Any) -> Any:
        scale = abs(_leading(argument))
        return sympy.log(scale) + sympy.log(argument / scale)

    return expression.replace(sympy.log, logarithm).replace(lambda node: node.is_Mul, product)


def _expanded(expression: Any) -> Any:
    return sympy.expand(expression, power_exp=False, power_base=False, log=False)


def simplify(expression: Any, symbols: list[Any], values: np.ndarray, loss: Callable[[Any], float]) -> Any:
    """`loss` scores the expression's values at `values[symbols, rows]`, relative to the target's variance."""
    limit = loss(sympy.lambdify([symbols], expression)(values)) * SLACK + NEGLIGIBLE
    forms = [expression]
    if sympy.count_ops(expression) < 60:  # a long formula only grows when it is multiplied out
        forms += [_monic(expression), _expanded(expression)]
    for _ in range(2):  # dropping one constant lets others merge
        forms = [_round(form, symbols, values, loss, limit) for form in forms]
    return min(forms, key=lambda form: (sympy.count_ops(form), len(str(form))))
