"""From a user's file to a table for training, or to the features that a trained model needs."""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pyarrow as pa

from kanbench import UserError
from kanbench.data.files import roles, values
from kanbench.data.files.cells import Cells, cells_of, read_cells
from kanbench.data.files.columns import ColumnReader
from kanbench.data.files.options import ReadOptions
from kanbench.data.files.targets import find_outliers, put_positive_last, read_target
from kanbench.data.table import BLANK, Column, Schema, Table, Task

Parsed = tuple[Column, pd.Series]
FLAGGED_SHARE = 0.1  # of blanks, from which it may matter whether an identifier or a comment is there


def read_column(reader: ColumnReader, name: str, target: roles.Target, kind: str | None = None) -> Parsed:
    """The one place that decides a column's kind: by how it is written, and then by how it acts on the target."""
    column, cells = reader.read(name, kind or reader.guess_kind(name))
    column.missing, is_guess = reader.missing, not kind and name not in reader.typed_categories
    is_plain = column.kind == "number" and column.notation == "plain" and not column.unit
    if is_guess and is_plain and roles.is_code(cells, target):
        column.kind, cells = "code", reader.categories(name)[1]
    if cells.dtype != "category":
        return column, cells
    if roles.has_distinct_spellings(spellings := reader.frame[name], cells, target):
        cells = reader.categories(name, spellings.unique().tolist())[1]
    if is_guess and roles.has_sparse_levels(cells, target):
        numbers = values.embedded_numbers(cells, column.decimal)
        is_serial = numbers.is_monotonic_increasing and not cells.iloc[0][:1].isdigit()  # such as C0001, C0002
        has_numbers = numbers.count() > (cells != BLANK).sum() / 2
        if has_numbers and not is_serial and roles.is_informative(name, numbers, target):
            return replace(column, kind="number", notation="embedded"), numbers
    return column, cells


def features_of(columns: Iterable[Parsed]) -> pd.DataFrame:
    features = {name: part for parsed in columns for name, part in values.features(*parsed).items()}
    return pd.DataFrame(features, copy=False)


def read_frame(frame: pd.DataFrame, target: pd.Series, task: Task) -> Table:
    """Each column is of the kind that it would be in a file, but none is left out."""
    reader = ColumnReader(cells_of(frame), ReadOptions())
    evidence, parsed = roles.Target(target, task == "classification"), []
    for name in reader.frame:
        try:
            parsed.append(read_column(reader, name, evidence))
        except UserError:  # where a file would need an option to settle it, the column's own type does: it is text
            parsed.append(reader.categories(name))
    table = Table.build(features_of(parsed), target, task, [column for column, _ in parsed])
    table.notes = reader.stray_notes(list(reader.frame))
    return table


def _describe(column: Column, cells: pd.Series) -> str:
    if column.kind == "flag":
        return "only whether it is filled or blank"
    if cells.dtype == "category":
        return f"category, {cells.nunique():,} levels" + ", and also a number" * (column.kind == "code")
    kind = f"date, {column.date_format}" if column.kind == "date" else "number"
    notations = {"clock": ", a time in hours", "embedded": ", the first in its text"}
    kind += notations.get(column.notation, f", in {column.unit}" if column.unit else "")
    return kind + (f", {missing:,} missing" if (missing := cells.isna().sum()) else "")


def _times(reader: ColumnReader, name: str) -> pd.Series:
    times = reader.read(name, "number" if reader.guess_kind(name) in ("number", "code") else "date")[1]
    if times.isna().any():
        raise UserError(f"column {name!r}, data row {times.isna().idxmax()}: a time-ordered split needs every time.")
    return times


def as_times(column: pd.Series) -> pd.Series:
    """A DataFrame's column of times, with text read as a file's is, so that it sorts in order of time."""
    is_ordered = column.dtype.ordered if column.dtype == "category" else not pd.api.types.is_string_dtype(column.dtype)
    if is_ordered and column.notna().all():
        return column
    return _times(ColumnReader(cells_of(column.astype(object).to_frame("order_by")), ReadOptions()), "order_by")


def read_table(
    path: Path,
    target: str,
    options: ReadOptions,
    drop: Sequence[str] = (),
    group_by: str | None = None,
    order_by: str | None = None,
    drop_incomplete: bool = False,
    weight_by: str | None = None,
    trained: Schema | None = None,
    legacy: bool = False,
) -> Table:
    """The table says how it was read.

    With `trained`, the columns and classes are that model's, and none is judged. With `legacy`, the rows and the order
    of the classes are those of formats 1 and 2.
    """
    cells = read_cells(path, options, [target])
    reader, notes = ColumnReader(cells, options), cells.notes
    if cells.frame.shape[1] == 1:
        raise UserError(f"{path} has only one column. If it has more, name their separator with --separator.")
    target = reader.find(target)
    chosen = {"number": options.numeric, "category": options.categorical, "date": options.dates}
    kinds = {reader.find(name): kind for kind, names in chosen.items() for name in names or ()}
    if trained and not trained.classes:
        reader.options = replace(options, task="regression")
    labels, task = read_target(reader, target, kinds.get(target), (trained and trained.classes) or (), notes)
    outliers = find_outliers(labels, notes) if task == "regression" and target not in kinds else labels.index[:0]
    labels = labels.drop(outliers) if legacy else labels
    if len(labels) < len(reader.frame):
        reader.frame = reader.frame.loc[labels.index]
    times = _times(reader, reader.find(order_by)) if order_by else None
    if order_by and times is not None:  # even if it only counts the days, a trend needs it
        kinds.setdefault(reader.find(order_by), "number" if times.dtype == float else "date")

    names, evidence = reader.frame.columns.drop(target), roles.Target(labels, task == "classification")
    left_out = {reader.find(name): "as asked" for name in drop}
    left_out |= {reader.find(weight_by): "it weighs the rows"} if weight_by else {}
    left_out |= {reader.find(group_by): "it groups the rows"} if group_by else {}
    if trained:
        parsed = {own.name: (own, reader.read_as(own, trained.vocabulary.get(own.name, ()))) for own in trained.columns}
        left_out = {name: "as in training" for name in names if name not in parsed} | left_out
    else:
        parsed = {name: read_column(reader, name, evidence, kinds.get(name)) for name in names if name not in left_out}
        if order_by and (clock := parsed.get(reader.find(order_by))):
            values.keep_repeating_parts(*clock)
        usable = {name: cells for name, (column, cells) in parsed.items() if column.kind != "date"}
        if usable and not (group_by or order_by) and (group_by := roles.group_key(usable, evidence, but=kinds)):
            left_out[group_by] = "it groups the rows"
            notes.append(
                f"Rows with the same {group_by!r} have the same target, so the splits keep them on one side, and the "
                f"scores are for new values of it. To use it as a feature instead, add --categorical {group_by!r}."
            )
        # A column whose kind the user chose is always kept.
        for name in [name for name in parsed if name not in kinds and name not in left_out]:
            if reason := roles.uselessness(*parsed[name], evidence):
                if FLAGGED_SHARE <= 1 - len(reader.present(name)) / len(labels) < 1:
                    parsed[name] = reader.flags(name)
                else:
                    left_out[name] = reason
    kept = {name: own for name, own in parsed.items() if name not in left_out}
    readings = {name: f"left out, {left_out[name]}" if name in left_out else _describe(*kept[name]) for name in names}
    if not kept:
        reasons = "; ".join(f"{name}: {readings[name]}" for name in names[:10])
        raise UserError(f"no column is left to predict from ({reasons}). --numeric or --categorical keeps one.")
    notes += reader.stray_notes(list(kept))

    frame = features_of(kept.values())
    if drop_incomplete:
        frame = frame[~(frame.isna() | (frame == BLANK)).any(axis=1)]
        notes.append(f"Left out {len(labels) - len(frame):,} row(s) with a missing cell.")
        labels, reader.frame = labels.loc[frame.index], reader.frame.loc[frame.index]
    table = Table.build(frame, labels, task, [column for column, _ in kept.values()])
    table.is_outlier = labels.index.isin(outliers)
    if options.positive or not legacy:
        put_positive_last(table, options.positive or None)
    if group_by:
        table.groups = reader.categories(reader.find(group_by))[1].cat.codes.to_numpy()
    if times is not None:
        table.times, table.time_values = pd.factorize(times.loc[frame.index], sort=True)
    if weight_by:
        table.weights = reader.numbers(reader.find(weight_by))[1].to_numpy(float)
    table.notes, table.readings = notes, readings
    table.left_out = {name: left_out[name] for name in names if name in left_out}
    return table


def trained_features(cells: Cells, schema: Schema, options: ReadOptions) -> pd.DataFrame:
    """New rows, found by column name and read as training settled. What is odd in them joins the cells' notes."""
    reader = ColumnReader(cells, replace(options, missing=[*(options.missing or ()), *schema.missing]))

    def read(column: Column) -> Parsed:
        return column, reader.read_as(column, schema.vocabulary.get(column.name, ()))

    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        features = features_of(pool.map(read, schema.columns))
    cells.notes += reader.stray_notes(list(cells.frame))
    return features
