"""What `compare` says of a file before it trains: how it was read, and any column that gives the target away."""

import hashlib
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from kanbench import UserError, outputs
from kanbench.data import limits
from kanbench.data.files.cells import cells_of
from kanbench.data.files.infer import read_table
from kanbench.data.files.layout import check_names, name_key
from kanbench.data.files.options import ReadOptions
from kanbench.data.table import Table

FEWEST_ROWS = 20
GIVEAWAY = 0.95  # the share of the constant baseline's error that one column removes
ALIKE = 0.8  # how much neighbours' targets may differ, as a share of how much any two rows' do
PROBE_ROWS = 10_000


def _error_removed(column: pd.Series, target: np.ndarray, classify: bool) -> float:
    """By a small tree on this column alone, fitted to half of the rows and scored on the others."""
    from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

    fit, held = slice(0, None, 2), slice(1, None, 2)
    if column.dtype == "category":  # ordering the levels by their mean target lets a tree separate them
        codes = pd.Series(column.cat.codes.to_numpy())
        # Rare levels count as one, so that the tree knows what to do with those that it has not seen.
        codes = codes.where(codes.map(codes[fit].value_counts()) > 1, -1)
        column = codes.map(pd.Series(target)[fit].groupby(codes[fit]).mean())
    x = column.rank().to_numpy()[:, None]
    kind = DecisionTreeClassifier if classify else DecisionTreeRegressor
    guess = kind(max_leaf_nodes=64, random_state=0).fit(x[fit], target[fit]).predict(x[held])
    if classify:
        error, constant = np.mean(guess != target[held]), 1 - np.bincount(target[held]).max() / len(guess)
    else:
        error, constant = np.mean((guess - target[held]) ** 2), target[held].var()
    return float(1 - error / constant) if constant else 0.0


def _is_worth_a_tree(column: pd.Series, target: np.ndarray, classify: bool) -> bool:
    """A column cannot give the target away unless rows that are neighbours in it have similar targets."""
    neighbours = target[np.argsort(column.cat.codes if column.dtype == "category" else column.to_numpy())]
    steps = [np.diff(own) != 0 if classify else np.diff(own) ** 2 for own in (neighbours, target)]
    return bool(steps[0].mean() <= ALIKE * steps[1].mean())


def giveaways(table: Table) -> list[str]:
    """Features that alone nearly determine the target. This warns only, and chooses nothing."""
    rows = np.random.default_rng(0).permutation(len(table.target))[:PROBE_ROWS]
    features, target = table.features.iloc[rows], table.target[rows]
    classify = bool(table.classes)
    suspects = {str(name): cells for name, cells in features.items() if _is_worth_a_tree(cells, target, classify)}
    return [name for name, cells in suspects.items() if _error_removed(cells, target, classify) >= GIVEAWAY]


def stored(frame: pd.DataFrame, out: Path | None) -> Path:
    """Save a DataFrame in the comparison's folder, since each run reads its table from a file."""
    check_names(list(map(str, frame.columns)))
    cells = cells_of(frame)
    content = cells.frame.astype(dict.fromkeys(cells.categories, "category")).to_parquet(index=False)
    digest = hashlib.sha256(content).hexdigest()[:6]
    path = (out or Path("lightning_logs", f"compare_table_{digest}")) / "table.parquet"
    job = f"storing the DataFrame {digest}"  # so that no other takes its place
    outputs.claim(job, path)
    with outputs.writing(path, job) as partial:
        partial.write_bytes(content)
    return path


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
    when = selection.get("order_by")
    clock = [column.features for column in table.columns if when and name_key(column.name) == name_key(when)]
    for name in giveaways(table):
        if any(name in features for features in clock):  # the time is always known, and a trend is no leak
            continue
        table.notes.append(
            f"Warning: {name!r} alone nearly determines the target. If it is not known when you predict, use --drop."
        )
    return table


def summary(table: Table) -> list[str]:
    """What was understood of a file, as lines to print."""
    task = f"Task: {'classification' if table.classes else 'regression'} of {table.target_name!r}"
    if table.classes:
        task += f", {len(table.classes)} classes: {', '.join(table.classes[:12])}" + ", ..." * (len(table.classes) > 12)
        task += f". The positive one is {table.classes[1]}" * (len(table.classes) == 2)
    columns = [f"  {name}: {reading}" for name, reading in table.readings.items()]
    return [task, f"Rows: {len(table.target):,}", "Columns:", *columns, *table.notes]
