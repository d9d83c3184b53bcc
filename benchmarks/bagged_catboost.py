"""Scores eight bagged CatBoosts on the development tables, and adds what is missing to bagged_catboost.csv.

CatBoost gets each table as it is. Only the rows of each part come from kanbench.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd

from kanbench.data.benchmarks import Indexed
from kanbench.data.index import read_index
from kanbench.paths import find_data
from kanbench.scores import score_for
from kanbench.training import metrics
from kanbench.training.bags.data import members_by_fold

CACHE = Path(__file__).with_suffix(".csv")
FOLDER = "development"
FOLDS = 3
MEMBERS = 8
FARTHEST = 1.2


def tables() -> list[str]:
    return list(read_index(find_data(FOLDER)))


def error(predictions: np.ndarray, target: np.ndarray) -> float:
    """TabArena's: 1 - AUROC for two classes, the log loss for more, and the RMSE for values."""
    metric = score_for(None, predictions.shape[1])
    return float(metric.error(metrics.score(predictions, target, [metric.name])[metric.name]))


def held(logs: pd.Series) -> pd.Series:
    """Logarithms of ratios of errors, held within 20%, so that one table with a tiny error cannot decide a mean."""
    return logs.clip(-np.log(FARTHEST), np.log(FARTHEST))


def score(name: str, split_seed: int) -> dict[str, object]:
    import catboost

    data = Indexed(folder=FOLDER, entry=name, folds=FOLDS, split_seed=split_seed, val_fraction=0)
    table, (rows, _, test) = data.table, data.split_rows()
    members = members_by_fold(data, rows, MEMBERS)
    features, target = table.features, table.target
    kind = catboost.CatBoostClassifier if table.classes else catboost.CatBoostRegressor
    predictions = np.zeros((len(test), len(table.classes or [0])))
    start = time.process_time()
    for member, (train, val) in enumerate(members):
        model = kind(
            iterations=2000,
            learning_rate=0.05,
            early_stopping_rounds=50,
            cat_features=list(features.select_dtypes("category")),
            random_seed=member,
            thread_count=1,
            allow_writing_files=False,
            verbose=False,
        )
        model.fit(features.iloc[train], target[train], eval_set=(features.iloc[val], target[val]))
        predict = model.predict_proba if table.classes else model.predict
        predictions += predict(features.iloc[test], thread_count=1).reshape(predictions.shape) / MEMBERS
    seconds = round(time.process_time() - start, 1)
    return {"table": name, "split_seed": split_seed, "error": error(predictions, target[test]), "cpu_seconds": seconds}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("split_seeds", type=int, nargs="+")
    for split_seed in parser.parse_args().split_seeds:
        for name in tables():
            cached = pd.read_csv(CACHE, index_col=["table", "split_seed"]).index if CACHE.exists() else []
            if (name, split_seed) not in cached:
                row = pd.DataFrame([score(name, split_seed)])
                row.to_csv(CACHE, mode="a", header=not CACHE.exists(), index=False)
