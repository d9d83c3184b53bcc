"""From a user's file to a table for training, or to the features that a trained model needs."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from kanbench import UserError
from kanbench.data.files import values
from kanbench.data.files.cells import read_cells
from kanbench.data.files.columns import ColumnReader, uselessness
from kanbench.data.files.layout import name_key
from kanbench.data.files.options import ReadOptions
from kanbench.data.table import BLANK, Column, Schema, Table, Task

MOST_NUMERIC_CLASSES = 10


def _read_target(reader: ColumnReader, name: str) -> tuple[pd.Series, Task]:
    """The target in the rows that have one, and the task."""
    task = reader.options.task
    if task == "regression" or reader.guess_kind(name) == "number":
        numbers = reader.numbers(name)[1].dropna()
        few = numbers.nunique() <= 2 or (numbers.nunique() <= MOST_NUMERIC_CLASSES and (numbers % 1 == 0).all())
        return numbers, task or ("classification" if few else "regression")
    labels = reader.categories(name)[1]
    # "None" and "-" are often real classes. So is "NA" among regions, but beside two classes it is R's missing value.
    real = {"none", "-", "na"} if labels[labels != BLANK].nunique() != 3 else {"none", "-"}
    absent = [label for label in labels.cat.categories if label.lower() in {*values.MISSING, BLANK} - real]
    labels = labels[~labels.isin(absent)].cat.remove_unused_categories()
    if len(labels) > 20 and labels.nunique() > len(labels) / 2:
        raise UserError(
            f"the target {name!r} has {labels.nunique():,} classes in {len(labels):,} rows: too many to learn."
        )
    return labels, "classification"


def _put_last(table: Table, positive: str) -> None:
    keys = [name_key(label) for label in table.classes or ()]
    if table.classes is None or len(keys) != 2 or name_key(positive) not in keys:
        raise UserError(f"the positive class {positive!r} must be one of exactly two classes.")
    if keys[0] == name_key(positive):
        table.classes, table.target = table.classes[::-1], 1 - table.target


def _describe(column: Column, cells: pd.Series) -> str:
    if column.kind == "category":
        return f"category, {cells.nunique():,} levels"
    kind = f"date, {column.date_format}" if column.kind == "date" else "number"
    return kind + (f", {missing:,} missing" if (missing := cells.isna().sum()) else "")


def _times(reader: ColumnReader, name: str) -> np.ndarray:
    times = reader.read(name, "number" if reader.guess_kind(name) == "number" else "date")[1]
    if times.isna().any():
        raise UserError(f"column {name!r}, data row {times.isna().idxmax()}: a time-ordered split needs every time.")
    return pd.factorize(times, sort=True)[0]


def read_table(
    path: Path,
    target: str,
    options: ReadOptions,
    drop: Sequence[str] = (),
    group_by: str | None = None,
    order_by: str | None = None,
    drop_incomplete: bool = False,
    weight_by: str | None = None,
) -> Table:
    """The table's `notes` say what was understood."""
    cells = read_cells(path, options, [target])
    reader, notes = ColumnReader(cells, options), cells.notes
    if cells.frame.shape[1] == 1:
        raise UserError(f"{path} has only one column. If it has more, name their separator with --separator.")
    target = reader.find(target)
    labels, task = _read_target(reader, target)
    if labels.nunique() < 2:
        problem = "is empty in every row" if labels.empty else "has only one class or value"
        raise UserError(f"the target {target!r} {problem}, so there is nothing to predict.")
    if unlabelled := len(reader.frame) - len(labels):
        notes.append(f"Left out {unlabelled:,} row(s) with no target.")
        reader.frame = reader.frame.loc[labels.index]

    chosen = {"number": options.numeric, "category": options.categorical, "date": options.dates}
    kinds = {reader.find(name): kind for kind, names in chosen.items() for name in names or ()}
    left_out = {reader.find(name): "as asked" for name in drop}
    left_out |= {reader.find(group_by): "it groups the rows"} if group_by else {}
    left_out |= {reader.find(weight_by): "it weighs the rows"} if weight_by else {}
    columns, features, lines = [], dict[str, pd.Series](), []
    for name in reader.frame.columns.drop(target):
        if name not in left_out:
            column, parsed = reader.read(name, kinds.get(name) or reader.guess_kind(name))
            if name in kinds or not (reason := uselessness(column, parsed)):
                columns.append(column)
                features |= values.date_features(parsed, column) if column.kind == "date" else {name: parsed}
                lines.append(f"  {name}: {_describe(column, parsed)}")
                continue
            left_out[name] = reason
        lines.append(f"  {name}: left out, {left_out[name]}")

    if not features:
        reasons = "; ".join(line.strip() for line in lines[:10])
        raise UserError(f"no column is left to predict from ({reasons}). --numeric or --categorical keeps one.")
    frame = pd.DataFrame(features, labels.index)
    if drop_incomplete:
        frame = frame[~(frame.isna() | (frame == BLANK)).any(axis=1)]
        notes.append(f"Left out {len(labels) - len(frame):,} row(s) with a missing cell.")
        labels, reader.frame = labels.loc[frame.index], reader.frame.loc[frame.index]
    table = Table.build(frame, labels, task, columns)
    if options.positive:
        _put_last(table, options.positive)
    if group_by:
        table.groups = reader.categories(reader.find(group_by))[1].cat.codes.to_numpy()
    if order_by:
        table.times = _times(reader, reader.find(order_by))
    if weight_by:
        table.weights = reader.numbers(reader.find(weight_by))[1].to_numpy(float)
    goal = f"Task: {task} of {target!r}"
    if table.classes:
        goal += f", {len(table.classes)} classes: {', '.join(table.classes[:12])}" + ", ..." * (len(table.classes) > 12)
    table.notes = [goal, f"Rows: {len(frame):,}", *notes, "Columns:", *lines]
    return table


def read_features(path: Path, schema: Schema, options: ReadOptions) -> tuple[pd.DataFrame, list[str]]:
    """New rows, found by column name and read with the kinds that training settled, and notes on the file."""
    file = read_cells(path, options, [column.name for column in schema.columns])
    reader = ColumnReader(file, options)

    def read(column: Column) -> dict[str, pd.Series]:
        name = reader.find(column.name)
        if column.kind == "date":
            return values.date_features(reader.dates(name, options.date_format or column.date_format)[1], column)
        if column.kind == "number":
            return {column.name: reader.numbers(name, column)[1]}
        return {column.name: reader.categories(name, schema.vocabulary[column.name])[1]}

    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        features = {name: cells for part in pool.map(read, schema.columns) for name, cells in part.items()}
    return pd.DataFrame(features, copy=False), file.notes
