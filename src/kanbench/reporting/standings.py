"""Figures of the standings over many data sets."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from kanbench.reporting import leaderboard, pooling, statistics
from kanbench.reporting.page import COLOURS, GREY, model_colours, short, style
from kanbench.reporting.study import Study

MARKERS = {"default": "o", "tuned": "s", "blended": "^", "": "D"}
MOST_OTHERS = 3
TICKS = (0.1, 0.5, 0.9, 1, 1.1, 2, 10)  # of ratios. Farther ones are drawn at the ends
CLOSE_TICKS = (0.8, 0.9, 0.95, 1, 1.05, 1.1, 1.25)
EXCESS = "Excess test error (%)"


def _forest(panels: dict[str, pd.DataFrame], reference: str | None, pooled_rows: int) -> Figure:
    """A panel for each table of `ratio`, `low` and `high`. They have the same rows, of which the last are pooled."""
    labels = next(iter(panels.values())).index
    at, is_pooled = np.arange(len(labels)), np.arange(len(labels)) >= len(labels) - pooled_rows
    with style():
        figure = Figure((max(7, 2.6 + 2.9 * len(panels)), 1.3 + 0.19 * len(labels)), layout="constrained")
        grid = figure.subplots(1, len(panels), sharex=True, sharey=True, squeeze=False)[0]
        for axes, (title, table) in zip(grid, panels.items()):
            logs = np.log(table[["ratio", "low", "high"]].astype(float).clip(min(TICKS), max(TICKS)))
            axes.axvspan(*np.log1p([-statistics.MARGIN, statistics.MARGIN]), color=GREY, alpha=0.18, linewidth=0)
            axes.axvline(0, color=GREY, linewidth=1)
            for rows, marker, colour in ((~is_pooled, "o", COLOURS[0]), (is_pooled, "D", COLOURS[1])):
                axes.hlines(at[rows], logs.low[rows], logs.high[rows], colour, linewidth=1.3)
                axes.plot(logs.ratio[rows], at[rows], marker, color=colour, markersize=4.5)
            axes.set_title(title)
            axes.grid(axis="x", alpha=0.2)
        # Most ratios lie within a few per cent of 1, and some are tenfold.
        axes.set_xscale("asinh", linear_width=0.05)
        reach = 1.15 * max(0.05, *np.abs(axes.get_xlim()))
        ticks = [tick for tick in TICKS if abs(np.log(tick)) <= reach] if reach > 0.4 else CLOSE_TICKS
        axes.set_xticks(np.log(ticks), [{0.1: "≤0.1", 10: "≥10"}.get(tick, f"{tick:g}") for tick in ticks])
        axes.xaxis.set_minor_locator(NullLocator())
        axes.set_yticks(at, [short(label, 44) for label in labels])
        axes.set(xlim=np.clip([-reach, reach], -2.8, 2.8), ylim=(len(labels) - 0.3, -0.7))
        figure.supxlabel(
            f"Ratio of test errors, with its 95% interval: {reference} is better to the left of 1.\n"
            f"The band is ±{statistics.MARGIN:.0%}, and a diamond is pooled over data sets.",
            fontsize="medium",
        )
    return figure


def error_ratios(study: Study, others: list[str] | None = None) -> Figure:
    """A forest plot of the reference's error over that of other models: on each data set, and pooled."""
    others = others or main_others(study)
    order = pooling.error_ratios(study, others[0]).sort_values().index
    panels = {}
    for other in others:
        table = statistics.differences(study, second=other).reindex(order)
        ratios = pooling.error_ratios(study, other)
        rows = pd.DataFrame({"ratio": ratios.reindex(order), "low": table.ratio_low, "high": table.ratio_high})
        panels[f"{study.reference} against {other}"] = pd.concat([rows, pd.DataFrame([pooling.pool(ratios)], ["All"])])
    return _forest(panels, study.reference, pooled_rows=1)


def main_others(study: Study) -> list[str]:
    """The MLP, and then the models that rank best."""
    order = dict.fromkeys(["mlp", *statistics.mean_ranks(study).index])
    return [model for model in order if model in study.other_models][:MOST_OTHERS]


def pooled_ratios(table: pd.DataFrame, reference: str | None, title: str = "") -> Figure:
    """Of a table with a `Pooled` in each row."""
    labels = [f"{name} ({count})" for name, count in table.datasets.items()]
    return _forest({title: table.set_axis(labels)}, reference, pooled_rows=len(table))


def critical_difference(study: Study) -> Figure:
    """Demšar's diagram: mean ranks, with a bar under each run of models that Nemenyi's test cannot tell apart."""
    ranks = statistics.ranks(study)
    p, distance = statistics.friedman(ranks)
    means = ranks.mean().sort_values(kind="stable")
    count, half = len(means), (len(means) + 1) // 2
    within = distance if p < statistics.ALPHA else np.inf  # Nemenyi's test follows only a significant Friedman test
    ends = [means[means <= rank + within].max() for rank in means]
    bars = [(rank, end) for at, (rank, end) in enumerate(zip(means, ends)) if end > rank and end not in ends[:at]]
    colours = model_colours(study.models)
    with style():
        figure = Figure((7, 1.1 + 0.24 * (half + len(bars) / 2)), layout="constrained")
        axes = figure.subplots()
        for level, (start, end) in enumerate(bars, 1):
            axes.plot([start - 0.03, end + 0.03], [level / 2] * 2, color="black", linewidth=3, zorder=3)
        for place, (model, rank) in enumerate(means.items()):
            is_left = place < half
            depth = len(bars) / 2 + 1 + (place if is_left else count - 1 - place)
            edge = 1 if is_left else count
            axes.plot([rank, rank, edge], [0, depth, depth], color=colours[model], linewidth=1.2)
            weight = "bold" if model == study.reference else "normal"
            side = "right" if is_left else "left"
            placing: dict[str, Any] = {"ha": side, "va": "center", "textcoords": "offset points", "weight": weight}
            axes.annotate(f"{model} ({rank:.2f})", (edge, depth), (-4 if is_left else 4, 0), **placing)
        axes.set(xlim=(0.95, count + 0.05), ylim=(len(bars) / 2 + half + 0.5, 0), yticks=[])
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.xaxis.tick_top()
        axes.spines[["left", "bottom"]].set_visible(False)
        axes.spines["top"].set_visible(True)
        axes.set_title(f"Mean rank on {len(ranks)} data sets. Critical difference {distance:.2f}; Friedman p = {p:.2g}")
    return figure


def error_by_time(study: Study, board: pd.DataFrame) -> Figure:
    board = board[board.model != "trivial"]
    colours = model_colours(study.models)
    with style():
        figure = Figure((7, 3.8), layout="constrained")
        axes = figure.subplots()
        handles = []
        for model, own in board.groupby("model", sort=False):
            own = own.sort_values("regime", key=lambda regimes: regimes.map(list(MARKERS).index))
            handles += axes.plot(own.cpu_seconds, 100 * own.excess_error, color=colours[model], label=model, alpha=0.6)
            for row in own.itertuples():
                axes.plot(row.cpu_seconds, 100 * row.excess_error, MARKERS[row.regime], color=colours[model])
        for regime in leaderboard.REGIMES:
            if regime in set(board.regime):
                handles.append(Line2D([], [], color=GREY, marker=MARKERS[regime], linestyle="", label=regime))
        axes.set(xscale="log", xlabel="CPU seconds for one split of every data set", ylabel=EXCESS)
        axes.set_ylim(bottom=0)
        axes.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), minor_locator=NullLocator())
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
        figure.legend(handles=handles, loc="outside right upper")
    return figure


def error_by_trials(study: Study) -> Figure:
    table = leaderboard.error_by_trials(study)
    colours = model_colours(study.models)
    with style():
        figure = Figure((7, 3.4), layout="constrained")
        axes = figure.subplots()
        for model, errors in table.items():
            axes.plot(errors.index, 100 * errors, "o-", color=colours[model], label=model, markersize=3)
        axes.set(xlabel="Trials, the first being the default", ylabel=EXCESS)
        axes.set_ylim(bottom=min(0, axes.get_ylim()[0]))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        figure.legend(loc="outside right upper")
    return figure
