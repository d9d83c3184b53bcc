"""The pictures on `compare`'s page."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.dates import ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from kanbench.compare.findings import Findings
from kanbench.reporting import statistics
from kanbench.reporting.page import COLOURS, GREY, short, style
from kanbench.reporting.study import Study
from kanbench.reporting.verdict import model_name
from kanbench.scores import MEANINGS, number

MOST_CLASSES = 20
MOST_COLUMNS = 12
Picture = tuple[str, str, Figure]  # a heading, how to read it, and the figure


def _axes(width: float = 5.2, height: float = 3.6) -> Axes:
    return Figure((width, height), layout="constrained").subplots()


def _plain_numbers(*axes: Axis) -> None:
    for axis in axes:
        axis.set_major_locator(MaxNLocator(5))
        axis.set_major_formatter(lambda value, _: number(round(value, 12), digits=7))


def _per_cent(axes: Axes, highest: float = 1.0) -> None:
    axes.set(xlim=(0, 1.02 * highest), ylim=(0, 1.02 * highest))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))


def _models(study: Study) -> Axes:
    table, metric = statistics.ranking(study, study.datasets[0]), study.metrics[study.datasets[0]]
    axes, places = _axes(height=2.4), np.arange(len(table))
    colours = [COLOURS[0] if place == 1 else GREY for place in table.place]
    axes.hlines(places, table.low, table.high, colours, linewidth=2)
    axes.scatter(table["mean"], places, color=colours, zorder=3)
    axes.set_yticks(places, [model_name(model).removeprefix("the ") for model in table.index])
    better = "higher" if metric.higher_is_better else "lower"
    axes.set(ylim=(len(table) - 0.5, -0.5), xlabel=f"{metric.label} ({better} is better)")
    _plain_numbers(axes.xaxis)
    if metric.in_per_cent:
        axes.xaxis.set_major_formatter(PercentFormatter(1))
    return axes


def _confusion(findings: Findings) -> Axes:
    counts = np.array(findings.confusion)
    shown = np.sort(np.argsort(-counts.sum(1), kind="stable")[:MOST_CLASSES])
    shares = (counts / counts.sum(1, keepdims=True).clip(min=1))[np.ix_(shown, shown)]
    side = max(3.2, 1.6 + 0.36 * len(shown))
    axes = _axes(side + 0.8, side)
    axes.pcolormesh(np.arange(len(shown)), np.arange(len(shown)), shares, cmap="Blues", vmin=0, vmax=1)
    for (row, column), count in np.ndenumerate(counts[np.ix_(shown, shown)]):
        colour = "white" if shares[row, column] > 0.55 else "black"
        if count:
            axes.text(
                column, row, f"{count:,}", ha="center", va="center", color=colour, size=9 if len(shown) < 6 else 7
            )
    names = [short((findings.classes or [])[index], 18) for index in shown]
    slant: dict[str, Any] = (
        {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if len("".join(names)) > 24 else {}
    )
    axes.set_xticks(range(len(names)), names, **slant)
    axes.set_yticks(range(len(names)), names)
    axes.set(xlabel="The model said", ylabel="It really was", ylim=(len(names) - 0.5, -0.5))
    return axes


def _precision_recall(findings: Findings, case: int, label: str) -> Axes:
    axes, counts = _axes(), np.array(findings.confusion)
    axes.plot(*np.transpose(findings.curve))
    axes.axhline(counts[case].sum() / counts.sum(), color=GREY, linestyle="--", label="picking at random")
    if counts[:, case].sum():
        point = counts[case, case] / counts[case].sum(), counts[case, case] / counts[:, case].sum()
        axes.plot(*point, "o", color=COLOURS[1], label="the labels that predict gives")
    axes.set(xlabel=f"Share of “{label}” rows caught (recall)", ylabel="Share of alarms that are right (precision)")
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
    _per_cent(axes)
    return axes


def _calibration(findings: Findings, of_what: str) -> Axes:
    axes = _axes()
    axes.axline((0, 0), slope=1, color=GREY, linestyle="--")
    axes.plot(*np.transpose(findings.calibration), "o-")
    axes.set(xlabel=f"Probability that the model gave to {of_what}", ylabel="How often that was right")
    _per_cent(axes, min(1.0, 1.1 * float(np.max(findings.calibration))) or 1.0)
    return axes


def _predicted(findings: Findings) -> Axes:
    axes = _axes()
    axes.scatter(findings.actual, findings.predicted, 9, alpha=0.45, linewidths=0)
    axes.axline((findings.actual[0], findings.actual[0]), slope=1, color=GREY, linestyle="--")
    axes.set(xlabel=f"Actual {short(findings.target)}", ylabel="Predicted")
    _plain_numbers(axes.xaxis, axes.yaxis)
    return axes


def _residuals(findings: Findings) -> Axes:
    axes = _axes()
    is_date = bool(findings.times) and isinstance(findings.times[0], str)
    along = pd.to_datetime(findings.times, format="ISO8601") if is_date else findings.times or findings.predicted
    axes.scatter(along, np.subtract(findings.actual, findings.predicted), 9, alpha=0.45, linewidths=0)
    axes.axhline(0, color=GREY, linestyle="--")
    axes.set(xlabel="Time" if findings.times else f"Predicted {short(findings.target)}", ylabel="Actual less predicted")
    _plain_numbers(axes.yaxis, *([] if is_date else [axes.xaxis]))
    if is_date:
        axes.xaxis.set_major_formatter(ConciseDateFormatter(axes.xaxis.get_major_locator()))
    return axes


def _columns(findings: Findings) -> Axes:
    shares = dict(list(findings.importance.items())[:MOST_COLUMNS])
    axes = _axes(height=0.9 + 0.24 * len(shares))
    axes.barh(range(len(shares)), list(shares.values()))
    axes.set_yticks(range(len(shares)), map(short, shares))
    axes.set(xlabel="Share of importance", ylim=(len(shares) - 0.4, -0.6))
    axes.xaxis.set(major_locator=MaxNLocator(5, steps=[1, 2, 5, 10]), major_formatter=PercentFormatter(1, decimals=0))
    return axes


def _drawn(study: Study, findings: Findings) -> Iterator[tuple[str, str, Axes]]:
    meaning = MEANINGS.get(study.metrics[study.datasets[0]].name, "")
    yield (
        "How the models compare",
        f"Each dot is a model's score, and its line the range in which the true score is likely to lie. {meaning}",
        _models(study),
    )
    if any(findings.importance.values()):
        yield (
            "The columns that matter",
            "How far the predictions move when a column's values are mixed up among the rows.",
            _columns(findings),
        )
    if not findings.classes:
        yield "Predicted against actual", "Each dot is a row. A perfect model's lie on the line.", _predicted(findings)
        heading = "Errors over time" if findings.times else "Errors"
        yield heading, "They should scatter evenly about zero. A pattern is something missed.", _residuals(findings)
        return
    some = f" These are the {MOST_CLASSES} commonest classes." * (len(findings.classes) > MOST_CLASSES)
    yield "Right and wrong predictions", f"Counts of rows. Those on the diagonal are right.{some}", _confusion(findings)
    of_what = "its prediction"
    if findings.case is not None:
        label = short(findings.classes[findings.case], 16)
        of_what = f"“{label}”"
        if findings.curve:
            reading = "A lower threshold moves to the right: more are caught, with more false alarms."
            yield "Catching cases against false alarms", reading, _precision_recall(findings, findings.case, label)
    yield (
        "Can its probabilities be trusted?",
        "They can where the dots lie near the line.",
        _calibration(findings, of_what),
    )


def pictures(study: Study, findings: Findings) -> list[Picture]:
    with style():
        return [(heading, reading, axes.figure) for heading, reading, axes in _drawn(study, findings)]  # type: ignore[misc]
