"""Fits the constants of a SymPy expression to rows, and says how good and how long the result is."""

import math
import operator
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import sympy
import torch
from scipy.optimize import leastsq
from torch import Tensor

FITTING_ROWS = 1_000  # at most, and at most half. The others are held out.
EXACT = 1e-12  # a loss that leaves nothing to find
WILD = 1e6  # stands in for an error where the expression is undefined
PRICE = 0.004  # the share of the loss that a symbol must save to earn its place
PRECISE = 0.03  # a typical error, as a share of the value
SURE = 5.0  # logits beyond this all mean the same
LOGIT_SLACK = 0.03  # squared error in a logit that is not worth a longer formula
SWING = 0.1  # of a standard deviation: how far a formula may stray between two neighbouring values


class tanh(sympy.tanh):
    """Whenever SymPy's own is built, it tries to prove its argument zero, which takes a third of a long search."""

    @classmethod
    def eval(cls, argument: Any) -> Any:
        return super().eval(argument) if argument.is_number or argument.could_extract_minus_sign() else None


OPERATIONS: dict[Any, Any] = {
    sympy.Add: lambda *terms: reduce(operator.add, terms),
    sympy.Mul: lambda *factors: reduce(operator.mul, factors),
    sympy.Pow: torch.pow,
    sympy.Abs: torch.abs,
    tanh: torch.tanh,
    **{getattr(sympy, name): getattr(torch, name) for name in ("exp", "log", "sin", "cos", "tanh")},
}


def constants_of(expression: Any) -> list[float]:
    """Its floats, which a fit may move. Exact numbers, such as 1/2 and pi, stay."""
    return [float(node) for node in sympy.preorder_traversal(expression) if node.is_Float]


def with_constants(node: Any, constants: Iterator[Any]) -> Any:
    if node.is_Float:
        return next(constants)
    return node.func(*(with_constants(part, constants) for part in node.args)) if node.args else node


def size(node: Any) -> float:
    """How much there is to read. An arbitrary constant counts for more than an exact one, and a sign for nothing."""
    if node.is_Float:
        return 2.5
    if node.is_Rational:
        return 0 if node == -1 else 1 if 1 in (abs(node.p), node.q) else 1.5
    if not node.args:
        return 1
    if node.is_Mul and node.has(sympy.pi) and node.as_coeff_Mul()[0].is_Rational:  # 1/(4*pi) is one constant
        constant, rest = node.as_independent(*node.free_symbols)
        if constant.has(sympy.pi):
            return 2 + (rest != 1) * (1 + size(rest))
    return sum(map(size, node.args)) + (2 if node.is_Function else 0 if node.is_Pow else len(node.args) - 1)


def compute(node: Any, inputs: dict[Any, Tensor], constants: Iterator[Tensor] | None = None) -> Tensor:
    """In torch, so that a fit has exact slopes. What is not real, or not known here, is undefined."""
    if node.is_Symbol:
        return inputs[node]
    if node.is_Float and constants is not None:
        return next(constants)
    if node.func in OPERATIONS:
        return OPERATIONS[node.func](*(compute(part, inputs, constants) for part in node.args))
    is_real = node.is_Float or (node.is_Atom and node.is_real)  # SymPy is slow to deduce it for each new float
    return torch.scalar_tensor(float(node) if is_real else math.nan, dtype=torch.float64)


@dataclass
class Fit:
    expression: Any
    loss: float  # on all rows
    held_out_loss: float  # on those that did not set its constants
    cost: float  # of its errors and its length together


class Problem:
    """Weighted least squares, on rows in random order. A loss of 1 is about that of a constant."""

    def __init__(
        self, inputs: dict[Any, np.ndarray], target: np.ndarray, weight: np.ndarray, logits: bool = False
    ) -> None:
        self.inputs = {symbol: torch.tensor(values) for symbol, values in inputs.items()}
        self.limit = SURE if logits else math.inf
        self.target = target.clip(-self.limit, self.limit)
        spread = self.target.std() or 1
        self.weight = weight / np.exp(np.log(weight).mean()) / spread  # scaled so that losses compare as likelihoods
        self.floor = logits * LOGIT_SLACK / spread**2 + EXACT
        self.fitting = min(FITTING_ROWS, (len(target) + 1) // 2)
        self.price = max(PRICE, math.log(len(target)) / len(target))  # few rows allow more flukes, as in the BIC

    def in_proportion(self, fit: Fit) -> Problem | None:
        """The same, for errors that grow with the value, as an instrument's do. None unless this fit is precise."""
        sizes = np.hypot(self.target, np.median(abs(self.target)) / 10)
        if self.floor > EXACT or not np.median(abs(self.values(fit.expression) - self.target) / sizes) < PRECISE:
            return None
        return Problem({symbol: values.numpy() for symbol, values in self.inputs.items()}, self.target, 1 / sizes)

    def sample(self, generator: np.random.Generator) -> np.ndarray:
        """The fitting rows in a new order, in which those that weigh more tend to come first."""
        shares = self.weight[: self.fitting] ** 2
        return generator.choice(self.fitting, self.fitting, replace=False, p=shares / shares.sum())

    def values(self, node: Any, changed: dict[Any, Tensor] | None = None) -> np.ndarray:
        return compute(node, self.inputs | (changed or {})).numpy() + np.zeros(len(self.target))

    def judge(self, expression: Any) -> Fit:
        errors = self.weight * (self.values(expression).clip(-self.limit, self.limit) - self.target)
        squares = np.nan_to_num(errors**2, nan=np.inf, posinf=np.inf)
        loss, held_out_loss = squares.mean() + self.floor, squares[self.fitting :].mean() + self.floor
        return Fit(expression, loss, held_out_loss, math.log(loss) + self.price * size(expression))

    def fit(self, expression: Any, steps: int = 12) -> Fit:
        start = constants_of(expression)
        if not 0 < len(start) <= self.fitting:
            return self.judge(expression)
        inputs = {symbol: values[: self.fitting] for symbol, values in self.inputs.items()}
        target, weight = self.target[: self.fitting], self.weight[: self.fitting]

        def errors(constants: np.ndarray) -> np.ndarray:
            values = compute(expression, inputs, iter(torch.tensor(constants))).clamp(-self.limit, self.limit).numpy()
            return np.nan_to_num(weight * (values - target), nan=WILD).clip(-WILD, WILD)

        @torch.enable_grad()
        def slopes(constants: np.ndarray) -> np.ndarray:
            # Each row has its own copy of the constants, so that one backward pass gives the whole Jacobian.
            copies = torch.tensor(constants)[:, None].repeat(1, self.fitting).requires_grad_()
            values = compute(expression, inputs, iter(copies)).clamp(-self.limit, self.limit)
            return torch.autograd.grad(values.sum(), copies)[0].nan_to_num(0, 0, 0).numpy() * weight

        if not np.isfinite(self.values(expression)).any():
            return self.judge(expression)
        best = leastsq(errors, start, Dfun=slopes, col_deriv=True, ftol=1e-5, maxfev=steps, full_output=True)[0]
        return self.judge(with_constants(expression, map(sympy.Float, np.nan_to_num(best))))

    def oscillates(self, expression: Any) -> bool:
        """Whether it has a pole among the rows, or it or a wave in it swings between a column's neighbouring values."""
        divisors = (self.values(power.base) for power in expression.atoms(sympy.Pow) if power.exp.is_negative)
        if any(divisor.min() < 0 < divisor.max() for divisor in divisors):
            return True
        between = torch.from_numpy(np.random.default_rng(0).uniform(size=len(self.target)))
        for node in (expression, *expression.atoms(sympy.sin, sympy.cos)):
            here = self.values(node)
            for symbol in node.free_symbols:
                own, levels = self.inputs[symbol], self.inputs[symbol].unique()
                following = levels[(torch.searchsorted(levels, own) + 1).clamp(max=len(levels) - 1)]
                there, midway = (self.values(node, {symbol: x}) for x in (following, own.lerp(following, between)))
                stray = midway - midway.clip(np.fmin(here, there), np.fmax(here, there))
                if not np.sqrt(np.mean(stray[np.isfinite(there)] ** 2)) <= SWING * here.std():
                    return True
        return False
