"""Baselines from other libraries: LightGBM, CatBoost, and any estimator in scikit-learn's style."""

import copy
import importlib
import inspect
import sys
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import nn

from kanbench import UserError
from kanbench.data.base import TableModule
from kanbench.training.baselines import Baseline
from kanbench.training.baselines.arrays import CatBoostModel, catboost_frame

PATIENCE = 50  # rounds without a better validation loss


def _library(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except (ImportError, OSError) as error:  # OSError: on macOS, LightGBM needs an OpenMP library
        raise UserError(f"{name} needs the rivals extra, pip install '.[rivals]': {error}") from error


@dataclass
class LightGBM(Baseline):
    """On the raw numbers and categories, stopped early on the validation rows. The options are LightGBM's own.

    Args:
        min_child_samples: By default 20, or fewer on a small table.
        reg_lambda: At LightGBM's default of 0, leaves for very rare classes blow up.
    """

    name = "lightgbm"
    libraries = ("lightgbm",)
    raw = True

    n_estimators: int = 2000
    learning_rate: float = 0.05
    num_leaves: int = 31
    min_child_samples: int | None = None
    reg_lambda: float = 1.0
    colsample_bytree: float = 1.0
    subsample: float = 1.0
    extra_trees: bool = False
    min_data_per_group: int = 100
    cat_smooth: float = 10.0
    max_cat_to_onehot: int = 4

    def __post_init__(self) -> None:
        self.library = _library("lightgbm")

    def fit(self, data: TableModule, seed: int) -> Any:
        inputs, target = self.rows(data, "train")
        kind = self.library.LGBMClassifier if data.table.classes else self.library.LGBMRegressor
        estimator = kind(
            subsample_freq=1,
            random_state=seed,
            # On macOS it has another OpenMP library than torch, and threads from both crash.
            n_jobs=1 if sys.platform == "darwin" else torch.get_num_threads(),
            deterministic=True,
            force_col_wise=True,
            verbose=-1,
            **asdict(self) | {"min_child_samples": self.min_child_samples or self.leaf_rows(data)},
        )
        stopping = {}
        if validation := self.validation(data):
            stopper = self.library.early_stopping(PATIENCE, verbose=False)
            stopping = {"eval_X": validation[0], "eval_y": validation[1], "callbacks": [stopper]}
        categories = list(range(len(data.prepared.schema.numbers), inputs.shape[1]))
        return estimator.fit(inputs, target, self.weights(data), categorical_feature=categories, **stopping)


@dataclass
class CatBoost(Baseline):
    """On the raw numbers and categories, stopped early on the validation rows. The options are CatBoost's own."""

    name = "catboost"
    libraries = ("catboost",)
    raw = True

    iterations: int = 2000
    learning_rate: float = 0.05
    depth: int = 6
    l2_leaf_reg: float = 3.0
    random_strength: float = 1.0
    rsm: float = 1.0
    one_hot_max_size: int = 2

    def __post_init__(self) -> None:
        self.library = _library("catboost")

    def inputs(self, data: TableModule, part: str) -> Any:
        return catboost_frame(super().inputs(data, part), len(data.prepared.schema.numbers))

    def fit(self, data: TableModule, seed: int) -> Any:
        inputs, target = self.rows(data, "train")
        kind = self.library.CatBoostClassifier if data.table.classes else self.library.CatBoostRegressor
        estimator = kind(
            cat_features=list(range(len(data.prepared.schema.numbers), inputs.shape[1])),
            random_seed=seed,
            thread_count=torch.get_num_threads(),
            allow_writing_files=False,
            verbose=False,
            **asdict(self),
        )
        validation = self.validation(data)
        stopping = {"eval_set": validation, "early_stopping_rounds": PATIENCE} if validation else {}
        return estimator.fit(inputs, target, sample_weight=self.weights(data), **stopping)

    def to_torch(self, estimator: Any, data: TableModule, inputs: int) -> nn.Module | None:
        with tempfile.TemporaryDirectory() as scratch:
            estimator.save_model(str(Path(scratch, "model")))
            model = np.fromfile(Path(scratch, "model"), np.uint8)
        encoder = data.prepared.encoder
        state = {
            "catboost": torch.from_numpy(model),
            "sizes": torch.tensor([len(data.prepared.schema.numbers), data.prepared.schema.outputs]),
            "classes": torch.tensor(np.asarray(estimator.classes_ if data.table.classes else [], np.int64)),
            "target_scaling": torch.cat([encoder.target.mean, encoder.target.scale]),
        }
        return CatBoostModel(state)


class Estimator(Baseline):
    """Any class with scikit-learn's `fit`, and `predict_proba` or `predict`.

    It gets the run's seed as `random_state`, and the validation rows as `X_val` and `y_val`, if it takes those.

    Args:
        classifier: The class's path, for tables with classes.
        regressor: The class's path, for the others.
        options: Its arguments.
        takes: The networks' `encoded` inputs, or the table's own `frame`, with its categories and gaps.
    """

    def __init__(
        self,
        classifier: str | None = None,
        regressor: str | None = None,
        options: dict[str, Any] | None = None,
        takes: Literal["encoded", "frame"] = "encoded",
    ) -> None:
        if not (classifier or regressor):
            raise UserError("an Estimator needs a `classifier`, a `regressor`, or both.")
        paths = {"classifier": classifier, "regressor": regressor}
        self.estimators = {role: _build(path, options or {}) for role, path in paths.items() if path}
        self.name = type(next(iter(self.estimators.values()))).__name__.lower()  # type: ignore[misc]
        self.options = options or {}
        self.takes = takes

    def inputs(self, data: TableModule, part: str) -> Any:
        if self.takes == "encoded":
            return super().inputs(data, part)
        return data.table.features.iloc[data.prepared.rows(part)].reset_index(drop=True)

    def fit(self, data: TableModule, seed: int) -> Any:
        role = "classifier" if data.table.classes else "regressor"
        if (estimator := copy.deepcopy(self.estimators.get(role))) is None:
            raise UserError(f"{data.dataset} needs a {role}, and this Estimator names none.")
        if role == "classifier" and not hasattr(estimator, "predict_proba"):
            raise UserError(f"{type(estimator).__name__} has no predict_proba, which the metrics need.")
        if hasattr(estimator, "random_state") and "random_state" not in self.options:
            estimator.random_state = seed
        accepted = inspect.signature(estimator.fit).parameters
        extra = {}
        if "X_val" in accepted and (validation := self.validation(data)):
            extra = {"X_val": validation[0], "y_val": validation[1]}
        if (weights := self.weights(data)) is not None:
            if "sample_weight" not in accepted:
                raise UserError(f"{type(estimator).__name__} takes no sample_weight, so it cannot train with weights.")
            extra["sample_weight"] = weights
        estimator.fit(*self.rows(data, "train"), **extra)
        return estimator


def _build(path: str, options: dict[str, Any]) -> Any:
    module, _, name = path.rpartition(".")
    try:
        return getattr(importlib.import_module(module), name)(**options)
    except (ImportError, AttributeError, TypeError, ValueError) as error:
        raise UserError(f"cannot build {path}: {error}") from error
