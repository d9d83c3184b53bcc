"""The DataModule that does the work for every data set."""

import copy
import math
from collections.abc import Iterator
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pandas as pd
import torch
from lightning.pytorch import LightningDataModule
from torch import Tensor

from kanbench import UserError
from kanbench.data import limits, splits
from kanbench.data.batches import BagBatches, Batches
from kanbench.data.duplicates import Duplicates, duplicate_groups
from kanbench.data.encoder import Encoder, Preprocessing
from kanbench.data.fitting import Encoding, Scaling, fit_encoder
from kanbench.data.prepared import Prepared, encode, training_positions
from kanbench.data.table import Schema, Table, Task
from kanbench.data.target_means import TargetMeans
from kanbench.data.weights import ClassWeight, row_weights

EVALUATION_BATCH = 4096
SMALLEST_BATCH = 16


@dataclass(kw_only=True, eq=False)
class TableModule(LightningDataModule):
    """Splits, encodes and batches a table. A data set sets `name` and `label`, and implements `read`.

    Args:
        split: `folds` keeps classes balanced, and groups and duplicates whole. `rows` is a plain random split.
            With `none` there are no test rows, for a model that is to be used.
        folds: The test rows are one part in this many.
        fold: Which part is the test set, from 0.
        split_seed: Shuffles the rows into folds.
        val_fraction: The share of the other rows that validates, rounded to one in a whole number.
        members: Train a bag of this many. Each validates on its own fold, or on none if `val_fraction` is 0.
        group_by: A column whose equal values stay on one side. It is not a feature.
        duplicates: What rows must agree in to stay on one side. `features_and_target` biases the scores of tables
            whose rows repeat by chance. It is for repeating runs of formats 1 and 2.
        order_by: A column of dates or numbers. Models then train on the past and are tested on what follows.
        weight_by: A column that gives each row its weight in training. It is not a feature.
        class_weight: `balanced`, or weights in training by class name.
        drop: Columns to leave out.
        drop_incomplete: Leave out rows with a missing cell, in place of imputing.
        scaling: Standardise numbers, map them onto [-1, 1] by their quantiles, or give `both`.
        scale_only: The only columns to standardise.
        target_means: Add the mean target of each value of an erratic number, `cross_fitted` or `in_sample`.
        target_encoding: Add each category's cross-fitted mean target, for a column of over ten levels.
        category_counts: Add how common each category is, for such a column.
        extrapolate: Beyond a number's training range, continue any clear trend of a regression's target.
        max_categories: One-hot inputs for each column, given to its most frequent values.
        batch_size: Rows in a training batch.
        min_batches: Shrink the batches, to no fewer than 16 rows, until an epoch has this many.
    """

    name = "table"
    label: ClassVar[str]  # the target column
    objective: ClassVar[Task] = "classification"
    has_own_folds: ClassVar[bool] = False  # whose number is known only once the table is loaded

    split: Literal["folds", "rows", "none"] = "folds"
    folds: int = 5
    fold: int = 0
    split_seed: int = 0
    val_fraction: float = 0.125
    members: int = 1
    group_by: str | None = None
    duplicates: Duplicates = "features"
    order_by: str | None = None
    weight_by: str | None = None
    class_weight: ClassWeight | None = None
    drop: list[str] | None = None
    drop_incomplete: bool = False
    scaling: Scaling = "standard"
    scale_only: list[str] | None = None
    target_means: TargetMeans = "none"
    target_encoding: bool = False
    category_counts: bool = False
    extrapolate: bool = False
    max_categories: int = limits.KEPT_CATEGORIES
    batch_size: int = 512
    min_batches: int = 1

    def __post_init__(self) -> None:
        super().__init__()
        rules = {
            "folds must be at least 2": self.folds >= 2,
            f"fold must be from 0 to {self.folds - 1}": self.fold >= 0
            and (self.fold < self.folds or self.has_own_folds),
            "split_seed must be from 0 to 2**32 - 1": 0 <= self.split_seed < 2**32,
            "val_fraction must be from 0 to 0.5": 0 <= self.val_fraction <= 0.5,
            "members, batch_size, min_batches and max_categories must be positive": (
                min(self.members, self.batch_size, self.min_batches, self.max_categories) > 0
            ),
            f"split: {self.split} has no folds; vary split_seed": self.split == "folds" or self.fold == 0,
            "order_by cannot go with group_by or split: rows": (
                not self.order_by or (not self.group_by and self.split != "rows")
            ),
            "scale_only needs scaling: standard": self.scale_only is None or self.scaling == "standard",
        }
        if broken := [rule for rule, holds in rules.items() if not holds]:
            raise UserError(f"{broken[0]}.")

    def read(self) -> pd.DataFrame:
        """The features and the target. Numeric columns are numbers, and all others categories."""
        raise NotImplementedError

    def load(self) -> Table:
        return self.table_of(self.usable_rows(self.read(), self.label), self.label, self.objective)

    def usable_rows(self, frame: pd.DataFrame, target: str) -> pd.DataFrame:
        for name in (target, self.group_by, self.order_by, self.weight_by, *(self.drop or ())):
            if name is not None and name not in frame:
                raise UserError(f"{self.dataset} has no column {name!r}.")
        return frame.dropna(subset=None if self.drop_incomplete else [target])

    def table_of(self, frame: pd.DataFrame, target: str, task: Task) -> Table:
        frame = frame.reset_index(drop=True)
        not_features = (target, self.group_by, self.weight_by, *(self.drop or ()))
        features = frame.drop(columns=[name for name in not_features if name])
        table = Table.build(features, frame[target], task)
        if self.group_by:
            table.groups = pd.factorize(frame[self.group_by])[0]
        if self.order_by:
            table.times = pd.factorize(frame[self.order_by], sort=True)[0]
        if self.weight_by:
            table.weights = pd.to_numeric(frame[self.weight_by], errors="coerce").to_numpy(float)
        return table

    @property
    def dataset(self) -> str:
        """The name in results."""
        return self.name

    @cached_property
    def table(self) -> Table:
        return self.load()

    def with_table(self, table: Table) -> Self:
        """A copy that takes this table, which is already in memory, in place of loading its own."""
        other = copy.copy(self)
        vars(other).pop("prepared", None)
        other.table = table
        return other

    def groups(self) -> np.ndarray:
        """Rows with the same number stay on one side of every split."""
        return duplicate_groups(self.table, self.duplicates) if self.table.groups is None else self.table.groups

    def split_rows(self) -> splits.Split:
        table = self.table
        if self.split == "none":
            return splits.without_test(table, self.groups(), self.val_fraction, self.split_seed)
        if table.times is not None:
            return splits.by_time(table.times, self.folds, self.fold, self.val_fraction)
        if self.split == "rows":
            return splits.by_row(table, self.folds, self.val_fraction, self.split_seed)
        return splits.by_fold(table, self.groups(), self.folds, self.fold, self.val_fraction, self.split_seed)

    def _members(self, rows: np.ndarray, validates: bool) -> list[splits.Member]:
        table = self.table
        if not validates:
            return [splits.Member(rows, rows[:0])] * self.members
        if table.times is not None:
            return splits.bag_by_time(table.times, rows, self.members)
        return splits.bag_by_fold(table, rows, self.groups(), self.members, self.split_seed)

    @property
    def _encoding(self) -> Encoding:
        return Encoding(**{option.name: getattr(self, option.name) for option in fields(Encoding)})

    def _encode(self, split: splits.Split, members: list[splits.Member], schema: Schema, encoder: Encoder) -> Prepared:
        weights = row_weights(self.table, split.train, self.class_weight)
        return encode(self.table, split, members, schema, encoder, self._encoding, weights, self.groups())

    @cached_property
    def prepared(self) -> Prepared:
        split, members = self.split_rows(), []
        if self.members > 1:
            rows = np.union1d(split.train, split.val)
            members = self._members(rows, validates=len(split.val) > 0)
            split = splits.Split(rows, np.concatenate([member.val for member in members]), split.test)
        schema, encoder = fit_encoder(self.table, split.train, self._encoding, training_positions(split, members))
        return self._encode(split, members, schema, encoder)

    def preprocessing(self) -> Preprocessing:
        """What a model that trains on this data must keep of it."""
        prepared = self.prepared
        rows = "".join(map(splits.fingerprint, prepared.training_rows))
        identity = {"table": self.table.fingerprint, "training_rows": rows}
        return Preprocessing(prepared.schema, prepared.encoder, identity, len(prepared.members))

    def with_preprocessing(self, trained: Preprocessing) -> Self:
        """A copy that is encoded as a trained model expects."""
        self.preprocessing().require_same_rows(trained)
        other = copy.copy(self)
        other.prepared = self._encode(self.prepared.split, self.prepared.members, trained.schema, trained.encoder)
        return other

    def each_member(self) -> Iterator[Self]:
        """For each member of a bag, a copy with its rows and inputs alone. Without a bag, this one."""
        if not self.prepared.members:
            yield self
        for number in range(len(self.prepared.members)):
            other = copy.copy(self)
            other.prepared = self.prepared.member(number)
            yield other

    def _batches(self, part: str, size: int, **options: Any) -> Batches:
        prepared = self.prepared
        if self.trainer is not None:
            options |= {"rank": self.trainer.global_rank, "world": self.trainer.world_size}
        if part == "test":
            return Batches(prepared.tensors[part], size, **options)
        if not prepared.members:
            return Batches(prepared.weighted(part), size, **options)
        rows, inputs = prepared.positions(part), prepared.encoder.member_inputs
        return BagBatches(prepared.weighted(part), size, rows=rows, inputs=inputs, **options)

    def train_dataloader(self) -> Batches:
        """A batch is `(inputs, target)`, and then the rows' weights if there are any."""
        rows = max(map(len, self.prepared.training_rows))
        size = min(self.batch_size, max(SMALLEST_BATCH, math.ceil(rows / self.min_batches)))
        overfitting = self.trainer is not None and self.trainer.overfit_batches > 0  # type: ignore[attr-defined]
        return self._batches("train", size, seed=torch.initial_seed(), reshuffle=not overfitting)

    def val_dataloader(self) -> Batches:
        return self._batches("val", EVALUATION_BATCH // max(1, len(self.prepared.members)) or 1)

    def test_dataloader(self) -> Batches:
        return self._batches("test", EVALUATION_BATCH)

    def predict_dataloader(self) -> Batches:
        return self.test_dataloader()

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        """A short cut past Lightning's search for tensors, which a small step would feel."""
        if type(batch) is tuple and all(type(part) is Tensor for part in batch):
            return tuple(part.to(device) for part in batch)
        return super().transfer_batch_to_device(batch, device, dataloader_idx)
