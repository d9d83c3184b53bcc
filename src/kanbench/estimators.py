"""The KAN as a scikit-learn estimator, trained by the recipe in configs/recipes/bagged.yaml."""

from dataclasses import KW_ONLY, dataclass, replace
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import pandas as pd
import yaml
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_classifier
from sklearn.utils import check_random_state, check_scalar
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    check_array,
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

from kanbench.data.files.cells import cells_of
from kanbench.data.files.infer import read_frame, trained_features
from kanbench.data.files.options import ReadOptions
from kanbench.data.table import Table
from kanbench.paths import CONFIGS
from kanbench.training.config import as_list
from kanbench.training.run import InMemoryCLI
from kanbench.training.saved import Predictor

RECIPE = CONFIGS / "recipes" / "bagged.yaml"
_RECIPE = yaml.safe_load(RECIPE.read_bytes())
_OPTIMIZER = _RECIPE["model"]["optimizer"]["init_args"]
FEWEST_ROWS_TO_VALIDATE = 16
SMALL_TABLE = 80  # distinct rows


def _checked_weights(sample_weight: Any, rows: int) -> np.ndarray | None:
    if sample_weight is None:
        return None
    weights = check_array(sample_weight, ensure_2d=False, dtype=float, input_name="sample_weight")
    if weights.shape != (rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}, but there are {rows} rows.")
    if weights.min() < 0 or not weights.any():
        raise ValueError("sample_weight cannot be negative, or all zero.")
    return weights


def _weighted(table: Table, weights: np.ndarray | None) -> Table:
    """Without the rows of weight zero. On a small table, a weight of 2 is exactly the same as the row twice."""
    if weights is not None:
        table = replace(table, weights=weights).take(np.flatnonzero(weights))
    _, first, which = np.unique(table.row_hashes, return_index=True, return_inverse=True)
    if len(first) >= SMALL_TABLE:
        return table
    return replace(table.take(first), weights=np.bincount(which, table.weights).astype(float))


def _joined(recipes: list[Any], own: list[Any]) -> list[Any]:
    """As in a config, a callback replaces the recipe's only if it is of the same class."""
    return [callback for callback in recipes if type(callback) not in map(type, own)] + own


@dataclass(repr=False, eq=False)
class _KANEstimator(BaseEstimator):
    """Takes arrays or DataFrames. Columns are read as a file's are, and values may be missing.

    Args:
        hidden: The hidden widths. An empty tuple gives an additive model.
        grid_size: Intervals in each spline.
        members: Networks in the bag. Each holds out its own fold of the rows to choose its best epoch.
        epochs: The length of the cosine schedule. Training stops sooner once the held-out loss no longer falls.
        learning_rate: Muon's, at its highest.
        weight_decay: Muon's.
        validation_fraction: What a single member holds out. With 0, or under 16 distinct rows, none holds out any.
        random_state: Seeds the weights, the batches and the validation rows.
        trainer_options: Further arguments for Lightning's Trainer, such as `accelerator` or `callbacks`.
    """

    hidden: tuple[int, ...] = tuple(_RECIPE["model"]["hidden"])
    _: KW_ONLY
    grid_size: int = _RECIPE["model"]["backbone"]["init_args"]["grid_size"]
    members: int = _RECIPE["data"]["init_args"]["members"]
    epochs: int = _RECIPE["trainer"]["max_epochs"]
    learning_rate: float = _OPTIMIZER["lr"]
    weight_decay: float = _OPTIMIZER["weight_decay"]
    validation_fraction: float = 0.125
    random_state: int | np.random.RandomState | None = 0
    trainer_options: dict[str, Any] | None = None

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
        frame = frame.set_axis(list(names), axis=1)
        if (is_infinite := frame.isin([np.inf, -np.inf]).any()).any():
            raise ValueError(f"column {is_infinite.idxmax()!r} contains infinity.")
        return frame

    def _target(self, y: np.ndarray) -> np.ndarray:
        return check_array(y, ensure_2d=False, dtype=float, input_name="y")

    def _check_options(self) -> None:
        for width in column_or_1d(self.hidden).tolist():
            check_scalar(width, "hidden", Integral, min_val=1)
        check_scalar(self.grid_size, "grid_size", Integral, min_val=1)
        check_scalar(self.members, "members", Integral, min_val=1)
        check_scalar(self.epochs, "epochs", Integral, min_val=1)
        check_scalar(self.learning_rate, "learning_rate", Real, min_val=0, include_boundaries="neither")
        check_scalar(self.weight_decay, "weight_decay", Real, min_val=0)
        check_scalar(self.validation_fraction, "validation_fraction", Real, min_val=0, max_val=0.5)

    def _options(self, seed: int, table: Table) -> dict[str, Any]:
        """What this estimator changes in the recipe."""
        held_out = self.validation_fraction if len(table.target) >= FEWEST_ROWS_TO_VALIDATE else 0
        rows = {"split": "none", "members": self.members, "val_fraction": held_out, "split_seed": seed}
        return {
            "data": {"init_args": rows},
            "model": {
                "hidden": list(self.hidden),
                "backbone": {"init_args": {"grid_size": self.grid_size}},
                "optimizer": {"init_args": {"lr": self.learning_rate, "weight_decay": self.weight_decay}},
            },
            "trainer": {"max_epochs": self.epochs},
        }

    def _weights(self, target: np.ndarray, sample_weight: Any) -> np.ndarray | None:
        return _checked_weights(sample_weight, len(target))

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        self._check_options()
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        features, target = self._features(X, reset=True), self._target(column_or_1d(y, warn=True))
        check_consistent_length(features, target)
        # None would draw from NumPy's global generator, and so move it.
        generator = np.random.RandomState() if self.random_state is None else check_random_state(self.random_state)
        seed = int(generator.randint(2**31))
        task = "classification" if is_classifier(self) else "regression"
        table = read_frame(features, pd.Series(target, name="y"), task)  # type: ignore[arg-type]
        table = _weighted(table, self._weights(target, sample_weight))
        cli = InMemoryCLI(RECIPE, self._options(seed, table))
        cli.datamodule = cli.datamodule.with_table(table)
        options = self.trainer_options or {}
        callbacks = _joined(as_list(cli.config_init.trainer.callbacks), as_list(options.get("callbacks")))
        cli.train(seed, **options | {"callbacks": callbacks})
        prepared = cli.datamodule.prepared
        self.predictor_ = Predictor(prepared.schema, prepared.encoder, cli.model.predicting_part())
        return self

    def _predictions(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "predictor_")
        cells = cells_of(self._features(X, reset=False))
        return self.predictor_.predict(trained_features(cells, self.predictor_.schema, ReadOptions()))


@dataclass(kw_only=True, repr=False, eq=False)
class KANClassifier(ClassifierMixin, _KANEstimator):
    __doc__ = f"""A bag of Kolmogorov-Arnold networks for classification.

    {_KANEstimator.__doc__}    class_weight: `balanced`, or a weight for each label.
    """

    class_weight: str | dict[Any, float] | None = None

    def _weights(self, target: np.ndarray, sample_weight: Any) -> np.ndarray | None:
        weights = _checked_weights(sample_weight, len(target))
        if self.class_weight is None:
            return weights
        weights = np.ones(len(target)) if weights is None else weights
        counted = weights > 0
        present = np.unique(target[counted])
        by_class = np.zeros(len(self.classes_))
        by_class[present] = compute_class_weight(
            self.class_weight,
            classes=self.classes_[present],
            y=self.classes_[target[counted]],
            sample_weight=weights[counted],
        )
        return _checked_weights(weights * by_class[target], len(target))

    def _target(self, y: np.ndarray) -> np.ndarray:
        check_classification_targets(check_array(y, ensure_2d=False, dtype=None, input_name="y"))
        self.classes_, codes = np.unique(y, return_inverse=True)
        return codes

    def predict_proba(self, X: Any) -> np.ndarray:
        return self._predictions(X)

    def predict(self, X: Any) -> np.ndarray:
        likeliest = self._predictions(X).argmax(1)
        return self.classes_[likeliest]


class KANRegressor(RegressorMixin, _KANEstimator):
    __doc__ = f"A bag of Kolmogorov-Arnold networks for regression.\n\n    {_KANEstimator.__doc__}"

    def predict(self, X: Any) -> np.ndarray:
        return self._predictions(X)[:, 0]
