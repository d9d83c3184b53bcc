"""The default estimator beside pytabkit's RealMLP and TabM, each as it comes, on one thread."""

import logging
import time
import warnings
from collections.abc import Iterator
from statistics import geometric_mean
from typing import Any

import numpy as np
import pandas as pd
import torch
from bagged_catboost import FOLDER, FOLDS, error, tables
from timing import table

from kanbench.data.benchmarks import Indexed
from kanbench.estimators import KANClassifier, KANRegressor

TABLES, MOST_ROWS = 8, 4_000  # the first so many development tables of this size
SPLIT_SEED = 2  # the recipe was chosen on splits 0 and 1


def _models(classify: bool) -> list[Any]:
    import pytabkit

    kind = "Classifier" if classify else "Regressor"
    # By default they stop by accuracy, which is not what is scored here.
    options = {
        "device": "cpu",
        "n_threads": 1,
        "random_state": 0,
        "val_metric_name": "cross_entropy" if classify else None,
    }
    rivals = [getattr(pytabkit, f"{name}_{kind}")(**options) for name in ("RealMLP_TD", "TabM_D")]
    return [KANClassifier() if classify else KANRegressor(), *rivals]


def _without_gaps(features: pd.DataFrame, train: np.ndarray) -> pd.DataFrame:
    """pytabkit takes no missing numbers, so it gets their medians and a flag, as it does in TabArena."""
    numbers = features.select_dtypes(float)
    flags = numbers.loc[:, numbers.isna().any()].isna().astype(float).add_suffix(" is missing")
    return features.fillna(numbers.iloc[train].median().fillna(0)).join(flags)


def _scores(data: Indexed) -> Iterator[tuple[float, float]]:
    (train, _, test), features, target = data.split_rows(), data.table.features, data.table.target
    filled = _without_gaps(features, train)
    for model, x in zip(_models(bool(data.table.classes)), (features, filled, filled)):
        start = time.process_time()
        model.fit(x.iloc[train], target[train])
        seconds = time.process_time() - start
        answers = model.predict_proba(x.iloc[test]) if data.table.classes else model.predict(x.iloc[test])
        yield seconds, error(np.reshape(answers, (len(test), -1)).astype(float), target[test])


def rivals() -> None:
    torch.set_num_threads(1)
    logging.disable(logging.INFO)
    warnings.simplefilter("ignore")
    loaded = {
        name: Indexed(folder=FOLDER, entry=name, folds=FOLDS, split_seed=SPLIT_SEED, val_fraction=0)
        for name in tables()
    }
    chosen = [(name, data) for name, data in loaded.items() if len(data.table.target) <= MOST_ROWS][:TABLES]
    for outputs in (2, 1):  # compiles
        (KANClassifier if outputs > 1 else KANRegressor)(epochs=1).fit(np.random.rand(200, 20), np.arange(200) % 2)

    def rows() -> Iterator[list[str]]:
        ratios = []
        for name, data in chosen:
            (seconds, ours), *theirs = _scores(data)
            ratios.append([ratio for own, their_error in theirs for ratio in (own / seconds, ours / their_error)])
            yield [name, f"{seconds:.1f}", *(f"{ratio:.2f}" for ratio in ratios[-1])]
        yield ["geometric mean", "", *(f"{geometric_mean(column):.2f}" for column in zip(*ratios))]

    against = [heading for name in ("RealMLP", "TabM") for heading in (f"Speed-up over {name}", "Error over its")]
    table("The default estimator's `fit`", ["Table", "CPU seconds", *against], rows())
