"""What a run needs of a model, be it a network or a baseline."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from kanbench.data.base import TableModule
from kanbench.reporting.metrics import Metric, Scores


@dataclass
class Evaluation:
    answers: np.ndarray  # [rows, classes] probabilities, or [rows, 1] values
    target: np.ndarray
    scores: Scores


class Model(Protocol):
    extra_metrics: Sequence[Metric]

    def fit(self, data: TableModule, folder: Path, checkpoint: Path | None) -> None:
        """Train, going on from `checkpoint` if there is one, and save `checkpoints/final.ckpt` in the folder."""

    def load(self, checkpoint: dict[str, Any]) -> None:
        """Take a checkpoint's state, in place of training."""

    def evaluate(self, data: TableModule, part: str) -> Evaluation:
        """Answers and scores for the `val` or `test` rows."""

    def results(self) -> dict[str, Any]:
        """Its name, size and times, for result.json."""
