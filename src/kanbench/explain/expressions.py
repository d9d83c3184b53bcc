"""Formulas shaped like a KAN, as sums of functions of sums, with their constants fitted by least squares."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import sympy

Array = np.ndarray


class Function(NamedTuple):
    value: Callable[[Array], Array]
    slope: Callable[[Array, Array], Any]  # given the argument and the value
    symbolic: Callable[[Any], Any]


FUNCTIONS = {
    "same": Function(lambda u: u, lambda u, v: 1.0, lambda u: u),
    "square": Function(np.square, lambda u, v: 2 * u, lambda u: u**2),
    "cube": Function(lambda u: u * u * u, lambda u, v: 3 * u * u, lambda u: u**3),
    "sin": Function(np.sin, lambda u, v: np.cos(u), sympy.sin),
    "exp": Function(np.exp, lambda u, v: v, sympy.exp),
    "tanh": Function(np.tanh, lambda u, v: 1 - v * v, sympy.tanh),
    "bell": Function(lambda u: np.exp(-u * u), lambda u, v: -2 * u * v, lambda u: sympy.exp(-(u**2))),
    "abs": Function(np.abs, lambda u, v: np.sign(u), sympy.Abs),
    "log": Function(np.log, lambda u, v: 1 / u, sympy.log),
    "sqrt": Function(np.sqrt, lambda u, v: 0.5 / v, sympy.sqrt),
    "inverse": Function(lambda u: np.where(u > 0, 1 / u, np.nan), lambda u, v: -v * v, lambda u: 1 / u),
}


@dataclass(eq=False)
class Call:
    function: str
    argument: "Sum"


@dataclass(eq=False)
class Term:
    constant: float  # multiplies the factors
    factors: list[Call | int]  # an int is a variable


@dataclass(eq=False)
class Sum:
    constant: float  # is added to the terms
    terms: list[Term] = field(default_factory=list)

    def parts(self) -> Iterator["Sum | Term"]:
        """Everything that holds a constant, in the order of the Jacobian's rows."""
        yield self
        for term in self.terms:
            yield term
            for factor in term.factors:
                if isinstance(factor, Call):
                    yield from factor.argument.parts()

    def copy(self) -> "Sum":
        def factor(f: Call | int) -> Call | int:
            return Call(f.function, f.argument.copy()) if isinstance(f, Call) else f

        return Sum(self.constant, [Term(term.constant, [*map(factor, term.factors)]) for term in self.terms])

    def shape(self) -> str:
        """Equal for formulas that differ only in their constants."""

        def factor(f: Call | int) -> str:
            return f"{f.function}({f.argument.shape()})" if isinstance(f, Call) else str(f)

        return "+".join(sorted("*".join(sorted(map(factor, term.factors))) for term in self.terms))

    def symbolic(self, variables: list[Any]) -> Any:
        def factor(f: Call | int) -> Any:
            return (
                FUNCTIONS[f.function].symbolic(f.argument.symbolic(variables)) if isinstance(f, Call) else variables[f]
            )

        return sympy.Add(
            float(self.constant), *(sympy.Mul(float(t.constant), *map(factor, t.factors)) for t in self.terms)
        )


def evaluate(formula: Sum, z: Array, seen: dict[Any, Array] | None = None) -> Array:
    """At `z[variables, rows]`. `seen` collects the values of the sums and calls."""
    seen = {} if seen is None else seen
    total = np.full(z.shape[1], formula.constant)
    for term in formula.terms:
        product: Any = term.constant
        for factor in term.factors:
            if isinstance(factor, Call):
                seen[factor] = FUNCTIONS[factor.function].value(evaluate(factor.argument, z, seen))
            product = product * (seen[factor] if isinstance(factor, Call) else z[factor])
        total += product
    seen[formula] = total
    return total


def _slopes(formula: Sum, z: Array, seen: dict[Any, Array], upstream: Array) -> Iterator[Array]:
    yield upstream
    for term in formula.terms:
        values = [seen[factor] if isinstance(factor, Call) else z[factor] for factor in term.factors]
        yield _product(upstream, values)
        for place, factor in enumerate(term.factors):
            if isinstance(factor, Call):
                slope = FUNCTIONS[factor.function].slope(seen[factor.argument], values[place])
                inner = _product(upstream * (term.constant * slope), values[:place] + values[place + 1 :])
                yield from _slopes(factor.argument, z, seen, inner)


def _product(first: Array, others: list[Array]) -> Array:
    for other in others:
        first = first * other
    return first


@dataclass
class Problem:
    """Weighted least squares, which counts its own work so that a search can stop at the same place every time."""

    z: Array
    target: Array
    weight: Array  # multiplies each residual
    work: int = 0

    def residual(self, formula: Sum, seen: dict[Any, Array] | None = None) -> Array:
        return self.weight * (self.target - evaluate(formula, self.z, seen))

    def loss(self, formula: Sum) -> float:
        return float(np.nan_to_num(np.mean(self.residual(formula) ** 2), nan=np.inf, posinf=np.inf))

    def linearise(self, formula: Sum) -> tuple[Array, Array]:
        """The residual, and the Jacobian as `[constants, rows]`."""
        seen: dict[Any, Array] = {}
        residual = self.residual(formula, seen)
        jacobian = np.array(list(_slopes(formula, self.z, seen, self.weight)))
        self.work += len(jacobian) + 5
        return residual, np.nan_to_num(jacobian, copy=False, posinf=0, neginf=0)

    def fit(self, formula: Sum, steps: int) -> float:
        """Levenberg-Marquardt, in place. SciPy's needs more rows than constants and cannot step back from a NaN."""
        parts, damping, loss = list(formula.parts()), 1e-4, self.loss(formula)
        for _ in range(steps if np.isfinite(loss) else 0):
            residual, jacobian = self.linearise(formula)
            gram, pull, start = jacobian @ jacobian.T, jacobian @ residual, [part.constant for part in parts]
            scale = np.diag(gram.diagonal() + 1e-9 * gram.diagonal().mean())
            while damping < 1e5:
                for part, value in zip(parts, start + np.linalg.solve(gram + damping * scale, pull)):
                    part.constant = value
                if (trial := self.loss(formula)) < loss:
                    break
                damping *= 8
            else:
                for part, value in zip(parts, start):
                    part.constant = value
                break
            settled, loss, damping = trial > loss * (1 - 3e-4), trial, max(damping / 8, 1e-12)
            if settled or loss < 1e-20:
                break
        return loss
