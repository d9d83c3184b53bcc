"""What `compare` returns."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from kanbench import UserError
from kanbench.data.files.cells import cells_of
from kanbench.data.files.infer import trained_features
from kanbench.data.files.options import ReadOptions
from kanbench.reporting.study import Study


class Winner:
    """The model in `best/`, with scikit-learn's methods for predicting. It finds a DataFrame's columns by name."""

    def __init__(self, folder: Path, labels: dict[str, Any]) -> None:
        from kanbench.training.saved import load_run

        self.run = load_run(folder)
        if classes := self.run.predictor.schema.classes:
            self.classes_ = np.array([labels.get(name, name) for name in classes])

    def _predictions(self, frame: pd.DataFrame) -> np.ndarray:
        predictor = self.run.predictor
        return predictor.predict(trained_features(cells_of(frame), predictor.schema, ReadOptions()))

    def predict_proba(self, frame: pd.DataFrame) -> np.ndarray:
        """A column for each of `classes_`."""
        if not self.run.predictor.schema.classes:
            raise UserError("this model predicts a number, so it has no probabilities.")
        return self._predictions(frame)

    def predict(self, frame: pd.DataFrame) -> np.ndarray:
        predictions, classes = self._predictions(frame), self.run.predictor.schema.classes
        if not classes:
            return predictions[:, 0]
        decision = self.run.decision
        return self.classes_[decision.labels(predictions, classes) if decision else predictions.argmax(1)]


@dataclass
class Comparison:
    verdict: str  # in plain sentences, as on the page
    model: str  # the winner's name
    study: Study = field(repr=False)
    folder: Path
    report: Path
    labels: dict[str, Any] = field(default_factory=dict, repr=False)  # each class as the DataFrame had it

    @cached_property
    def winner(self) -> Winner:
        return Winner(self.folder / "best", self.labels)
