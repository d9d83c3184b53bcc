"""Reads and checks a sweep's YAML file."""

import re
from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import yaml

from kanbench import UserError, kernels_switched_on
from kanbench.data.index import read_index, read_rows
from kanbench.paths import CONFIGS, find_config, find_data, look_for_config
from kanbench.study.sections import DatasetSection, ModelSection, Section, Sweep
from kanbench.study.trials import Space, check_space


def _build[AnySection: Section](kind: type[AnySection], values: Any, where: str) -> AnySection:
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
    configs = [*(_read_yaml(Path(path)) for path in section.configs), section.set, section.grid]
    return any(key in keys for config in configs for key in _classes_named(config))


def _default_config(name: str, section: Section, folders: Sequence[str], beside: Path) -> str | None:
    """The config of the section's name. One that adds files, options or a space may do without."""
    found = next(filter(None, (look_for_config(folder + name, beside) for folder in folders)), None)
    if found is None and not (section.configs or section.set or section.space):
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


def _is_unwanted(name: str, sweep: Sweep, only: Sequence[str] | None) -> bool:
    """Such a section is not opened, since its folder may be absent."""
    if not only:
        return sweep.datasets[name].optional
    return name not in only and set(only) <= sweep.datasets.keys()


def _wanted(sweep: Sweep, only: Sequence[str] | None, path: Path) -> dict[str, DatasetSection]:
    wanted: dict[str, DatasetSection] = {}
    known = list(sweep.datasets)
    for name, section in sweep.datasets.items():
        if _is_unwanted(name, sweep, only):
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


def _check_skips(sweep: Sweep, only: Sequence[str] | None, path: Path) -> None:
    """Unwanted data sets are opened last and only if need be, since their folders may be absent."""
    stray = {name for model in sweep.models.values() for name in model.skip}
    for name, section in sorted(sweep.datasets.items(), key=lambda entry: _is_unwanted(entry[0], sweep, only)):
        if stray:
            stray -= _members(name, section, path).keys()
    if stray:
        raise UserError(f"{path}: `skip` names {min(stray)!r}, which is not one of the sweep's single data sets.")


def _checked_published(sweep: Sweep, path: Path) -> str:
    file = find_config(str(sweep.published), path.parent)
    methods = {row["method"] for row in read_rows(file, "dataset", "method", "metric", "metric_error")}
    for name in (sweep.published_anchor, *sweep.published_counterparts.values()):
        if name not in methods:
            raise UserError(f"{path}: the anchor and counterparts must be methods of {file.name}, but one is {name!r}.")
    return str(file)


def read_sweep(path: Path, only: Sequence[str] | None = None) -> Sweep:
    """The sweep, with full paths to its configs and only the wanted data sets."""
    sweep = _validated(path)
    wanted = _wanted(sweep, only, path)
    _check_skips(sweep, only, path)
    for section in (sweep, *wanted.values(), *sweep.models.values()):
        section.configs = [str(find_config(name, path.parent).resolve()) for name in section.configs]
        section.space = section.space and _read_space(section.space, path)
        if section.space and not (sweep.trials or any(dataset.trials for dataset in sweep.datasets.values())):
            raise UserError(f"{path} has a `space`, so it needs a number of `trials`.")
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
    sweep.published = sweep.published and _checked_published(sweep, path)
    return replace(sweep, datasets=wanted, printed=printed, source=path.resolve(), job=f"the sweep {path.name}")
