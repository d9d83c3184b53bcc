"""The DataModule that does the work for every data set."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Literal

import numpy as np
import pandas as pd
import torch
from lightning.pytorch import LightningDataModule
from torch import Tensor

from kanbench import UserError
from kanbench.data import limits, splits
from kanbench.data.batches import Batches
from kanbench.data.encoder import Encoder
from kanbench.data.fitting import Scaling, fit_encoder
from kanbench.data.table import Schema, Table, Task

EVALUATION_BATCH = 4096
SMALLEST_BATCH = 16


@dataclass
class Prepared:
    """A table after splitting and encoding."""

    split: splits.Split
    schema: Schema
    encoder: Encoder
    tensors: dict[str, tuple[Tensor, Tensor]]  # inputs and target for train, val and test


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
        drop: Columns to leave out.
        drop_incomplete: Leave out rows with a missing cell, in place of imputing.
        scaling: Standardise numbers, or map them onto [-1, 1] by their quantiles.
        scale_only: The only columns to standardise.
        max_categories: One-hot inputs for each column, given to its most frequent values.
        batch_size: Rows in a training batch.
        min_batches: Shrink the batches, to no fewer than 16 rows, until an epoch has this many.
    """

    name = "table"
    label: ClassVar[str]  # the target column
    objective: ClassVar[Task] = "classification"

    split: Literal["folds", "rows"] = "folds"
    folds: int = 5
    fold: int = 0
    split_seed: int = 0
    val_fraction: float = 0.125
    group_by: str | None = None
    order_by: str | None = None
    drop: list[str] | None = None
    drop_incomplete: bool = False
    scaling: Scaling = "standard"
    scale_only: list[str] | None = None
    max_categories: int = limits.KEPT_CATEGORIES
    batch_size: int = 512
    min_batches: int = 1

    def __post_init__(self) -> None:
        super().__init__()
        rules = {
            "folds must be at least 2": self.folds >= 2,
            f"fold must be from 0 to {self.folds - 1}": 0 <= self.fold < self.folds,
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
        frame = self.read()
        for name in (self.label, self.group_by, self.order_by, *(self.drop or ())):
            if name is not None and name not in frame:
                raise UserError(f"{self.name} has no column {name!r}.")
        frame = frame.dropna(subset=None if self.drop_incomplete else [self.label]).reset_index(drop=True)
        features = frame.drop(columns=[name for name in (self.label, self.group_by, *(self.drop or ())) if name])
        table = Table.build(features, frame[self.label], self.objective)
        if self.group_by:
            table.groups = pd.factorize(frame[self.group_by])[0]
        if self.order_by:
            table.times = pd.factorize(frame[self.order_by], sort=True)[0]
        return table

    @property
    def dataset(self) -> str:
        """The name in results."""
        return self.name

    @cached_property
    def table(self) -> Table:
        return self.load()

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
        return Prepared(split, schema, encoder, tensors)

    @cached_property
    def prepared(self) -> Prepared:
        split = self.split_rows()
        return self._encode(
            split, *fit_encoder(self.table, split.train, self.scaling, self.scale_only, self.max_categories)
        )

    def identity(self) -> dict[str, str]:
        """Hashes of the table and of its training rows."""
        rows = np.sort(self.prepared.split.train).astype(np.int64).tobytes()
        return {"table": self.table.fingerprint, "training_rows": hashlib.sha256(rows).hexdigest()[:16]}

    def adopt(self, schema: Schema, encoder: Encoder, identity: dict[str, str]) -> None:
        """Encode as a trained model expects, after making sure that it has not seen the held-out rows."""
        mine = self.identity()
        if mine["table"] != identity["table"]:
            raise UserError("this is not the table that the model was trained on. Use `predict` for new rows.")
        if mine["training_rows"] != identity["training_rows"]:
            raise UserError("the model was trained on another split of this table. Use its run's config.yaml.")
        self.prepared = self._encode(self.prepared.split, schema, encoder)

    def _batches(self, part: str, size: int, seed: int | None = None) -> Batches:
        rank, world = (self.trainer.global_rank, self.trainer.world_size) if self.trainer else (0, 1)
        return Batches(*self.prepared.tensors[part], size, seed, rank, world)

    def train_dataloader(self) -> Batches:
        size = max(SMALLEST_BATCH, -(-len(self.prepared.split.train) // self.min_batches))
        return self._batches("train", min(self.batch_size, size), seed=torch.initial_seed())

    def val_dataloader(self) -> Batches:
        return self._batches("val", EVALUATION_BATCH)

    def test_dataloader(self) -> Batches:
        return self._batches("test", EVALUATION_BATCH)

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> tuple[Tensor, Tensor]:
        return batch[0].to(device), batch[1].to(device)
