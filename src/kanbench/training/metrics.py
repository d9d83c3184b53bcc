"""The scores of every model, network or not."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor
from torchmetrics.functional import classification as scores
from torchmetrics.functional import regression

from kanbench import UserError
from kanbench.reporting.results import CLASSIFICATION, REGRESSION

Scores = dict[str, float | None]


class Metric:
    """A metric of your own, for a config's `metrics`. A subclass sets `name` and implements `compute`."""

    name: ClassVar[str]

    def compute(self, answers: np.ndarray, target: np.ndarray) -> float | None:
        """`answers` is `[rows, classes]` probabilities or `[rows, 1]` values. None means that it does not apply."""
        raise NotImplementedError


@dataclass
class Evaluation:
    answers: Tensor
    target: Tensor
    scores: Scores


def check_names(extra: Sequence[Metric]) -> None:
    taken = {"loss", *CLASSIFICATION, *REGRESSION}
    for metric in extra:
        name = getattr(metric, "name", "")
        if name in taken or not re.fullmatch(r"\w+", name):
            raise UserError(f"{type(metric).__name__} needs a `name` of one word, which no other metric has.")
        taken.add(name)


def confusion(probabilities: Tensor, target: Tensor) -> Tensor:
    """Counts, with a row for each true class and a column for each predicted one."""
    classes = probabilities.shape[1]
    return scores.multiclass_confusion_matrix(probabilities.argmax(1), target, classes, validate_args=False)


def _auroc(probabilities: Tensor, target: Tensor, present: list[int]) -> float | None:
    if len(present) < 2:
        return None
    judged = [1] if probabilities.shape[1] == 2 else present
    areas = [scores.binary_auroc(probabilities[:, c], (target == c).long(), validate_args=False) for c in judged]
    return float(torch.stack(areas).mean())


def classification_scores(probabilities: Tensor, target: Tensor) -> Scores:
    """F1, precision and recall are macro averages for two classes and weighted for more, as in the paper.

    Balanced accuracy and one-against-the-rest AUROC average over the classes that occur in `target`.
    """
    classes = probabilities.shape[1]
    predicted = probabilities.argmax(1)
    counts = confusion(probabilities, target).double()
    support = counts.sum(1)
    present = support.nonzero().flatten().tolist()
    recalls = counts.diag() / support
    result: Scores = {
        "accuracy": float(counts.trace() / counts.sum()),
        "balanced_accuracy": float(recalls[present].mean()),
    }
    averaged = {
        "f1": scores.multiclass_f1_score,
        "precision": scores.multiclass_precision,
        "recall": scores.multiclass_recall,
    }
    for name, score in averaged.items():
        result[name] = float(
            score(predicted, target, classes, "macro" if classes == 2 else "weighted", validate_args=False)
        )
    for name, label in (("fpr", 0), ("fnr", 1)):
        result[name] = float(1 - recalls[label]) if classes == 2 and label in present else None
    return result | {"auroc": _auroc(probabilities, target, present)}


def regression_scores(values: Tensor, target: Tensor) -> Scores:
    # Centring keeps the sums of squares in R² exact for targets with a large offset.
    centre, spread = target.mean(), target.std(correction=0)
    return {
        "rmse": float(regression.mean_squared_error(values, target, squared=False)),
        "mae": float(regression.mean_absolute_error(values, target)),
        "r2": float(regression.r2_score((values - centre) / spread, (target - centre) / spread)) if spread else None,
    }


def score(answers: Tensor, target: Tensor, extra: Sequence[Metric] = ()) -> Scores:
    """`answers` holds a column of probabilities for each class, or one column of values."""
    found = classification_scores(answers, target) if answers.shape[1] > 1 else regression_scores(answers[:, 0], target)
    for metric in extra:
        value = metric.compute(answers.numpy().copy(), target.numpy().copy())
        found[metric.name] = float(value) if value is not None and math.isfinite(value) else None
    return found
