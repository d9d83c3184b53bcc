"""Puts config files and options, in their order, into the form that the parser takes."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import chdir, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from jsonargparse import ActionConfigFile, get_loader

from kanbench import UserError
from kanbench.paths import CONFIGS, find_config
from kanbench.training.trainer import as_list

Layer = str | Path | Mapping[str, Any]  # a config file, a shipped config's name, or options

load_yaml = get_loader("yaml")  # unlike PyYAML's own, it reads 1e-3 as a number
# Flags that are applied as a config file with the same content would be.
_AS_FILES = ("--model", "--model.class_path", "--trainer.callbacks")


@dataclass
class Options:
    """A config file's content, and the folder that its relative paths start from."""

    values: dict[str, Any]
    folder: Path | None = None

    def __post_init__(self) -> None:
        # A complete config has the model's options beside its class_path.
        model = self.values.get("model")
        if isinstance(model, str) and not model.endswith((".yaml", ".yml", ".json")):
            self.values = self.values | {"model": {"class_path": model}}
        elif isinstance(model, dict) and "init_args" in model:
            others = {key: value for key, value in model.items() if key != "init_args"}
            self.values = self.values | {"model": others | (model["init_args"] or {})}
        self.values = _with_stored_split(_from_format_1(self.values))

    @property
    def module_path(self) -> str | None:
        model = self.values.get("model")
        return model.get("class_path") if isinstance(model, dict) else self.values.get("model.class_path")

    def as_argument(self) -> str:
        # Every string is quoted, so that none is read back as a number.
        text = yaml.safe_dump(self.values, default_style='"', default_flow_style=True, sort_keys=False)
        return f"--config={json.dumps([self.folder and str(self.folder), text])}"


def _from_format_1(values: dict[str, Any]) -> dict[str, Any]:
    """A run's config.yaml lists every option. In format 1, its quantile scaling included the means of the target."""
    data = values.get("data")
    options = (data.get("init_args") or {}) if isinstance(data, dict) else {}
    if options.get("scaling") == "quantile" and "scale_only" in options and "target_means" not in options:
        return values | {"data": values["data"] | {"init_args": options | {"target_means": "in_sample"}}}
    return values


def _with_stored_split(values: dict[str, Any]) -> dict[str, Any]:
    """A run's config.yaml lists every option. One without `duplicates` was split by the features and the target."""
    data = values.get("data")
    options = (data.get("init_args") or {}) if isinstance(data, dict) else {}
    if {"scale_only", "split_seed", "min_batches"} <= options.keys() and "duplicates" not in options:
        return values | {"data": values["data"] | {"init_args": options | {"duplicates": "features_and_target"}}}
    return values


class ApplyOptions(ActionConfigFile):
    """Applies `Options`. Their callbacks join the earlier ones, replacing those of the same class; null clears them."""

    def __call__(self, parser: Any, config: Any, value: Any, option_string: Any = None) -> None:
        folder, text = json.loads(value)
        if "trainer" not in config:  # a parser of one other section
            return super().__call__(parser, config, text)
        earlier = as_list(config["trainer.callbacks"])
        config["trainer.callbacks"] = []
        with chdir(folder) if folder else nullcontext():
            super().__call__(parser, config, text)
        if config["trainer.callbacks"] is not None:
            added = as_list(config["trainer.callbacks"])
            classes = {callback.class_path for callback in added}
            kept = [callback for callback in earlier if callback.class_path not in classes]
            config["trainer.callbacks"] = kept + added or None


def read_file(name: str | Path) -> Options:
    path = find_config(name)
    try:
        values = load_yaml(path.read_text("utf-8-sig").strip() or "{}") or {}
    except (yaml.YAMLError, UnicodeDecodeError) as error:
        raise UserError(f"problems parsing config {path}: {' '.join(str(error).split())}") from error
    if not isinstance(values, dict):
        raise UserError(f"the config {path} must be a mapping of options.")
    # The current folder is the whole process's, and shipped configs have no paths that need it changed.
    return Options(values, None if path.is_relative_to(CONFIGS) else path.parent)


def from_command_line(args: Sequence[str]) -> Iterator[Options | str]:
    remaining = iter(args)
    for arg in remaining:
        flag, equals, value = arg.partition("=")
        if flag not in ("-c", "--config", *_AS_FILES):
            yield "--model." + arg.removeprefix("--model.init_args.") if arg.startswith("--model.init_args.") else arg
            continue
        if not (value := value if equals else next(remaining, "")):
            raise UserError(f"{flag} needs a value.")
        if flag in _AS_FILES:
            yield Options({flag.removeprefix("--"): load_yaml(value)})
        else:
            yield read_file(value)


def from_layers(layers: Sequence[Layer]) -> Iterator[Options | str]:
    """In a mapping, a key with a dot is an option as on the command line, and the others are as in a file."""
    for layer in layers:
        if not isinstance(layer, Mapping):
            yield read_file(layer)
            continue
        plain = json.loads(json.dumps(dict(layer), default=_as_plain))
        if sections := {key: value for key, value in plain.items() if "." not in key}:
            yield Options(sections)
        for key, value in plain.items():
            if "." in key:
                yield from from_command_line([f"--{key}={value if isinstance(value, str) else json.dumps(value)}"])


def _as_plain(value: Any) -> Any:
    if isinstance(value, Path):
        return str(value)
    if isinstance(value, type):
        return f"{value.__module__}.{value.__qualname__}"
    if hasattr(value, "tolist"):
        return value.tolist()
    raise UserError(f"a config holds plain values, so give {type(value).__name__} as a class_path with init_args.")
