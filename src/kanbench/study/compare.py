"""`compare`: the strong sweep, on a user's table."""

import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from kanbench import UserError
from kanbench.data import limits
from kanbench.data.files.infer import read_table
from kanbench.data.files.options import ReadOptions
from kanbench.data.table import Table
from kanbench.paths import CONFIGS
from kanbench.reporting.study import load_study
from kanbench.reporting.verdict import kan_standing
from kanbench.study.spec import Dataset, Sweep, read_sweep

FEWEST_ROWS = 20
GIVEAWAY = 0.95  # the share of the trivial model's error that one column removes
PROBE_ROWS = 10_000


def _error_removed(column: pd.Series, target: np.ndarray, classify: bool) -> float:
    """By a small tree on this column alone, fitted to half of the rows and scored on the others."""
    from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

    fit, held = slice(0, None, 2), slice(1, None, 2)
    if column.dtype == "category":  # ordering the levels by their mean target lets a tree separate them
        codes = column.cat.codes.to_numpy()
        column = pd.Series(codes).map(pd.Series(target[fit]).groupby(codes[fit]).mean())
    x = column.rank().to_numpy()[:, None]
    kind = DecisionTreeClassifier if classify else DecisionTreeRegressor
    guess = kind(max_leaf_nodes=64, random_state=0).fit(x[fit], target[fit]).predict(x[held])
    if classify:
        error, trivial = np.mean(guess != target[held]), 1 - np.bincount(target[held]).max() / len(guess)
    else:
        error, trivial = np.mean((guess - target[held]) ** 2), target[held].var()
    return float(1 - error / trivial) if trivial else 0.0


def giveaways(table: Table) -> list[str]:
    """Features that alone nearly determine the target. This warns only, and chooses nothing."""
    rows = np.random.default_rng(0).permutation(len(table.target))[:PROBE_ROWS]
    features, target = table.features.iloc[rows], table.target[rows]
    return [name for name in features if _error_removed(features[name], target, bool(table.classes)) >= GIVEAWAY]


def describe(path: Path, target: str, options: ReadOptions, **selection: Any) -> Table:
    """The table, with warnings added to its notes."""
    table = read_table(path, target, options, **selection)
    if len(table.target) < FEWEST_ROWS:
        raise UserError(f"{path} has {len(table.target)} usable rows, and a comparison needs {FEWEST_ROWS}.")
    inputs = sum(
        1 if cells.dtype == float else min(cells.nunique(), limits.KEPT_CATEGORIES)
        for _, cells in table.features.items()
    )
    limits.check("inputs after encoding", inputs)
    limits.check("cells after encoding", inputs * len(table.target))
    for name in giveaways(table):
        table.notes.append(
            f"Warning: {name!r} alone nearly determines the target. If it is not known when you predict, use --drop."
        )
    return table


def compare_spec(path: Path, table: Table, options: dict[str, Any]) -> Sweep:
    sweep = read_sweep(CONFIGS / "sweeps" / "strong.yaml")
    arguments = {"path": str(path.resolve()), "target": table.target_name, **options}
    name = Path(path.name.removesuffix(".gz")).stem
    dataset = Dataset(
        [str(CONFIGS / "table.yaml")],
        set={"data": {"class_path": "kanbench.data.user.File", "init_args": arguments}},
    )
    title = f"KAN, MLP or trees for {path.name}?"
    return replace(sweep, title=title, notes=table.notes, datasets={name: dataset})


def keep_best(out: Path) -> str:
    """Copy the first split's KAN, at the width that its validation rows chose, to `best/`."""
    study, best = load_study(out), out / "best"
    if best.exists() and not (best / "result.json").exists():
        raise UserError(f"{best} is in the way, and is not a kanbench run.")
    shutil.rmtree(best, ignore_errors=True)
    kans = study.chosen[study.chosen.model == "kan"].sort_values(["split_seed", "fold"])
    if kans.empty:
        return "No KAN finished training, so there is no best/."
    partial = out / ".partial-best"
    shutil.rmtree(partial, ignore_errors=True)
    shutil.copytree(out / kans.run.iloc[0], partial)
    partial.rename(best)
    return f"{best} holds the first split's KAN, of width {kans.width.iloc[0]:.0f}. {kan_standing(study)}"
