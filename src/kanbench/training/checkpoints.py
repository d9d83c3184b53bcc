"""What a checkpoint holds besides weights, and how one is opened safely. Needs torch, but not Lightning."""

import inspect
import pickle
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from kanbench import UserError, class_path
from kanbench.data.encoder import Preprocessing
from kanbench.data.serialization import from_plain, to_plain
from kanbench.data.table import Schema
from kanbench.training import trust
from kanbench.training.config_files import read_config
from kanbench.upgrades import FORMAT_VERSION, upgrade

Checkpoint = dict[str, Any]
FINAL_CHECKPOINT = Path("checkpoints/final.ckpt")
BYPASSED = (
    "This model cannot predict new rows: its DataModule, a loader or a batch hook changed the encoder's inputs, "
    "and such a change is not stored. Make it in `data.transforms`."
)
_NOT_STORED = {"not_stored": True}


def read_checkpoint(path: Path) -> Checkpoint:
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except OSError as error:
        raise UserError(f"cannot read the checkpoint {path}: {error.strerror or error}") from error
    except (pickle.UnpicklingError, RuntimeError, EOFError, LookupError, ValueError) as error:
        raise UserError(f"{path} is damaged, or holds more than tensors and plain values.") from error
    return _up_to_date(checkpoint, path)


def _up_to_date(checkpoint: Any, source: object) -> Checkpoint:
    if not isinstance(checkpoint, dict) or "kanbench" not in checkpoint:
        raise UserError(f"{source} is not a kanbench checkpoint.")
    try:
        upgrade("checkpoint", checkpoint, checkpoint["kanbench"]["format_version"], source)
    except (LookupError, TypeError, AttributeError, RuntimeError) as error:
        raise UserError(f"{source} is damaged: {type(error).__name__}: {error}") from error
    checkpoint["kanbench"]["format_version"] = FORMAT_VERSION
    return checkpoint


def describe(preprocessing: Preprocessing | None) -> dict[str, Any]:
    """The start of a checkpoint's `kanbench` entry."""
    if preprocessing is None:
        return {"format_version": FORMAT_VERSION}
    return {
        "format_version": FORMAT_VERSION,
        "schema": asdict(preprocessing.schema),
        "encoder": to_plain(preprocessing.encoder),
        "data": preprocessing.identity,
        "bypassed": preprocessing.bypassed,
    }


def read_preprocessing(checkpoint: Checkpoint, trusted: Sequence[str]) -> Preprocessing | None:
    """None for a module that trained on a plain DataLoader."""
    stored = checkpoint["kanbench"]
    if "schema" not in stored:
        return None
    encoder = from_plain(stored["encoder"], lambda path: trust.find_class(path, nn.Module, trusted))
    return Preprocessing(Schema.from_plain(stored["schema"]), encoder, stored["data"], stored.get("bypassed", False))


def restore(module: Any, checkpoint: Checkpoint) -> None:
    """Load a checkpoint's weights into a `TabularModule` that is built, unless it trained on other inputs."""
    _up_to_date(checkpoint, "the file")  # Lightning may have read it
    if hasattr(module.data, "require_encoded_for") and (trained := read_preprocessing(checkpoint, list(sys.modules))):
        module.data.require_encoded_for(trained)
    load_weights(module, checkpoint["state_dict"])


def encoded_for(checkpoint: Checkpoint, data: Any) -> Any:
    """A copy of a `TableModule` with the checkpoint's encoder, whose classes its config has already imported."""
    trained = read_preprocessing(checkpoint, trusted=list(sys.modules))
    return data.with_preprocessing(trained) if trained else data


def mark_bypassed(path: Path) -> None:
    """In a checkpoint that this run has just written, and that may hold whatever its callbacks put there."""
    if path.exists():
        checkpoint = torch.load(path, "cpu", weights_only=False)
        checkpoint["kanbench"]["bypassed"] = True
        torch.save(checkpoint, path)


def network_part(state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The network's own state, from its module's."""
    return {name.removeprefix("network."): value for name, value in state.items() if name.startswith("network.")}


def load_weights(module: nn.Module, state: Mapping[str, Tensor]) -> None:
    try:
        module.load_state_dict(state)
    except RuntimeError as error:
        raise UserError("the checkpoint does not fit this model. Use the config.yaml of its run.") from error


def _is_plain(value: Any) -> bool:
    if type(value) in (list, tuple):
        return all(map(_is_plain, value))
    if type(value) is dict:
        return all(map(_is_plain, [*value, *value.values()]))
    return value is None or type(value) in (bool, int, float, str)


def plain_options(kind: type, options: Mapping[str, Any]) -> dict[str, Any]:
    """The options of a module that was made in Python, as a config's `model` section, as far as they can be."""
    parameters = inspect.signature(kind).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    section: dict[str, Any] = {"class_path": class_path(kind)}
    for name, value in options.items():
        if not (takes_any or name in parameters):
            continue
        if isinstance(value, type):
            section[name] = {"class_path": class_path(value)}
        else:
            section[name] = value if _is_plain(value) else _NOT_STORED
    return section


def load_module(base: type, path: Path, trusted: Sequence[str], options: dict[str, Any]) -> Any:
    """The `TabularModule` that wrote a checkpoint, with `options` in place of the stored ones."""
    checkpoint = read_checkpoint(path)
    saved = checkpoint["kanbench"]
    if "baseline" in saved:
        raise UserError(f"{path} holds a baseline, not a network. Open its folder with `load_run`.")
    section = saved.get("model") or read_config(path.parents[1] / "config.yaml")["model"]
    if missing := [name for name, value in section.items() if value == _NOT_STORED and name not in options]:
        raise UserError(f"a checkpoint cannot hold Python objects, so pass these again: {', '.join(missing)}.")
    module = trust.build_module(base, section, trusted, options)
    preprocessing = read_preprocessing(checkpoint, trusted)
    with torch.random.fork_rng(devices=[]):
        module.build_for(preprocessing) if preprocessing else module.build(*saved["widths"])
    module.on_load_checkpoint(checkpoint | {"kanbench": saved | {"random_state": None}})
    return module
