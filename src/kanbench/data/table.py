"""A parsed table, and the schema that a trained model keeps of it."""

import hashlib
import re
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from kanbench import UserError
from kanbench.data import limits

Task = Literal["classification", "regression"]
BLANK = "(blank)"  # the category of an empty cell
_BY_ROW = ("target", "groups", "times", "weights", "test_folds", "is_outlier")
_AFFIRMATIVE = {"1", "true", "t", "yes", "y", "positive", "pos", "ja", "oui", "si", "sí"}


@dataclass
class Column:
    """How to read one column of a file."""

    name: str
    # A code is both a category and a number. A flag says only whether the cell is filled.
    kind: Literal["number", "category", "code", "date", "flag"]
    decimal: str = "."
    notation: Literal["plain", "percent", "fraction", "clock", "embedded"] = "plain"
    date_format: str = ""
    date_parts: list[str] = field(default_factory=list)
    unit: str = ""
    missing: list[str] = field(default_factory=list)  # the user's own spellings of a missing value

    @property
    def features(self) -> list[str]:
        if self.kind == "code":
            return [self.name, f"{self.name} (number)"]
        return [f"{self.name} ({part})" for part in self.date_parts] if self.kind == "date" else [self.name]


@dataclass
class Schema:
    """What a model takes and gives. `numbers` and `vocabulary` are in the order of the encoder's inputs."""

    target: str
    classes: list[str] | None  # None for regression
    columns: list[Column]
    numbers: list[str]
    vocabulary: dict[str, list[str]]

    @classmethod
    def fit(cls, table: Table, rows: np.ndarray, most: int) -> Self:
        """From training rows. A vocabulary has the `most` frequent categories by name, then the others by count."""
        vocabulary = {}
        for name, values in table.features.select_dtypes("category").items():
            counts = np.bincount(values.cat.codes.to_numpy()[rows])
            commonest = np.argsort(counts, kind="stable")[::-1][: np.count_nonzero(counts)]
            order = np.r_[np.sort(commonest[:most]), commonest[most:]]
            vocabulary[str(name)] = values.cat.categories[order].tolist()
        numbers = list(table.features.select_dtypes(float))
        return cls(table.target_name, table.classes, table.columns, numbers, vocabulary)

    @classmethod
    def from_plain(cls, values: dict[str, Any]) -> Self:
        return cls(**{**values, "columns": [Column(**column) for column in values["columns"]]})

    @property
    def missing(self) -> list[str]:
        """The spellings of a missing value that the user named in training."""
        return sorted({text for column in self.columns for text in column.missing})

    @property
    def outputs(self) -> int:
        return len(self.classes) if self.classes else 1

    def arrays(self, features: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """Numbers as float64 with NaN for missing, and category codes with -1 for unknown."""
        codes = np.empty((len(features), len(self.vocabulary)), np.int64)
        for position, (name, known) in enumerate(self.vocabulary.items()):
            values = features[name].cat
            codes[:, position] = pd.Index(known).get_indexer(values.categories)[values.codes]
        return features[self.numbers].to_numpy(np.float64, copy=True), codes


def as_text(value: object) -> str:
    """A cell as its author would write it: 1, not 1.0."""
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def as_category(values: pd.Series) -> pd.Series:
    codes, levels = pd.factorize(values)
    # Code -1, for a missing value, picks the last name.
    names, merged = np.unique(np.array([*map(as_text, levels), BLANK], object), return_inverse=True)
    return pd.Series(pd.Categorical.from_codes(merged[codes], names), values.index)


def as_features(frame: pd.DataFrame) -> pd.DataFrame:
    """Numeric columns as float64, and the others as categories."""
    numeric = pd.api.types.is_numeric_dtype
    columns = {
        str(name): cells.to_numpy(float, na_value=np.nan) if numeric(cells) else as_category(cells).array
        for name, cells in frame.items()
    }
    return pd.DataFrame(columns, frame.index)


@dataclass
class Table:
    features: pd.DataFrame  # float64 and category columns
    target: np.ndarray  # indices into `classes`, or numbers
    target_name: str
    classes: list[str] | None
    columns: list[Column]
    groups: np.ndarray | None = None
    times: np.ndarray | None = None
    time_values: pd.Index | None = None  # the dates or numbers of which `times` are the ranks
    weights: np.ndarray | None = None
    test_folds: np.ndarray | None = None  # [rows, repeats] of a benchmark's official splits
    is_outlier: np.ndarray | None = None  # rows that are tested on, but never trained on
    notes: list[str] = field(default_factory=list)  # what a user should know of how a file was read
    readings: dict[str, str] = field(default_factory=dict)  # how each of a file's columns was read, in words
    left_out: dict[str, str] = field(default_factory=dict)  # why each unused column is so

    @classmethod
    def build(cls, features: pd.DataFrame, target: pd.Series, task: Task, columns: list[Column] | None = None) -> Self:
        """From typed features and a target without gaps. Classes are sorted."""
        name = str(target.name)
        if features.shape[1] == 0:
            raise UserError(f"no column is left to predict {name!r} from.")
        limits.check("columns", features.shape[1])
        features = as_features(features).reset_index(drop=True)
        if columns is None:
            columns = [Column(c, "number" if features[c].dtype == float else "category") for c in features]
        if task == "regression":
            return cls(features, target.to_numpy(float), name, None, columns)
        codes, levels = pd.factorize(target, sort=True)
        if len(levels) < 2:
            raise UserError(f"the target {name!r} has only one class, so there is nothing to predict.")
        limits.check("classes", len(levels), f" in {name!r}")
        return cls(features, codes.astype(np.int64), name, [as_text(level) for level in levels], columns)

    def usual_positive(self) -> str:
        """Of two classes, the one that a person would mean: `yes`, or `spam` beside `not spam`, or else the rarer."""
        assert self.classes is not None
        first, second = (label.casefold() for label in self.classes)
        for label, own, other in zip(self.classes[::-1], (second, first), (first, second)):
            if own in _AFFIRMATIVE or re.fullmatch(f"no[nt]?[-_ ]?{re.escape(own)}", other):
                return label
        return self.classes[int(self.target.mean() <= 0.5)]

    def order_classes(self, classes: list[str]) -> None:
        """Put the same classes in this order. Of two, the last is the positive one."""
        self.target, self.classes = pd.Index(classes).get_indexer(self.classes)[self.target], classes

    def take(self, rows: np.ndarray) -> Self:
        """A table of these rows alone."""
        by_row = {name: value[rows] for name, value in vars(self).items() if name in _BY_ROW and value is not None}
        return replace(self, features=self.features.iloc[rows].reset_index(drop=True), **by_row)

    @cached_property
    def feature_hashes(self) -> np.ndarray:
        """Equal for rows that agree in every feature."""
        return pd.util.hash_pandas_object(self.features, index=False).to_numpy()

    @cached_property
    def row_hashes(self) -> np.ndarray:
        """Equal for rows that agree in every feature and the target."""
        return self.feature_hashes * np.uint64(1_000_003) + pd.util.hash_array(self.target)

    @cached_property
    def fingerprint(self) -> str:
        digest = hashlib.sha256(repr((list(self.features), self.target_name, self.classes)).encode())
        for values in (self.row_hashes, self.groups, self.times, self.weights, self.test_folds):
            if values is not None:
                digest.update(values.tobytes())
        return digest.hexdigest()[:16]
