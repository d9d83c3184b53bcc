"""Scores the rows of a file."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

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
from kanbench.data.table import BLANK
from kanbench.scores import number, spreadsheet_text
from kanbench.training.decision import Decision
from kanbench.training.saved import Predictor
from kanbench.training.threads import using_threads

ROWS_PER_CHUNK = 50_000


def _strange_rows(predictor: Predictor, features: pd.DataFrame) -> Iterator[str]:
    """Counts of the values that training did not prepare the model for."""
    schema, encoder = predictor.schema, predictor.encoder
    had_gaps = {at for block in encoder.blocks if isinstance(block, MissingIndicator) for at in block.columns.tolist()}
    for position, name in enumerate(schema.numbers):
        values = features[name].to_numpy()
        if position not in had_gaps and (blank := np.isnan(values).sum()):
            usual = number(encoder.fill[position].item())
            yield f"{name}: {blank:,} row(s) are blank, as none was in training. They count as the median, {usual}."
        low, high = encoder.range[:, position].tolist()
        if outside := ((values < low) | (values > high)).sum():
            is_date = name.endswith(" (day count)")
            ends = (str(np.datetime64(int(end), "D")) if is_date else number(end, digits=7) for end in (low, high))
            yield f"{name}: {outside:,} row(s) lie outside the training range, {' to '.join(ends)}, so are less sure."
    for name, known in schema.vocabulary.items():
        is_unknown, is_blank = ~features[name].isin(known), features[name] == BLANK
        if blank := (is_unknown & is_blank).sum():
            yield f"{name}: {blank:,} row(s) are blank, as none was in training."
        if unseen := (is_unknown & ~is_blank).sum():
            yield f"{name}: {unseen:,} row(s) hold a category that was unseen in training."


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
) -> tuple[int, list[str]]:
    """Write a row of predictions for each row of the file, and return their number and what the user should know."""
    predictor.require_usable()
    schema, classes = predictor.schema, predictor.schema.classes or []
    cells = read_cells(path, options, [column.name for column in schema.columns])
    headings = [f"probability_{label}" for label in classes]
    kept, notes = _kept(cells, keep, ["prediction", *headings]), cells.notes
    features = trained_features(cells, schema, options)
    del cells
    labels = pa.array([spreadsheet_text(label) for label in classes])

    def score(start: int) -> pa.Buffer:
        rows = slice(start, start + ROWS_PER_CHUNK)
        predictions = predictor.predict(features.iloc[rows])
        columns = {name: values[rows] for name, values in kept.items()}
        if classes:
            columns["prediction"] = labels.take(
                decision.labels(predictions, classes) if decision else predictions.argmax(1)
            )
            columns |= dict(zip(headings, predictions.T.astype("float32")))
        else:
            columns["prediction"] = predictions[:, 0]
        text = pa.BufferOutputStream()
        pyarrow.csv.write_csv(pa.table(columns), text, pyarrow.csv.WriteOptions(include_header=start == 0))
        return text.getvalue()

    # Whole chunks share out better than the short operations within one.
    workers = torch.get_num_threads()
    with using_threads(1), ThreadPoolExecutor(workers) as pool, out.open("wb") as stream:
        stream.writelines(pool.map(score, range(0, len(features), ROWS_PER_CHUNK)))
    if decision:
        notes.append(f"A row is labelled {decision.label!r} if its probability is at least {decision.threshold:g}.")
    return len(features), [*notes, *_strange_rows(predictor, features)]
