"""The DataModule behind every data set: source -> table -> split -> encoder -> batches."""

import copy
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pandas as pd
import torch
from lightning.pytorch import LightningDataModule
from torch import Tensor, nn

from kanbench import UserError, upgrades
from kanbench.data import limits, splits
from kanbench.data.batches import Batches, Prepared
from kanbench.data.categories import CategoryCounts, TargetEncoding
from kanbench.data.encoder import Block, Encoder, MissingIndicator, OneHot, Preprocessing, Standardize, Target
from kanbench.data.generated import Arithmetic, Crosses, Selected
from kanbench.data.scaling import BoundedStandardize, Quantiles, RobustStandardize
from kanbench.data.serialization import require_storable
from kanbench.data.table import Schema, Table, Task
from kanbench.data.target_means import TargetMeans
from kanbench.data.trends import fit_trend
from kanbench.data.weights import ClassWeight, row_weights

EVALUATION_BATCH = 4096
SMALLEST_BATCH = 16
CHECKED_ROWS = 64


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
        legacy_split: Split as a run of format 1 or 2 did, faults included, in order to repeat it.
        members: Train a bag of this many. Each validates on its own fold, or on none if `val_fraction` is 0.
        group_by: A column whose equal values stay on one side. It is not a feature.
        order_by: A column of dates or numbers. Models then train on the past and are tested on what follows.
        weight_by: A column that gives each row its weight in training. It is not a feature.
        class_weight: `balanced`, or weights in training by class name.
        drop: Columns to leave out.
        drop_incomplete: Leave out rows with a missing cell, in place of imputing.
        scaling: Standardise numbers, map them onto [-1, 1] by their quantiles, or give `both`. `bounded` is
            `both`, with the standardised numbers levelling off in their tails.
        scale_only: The only columns to standardise.
        target_means: Add the mean target of each value of an erratic number, `cross_fitted` or `in_sample`.
            `binned` is cross-fitted too, and also serves continuous numbers.
        target_encoding: Add each category's cross-fitted mean target, for a column of over ten levels.
        category_counts: Add how common each category is, for such a column.
        generated_inputs: Add the differences, ratios and crosses of columns that lower an out-of-fold error.
        select_numbers: With more numbers than half the rows, keep only those that a univariate test finds.
        extrapolate: Beyond a number's training range, continue any clear trend of a regression's target.
        max_categories: One-hot inputs for each column, given to its most frequent values.
        transforms: Torch modules, applied in order to the encoded inputs. One that has `fit(inputs, target)` is
            first fitted on the training rows.
        batch_size: Rows in a training batch.
        min_batches: Shrink the batches, to no fewer than 16 rows, until an epoch has this many.
    """

    name = "table"
    label: ClassVar[str]  # the target column
    objective: ClassVar[Task] = "classification"
    has_own_folds: ClassVar[bool] = False  # whose number is known only once the table is loaded
    is_typed: ClassVar[bool] = False  # if so, nothing is guessed: numeric columns are numbers, and others categories
    trained: ClassVar[Preprocessing | None] = None  # set by `with_preprocessing`

    split: Literal["folds", "rows", "none"] = "folds"
    folds: int = 5
    fold: int = 0
    split_seed: int = 0
    val_fraction: float = 0.125
    legacy_split: bool = False
    members: int = 1
    group_by: str | None = None
    order_by: str | None = None
    weight_by: str | None = None
    class_weight: ClassWeight | None = None
    drop: list[str] | None = None
    drop_incomplete: bool = False
    scaling: Literal["standard", "quantile", "both", "bounded"] = "standard"
    scale_only: list[str] | None = None
    target_means: Literal["none", "cross_fitted", "binned", "in_sample"] = "none"
    target_encoding: bool = False
    category_counts: bool = False
    generated_inputs: bool = False
    select_numbers: bool = False
    extrapolate: bool = False
    max_categories: int = limits.KEPT_CATEGORIES
    transforms: list[nn.Module] | None = None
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
            "order_by cannot go with split: rows": not self.order_by or self.split != "rows",
            "scale_only needs scaling: standard": self.scale_only is None or self.scaling == "standard",
        }
        if broken := [rule for rule, holds in rules.items() if not holds]:
            raise UserError(f"{broken[0]}.")

    # Source -> table

    @property
    def dataset(self) -> str:
        """The name in results."""
        return self.name

    def read(self) -> pd.DataFrame:
        """The features and the target. Each column is of the kind that it would be in a user's file."""
        raise NotImplementedError

    def load(self) -> Table:
        return self.table_of(self.read(), self.label, self.objective)

    @cached_property
    def table(self) -> Table:
        return self.load()

    def table_of(self, frame: pd.DataFrame, target: str, task: Task, test_folds: np.ndarray | None = None) -> Table:
        if isinstance(target, (list, tuple)):
            raise UserError(f"{self.dataset} has several targets, {list(target)}, and a model can predict only one.")
        for name in (target, self.group_by, self.order_by, self.weight_by, *(self.drop or ())):
            if name is not None and name not in frame:
                raise UserError(f"{self.dataset} has no column {name!r}.")
        frame = frame.reset_index(drop=True).dropna(subset=None if self.drop_incomplete else [target])
        not_features = (target, self.group_by, self.weight_by, *(self.drop or ()))
        features = frame.drop(columns=[name for name in not_features if name])
        if self.is_typed or self.legacy_split:
            table = Table.build(features, frame[target], task)
        else:
            from kanbench.data.files.infer import read_frame
            from kanbench.data.files.targets import put_positive_last

            table = read_frame(features, frame[target], task)
            put_positive_last(table, None)
        if self.group_by:
            table.groups = pd.factorize(frame[self.group_by])[0]
        if self.order_by:
            from kanbench.data.files.infer import as_times

            times = frame[self.order_by]
            table.times = pd.factorize(times if self.legacy_split else as_times(times), sort=True)[0]
        if self.weight_by:
            table.weights = pd.to_numeric(frame[self.weight_by], errors="coerce").to_numpy(float)
        if test_folds is not None:
            table.test_folds = test_folds[frame.index]
        return table

    # Table -> split

    def groups(self) -> np.ndarray:
        """Rows with the same number stay on one side of every split."""
        if self.table.groups is not None:
            return self.table.groups
        return upgrades.duplicate_groups(self.table) if self.legacy_split else splits.duplicate_groups(self.table)

    def split_rows(self) -> splits.Split:
        table = self.table
        if self.split == "none":
            return splits.without_test(table, self.groups(), self.val_fraction, self.split_seed)
        if table.times is not None:
            split = splits.by_time(table.times, self.folds, self.fold, self.val_fraction)
            if table.groups is None:
                return split
            return splits.of_new_groups(split, table.groups, self.folds, self.fold, self.split_seed)
        if self.split == "rows":
            return splits.by_row(table, self.folds, self.val_fraction, self.split_seed)
        return splits.by_fold(table, self.groups(), self.folds, self.fold, self.val_fraction, self.split_seed)

    # Split -> encoder -> tensors

    def make_blocks(self, schema: Schema) -> list[Block]:
        """The encoder's blocks, in the order of their inputs. A subclass may add its own."""
        if unknown := set(self.scale_only or ()) - set(schema.numbers):
            raise UserError(f"scale_only names {sorted(unknown)}, which are not numeric columns.")
        levels = [len(categories) for categories in schema.vocabulary.values()]
        blocks: list[Block] = []
        if self.scaling == "standard":
            blocks.append(Standardize([self.scale_only is None or name in self.scale_only for name in schema.numbers]))
        else:
            blocks.append(Quantiles(skip_binary=self.scaling != "quantile"))
        if self.target_means != "none":
            blocks.append(TargetMeans(binned=self.target_means == "binned"))
        if self.category_counts:
            blocks.append(CategoryCounts(levels))
        if self.target_encoding:
            blocks.append(TargetEncoding(levels))
        if self.generated_inputs:
            blocks += [Arithmetic(), Crosses()]
        if self.scaling in ("both", "bounded"):
            blocks.append(RobustStandardize() if self.scaling == "both" else BoundedStandardize())
        if self.select_numbers and len(schema.numbers) > len(self.table.target) / 2:
            blocks = [
                Selected(block) if isinstance(block, (Quantiles, RobustStandardize)) else block for block in blocks
            ]
        return [*blocks, MissingIndicator(), OneHot([min(count, self.max_categories) for count in levels])]

    @cached_property
    def prepared(self) -> Prepared:
        if self.members > 1:
            from kanbench.training.bags.data import prepare_bag

            return prepare_bag(self)
        split = self.split_rows()
        return self.encode(split, [split.train], self.training_target(split.train), Encoder)

    def training_target(self, rows: np.ndarray) -> Target:
        table = self.table
        is_iid, in_sample = table.groups is None and table.times is None, self.target_means == "in_sample"
        return Target(table.target[rows], len(table.classes or ()), self.groups()[rows], is_iid, in_sample)

    def encode(self, split: splits.Split, training_rows: list, target: Target, make_encoder: Any) -> Prepared:
        """Fit an encoder to the training rows, unless a trained model has brought its own, and encode each part."""
        table, train = self.table, split.train
        if self.trained and self.trained.identity != self._identity(training_rows):  # it has seen other rows
            raise UserError("the model was trained on another split of this table. Use its run's config.yaml.")
        schema = self.trained.schema if self.trained else Schema.fit(table, train, self.max_categories)
        numbers, codes = schema.arrays(table.features)
        if self.trained:
            encoder = self.trained.encoder
        else:
            encoder = make_encoder(self.make_blocks(schema), self.transforms or ())
            encoder.fit(numbers[train], codes[train], target)
            one_hot = sum(min(len(levels), self.max_categories) for levels in schema.vocabulary.values())
            limits.check("inputs after encoding", len(schema.numbers) + one_hot)
            limits.check("cells after encoding", encoder.width * len(numbers))
            if self.extrapolate and schema.numbers and not table.classes:
                # In a time order, the trend takes over where the first network's rows end.
                rows = train if table.times is None else min(training_rows, key=len)
                encoder.trend = fit_trend(encoder, numbers[rows], codes[rows], table.target[rows])

        offset = (torch.zeros(len(numbers), 1) + encoder.offset(torch.from_numpy(numbers))).double()[:, 0]
        learned = torch.tensor(table.target) if table.classes else encoder.target(torch.tensor(table.target) - offset)
        inputs = encoder.cross_fit(numbers[train], codes[train], target)
        if not self.trained:
            with torch.random.fork_rng(devices=[]):
                encoder.fit_transforms(inputs, learned[train], target)
            require_storable(encoder, numbers[:CHECKED_ROWS], codes[:CHECKED_ROWS])
        with torch.no_grad():
            tensors = {"train": (encoder.apply_transforms(inputs), learned[train])}
        for part, rows in (("val", split.val), ("test", split.test)):
            tensors[part] = encoder.encode(numbers[rows], codes[rows]), learned[rows]
        weights = row_weights(table, train, self.class_weight)
        return Prepared(split, schema, encoder, tensors, table.target, offset.numpy(), weights)

    # Tensors -> batches

    def setup(self, stage: str) -> None:
        if not len(self.prepared.split.val) and self.trainer is not None:
            self.trainer.limit_val_batches = 0

    def train_dataloader(self) -> Batches:
        """A batch is `(inputs, target)`, and then the rows' weights if there are any."""
        rows = max(map(len, self.prepared.training_rows))
        size = min(self.batch_size, max(SMALLEST_BATCH, math.ceil(rows / self.min_batches)))
        batches = self.prepared.batches("train", size, seed=torch.initial_seed())
        if self.trainer is not None:
            batches.rank, batches.world = self.trainer.global_rank, self.trainer.world_size
            batches.reshuffle = not self.trainer.overfit_batches  # type: ignore[attr-defined]
            batches.to(self.trainer.strategy.root_device)
        return batches

    def val_dataloader(self) -> Batches:
        """Every process gets all the rows, so that scores do not depend on the number of processes."""
        return self.prepared.batches("val", EVALUATION_BATCH)

    def test_dataloader(self) -> Batches:
        return self.prepared.batches("test", EVALUATION_BATCH)

    def predict_dataloader(self) -> Batches:
        return self.test_dataloader()

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        """A short cut past Lightning's search for tensors, which a small step would feel."""
        if type(batch) is tuple and all(type(part) is Tensor for part in batch):
            return tuple(part.to(device) for part in batch)
        return super().transfer_batch_to_device(batch, device, dataloader_idx)

    # Working with a trained model

    def _identity(self, training_rows: list[np.ndarray]) -> dict[str, str]:
        return {"table": self.table.fingerprint, "training_rows": "".join(map(splits.fingerprint, training_rows))}

    def preprocessing(self) -> Preprocessing:
        """What a model that trains on this data must keep of it."""
        prepared = self.prepared
        return Preprocessing(prepared.schema, prepared.encoder, self._identity(prepared.training_rows))

    def with_table(self, table: Table) -> Self:
        """A copy that takes this table, which is already in memory, in place of loading its own."""
        other = copy.copy(self)
        vars(other).pop("prepared", None)
        other.table = table
        return other

    def with_preprocessing(self, trained: Preprocessing) -> Self:
        """A copy that is encoded as a trained model expects."""
        if self.table.fingerprint != trained.identity["table"]:
            raise UserError("this is not the table that the model was trained on. Use `predict` for new rows.")
        other = self.with_table(self.table)
        other.trained = trained  # type: ignore[misc]
        other.preprocessing()  # which refuses another split
        return other

    def require_encoded_for(self, trained: Preprocessing) -> None:
        """Refuse, unless a trained model would get the same rows and inputs from this DataModule as it is."""
        if self.prepared.encoder is trained.encoder:
            return
        ours, theirs = self.prepared.tensors["train"][0], self.with_preprocessing(trained).prepared.tensors["train"][0]
        if ours.shape != theirs.shape or not ours.allclose(theirs, atol=1e-5):
            raise UserError("the model was trained on inputs that were encoded otherwise. Use `load_run(...).data()`.")
