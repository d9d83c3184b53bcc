"""The callback that writes a run's folder: config.yaml, checkpoints, predictions.parquet and result.json."""

import itertools
import logging
import os
import pickle
import platform
import re
import time
from functools import cache, cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint

from kanbench import Diverged
from kanbench.data import splits
from kanbench.data.base import TableModule
from kanbench.nn import fast
from kanbench.nn.fast import compiling
from kanbench.paths import PARTIAL, write_text
from kanbench.results import Predictions, read_result, write_predictions, write_result
from kanbench.scores import format_scores
from kanbench.training import checkpoints, tensorboard
from kanbench.training.callbacks import Measurement
from kanbench.training.config_files import Config, config_text
from kanbench.training.input_check import got_encoded_inputs

PARTS = {"fit": "fit", "validate": "val", "test": "test"}  # by Lightning's names for the stages


class RunWriter(Callback):
    """Gathers the results of `fit`, `validate` and `test`, and writes them into the next `version_N` under `root`."""

    def __init__(self, root: str | Path, config: Config) -> None:
        self.root = Path(root).expanduser()
        self.config = config
        self.comment = ""  # at the top of config.yaml
        self.last_stage: str | None = None  # if it is known, result.json waits for it
        self.fields: dict[str, Any] = {"cpu_seconds": 0.0}
        self.predictions: dict[str, Predictions] = {}
        self._pid = os.getpid()
        self._is_final = False

    @cached_property
    def folder(self) -> Path:
        """Made on first use. No other run can also take it."""
        self.root.mkdir(parents=True, exist_ok=True)
        numbers = [path.name.removeprefix("version_") for path in self.root.glob("version_*")]
        latest = max((int(number) for number in numbers if number.isdecimal()), default=-1)
        for number in itertools.count(latest + 1):
            folder = self.root / f"version_{number}"
            try:
                folder.mkdir()
                break
            except FileExistsError:
                continue
        write_text(folder / "config.yaml", config_text(self.config, self.comment))
        return folder

    def tensorboard(self) -> tensorboard.RunLogger:
        return tensorboard.RunLogger(self)

    def expect(self, trainer: Trainer, last_stage: str) -> None:
        """Before training, and so before `ddp_spawn` starts processes that must agree on the folder."""
        self.last_stage = last_stage
        if trainer.is_global_zero:
            for logger in trainer.loggers:
                logger.log_dir  # noqa: B018  (one that numbers its own folders in the same root must choose first)
            self.folder  # noqa: B018

    def setup(self, trainer: Trainer, pl_module: Any, stage: str) -> None:
        self.folder = trainer.strategy.broadcast(self.folder if trainer.is_global_zero else self.root)
        for saver in trainer.checkpoint_callbacks:
            if isinstance(saver, ModelCheckpoint) and saver.dirpath is None:
                saver.dirpath = os.path.realpath(self.folder / "checkpoints")
        if self._handover.exists():
            self.fields, self.predictions = pickle.loads(self._handover.read_bytes())
        self._started = _seconds(trainer)

    @property
    def _handover(self) -> Path:
        """Under `ddp_spawn` each stage has processes of its own, which pass their results on in this file."""
        return self.folder / f"{PARTIAL}results"

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        fast.paths_taken.clear()

    def on_train_epoch_end(self, trainer: Trainer, pl_module: Any) -> None:
        path, reason = fast.compute_path()
        if reason and not self.fields.get("plain_because") and trainer.is_global_zero:
            logging.getLogger("kanbench").warning(f"kanbench: plain torch runs in place of a kernel, since {reason}.")
        self.fields |= {"compute_path": path, "plain_because": reason}

    def on_fit_end(self, trainer: Trainer, pl_module: Any) -> None:
        """A `ModelCheckpoint` that monitors a score decides which weights are scored."""
        monitoring = [saver for saver in trainer.checkpoint_callbacks if getattr(saver, "monitor", None)]
        if best_path := next((saver.best_model_path for saver in monitoring), None):  # type: ignore[attr-defined]
            best = trainer.strategy.load_checkpoint(best_path, weights_only=False)
            pl_module.load_state_dict(best["state_dict"])
            self.fields["best_epoch"] = best["epoch"]

    def on_save_checkpoint(self, trainer: Trainer, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        if self._is_final:
            checkpoint["state_dict"] = pl_module.state_dict()  # weight averaging has put its own here

    def teardown(self, trainer: Trainer, pl_module: Any, stage: str) -> None:
        if (part := PARTS.get(stage)) is None:
            return
        if part == "fit":
            self._save_model(trainer, pl_module)
        else:
            logged = {name: float(value) for name, value in trainer.callback_metrics.items()}
            self.fields |= {name: value for name, value in logged.items() if name.startswith(f"{part}_")}
            self.fields |= {f"{part}_{name}": value for name, value in pl_module.scores[part].items()}
            self.predictions[part] = pl_module.predictions[part]
        self.fields["cpu_seconds"] += _seconds(trainer) - self._started
        if not trainer.is_global_zero:
            return
        if self.last_stage in (None, part):
            self._finish(trainer, pl_module, part)
        elif os.getpid() != self._pid:
            self._handover.write_bytes(pickle.dumps((self.fields, self.predictions)))

    def _save_model(self, trainer: Trainer, module: Any) -> None:
        self.fields = _measurements(trainer) | self.fields
        if hasattr(module, "network"):
            self._is_final = True
            trainer.save_checkpoint(self.folder / checkpoints.FINAL_CHECKPOINT, weights_only=False)
            self._is_final = False

    def _finish(self, trainer: Trainer, module: Any, part: str) -> None:
        if not got_encoded_inputs(module, part):
            checkpoints.mark_bypassed(self.folder / checkpoints.FINAL_CHECKPOINT)
            self.fields["cannot_predict"] = checkpoints.BYPASSED
        write_predictions(self.folder, {name: found for name, found in self.predictions.items() if len(found.rows)})
        result = self._result(trainer, module)
        for logger in trainer.loggers:
            tensorboard.log_summary(
                logger, self.config, result, self.predictions.get("test"), module.data.table.classes
            )
        self._handover.unlink(missing_ok=True)
        write_result(self.folder, result)  # last, since it marks the run as finished

    def on_exception(self, trainer: Trainer, pl_module: Any, exception: BaseException) -> None:
        if isinstance(exception, Diverged) and trainer.is_global_zero:
            self.fields = {"diverged": str(exception), "cpu_seconds": _seconds(trainer) - self._started}
            write_result(self.folder, self._result(trainer, pl_module))

    def _result(self, trainer: Trainer, module: Any) -> dict[str, Any]:
        device = trainer.strategy.root_device
        return {
            "seed": self.config["seed_everything"],
            **module.results(),
            **self.fields,
            **_about_data(module.data),
            "device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
            "threads": torch.get_num_threads(),
            **environment(),
        }

    def summary(self) -> str:
        if not (self.folder / "result.json").exists():  # in another process than the first
            return ""
        result = read_result(self.folder)
        size = f", {result['parameters']:,} parameters" if result["parameters"] else ""
        lines = [f"{result['model']} on {result['dataset']}{size}", format_scores(result), f"Saved in {self.folder}"]
        return "\n".join(
            filter(None, [*result["notes"], *lines, result.get("not_stored"), result.get("cannot_predict")])
        )


def _measurements(trainer: Any) -> dict[str, Any]:
    results = [callback.results() for callback in trainer.callbacks if isinstance(callback, Measurement)]
    return {key: value for result in results for key, value in result.items()}


def _seconds(trainer: Trainer) -> float:
    """The clock of a run's cost: CPU time or, on an accelerator, whose work that would miss, elapsed time."""
    if trainer.strategy.root_device.type == "cpu":
        return time.process_time() - compiling.cpu_seconds
    return time.perf_counter()


def _about_data(data: TableModule) -> dict[str, Any]:
    prepared, table = data.prepared, data.table
    tested = np.unique(table.target[prepared.split.test], return_counts=True)[1] if table.classes else ()
    return {
        "dataset": data.dataset,
        "fold": data.fold,
        "split_seed": data.split_seed,
        **{f"rows_{part}": len(rows) for part, rows in prepared.split._asdict().items()},
        "rows_test_rarest": int(min(tested)) if len(tested) else None,
        "notes": table.notes,
        "bag_members": len(prepared.training_rows) if data.members > 1 else None,
        "outputs": prepared.schema.outputs,
        "table_hash": data.table.fingerprint,
        "split_hash": splits.fingerprint(prepared.split.test),
    }


@cache
def environment() -> dict[str, Any]:
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    packages = ("kanbench", "torch", "lightning", "numba", "scikit-learn")
    return {
        "cpu": named[1] if named else platform.processor(),
        "cores": os.cpu_count(),
        "system": f"{platform.system()} {platform.machine()}",
        "python_version": platform.python_version(),
        **{f"{name.replace('-', '_')}_version": version(name) for name in packages},
    }
