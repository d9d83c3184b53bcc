"""Figures of a model's columns."""

import textwrap
from dataclasses import replace
from itertools import islice

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator, PercentFormatter

from kanbench.explain.effects import Curve, edge_curves, effect
from kanbench.explain.inspection import Inspection
from kanbench.explain.interactions import Interaction, joint_effect
from kanbench.reporting.page import COLOURS, GREY, short, style
from kanbench.scores import number

MOST_FEATURES = 12
MOST_SERIES = 7
FEW = 16  # values, each of which gets a dot


def importance_figure(inspection: Inspection, most: int = 15) -> Figure:
    table = inspection.importance.iloc[:most]
    with style():
        figure = Figure((8, 0.9 + 0.24 * len(table)), layout="constrained")
        own, check = figure.subplots(1, 2, sharey=True)
        own.barh(range(len(table)), table.importance, color=COLOURS[0])
        own.set_yticks(range(len(table)), map(short, table.index))
        own.set(xlabel="Share of importance", ylim=(len(table) - 0.4, -0.6))
        # As shares, since a model with next to no error would have it grow without bound.
        added = inspection.importance.permutation.clip(lower=0)
        check.barh(range(len(table)), added.iloc[:most] / (added.sum() or 1), color=GREY)
        check.set_xlabel("Check: share of the added error")
        for axes in (own, check):
            axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
            axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    return figure


def _draw_bars(axes: Axes, curve: Curve, series: dict[int, str]) -> None:
    height = 0.8 / len(series)
    for place, index in enumerate(series):
        at = np.arange(len(curve.at)) - 0.4 + height * (place + 0.5)
        axes.barh(at, curve.values[:, index], height, color=COLOURS[place])
        if curve.band is not None:
            axes.hlines(at, *curve.band[..., index], color="black", linewidth=0.7, alpha=0.6)
    names = [f"{short(name, 24)} ({share:.0%})".replace("(0%)", "(<1%)") for name, share in zip(curve.at, curve.data)]
    axes.set_yticks(range(len(names)), names, fontsize=7.5)
    axes.set_ylim(max(len(names), 3) - 0.4, -0.6)
    axes.axvline(0, color=GREY, linewidth=0.6)
    axes.xaxis.set(major_locator=MaxNLocator(4), major_formatter=lambda value, _: number(round(value, 12)))


def _draw_density(axes: Axes, curve: Curve) -> None:
    at = curve.at
    if len(at) <= FEW and np.isin(curve.data, at).all():
        counts = np.array([(curve.data == value).sum() for value in at])
        edges, widths = at, np.diff(at).min(initial=max(np.ptp(at), 1) / 2) * 0.6
    else:
        step = np.ptp(at) / 40 or 1
        step = np.ceil(step) if (curve.data % 1 == 0).all() else step  # or whole numbers would fill bins unevenly
        counts, bounds = np.histogram(curve.data, np.arange(at[0] - step / 2, at[-1] + step, step))
        edges, widths = (bounds[1:] + bounds[:-1]) / 2, bounds[1] - bounds[0]
    axes.bar(edges, 0.3 * counts / counts.max(), widths, color="#dfe3e8", transform=axes.get_xaxis_transform())


def _draw_lines(axes: Axes, curve: Curve, series: dict[int, str]) -> None:
    at, few = curve.at, len(curve.at) <= FEW
    if len(curve.data):
        _draw_density(axes, curve)
    for place, index in enumerate(series):
        axes.plot(at, curve.values[:, index], "o-" if few else "-", color=COLOURS[place], markersize=3)
        if curve.band is not None:
            axes.fill_between(at, *curve.band[..., index], color=COLOURS[place], alpha=0.18, linewidth=0)
    if curve.blank is not None:
        for place, index in enumerate(series):
            axes.axhline(curve.blank[index], color=COLOURS[place], linewidth=1, linestyle=":")
        axes.set_xlabel(f"Dotted: where it is blank ({curve.blank_share:.0%})".replace("(0%)", "(<1%)"))
    axes.axhline(0, color=GREY, linewidth=0.6)
    axes.yaxis.set_major_formatter(lambda value, _: number(round(value, 12)))
    if curve.is_date:
        ticks = np.linspace(at[0], at[-1], 5)[::2] if len(curve.data) else at[:: len(at) // 8 * 2 or 1]
        form = "%H:%M" if np.ptp(at) < 1 else "%Y-%m-%d" if len(curve.data) else "%a"
        axes.set_xticks(ticks, pd.to_datetime((ticks * 86_400).round(), unit="s").strftime(form))
    else:
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=bool((at % 1 == 0).all())))


def _heights(curve: Curve) -> np.ndarray:
    """All that is drawn of it: `[points, series]`."""
    parts = (curve.values, curve.band, curve.blank)
    return np.concatenate([part.reshape(-1, curve.values.shape[1]) for part in parts if part is not None])


def _curve_grid(curves: list[Curve], series: list[dict[int, str]], unit: str) -> Figure:
    """`series` says which of each curve's are drawn, and names them."""
    columns = min(3, len(curves))
    rows = -(-len(curves) // columns)
    with style():
        figure = Figure((max(3.7 * columns, 5), 2.3 * rows + 0.4), layout="constrained")
        grid = figure.subplots(rows, columns, squeeze=False).ravel()
        figure.get_layout_engine().set(h_pad=0.1, w_pad=0.1)  # type: ignore[union-attr, call-arg]
        shown = [_heights(curve)[:, list(own)].ravel() for curve, own in zip(curves, series)]
        # One steep curve would flatten all the others, so it gets a scale of its own.
        steep = 2.5 * np.quantile([np.ptp(values) for values in shown], 0.7)
        common = np.concatenate([values for values in shown if np.ptp(values) <= steep])
        for axes, curve, own, values in zip(grid, curves, series, shown):
            reach = values if np.ptp(values) > steep else common
            limits = np.array([reach.min(), reach.max()]) + np.array([-0.06, 0.06]) * (np.ptp(reach) or 1)
            axes.set_title(short(curve.title, 30) + (" (own scale)" if reach is values else ""))
            if curve.at.dtype == object:
                _draw_bars(axes, curve, own)
                axes.set(xlim=limits, xlabel=textwrap.fill(unit, 36))
            else:
                _draw_lines(axes, curve, own)
                axes.set(ylim=limits, ylabel=textwrap.fill(unit, 30))
        for axes in grid[len(curves) :]:
            axes.remove()
        keys = [[Patch(color=colour, label=name) for colour, name in zip(COLOURS, own.values())] for own in series]
        if len(series[0]) > 1 and series.count(series[0]) == len(series):
            figure.legend(handles=keys[0], loc="outside upper center", ncols=min(len(keys[0]), 2 * columns + 1))
        elif len(series[0]) > 1:
            for axes, key in zip(grid, keys):
                axes.legend(handles=key, fontsize=7.5)
    return figure


def _unit(inspection: Inspection, name: str) -> str:
    if not inspection.schema.classes:
        return f"Change in predicted {short(name)}"
    return (
        f"Lean towards {name}, in log-odds"
        if inspection.additive
        else f"Change in the probability of {name}, in % points"
    )


def effects_figure(inspection: Inspection) -> Figure:
    """Each main column's effect on the prediction, on one scale, over the density of its data."""
    names = [short(name, 16) for name in inspection.output_names]
    shown = np.argsort(-np.bincount(inspection.data.table.target), kind="stable") if len(names) > 1 else [0]
    series = {int(index): names[index] for index in sorted(shown[:MOST_SERIES])}
    # A date's curve shows its months, and a code's bars show its number.
    parts = {"date": "month", "code": "number"}
    covered = {f"{column.name} ({parts[column.kind]})" for column in inspection.schema.columns if column.kind in parts}
    features = (name for name in inspection.main_features(2 * MOST_FEATURES) if name not in covered)
    curves = [effect(inspection, name) for name in islice(features, MOST_FEATURES)]
    return _curve_grid(curves, [series] * len(curves), _unit(inspection, "a class" if len(names) > 1 else names[0]))


def interactions_figure(inspection: Inspection, pairs: list[Interaction]) -> Figure:
    """For each pair, the effect of one column at a few values of the other."""
    names, curves, series = inspection.output_names, [], []
    for pair in pairs:
        curve, levels = joint_effect(inspection, pair)
        curves.append(
            replace(curve, title=f"{short(curve.title, 14)}, for {names[pair.output]}") if names[1:] else curve
        )
        series.append({place: short(level, 32) for place, level in enumerate(levels)})
    return _curve_grid(curves, series, _unit(inspection, "the class" if names[1:] else short(names[0], 16)))


def edges_figure(inspection: Inspection, nodes: int = 4) -> Figure:
    """The learned functions from each main feature to the first layer's strongest nodes."""
    strongest = inspection.strengths[0].sum(1).argsort(descending=True)[:nodes].tolist()
    curves = [edge_curves(inspection, name) for name in inspection.main_features(6)]
    return _curve_grid(curves, [{node: f"node {node + 1}" for node in strongest}] * len(curves), "Added to the node")
