"""A run: from a config to a folder. The command line, sweeps and `compare` all come through `fit`."""

import itertools
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from jsonargparse import Namespace
from lightning.pytorch import seed_everything
from lightning.pytorch.loggers import Logger, TensorBoardLogger

from kanbench import Diverged, UserError
from kanbench.data.base import TableModule
from kanbench.nn import fast
from kanbench.nn.fast import compiling
from kanbench.paths import write_text
from kanbench.reporting.metrics import check_metrics, score
from kanbench.reporting.predictions import Predictions, write_predictions
from kanbench.reporting.results import write_result
from kanbench.training import checkpoints, result, summary
from kanbench.training.baseline_model import BaselineModel
from kanbench.training.config import Config, Parsed, parse
from kanbench.training.layers import Layer
from kanbench.training.model import Evaluation, Model
from kanbench.training.network_model import NetworkModel
from kanbench.training.quiet import quiet
from kanbench.training.threads import using_threads
from kanbench.training.trainer import as_list, is_first_process


def fit(*layers: Layer | Parsed, data: TableModule | None = None) -> Path | None:
    """Train and score one model, and return its new folder, which `load_run` opens.

    Args:
        layers: Config files, names of shipped configs, or mappings of options. Later ones override earlier ones.
        data: The config's DataModule, if it is already built, so that several runs can load their table once.

    Returns:
        None for a `fast_dev_run`, which leaves no files, and in all of DDP's processes but the first.
    """
    parsed = parse(*layers)
    config = parsed.config
    with _built(parsed) as parts:
        data = data or parts.data
        checkpoint = Path(config["ckpt_path"]) if config["ckpt_path"] else None
        if checkpoint:
            data = _encoded_for(checkpoints.read_checkpoint(checkpoint), data)
        data.preprocessing()  # bad data should fail before a folder is made

        if parts.trainer.fast_dev_run or not is_first_process(parts.trainer.as_dict()):
            with tempfile.TemporaryDirectory() as scratch:
                # Some callbacks insist on a logger.
                loggers: list[Logger] = [] if parts.trainer.logger is False else [TensorBoardLogger(scratch)]
                _model(config, parts, loggers).fit(data, Path(scratch), checkpoint)
            return None

        folder, loggers = _new_folder(parts.trainer)
        write_text(folder / "config.yaml", parsed.text)
        model = _model(config, parts, loggers)
        start = _cpu_seconds()
        try:
            model.fit(data, folder, checkpoint)
            evaluations = {part: _evaluate(model, data, part) for part in ("val", "test") if len(_rows(data, part))}
        except Diverged as error:
            fields = {"model": parts.model.name, "diverged": str(error), "cpu_seconds": _cpu_seconds() - start}
            write_result(folder, result.make_result(data, config["seed_everything"], fields, {}))
            raise
        fields = {"cpu_seconds": _cpu_seconds() - start} | model.results()

        write_predictions(folder, _predictions(evaluations, data))
        found = result.make_result(data, config["seed_everything"], fields, evaluations)
        for logger in loggers:
            summary.log_summary(logger, config, found, evaluations.get("test"), data.table.classes)
        write_result(folder, found)  # last, since it marks the run as finished
        return folder


def evaluate(part: str, *layers: Layer | Parsed) -> dict[str, float | None]:
    """The scores of the config's `ckpt_path` on its `val` or `test` rows."""
    parsed = parse(*layers)
    if not parsed.config["ckpt_path"]:
        raise UserError("scoring needs --ckpt_path RUN/checkpoints/final.ckpt and --config RUN/config.yaml.")
    checkpoint = checkpoints.read_checkpoint(Path(parsed.config["ckpt_path"]))
    with _built(parsed) as parts:
        data = _encoded_for(checkpoint, parts.data)
        if not len(_rows(data, part)):
            raise UserError(f"this config holds no rows out for {'validation' if part == 'val' else 'a test'}.")
        model = _model(parsed.config, parts, _own_loggers(parts.trainer))
        model.load(checkpoint)
        return result.flat_scores({part: _evaluate(model, data, part)})


@contextmanager
def _built(parsed: Parsed) -> Iterator[Namespace]:
    """The config's objects, with its seed, threads and choice of kernels in force."""
    config = parsed.config
    with quiet(), using_threads(config["threads"]), fast.using_kernels(config["kernels"]):
        if config["seed_everything"] is not False:
            seed_everything(config["seed_everything"], workers=True)
        yield parsed.build()


def _encoded_for(checkpoint: dict[str, Any], data: TableModule) -> TableModule:
    preprocessing = checkpoints.read_preprocessing(checkpoint)
    return data.with_preprocessing(preprocessing) if preprocessing else data


def _model(config: Config, parts: Namespace, loggers: list[Logger]) -> Model:
    check_metrics(parts.metrics)
    if parts.baseline:
        return BaselineModel(parts.baseline, parts.model.name, config["seed_everything"] or 0, parts.metrics)
    parts.model.config = config["model"]
    parts.model.extra_metrics = parts.metrics
    return NetworkModel(parts.model, dict(vars(parts.trainer)) | {"logger": loggers or False})


def _own_loggers(options: Namespace) -> list[Logger]:
    return [] if isinstance(options.logger, bool) else as_list(options.logger)


def _new_folder(options: Namespace) -> tuple[Path, list[Logger]]:
    """The next `version_N`, which no other run can also take, and the loggers that write there or elsewhere."""
    root = Path(options.default_root_dir or ".").expanduser()
    loggers = _own_loggers(options)
    for logger in loggers:
        logger.log_dir  # noqa: B018  (one that numbers its own folders in the same root must choose before we do)
    root.mkdir(parents=True, exist_ok=True)
    numbers = [path.name.removeprefix("version_") for path in root.glob("version_*")]
    latest = max((int(number) for number in numbers if number.isdecimal()), default=-1)
    for number in itertools.count(latest + 1):
        folder = root / f"version_{number}"
        try:
            folder.mkdir()
            break
        except FileExistsError:
            continue
    if options.logger in (None, True) and not options.barebones:
        loggers = [TensorBoardLogger(root, name="", version=number, default_hp_metric=False)]
    return folder, loggers


def _cpu_seconds() -> float:
    return time.process_time() - compiling.cpu_seconds


def _rows(data: TableModule, part: str) -> np.ndarray:
    return getattr(data.prepared.split, part)


def _has_target(found: Evaluation, target: np.ndarray, data: TableModule) -> bool:
    """A DataModule's own loader may give other rows than the split's."""
    rounding = 1e-4 * float(data.prepared.encoder.target_scale)
    return found.target.shape == target.shape and np.allclose(found.target, target, atol=rounding)


def _evaluate(model: Model, data: TableModule, part: str) -> Evaluation:
    """With the answers that `predict` would give."""
    found, rows = model.evaluate(data, part), _rows(data, part)
    if data.table.classes or not _has_target(found, data.prepared.target[rows], data):
        return found
    numbers, _ = data.prepared.schema.arrays(data.table.features.iloc[rows])
    answers = data.prepared.encoder.finish(torch.from_numpy(found.answers), torch.from_numpy(numbers)).numpy()
    if np.array_equal(answers, found.answers):
        return found
    target = data.table.target[rows]
    return Evaluation(answers, target, found.scores | score(answers, target, model.extra_metrics))


def _predictions(evaluations: dict[str, Evaluation], data: TableModule) -> dict[str, Predictions]:
    predictions = {}
    for part, found in evaluations.items():
        rows = _rows(data, part)
        if _has_target(found, data.table.target[rows], data):
            predictions[part] = Predictions(rows, data.table.target[rows], found.answers)
    return predictions
