"""The variables of a formula: the numbers and categories that a model relies on, under names that are safe to parse."""

import keyword
import math
import re
import unicodedata
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import sympy

from kanbench.data.table import BLANK
from kanbench.explain.effects import effect
from kanbench.explain.inspection import Inspection

MOST_VARIABLES = 16
IDLE = 0.003  # a column is left out if shuffling it raises the held-out error by a smaller share than this
FAR = 20  # standard deviations from zero, beyond which a number is counted from a round value near its own
_RESERVED = {"sin", "cos", "exp", "tanh", "log", "sqrt", "Abs", "abs", "pi", "E", "e", "Float", "Integer", "Symbol"}


@dataclass
class Variable:
    symbol: Any
    feature: str
    category: str | None = None  # the variable is 1 for this category, and 0 for the others
    fill: float = 0.0
    origin: float = 0.0

    def values(self, features: pd.DataFrame) -> np.ndarray:
        column = features[self.feature]
        if self.category is None:
            return column.fillna(self.fill).to_numpy(float) - self.origin
        return (column.isna() if column.dtype == float else column == self.category).to_numpy(float)

    def __str__(self) -> str:
        if self.category is not None:
            return f"{self.symbol}: 1 if {self.feature} is {self.category}, else 0"
        text = f"{self.symbol}: {self.feature}, or {self.fill:.12g} where it is missing"
        return text + (f", minus {self.origin:.12g}" if self.origin else "")


def _symbol(name: str, taken: set[str]) -> Any:
    """Only letters, digits and underscores, so that no name can act as code when the text is parsed."""
    name = unicodedata.normalize("NFKC", name)
    name = re.sub("_+", "_", "".join(c if c.isalnum() and f"_{c}".isidentifier() else "_" for c in name)).strip("_")
    name = name if name.isidentifier() else f"x{name}"
    while name in taken or name in _RESERVED or keyword.iskeyword(name):
        name += "_"
    taken.add(name)
    return sympy.Symbol(name)


def _of_number(inspection: Inspection, feature: str, taken: set[str]) -> Variable:
    fill = float(inspection.encoder.fill[inspection.schema.numbers.index(feature)])
    spread = inspection.features[feature].std()
    digits = -math.floor(math.log10(spread)) if spread > 0 else 6
    origin = round(fill, digits) if abs(fill) > FAR * spread else 0.0
    name = f"{feature} shifted" if origin else feature
    return Variable(_symbol(name, taken), feature, None, round(fill, digits + 3), origin)


def variables_of(inspection: Inspection) -> list[Variable]:
    table, ranked, taken = inspection.importance, [], set[str]()
    for feature in inspection.main_features(4 * MOST_VARIABLES):
        column = table.loc[next(name for name, own in inspection.twins.items() if inspection.column_of(feature) in own)]
        if column.permutation < min(IDLE, table.permutation.max()):
            continue
        if feature in inspection.schema.vocabulary:
            curve = effect(inspection, feature)
            pulls = np.abs(curve.values).max(1) * np.sqrt(curve.data)
            if curve.data.sum() > 0.999:  # these are all its categories, so one follows from the others
                pulls[pulls.argmin()] = 0
            ranked += [(column.importance * p / pulls.max(), feature, name) for name, p in zip(curve.at, pulls) if p]
        else:
            ranked.append((column.importance, feature, None))
            if inspection.features[feature].isna().any() and feature == inspection.column_of(feature).features[0]:
                ranked.append((column.importance * inspection.features[feature].isna().std(), feature, BLANK))
    return [
        _of_number(inspection, feature, taken)
        if category is None
        else Variable(_symbol(f"{feature} is {category}", taken), feature, category)
        for _, feature, category in sorted(ranked, key=lambda entry: -entry[0])[:MOST_VARIABLES]
    ]


def all_variables(inspection: Inspection) -> list[Variable]:
    """Every number, and every category but each column's commonest."""
    taken: set[str] = set()
    variables = [_of_number(inspection, feature, taken) for feature in inspection.schema.numbers]
    for feature in inspection.schema.vocabulary:
        counts = inspection.features[feature].value_counts()
        for category in counts.index[counts > 0][1:]:
            variables.append(Variable(_symbol(f"{feature} is {category}", taken), feature, category))
    return variables
