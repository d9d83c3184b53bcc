"""Turns two classes' probabilities into labels, by a threshold."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

import numpy as np

from kanbench import UserError

DECISION_FILE = "decision.json"


@dataclass
class Decision:
    """A row gets this `label` if its probability is at least the `threshold`, and otherwise the other."""

    label: str
    threshold: float

    def __post_init__(self) -> None:
        if not 0 <= self.threshold <= 1:
            raise UserError(f"a threshold is a probability, from 0 to 1, not {self.threshold}.")

    def labels(self, probabilities: np.ndarray, classes: list[str]) -> np.ndarray:
        """As indices of the classes."""
        own = classes.index(self.label)
        return np.where(probabilities[:, own] >= self.threshold, own, 1 - own)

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
