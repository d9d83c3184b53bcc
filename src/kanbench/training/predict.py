"""Scores the rows of a file."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import torch

from kanbench import UserError
from kanbench.data.encoder import MissingIndicator
from kanbench.data.files.cells import Cells, read_cells
from kanbench.data.files.columns import ColumnReader
from kanbench.data.files.infer import trained_features
from kanbench.data.files.options import ReadOptions
from kanbench.data.table import BLANK, Schema
from kanbench.scores import OF_PROBABILITIES, SCORES, number, spreadsheet_text
from kanbench.training.decision import Decision
from kanbench.training.saved import Predictor
from kanbench.training.threads import using_threads

ROWS_PER_CHUNK = 50_000


class Oddity(NamedTuple):
    """Values of one feature that training did not prepare the model for."""

    rows: np.ndarray  # of booleans
    flag: str
    note: str


def _oddities(predictor: Predictor, features: pd.DataFrame) -> Iterator[Oddity]:
    def oddity(rows: Any, name: str, flag: str, note: str) -> Oddity:
        return Oddity(np.asarray(rows), f"{name}: {flag}", f"{name}: {rows.sum():,} row(s) {note}.")

    schema, encoder = predictor.schema, predictor.encoder
    had_gaps = {at for block in encoder.blocks if isinstance(block, MissingIndicator) for at in block.columns.tolist()}
    blank = "are blank, as none was in training"
    for position, name in enumerate(schema.numbers):
        values = features[name].to_numpy()
        if position not in had_gaps:
            usual = number(encoder.fill[position].item())
            yield oddity(np.isnan(values), name, "blank", f"{blank}. They count as the median, {usual}")
        low, high = encoder.range[:, position].tolist()
        if (outside := (values < low) | (values > high)).any():
            is_date = name.endswith(" (day count)")
            ends = (str(np.datetime64(int(end), "D")) if is_date else number(end, digits=7) for end in (low, high))
            note = f"lie outside the training range, {' to '.join(ends)}, so are less sure"
            yield oddity(outside, name, "outside the training range", note)
    for name, known in schema.vocabulary.items():
        is_unknown, is_blank = ~features[name].isin(known), features[name] == BLANK
        yield oddity(is_unknown & is_blank, name, "blank", blank)
        yield oddity(is_unknown & ~is_blank, name, "unseen category", "hold a category that was unseen in training")


def _flags(oddities: list[Oddity], rows: int) -> pa.Array:
    flags = np.full(rows, "", object)
    for oddity in oddities:
        flags[oddity.rows] += f"; {oddity.flag}"
    return pa.array([spreadsheet_text(flag[2:]) if flag else None for flag in flags], pa.string())


def _true_target(cells: Cells, schema: Schema, options: ReadOptions) -> np.ndarray | None:
    """If the file has it: values, or indices of classes. NaN where it is missing, or a class that the model lacks."""
    missing = [*(options.missing or ()), *schema.missing]
    reader = ColumnReader(cells, replace(options, missing=missing))
    try:
        name = reader.find(schema.target)
        if not schema.classes:
            return reader.numbers(name)[1].to_numpy()
        codes = pd.Index(schema.classes).get_indexer(reader.categories(name, schema.classes)[1])
    except UserError:  # the predictions do not depend on it
        return None
    return np.where(codes < 0, np.nan, codes)


def _scores(predictions: np.ndarray, labels: np.ndarray | None, target: np.ndarray) -> list[str]:
    from kanbench.training import metrics  # slow to import

    known = np.isfinite(target)
    if labels is None:
        scores = metrics.score(predictions[known], target[known])
    else:  # scores of labels judge those that were written, which a threshold may have set
        classes = target[known].astype(int)
        scores = metrics.score(np.eye(predictions.shape[1])[labels[known]], classes)
        scores |= metrics.score(predictions[known], classes, OF_PROBABILITIES)
    lines = [f"Scores on the {known.sum():,} row(s) with a known target. Rows that the model trained on flatter it."]
    lines += [
        f"  {SCORES[name].label:<26}{SCORES[name].in_words(value)}"
        for name, value in scores.items()
        if value is not None
    ]
    if not known.all():
        lines.append(f"{(~known).sum():,} row(s) are not scored: their target is missing, or new to the model.")
    return lines


def _kept(cells: Cells, names: Sequence[str], taken: Sequence[str]) -> dict[str, pa.Array]:
    """Columns as the file has them, but safe in a spreadsheet."""
    columns = {}
    for name in map(ColumnReader(cells, ReadOptions()).find, names):
        if name in taken:
            raise UserError(f"cannot keep the column {name!r}, since the output has one of that name.")
        values = cells.frame[name]
        if values.dtype != float and (risky := values.str.match(r"\s*[=+\-@]")).any():
            values = values.mask(risky, values[risky].map(spreadsheet_text))
        columns[spreadsheet_text(name)] = pa.array(values)
    return columns


def predict_file(
    predictor: Predictor,
    path: Path,
    out: Path,
    options: ReadOptions,
    keep: Sequence[str] = (),
    decision: Decision | None = None,
    margin: float | None = None,
    flags: bool = False,
) -> tuple[int, list[str]]:
    """Write a row of predictions for each row of the file, and return their number and what the user should know.

    A `margin` adds `lower` and `upper`, that far from each prediction.
    """
    predictor.require_usable()
    schema, classes = predictor.schema, predictor.schema.classes or []
    cells = read_cells(path, options, [column.name for column in schema.columns], keep_blank=True)
    headings = [f"probability_{label}" for label in classes]
    taken = ["prediction", *headings, *["lower", "upper"] * (margin is not None), *["flags"] * flags]
    kept, notes = _kept(cells, keep, taken), cells.notes
    features, target = trained_features(cells, schema, options), _true_target(cells, schema, options)
    del cells
    oddities = [oddity for oddity in _oddities(predictor, features) if oddity.rows.any()]
    last = {"flags": _flags(oddities, len(features))} if flags else {}
    names = pa.array([spreadsheet_text(label) for label in classes])

    def labels(predictions: np.ndarray) -> np.ndarray:
        return decision.labels(predictions, classes) if decision else predictions.argmax(1)

    def score(start: int) -> tuple[np.ndarray, pa.Buffer]:
        rows = slice(start, start + ROWS_PER_CHUNK)
        predictions = predictor.predict(features.iloc[rows])
        columns = {name: values[rows] for name, values in kept.items()}
        if classes:
            columns["prediction"] = names.take(labels(predictions))
            columns |= dict(zip(headings, predictions.T.astype("float32")))
        else:
            columns["prediction"] = predictions[:, 0]
        if margin is not None:
            columns["lower"] = predictor.encoder.target.clip(torch.tensor(predictions[:, 0] - margin)).numpy()
            columns["upper"] = predictions[:, 0] + margin
        columns |= {name: values[rows] for name, values in last.items()}
        text = pa.BufferOutputStream()
        pyarrow.csv.write_csv(pa.table(columns), text, pyarrow.csv.WriteOptions(include_header=start == 0))
        return predictions, text.getvalue()

    # Whole chunks share out better than the short operations within one.
    workers, chunks = torch.get_num_threads(), []
    with using_threads(1), ThreadPoolExecutor(workers) as pool, out.open("wb") as stream:
        for predictions, text in pool.map(score, range(0, len(features), ROWS_PER_CHUNK)):
            chunks.append(predictions)
            stream.write(text)
    if decision:
        notes.append(f"A row is labelled {decision.label!r} if its probability is at least {decision.threshold:g}.")
    notes += [oddity.note for oddity in oddities]
    if target is not None and np.isfinite(target).any():
        predictions = np.concatenate(chunks)
        notes += _scores(predictions, labels(predictions) if classes else None, target)
    return len(features), notes
