"""Grows a formula one function at a time, keeping a few of the best at each step."""

from collections.abc import Iterator
from itertools import combinations
from typing import Any

import numpy as np

from kanbench.explain.expressions import FUNCTIONS, Array, Call, Problem, Sum, Term, evaluate

EXACT = 1e-10  # a loss, on a target of unit variance, that leaves nothing to find
BEAM, BEAM_STEPS = 3, 6  # small formulas are cheap, and their first steps the easiest to get wrong
SCREENING_ROWS = 1_000
DEEPEST = 2


def _starts(values: Array) -> Iterator[tuple[str, float, float]]:
    """(function, slope, offset) to try on standardised values."""
    yield from (("square", 1.0, 0.0), ("cube", 1.0, 0.0))
    for slope in np.arange(0.6, 8, 0.6):
        yield from (("sin", slope, phase) for phase in (0.0, 1.05, 2.1))
    yield from (("exp", slope, 0.0) for slope in (-1.5, -0.5, 0.5, 1.5))
    for centre in np.quantile(values, [0.1, 0.3, 0.5, 0.7, 0.9]):
        yield "abs", 1.0, -centre
        yield from ((name, slope, -slope * centre) for name in ("tanh", "bell") for slope in (1.0, 3.0))
    for name in ("log", "sqrt", "inverse"):
        for gap in (0.05, 0.5, 2.0):
            yield from ((name, 1.0, gap - values.min()), (name, -1.0, gap + values.max()))


def _linear(variable: int, slope: float = 1.0, offset: float = 0.0) -> Sum:
    return Sum(offset, [Term(slope, [variable])])


def _atoms(z: Array) -> list[Term]:
    atoms = [Term(1.0, [variable]) for variable in range(len(z))]
    for variable, values in enumerate(z):
        if len(np.unique(values)) > 2:
            atoms += [Term(1.0, [Call(name, _linear(variable, *line))]) for name, *line in _starts(values)]
    return atoms + [Term(1.0, [Call("same", _linear(v)) for v in pair]) for pair in combinations(range(len(z)), 2)]


def _depths(formula: Sum, depth: int = 0) -> Iterator[int]:
    """Of each of `formula.parts()`."""
    yield depth
    for term in formula.terms:
        yield depth
        for factor in term.factors:
            if isinstance(factor, Call):
                yield from _depths(factor.argument, depth + 1)


def _variables(term: Term) -> set[int]:
    parts = Sum(0.0, [term]).parts()
    return {factor for part in parts if isinstance(part, Term) for factor in part.factors if isinstance(factor, int)}


class Search:
    def __init__(self, problem: Problem, products: bool) -> None:
        self.problem, self.rows, self.products = problem, len(problem.target), products
        atoms = [atom for atom in _atoms(problem.z) if products or len(atom.factors) == 1]
        table = np.array([evaluate(Sum(0.0, [atom]), problem.z) for atom in atoms])
        usable = np.isfinite(table).all(1) & (np.abs(table).max(1) < 1e4)
        self.atoms, table = [atom for atom, ok in zip(atoms, usable) if ok], table[usable]
        self.means = table.mean(1)
        self.table = (table - self.means[:, None])[:, :SCREENING_ROWS].astype(np.float32)
        self.squares = self.table**2
        self.kinds = np.unique([Sum(0.0, [atom]).shape() for atom in self.atoms], return_inverse=True)[1]
        self.simple = np.array([isinstance(atom.factors[0], int) for atom in self.atoms])

    def cost(self, formula: Sum, loss: float) -> float:
        """The Bayesian information criterion for each row, made stricter in favour of short, flat formulas."""
        depths = list(_depths(formula))
        nesting = sum(depth > 1 for depth in depths) + 2 * formula.shape().count("*")
        return float(np.log(max(loss, EXACT)) + np.log(self.rows) / self.rows * (1.5 * len(depths) + 3 * nesting))

    def _additions(self, formula: Sum, count: int) -> Iterator[Sum]:
        """Add an atom to a sum, or multiply a term by 1 + an atom, where a linear model promises the most."""
        residual, jacobian = (values[..., :SCREENING_ROWS] for values in self.problem.linearise(formula))
        lengths = np.linalg.norm(jacobian, axis=1, keepdims=True) + 1e-30
        sizes, mixes = np.linalg.eigh((jacobian / lengths) @ (jacobian / lengths).T)
        span = (mixes[:, sizes > 1e-8] / np.sqrt(sizes[sizes > 1e-8])).T @ (jacobian / lengths)
        residual = residual - (span @ residual) @ span
        offers = []
        for place, (part, depth) in enumerate(zip(formula.parts(), _depths(formula))):
            if isinstance(part, Term) and (not self.products or depth > 1 or len(part.factors) > 2):
                continue
            reach = jacobian[place] / lengths[place]
            products = self.table @ (np.vstack([residual, span]) * reach).T.astype(np.float32)
            whole = self.squares @ (reach**2).astype(np.float32)
            gain = products[:, 0] ** 2 / (np.maximum(whole - (products[:, 1:] ** 2).sum(1), 0) + 1e-4 * whole + 1e-30)
            gain *= np.where(self.simple, 1.3, float(depth < DEEPEST))
            self.problem.work += 8 + len(span) // 3
            ranked = np.argsort(-gain)[:40]
            for atom in ranked[np.sort(np.unique(self.kinds[ranked], return_index=True)[1])][:3]:
                offers.append((gain[atom] * (1 if isinstance(part, Sum) else 0.9), place, atom))
        for _, place, atom in sorted(offers, reverse=True)[:count]:
            grown, added = formula.copy(), Sum(0.0, [self.atoms[atom]]).copy().terms[0]
            part, added.constant = list(grown.parts())[place], 1e-3
            if isinstance(part, Sum):
                part.terms.append(added)
            else:
                part.factors.append(Call("same", Sum(1.0, [added])))
            yield grown

    def _swaps(self, formula: Sum, count: int, first_only: bool = False) -> Iterator[Sum]:
        """Put another function in the place of one, at the start that best matches what is wanted there."""
        seen: dict = {}
        residual, jacobian = self.problem.residual(formula, seen), self.problem.linearise(formula)[1]
        parts, offers = list(formula.parts()), []
        for term in [part for part in parts if isinstance(part, Term)][: 1 if first_only else None]:
            for index, call in enumerate(term.factors):
                if not isinstance(call, Call) or seen[call.argument].std() < 1e-9:
                    continue
                # The formula moves by `reach` for each unit of this call's value.
                owner = next(part for part in parts if isinstance(part, Sum) and term in part.terms)
                others = Sum(0.0, [Term(term.constant, term.factors[:index] + term.factors[index + 1 :])])
                reach = (jacobian[parts.index(owner)] * evaluate(others, self.problem.z))[:SCREENING_ROWS]
                wanted = residual[:SCREENING_ROWS] + reach * seen[call][:SCREENING_ROWS]
                mean, spread = seen[call.argument].mean(), seen[call.argument].std()
                unit = (seen[call.argument] - mean) / spread
                starts = [*_starts(unit), ("square", 1.0, 0.5 - unit.min())]
                curves = np.array([FUNCTIONS[f].value(a * unit[:SCREENING_ROWS] + b) for f, a, b in starts]) * reach
                # A lone call's offset is free, since its sum has a constant. One in a product has none.
                centres = curves @ reach / (reach @ reach) * (len(term.factors) == 1)
                level = wanted @ reach / (reach @ reach) * (len(term.factors) == 1)
                curves, wanted = curves - centres[:, None] * reach, wanted - level * reach
                heights = curves @ wanted / (curves**2).sum(1)
                errors = np.nan_to_num(wanted @ wanted - heights * (curves @ wanted), nan=np.inf)
                self.problem.work += 40
                for best in {starts[n][0]: n for n in np.argsort(-errors)}.values():
                    name, slope, offset = starts[best]
                    if name != call.function and np.isfinite(errors[best]):
                        line = slope / spread, offset - slope * mean / spread
                        change = (name, *line, heights[best], level - heights[best] * centres[best])
                        offers.append((errors[best], parts.index(owner), parts.index(term), index, change))
        for _, owner_at, term_at, index, (name, slope, offset, height, shift) in sorted(offers)[:count]:
            swapped = formula.copy()
            copies: list[Any] = list(swapped.parts())
            inner = copies[term_at].factors[index].argument
            copies[term_at].factors[index].function, inner.constant = name, slope * inner.constant + offset
            for part in inner.terms:
                part.constant *= slope
            copies[owner_at].constant += shift * copies[term_at].constant
            copies[term_at].constant *= height
            yield swapped

    def _rewrites(self, formula: Sum) -> Iterator[Sum]:
        """The formula with one function swapped, or the whole of it inside a function."""
        yield from self._swaps(formula, 10)
        if formula.terms and max(_depths(formula)) <= DEEPEST:
            yield from self._swaps(Sum(0.0, [Term(1.0, [Call("same", formula)])]), len(FUNCTIONS), first_only=True)

    def _merges(self, formula: Sum) -> Iterator[Sum]:
        """With one function in the place of all the terms that depend on one variable alone."""
        for variable in range(len(self.problem.z)):
            others = [term for term in formula.terms if _variables(term) != {variable}]
            if len(others) < len(formula.terms):
                merged = Sum(formula.constant, [Term(1.0, [Call("same", _linear(variable))]), *others])
                yield from self._swaps(merged, 6, first_only=True)

    def _reductions(self, formula: Sum) -> Iterator[Sum]:
        """Without one term, or with one function replaced by a straight line."""
        seen: dict = {}
        evaluate(formula, self.problem.z, seen)
        for place, part in enumerate(formula.parts()):
            for index, term in enumerate(part.terms if isinstance(part, Sum) else ()):
                smaller = formula.copy()
                owner = list(smaller.parts())[place]
                assert isinstance(owner, Sum)
                del owner.terms[index]
                owner.constant += evaluate(Sum(0.0, [term]), self.problem.z).mean()
                yield _tidied(smaller)
                call = term.factors[0]
                if len(term.factors) == 1 and isinstance(call, Call) and seen[call.argument].std() > 1e-9:
                    straight = formula.copy()
                    owner = list(straight.parts())[place]
                    assert isinstance(owner, Sum)
                    slope, offset = np.polyfit(seen[call.argument], term.constant * seen[call], 1)
                    owner.terms[index] = Term(slope, [Call("same", call.argument.copy())])
                    owner.constant += offset
                    yield _tidied(straight)

    def _shrink(self, formula: Sum, loss: float, tries: int) -> tuple[Sum, float]:
        while True:
            options = sorted(self._reductions(formula), key=self.problem.loss)
            self.problem.work += len(options) * len(list(formula.parts())) // 4
            for smaller in options[:tries]:
                if self.cost(smaller, trial := self.problem.fit(smaller, 10)) < self.cost(formula, loss):
                    formula, loss = smaller, trial
                    break
            else:
                return formula, loss

    def run(self, budget: int) -> list[Sum]:
        """The best formula of each step, until one is exact, growth stops paying, or the work is spent."""
        beam, history, tried = [Sum(0.0)], [Sum(0.0)], set[str]()
        budget += self.problem.work
        best, stalled = self.cost(history[0], self.problem.fit(history[0], 3)), 0
        while beam and stalled < 3 and self.problem.work < budget:
            early, grown = len(history) <= BEAM_STEPS, []
            for formula in beam:
                for option in (
                    *self._additions(formula, 6 if early else 4),
                    *(self._rewrites(formula) if early else ()),
                ):
                    if option.shape() not in tried:
                        grown.append((self.cost(option, self.problem.fit(option, 8)), option))
            ranked: list[tuple[float, float, Sum]] = []
            for _, option in sorted(grown, key=lambda pair: pair[0]):
                if option.shape() not in tried and len(ranked) < (BEAM if early else 1):
                    tried.add(option.shape())
                    loss = self.problem.fit(option, 40 if early else 10)
                    option, loss = self._shrink(option, loss, 3 if early else 1)
                    ranked.append((self.cost(option, loss), loss, option))
            if not ranked:
                break
            ranked.sort(key=lambda entry: entry[0])
            beam, (cost, loss, leader) = [entry[2] for entry in ranked], ranked[0]
            history.append(self._shrink(leader, loss, 20)[0] if loss < EXACT else leader)
            best, stalled = min(best, cost), 0 if cost < best - 1e-3 else stalled + 1
            if loss < EXACT:
                break
        return [*history, self._merged(history[-1])]

    def _merged(self, formula: Sum) -> Sum:
        """Growth can spend several functions on imitating one."""
        loss = self.problem.loss(formula)
        for _ in range(len(self.problem.z)):
            options = sorted(self._merges(formula), key=self.problem.loss)[:12]
            fitted = [(self.cost(option, self.problem.fit(option, 30)), option) for option in options]
            cost, best = min(fitted, key=lambda pair: pair[0], default=(np.inf, formula))
            if cost >= self.cost(formula, loss):
                break
            formula, loss = self._shrink(best, self.problem.loss(best), 3)
        return formula


def _tidied(formula: Sum) -> Sum:
    """With constant calls folded away, and lone brackets opened."""
    terms = []
    for term in formula.terms:
        for call in [factor for factor in term.factors if isinstance(factor, Call)]:
            if not _tidied(call.argument).terms:
                term.constant *= float(FUNCTIONS[call.function].value(np.array(call.argument.constant)))
                term.factors.remove(call)
        only = term.factors[0] if len(term.factors) == 1 else None
        if not term.factors:
            formula.constant += term.constant
        elif isinstance(only, Call) and only.function == "same":
            formula.constant += term.constant * only.argument.constant
            terms += [Term(term.constant * inner.constant, inner.factors) for inner in only.argument.terms]
        else:
            terms.append(term)
    formula.terms = terms
    return formula
