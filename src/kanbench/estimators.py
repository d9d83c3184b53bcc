"""The KAN as a scikit-learn estimator, trained by the recipe in configs/recipes/strong.yaml."""

from dataclasses import dataclass
from functools import partial
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import pandas as pd
import yaml
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_classifier
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import Interval
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    check_array,
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)
from torch.optim.lr_scheduler import CosineAnnealingLR

from kanbench.data import splits
from kanbench.data.base import TableModule
from kanbench.data.table import Schema, Table, as_category
from kanbench.nn import KAN
from kanbench.paths import CONFIGS
from kanbench.training.callbacks import KeepBest
from kanbench.training.in_memory import fit_in_memory
from kanbench.training.module import TabularModule
from kanbench.training.optim import AdamW
from kanbench.training.saved import Predictor

_RECIPE = yaml.safe_load((CONFIGS / "recipes" / "strong.yaml").read_bytes())
_OPTIMIZER = _RECIPE["model"]["optimizer"]["init_args"]
_NUMERIC = {"floating", "integer", "mixed-integer-float", "decimal", "boolean", "empty"}
FEWEST_ROWS_TO_VALIDATE = 80


@dataclass(kw_only=True, eq=False)
class _AllRows(TableModule):
    """A table in memory, with no test rows."""

    def split_rows(self) -> splits.Split:
        rows, groups = np.arange(len(self.table.target)), splits.duplicate_groups(self.table)
        fraction = self.val_fraction if groups.max() + 1 >= FEWEST_ROWS_TO_VALIDATE else 0
        return splits.Split(*splits.hold_validation(self.table, rows, groups, fraction, self.split_seed), rows[:0])


def _column(name: str, values: pd.Series, schema: Schema | None) -> pd.Series:
    """As numbers or categories: whichever it was in training, or else by its type. Times count as numbers."""
    if values.dtype.kind == "M":
        values = pd.to_datetime(values, utc=True) - pd.Timestamp(0, tz="UTC")
    if values.dtype.kind == "m":
        values = values.dt.total_seconds()
    if not (name in schema.numbers if schema else pd.api.types.infer_dtype(values.dropna()) in _NUMERIC):
        return as_category(values)
    try:
        numbers = pd.to_numeric(values).astype(float)
    except ValueError as error:
        raise ValueError(f"column {name!r} held numbers in training: {error}") from error
    if np.isinf(numbers).any():
        raise ValueError(f"column {name!r} contains infinity.")
    return numbers


class _KANEstimator(BaseEstimator):
    """Takes arrays or DataFrames. Columns that are not numeric are categories, and values may be missing.

    Args:
        hidden: The hidden widths. An empty tuple gives an additive model.
        grid_size: Intervals in each spline.
        epochs: The length of the cosine schedule.
        learning_rate: AdamW's, at the start.
        weight_decay: AdamW's.
        validation_fraction: Rows held out to choose the best epoch. Tables under 80 distinct rows hold out none.
        random_state: Seeds the weights, the batches and the validation rows.
        trainer_options: Further arguments for Lightning's Trainer, such as `accelerator` or `callbacks`.
    """

    _parameter_constraints = {
        "hidden": ["array-like"],
        "grid_size": [Interval(Integral, 1, None, closed="left")],
        "epochs": [Interval(Integral, 1, None, closed="left")],
        "learning_rate": [Interval(Real, 0, None, closed="neither")],
        "weight_decay": [Interval(Real, 0, None, closed="left")],
        "validation_fraction": [Interval(Real, 0, 0.5, closed="both")],
        "random_state": ["random_state"],
        "trainer_options": [dict, None],
    }

    def __init__(
        self,
        hidden: tuple[int, ...] = tuple(_RECIPE["model"]["hidden"]),
        *,
        grid_size: int = 5,
        epochs: int = _RECIPE["trainer"]["max_epochs"],
        learning_rate: float = _OPTIMIZER["lr"],
        weight_decay: float = _OPTIMIZER["weight_decay"],
        validation_fraction: float = 0.125,
        random_state: int | np.random.RandomState | None = 0,
        trainer_options: dict[str, Any] | None = None,
    ) -> None:
        self.hidden = hidden
        self.grid_size = grid_size
        self.epochs = epochs
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.validation_fraction = validation_fraction
        self.random_state = random_state
        self.trainer_options = trainer_options

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _features(self, X: Any, reset: bool) -> pd.DataFrame:
        if not isinstance(X, pd.DataFrame) or 0 in X.shape:
            cells = check_array(X, dtype=None, ensure_all_finite=False, estimator=self)
            # NumPy turns the numbers in a list that also holds text into text.
            frame = pd.DataFrame(np.array(X, object) if cells.dtype.kind == "U" else cells)
        else:
            frame = X.reset_index(drop=True)
        validate_data(self, X, reset=reset, skip_check_array=True)
        names = getattr(self, "feature_names_in_", [str(position) for position in range(frame.shape[1])])
        schema = None if reset else self.predictor_.schema
        return pd.DataFrame({name: _column(name, frame.iloc[:, at], schema) for at, name in enumerate(names)})

    def _target(self, y: np.ndarray) -> np.ndarray:
        return check_array(y, ensure_2d=False, dtype=float, input_name="y")

    def fit(self, X: Any, y: Any) -> Self:
        self._validate_params()
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        features, target = self._features(X, reset=True), self._target(column_or_1d(y, warn=True))
        check_consistent_length(features, target)
        # None would draw from NumPy's global generator, and so move it.
        generator = np.random.RandomState() if self.random_state is None else check_random_state(self.random_state)
        seed = int(generator.randint(2**31))
        data = _AllRows(**_RECIPE["data"]["init_args"], val_fraction=self.validation_fraction, split_seed=seed)
        data.table = Table.build(
            features, pd.Series(target, name="y"), "classification" if is_classifier(self) else "regression"
        )
        module = TabularModule(
            partial(KAN, grid_size=self.grid_size),
            self.hidden,
            partial(AdamW, lr=self.learning_rate, weight_decay=self.weight_decay),
            partial(CosineAnnealingLR, T_max=self.epochs),
        )
        options = {"max_epochs": self.epochs, **(self.trainer_options or {})}
        fit_in_memory(module, data, seed, **options | {"callbacks": [KeepBest(), *options.get("callbacks", ())]})
        self.predictor_ = Predictor(data.prepared.schema, data.prepared.encoder, module.network)
        return self

    def _answers(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "predictor_")
        return self.predictor_.predict(self._features(X, reset=False))


class KANClassifier(ClassifierMixin, _KANEstimator):
    __doc__ = f"A Kolmogorov-Arnold network for classification.\n\n    {_KANEstimator.__doc__}"

    def _target(self, y: np.ndarray) -> np.ndarray:
        check_classification_targets(check_array(y, ensure_2d=False, dtype=None, input_name="y"))
        self.classes_, codes = np.unique(y, return_inverse=True)
        return codes

    def predict_proba(self, X: Any) -> np.ndarray:
        return self._answers(X)

    def predict(self, X: Any) -> np.ndarray:
        likeliest = self._answers(X).argmax(1)
        return self.classes_[likeliest]


class KANRegressor(RegressorMixin, _KANEstimator):
    __doc__ = f"A Kolmogorov-Arnold network for regression.\n\n    {_KANEstimator.__doc__}"

    def predict(self, X: Any) -> np.ndarray:
        return self._answers(X)[:, 0]
