"""The torchmetrics that score every network, baseline and blend.

A metric gets float64 predictions, `[rows, classes]` probabilities or `[rows]` values, and the target.
"""

import inspect
import math
import pydoc
import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchmetrics import MeanAbsoluteError, MeanSquaredError, Metric, MetricCollection
from torchmetrics.classification import (
    BinaryF1Score,
    BinaryPrecision,
    BinaryRecall,
    BinaryStatScores,
    MulticlassAccuracy,
    MulticlassF1Score,
    MulticlassPrecision,
    MulticlassRecall,
)
from torchmetrics.functional import r2_score
from torchmetrics.functional.classification import binary_auroc, multiclass_recall
from torchmetrics.utilities import dim_zero_cat

from kanbench import UserError
from kanbench.scores import SCORES, Scores

LEAST_PROBABILITY = float(np.finfo(float).eps)  # in the log loss, as in scikit-learn


def standard_metrics(outputs: int) -> dict[str, Metric]:
    """For a network with this many outputs: one for regression, or one for each class."""
    if outputs == 1:
        return {"rmse": MeanSquaredError(squared=False), "mae": MeanAbsoluteError(), "r2": FunctionMetric(_r2)}
    # As in the paper: over two classes equally, and over more by their sizes.
    average: Any = "macro" if outputs == 2 else "weighted"
    metrics: dict[str, Metric] = {
        "accuracy": MulticlassAccuracy(outputs, average="micro", validate_args=False),
        "balanced_accuracy": FunctionMetric(_balanced_accuracy),
        "f1": MulticlassF1Score(outputs, average=average, validate_args=False),
        "precision": MulticlassPrecision(outputs, average=average, validate_args=False),
        "recall": MulticlassRecall(outputs, average=average, validate_args=False),
        "auroc": FunctionMetric(_auroc),
        "log_loss": FunctionMetric(_log_loss),
    }
    if outputs == 2:
        metrics |= {
            "positive_f1": BinaryF1Score(validate_args=False),
            "positive_precision": BinaryPrecision(validate_args=False),
            "positive_recall": BinaryRecall(validate_args=False),
            "fpr": BinaryFalsePositiveRate(validate_args=False),
            "fnr": BinaryFalseNegativeRate(validate_args=False),
        }
    return metrics


class BinaryFalsePositiveRate(BinaryStatScores):
    fp: Tensor
    tn: Tensor

    def compute(self) -> Tensor:
        return self.fp / (self.fp + self.tn)


class BinaryFalseNegativeRate(BinaryStatScores):
    fn: Tensor
    tp: Tensor

    def compute(self) -> Tensor:
        return self.fn / (self.fn + self.tp)


class FunctionMetric(Metric):
    """Keeps every row, and then applies a function of the predictions and the target."""

    predictions: list[Tensor]
    target: list[Tensor]

    def __init__(self, function: Callable[..., Any], name: str = "", higher_is_better: bool | None = None) -> None:
        super().__init__()
        self.function = function
        self.reported_as = name
        vars(self)["higher_is_better"] = higher_is_better  # torchmetrics expects it on the class
        self.add_state("predictions", [], dist_reduce_fx="cat")
        self.add_state("target", [], dist_reduce_fx="cat")

    def update(self, predictions: Tensor, target: Tensor) -> None:
        self.predictions.append(predictions)
        self.target.append(target)

    def compute(self) -> Tensor:
        value = self.function(dim_zero_cat(self.predictions), dim_zero_cat(self.target))
        return value if isinstance(value, Tensor) else torch.tensor(value, dtype=torch.float64)


# torchmetrics' own averages give a class that is absent from the rows a score of 0. These two leave it out.


def _balanced_accuracy(probabilities: Tensor, target: Tensor) -> Tensor:
    recalls = multiclass_recall(probabilities, target, probabilities.shape[1], average=None, validate_args=False)
    return recalls[target.unique()].mean()


def _auroc(probabilities: Tensor, target: Tensor) -> Tensor | float:
    """Each class against the rest."""
    present = target.unique().tolist()
    if len(present) < 2:
        return math.nan
    labels = [1] if probabilities.shape[1] == 2 else present
    areas = [binary_auroc(probabilities[:, label], (target == label).long(), validate_args=False) for label in labels]
    return torch.stack(areas).mean()


def _log_loss(probabilities: Tensor, target: Tensor) -> Tensor:
    return torch.nn.functional.nll_loss(probabilities.clamp(min=LEAST_PROBABILITY).log(), target)


def _r2(values: Tensor, target: Tensor) -> Tensor | float:
    """Of standardised values: `r2_score` loses a target with a large offset, and takes a tiny one for constant."""
    if target.min() == target.max():
        return math.nan
    mean, scale = target.mean(), target.std()
    return r2_score((values - mean) / scale, (target - mean) / scale)


class TableMetrics(MetricCollection):
    """The standard metrics for this many outputs, and `extra` ones, each under its class's name in snake case."""

    def __init__(self, outputs: int, extra: Sequence[Metric] = ()) -> None:
        metrics = standard_metrics(outputs)
        for metric in extra:
            name = metric_name(metric)
            if name in ("loss", *SCORES, *metrics) or not re.fullmatch(r"\w+", name):
                raise UserError(f"a metric needs a name of one word that no other metric has, but one is {name!r}.")
            metrics[name] = metric
        super().__init__(dict(metrics), compute_groups=False)

    def score(self, predictions: np.ndarray, target: np.ndarray, names: Iterable[str] | None = None) -> Scores:
        """These metrics, or all, of `[rows, classes]` probabilities or `[rows, 1]` values."""
        scores: Scores = {}
        for name in map(str, self.keys()) if names is None else names:
            scores |= _compute(name, self[name], predictions, target)
        if predictions.shape[1] == 2 and not target.any():  # torchmetrics would give 0
            scores |= {name: None for name in scores if name in SCORES and name.startswith("positive_")}
        return scores


def metric_name(metric: Metric) -> str:
    return getattr(metric, "reported_as", _snake_case(type(metric).__name__))


def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower()


def build_metric(spec: str | dict[str, Any], outputs: int) -> Metric:
    """An entry of a config's `metrics`. The table supplies any `task` and `num_classes` that it leaves out."""
    spec = {"class_path": spec} if isinstance(spec, str) else spec
    path = str(spec.get("class_path"))
    places = ("", "torchmetrics.", "torchmetrics.classification.", "torchmetrics.regression.")
    kind: Any = next(filter(inspect.isclass, (pydoc.locate(place + path) for place in places)), None)
    if not (kind and (issubclass(kind, Metric) or hasattr(kind, "as_torchmetric"))):
        raise UserError(
            f"{path} is neither a torchmetric nor a kanbench.reporting.metrics.Metric that can be imported."
        )
    from_table = {"task": "multiclass" if outputs > 2 else "binary", "num_classes": max(outputs, 2)}
    accepted = {*inspect.signature(kind.__new__).parameters, *inspect.signature(kind.__init__).parameters}
    options = {name: value for name, value in from_table.items() if name in accepted} | (spec.get("init_args") or {})
    try:
        metric = kind(**options)
    except (TypeError, ValueError) as error:
        raise UserError(f"cannot build the metric {path}: {error}") from error
    if not isinstance(metric, Metric):
        metric = metric.as_torchmetric()
    elif _snake_case(kind.__name__) not in SCORES:  # a class such as CalibrationError builds another for the task
        metric.reported_as = _snake_case(kind.__name__)  # type: ignore[assignment]
    metric.reported_as = spec.get("name") or metric_name(metric)  # type: ignore[assignment]
    return metric


def _compute(name: str, metric: Metric, predictions: np.ndarray, target: np.ndarray) -> Scores:
    """A metric of several values, such as one for each class, gives `name_0`, `name_1` and so on."""
    outputs, lineage = predictions.shape[1], " ".join(map(str, type(metric).__mro__))
    is_binary = ".Binary" in lineage
    unsuited = "torchmetrics.classification" if outputs == 1 else "torchmetrics.regression"
    if unsuited in lineage or (is_binary and outputs != 2):  # in a sweep, it may be meant for other data sets
        return {name: None}
    dtype = torch.float32 if metric.device.type == "mps" else torch.float64  # Apple's GPUs have no float64
    inputs = torch.tensor(predictions[:, -1] if is_binary or outputs == 1 else predictions, dtype=dtype)
    truth = torch.tensor(target, dtype=dtype if outputs == 1 else torch.int64)
    metric.reset()
    for key, state in metric.metric_state.items() if name in SCORES else ():
        if isinstance(state, Tensor):  # torchmetrics would sum, and divide counts, in float32
            setattr(metric, key, state.to(dtype))
    metric.update(inputs.to(metric.device), truth.to(metric.device))
    value = metric.compute()
    metric.reset()
    if isinstance(value, (tuple, list, dict)):
        raise UserError(f"{type(metric).__name__} gives a {type(value).__name__}, but a score must be a tensor.")
    values = [
        number if math.isfinite(number) else None for number in torch.as_tensor(value).double().flatten().tolist()
    ]
    return {name: values[0]} if len(values) == 1 else {f"{name}_{at}": number for at, number in enumerate(values)}


def score(predictions: np.ndarray, target: np.ndarray, names: Iterable[str] | None = None) -> Scores:
    """The standard metrics, for code that has no module."""
    return _shared_metrics(predictions.shape[1]).score(predictions, target, names)


_shared_metrics = cache(TableMetrics)
