"""Reads config files, and puts them in one form. Nothing that they name is imported."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Self

import yaml
from jsonargparse import get_loader

from kanbench import UserError, class_path
from kanbench.paths import CONFIGS, find_config
from kanbench.upgrades import upgrade
from kanbench.yaml_text import dump_yaml

Config = dict[str, Any]

# The options that kanbench adds to LightningCLI's, with their defaults.
OWN_OPTIONS: Config = {"baseline": None, "metrics": [], "threads": 1, "kernels": True, "ckpt_path": None}
MODEL_ALIASES = ("optimizer", "lr_scheduler")  # Lightning's names for `model.optimizer` and `model.lr_scheduler`

load_yaml = get_loader("yaml")  # unlike PyYAML's own, it reads 1e-3 as a number


class ConfigFile(str):
    """An argument of `--config`, with its content, since a pipe can be read only once."""

    values: Config
    folder: Path | None  # where its relative paths start from

    @classmethod
    def of(cls, values: Mapping[str, Any], folder: Path | None = None) -> Self:
        file = cls("options")
        file.values = normalised(json.loads(json.dumps(dict(values), default=as_plain)))
        file.folder = folder
        return file

    @classmethod
    def read(cls, name: str | Path) -> Self:
        """A file, or else a shipped config."""
        path = find_config(name)
        # The current folder is the whole process's, and shipped configs have no paths that need it changed.
        return cls.of(_read(path), None if path.is_relative_to(CONFIGS) else path.parent)


def as_plain(value: Any) -> Any:
    if isinstance(value, type):
        return class_path(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Path) or hasattr(value, "isoformat"):
        return str(value)
    raise UserError(f"a config holds plain values, so give {type(value).__name__} as a class_path with init_args.")


def _read(path: Path) -> Config:
    try:
        values = load_yaml(path.read_text("utf-8-sig").strip() or "{}") or {}
    except (OSError, yaml.YAMLError, UnicodeDecodeError) as error:
        raise UserError(f"problems parsing config {path}: {' '.join(str(error).split())}") from error
    if not isinstance(values, dict):
        raise UserError(f"the config {path} must be a mapping of options.")
    return values


def normalised(values: Config) -> Config:
    """Up to date, and with all of the model's options beside its `class_path`."""
    values = upgrade("config", values, version=2, source="a config")
    model = values.get("model") or {}
    if isinstance(model, str) and not model.endswith((".yaml", ".yml", ".json")):
        model = {"class_path": model}
    if isinstance(model, dict) and (model or values.keys() & MODEL_ALIASES):
        model |= model.pop("init_args", None) or {}
        model |= {key: values.pop(key) for key in MODEL_ALIASES if key in values}
        values["model"] = model
    return values


def read_config(path: Path) -> Config:
    """A run's config.yaml, with every option."""
    config = normalised(_read(path))
    if not isinstance(config.get("model"), dict):
        raise UserError(f"{path} is damaged: it is not a run's config.")
    return config | {key: config.get(key, default) for key, default in OWN_OPTIONS.items()}


def config_text(config: Config, comment: str = "") -> str:
    """In LightningCLI's form, and without those of kanbench's options that are unused, so that any CLI can take it."""
    values = {key: value for key, value in config.items() if key not in OWN_OPTIONS or value != OWN_OPTIONS[key]}
    model = dict(values["model"])
    path = model.pop("class_path", None)
    values["model"] = {"class_path": path, "init_args": model} if path else model
    return "".join(f"# {line}\n" for line in comment.splitlines()) + dump_yaml(values)


def flattened(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    """Options under their keys on the command line, where `class_path` and `init_args` are implied."""
    if not isinstance(value, dict):
        yield key, value
        return
    for name, part in value.items():
        words = [word for word in f"{key}.{name}".split(".") if word not in ("", "class_path", "init_args")]
        yield from flattened(part, ".".join(words))
