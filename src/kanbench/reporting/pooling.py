"""One ratio of errors for many data sets, which are taken as a sample of the tables that a user might have.

A few tables with near-zero errors would decide a mean, so the estimate is Hodges and Lehmann's: the median of all
pairwise means of the log ratios. Its interval and p-value are those of Wilcoxon's signed-rank test.
"""

from collections.abc import Iterable
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np
import pandas as pd

from kanbench.reporting import statistics
from kanbench.reporting.study import SPLIT, WITHIN, Study

FARTHEST = 1_000  # stands for the ratio where an error is zero
LARGE_TABLE = 5_000  # rows


class Pooled(NamedTuple):
    ratio: float
    low: float  # of the 95% interval, which takes six data sets
    high: float
    p: float
    wins: int  # data sets with a ratio under 1
    datasets: int


def pool(ratios: Iterable[float]) -> Pooled:
    logs = np.log(pd.Series(ratios, dtype=float).dropna().clip(1 / FARTHEST, FARTHEST).to_numpy())
    means = np.sort(np.add.outer(logs, logs)[np.triu_indices(len(logs))] / 2)
    # With no difference, each rank counts towards the signed-rank sum with a probability of a half.
    null = reduce(np.convolve, (np.r_[0.5, np.zeros(rank), 0.5] for rank in range(len(logs))), np.ones(1)).cumsum()
    estimate, low, high, p = np.median(means) if len(logs) else np.nan, np.nan, np.nan, np.nan
    if beyond := int((null <= statistics.ALPHA / 2).sum()):
        low, high = means[beyond - 1], means[-beyond]
        p = min(1, 2 * null[min((means >= 0).sum(), (means <= 0).sum())])
    return Pooled(*np.exp([estimate, low, high]), p, int((logs < 0).sum()), len(logs))  # type: ignore[call-arg]


def error_ratios(study: Study, other: str) -> pd.Series:
    """The reference's over the other model's, on each data set. A metric that can be negative has none."""
    table = statistics.differences(study, second=other)
    has_ratio = [study.errors(dataset).min(axis=None) >= 0 for dataset in table.index]
    return table.ratio.fillna(float(FARTHEST) ** -table.lead).loc[has_ratio]


def against_each(study: Study) -> pd.DataFrame:
    """A `Pooled` for each other model, and its finding after Holm's correction over those."""
    rows = [pool(error_ratios(study, other)) for other in study.other_models]
    table = pd.DataFrame(rows, study.other_models, list(Pooled._fields))
    table["p_holm"] = statistics.holm(table.p.to_numpy(float))
    leaders = np.where(table.ratio < 1, study.reference, table.index)  # type: ignore[arg-type]
    table["winner"] = np.where(table.p_holm < statistics.ALPHA, leaders, "")
    return table.assign(finding=list(map(statistics.finding, table.low, table.high, table.winner)))


def by_subgroup(study: Study, other: str) -> pd.DataFrame:
    """A `Pooled` for each task, for small and for large tables, and for each of the sweep's own subgroups."""
    ratios = error_ratios(study, other)
    tasks = study.runs.groupby("dataset").outputs.first().clip(upper=3)
    is_large = pd.Series({dataset: sum(rows) >= LARGE_TABLE for dataset, rows in study.rows.items()})
    subgroups = {
        "regression": tasks.index[tasks == 1],
        "two classes": tasks.index[tasks == 2],
        "more classes": tasks.index[tasks == 3],
        f"under {LARGE_TABLE:,} rows": is_large.index[~is_large],
        f"{LARGE_TABLE:,} rows or more": is_large.index[is_large],
    }
    rows = {name: pool(ratios.reindex(datasets)) for name, datasets in (subgroups | study.subgroups).items()}
    return pd.DataFrame(rows.values(), list(rows)).query("datasets > 0")


def cost_ratio(study: Study, other: str, cost: str) -> Pooled:
    """Of the chosen runs' `parameters`, `flops_per_row` or `cpu_seconds`: the reference's over the other model's."""
    costs = study.chosen.groupby(WITHIN)[cost].mean().unstack("model")
    shared_splits = costs[[study.reference, other]].dropna()
    means = shared_splits.groupby("dataset").mean()
    return pool(means[study.reference] / means[other])


def at_equal_time(study: Study, other: str) -> Study:
    """The two models, each with as many trials on a split as fit in the time that the quicker took for all its own."""
    runs = study.runs[study.runs.model.isin([study.reference, other])].sort_values("trial", kind="stable")
    spent = runs.groupby([*WITHIN, "seed"], dropna=False).cpu_seconds.cumsum()
    totals = spent.groupby([runs[key] for key in WITHIN]).transform("max")
    budget = totals.groupby([runs[key] for key in ("dataset", *SPLIT)]).transform("min")
    return replace(study, runs=runs[(spent <= budget) | ~(runs.trial > 0)].sort_index())
