"""What a finished run tells its loggers: its settings with its scores, and in TensorBoard its confusion matrix."""

import json
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from lightning.pytorch.loggers import Logger, TensorBoardLogger
from PIL import Image, ImageDraw
from tensorboard.plugins.hparams.summary_v2 import hparams_pb

from kanbench.reporting.metrics import confusion
from kanbench.training.model import Evaluation

CELL, MARGIN = 44, 90  # pixels
MOST_CLASSES_DRAWN = 30
# They say where a run is written, not what it is.
_NOT_SETTINGS = ("trainer.default_root_dir", "trainer.logger", "ckpt_path")


def _flattened(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    """Options under their keys on the command line."""
    if isinstance(value, dict):
        for name, part in value.items():
            is_implied = name in ("class_path", "init_args")
            yield from _flattened(part, key if is_implied else f"{key}.{name}".lstrip("."))
    elif value is not None and not key.startswith(_NOT_SETTINGS):
        yield key, value if isinstance(value, (bool, int, float, str)) else json.dumps(value)


def _settings(config: dict[str, Any], result: dict[str, Any]) -> dict[str, Any]:
    if config["baseline"]:
        # TensorBoard shows the first few columns by name, and these should come after the data's and the model's.
        others = {key: value for key, value in config.items() if key not in ("baseline", "trainer")}
        config = others | {"model": {"options": config["baseline"].get("init_args")}}
    return dict(_flattened(config)) | dict(_flattened({key: result[key] for key in ("dataset", "model", "width")}))


def _as_table(counts: np.ndarray, classes: list[str]) -> str:
    names = [re.sub(r"[^\w ]", lambda found: f"&#{ord(found[0])};", name) for name in classes]
    rows = [["true / predicted", *names], ["---"] * (len(names) + 1)]
    rows += [[name, *map(str, row)] for name, row in zip(names, counts.tolist())]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _as_picture(counts: np.ndarray, classes: list[str]) -> np.ndarray:
    """Each cell is shaded by its share of the row. Matplotlib would take as long as a small run."""
    picture = Image.new("L", (MARGIN + CELL * len(classes), CELL * (len(classes) + 1)), "white")
    draw = ImageDraw.Draw(picture)
    draw.text((4, CELL - 16), "true", "black")
    draw.text((MARGIN + 4, 4), "predicted", "black")
    shares = counts / counts.sum(1, keepdims=True).clip(min=1)
    for row, name in enumerate(classes):
        top = CELL * (row + 1)
        draw.text((4, top + 16), name[:14], "black")
        draw.text((MARGIN + CELL * row + 4, CELL - 16), name[:6], "black")
        for column, share in enumerate(shares[row]):
            left = MARGIN + CELL * column
            draw.rectangle((left, top, left + CELL, top + CELL), round(255 * (1 - share)))
            if counts[row, column]:
                draw.text((left + 4, top + 16), str(counts[row, column]), "white" if share > 0.5 else "black")
    return np.asarray(picture)


def log_summary(
    logger: Logger, config: dict[str, Any], result: dict[str, Any], test: Evaluation | None, classes: list[str] | None
) -> None:
    settings = _settings(config, result)
    scores = {key: value for key, value in result.items() if key.startswith(("val_", "test_")) and type(value) is float}
    scores = scores or {"rows_train": result["rows_train"]}  # logging something is what opens a closed writer again
    logger.log_metrics({f"final/{key}": value for key, value in scores.items()}, step=0)
    if isinstance(logger, TensorBoardLogger):
        writer = logger.experiment
        # Lightning's own call also declares the columns, and TensorBoard would then show only the first run's.
        # With an empty id, a row goes by its folder's name.
        writer.file_writer.add_summary(hparams_pb(settings, trial_id=""))
        if classes and test:
            counts = confusion(test.answers, test.target)
            writer.add_text("confusion_matrix", _as_table(counts, classes))
            if len(classes) <= MOST_CLASSES_DRAWN:
                writer.add_image("confusion_matrix", _as_picture(counts, classes), dataformats="HW")
    else:
        logger.log_hyperparams(settings)
    logger.finalize("success")
