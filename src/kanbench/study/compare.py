"""`compare`: the strong sweep, on a user's table."""

import hashlib
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from kanbench import UserError, outputs
from kanbench.data import limits
from kanbench.data.files.infer import read_table
from kanbench.data.files.options import ReadOptions
from kanbench.data.table import Table
from kanbench.paths import CONFIGS
from kanbench.reporting.files import EXPLANATIONS
from kanbench.reporting.metrics import METRICS
from kanbench.reporting.predictions import PREDICTIONS_FILE
from kanbench.reporting.study import load_study
from kanbench.reporting.verdict import kan_standing
from kanbench.study.folder import claim_study
from kanbench.study.sections import DatasetSection, Sweep
from kanbench.study.spec import read_sweep

FEWEST_ROWS = 20
GIVEAWAY = 0.95  # the share of the trivial model's error that one column removes
PROBE_ROWS = 10_000
BEST_FILES = ("config.yaml", "checkpoints/final.ckpt", PREDICTIONS_FILE, "result.json")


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


def _name(path: Path) -> str:
    return Path(path.name.removesuffix(".gz")).stem


def default_folder(path: Path, table: Table) -> Path:
    """One for each file and content, so that no table's study takes the place of another's."""
    digest = hashlib.sha256(bytes(path.resolve()) + table.fingerprint.encode()).hexdigest()[:6]
    return Path("lightning_logs", f"compare_{_name(path)}_{digest}")


def compare_spec(path: Path, table: Table, options: dict[str, Any], out: Path, metric: str | None) -> Sweep:
    """The sweep, once it is sure that nothing in `out` would be lost to it."""
    outputs_needed = len(table.classes or [table.target_name])
    usable = [name for name, stock in METRICS.items() if stock.applies(outputs_needed)]
    if metric not in (None, *usable):
        raise UserError(f"{metric!r} is not a metric for this target. There are: {', '.join(usable)}.")
    arguments = {"path": str(path.resolve()), "target": table.target_name, **options}
    dataset = DatasetSection(
        default=str(CONFIGS / "table.yaml"),
        set={"data": {"class_path": "kanbench.data.user.File", "init_args": arguments}},
    )
    sheet = f", sheet {options['sheet']}" if options["sheet"] else ""
    sweep = replace(
        read_sweep(CONFIGS / "sweeps" / "strong.yaml"),
        title=f"KAN, MLP or trees for {path.name}?",
        metric=metric,
        source=None,
        notes=table.notes,
        datasets={_name(path): dataset},
        job=f"comparing models of {table.target_name!r} in {outputs.seen_from(out, path)}{sheet}",
    )
    claim_study(sweep, out, *(out / "best" / name for name in BEST_FILES))
    return sweep


def keep_best(out: Path, job: str) -> str:
    """Copy the first split's KAN, at the width that its validation rows chose, to `best/`."""
    study = load_study(out)
    best = out / "best"
    kans = study.chosen[study.chosen.model == "kan"].sort_values(["split_seed", "fold"])
    source = None if kans.empty else out / kans.run.iloc[0]
    result = best / "result.json"
    if source is None or not result.exists() or result.read_bytes() != (source / "result.json").read_bytes():
        # All of the old model goes first, so that a kill cannot leave a mixture. Its explanations go with it.
        for name in (*reversed(BEST_FILES), *EXPLANATIONS):
            outputs.discard(best / name)
    if source is None:
        return "No KAN finished training, so there is no best/."
    for name in BEST_FILES:
        with outputs.writing(best / name, job) as partial:
            shutil.copyfile(source / name, partial)
    return f"{best} holds the first split's KAN, of width {kans.width.iloc[0]:.0f}. {kan_standing(study)}"
