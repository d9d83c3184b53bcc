"""The scores of every model, network or not."""

import torch
from torch import Tensor
from torchmetrics.functional import classification as scores
from torchmetrics.functional import regression

Scores = dict[str, float | None]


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
    classes, predicted = probabilities.shape[1], probabilities.argmax(1)
    counts = confusion(probabilities, target).double()
    support = counts.sum(1)
    present, recalls = support.nonzero().flatten().tolist(), counts.diag() / support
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


def score(answers: Tensor, target: Tensor) -> Scores:
    """`answers` holds a column of probabilities for each class, or one column of values."""
    if answers.shape[1] > 1:
        return classification_scores(answers, target)
    return regression_scores(answers[:, 0], target)
