"""What a finished run tells its loggers: its settings with its scores, and in TensorBoard its confusion matrix."""

import json
import re
from typing import Any

import torch
from lightning.pytorch.loggers import Logger, TensorBoardLogger
from lightning.pytorch.utilities import rank_zero
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from torchmetrics.functional.classification import multiclass_confusion_matrix

from kanbench.results import Predictions
from kanbench.training.config_files import Config, flattened

# They say where a run is written, not what it is.
_NOT_SETTINGS = ("trainer.default_root_dir", "trainer.logger", "ckpt_path")


def _is_first_process() -> bool:
    return rank_zero.rank_zero_only.rank == 0  # type: ignore[attr-defined]


class RunLogger(TensorBoardLogger):
    """Logs into the folder of a `RunWriter`, which only the first process may make."""

    def __init__(self, writer: Any) -> None:
        super().__init__(writer.root, name="", default_hp_metric=False)
        self.writer = writer

    @property
    def version(self) -> int:
        return int(self.writer.folder.name.removeprefix("version_")) if _is_first_process() else 0

    @property
    def log_dir(self) -> str:
        return str(self.writer.folder if _is_first_process() else self.writer.root)


def _settings(config: Config, result: dict[str, Any]) -> dict[str, Any]:
    if config["baseline"]:
        # TensorBoard shows the first few columns by name, and these should come after the data's and the model's.
        others = {key: value for key, value in config.items() if key not in ("baseline", "trainer")}
        config = others | {"model": {"options": config["baseline"].get("init_args")}}
    settings = dict(flattened(config)) | {key: result.get(key) for key in ("dataset", "model", "width")}
    return {
        key: value if isinstance(value, (bool, int, float, str)) else json.dumps(value)
        for key, value in settings.items()
        if value is not None and not key.startswith(_NOT_SETTINGS)
    }


def _confusion_table(test: Predictions, classes: list[str]) -> str:
    """In Markdown."""
    labels, target = torch.tensor(test.answers.argmax(1)), torch.tensor(test.target)
    counts = multiclass_confusion_matrix(labels, target, len(classes), validate_args=False)
    names = [re.sub(r"[^\w ]", lambda match: f"&#{ord(match[0])};", name) for name in classes]
    rows = [["true / predicted", *names], ["---"] * (len(names) + 1)]
    rows += [[name, *map(str, row)] for name, row in zip(names, counts.tolist())]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def log_summary(
    logger: Logger, config: Config, result: dict[str, Any], test: Predictions | None, classes: list[str] | None
) -> None:
    settings = _settings(config, result)
    scores = {key: value for key, value in result.items() if key.startswith(("val_", "test_")) and type(value) is float}
    scores = scores or {"rows_train": result["rows_train"]}  # logging something is what opens a closed writer again
    logger.log_metrics({f"final/{key}": value for key, value in scores.items()}, step=0)
    if not isinstance(logger, TensorBoardLogger):
        return logger.log_hyperparams(settings)
    # Lightning's own call also declares the columns, and TensorBoard would then show only the first run's.
    # With an empty id, a row goes by its folder's name.
    logger.experiment.file_writer.add_summary(hparams_pb(settings, trial_id=""))
    if classes and test:
        logger.experiment.add_text("confusion_matrix", _confusion_table(test, classes))
