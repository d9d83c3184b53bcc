"""Opens a run's folder, which may come from a stranger. Needs torch, but not Lightning."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from kanbench import UserError, outputs
from kanbench.data.encoder import Encoder, Preprocessing, in_chunks
from kanbench.data.table import Schema
from kanbench.results import RESULT_FILE, Predictions, read_predictions, read_result
from kanbench.training import trust as trusting
from kanbench.training.checkpoints import (
    BYPASSED,
    FINAL_CHECKPOINT,
    Checkpoint,
    load_weights,
    network_part,
    read_checkpoint,
    read_preprocessing,
)
from kanbench.training.config_files import config_text, read_config
from kanbench.training.decision import DECISION_FILE, Decision

ENOUGH_TO_CALIBRATE = 500  # rows


class Predictor(nn.Module):
    """Parsed rows in, class probabilities or values in the target's units out, for a network or a baseline."""

    def __init__(self, schema: Schema, encoder: Encoder, network: nn.Module, bypassed: bool = False) -> None:
        super().__init__()
        self.schema = schema
        self.encoder = encoder
        self.network = network
        self.bypassed = bypassed
        self.eval()

    def require_usable(self) -> None:
        if self.bypassed:
            raise UserError(BYPASSED)

    def inputs(self, numbers: Tensor, codes: Tensor) -> Tensor:
        self.require_usable()
        encode = getattr(self.network, "own_encoder", None) or self.encoder  # trees take the table as it is
        return encode(numbers, codes).to(next(self.network.parameters()))

    def forward(self, numbers: Tensor, codes: Tensor) -> Tensor:
        outputs = self.network(self.inputs(numbers, codes)).to(numbers.device)
        return self.encoder.target.decode(outputs, self.encoder.offset(numbers))

    @property
    def cells_per_row(self) -> int:
        """At the network's widest."""
        parts = list(self.network.modules())
        widest = max(self.encoder.width, *(getattr(part, "out_features", 0) for part in parts))
        return max(getattr(self.encoder, "size", 1) * widest, *(getattr(part, "cells_per_row", 0) for part in parts))

    def in_chunks(self, function: Callable[..., Tensor], *arrays: np.ndarray | Tensor) -> Tensor:
        """`function` of as many rows at a time as suit the network's size, on the device that it was moved `to`."""
        device = self.encoder.fill.device
        return in_chunks(lambda *rows: function(*(part.to(device) for part in rows)).cpu(), self.cells_per_row, *arrays)

    def predict(self, features: pd.DataFrame) -> np.ndarray:
        return self.predict_arrays(*self.schema.arrays(features))

    def predict_arrays(self, numbers: np.ndarray, codes: np.ndarray) -> np.ndarray:
        return self.in_chunks(self, numbers, codes).numpy()


@dataclass
class Run:
    folder: Path
    config: dict[str, Any]
    predictor: Predictor
    identity: dict[str, str]
    trusted: Sequence[str] = ()
    decision: Decision | None = None  # how `predict` labels rows, if not by the likelier class

    @property
    def result(self) -> dict[str, Any]:
        return read_result(self.folder)

    @property
    def preprocessing(self) -> Preprocessing:
        return Preprocessing(self.predictor.schema, self.predictor.encoder, self.identity, self.predictor.bypassed)

    def decision_at(self, threshold: float | None) -> Decision | None:
        """Its own, or one with this threshold, for the same class or else the positive one."""
        if threshold is None:
            return self.decision
        classes = self.predictor.schema.classes or []
        if len(classes) != 2:
            raise UserError("a threshold needs a model of two classes.")
        return Decision(self.decision.label if self.decision else classes[1], threshold)

    def predictions(self, part: str = "test") -> Predictions:
        return read_predictions(self.folder, part)

    def margin(self, coverage: float) -> float:
        """Split conformal prediction: a regression's error is at most this in that share of new rows."""
        if self.predictor.schema.classes or not 0 < coverage < 1:
            raise UserError("an interval is for a model that predicts a number, and covers a share such as 0.9.")
        errors = pd.Series()
        for part in ("test", "val"):  # validation rows chose the epoch, so they count only if test rows are few
            if len(errors) < ENOUGH_TO_CALIBRATE:
                held_out = self.predictions(part)
                errors = errors.combine_first(pd.Series(abs(held_out.answers[:, 0] - held_out.target), held_out.rows))
        if (rank := math.ceil(round((len(errors) + 1) * coverage, 9))) > len(errors):
            raise UserError(f"this run has {len(errors)} held-out rows, too few for an interval of {coverage:g}.")
        return float(np.sort(errors)[rank - 1])

    def save(self, folder: Path | str) -> None:
        """Store the network as it is now, after editing, in a new folder that `load_run` and the commands open."""
        folder = Path(folder)
        if (folder / FINAL_CHECKPOINT).exists():
            raise UserError(f"{folder} already holds a run.")
        job = f"an edit of {outputs.seen_from(folder, self.folder)}"
        outputs.claim(job, folder / "config.yaml", folder / FINAL_CHECKPOINT)
        original = read_checkpoint(self.folder / FINAL_CHECKPOINT)
        keys = ("kanbench", "pytorch-lightning_version", "epoch", "global_step")
        checkpoint = {key: original[key] for key in keys if key in original}
        checkpoint["state_dict"] = _with_weights_of(self.predictor.network, original["state_dict"])
        outputs.write_text(folder / "config.yaml", config_text(self.config), job)
        if self.decision:
            outputs.write_text(folder / DECISION_FILE, self.decision.as_json(), job)
        with outputs.writing(folder / FINAL_CHECKPOINT, job) as file:
            torch.save(checkpoint, file)

    def data(self, path: Path | str | None = None) -> Any:
        """The run's DataModule. `path` says where its file is now, if it has moved."""
        from kanbench.data.base import TableModule

        data = trusting.build(self.config["data"], TableModule, self.trusted)
        data.duplicates = self.config["data"]["init_args"].get("duplicates", "features_and_target")
        if path is not None:
            data.path = str(path)
        try:
            return data.with_preprocessing(self.preprocessing)
        except UserError as error:
            advice = "This needs the training table. If its file has moved, name it with --data."
            raise UserError(f"{error}\n{advice}") from error


def _with_weights_of(network: nn.Module, state: dict[str, Tensor]) -> dict[str, Tensor]:
    if hasattr(network, "predicting_part"):  # a whole TabularModule
        return network.state_dict()
    others = {name: value for name, value in state.items() if not name.startswith("network.")}
    return others | network.state_dict(prefix="network.")


def _load_network(
    checkpoint: Checkpoint, model: dict[str, Any], preprocessing: Preprocessing, trust: Sequence[str]
) -> Any:
    if "baseline" in checkpoint["kanbench"]:
        from kanbench.training.baselines.arrays import load_baseline

        return load_baseline(network_part(checkpoint["state_dict"]), preprocessing.encoder)
    if model.get("class_path"):  # a subclass may have a `forward` or weights of its own
        from kanbench.training.module import TabularModule

        module = trusting.build_module(TabularModule, model, trust, {}).build_for(preprocessing)
        load_weights(module, checkpoint["state_dict"])
        return module.predicting_part()
    backbone = partial(trusting.build, model["backbone"], nn.Module, trust)
    network = preprocessing.encoder.build_network(backbone, model["hidden"])
    if any(value.dtype == torch.float64 for value in checkpoint["state_dict"].values()):
        network.double()
    load_weights(network, network_part(checkpoint["state_dict"]))
    return network


def _why_no_model(folder: Path) -> str:
    if not (folder / RESULT_FILE).is_file():
        return f"{folder} is not the folder of a finished run: it has no {FINAL_CHECKPOINT}."
    result = read_result(folder)
    refit = f"kanbench fit --config {folder / 'config.yaml'} --trainer.default_root_dir {folder.parent}"
    again = "Repeat the compare command." if "test_scores_from_folds" in result else f"Fit it again: {refit}"
    advice = result.get("not_stored") or again
    return f"{folder} holds a run's scores, but not its model. {advice}"


def load_run(folder: Path | str, trust: Sequence[str] = ()) -> Run:
    """`trust` names the modules, besides kanbench, whose classes the run's config may build."""
    folder = Path(folder)
    if not (folder / FINAL_CHECKPOINT).is_file() and (folder / "best" / FINAL_CHECKPOINT).is_file():
        folder /= "best"
    if not (folder / FINAL_CHECKPOINT).is_file():
        raise UserError(_why_no_model(folder))
    checkpoint = read_checkpoint(folder / FINAL_CHECKPOINT)
    config = read_config(folder / "config.yaml")
    try:
        preprocessing = read_preprocessing(checkpoint, trust)
        if preprocessing is None:
            raise UserError(f"the network in {folder} was not trained on a table.")
        with torch.random.fork_rng(devices=[]):
            network = _load_network(checkpoint, config["model"], preprocessing, trust)
    except UserError:
        raise
    except ImportError as error:
        raise UserError(f"the run in {folder} needs a library that is not installed: {error}") from error
    except (LookupError, TypeError, ValueError, AttributeError, RuntimeError) as error:
        raise UserError(f"the run in {folder} is damaged: {type(error).__name__}: {error}") from error
    predictor = Predictor(preprocessing.schema, preprocessing.encoder, network, preprocessing.bypassed)
    decision = Decision.read(folder, preprocessing.schema.classes)
    return Run(folder, config, predictor, preprocessing.identity, trust, decision)
