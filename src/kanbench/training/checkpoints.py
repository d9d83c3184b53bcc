"""What a checkpoint holds besides weights, and how one is opened safely. Needs torch, but not Lightning."""

import inspect
import pickle
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
import yaml
from torch import Tensor, nn

from kanbench import UserError
from kanbench.data.encoder import Encoder, Preprocessing
from kanbench.data.table import Schema
from kanbench.reporting.results import FORMAT_VERSION, check_version
from kanbench.training import trust

FINAL_CHECKPOINT = Path("checkpoints/final.ckpt")
_NOT_STORED = {"not_stored": True}


def read_checkpoint(path: Path) -> dict[str, Any]:
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except OSError as error:
        raise UserError(f"cannot read the checkpoint {path}: {error.strerror or error}") from error
    except (pickle.UnpicklingError, RuntimeError, EOFError, LookupError, ValueError) as error:
        raise UserError(f"{path} is damaged, or holds more than tensors and plain values.") from error
    if not isinstance(checkpoint, dict) or "kanbench" not in checkpoint:
        raise UserError(f"{path} is not a kanbench checkpoint.")
    check_version(checkpoint["kanbench"]["format_version"], str(path))
    return checkpoint


def read_config(path: Path) -> dict[str, Any]:
    """A run's config.yaml as plain values. Nothing that it names is imported."""
    try:
        config = yaml.safe_load(path.read_bytes())
    except (OSError, yaml.YAMLError) as error:
        raise UserError(f"cannot read {path}: {' '.join(str(error).split())}") from error
    if not (isinstance(config, dict) and isinstance(config.get("model"), dict)):
        raise UserError(f"{path} is damaged: it is not a run's config.")
    return config


def describe(preprocessing: Preprocessing | None) -> dict[str, Any]:
    """The start of a checkpoint's `kanbench` entry."""
    if preprocessing is None:
        return {"format_version": FORMAT_VERSION}
    return {
        "format_version": FORMAT_VERSION,
        "schema": asdict(preprocessing.schema),
        "encoder": dict(preprocessing.encoder.state_dict()),
        "data": preprocessing.identity,
        "members": preprocessing.members,
    }


def read_preprocessing(checkpoint: dict[str, Any]) -> Preprocessing | None:
    """None for a module that trained on a plain DataLoader."""
    saved = checkpoint["kanbench"]
    if "schema" not in saved:
        return None
    schema, encoder = Schema.from_plain(saved["schema"]), Encoder(saved["encoder"])
    return Preprocessing(schema, encoder, saved["data"], saved.get("members", 0))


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
    section: dict[str, Any] = {"class_path": f"{kind.__module__}.{kind.__qualname__}"}
    for name, value in options.items():
        if not (takes_any or name in parameters):
            continue
        if isinstance(value, type):
            section[name] = {"class_path": f"{value.__module__}.{value.__qualname__}"}
        else:
            section[name] = value if _is_plain(value) else _NOT_STORED
    return section


def load_module(base: type, path: Path, trusted: Sequence[str], options: dict[str, Any]) -> Any:
    """The `TabularModule` that wrote a checkpoint, with `options` in place of the stored ones."""
    checkpoint = read_checkpoint(path)
    saved = checkpoint["kanbench"]
    if "baseline" in saved:
        raise UserError(f"{path} holds a baseline, not a network. Open its folder with `load_run`.")
    # Format 1 named classes in config.yaml only.
    section = saved.get("model") or read_config(path.parents[1] / "config.yaml")["model"]
    if missing := [name for name, value in section.items() if value == _NOT_STORED and name not in options]:
        raise UserError(f"a checkpoint cannot hold Python objects, so pass these again: {', '.join(missing)}.")
    module = trust.build_module(base, section, trusted, options)
    preprocessing = read_preprocessing(checkpoint)
    with torch.random.fork_rng(devices=[]):
        module.build_for(preprocessing) if preprocessing else module.build(*saved["ends"])
    module.on_load_checkpoint(checkpoint | {"kanbench": saved | {"random_state": None}})
    return module
