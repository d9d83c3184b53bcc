"""Reads the column to predict, and decides the task."""

import re

import pandas as pd

from kanbench import UserError
from kanbench.data.files import roles
from kanbench.data.files.columns import ColumnReader
from kanbench.data.files.layout import MISSING, name_key
from kanbench.data.table import BLANK, Table, Task

MOST_NUMERIC_CLASSES = 10
_REGION = re.compile(r"(?!YES|NO$|TRUE|FALSE|POS|NEG)[A-Z]{2,5}")  # written as "NA" is, where it is North America


def _values(reader: ColumnReader, name: str, as_written: bool, notes: list[str]) -> tuple[pd.Series, Task]:
    column, numbers = reader.numbers(name)
    numbers = numbers.dropna()
    is_scale = numbers.nunique() <= MOST_NUMERIC_CLASSES and (numbers % 1 == 0).all() and not column.unit
    task = reader.options.task or ("classification" if numbers.nunique() <= 2 or is_scale else "regression")
    if task == "regression" and not as_written and len(wild := roles.wild_rows(numbers)):
        named = ", ".join(f"data row {row} ({numbers[row]:,.10g})" for row in wild[:5]) + ", ..." * (len(wild) > 5)
        notes.append(
            f"Warning: left out {len(wild):,} row(s) whose target is over {roles.WILD} times as far out as any other: "
            f"{named}. If such values are real, add --numeric {name!r}."
        )
        numbers = numbers.drop(wild)
    return numbers, task


def _classes(reader: ColumnReader, name: str, as_written: bool, notes: list[str]) -> pd.Series:
    labels = reader.categories(name)[1]
    # "None" and "-" are often real classes. "NA" is too, except beside just two others, where it is R's missing value.
    others = [label for label in labels.cat.categories if label.lower() not in {*MISSING, BLANK}]
    is_real_na = len(others) != 2 or all(map(_REGION.fullmatch, others))
    markers = set() if as_written else {*MISSING} - {"none", "-", "na" if is_real_na else "none"}
    absent = [label for label in labels.cat.categories if label.lower() in markers]
    if absent:
        notes.append(f"Took {absent[0]!r} for a missing target. If it is a class, add --categorical {name!r}.")
    labels = labels[~labels.isin([*absent, BLANK])].cat.remove_unused_categories()
    if len(labels) > 20 and labels.nunique() > len(labels) / 2:
        raise UserError(
            f"the target {name!r} has {labels.nunique():,} classes in {len(labels):,} rows: too many to learn."
        )
    return labels


def read_target(reader: ColumnReader, name: str, kind: str | None, notes: list[str]) -> tuple[pd.Series, Task]:
    """The target in the rows that have one, and the task. With a `kind` from the user, every value is kept."""
    if reader.options.task == "regression" or (kind or reader.guess_kind(name)) == "number":
        labels, task = _values(reader, name, kind is not None, notes)
        unlabelled = len(reader.frame) - len(reader.present(name))
    else:
        labels, task = _classes(reader, name, kind is not None, notes), "classification"
        unlabelled = len(reader.frame) - len(labels)
    if labels.nunique() < 2:
        problem = "is empty in every row" if labels.empty else "has only one class or value"
        raise UserError(f"the target {name!r} {problem}, so there is nothing to predict.")
    if unlabelled:
        notes.append(f"Left out {unlabelled:,} row(s) with no target.")
    return labels, task


def put_last(table: Table, positive: str) -> None:
    keys = [name_key(label) for label in table.classes or ()]
    if table.classes is None or len(keys) != 2 or name_key(positive) not in keys:
        raise UserError(f"the positive class {positive!r} must be one of exactly two classes.")
    if keys[0] == name_key(positive):
        table.classes, table.target = table.classes[::-1], 1 - table.target
