"""Scores the rows of a file."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import torch

from kanbench.data.files.infer import read_features
from kanbench.data.files.options import ReadOptions
from kanbench.reporting.results import spreadsheet_text
from kanbench.training.saved import Predictor
from kanbench.training.threads import using_threads

ROWS_PER_CHUNK = 50_000


def predict_file(predictor: Predictor, path: Path, out: Path, options: ReadOptions) -> tuple[int, list[str]]:
    """Write a row of predictions for each row of the file, and return their number and what the user should know."""
    schema = predictor.schema
    features, notes = read_features(path, schema, options)
    labels = pa.array([spreadsheet_text(label) for label in schema.classes or ()])

    def score(start: int) -> pa.Buffer:
        answers = predictor.predict(features.iloc[start : start + ROWS_PER_CHUNK])
        columns = {"prediction": labels.take(answers.argmax(1)) if schema.classes else answers[:, 0]}
        for label, probabilities in zip(schema.classes or (), answers.T):
            columns[f"probability_{label}"] = probabilities.astype("float32")
        text = pa.BufferOutputStream()
        pyarrow.csv.write_csv(pa.table(columns), text, pyarrow.csv.WriteOptions(include_header=start == 0))
        return text.getvalue()

    # Whole chunks share out better than the short operations within one.
    workers = torch.get_num_threads()
    with using_threads(1), ThreadPoolExecutor(workers) as pool, out.open("wb") as stream:
        stream.writelines(pool.map(score, range(0, len(features), ROWS_PER_CHUNK)))
    for name, known in schema.vocabulary.items():
        if unknown := int((~features[name].isin(known)).sum()):
            notes.append(f"{name}: {unknown:,} row(s) hold a category that was unseen or rare in training.")
    return len(features), notes
