"""Figures of the standings over many data sets."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from kanbench.reporting import leaderboard, statistics
from kanbench.reporting.page import GREY, model_colours, style
from kanbench.reporting.study import Study

MARKERS = {"default": "o", "tuned": "s", "blended": "^", "": "D"}
MOST_OTHERS = 3
FARTHEST_RATIO = 10
EXCESS = "Excess test error (%)"


def error_ratios(study: Study, others: list[str] | None = None) -> Figure:
    """The reference's error over that of the nearest other models, on each data set, with 95% intervals."""
    order = statistics.mean_ranks(study).index
    others = others or [model for model in order if model in study.other_models][:MOST_OTHERS]
    colours = model_colours(study.models)
    with style():
        figure = Figure((7, 1.4 + (0.1 + 0.11 * len(others)) * len(study.datasets)), layout="constrained")
        axes = figure.subplots()
        axes.axvline(1, color=GREY, linewidth=1)
        for index, other in enumerate(others):
            table = statistics.differences(study, second=other).reindex(study.datasets)
            shown = table[["ratio", "ratio_low", "ratio_high"]].clip(1 / FARTHEST_RATIO, FARTHEST_RATIO)
            at = np.arange(len(table)) + 0.7 * (index - (len(others) - 1) / 2) / len(others)
            axes.hlines(at, shown.ratio_low, shown.ratio_high, colours[other], linewidth=1.2)
            faces = np.where(table.p_holm < statistics.ALPHA, colours[other], "white")
            axes.scatter(shown.ratio, at, 22, facecolors=faces, edgecolors=colours[other], zorder=3)
            axes.plot([], [], color=colours[other], label=f"against {other}")
        axes.set_xscale("log")
        low, high = axes.get_xlim()
        ticks = (0.1, 0.2, 0.5, 1, 2, 5, 10) if high / low > 5 else MaxNLocator(6).tick_values(low, high)
        ticks = [tick for tick in ticks if low <= tick <= high]
        ends = {1 / FARTHEST_RATIO: "≤ ", FARTHEST_RATIO: "≥ "}  # farther ratios are drawn there
        axes.set_xticks(ticks, [f"{ends.get(tick, '')}{tick:g}" for tick in ticks])
        axes.xaxis.set_minor_locator(NullLocator())
        labels = [f"{dataset} ({study.metrics[dataset].label})" for dataset in study.datasets]
        axes.set_yticks(range(len(labels)), labels)
        axes.set_ylim(len(labels) - 0.5, -0.5)
        axes.grid(axis="x", alpha=0.2)
        figure.supxlabel(
            f"{study.reference}'s test error over the other model's: {study.reference} is better to the left of 1\n"
            "A filled point is a difference that survives Holm's correction",
            fontsize="medium",
        )
        figure.legend(loc="outside upper center", ncols=len(others))
    return figure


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
