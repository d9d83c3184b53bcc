"""A table after splitting and encoding, for one model or for a bag."""

from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from kanbench.data.encoder import Encoder
from kanbench.data.fitting import Encoding, cross_fitted
from kanbench.data.splits import Member, Split
from kanbench.data.table import Schema, Table


@dataclass
class Prepared:
    """In a bag, `split.train` has the rows of all members, and `split.val` each member's validation rows in turn."""

    split: Split
    schema: Schema
    encoder: Encoder
    tensors: dict[str, tuple[Tensor, Tensor]]  # inputs and target for train, val and test
    target: np.ndarray  # what a model learns for each of the table's rows: the target, less any trend
    row_weights: Tensor | None  # of all the table's rows
    members: list[Member] = field(default_factory=list)  # empty for one model

    @property
    def weights(self) -> Tensor | None:
        """Of the training rows."""
        return None if self.row_weights is None else self.row_weights[self.split.train]

    @property
    def training_rows(self) -> list[np.ndarray]:
        """Each member's, or the one model's."""
        return [member.train for member in self.members] or [self.split.train]

    def weighted(self, part: str) -> tuple[Tensor, ...]:
        """A part's inputs and target, and then its weights if there are any."""
        if self.row_weights is None:
            return self.tensors[part]
        return *self.tensors[part], self.row_weights[getattr(self.split, part)]

    def positions(self, part: str) -> list[Tensor]:
        """Where each member's `train` or `val` rows are in that part's tensors."""
        if part == "val":
            return list(torch.arange(len(self.split.val)).split([len(member.val) for member in self.members]))
        return [torch.from_numpy(positions) for positions in training_positions(self.split, self.members)]

    def member(self, number: int) -> "Prepared":
        """What one member of the bag sees, as if it were alone."""
        inputs = self.encoder.member_inputs
        tensors = {}
        for part, (x, target) in self.tensors.items():
            rows = slice(None) if part == "test" else self.positions(part)[number]
            tensors[part] = x[rows] if inputs is None else x[rows].index_select(1, inputs[number]), target[rows]
        return replace(self, split=Split(*self.members[number], self.split.test), tensors=tensors, members=[])


def training_positions(split: Split, members: list[Member]) -> list[np.ndarray]:
    """Each member's among `split.train`, which a bag has in rising order."""
    return [np.searchsorted(split.train, member.train) for member in members] or [np.arange(len(split.train))]


def encode(
    table: Table,
    split: Split,
    members: list[Member],
    schema: Schema,
    encoder: Encoder,
    options: Encoding,
    weights: Tensor | None,
    groups: np.ndarray,
) -> Prepared:
    numbers, codes = schema.arrays(table.features)
    learned = table.target
    if len(encoder.slopes):
        learned = learned - encoder.trend(torch.from_numpy(numbers))[:, 0].numpy()
    tensors: dict[str, tuple[Tensor, Tensor]] = {}
    for part, rows in split._asdict().items():
        target = torch.from_numpy(learned[rows])
        if members and part == "val":  # they are among the training rows
            inputs = tensors["train"][0][np.searchsorted(split.train, rows)]
        else:
            inputs = encoder.encode(numbers[rows], codes[rows])
        tensors[part] = inputs, target if schema.classes else encoder.scale_target(target)
    for member, own in enumerate(training_positions(split, members)):
        for position, values in cross_fitted(table, split.train[own], schema, encoder, options, member, groups):
            tensors["train"][0][own, position] = torch.from_numpy(values).float()
    return Prepared(split, schema, encoder, tensors, learned, weights, members)
