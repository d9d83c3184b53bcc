"""A sweep's YAML file."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args, get_origin

import yaml

from kanbench import UserError
from kanbench.paths import find_config


@dataclass
class Layer:
    """Settings that the whole sweep, one data set or one model adds to its points."""

    configs: list[str] = field(default_factory=list)
    set: dict[str, Any] = field(default_factory=dict)
    grid: dict[str, list[Any]] = field(default_factory=dict)
    widths: list[int] = field(default_factory=list)


@dataclass
class Dataset(Layer):
    optional: bool = False  # runs only when --datasets names it


@dataclass
class Model(Layer):
    width_factor: int = 1
    match: Literal["parameters", "flops"] | None = None
    match_to: str = "kan"


@dataclass
class Sweep(Layer):
    title: str = "KAN or MLP?"
    choose_on: Literal["val", "test"] = "val"
    printed: str | None = None  # a CSV of published figures to show beside ours
    notes: list[str] = field(default_factory=list)
    datasets: dict[str, Dataset] = field(default_factory=dict)
    models: dict[str, Model] = field(default_factory=dict)


Part = TypeVar("Part", bound=Layer)


def _build(kind: type[Part], values: Any, where: str) -> Part:
    """The dataclass, if every key is known and every value has its field's type."""
    if not isinstance(values or {}, dict):
        raise UserError(f"{where} must be a mapping.")
    types = {part.name: part.type for part in fields(kind)}
    for key, value in (values or {}).items():
        if key not in types:
            raise UserError(f"{where} has an unknown key {key!r}. The keys are: {', '.join(types)}.")
        if not _conforms(value, types[key]):
            raise UserError(f"{where}: {key} cannot be {value!r}.")
    return kind(**values or {})


def _conforms(value: Any, kind: Any) -> bool:
    origin, args = get_origin(kind), get_args(kind)
    if origin is list:
        return isinstance(value, list) and all(_conforms(item, args[0]) for item in value)
    if origin is dict:
        return isinstance(value, dict) and all(type(k) is str and _conforms(v, args[1]) for k, v in value.items())
    if origin is Literal:
        return value in args
    return any(_conforms(value, arg) for arg in args) if args else kind is Any or isinstance(value, kind)


def _validated(path: Path) -> Sweep:
    try:
        values = yaml.safe_load(path.read_bytes())
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    for section, kind in (("datasets", Dataset), ("models", Model)):
        entries = values.get(section) if isinstance(values, dict) else None
        if not entries or not isinstance(entries, (list, dict)):
            raise UserError(f"{path} must list at least one name under `{section}`.")
        named = entries.items() if isinstance(entries, dict) else ((name, None) for name in entries)
        values[section] = {str(name): _build(kind, entry, f"{path}: {name}") for name, entry in named}
    return _build(Sweep, values, str(path))


def read_sweep(path: Path, only: Sequence[str] | None = None) -> Sweep:
    """The sweep, with full paths to its configs and only the wanted data sets."""
    sweep = _validated(path)
    if unknown := [name for name in only or () if name not in sweep.datasets]:
        raise UserError(f"{path.name} has no data set {unknown[0]!r}. It has: {', '.join(sweep.datasets)}.")
    wanted = {name: entry for name, entry in sweep.datasets.items() if (name in only if only else not entry.optional)}
    for name, dataset in wanted.items():
        dataset.configs = dataset.configs or [name]
    for name, model in sweep.models.items():
        if not (model.configs or model.set):
            model.configs = [f"{'baselines' if name in ('trivial', 'linear', 'boosting') else 'backbones'}/{name}"]
        reference = sweep.models.get(model.match_to)
        if model.match and (reference is None or reference.match):
            raise UserError(f"{path}: {name} must be matched to a model of this sweep that has its own widths.")
    for layer in (sweep, *wanted.values(), *sweep.models.values()):
        layer.configs = [str(find_config(name, path.parent).resolve()) for name in layer.configs]
        if not all(isinstance(values, list) and values for values in layer.grid.values()):
            raise UserError(f"{path}: every key of a grid needs a list of values.")
    printed = sweep.printed and str(find_config(sweep.printed, path.parent))
    return replace(sweep, datasets=wanted, printed=printed)
