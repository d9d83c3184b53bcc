"""What `compare` tells an analyst of the winner, from its predictions for rows that it had not seen.

It is kept as plain values, so that the page can be drawn again without the table or the runs.
"""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from kanbench.compare.thresholds import best_threshold
from kanbench.reporting.manifest import read_about
from kanbench.results import Predictions
from kanbench.upgrades import FORMAT_VERSION, upgrade

FINDINGS_FILE = "findings.json"
MOST_POINTS = 1_500
CURVE_POINTS = 150
CALIBRATION_BINS = 10
FEWEST_IN_BIN = 20


@dataclass
class Findings:
    model: str
    target: str
    classes: list[str] | None
    rows: int
    kept_apart_by: str | None = None  # "groups" or "time"
    notes: list[str] = field(default_factory=list)  # on how the file was read
    left_out: dict[str, str] = field(default_factory=dict)  # why each unused column is so
    importance: dict[str, float] = field(default_factory=dict)
    cut_short: str = ""  # the effort that a time limit allowed, if it was not the full one
    # For classes
    confusion: list[list[int]] = field(default_factory=list)
    calibration: list[list[float]] = field(default_factory=list)  # mean probability, and share that came true
    # For two classes
    case: int | None = None  # the class in question
    threshold: float | None = None  # None where the likelier class is predicted
    curve: list[list[float]] = field(default_factory=list)  # recall and precision
    # For values: a sample of rows
    actual: list[float] = field(default_factory=list)
    predicted: list[float] = field(default_factory=list)
    times: list[Any] = field(default_factory=list)  # numbers, or dates as text

    def as_json(self) -> str:
        return json.dumps({"format_version": FORMAT_VERSION, **asdict(self)}) + "\n"

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        if not (path := folder / FINDINGS_FILE).is_file():
            return None
        stored = json.loads(path.read_bytes()) | {"summary": read_about(folder).get("notes", [])}
        upgrade("findings", stored, stored.pop("format_version", 2), path)
        del stored["summary"]
        return cls(**stored)


def joined(folds: list[Predictions]) -> Predictions:
    return Predictions(
        *(np.concatenate([getattr(fold, part) for fold in folds]) for part in ("rows", "target", "answers"))
    )


def threshold_for(folds: list[Predictions], case: int) -> float:
    held_out = joined(folds)
    return best_threshold(held_out.answers[:, case], held_out.target == case)


def _calibration(scores: np.ndarray, came_true: np.ndarray) -> list[list[float]]:
    """In bands of equal width. One with too few rows joins the next."""
    order = np.argsort(scores)
    cuts = [0]
    for cut in np.searchsorted(scores[order], np.linspace(scores.min(), scores.max(), CALIBRATION_BINS + 1)[1:-1]):
        if min(cut - cuts[-1], len(order) - cut) >= FEWEST_IN_BIN:
            cuts.append(cut)
    return [[float(scores[rows].mean()), float(came_true[rows].mean())] for rows in np.split(order, cuts[1:])]


def _curve(scores: np.ndarray, is_case: np.ndarray) -> list[list[float]]:
    from sklearn.metrics import precision_recall_curve

    if not is_case.any():
        return []
    precision, recall, _ = precision_recall_curve(is_case, scores, drop_intermediate=True)
    kept = np.unique(np.linspace(0, len(recall) - 2, CURVE_POINTS).astype(int))
    return np.c_[recall[kept], precision[kept]].tolist()


def of_classes(folds: list[Predictions], case: int | None, threshold: float | None, is_chosen: bool) -> dict[str, Any]:
    """If the `threshold` was chosen on these folds, each is labelled by the one that the others choose."""
    held_out = joined(folds)
    probabilities, target = held_out.answers, held_out.target
    labels = probabilities.argmax(1)
    if case is None:
        fields: dict[str, Any] = {"calibration": _calibration(probabilities.max(1), labels == target)}
    else:
        scores, is_case = probabilities[:, case], target == case
        fields = {"calibration": _calibration(scores, is_case), "curve": _curve(scores, is_case)}
        if threshold is not None:
            others = ([other for other in folds if other is not fold] or folds for fold in folds)
            each = [threshold_for(rest, case) if is_chosen else threshold for rest in others]
            labels = np.where(scores >= np.repeat(each, [len(fold.rows) for fold in folds]), case, 1 - case)
    classes = probabilities.shape[1]
    confusion = np.bincount(target * classes + labels, minlength=classes**2).reshape(classes, classes)
    return fields | {"confusion": confusion.tolist(), "case": case, "threshold": threshold}


def of_values(folds: list[Predictions], times: pd.Index | None) -> dict[str, Any]:
    """`times` has one for each row of the table."""
    held_out = joined(folds)
    shown = np.sort(np.random.default_rng(0).permutation(len(held_out.rows))[:MOST_POINTS])
    fields = {"actual": held_out.target[shown].tolist(), "predicted": held_out.answers[shown, 0].tolist()}
    if times is None:
        return fields
    own = times[held_out.rows[shown]]
    return fields | {"times": (own if own.dtype == float else own.tz_localize(None).astype(str)).tolist()}
