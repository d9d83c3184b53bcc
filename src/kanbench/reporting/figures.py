"""A study's figures."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from kanbench.reporting import statistics
from kanbench.reporting.page import COLOURS, GREY, panels, style
from kanbench.reporting.study import CANDIDATE, Study

LABELS = {
    "parameters": "Parameters",
    "flops_per_row": "FLOPs per row",
    "train_seconds": "Training seconds",
    "mflops": "MFLOPs over the test set",
    "accuracy": "Test accuracy (%)",
    "rmse": "Test RMSE",
}
_SHORT = FuncFormatter(lambda value, _: f"{value / 1000:g}k" if value >= 1000 else f"{value:g}")


def _colours(study: Study) -> dict[str, str]:
    order = dict.fromkeys(["kan", "mlp", "boosting", *(model for model in study.models if model != "trivial")])
    return {model: COLOURS[index % len(COLOURS)] for index, model in enumerate(order)} | {"trivial": GREY}


def _draw(axes: Axes, runs: pd.DataFrame, x: str, y: str, colours: dict[str, str]) -> None:
    levels = {}
    for model, own in runs.groupby("model", sort=False):
        if own.width.isna().all():
            levels[model] = own[y].mean()
            continue
        groups = own.groupby(CANDIDATE)
        at, mean, spread = groups[x].mean(), groups[y].mean(), groups[y].std().fillna(0)
        order = np.argsort(at.to_numpy())
        at, mean, spread = (values.to_numpy()[order] for values in (at, mean, spread))
        axes.plot(at, mean, "o-", color=colours[model], label=model, markersize=3, linewidth=1.3)
        if len(at) > 1:
            top = np.minimum(mean + spread, 100 if y == "accuracy" else np.inf)
            axes.fill_between(at, mean - spread, top, color=colours[model], alpha=0.15, linewidth=0)
        else:
            axes.vlines(at, mean - spread, mean + spread, color=colours[model], alpha=0.4)
    low, high = axes.get_ylim()
    for model, level in levels.items():
        # A baseline far behind would flatten the curves.
        hopeless = level > 2 * high - low if y == "rmse" else level < 2 * low - high
        if np.isfinite(level) and not (hopeless and len(levels) < runs.model.nunique()):
            axes.axhline(level, color=colours[model], label=model, linestyle="--", linewidth=1)


def curves(study: Study, x: str = "parameters", y: str = "score") -> Figure:
    """A panel for each data set. Bands are one standard deviation over seeds and splits, and baselines are dashed."""
    runs = study.runs.assign(
        accuracy=100 * study.runs.test_accuracy,
        rmse=study.runs.test_rmse,
        mflops=study.runs.flops_per_row * study.runs.rows_test / 1e6,
    )
    with style():
        figure, grid = panels(len(study.datasets))
        handles, previous = dict[str, Line2D](), None
        for index, (axes, dataset) in enumerate(zip(grid, study.datasets)):
            measure = study.metric(dataset) if y == "score" else y
            _draw(axes, runs[runs.dataset == dataset], x, measure, _colours(study))
            axes.set_title(dataset, y=1)
            axes.set(xlabel=LABELS[x], ylabel=LABELS[measure] if index % 3 == 0 or measure != previous else "")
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
    """The KAN's lead in accuracy on each data set, for each named study, with 95% intervals where there is a test."""
    tables = {name: statistics.differences(study, "kan", second) for name, study in studies.items()}
    datasets = list(
        dict.fromkeys(d for name in tables for d in tables[name].index if studies[name].metric(d) == "accuracy")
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
        axes.set_xlabel(f"Test accuracy, kan minus {second}, in points{scale}")
        if len(tables) > 1:
            figure.legend(loc="outside upper center", ncols=len(tables))
    return figure
