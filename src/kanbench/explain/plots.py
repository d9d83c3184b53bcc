"""Figures of a KAN's columns."""

import textwrap

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from kanbench.explain.inspection import Curve, Inspection
from kanbench.reporting.page import COLOURS, GREY, short, style

MOST_FEATURES = 12
MOST_SERIES = 7


def importance_figure(inspection: Inspection, most: int = 15) -> Figure:
    table = inspection.importance.iloc[:most]
    with style():
        figure = Figure((8, 0.9 + 0.24 * len(table)), layout="constrained")
        own, check = figure.subplots(1, 2, sharey=True)
        own.barh(range(len(table)), table.importance, color=COLOURS[0])
        own.set_yticks(range(len(table)), map(short, table.index))
        own.set(xlabel="Share of importance", ylim=(len(table) - 0.4, -0.6))
        own.xaxis.set(
            major_locator=MaxNLocator(5, steps=[1, 2, 5, 10]), major_formatter=PercentFormatter(1, decimals=0)
        )
        check.xaxis.set_major_locator(MaxNLocator(5))
        check.barh(range(len(table)), table.permutation, color=GREY)
        check.set_xlabel("Check: rise in loss when the column is shuffled")
    return figure


def _draw_bars(axes: Axes, curve: Curve, series: dict[int, str]) -> None:
    height = 0.8 / len(series)
    for place, (index, name) in enumerate(series.items()):
        at = np.arange(len(curve.at)) - 0.4 + height * (place + 0.5)
        axes.barh(at, curve.values[:, index], height, color=COLOURS[place], label=name)
        if curve.band is not None:
            axes.hlines(at, *curve.band[..., index], color="black", linewidth=0.7, alpha=0.6)
    names = [f"{short(name, 24)} ({share:.0%})".replace("(0%)", "(<1%)") for name, share in zip(curve.at, curve.data)]
    axes.set_yticks(range(len(names)), names, fontsize=7.5)
    axes.set_ylim(max(len(names), 3) - 0.4, -0.6)
    axes.axvline(0, color=GREY, linewidth=0.6)


def _draw_lines(axes: Axes, curve: Curve, series: dict[int, str]) -> None:
    few, is_date = len(curve.at) <= 16, curve.feature.endswith(" (day count)")
    at = curve.at
    if few:
        counts = np.array([(curve.data == value).sum() for value in at])
        edges, widths = at, np.diff(at).min(initial=max(np.ptp(at), 1) / 2) * 0.6
    else:
        step = np.ptp(at) / 40
        step = np.ceil(step) if (curve.data % 1 == 0).all() else step  # or whole numbers would fill bins unevenly
        counts, bounds = np.histogram(curve.data, np.arange(at[0] - step / 2, at[-1] + step, step))
        edges, widths = (bounds[1:] + bounds[:-1]) / 2, bounds[1] - bounds[0]
    axes.bar(edges, 0.3 * counts / counts.max(), widths, color="#dfe3e8", transform=axes.get_xaxis_transform())
    for place, (index, name) in enumerate(series.items()):
        axes.plot(at, curve.values[:, index], "o-" if few else "-", color=COLOURS[place], label=name, markersize=3)
        if curve.band is not None:
            axes.fill_between(at, *curve.band[..., index], color=COLOURS[place], alpha=0.18, linewidth=0)
    if curve.blank is not None:
        for place, index in enumerate(series):
            axes.axhline(curve.blank[index], color=COLOURS[place], linewidth=1, linestyle=":")
        axes.set_xlabel(f"Dotted: where it is blank ({curve.blank_share:.0%})".replace("(0%)", "(<1%)"))
    axes.axhline(0, color=GREY, linewidth=0.6)
    axes.xaxis.set_major_locator(MaxNLocator(3 if is_date else 4, integer=bool((at % 1 == 0).all())))
    if is_date:  # matplotlib also counts days from 1970
        axes.xaxis.set_major_formatter(lambda days, _: str(np.datetime64(int(days), "D")))


def _heights(curve: Curve) -> np.ndarray:
    """All that is drawn of it: `[points, series]`."""
    parts = (curve.values, curve.band, curve.blank)
    return np.concatenate([part.reshape(-1, curve.values.shape[1]) for part in parts if part is not None])


def _curve_grid(curves: list[Curve], series: dict[int, str], unit: str) -> Figure:
    columns = min(3, len(curves))
    rows = -(-len(curves) // columns)
    with style():
        figure = Figure((max(3.7 * columns, 5), 2.3 * rows + 0.4), layout="constrained")
        grid = figure.subplots(rows, columns, squeeze=False).ravel()
        figure.get_layout_engine().set(h_pad=0.1, w_pad=0.1)  # type: ignore[union-attr, call-arg]
        shown = [_heights(curve)[:, list(series)].ravel() for curve in curves]
        # One steep curve would flatten all the others, so it gets a scale of its own.
        steep = 2.5 * np.quantile([np.ptp(values) for values in shown], 0.7)
        common = np.concatenate([values for values in shown if np.ptp(values) <= steep])
        for axes, curve, values in zip(grid, curves, shown):
            reach = values if np.ptp(values) > steep else common
            limits = np.array([reach.min(), reach.max()]) + np.array([-0.06, 0.06]) * (np.ptp(reach) or 1)
            axes.set_title(short(curve.feature, 30) + (" (own scale)" if reach is values else ""))
            if curve.at.dtype == object:
                _draw_bars(axes, curve, series)
                axes.set(xlim=limits, xlabel=unit)
            else:
                _draw_lines(axes, curve, series)
                axes.set(ylim=limits, ylabel=textwrap.fill(unit, 30))
        for axes in grid[len(curves) :]:
            axes.remove()
        if len(series) > 1:
            artists = grid[0].containers if curves[0].at.dtype == object else grid[0].lines
            figure.legend(artists[: len(series)], series.values(), loc="outside upper center", ncols=len(series))
    return figure


def effects_figure(inspection: Inspection) -> Figure:
    """Each main feature's effect on the prediction, on one scale, over the density of its data."""
    names, classes = inspection.output_names, inspection.schema.classes
    unit = "Change in " + (
        "logit" if len(names) > 1 else f"log-odds of {short(names[0], 16)}" if classes else short(names[0])
    )
    shown = np.argsort(-np.bincount(inspection.data.table.target), kind="stable") if len(names) > 1 else [0]
    series = {int(index): short(names[index], 16) for index in sorted(shown[:MOST_SERIES])}
    return _curve_grid([inspection.effect(name) for name in inspection.main_features(MOST_FEATURES)], series, unit)


def edges_figure(inspection: Inspection, nodes: int = 4) -> Figure:
    """The learned functions from each main feature to the first layer's strongest nodes."""
    strongest = inspection.strengths[0].sum(1).argsort(descending=True)[:nodes].tolist()
    curves = [inspection.edge_curves(name) for name in inspection.main_features(6)]
    return _curve_grid(curves, {node: f"node {node + 1}" for node in strongest}, "Added to the node")
