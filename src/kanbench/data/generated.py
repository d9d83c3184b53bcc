"""Encoder blocks that choose their columns by the target: differences, ratios, crosses, and a selection.

A network can learn any of these, but only from many rows. screening.py makes the choices. It is imported only to fit,
so that `predict` starts quickly.
"""

from collections.abc import Callable, Sequence
from itertools import combinations
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from kanbench.data.categories import TargetEncoding
from kanbench.data.encoder import Block, Columns, Target
from kanbench.data.scaling import Quantiles
from kanbench.data.table import Schema

FEWEST_ROWS = 200
FEWEST_VALUES = 11  # of a number that takes part in arithmetic
MOST_NUMBERS, MOST_CATEGORIES = 64, 16  # the strongest columns, whose pairs are tried
UNUSED = "(unused)"  # the name of an input that only pads


class Generated(Block):
    """Makes new columns, and encodes them by an `inner` block."""

    uses_target = True
    inner: Block
    sources: Tensor  # a row for each new column, which begins with the positions of those that it is made of

    def choose(self, x: Columns, target: Target) -> None:
        """Set `sources` and `inner`."""
        raise NotImplementedError

    def generate(self, x: Columns) -> Columns:
        raise NotImplementedError

    def name(self, schema: Schema, *source: int) -> str:
        raise NotImplementedError

    def fit(self, x: Columns, target: Target) -> None:
        self.choose(x, target)
        self.padding = 0
        self.columns = nn.Buffer(torch.zeros(0, dtype=torch.int64))
        if len(self.sources):
            self.inner.fit(self.generate(x), target)
            self.columns = nn.Buffer(self.sources[self.inner.columns, 0])

    def pad_like(self, copies: Sequence[Self]) -> None:
        """Add constant inputs, up to the most that any member of the bag has."""
        self.padding = max(len(other.columns) for other in copies) - len(self.columns)
        self.columns = nn.Buffer(F.pad(self.columns, (0, self.padding)))

    def _encoded(self, x: Columns, encode: Callable[[Columns], Tensor]) -> Tensor:
        if not len(self.sources):
            return torch.zeros_like(getattr(x, self.reads)[:, self.columns], dtype=torch.float64)
        return F.pad(encode(self.generate(x)), (0, self.padding))

    def forward(self, x: Columns) -> Tensor:
        return self._encoded(x, self.inner)

    def cross_fit(self, x: Columns, target: Target) -> Tensor:
        return self._encoded(x, lambda new: self.inner.cross_fit(new, target)) if self.inner.uses_target else self(x)

    def names(self, schema: Schema) -> list[str]:
        sources = self.sources[self.inner.columns].tolist() if len(self.sources) else []
        return [self.name(schema, *source) for source in sources] + [UNUSED] * self.padding


def _ratio(a: Any, b: Any) -> Any:
    """Rises with a / |b|, but is bounded, and is defined where b is zero."""
    return a / (abs(a) + abs(b)).clip(min=1e-30)


class Arithmetic(Generated):
    """Differences and ratios of numbers. A source's third entry is 1 for a ratio."""

    def choose(self, x: Columns, target: Target) -> None:
        from kanbench.data.screening import CANDIDATE_BINS, Screen, binned

        chosen, count = [], min(x.numbers.shape[1], MOST_NUMBERS)
        if count > 1 and len(target.values) >= FEWEST_ROWS:
            screen = Screen(x, target, candidates=count * (count - 1))
            numbers = screen.numbers
            graded = [at for at in screen.strongest_numbers if len(np.unique(numbers[at])) >= FEWEST_VALUES]

            def bins_of(source: tuple[int, ...]) -> np.ndarray:
                a, b = numbers[source[0]], numbers[source[1]]
                return binned(_ratio(a, b) if source[2] else a - b, CANDIDATE_BINS)

            pairs = combinations(sorted(graded[:count]), 2)
            chosen = screen.choose([(*pair, is_ratio) for pair in pairs for is_ratio in (0, 1)], bins_of)
        self.sources, self.inner = nn.Buffer(torch.tensor(chosen, dtype=torch.int64).view(-1, 3)), Quantiles()

    def generate(self, x: Columns) -> Columns:
        a, b = x.numbers[:, self.sources[:, 0]], x.numbers[:, self.sources[:, 1]]
        return x._replace(numbers=torch.where(self.sources[:, 2] == 1, _ratio(a, b), a - b))

    def name(self, schema: Schema, *source: int) -> str:
        return f"{schema.numbers[source[0]]} {'−/'[source[2]]} {schema.numbers[source[1]]}"


def _key(a: Any, b: Any) -> Any:
    """One number for two codes."""
    return a * 2**24 + b


class Crosses(Generated):
    """The mean target of each combination of two categories."""

    reads = "codes"

    def choose(self, x: Columns, target: Target) -> None:
        from kanbench.data.screening import Screen

        chosen, count = [], min(x.codes.shape[1], MOST_CATEGORIES)
        if count > 1 and len(target.values) >= FEWEST_ROWS:
            screen = Screen(x, target, candidates=count * (count - 1) // 2)
            pairs = list(combinations(sorted(screen.strongest_categories[:count]), 2))
            chosen = screen.choose(pairs, lambda pair: pd.factorize(_key(*screen.codes[list(pair)]))[0])
        self.sources = nn.Buffer(torch.tensor(chosen, dtype=torch.int64).view(-1, 2))
        known = [keys.unique() for keys in self._keys(x)]
        self.inner = TargetEncoding([len(keys) for keys in known])
        # Room for a binary search: a power of two, which ends in a key above all others.
        width = 2 ** max((len(keys).bit_length() for keys in known), default=0)
        self.known = nn.Buffer(torch.full([len(known), width], 2**62))
        for row, keys in zip(self.known, known):
            row[: len(keys)] = keys

    def _keys(self, x: Columns) -> Tensor:
        return _key(x.codes[:, self.sources[:, 0]] + 1, x.codes[:, self.sources[:, 1]] + 1).T

    def generate(self, x: Columns) -> Columns:
        keys = self._keys(x)
        place = torch.zeros_like(keys)
        for power in reversed(range(int(self.known.shape[1]).bit_length() - 1)):  # ONNX has no searchsorted
            place = place + 2**power * (self.known.gather(1, place + 2**power - 1) < keys)
        return x._replace(codes=torch.where(self.known.gather(1, place) == keys, place, -1).T)

    def name(self, schema: Schema, *source: int) -> str:
        return " × ".join(list(schema.vocabulary)[column] for column in source)


class Selected(Generated):
    """For a table with about as many numbers as rows, or more: only those that a univariate test finds."""

    def __init__(self, inner: Block) -> None:
        super().__init__()
        self.inner, self.is_linear = inner, inner.is_linear

    def choose(self, x: Columns, target: Target) -> None:
        from kanbench.data.screening import discoveries

        self.sources = nn.Buffer(torch.from_numpy(discoveries(x.numbers.numpy(), target))[:, None])

    def generate(self, x: Columns) -> Columns:
        return x._replace(numbers=x.numbers[:, self.sources[:, 0]])

    def name(self, schema: Schema, *source: int) -> str:
        return schema.numbers[source[0]]
