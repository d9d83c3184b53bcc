"""The DataModule that does the work for every data set."""

import copy
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Literal, Self

import pandas as pd
import torch
from lightning.pytorch import LightningDataModule
from torch import Tensor

from kanbench import UserError
from kanbench.data import limits, splits
from kanbench.data.batches import Batches
from kanbench.data.encoder import Encoder, Preprocessing
from kanbench.data.fitting import Scaling, fit_encoder
from kanbench.data.table import Schema, Table, Task
from kanbench.data.target_means import TargetMeans, cross_fit
from kanbench.data.weights import ClassWeight, training_weights

EVALUATION_BATCH = 4096
SMALLEST_BATCH = 16


@dataclass
class Prepared:
    """A table after splitting and encoding."""

    split: splits.Split
    schema: Schema
    encoder: Encoder
    tensors: dict[str, tuple[Tensor, Tensor]]  # inputs and target for train, val and test
    weights: Tensor | None  # of the training rows


@dataclass(kw_only=True, eq=False)
class TableModule(LightningDataModule):
    """Splits, encodes and batches a table. A data set sets `name` and `label`, and implements `read`.

    Args:
        split: `folds` keeps classes balanced, and groups and duplicates whole. `rows` is a plain random split.
        folds: The test rows are one part in this many.
        fold: Which part is the test set, from 0.
        split_seed: Shuffles the rows into folds.
        val_fraction: The share of the other rows that validates, rounded to one in a whole number.
        group_by: A column whose equal values stay on one side. It is not a feature.
        order_by: A column of dates or numbers. Models then train on the past and are tested on what follows.
        weight_by: A column that gives each row its weight in training. It is not a feature.
        class_weight: `balanced`, or weights in training by class name.
        drop: Columns to leave out.
        drop_incomplete: Leave out rows with a missing cell, in place of imputing.
        scaling: Standardise numbers, or map them onto [-1, 1] by their quantiles.
        scale_only: The only columns to standardise.
        target_means: Add the mean target of each value of an erratic number, `cross_fitted` or `in_sample`.
        max_categories: One-hot inputs for each column, given to its most frequent values.
        batch_size: Rows in a training batch.
        min_batches: Shrink the batches, to no fewer than 16 rows, until an epoch has this many.
    """

    name = "table"
    label: ClassVar[str]  # the target column
    objective: ClassVar[Task] = "classification"
    has_own_folds: ClassVar[bool] = False  # whose number is known only once the table is loaded

    split: Literal["folds", "rows"] = "folds"
    folds: int = 5
    fold: int = 0
    split_seed: int = 0
    val_fraction: float = 0.125
    group_by: str | None = None
    order_by: str | None = None
    weight_by: str | None = None
    class_weight: ClassWeight | None = None
    drop: list[str] | None = None
    drop_incomplete: bool = False
    scaling: Scaling = "standard"
    scale_only: list[str] | None = None
    target_means: TargetMeans = "none"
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
            "batch_size, min_batches and max_categories must be positive": (
                min(self.batch_size, self.min_batches, self.max_categories) > 0
            ),
            "split: rows has no folds; vary split_seed": self.split == "folds" or self.fold == 0,
            "order_by cannot go with group_by or split: rows": (
                not self.order_by or (not self.group_by and self.split == "folds")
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

    def split_rows(self) -> splits.Split:
        table = self.table
        if table.times is not None:
            return splits.by_time(table.times, self.folds, self.fold, self.val_fraction)
        if self.split == "rows":
            return splits.by_row(table, self.folds, self.val_fraction, self.split_seed)
        groups = splits.duplicate_groups(table) if table.groups is None else table.groups
        return splits.by_fold(table, groups, self.folds, self.fold, self.val_fraction, self.split_seed)

    def _encode(self, split: splits.Split, schema: Schema, encoder: Encoder) -> Prepared:
        numbers, codes = schema.arrays(self.table.features)
        tensors = {}
        for part, rows in split._asdict().items():
            target = torch.from_numpy(self.table.target[rows])
            inputs = encoder.encode(numbers[rows], codes[rows])
            tensors[part] = inputs, target if schema.classes else encoder.scale_target(target)
        if self.target_means == "cross_fitted":
            cross_fit(tensors["train"][0], numbers[split.train], self.table.target[split.train].astype(float), encoder)
        weights = training_weights(self.table, split.train, self.class_weight)
        return Prepared(split, schema, encoder, tensors, weights)

    @cached_property
    def prepared(self) -> Prepared:
        split = self.split_rows()
        options = (self.scaling, self.scale_only, self.max_categories, self.target_means != "none")
        schema, encoder = fit_encoder(self.table, split.train, *options)
        return self._encode(split, schema, encoder)

    def preprocessing(self) -> Preprocessing:
        """What a model that trains on this data must keep of it."""
        identity = {"table": self.table.fingerprint, "training_rows": splits.fingerprint(self.prepared.split.train)}
        return Preprocessing(self.prepared.schema, self.prepared.encoder, identity)

    def with_preprocessing(self, trained: Preprocessing) -> Self:
        """A copy that is encoded as a trained model expects."""
        self.preprocessing().require_same_rows(trained)
        other = copy.copy(self)
        other.prepared = self._encode(self.prepared.split, trained.schema, trained.encoder)
        return other

    def _batches(self, tensors: tuple[Tensor, ...], size: int, **shuffling: Any) -> Batches:
        if self.trainer is None:
            return Batches(tensors, size, **shuffling)
        return Batches(tensors, size, rank=self.trainer.global_rank, world=self.trainer.world_size, **shuffling)

    def train_dataloader(self) -> Batches:
        """A batch is `(inputs, target)`, and then the rows' weights if there are any."""
        tensors: tuple[Tensor, ...] = self.prepared.tensors["train"]
        if self.prepared.weights is not None:
            tensors += (self.prepared.weights,)
        largest = max(SMALLEST_BATCH, math.ceil(len(tensors[0]) / self.min_batches))
        overfitting = self.trainer is not None and self.trainer.overfit_batches > 0  # type: ignore[attr-defined]
        size = min(self.batch_size, largest)
        return self._batches(tensors, size, seed=torch.initial_seed(), reshuffle=not overfitting)

    def val_dataloader(self) -> Batches:
        return self._batches(self.prepared.tensors["val"], EVALUATION_BATCH)

    def test_dataloader(self) -> Batches:
        return self._batches(self.prepared.tensors["test"], EVALUATION_BATCH)

    def predict_dataloader(self) -> Batches:
        return self.test_dataloader()

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        """A short cut past Lightning's search for tensors, which a small step would feel."""
        if type(batch) is tuple and all(type(part) is Tensor for part in batch):
            return tuple(part.to(device) for part in batch)
        return super().transfer_batch_to_device(batch, device, dataloader_idx)
