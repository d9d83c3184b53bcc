"""Scores recipes on the development tables, beside the first of them and the cached scores of eight bagged CatBoosts.

Each argument is the name of a row of ablation.yaml, or else a config file to lay over the default recipe.
"""

import argparse
import logging
import tempfile
import time
from concurrent.futures import Executor
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import yaml
from bagged_catboost import CACHE, FOLDER, FOLDS, error, held, tables
from loky import get_reusable_executor

ROWS: dict[str, list[Any]] = yaml.safe_load(Path(__file__).with_name("ablation.yaml").read_bytes())


def score(recipe: str, table: str, split_seed: int) -> dict[str, Any]:
    configs = ROWS.get(recipe, ["recipes/bagged.yaml", recipe])
    return {"recipe": recipe, "table": table, "split_seed": split_seed, **run(configs, table, split_seed)}


def run(configs: list[Any], table: str, split_seed: int) -> dict[str, float]:
    """The CPU time is that of a whole run, from reading the table to storing the predictions."""
    logging.getLogger("kanbench").disabled = True  # each MLP would say that it has no kernel
    from kanbench.nn.fast import compiling
    from kanbench.results import read_predictions
    from kanbench.training.run import fit

    source = {"folder": FOLDER, "entry": table, "folds": FOLDS, "split_seed": split_seed}
    data = {"data": {"class_path": "kanbench.data.benchmarks.Indexed", "init_args": source}}
    start = time.process_time() - compiling.cpu_seconds
    with tempfile.TemporaryDirectory() as scratch:
        trainer = {"default_root_dir": scratch, "enable_progress_bar": False, "enable_checkpointing": False}
        folder = fit(data, *configs, {"trainer": trainer})
        seconds = time.process_time() - compiling.cpu_seconds - start
        parts = {part: read_predictions(folder, part) for part in ("val", "test")}
    errors = {f"{part}_error": error(found.answers, found.target) for part, found in parts.items()}
    return {**errors, "cpu_seconds": round(seconds, 2)}


def workers(count: int | None) -> Executor:
    return get_reusable_executor(count, env={"LOKY_MAX_MEMORY_LEAK_SIZE": "1e15", "OMP_NUM_THREADS": "1"})


def summary(scores: pd.DataFrame) -> pd.DataFrame:
    """Beside the first recipe and, on the tables for which it is cached, beside CatBoost."""
    keys = ["table", "split_seed"]
    both = scores.merge(scores[scores.recipe == scores.recipe.iloc[0]], on=keys, suffixes=("", "_first"))
    both = both.merge(pd.read_csv(CACHE)[[*keys, "error"]], how="left", on=keys)
    logs = np.log(both.test_error / both.test_error_first)
    both = both.assign(log=logs, held=held(logs), win=logs < 0, log_catboost=np.log(both.test_error / both.error))
    own = both.assign(cpu=both.cpu_seconds / both.cpu_seconds_first).groupby("recipe", sort=False)
    columns = {
        "Error over the first's": np.exp(own.log.mean()),
        "Held within 20%": np.exp(own.held.mean()),
        "Median": np.exp(own.log.median()),
        "Wins": own.win.sum(),
        "Of": own.size(),
        "CPU time, median table": own.cpu.median(),
        "Error over CatBoost's": np.exp(own.log_catboost.mean()),
        "Cached": own.log_catboost.count(),
    }
    return pd.DataFrame(columns).round(3)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipes", nargs="*", default=list(ROWS))
    parser.add_argument("--split-seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--tables", nargs="+")
    parser.add_argument("--workers", type=int)
    parser.add_argument("--out", type=Path, help="a CSV file of scores, to which only the missing ones are added")
    options = parser.parse_args()
    wanted = [(r, t, s) for r in options.recipes for s in options.split_seeds for t in options.tables or tables()]
    earlier = pd.read_csv(options.out).to_dict("records") if options.out and options.out.exists() else []
    rows = {(row["recipe"], row["table"], row["split_seed"]): row for row in earlier}
    pool = workers(options.workers)
    for key, job in {key: pool.submit(score, *key) for key in wanted if key not in rows}.items():
        rows[key] = job.result()
        if options.out:
            pd.DataFrame(rows.values()).to_csv(options.out, index=False)
    print(summary(pd.DataFrame(rows[key] for key in wanted)).to_string())
