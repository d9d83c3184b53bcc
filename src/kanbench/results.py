"""The formats of a run's result.json and predictions.parquet. Reading them needs no torch."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from kanbench import UserError
from kanbench.paths import replacing, write_text
from kanbench.scores import SCORES
from kanbench.upgrades import FORMAT_VERSION

RESULT_FILE = "result.json"
PREDICTIONS_FILE = "predictions.parquet"
LEAST_LOGIT = -40  # a probability of 4e-18, which no metric tells from none
KEYS = (
    *("format_version", "dataset", "model", "width", "seed", "fold", "split_seed"),
    *("parameters", "flops_per_row", "epoch_seconds", "train_seconds", "cpu_seconds"),
    *(f"{part}_{name}" for part in ("val", "test") for name in SCORES),
)


def complete(fields: dict[str, Any]) -> dict[str, Any]:
    """A result with every one of `KEYS`, None where one does not apply."""
    return dict.fromkeys(KEYS) | fields | {"format_version": FORMAT_VERSION}


def write_result(folder: Path, fields: dict[str, Any]) -> None:
    write_text(folder / RESULT_FILE, json.dumps(complete(fields), indent=1, allow_nan=False) + "\n")


def read_result(folder: Path) -> dict[str, Any]:
    return json.loads((folder / RESULT_FILE).read_bytes())


@dataclass
class Predictions:
    rows: np.ndarray  # positions in the table
    target: np.ndarray  # indices of classes, or values
    answers: np.ndarray  # [rows, classes] probabilities, or [rows, 1] values


def _columns(predictions: Predictions) -> dict[str, np.ndarray]:
    """Logits relative to the likeliest class, or a regression's errors, since few bits are enough for those."""
    order = np.argsort(predictions.rows)
    target, answers = predictions.target[order], predictions.answers[order]
    columns = {"row": predictions.rows[order].astype(np.int32), "target": target}
    if answers.shape[1] == 1:
        return columns | {"error": (answers[:, 0] - target).astype(np.float32)}
    with np.errstate(divide="ignore"):
        logits = np.log(answers / answers.max(1, keepdims=True)).clip(min=LEAST_LOGIT)
    return columns | {f"logit_{number}": column.astype(np.float16) for number, column in enumerate(logits.T)}


def save_predictions(path: Path, parts: dict[str, Predictions]) -> None:
    tables = []
    for part, predictions in parts.items():
        is_test = np.full(len(predictions.rows), part == "test")
        tables.append(pa.table({"is_test": is_test, **_columns(predictions)}))
    table = pa.concat_tables(tables)
    numbers = [name for name in table.column_names if name.startswith(("logit", "error"))]
    encodings = {"row": "DELTA_BINARY_PACKED", **dict.fromkeys(numbers, "BYTE_STREAM_SPLIT")}
    pyarrow.parquet.write_table(table, path, compression="zstd", use_dictionary=["target"], column_encoding=encodings)


def write_predictions(folder: Path, parts: dict[str, Predictions]) -> None:
    if parts:
        with replacing(folder / PREDICTIONS_FILE) as partial:
            save_predictions(partial, parts)


def read_predictions(folder: Path | str, part: str = "test") -> Predictions:
    """`part` is `val` or `test`. Rows are in the table's order."""
    path = Path(folder) / PREDICTIONS_FILE
    if part not in ("val", "test"):
        raise UserError(f"a run has predictions for `val` and `test`, not {part!r}.")
    if not path.is_file():
        raise UserError(f"{folder} has no {PREDICTIONS_FILE}.")
    try:
        frame = pyarrow.parquet.ParquetFile(path).read().to_pandas()
    except (OSError, pa.ArrowException) as error:
        raise UserError(f"{path} is damaged: {error}") from error
    frame = frame[frame.is_test == (part == "test")]
    if "error" in frame:
        answers = (frame.target + frame.error).to_numpy()[:, None]
    else:
        odds = np.exp(frame.filter(like="logit_").to_numpy(float))
        answers = odds / odds.sum(1, keepdims=True)
    return Predictions(frame.row.to_numpy(), frame.target.to_numpy(), answers)
