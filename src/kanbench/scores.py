"""The name, label and direction of each score, and how one is written. `training/metrics.py` computes them."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

Scores = dict[str, float | None]  # None where the rows leave a score undefined


@dataclass(frozen=True)
class Score:
    name: str
    label: str
    higher_is_better: bool
    task: Literal["classification", "binary", "regression"] | None = None
    in_per_cent: bool = False

    def applies(self, outputs: int) -> bool:
        return {"regression": outputs == 1, "binary": outputs == 2, "classification": outputs >= 2}.get(
            self.task or "", True
        )

    def error(self, value: Any) -> Any:
        """The distance from a perfect score, taken to be 1 or 0, so that lower is always better."""
        return 1 - value if self.higher_is_better else value

    def format(self, value: float, sign: str = "", digits: int = 4) -> str:
        """For a table: a share in per cent, and any other score to so many digits."""
        if self.in_per_cent and math.isfinite(value):
            return f"{100 * value:{sign}.2f}"
        return (sign if value >= 0 else "") + number(value, digits)

    def in_words(self, value: float) -> str:
        """For a sentence."""
        return f"{value:.1%}" if self.in_per_cent and math.isfinite(value) else number(value)


SCORES = {
    score.name: score
    for score in (
        Score("accuracy", "accuracy", True, "classification", in_per_cent=True),
        Score("balanced_accuracy", "balanced accuracy", True, "classification", in_per_cent=True),
        Score("f1", "averaged F1", True, "classification", in_per_cent=True),
        Score("precision", "averaged precision", True, "classification", in_per_cent=True),
        Score("recall", "averaged recall", True, "classification", in_per_cent=True),
        Score("positive_f1", "positive-class F1", True, "binary", in_per_cent=True),
        Score("positive_precision", "positive-class precision", True, "binary", in_per_cent=True),
        Score("positive_recall", "positive-class recall", True, "binary", in_per_cent=True),
        Score("fpr", "FPR", False, "binary", in_per_cent=True),
        Score("fnr", "FNR", False, "binary", in_per_cent=True),
        Score("auroc", "AUROC", True, "classification", in_per_cent=True),
        Score("log_loss", "log loss", False, "classification"),
        Score("rmse", "RMSE", False, "regression"),
        Score("mae", "MAE", False, "regression"),
        Score("r2", "R²", True, "regression"),
    )
}
OF_PROBABILITIES = ["auroc", "log_loss"]  # the other scores of classes judge labels
MEANINGS = {
    "auroc": "Take one row of each class at random: AUROC is how often the model tells which is which. "
    "50% is guessing, and 100% is perfect.",
    "log_loss": "Log loss says how surprised the model is by the true class, so lower is better.",
    "rmse": "RMSE is a typical error, in the target's own units, in which large errors count for more.",
    "accuracy": "Accuracy is the share of rows that it gets right.",
    "mae": "MAE is the average error, in the target's own units.",
}


def score_for(wanted: str | None, outputs: int) -> Score:
    """The wanted one if it applies. Otherwise RMSE for one output, AUROC for two classes, and log loss for more."""
    if wanted in SCORES and SCORES[wanted].applies(outputs):
        return SCORES[wanted]
    return SCORES[{1: "rmse", 2: "auroc"}.get(outputs, "log_loss")]


def best(errors: Sequence[float] | np.ndarray) -> int:
    """The position of the lowest error. Ties go to the earliest, and a missing error loses to any other."""
    errors = np.asarray(errors, float)
    return int(np.argmin(np.where(np.isnan(errors), np.inf, errors.round(12))))


def number(value: float, digits: int = 4) -> str:
    """As people write it: 292,500, and never 2.925e+05."""
    if not math.isfinite(value):
        return ""
    places = digits - 1 - math.floor(math.log10(abs(value))) if value else 0
    text = f"{round(value, places):,.{min(max(places, 0), 12)}f}"
    return text.rstrip("0").rstrip(".") if "." in text else text


def format_scores(result: dict[str, Any]) -> str:
    """A table of a run's validation and test scores, as result.json has them."""

    def cell(part: str, name: str) -> str:
        value = result.get(f"{part}_{name}")
        if not isinstance(value, float):
            return ""
        return f"{value:.4f}" if name in SCORES and SCORES[name].task != "regression" else f"{value:.5g}"

    logged = [key.partition("_")[2] for key in result if key.startswith(("val_", "test_"))]
    names = dict.fromkeys(name for name in (*SCORES, *logged) if name != "loss")
    rows = [(SCORES[name].label if name in SCORES else name, cell("val", name), cell("test", name)) for name in names]
    shown = [("", "validation", "test"), *(row for row in rows if any(row[1:]))]
    width = max(25, *(len(row[0]) for row in shown))
    return "\n".join(f"{name:<{width}}{val:>11}{test:>11}" for name, val, test in shown)


def spreadsheet_text(value: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    risky = isinstance(value, str) and re.match(r"\s*[=+\-@]|[\t\r]", value)
    return f"'{value}" if risky and not re.fullmatch(r"[-+]?[\d.]+(e[-+]?\d+)?", value) else value
