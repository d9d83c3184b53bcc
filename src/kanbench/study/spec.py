"""A sweep's YAML file, and the layers of config that it gives each point."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args, get_origin

import yaml

from kanbench import UserError, kernels_switched_on
from kanbench.paths import CONFIGS, find_config, look_for_config

# A sweep's own progress bar stands in for each run's, and only final checkpoints are kept.
QUIET = {"trainer": {"enable_progress_bar": False, "enable_checkpointing": False}}


@dataclass
class Section:
    """Settings that the whole sweep, one data set or one model adds to its points."""

    configs: list[str] = field(default_factory=list)
    set: dict[str, Any] = field(default_factory=dict)
    grid: dict[str, list[Any]] = field(default_factory=dict)
    widths: list[int] = field(default_factory=list)
    default: str | None = field(default=None, metadata={"in_file": False})  # the config of a section's name


@dataclass
class DatasetSection(Section):
    optional: bool = False  # runs only when --datasets names it


@dataclass
class ModelSection(Section):
    width_factor: int = 1
    match: Literal["parameters", "flops"] | None = None
    match_to: str = "kan"


@dataclass
class Sweep(Section):
    title: str = "KAN or MLP?"
    choose_on: Literal["val", "test"] = "val"
    printed: str | None = None  # a CSV of published figures to show beside ours
    notes: list[str] = field(default_factory=list)
    datasets: dict[str, DatasetSection] = field(default_factory=dict)
    models: dict[str, ModelSection] = field(default_factory=dict)
    job: str = field(default="a sweep", metadata={"in_file": False})  # see kanbench.outputs

    def layers(self, dataset: str, model: str) -> list[Any]:
        """Config files and then options, each from the widest section to the narrowest."""
        of_data, of_model = self.datasets[dataset], self.models[model]
        # The data set's own files also come first, since they may name the class whose options the sweep's set.
        files = [
            of_data.default,
            *of_data.configs,
            *self.configs,
            *of_data.configs,
            of_model.default,
            *of_model.configs,
        ]
        options = [{key: value} for section in (self, of_data, of_model) for key, value in section.set.items()]
        return [QUIET, *filter(None, files), *options, {"model.name": model}]

    def grid_of(self, dataset: str, model: str) -> dict[str, list[Any]]:
        """A narrower section's `set` or `grid` takes a key out of a wider one's grid."""
        grid: dict[str, list[Any]] = {}
        for section in (self, self.datasets[dataset], self.models[model]):
            taken = {key for keys in (*section.set, *section.grid) for key in dotted_keys(keys)}
            remaining = {keys: [key for key in dotted_keys(keys) if key not in taken] for keys in grid}
            grid = {", ".join(remaining[keys]): values for keys, values in grid.items() if remaining[keys]}
            grid |= section.grid
        return grid

    def widths_of(self, dataset: str, model: str) -> list[int]:
        section = self.models[model]
        return [
            width * section.width_factor for width in section.widths or self.datasets[dataset].widths or self.widths
        ]


def dotted_keys(keys: str) -> list[str]:
    """Keys that a comma joins, without their optional `init_args`."""
    return [key.strip().replace(".init_args", "") for key in keys.split(",")]


AnySection = TypeVar("AnySection", bound=Section)


def _build(kind: type[AnySection], values: Any, where: str) -> AnySection:
    """The dataclass, if every key is known and every value has its field's type."""
    if not isinstance(values or {}, dict):
        raise UserError(f"{where} must be a mapping.")
    types = {part.name: part.type for part in fields(kind) if part.metadata.get("in_file", True)}
    for key, value in (values or {}).items():
        if key not in types:
            raise UserError(f"{where} has an unknown key {key!r}. The keys are: {', '.join(types)}.")
        if not _conforms(value, types[key]):
            raise UserError(f"{where}: {key} cannot be {value!r}.")
    section = kind(**values or {})
    if not all(section.grid.values()):
        raise UserError(f"{where}: every key of a grid needs a list of values.")
    if min([*section.widths, getattr(section, "width_factor", 1)]) < 1:
        raise UserError(f"{where}: widths must be positive.")
    return section


def _conforms(value: Any, kind: Any) -> bool:
    origin, args = get_origin(kind), get_args(kind)
    if origin is list:
        return isinstance(value, list) and all(_conforms(item, args[0]) for item in value)
    if origin is dict:
        return isinstance(value, dict) and all(type(k) is str and _conforms(v, args[1]) for k, v in value.items())
    if origin is Literal:
        return value in args
    if args:  # a union
        return any(_conforms(value, arg) for arg in args)
    return kind is Any or isinstance(value, kind)


def _read_yaml(path: Path) -> Any:
    try:
        return yaml.safe_load(path.read_bytes())
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error


def _validated(path: Path) -> Sweep:
    values = _read_yaml(path)
    for key, kind in (("datasets", DatasetSection), ("models", ModelSection)):
        entries = values.get(key) if isinstance(values, dict) else None
        if not entries or not isinstance(entries, (list, dict)):
            raise UserError(f"{path} must list at least one name under `{key}`.")
        named = entries.items() if isinstance(entries, dict) else ((name, None) for name in entries)
        values[key] = {str(name): _build(kind, entry, f"{path}: {name}") for name, entry in named}
    return _build(Sweep, values, str(path))


def _classes_named(values: Any, key: str = "") -> list[str]:
    """The dotted keys at which some options could name a class."""
    key = key.replace(".init_args", "").removesuffix(".class_path")
    if not isinstance(values, dict):
        return [key] if values else []
    prefix = f"{key}." if key else ""
    return [found for name, value in values.items() for found in _classes_named(value, f"{prefix}{name}")]


def _names_class(section: Section, *keys: str) -> bool:
    """Whether the section's own files or options say which class stands at one of the keys."""
    layers = [*(_read_yaml(Path(path)) for path in section.configs), section.set, section.grid]
    return any(key in keys for layer in layers for key in _classes_named(layer))


def _default_config(name: str, section: Section, folders: Sequence[str], beside: Path) -> str | None:
    """The config of the section's name. One that adds files or options may do without."""
    found = next(filter(None, (look_for_config(folder + name, beside) for folder in folders)), None)
    if found is None and not (section.configs or section.set):
        find_config(folders[0] + name, beside)  # raises
    return str(found.resolve()) if found else None


def _settle_model(name: str, model: ModelSection, sweep: Sweep, path: Path) -> None:
    reference = sweep.models.get(model.match_to)
    if model.match and (reference is None or reference.match):
        raise UserError(f"{path}: {name} must be matched to a model of this sweep that has its own widths.")
    if _names_class(model, "model.backbone", "baseline"):
        return
    model.default = _default_config(name, model, ["backbones/", "baselines/"], path.parent)
    if model.default is None and not _names_class(sweep, "model.backbone", "baseline"):
        others = {config.stem for config in CONFIGS.glob("ba*/*.yaml")} - {"kan"}
        if hinted := others & set(re.findall("[a-z]+", name.lower())):
            config = next(CONFIGS.glob(f"ba*/{min(hinted)}.yaml")).relative_to(CONFIGS).as_posix()
            raise UserError(
                f"{path}: {name} would be a KAN, since nothing names its backbone. "
                f"Give it `configs: [{config}]`, or [backbones/kan.yaml]."
            )


def read_sweep(path: Path, only: Sequence[str] | None = None) -> Sweep:
    """The sweep, with full paths to its configs and only the wanted data sets."""
    sweep = _validated(path)
    if unknown := [name for name in only or () if name not in sweep.datasets]:
        raise UserError(f"{path.name} has no data set {unknown[0]!r}. It has: {', '.join(sweep.datasets)}.")
    wanted = {name: entry for name, entry in sweep.datasets.items() if (name in only if only else not entry.optional)}
    for section in (sweep, *wanted.values(), *sweep.models.values()):
        section.configs = [str(find_config(name, path.parent).resolve()) for name in section.configs]
    for name, dataset in wanted.items():
        if not _names_class(dataset, "data"):
            dataset.default = _default_config(name, dataset, [""], path.parent)
    for name, model in sweep.models.items():
        _settle_model(name, model, sweep, path)
    if not kernels_switched_on():  # a cluster's workers do not share this environment
        sweep.set["kernels"] = False
    printed = sweep.printed and str(find_config(sweep.printed, path.parent))
    return replace(sweep, datasets=wanted, printed=printed, job=f"the sweep {path.name}")
