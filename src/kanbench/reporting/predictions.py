"""A run's predictions for its validation and test rows, from which any metric can be computed again."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
from scipy.special import softmax

from kanbench import UserError
from kanbench.paths import replacing

PREDICTIONS_FILE = "predictions.parquet"
LEAST_LOGIT = -40  # a chance of 4e-18, which no metric tells from none


@dataclass
class Predictions:
    rows: np.ndarray  # positions in the table
    target: np.ndarray  # indices of classes, or values
    answers: np.ndarray  # [rows, classes] probabilities, or [rows, 1] values


def _columns(predictions: Predictions) -> dict[str, np.ndarray]:
    """Each number is kept relative to what matters about it, so that few bits are enough."""
    order = np.argsort(predictions.rows)
    target, answers = predictions.target[order], predictions.answers[order]
    columns = {"row": predictions.rows[order].astype(np.int32), "target": target}
    if answers.shape[1] == 1:
        return columns | {"error": (answers[:, 0] - target).astype(np.float32)}
    with np.errstate(divide="ignore"):
        logits = np.log(answers / answers.max(1, keepdims=True)).clip(min=LEAST_LOGIT)
    return columns | {f"logit_{number}": column.astype(np.float16) for number, column in enumerate(logits.T)}


def write_predictions(folder: Path, parts: dict[str, Predictions]) -> None:
    tables = []
    for part, predictions in parts.items():
        is_test = np.full(len(predictions.rows), part == "test")
        tables.append(pa.table({"is_test": is_test, **_columns(predictions)}))
    if not tables:
        return
    table = pa.concat_tables(tables)
    numbers = [name for name in table.column_names if name.startswith(("logit", "error"))]
    encodings = {"row": "DELTA_BINARY_PACKED", **dict.fromkeys(numbers, "BYTE_STREAM_SPLIT")}
    with replacing(folder / PREDICTIONS_FILE) as partial:
        pyarrow.parquet.write_table(
            table, partial, compression="zstd", use_dictionary=["target"], column_encoding=encodings
        )


def read_predictions(folder: Path | str, part: str = "test") -> Predictions:
    """`part` is `val` or `test`. Rows are in the table's order."""
    path = Path(folder) / PREDICTIONS_FILE
    if part not in ("val", "test"):
        raise UserError(f"a run has predictions for `val` and `test`, not {part!r}.")
    if not path.is_file():
        raise UserError(f"{folder} has no {PREDICTIONS_FILE}.")
    frame = pyarrow.parquet.ParquetFile(path).read().to_pandas()
    frame = frame[frame.is_test == (part == "test")]
    if "error" in frame:
        answers = (frame.target + frame.error).to_numpy()[:, None]
    else:
        answers = softmax(frame.filter(like="logit_").to_numpy(float), axis=1)
    return Predictions(frame.row.to_numpy(), frame.target.to_numpy(), answers)
