"""The metrics of every model: how each is computed, and which way is better."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from kanbench import UserError

Scores = dict[str, float | None]
LEAST_CHANCE = float(np.finfo(float).eps)  # in the log loss, as in scikit-learn


class Metric:
    """A subclass sets `name` and `higher_is_better`, and implements `compute`."""

    name: str
    higher_is_better: bool
    in_per_cent = False

    def compute(self, answers: np.ndarray, target: np.ndarray) -> float | None:
        """`answers` is `[rows, classes]` probabilities or `[rows, 1]` values. None means that it does not apply."""
        raise NotImplementedError

    @property
    def label(self) -> str:
        return self.name

    def error(self, score: Any) -> Any:
        """The distance from a perfect score, taken to be 1 or 0, so that lower is always better."""
        return 1 - score if self.higher_is_better else score


@dataclass(frozen=True)
class _Stock(Metric):
    name: str
    title: str
    higher_is_better: bool
    task: Literal["classes", "two classes", "values"]
    function: Callable[[np.ndarray, np.ndarray], float]
    in_per_cent: bool = True

    @property
    def label(self) -> str:
        return self.title

    def applies(self, outputs: int) -> bool:
        return {"values": outputs == 1, "two classes": outputs == 2, "classes": outputs >= 2}[self.task]

    def compute(self, answers: np.ndarray, target: np.ndarray) -> float | None:
        if not self.applies(answers.shape[1]):
            return None
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            return self.function(answers, target)


# Plain NumPy, since a blend calls these thousands of times, and scikit-learn's checks take longer than the sums.


def confusion(answers: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Counts, with a row for each true class and a column for each predicted one."""
    classes = answers.shape[1]
    return np.bincount(target * classes + answers.argmax(1), minlength=classes**2).reshape(classes, classes)


def _by_class(name: str, counts: np.ndarray) -> np.ndarray:
    hits, true, predicted = counts.diagonal(), counts.sum(1), counts.sum(0)
    return hits / {"precision": predicted, "recall": true, "f1": (true + predicted) / 2}[name]


def _averaged(name: str) -> Callable[[np.ndarray, np.ndarray], float]:
    """As in the paper: over both of two classes equally, and over more by their sizes."""

    def average(answers: np.ndarray, target: np.ndarray) -> float:
        counts = confusion(answers, target)
        occurs = counts.sum(0) + counts.sum(1) > 0
        weights = occurs if len(counts) == 2 else counts.sum(1)
        return np.average(np.nan_to_num(_by_class(name, counts)), weights=weights)

    return average


def _positive(name: str) -> Callable[[np.ndarray, np.ndarray], float]:
    def of_positive_class(answers: np.ndarray, target: np.ndarray) -> float:
        return np.nan_to_num(_by_class(name, confusion(answers, target))[1]) if target.any() else math.nan

    return of_positive_class


def _missed(label: int) -> Callable[[np.ndarray, np.ndarray], float]:
    return lambda answers, target: 1 - _by_class("recall", confusion(answers, target))[label]


def _accuracy(answers: np.ndarray, target: np.ndarray) -> float:
    return np.mean(answers.argmax(1) == target)


def _balanced_accuracy(answers: np.ndarray, target: np.ndarray) -> float:
    return float(np.nanmean(_by_class("recall", confusion(answers, target))))


def _area(chances: np.ndarray, is_positive: np.ndarray) -> float:
    """The share of pairs of a positive and a negative row that are in the right order. A tie counts half."""
    positives, negatives = np.sort(chances[is_positive]), np.sort(chances[~is_positive])
    below = np.searchsorted(negatives, positives, "left") + np.searchsorted(negatives, positives, "right")
    return below.sum() / (2 * len(positives) * len(negatives))


def _auroc(answers: np.ndarray, target: np.ndarray) -> float:
    present = np.flatnonzero(np.bincount(target))
    if len(present) < 2:
        return math.nan
    judged = [1] if answers.shape[1] == 2 else present.tolist()
    return float(np.mean([_area(answers[:, label], target == label) for label in judged]))


def _log_loss(answers: np.ndarray, target: np.ndarray) -> float:
    return -np.log(answers[np.arange(len(target)), target].clip(min=LEAST_CHANCE)).mean()


def _rmse(answers: np.ndarray, target: np.ndarray) -> float:
    return np.sqrt(np.mean((answers[:, 0] - target) ** 2))


def _mae(answers: np.ndarray, target: np.ndarray) -> float:
    return np.mean(np.abs(answers[:, 0] - target))


def _r2(answers: np.ndarray, target: np.ndarray) -> float:
    return 1 - (_rmse(answers, target) / target.std()) ** 2


_TABLE = (
    _Stock("accuracy", "accuracy", True, "classes", _accuracy),
    _Stock("balanced_accuracy", "balanced accuracy", True, "classes", _balanced_accuracy),
    _Stock("f1", "averaged F1", True, "classes", _averaged("f1")),
    _Stock("precision", "averaged precision", True, "classes", _averaged("precision")),
    _Stock("recall", "averaged recall", True, "classes", _averaged("recall")),
    _Stock("positive_f1", "positive-class F1", True, "two classes", _positive("f1")),
    _Stock("positive_precision", "positive-class precision", True, "two classes", _positive("precision")),
    _Stock("positive_recall", "positive-class recall", True, "two classes", _positive("recall")),
    _Stock("fpr", "FPR", False, "two classes", _missed(0)),
    _Stock("fnr", "FNR", False, "two classes", _missed(1)),
    _Stock("auroc", "AUROC", True, "classes", _auroc),
    _Stock("log_loss", "log loss", False, "classes", _log_loss, in_per_cent=False),
    _Stock("rmse", "RMSE", False, "values", _rmse, in_per_cent=False),
    _Stock("mae", "MAE", False, "values", _mae, in_per_cent=False),
    _Stock("r2", "R²", True, "values", _r2, in_per_cent=False),
)
METRICS = {metric.name: metric for metric in _TABLE}


def stock_metric(wanted: str | None, outputs: int) -> Metric:
    """The wanted one if it applies. Otherwise RMSE for one output, AUROC for two classes, and log loss for more."""
    if wanted in METRICS and METRICS[wanted].applies(outputs):
        return METRICS[wanted]
    return METRICS[{1: "rmse", 2: "auroc"}.get(outputs, "log_loss")]


def check_metrics(own: Sequence[Metric]) -> None:
    taken = {"loss", *METRICS}
    for metric in own:
        name = getattr(metric, "name", "")
        if name in taken or not re.fullmatch(r"\w+", name):
            raise UserError(f"{type(metric).__name__} needs a `name` of one word, which no other metric has.")
        if not hasattr(metric, "higher_is_better"):
            raise UserError(f"{type(metric).__name__} must set `higher_is_better`.")
        taken.add(name)


def score(answers: np.ndarray, target: np.ndarray, own: Sequence[Metric] = ()) -> Scores:
    """Every stock metric that applies, and the user's own. None where these rows leave one undefined."""
    values = {metric.name: metric.compute(answers, target) for metric in _TABLE if metric.applies(answers.shape[1])}
    values |= {metric.name: metric.compute(answers.copy(), target.copy()) for metric in own}
    return {
        name: float(value) if value is not None and math.isfinite(value) else None for name, value in values.items()
    }


def best(errors: Sequence[float] | np.ndarray) -> int:
    """The position of the lowest error. Ties go to the earliest, and a missing error loses to any other."""
    errors = np.asarray(errors, float)
    return int(np.argmin(np.where(np.isnan(errors), np.inf, errors.round(12))))
