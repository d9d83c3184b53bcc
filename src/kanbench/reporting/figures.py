"""A study's figures."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from kanbench.reporting import statistics
from kanbench.reporting.page import GREY, model_colours, panels, style
from kanbench.reporting.study import CANDIDATE, Study

LABELS = {
    "parameters": "Parameters",
    "flops_per_row": "FLOPs per row",
    "train_seconds": "Training seconds",
    "mflops": "MFLOPs over the test set",
}
_SHORT = FuncFormatter(lambda value, _: f"{value / 1000:g}k" if value >= 1000 else f"{value:g}")


def _draw(axes: Axes, study: Study, dataset: str, x: str, y: str) -> None:
    metric, colours = study.metrics[dataset], model_colours(study.models)
    is_share = y == "score" and metric.in_per_cent

    def with_measures(rows: pd.DataFrame) -> pd.DataFrame:
        rows = rows[rows.dataset == dataset]
        return rows.assign(
            score=rows.test_score * (100 if is_share else 1), mflops=rows.flops_per_row * rows.rows_test / 1e6
        )

    runs, chosen = with_measures(study.scored), with_measures(study.chosen)
    levels = {}
    for model, own in runs.groupby("model", sort=False):
        if own.width.isna().all():
            levels[model] = chosen[y][chosen.model == model].mean()  # as in the table
            continue
        groups = own.groupby(CANDIDATE, dropna=False)
        points = groups.agg(at=(x, "mean"), mean=(y, "mean"), spread=(y, "std")).sort_values("at")
        at, mean, spread = points.fillna({"spread": 0}).to_numpy().T
        axes.plot(at, mean, "o-", color=colours[model], label=model, markersize=3, linewidth=1.3)
        if len(at) > 1:
            top = np.minimum(mean + spread, 100 if is_share else np.inf)
            axes.fill_between(at, mean - spread, top, color=colours[model], alpha=0.15, linewidth=0)
        else:
            axes.vlines(at, mean - spread, mean + spread, color=colours[model], alpha=0.4)
    low, high = axes.get_ylim()
    for model, level in levels.items():
        # A baseline far behind would flatten the curves.
        hopeless = level < 2 * low - high if metric.higher_is_better else level > 2 * high - low
        if np.isfinite(level) and not (hopeless and len(levels) < runs.model.nunique()):
            axes.axhline(level, color=colours[model], label=model, linestyle="--", linewidth=1)


def curves(study: Study, x: str = "parameters", y: str = "score") -> Figure:
    """A panel for each data set. Bands are one standard deviation over seeds and splits, and baselines are dashed."""
    with style():
        figure, grid = panels(len(study.datasets))
        handles: dict[str, Line2D] = {}
        previous = None
        for index, (axes, dataset) in enumerate(zip(grid, study.datasets)):
            metric = study.metrics[dataset]
            measure = f"Test {metric.label}{' (%)' if metric.in_per_cent else ''}" if y == "score" else LABELS[y]
            _draw(axes, study, dataset, x, y)
            axes.set_title(dataset, y=1)
            axes.set(xlabel=LABELS[x], ylabel=measure if index % 3 == 0 or measure != previous else "")
            low, high = axes.dataLim.intervalx
            if 0 < low < high / 20:
                axes.set_xscale("log")
                axes.xaxis.set(major_locator=LogLocator(subs=(1, 3)), minor_locator=NullLocator())
            else:
                axes.xaxis.set_major_locator(MaxNLocator(4))
            axes.xaxis.set_major_formatter(_SHORT)
            axes.yaxis.set_major_locator(MaxNLocator(4))
            handles |= {str(line.get_label()): line for line in axes.lines}
            previous = measure
        figure.legend(handles.values(), handles.keys(), loc="upper center", ncols=6, columnspacing=1)
    return figure


def gaps(studies: Mapping[str, Study], second: str = "mlp") -> Figure:
    """The reference's lead in accuracy on each data set, for each named study, with any 95% intervals."""
    tables = {name: statistics.differences(study, second=second) for name, study in studies.items()}
    datasets = list(
        dict.fromkeys(d for name in tables for d in tables[name].index if studies[name].metrics[d].name == "accuracy")
    )
    with style():
        figure = Figure((7, 1.2 + 0.32 * len(datasets)), layout="constrained")
        axes = figure.subplots()
        axes.axvline(0, color=GREY, linewidth=1)
        for index, (name, table) in enumerate(tables.items()):
            rows = 100 * table.reindex(datasets)[["mean", "low", "high"]]
            at = np.arange(len(datasets)) + 0.25 * (index - (len(tables) - 1) / 2)
            axes.errorbar(
                rows["mean"], at, xerr=(rows.high - rows["mean"]).fillna(0), fmt="o", markersize=4, label=name
            )
        if axes.get_xlim()[1] - axes.get_xlim()[0] > 8:
            axes.set_xscale("symlog", linthresh=1, linscale=1.2)
            ticks = [
                tick for tick in (-30, -10, -3, -1, 0, 1, 3, 10, 30) if axes.get_xlim()[0] <= tick <= axes.get_xlim()[1]
            ]
            axes.set_xticks(ticks, [f"{tick:+}" if tick else "0" for tick in ticks])
        axes.set_yticks(range(len(datasets)), datasets)
        axes.invert_yaxis()
        axes.grid(axis="x", alpha=0.2)
        scale = " (logarithmic beyond ±1)" if axes.get_xscale() == "symlog" else ""
        axes.set_xlabel(f"Test accuracy, {next(iter(studies.values())).reference} minus {second}, in points{scale}")
        if len(tables) > 1:
            figure.legend(loc="outside upper center", ncols=len(tables))
    return figure
