"""Reads the column to predict, and decides the task."""

import re
from collections.abc import Sequence

import pandas as pd

from kanbench import UserError
from kanbench.data import splits
from kanbench.data.files import roles
from kanbench.data.files.columns import ColumnReader
from kanbench.data.files.layout import MISSING, name_key
from kanbench.data.table import BLANK, Table, Task

MOST_NUMERIC_CLASSES = 10
_REGION = re.compile(r"(?!YES|NO$|TRUE|FALSE|POS|NEG)[A-Z]{2,5}")  # written as "NA" is, where it is North America
_SYMBOL = re.compile(r"(?i)(?!(?:y|n|m|f|t|no|ok|ja|si)$)[a-z]{1,2}|(?:([a-z])\1)+")


def _values(reader: ColumnReader, name: str, notes: list[str]) -> tuple[pd.Series, Task]:
    column, numbers = reader.numbers(name)
    numbers = numbers.dropna()
    notes += reader.stray_notes([name])
    is_scale = numbers.nunique() <= MOST_NUMERIC_CLASSES and (numbers % 1 == 0).all() and not column.unit
    return numbers, reader.options.task or ("classification" if numbers.nunique() <= 2 or is_scale else "regression")


def _distinct_spellings(cells: pd.Series) -> list[str]:
    """Nothing can show whether classes that differ in case are one. Words are, and symbols such as `Aa` are not."""
    counts = cells.astype("str").value_counts()
    return [text for text, count in counts.items() if count >= roles.COMMON and _SYMBOL.fullmatch(text)]


def _classes(reader: ColumnReader, name: str, as_written: bool, known: Sequence[str], notes: list[str]) -> pd.Series:
    cells = reader.frame[name]
    spellings, option = cells.astype("str").unique(), f"--categorical {name!r}"
    labels = reader.categories(name, known or (spellings if as_written else _distinct_spellings(cells)))[1]
    words = {text for text in spellings if text.lower() != text.upper()}
    if merged := words - {*labels.cat.categories, *reader.missing, "nan"}:
        notes.append(f"Took the class {min(merged)!r} for another spelling of one. If it is not, add {option}.")
    # "None" and "-" are often real classes. "NA" is too, except beside just two others, where it is R's missing value.
    others = [label for label in labels.cat.categories if label.lower() not in {*MISSING, BLANK}]
    is_real_na = len(others) != 2 or all(map(_REGION.fullmatch, others))
    markers = set() if as_written else {*MISSING} - {"none", "-", "na" if is_real_na else "none"}
    if absent := [label for label in labels.cat.categories if label.lower() in markers]:
        notes.append(f"Took {absent[0]!r} for a missing target. If it is a class, add {option}.")
    labels = labels[~labels.isin([*absent, BLANK])].cat.remove_unused_categories()
    if len(labels) > 20 and (count := labels.nunique()) > len(labels) / 2:
        raise UserError(f"the target {name!r} has {count:,} classes in {len(labels):,} rows: too many to learn.")
    return labels


def read_target(
    reader: ColumnReader, name: str, kind: str | None, known: Sequence[str], notes: list[str]
) -> tuple[pd.Series, Task]:
    """The target in the rows that have one, and the task. With a `kind` from the user, every class is kept."""
    if reader.options.task == "regression" or (kind or reader.guess_kind(name)) == "number":
        labels, task = _values(reader, name, notes)
    else:
        labels, task = _classes(reader, name, kind is not None, known, notes), "classification"
    if labels.nunique() < 2:
        problem = "is empty in every row" if labels.empty else "has only one class or value"
        raise UserError(f"the target {name!r} {problem}, so there is nothing to predict.")
    if unlabelled := len(reader.frame) - len(labels):
        notes.append(f"Left out {unlabelled:,} row(s) with no target.")
    return labels, task


def find_outliers(labels: pd.Series, notes: list[str]) -> pd.Index:
    if len(rows := splits.outliers(labels)):
        named = ", ".join(f"data row {row} ({labels[row]:,.10g})" for row in rows[:5]) + ", ..." * (len(rows) > 5)
        notes.append(
            f"Warning: training leaves out {len(rows):,} row(s) whose target is over {splits.OUTLIER} times as far out "
            f"as any other, but they are scored: {named}. If such values are real, add --numeric {labels.name!r}. "
            "If they stand for a missing one, name them with --missing."
        )
    return rows


def put_positive_last(table: Table, positive: str | None) -> None:
    classes = table.classes or []
    if positive is None and len(classes) != 2:
        return
    positive = positive or table.usual_positive()
    alike = [label for label in classes if name_key(label) == name_key(positive)]
    matches = [positive] if positive in classes else alike
    if len(classes) != 2 or len(matches) != 1:
        raise UserError(f"the positive class {positive!r} must be one of exactly two classes.")
    table.order_classes(sorted(classes, key=matches.__contains__))
