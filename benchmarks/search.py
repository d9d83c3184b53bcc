"""A random search for a model's defaults on the development tables, and the main effect of each value.

Each table gets draws of its own, so every run bears on every option. That takes far fewer runs than trying one change
at a time. The searches are in search.yaml, and only the runs that search.csv lacks are made.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import yaml
from bagged_catboost import tables
from recipes import run, workers

from kanbench.study.trials import draw

SEARCHES: dict[str, Any] = yaml.safe_load(Path(__file__).with_suffix(".yaml").read_bytes())
RUNS = Path(__file__).with_suffix(".csv")
FARTHEST = 0.04  # of a log error from its table's median, or a few tables with tiny errors would drown the rest


def wanted_runs(name: str) -> list[tuple[str, str, str]]:
    """The search, table and settings of each."""
    space, draws = SEARCHES[name]["space"], SEARCHES[name]["draws"]
    return [
        (name, table, json.dumps(settings))
        for seed, table in enumerate(tables())
        for settings in draw(space, draws + 1, seed, defaults={})[1:]
    ]


def main_effects(runs: pd.DataFrame) -> pd.DataFrame:
    """Least squares, within each table. The ratios are to each option's first value."""
    space = SEARCHES[runs.search.iloc[0]]["space"]
    settings = runs.settings.map(json.loads)
    indicators = {
        (option, str(value)): settings.map(lambda drawn, option=option, value=value: drawn[option] == value)
        for option, values in space.items()
        for value in values[1:]
    }
    design = pd.DataFrame(indicators, dtype=float)
    design -= design.groupby(runs.table).transform("mean")
    logs = np.log(runs[["test_error", "val_error", "cpu_seconds"]])
    logs -= logs.groupby(runs.table).transform("median")
    logs[["test_error", "val_error"]] = logs[["test_error", "val_error"]].clip(-FARTHEST, FARTHEST)
    logs -= logs.groupby(runs.table).transform("mean")
    inverse = np.linalg.pinv(design)
    effects = pd.DataFrame(inverse @ logs.to_numpy(), design.columns, logs.columns)
    residuals = logs.test_error - design @ effects.test_error
    return np.exp(effects).assign(standard_error=np.sqrt(inverse**2 @ residuals**2)).round(3)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("searches", nargs="+", choices=list(SEARCHES))
    parser.add_argument("--workers", type=int)
    options = parser.parse_args()
    keys = ["search", "table", "settings"]
    for name in options.searches:
        done = pd.read_csv(RUNS, index_col=keys).index if RUNS.exists() else []
        pool, configs = workers(options.workers), SEARCHES[name]["configs"]
        missing = [key for key in wanted_runs(name) if key not in done]
        jobs = {key: pool.submit(run, [*configs, json.loads(key[2])], key[1], 0) for key in missing}
        for key, job in jobs.items():
            row = pd.DataFrame([dict(zip(keys, key)) | job.result()])
            row.to_csv(RUNS, mode="a", header=not RUNS.exists(), index=False, float_format="%.6g")
        print(name, main_effects(pd.read_csv(RUNS).query("search == @name")).to_string(), sep="\n")
