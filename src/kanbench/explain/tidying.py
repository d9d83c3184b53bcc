"""Turns a formula that fits into the shortest that fits as well, one edit and refit at a time."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import count, islice
from typing import Any

import numpy as np
import sympy

from kanbench.explain.constants import Fit, Problem, constants_of, size, with_constants

SLACK = 1.02  # by which all edits together may raise the squared error on held-out rows
LAW = 0.01  # below this loss a formula may be a law, and a constant near pi is unlikely to be so by chance
NEAR = 0.01  # how close to such a constant a fitted one must lie
SMALL = 45  # a longer formula only grows when it is multiplied out
USUAL_DIGITS = 6
TRIES = 12  # edits that are refitted in vain before tidying ends
_FRACTIONS = sorted({sympy.Rational(above, below) for above in (1, 2, 3, 4) for below in (1, 2, 3, 4, 5, 6, 8)})
_FACTORS = map(sympy.sympify, ["1", "pi", "1/pi", "pi**2", "1/pi**2", "sqrt(2)", "1/sqrt(2*pi)"])
NAMED = {float(fraction * factor): fraction * factor for factor in _FACTORS for fraction in _FRACTIONS}


def power_law(problem: Problem, values: np.ndarray, symbols: list[Any]) -> Any:
    """The product of powers, in halves, of those symbols that are positive, that is most like these values."""
    symbols, rows = [symbol for symbol in symbols if symbol.is_positive], np.isfinite(np.log(np.abs(values)))
    logs = np.array([np.ones(len(values)), *(np.log(problem.values(symbol)) for symbol in symbols)])
    powers = np.linalg.lstsq(logs.T[rows], np.log(np.abs(values[rows])))[0][1:].clip(-6, 6)
    return sympy.Mul(*(symbol ** sympy.Rational(round(2 * power), 2) for symbol, power in zip(symbols, powers)))


def _simpler(problem: Problem, is_law: bool, node: Any) -> Iterator[Any]:
    """What might stand in for one part of a formula."""
    if node.is_Float:
        value = float(node)
        yield sympy.S.Zero
        if 0.7 < abs(value) < 100:
            yield sympy.Integer(round(value))
        near = [named for number, named in NAMED.items() if is_law and abs(abs(value) / number - 1) < NEAR]
        yield from (named if value > 0 else -named for named in near)
    if not node.free_symbols or not np.isfinite(values := problem.values(node)).all():
        return
    yield sympy.Float(values.mean())
    product = power_law(problem, values, sorted(node.free_symbols, key=str))
    inner = [part for part in node.args if part.free_symbols]
    for part in (product, *inner):
        own = problem.values(part)
        yield float(own @ values / (own @ own)) * part
    if isinstance(node, (sympy.sin, sympy.cos)):
        phase, rest = node.args[0].as_coeff_Add()
        yield node.func(rest + round(2 * float(phase) / math.pi) * sympy.pi / 2)


def _edited(node: Any, edit: Callable[[Any], Iterator[Any]]) -> Iterator[Any]:
    """The expression with each part in turn edited."""
    yield from edit(node)
    for place, part in enumerate(node.args):
        for new in _edited(part, edit):
            yield node.func(*node.args[:place], new, *node.args[place + 1 :])


def _monic(expression: Any) -> Any:
    """Moves each bracket's scale out of its product or logarithm, where it would be a constant too many."""

    def scale_of(bracket: Any) -> Any:
        terms = [term for term in sympy.Add.make_args(bracket) if not term.is_Number]
        return max((abs(term.as_coeff_Mul()[0]) for term in terms), default=1)

    def scaled(bracket: Any, scale: Any) -> Any:
        parts = (term.as_coeff_Mul() for term in sympy.Add.make_args(bracket))
        return sympy.Add(*((sympy.sign(own) if abs(own) == scale else own / scale) * rest for own, rest in parts))

    def product(node: Any) -> Any:
        factors = []
        for base, power in (factor.as_base_exp() for factor in sympy.Mul.make_args(node)):
            scale = scale_of(base) if base.is_Add else 1
            factors += [scale**power, scaled(base, scale) ** power] if scale != 1 else [base**power]
        return sympy.Mul(*factors)

    def logarithm(argument: Any) -> Any:
        return sympy.log(scale_of(argument)) + sympy.log(scaled(argument, scale_of(argument)))

    return expression.replace(sympy.log, logarithm).replace(lambda node: node.is_Mul, product)


def _rewritten(expression: Any) -> list[Any]:
    """The same function in other forms, in which other parts can be seen to be idle."""
    forms = [expression]
    if size(expression) < SMALL:
        forms += [sympy.expand(expression, power_exp=False, log=False), sympy.together(expression)]
    return [form for form in dict.fromkeys(map(_monic, forms)) if size(form) < 2 * SMALL or form == expression]


def _untried(edits: Iterator[Any], tried: set[Any]) -> Iterator[Any]:
    """Those that differ from all before them in more than their constants."""
    for edit in edits:
        shape = with_constants(edit, map(sympy.Symbol, map(str, count())))
        if shape not in tried:
            tried.add(shape)
            yield edit


def _shortened(problem: Problem, fit: Fit, is_sound: Callable[[Fit], bool], tried: set[Any]) -> Fit:
    """Takes the first edit that pays once it is refitted, of those that do least harm without, and starts again."""
    while True:
        is_law = fit.loss < LAW and len(constants_of(fit.expression)) <= 2
        edits = dict.fromkeys(_edited(fit.expression, partial(_simpler, problem, is_law)))
        shorter = [problem.judge(edit) for edit in edits if size(edit) < size(fit.expression)]
        ranked = (edit.expression for edit in sorted(shorter, key=lambda edit: edit.cost))
        for edit in islice(_untried(ranked, tried), TRIES):
            if (refit := problem.fit(edit)).cost < fit.cost and is_sound(refit):
                fit = refit
                break
        else:
            return fit


def _rounded(problem: Problem, fit: Fit, is_sound: Callable[[Fit], bool]) -> Fit:
    """With as few digits as will do. Many are a sign of constants that cancel, and count as length."""
    values = constants_of(fit.expression)
    for digits in range(3, 16):
        constants = (sympy.Float(f"{value:.{digits}g}", 15) for value in values)
        rounded = problem.judge(with_constants(fit.expression, constants))
        if rounded.cost < fit.cost + problem.price and is_sound(rounded):
            fit = rounded
            break
    return replace(fit, cost=fit.cost + problem.price * len(values) * max(0, digits - USUAL_DIGITS) ** 2)


def tidied(problem: Problem, found: Fit) -> Fit:
    def is_sound(fit: Fit) -> bool:
        return fit.held_out_loss <= SLACK * found.held_out_loss and not problem.oscillates(fit.expression)

    best, before, tried = found, None, set[Any]()
    while best is not before:
        before = best
        for form in _rewritten(best.expression):
            fit = _shortened(problem, problem.judge(form), is_sound, tried)
            if fit.cost < best.cost - 1e-6 and is_sound(fit):
                best = fit
    if size(best.expression) < SMALL and not constants_of(best.expression):
        forms = (problem.judge(form(best.expression)) for form in (sympy.factor_terms, sympy.factor))
        best = min([best, *filter(is_sound, forms)], key=lambda fit: round(fit.cost, 6))
    return _rounded(problem, best, is_sound)
