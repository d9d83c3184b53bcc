"""The report's tables."""

import json
import re
from typing import Any

import pandas as pd

from kanbench.reporting import leaderboard, pooling, statistics
from kanbench.reporting.study import Study
from kanbench.scores import SCORES

HEADINGS = {name: metric.label[0].upper() + metric.label[1:] for name, metric in SCORES.items()}
HEADINGS |= {"dataset": "Data set", "epoch_seconds": "s / epoch", "flops_per_row": "FLOPs / row"}
_NOT_IN_THE_PAPER = ("positive_f1", "positive_precision", "positive_recall", "log_loss")


def _in_per_cent(name: str) -> bool:
    return name in SCORES and SCORES[name].in_per_cent


def table2(study: Study) -> pd.DataFrame:
    """Means and standard deviations of the chosen runs' test scores. Shares are in per cent.

    As in the paper, seconds per epoch are averaged over all widths. Sizes are those of the median chosen run.
    """
    keys = ["dataset", "model"]
    groups = study.chosen.groupby(keys, sort=False)
    table = groups[["width", "parameters", "flops_per_row"]].quantile(0.5, interpolation="lower")
    left_out = () if study.printed is None else set(_NOT_IN_THE_PAPER) - {study.metric}
    for name in study.metric_names:
        scores = groups[f"test_{name}"]
        scale = 100 if _in_per_cent(name) else 1
        if scores.count().any() and name not in left_out:
            table[name] = scale * scores.mean()
            table[f"{name}_sd"] = scale * scores.std()
    table["epoch_seconds"] = study.runs.groupby(keys).epoch_seconds.mean()
    table["runs"] = groups.size()
    table = table.reset_index()
    if study.printed is not None:
        table = table.merge(study.printed.set_index(keys).add_prefix("printed_").reset_index(), "left", keys)
    return table


def _cell(row: pd.Series, name: str) -> str:
    value, spread = row.get(name), row.get(f"{name}_sd")
    if pd.isna(value):
        return ""
    name = name.removeprefix("printed_")
    if name in ("width", "parameters", "flops_per_row", "runs"):
        form = ",.0f"
    else:
        form = ".2f" if _in_per_cent(name) else ".3g" if name == "epoch_seconds" else ".4g"
    return f"{value:{form}}" + ("" if pd.isna(spread) else f" ± {spread:{form}}")


def readable(table: pd.DataFrame) -> pd.DataFrame:
    """`table2` as text, with each printed row beneath ours."""
    names = [name for name in table.columns[2:] if not re.search("^printed_|_sd$", name)]
    rows = []
    for _, row in table.iterrows():
        rows.append([row.dataset, row.model, *(_cell(row, name) for name in names)])
        if pd.notna(row.get("printed_accuracy")):
            rows.append([row.dataset, f"{row.model}, as printed", *(_cell(row, f"printed_{name}") for name in names)])
    return pd.DataFrame(rows, columns=[HEADINGS.get(name, name.capitalize()) for name in ("dataset", "model", *names)])


def _metric_cell(study: Study, dataset: str) -> str:
    metric = study.metrics[dataset]
    return f"{metric.label} {'↑' if metric.higher_is_better else '↓'}"


def score_table(study: Study, with_spreads: bool = False) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Each model's mean test score on each data set, and marks: `best`, or `close` if not detectably behind.

    A spread is the standard deviation over the splits.
    """
    rows, marks = [], []
    for dataset in study.datasets:
        ranking = statistics.ranking(study, dataset)
        marked = dict.fromkeys(ranking.index[ranking.p >= statistics.ALPHA], "close")
        cells = {model: study.metrics[dataset].format(score) for model, score in ranking["mean"].items()}
        marked |= {model: "best" for model, cell in cells.items() if cell == cells[ranking.index[0]]}
        for model, spread in study.test_scores(dataset).std().dropna().items() if with_spreads else ():
            cells[model] += f" ± {study.metrics[dataset].format(spread, digits=2)}"
        rows.append([dataset, _metric_cell(study, dataset), *(cells.get(model, "") for model in study.models)])
        marks.append(["", "", *(marked.get(model, "") for model in study.models)])
    if len(study.datasets) > 1 and len(ranks := statistics.mean_ranks(study).dropna()) == len(study.models):
        rows.append(["Mean rank", "", *(f"{ranks[model]:.2f}" for model in study.models)])
        marks.append(["", "", *("best" if ranks[model] == ranks.min() else "" for model in study.models)])
    return pd.DataFrame(rows, columns=["Data set", "Metric", *study.models]), pd.DataFrame(marks)


def _seconds(value: float) -> str:
    return "" if pd.isna(value) else f"{value:,.0f}" if value >= 10 else f"{value:.2g}"


def standings(board: pd.DataFrame) -> pd.DataFrame:
    """The leaderboard as text."""
    columns = {
        "Method": board.method,
        "Elo": board.elo.map("{:,.0f}".format),
        "95% interval": [
            f"{low:,.0f} to {high:,.0f}" if low < high else "" for low, high in zip(board.elo_low, board.elo_high)
        ],
        "Mean rank": board.mean_rank.map("{:.2f}".format),
        "Win rate": board.win_rate.map("{:.0%}".format),
        "Excess error": board.excess_error.map("{:.1%}".format),
        "CPU seconds": board.cpu_seconds.map(_seconds),
    }
    return pd.DataFrame({"Place": [str(place) for place in range(1, len(board) + 1)], **columns})


def with_interval(pooled: Any, form: str = ".3f") -> str:
    interval = f" ({pooled.low:{form}} to {pooled.high:{form}})" if pd.notna(pooled.low) else ""
    return f"{pooled.ratio:{form}}{interval}" if pd.notna(pooled.ratio) else ""


def pooled_table(study: Study) -> pd.DataFrame:
    """The reference's error and costs over each other model's, pooled over the data sets."""
    rows = []
    for row in pooling.against_each(study).itertuples():
        costs = (pooling.cost_ratio(study, row.Index, cost) for cost in ("cpu_seconds", "parameters", "flops_per_row"))
        errors = with_interval(row), f"{row.wins} of {row.datasets}"
        rows.append([row.Index, row.finding, *errors, *(with_interval(cost, ".2f") for cost in costs)])
    return pd.DataFrame(rows, columns=["Against", "Finding", "Error", "Ahead on", "CPU time", "Parameters", "FLOPs"])


def _settings(variant: str) -> str:
    if not variant:
        return "the default"
    return ", ".join(f"{key.rpartition('.')[2]} {value}" for key, value in json.loads(variant).items())


def tuning_table(study: Study) -> pd.DataFrame:
    """Each tuned model by default, tuned and blended, with what that cost and the trial that was chosen most often."""
    means = leaderboard.methods(study).groupby(["dataset", "model", "regime"])[["test_score", "cpu_seconds"]].mean()
    rows = []
    for (dataset, model), chosen in study.chosen[study.chosen.trial.notna()].groupby(["dataset", "model"], sort=False):
        own = means.loc[dataset, model].reindex(leaderboard.REGIMES)
        trial = chosen.trial.mode().iloc[0]
        same = chosen[chosen.trial == trial]
        scores = [study.metrics[dataset].format(score) for score in own.test_score]
        costs = map(_seconds, own.cpu_seconds[["default", "tuned"]])
        choice = f"Trial {trial:.0f}, on {len(same)} of {len(chosen)}: {_settings(same.variant.iloc[0])}"
        rows.append([dataset, model, _metric_cell(study, dataset), *scores, *costs, choice])
    headings = ["Default", "Tuned", "Blended", "CPU s, default", "CPU s, all trials", "Chosen most often"]
    return pd.DataFrame(rows, columns=["Data set", "Model", "Metric", *headings])


def difference_table(study: Study, second: str) -> pd.DataFrame:
    """The reference minus `second` in each data set's metric or, where that was tested, the ratio of their errors."""
    rows = []
    for dataset, row in statistics.differences(study, second=second).dropna(subset="p").iterrows():
        metric = study.metrics[dataset]
        if row.by_ratio:
            measure = f"ratio of errors in {metric.label}"
            value, low, high = (f"{ratio:.3g}" for ratio in (row.ratio, row.ratio_low, row.ratio_high))
        else:
            measure = f"{metric.label} points" if metric.in_per_cent else metric.label
            sign = 1 if metric.higher_is_better else -1
            gaps = (sign * row["mean"], *sorted((sign * row.low, sign * row.high)))
            value, low, high = (metric.format(gap, "+") for gap in gaps)
        tested = f"{row.splits:.0f}", f"{row.p_holm:.2g}", row.finding
        rows.append([dataset, measure, value, f"{low} to {high}", *tested])
    headings = ["Data set", "Measure", "Difference", "95% interval", "Splits", "Holm's p", "Finding"]
    return pd.DataFrame(rows, columns=headings)
