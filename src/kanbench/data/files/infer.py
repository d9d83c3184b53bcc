"""From a user's file to a table for training, or to the features that a trained model needs."""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pyarrow as pa

from kanbench import UserError
from kanbench.data.files import roles, values
from kanbench.data.files.cells import Cells, cells_of, read_cells
from kanbench.data.files.columns import ColumnReader
from kanbench.data.files.options import ReadOptions
from kanbench.data.files.targets import put_last, read_target
from kanbench.data.table import BLANK, Column, Schema, Table

Parsed = tuple[Column, pd.Series]
FLAGGED_SHARE = 0.1  # of blanks, from which it may matter whether an identifier or a comment is there


def read_column(reader: ColumnReader, name: str, target: roles.Target) -> Parsed:
    """The one place that decides a column's kind: by how it is written, and then by how it acts on the target."""
    column, cells = reader.read(name, reader.guess_kind(name))
    if column.kind == "number" and column.notation == "plain" and not column.unit and roles.is_code(cells, target):
        return reader.categories(name)
    return column, cells


def features_of(columns: Iterable[Parsed]) -> pd.DataFrame:
    features: dict[str, pd.Series] = {}
    for column, cells in columns:
        features |= values.date_features(cells, column) if column.kind == "date" else {column.name: cells}
    return pd.DataFrame(features, copy=False)


def _describe(column: Column, cells: pd.Series, is_code: bool) -> str:
    if column.kind == "flag":
        return "only whether it is filled or blank"
    if column.kind == "category":
        why = ": these numbers act as codes, and --numeric keeps them numbers" * is_code
        return f"category, {cells.nunique():,} levels{why}"
    kind = f"date, {column.date_format}" if column.kind == "date" else "number"
    kind += ", a time in hours" if column.notation == "clock" else f", in {column.unit}" if column.unit else ""
    return kind + (f", {missing:,} missing" if (missing := cells.isna().sum()) else "")


def _times(reader: ColumnReader, name: str) -> pd.Series:
    times = reader.read(name, "number" if reader.guess_kind(name) == "number" else "date")[1]
    if times.isna().any():
        raise UserError(f"column {name!r}, data row {times.isna().idxmax()}: a time-ordered split needs every time.")
    return times


def as_times(column: pd.Series) -> pd.Series:
    """A DataFrame's column of times, with text read as a file's is, so that it sorts in order of time."""
    is_ordered = column.dtype.ordered if column.dtype == "category" else not pd.api.types.is_string_dtype(column.dtype)
    if is_ordered and column.notna().all():
        return column
    return _times(ColumnReader(cells_of(column.astype(object).to_frame("order_by")), ReadOptions()), "order_by")


class _Features:
    """Reads a file's features, and keeps a line on each column."""

    def __init__(self, reader: ColumnReader, target: roles.Target, kinds: dict[str, str]) -> None:
        self.reader = reader
        self.target = target
        self.kinds = kinds  # those that the user chose: such a column is read so, and kept
        self.parsed: dict[str, Parsed] = {}
        self.left_out: dict[str, str] = {}

    def read(self, names: Iterable[str]) -> None:
        for name in names:
            kind = self.kinds.get(name)
            self.parsed[name] = self.reader.read(name, kind) if kind else read_column(self.reader, name, self.target)

    def group_key(self) -> str | None:
        usable = {name: cells for name, (column, cells) in self.parsed.items() if column.kind != "date"}
        return roles.group_key(usable, self.target, but=self.kinds) if usable else None

    def leave_out_useless(self) -> None:
        for name, (column, cells) in list(self.parsed.items()):
            if name in self.kinds or name in self.left_out:
                continue
            if reason := roles.uselessness(column, cells, self.target):
                blank = 1 - len(self.reader.present(name)) / len(cells)
                if FLAGGED_SHARE <= blank < 1:
                    self.parsed[name] = self.reader.flags(name)
                else:
                    self.left_out[name] = reason

    @property
    def kept(self) -> list[Parsed]:
        return [parsed for name, parsed in self.parsed.items() if name not in self.left_out]

    def line(self, name: str) -> str:
        """How a column was read, or why it is not used."""
        if name in self.left_out:
            return f"left out, {self.left_out[name]}"
        column, cells = self.parsed[name]
        is_code = column.kind == "category" and name not in self.kinds and self.reader.guess_kind(name) == "number"
        return _describe(column, cells, is_code)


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
) -> Table:
    """The table says how it was read. With `trained`, the columns are that model's, and none is judged."""
    cells = read_cells(path, options, [target])
    reader, notes = ColumnReader(cells, options), cells.notes
    if cells.frame.shape[1] == 1:
        raise UserError(f"{path} has only one column. If it has more, name their separator with --separator.")
    target = reader.find(target)
    chosen = {"number": options.numeric, "category": options.categorical, "date": options.dates}
    kinds = {reader.find(name): kind for kind, names in chosen.items() for name in names or ()}
    if trained:
        kinds = {column.name: column.kind for column in trained.columns}
        kinds |= {} if trained.classes else {target: "number"}
    labels, task = read_target(reader, target, kinds.get(target), notes)
    if len(labels) < len(reader.frame):
        reader.frame = reader.frame.loc[labels.index]
    times = _times(reader, reader.find(order_by)) if order_by else None
    if order_by and times is not None and not trained:  # even if it only counts the days, a trend needs it
        kinds.setdefault(reader.find(order_by), "number" if times.dtype == float else "date")

    names = reader.frame.columns.drop(target)
    features = _Features(reader, roles.Target(labels, task == "classification"), kinds)
    features.left_out = {name: "as in training" for name in names if trained and name not in kinds}
    features.left_out |= {reader.find(name): "as asked" for name in drop}
    features.left_out |= {reader.find(weight_by): "it weighs the rows"} if weight_by else {}
    features.left_out |= {reader.find(group_by): "it groups the rows"} if group_by else {}
    if trained:
        features.parsed = {column.name: (column, reader.read_as(column)) for column in trained.columns}
    else:
        features.read(name for name in names if name not in features.left_out)
    if order_by and not trained and (clock := features.parsed.get(reader.find(order_by))):
        values.keep_repeating_parts(*clock)
    if not (group_by or order_by or trained) and (group_by := features.group_key()):
        features.left_out[group_by] = "it groups the rows"
        notes.append(
            f"Rows with the same {group_by!r} have the same target, so the splits keep them on one side, and the "
            f"scores are for new values of it. To use it as a feature instead, add --categorical {group_by!r}."
        )
    features.leave_out_useless()
    readings = {name: features.line(name) for name in names}
    if not features.kept:
        reasons = "; ".join(f"{name}: {readings[name]}" for name in names[:10])
        raise UserError(f"no column is left to predict from ({reasons}). --numeric or --categorical keeps one.")

    frame = features_of(features.kept)
    if drop_incomplete:
        frame = frame[~(frame.isna() | (frame == BLANK)).any(axis=1)]
        notes.append(f"Left out {len(labels) - len(frame):,} row(s) with a missing cell.")
        labels, reader.frame = labels.loc[frame.index], reader.frame.loc[frame.index]
    table = Table.build(frame, labels, task, [column for column, _ in features.kept])
    if options.positive:
        put_last(table, options.positive)
    if group_by:
        table.groups = reader.categories(reader.find(group_by))[1].cat.codes.to_numpy()
    if times is not None:
        table.times, table.time_values = pd.factorize(times.loc[frame.index], sort=True)
    if weight_by:
        table.weights = reader.numbers(reader.find(weight_by))[1].to_numpy(float)
    table.notes, table.readings = notes, readings
    table.left_out = {name: features.left_out[name] for name in names if name in features.left_out}
    return table


def trained_features(cells: Cells, schema: Schema, options: ReadOptions) -> pd.DataFrame:
    """New rows, found by column name and read with the kinds that training settled."""
    reader = ColumnReader(cells, options)

    def read(column: Column) -> Parsed:
        return column, reader.read_as(column, schema.vocabulary.get(column.name, ()))

    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        return features_of(pool.map(read, schema.columns))


def read_features(path: Path, schema: Schema, options: ReadOptions) -> tuple[pd.DataFrame, list[str]]:
    """A file's `trained_features`, and notes on it."""
    cells = read_cells(path, options, [column.name for column in schema.columns])
    return trained_features(cells, schema, options), cells.notes
