"""A sweep's YAML file, and the layers of config that it gives each point."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args, get_origin

import yaml

from kanbench import UserError, kernels_switched_on
from kanbench.data.index import read_index, read_rows
from kanbench.paths import CONFIGS, find_config, find_data, look_for_config
from kanbench.study.settings import dotted_keys
from kanbench.study.trials import Space, check_space

# A sweep's own progress bar stands in for each run's, and only final checkpoints are kept.
QUIET = {"trainer": {"enable_progress_bar": False, "enable_checkpointing": False}}


@dataclass
class Section:
    """Settings that the whole sweep, one data set or one model adds to its points."""

    configs: list[str] = field(default_factory=list)
    set: dict[str, Any] = field(default_factory=dict)
    grid: dict[str, list[Any]] = field(default_factory=dict)
    widths: list[int] = field(default_factory=list)
    space: dict[str, Any] | str | None = None  # what trials vary, or a file that says so
    default: Any = field(default=None, metadata={"in_file": False})  # the config of a section's name


@dataclass
class DatasetSection(Section):
    optional: bool = False  # runs only when --datasets names it
    trials: int | None = None
    folder: str | None = None  # of tables with an index, each of which is then a data set


@dataclass
class ModelSection(Section):
    width_factor: int = 1
    match: Literal["parameters", "flops"] | None = None
    match_to: str = "kan"
    default_space: Space = field(default_factory=dict, metadata={"in_file": False})


@dataclass
class Sweep(Section):
    title: str = "KAN or MLP?"
    metric: str | None = None
    reference: str | None = None
    trials: int = 1
    trial_seed: int = 0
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

    def trials_of(self, dataset: str) -> int:
        return self.datasets[dataset].trials or self.trials

    def space_of(self, dataset: str, model: str) -> Space:
        """The shipped space of the model's name, unless it has its own, and what the sections add or `set`."""
        of_model = self.models[model]
        space: Space = dict(of_model.default_space)
        for section in (self, self.datasets[dataset], of_model):
            taken = {key for keys in (*section.set, *section.grid) for key in dotted_keys(keys)}
            if section is of_model:
                space = {key: values for key, values in space.items() if key not in taken}
            assert not isinstance(section.space, str)
            space |= {", ".join(dotted_keys(keys)): values for keys, values in (section.space or {}).items()}
        return {} if of_model.space == {} else space

    def widths_of(self, dataset: str, model: str) -> list[int]:
        section = self.models[model]
        return [
            width * section.width_factor for width in section.widths or self.datasets[dataset].widths or self.widths
        ]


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
    if (trials := getattr(section, "trials", None)) is not None and trials < 1:
        raise UserError(f"{where}: trials must be at least 1.")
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


def _read_space(space: Space | str, path: Path) -> Space:
    values = _read_yaml(find_config(space, path.parent)) if isinstance(space, str) else space
    if not isinstance(values, dict):
        raise UserError(f"{space} must be a mapping of options to their ranges.")
    check_space(values, str(path))
    return values


def _settle_model(name: str, model: ModelSection, sweep: Sweep, path: Path) -> None:
    reference = sweep.models.get(model.match_to)
    if model.match and (reference is None or reference.match):
        raise UserError(f"{path}: {name} must be matched to a model of this sweep that has its own widths.")
    if model.space is None and (shipped := look_for_config(f"spaces/{name}.yaml", path.parent)):
        model.default_space = _read_space(str(shipped.resolve()), path)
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


def _members(name: str, section: DatasetSection, path: Path) -> dict[str, DatasetSection]:
    """The data sets behind one name: those of a folder or of a group of OpenML's tasks, or else the one."""
    if section.folder:
        beside = path.parent / section.folder
        folder = (beside if beside.exists() else find_data(section.folder)).resolve()
        kind = "Indexed"
        arguments = {entry: {"folder": str(folder), "entry": entry} for entry in read_index(folder)}
    elif group := look_for_config(f"groups/{name}.csv", path.parent):
        kind = "OpenML"
        tasks = read_rows(group, "name", "openml_task_id")
        arguments = {task["name"]: {"task_id": task["openml_task_id"]} for task in tasks}
    else:
        return {name: section}
    class_path = f"kanbench.data.benchmarks.{kind}"
    return {
        member: replace(section, default={"data": {"class_path": class_path, "init_args": own}})
        for member, own in arguments.items()
    }


def _wanted(sweep: Sweep, only: Sequence[str] | None, path: Path) -> dict[str, DatasetSection]:
    wanted: dict[str, DatasetSection] = {}
    known = list(sweep.datasets)
    for name, section in sweep.datasets.items():
        if section.optional and not only:
            continue
        members = _members(name, section, path)
        known += members
        for member, own in members.items():
            if not only or name in only or member in only:
                if member in wanted:
                    raise UserError(f"{path} has two data sets that are named {member!r}.")
                wanted[member] = own
    if unknown := [name for name in only or () if name not in known]:
        raise UserError(f"{path.name} has no data set {unknown[0]!r}. It has: {', '.join(dict.fromkeys(known))}.")
    return wanted


def read_sweep(path: Path, only: Sequence[str] | None = None) -> Sweep:
    """The sweep, with full paths to its configs and only the wanted data sets."""
    sweep = _validated(path)
    wanted = _wanted(sweep, only, path)
    for section in (sweep, *wanted.values(), *sweep.models.values()):
        section.configs = [str(find_config(name, path.parent).resolve()) for name in section.configs]
        section.space = section.space and _read_space(section.space, path)
    if sweep.reference not in (None, *sweep.models):
        raise UserError(f"{path}: the reference {sweep.reference!r} is not one of its models.")
    for name, dataset in wanted.items():
        if dataset.default is None and not _names_class(dataset, "data"):
            dataset.default = _default_config(name, dataset, [""], path.parent)
    for name, model in sweep.models.items():
        _settle_model(name, model, sweep, path)
    if not kernels_switched_on():  # a cluster's workers do not share this environment
        sweep.set["kernels"] = False
    printed = sweep.printed and str(find_config(sweep.printed, path.parent))
    return replace(sweep, datasets=wanted, printed=printed, job=f"the sweep {path.name}")
