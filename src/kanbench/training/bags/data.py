"""A bag's rows: a fold for each member to validate on, and batches in which each member has rows of its own."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from kanbench.data.base import TableModule
from kanbench.data.batches import Batch, Batches, Prepared, concatenate
from kanbench.data.splits import Split, assign_folds
from kanbench.training.bags.encoder import BagEncoder, BagTarget

VALIDATED_SHARE = 0.25  # of time-ordered rows: the latest, on which the members validate


class Member(NamedTuple):
    train: np.ndarray
    val: np.ndarray


def members_by_fold(data: TableModule, rows: np.ndarray, count: int) -> list[Member]:
    """Each member validates on its own fold of `rows`. There are no more members than groups."""
    table, groups = data.table, data.groups()[rows]
    count = min(count, max(2, len(np.unique(groups))))
    fold = assign_folds(table.target[rows] if table.classes else None, groups, count, data.split_seed)
    return [Member(rows[fold != number], rows[fold == number]) for number in np.unique(fold)]


def members_by_time(times: np.ndarray, rows: np.ndarray, count: int) -> list[Member]:
    """Each member validates on its own window of the latest `rows`, and trains on all that came before."""
    times = times[rows]
    shares = np.linspace(1 - VALIDATED_SHARE, 1, count + 1)[:-1]
    starts = np.unique(np.quantile(times, shares, method="lower"))  # rows with equal times stay on one side
    starts = starts[starts > times.min()] if starts[-1] > times.min() else times.max(keepdims=True)
    stops = [*starts[1:], np.inf]
    return [Member(rows[times < start], rows[(start <= times) & (times < stop)]) for start, stop in zip(starts, stops)]


@dataclass(eq=False, kw_only=True)
class BagBatches(Batches):
    """The inputs are `[members, rows, inputs]`, and in the other tensors the members' rows follow one another.

    A member that runs out of rows starts again.
    """

    rows: list[Tensor]  # each member's positions in the tensors
    inputs: Tensor | None  # see `BagEncoder.member_inputs`

    @property
    def _length(self) -> int:
        return math.ceil(max(map(len, self.rows)) / self.world)

    def __len__(self) -> int:
        return math.ceil(self._length / self.size)

    def _order(self) -> Tensor:
        """`[members, rows]`. In training all batches are of one size, since a short one would be a noisy step."""
        if self.seed is None:
            return torch.stack([_cycled(rows, self._length) for rows in self.rows])
        generator = self.generator()
        length = len(self) * math.ceil(self._length / len(self)) * self.world
        shuffled = [rows[torch.randperm(len(rows), generator=generator)] for rows in self.rows]
        return torch.stack([_cycled(rows, length)[self.rank :: self.world] for rows in shuffled])

    def __iter__(self) -> Iterator[Batch]:
        device = self.tensors[0].device
        inputs = None if self.inputs is None else self.inputs.to(device)
        for rows in self._order().to(device).tensor_split(len(self), dim=1) if len(self) else ():
            others = (tensor.index_select(0, rows.flatten()) for tensor in self.tensors[1:])
            yield _inputs_of(self.tensors[0], rows, inputs), *others


def _inputs_of(table: Tensor, rows: Tensor, inputs: Tensor | None) -> Tensor:
    """`[members, rows, inputs]`."""
    if inputs is None:
        return table.index_select(0, rows.flatten()).view(*rows.shape, -1)
    batch = table.new_empty(*rows.shape, inputs.shape[1])
    for own, own_rows, own_inputs in zip(batch, rows, inputs):  # all at once would not fit in the cache
        torch.index_select(table.index_select(0, own_rows), 1, own_inputs, out=own)
    return batch


def _cycled(rows: Tensor, length: int) -> Tensor:
    return rows.repeat(math.ceil(length / len(rows)))[:length]


@dataclass
class PreparedBag(Prepared):
    """`split.train` has the rows of all members, in rising order, and `split.val` each one's own in turn."""

    encoder: BagEncoder
    members: list[Member]

    @property
    def training_rows(self) -> list[np.ndarray]:
        return [member.train for member in self.members]

    def _positions(self, part: str) -> list[Tensor]:
        """Where each member's `train` or `val` rows are in that part's tensors."""
        if part == "val":
            return list(torch.arange(len(self.split.val)).split([len(member.val) for member in self.members]))
        return [torch.from_numpy(np.searchsorted(self.split.train, rows)) for rows in self.training_rows]

    def batches(self, part: str, size: int, **options: Any) -> Batches:
        if part == "test":
            return super().batches(part, size, **options)
        size = size if part == "train" else max(1, size // len(self.members))
        rows, inputs = self._positions(part), self.encoder.member_inputs
        return BagBatches(self.weighted(part), size, rows=rows, inputs=inputs, **options)

    def collate(self, part: str, outputs: Sequence[Batch]) -> list[Batch]:
        """Each member's validation rows, without those that only filled up its batches."""
        if part == "test":
            return super().collate(part, outputs)
        each = []
        for number, member in enumerate(self.members):
            padded = concatenate([[tensor.chunk(len(self.members))[number] for tensor in batch] for batch in outputs])
            each.append([tensor[: len(member.val)] for tensor in padded])
        return list(each)

    def member(self, number: int) -> Prepared:
        """What one member sees, as if it were alone."""
        inputs = self.encoder.member_inputs
        tensors = {}
        for part, (x, target) in self.tensors.items():
            rows = slice(None) if part == "test" else self._positions(part)[number]
            tensors[part] = x[rows] if inputs is None else x[rows].index_select(1, inputs[number]), target[rows]
        split = Split(*self.members[number], self.split.test)
        return Prepared(split, self.schema, self.encoder, tensors, self.target, self.offset, self.weights)


def prepare_bag(data: TableModule) -> PreparedBag:
    split, times = data.split_rows(), data.table.times
    rows = np.union1d(split.train, split.val)
    if not len(split.val):
        members = [Member(rows, rows[:0])] * data.members
    elif times is not None:
        members = members_by_time(times, rows, data.members)
    else:
        members = members_by_fold(data, rows, data.members)
    split = Split(rows, np.concatenate([member.val for member in members]), split.test)
    training_rows = [member.train for member in members]
    positions = [np.searchsorted(rows, train) for train in training_rows]
    target = BagTarget(**vars(data.training_target(rows)), members=positions)
    prepared = data.encode(split, training_rows, target, partial(BagEncoder, size=len(members)))
    return PreparedBag(**vars(prepared), members=members)
