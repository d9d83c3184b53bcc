"""Turns two classes' probabilities into labels. A rare class is seldom the likelier one, so it gets a threshold."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

import numpy as np

from kanbench import UserError

DECISION_FILE = "decision.json"
RARE = 0.2  # of the rows


@dataclass
class Decision:
    """A row gets this `label` if its probability is at least the `threshold`, and otherwise the other."""

    label: str
    threshold: float

    def __post_init__(self) -> None:
        if not 0 <= self.threshold <= 1:
            raise UserError(f"a threshold is a probability, from 0 to 1, not {self.threshold}.")

    def labels(self, answers: np.ndarray, classes: list[str]) -> np.ndarray:
        """As indices of the classes."""
        own = classes.index(self.label)
        return np.where(answers[:, own] >= self.threshold, own, 1 - own)

    def as_json(self) -> str:
        return json.dumps(asdict(self), indent=1) + "\n"

    @classmethod
    def read(cls, folder: Path, classes: list[str] | None) -> Self | None:
        if not (path := folder / DECISION_FILE).is_file():
            return None
        try:
            decision = cls(**json.loads(path.read_bytes()))
        except (ValueError, TypeError) as error:
            raise UserError(f"{path} is damaged: {error}") from error
        if len(classes or ()) != 2 or decision.label not in (classes or ()):
            raise UserError(f"{path} names {decision.label!r}, which is not one of this model's two classes.")
        return decision


def class_in_question(target: np.ndarray) -> tuple[int, bool]:
    """Of two classes, the rare one or else the positive one, and whether it is rare."""
    shares = np.bincount(target, minlength=2) / len(target)
    return (int(shares.argmin()), True) if shares.min() < RARE else (1, False)


def best_threshold(chances: np.ndarray, is_case: np.ndarray) -> float:
    """The one with the highest F1, which weighs cases missed and false alarms alike. It has three digits."""
    from sklearn.metrics import precision_recall_curve

    if not is_case.any():
        return 0.5
    precision, recall, thresholds = precision_recall_curve(is_case, chances)
    at = int(np.argmax((precision * recall / (precision + recall).clip(min=1e-12))[:-1]))
    between = (thresholds[at] + (thresholds[at - 1] if at else 0)) / 2
    return float(f"{between:.3g}")
