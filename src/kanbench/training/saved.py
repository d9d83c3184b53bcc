"""Opens a run's folder, which may come from a stranger. Needs torch, but not Lightning."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from kanbench import UserError, outputs
from kanbench.data.encoder import Encoder, Preprocessing
from kanbench.data.table import Schema
from kanbench.nn.arrays import load_baseline, raw_inputs
from kanbench.nn.bags import Bag
from kanbench.reporting.decision import DECISION_FILE, Decision
from kanbench.reporting.predictions import Predictions, read_predictions
from kanbench.training import trust as trusting
from kanbench.training.checkpoints import (
    FINAL_CHECKPOINT,
    load_weights,
    network_part,
    read_checkpoint,
    read_config,
    read_preprocessing,
)
from kanbench.training.networks import network_of, widths_for
from kanbench.yaml_text import dump_yaml


def cells_per_row(network: nn.Module, inputs: int) -> int:
    """About how many numbers a row takes on its way through."""
    parts = list(network.modules())
    members = max(part.size if isinstance(part, Bag) else 1 for part in parts)
    widest = max(inputs, *(getattr(part, "out_features", 0) for part in parts))
    return max(members * widest, *(getattr(part, "cells_per_row", 0) for part in parts))


class Predictor(nn.Module):
    """Parsed rows in, class probabilities or values in the target's units out, for a network or a baseline."""

    def __init__(self, schema: Schema, encoder: Encoder, network: nn.Module) -> None:
        super().__init__()
        self.schema = schema
        self.encoder = encoder
        self.network = network
        self.eval()

    def _inputs(self, numbers: Tensor, codes: Tensor) -> Tensor:
        takes_raw = any(getattr(part, "takes_raw_inputs", False) for part in self.network.modules())
        inputs = raw_inputs(numbers, codes) if takes_raw else self.encoder(numbers, codes)
        return inputs.to(next(self.network.parameters()).dtype)

    def forward(self, numbers: Tensor, codes: Tensor) -> Tensor:
        return self.encoder.finish(self.encoder.answer(self.network(self._inputs(numbers, codes))), numbers)

    def _with_members(self, numbers: Tensor, codes: Tensor) -> Tensor:
        if not isinstance(bag := self.network, Bag):
            return self(numbers, codes).unsqueeze(1)
        each = [self.encoder.answer(own) for own in bag.each(bag.share(self._inputs(numbers, codes)))]
        whole = torch.stack(each).mean(0)
        return torch.stack([self.encoder.finish(answers, numbers) for answers in (whole, *each)], 1)

    @torch.no_grad()
    def _in_chunks(self, answer: Callable[..., Tensor], numbers: np.ndarray, codes: np.ndarray) -> np.ndarray:
        chunks = self.encoder.chunks(len(numbers), cells_per_row(self.network, self.encoder.width))
        return torch.cat(
            [answer(*(torch.from_numpy(part[rows]) for part in (numbers, codes))) for rows in chunks]
        ).numpy()

    def predict(self, features: pd.DataFrame) -> np.ndarray:
        return self.predict_arrays(*self.schema.arrays(features))

    def predict_arrays(self, numbers: np.ndarray, codes: np.ndarray) -> np.ndarray:
        return self._in_chunks(self, numbers, codes)

    def predict_with_members(self, numbers: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """`[rows, 1 + members, outputs]` for `Schema.arrays`: the model's answers, and then any members' own."""
        return self._in_chunks(self._with_members, numbers, codes)

    def member(self, number: int) -> "Predictor":
        """One member of a bag, alone."""
        bag = self.network
        assert isinstance(bag, Bag)
        inputs = None if bag.inputs is None else bag.inputs[[number]]
        return Predictor(self.schema, self.encoder, Bag([bag.member(number)], inputs))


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
        return json.loads((self.folder / "result.json").read_bytes())

    @property
    def preprocessing(self) -> Preprocessing:
        members = max(part.size if isinstance(part, Bag) else 0 for part in self.predictor.modules())
        return Preprocessing(self.predictor.schema, self.predictor.encoder, self.identity, members)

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
        outputs.write_text(folder / "config.yaml", dump_yaml(self.config), job)
        if self.decision:
            outputs.write_text(folder / DECISION_FILE, self.decision.as_json(), job)
        with outputs.writing(folder / FINAL_CHECKPOINT, job) as partial:
            torch.save(checkpoint, partial)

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
    checkpoint: dict[str, Any], model: dict[str, Any], preprocessing: Preprocessing, trust: Sequence[str]
) -> Any:
    if "baseline" in checkpoint["kanbench"]:
        return load_baseline(network_part(checkpoint["state_dict"]), preprocessing.encoder.member_inputs)
    if model.get("class_path"):  # a subclass may have a `forward` or weights of its own
        from kanbench.training.module import TabularModule

        module = trusting.build_module(TabularModule, model, trust, {}).build_for(preprocessing)
        load_weights(module, checkpoint["state_dict"])
        return module.predicting_part()
    widths = widths_for(preprocessing, model["hidden"])
    backbones = [trusting.build(model["backbone"], nn.Module, trust, widths) for _ in range(preprocessing.members or 1)]
    network = network_of(backbones, widths[0], preprocessing)
    load_weights(network, network_part(checkpoint["state_dict"]))
    return network


def _why_no_model(folder: Path) -> str:
    if not (folder / "result.json").is_file():
        return f"{folder} is not the folder of a finished run: it has no {FINAL_CHECKPOINT}."
    reason = json.loads((folder / "result.json").read_bytes()).get("not_stored")
    advice = reason or f"Fit it again: kanbench fit --config {folder / 'config.yaml'}"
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
        preprocessing = read_preprocessing(checkpoint)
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
    predictor = Predictor(preprocessing.schema, preprocessing.encoder, network)
    decision = Decision.read(folder, preprocessing.schema.classes)
    return Run(folder, config, predictor, preprocessing.identity, trust, decision)
