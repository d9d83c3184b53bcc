"""Opens a run's folder, which may come from a stranger. Needs torch, but not Lightning."""

import importlib
import pickle
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
import yaml
from torch import Tensor, nn

from kanbench import UserError
from kanbench.data.encoder import Encoder
from kanbench.data.table import Schema
from kanbench.nn.edges import EdgeNetwork
from kanbench.paths import replacing, write_text
from kanbench.reporting.results import check_version

FINAL_CHECKPOINT = Path("checkpoints/final.ckpt")


class Predictor(nn.Module):
    """Parsed rows in, class probabilities or values in the target's units out."""

    def __init__(self, schema: Schema, encoder: Encoder, network: nn.Module) -> None:
        super().__init__()
        self.schema, self.encoder, self.network = schema, encoder, network
        self.eval()

    def forward(self, numbers: Tensor, codes: Tensor) -> Tensor:
        inputs = self.encoder(numbers, codes).to(next(self.network.parameters()).dtype)
        return self.encoder.answer(self.network(inputs))

    @torch.no_grad()
    def predict(self, features: pd.DataFrame) -> np.ndarray:
        numbers, codes = map(torch.from_numpy, self.schema.arrays(features))
        return torch.cat([self(numbers[rows], codes[rows]) for rows in self.encoder.chunks(len(features))]).numpy()


def read_checkpoint(path: Path) -> dict[str, Any]:
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except OSError as error:
        raise UserError(f"cannot read the checkpoint {path}: {error.strerror or error}") from error
    except (pickle.UnpicklingError, RuntimeError, EOFError, LookupError, ValueError) as error:
        raise UserError(f"{path} is damaged, or holds more than tensors and plain values.") from error
    if not isinstance(checkpoint, dict) or "kanbench" not in checkpoint:
        raise UserError(f"{path} is not a kanbench checkpoint.")
    return checkpoint


def read_description(checkpoint: dict[str, Any]) -> tuple[Schema, Encoder, dict[str, str]]:
    """A checkpoint's schema, its encoder, and the identity of its data."""
    saved = checkpoint["kanbench"]
    check_version(saved["format_version"], "this checkpoint")
    return Schema.from_plain(saved["schema"]), Encoder(saved["encoder"]), saved["data"]


def load_state(network: nn.Module, state: dict[str, Tensor]) -> None:
    if isinstance(network, EdgeNetwork):
        network.adopt(state)
    else:
        network.load_state_dict(state)


def load_weights(network: nn.Module, checkpoint: dict[str, Any]) -> None:
    state = {name.removeprefix("network."): value for name, value in checkpoint["state_dict"].items()}
    try:
        load_state(network, state)
    except (RuntimeError, AttributeError) as error:
        raise UserError("the checkpoint does not fit this backbone. Use the config.yaml of its run.") from error


def build_trusted(spec: Any, base: type, trusted: Sequence[str], *args: Any) -> Any:
    """Build a config's `class_path` with its `init_args`, if it is a `base` from kanbench or a trusted module."""
    spec = {"class_path": spec} if isinstance(spec, str) else spec
    path = str(spec["class_path"])

    def allowed(module: str) -> bool:
        return any(module == name or module.startswith(f"{name}.") for name in ("kanbench", *trusted))

    module, _, name = path.rpartition(".")
    if not allowed(module):
        raise UserError(f"this run needs {path}, which is not kanbench's. If you trust it, add --trust {module}")
    try:
        kind = getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError) as error:
        raise UserError(f"cannot import {path}: {error}") from error
    if not (isinstance(kind, type) and issubclass(kind, base) and allowed(kind.__module__)):
        raise UserError(f"{path} is not a {base.__name__} class defined in kanbench or a trusted module.")
    options = {
        key: build_trusted(value, nn.Module, trusted) if isinstance(value, dict) and "class_path" in value else value
        for key, value in (spec.get("init_args") or {}).items()
    }
    try:
        return kind(*args, **options)
    except TypeError as error:
        raise UserError(f"the run's config does not fit {path}: {error}") from error


@dataclass
class Run:
    folder: Path
    config: dict[str, Any]
    predictor: Predictor
    identity: dict[str, str]
    trusted: Sequence[str] = ()

    def save(self, folder: Path | str) -> None:
        """Store the network as it is now, after editing, in a new folder that `load_run` and the commands open."""
        target = Path(folder) / FINAL_CHECKPOINT
        if target.exists():
            raise UserError(f"{folder} already holds a run.")
        original = read_checkpoint(self.folder / FINAL_CHECKPOINT)
        kept = {key: original[key] for key in ("kanbench", "pytorch-lightning_version", "epoch", "global_step")}
        write_text(Path(folder) / "config.yaml", yaml.safe_dump(self.config, sort_keys=False))
        with replacing(target) as partial:
            torch.save(kept | {"state_dict": self.predictor.network.state_dict(prefix="network.")}, partial)

    def data(self, path: Path | str | None = None) -> Any:
        """The run's DataModule. `path` says where its file is now, if it has moved."""
        from kanbench.data.base import TableModule

        data = build_trusted(self.config["data"], TableModule, self.trusted)
        if path is not None:
            data.path = str(path)
        try:
            data.adopt(self.predictor.schema, self.predictor.encoder, self.identity)
        except UserError as error:
            raise UserError(
                f"{error}\nThis needs the training table. If its file has moved, name it with --data."
            ) from error
        return data


def load_run(folder: Path | str, trust: Sequence[str] = ()) -> Run:
    """`trust` names the modules, besides kanbench, whose classes the run's config may build."""
    folder = Path(folder)
    if not (folder / FINAL_CHECKPOINT).is_file() and (folder / "best" / FINAL_CHECKPOINT).is_file():
        folder /= "best"
    if not (folder / FINAL_CHECKPOINT).is_file():
        raise UserError(f"{folder} is not the folder of a trained network: it has no {FINAL_CHECKPOINT}.")
    checkpoint = read_checkpoint(folder / FINAL_CHECKPOINT)
    try:
        config = yaml.safe_load((folder / "config.yaml").read_bytes())
        schema, encoder, identity = read_description(checkpoint)
        widths = [encoder.width, *config["model"]["hidden"], schema.outputs]
        with torch.random.fork_rng(devices=[]):
            network = build_trusted(config["model"]["backbone"], nn.Module, trust, widths)
    except UserError:
        raise
    except (yaml.YAMLError, LookupError, TypeError, ValueError, AttributeError, RuntimeError) as error:
        raise UserError(f"the run in {folder} is damaged: {type(error).__name__}: {error}") from error
    load_weights(network, checkpoint)
    return Run(folder, config, Predictor(schema, encoder, network), identity, trust)
