"""Expands a sweep into points, each with a complete and checked config."""

import copy
import hashlib
import json
import re
from functools import cache
from itertools import product
from typing import Any

import torch

from kanbench import UserError
from kanbench.data.base import TableModule
from kanbench.reporting.manifest import Point
from kanbench.study import code, sizes, tables
from kanbench.study.spec import Sweep, dotted_keys
from kanbench.training.config import Config, parse

Settings = dict[str, Any]  # values by dotted key; keys that are joined by commas share a value
REPEATS = {"seed_everything", "data.fold", "data.split_seed"}  # the other grid keys are chosen among


def _locate(config: Config, key: str) -> tuple[Config, str]:
    """The mapping that holds a dotted key, and its name there."""
    node: Any = config
    for part in key.split("."):
        owner = node["init_args"] if isinstance(node, dict) and part in node.get("init_args", ()) else node
        if not isinstance(owner, dict) or part not in owner:
            raise UserError(f"the grid key {key!r} is not an option of this config.")
        node = owner[part]
    return owner, part


def _with(config: Config, settings: Settings) -> Config:
    config = copy.deepcopy(config)
    for keys, value in settings.items():
        for key in dotted_keys(keys):
            owner, name = _locate(config, key)
            owner[name] = copy.deepcopy(value)
    return config


def _combinations(grid: dict[str, list[Any]]) -> list[Settings]:
    return [dict(zip(grid, values)) for values in product(*grid.values())]


def _of_model(settings: Settings) -> Settings:
    return {key: value for key, value in settings.items() if key.startswith("model.")}


def _slug(name: str) -> str:
    return re.sub(r"[^\w-]", "_", name)[:60]


def _try_network(config: Config) -> None:
    """A backbone checks its options only when it is built."""
    if not config["baseline"]:
        ranges = (config["model"].get("backbone") or {}).get("init_args", {}).get("grid_range")
        parse(config).build().model.make_network(inputs=len(ranges) if ranges else 2, outputs=2)


class _Planner:
    """Plans one data set. Parsing and loading are slow, so whatever points share is worked out once."""

    def __init__(self, sweep: Sweep, dataset: str) -> None:
        self.sweep = sweep
        self.dataset = dataset
        self.checked: dict[str, Any] = {}
        self.loaded: dict[str, TableModule | UserError] = {}
        self.fingerprint = cache(lambda modules: code.fingerprint(modules, on_disk=True))
        self.bases = {model: parse(*sweep.layers(dataset, model)).config for model in sweep.models}
        self.grids = {model: self._grid(model) for model in sweep.models}

    def _grid(self, model: str) -> dict[str, list[Any]]:
        _try_network(self.bases[model])
        grid = self.sweep.grid_of(self.dataset, model)
        return {keys: [self._check(model, keys, value) for value in values] for keys, values in grid.items()}

    def _check(self, model: str, keys: str, value: Any) -> Any:
        """A grid value as the parser completes it, when it is one more layer on the model's config."""
        base = self.bases[model]
        names = dotted_keys(keys)
        for name in names:
            _locate(base, name)
        memo = json.dumps([keys, value, *(base[name.partition(".")[0]] for name in names)], default=str)
        if memo not in self.checked:
            config = parse(base, dict.fromkeys(names, value)).config
            if config["model"] != base["model"]:
                _try_network(config)
            owner, name = _locate(config, names[0])
            self.checked[memo] = owner[name]
        return self.checked[memo]

    def _data(self, config: Config) -> TableModule | UserError:
        """The DataModule of the table's first split, or else why it cannot be loaded."""
        memo = json.dumps(_with(config, {"data.fold": 0, "data.split_seed": 0})["data"])
        if memo not in self.loaded:
            parse({"data": config["data"]}).build()  # a bad option stops the sweep, but a missing file does not
            try:
                self.loaded[memo] = tables.load(config["data"])
            except UserError as error:
                self.loaded[memo] = error
        return self.loaded[memo]

    def _widths(self, model: str, settings: Settings, data: TableModule | UserError) -> list[int]:
        """Empty where the config's own `hidden` stands."""
        config = _with(self.bases[model], settings)
        section = self.sweep.models[model]
        if config["baseline"] or not config["model"].get("hidden"):
            return []
        if not section.match or isinstance(data, UserError):
            return self.sweep.widths_of(self.dataset, model)
        preprocessing = data.preprocessing()
        goals = []
        for variant in _combinations(_of_model(self.grids[section.match_to])):
            reference = _with(self.bases[section.match_to], variant)
            size = sizes.size_by_width(reference, section.match, preprocessing)
            widths = self._widths(section.match_to, variant, data)
            goals += [size(width) for width in widths] or [size(max(reference["model"]["hidden"], default=0))]
        size = sizes.size_by_width(config, section.match, preprocessing)
        return sorted({sizes.closest_width(size, goal) for goal in goals})

    def points(self, model: str) -> list[Point]:
        points = {}
        widths_by_shape: dict[str, list[int]] = {}
        for settings in _combinations(self.grids[model]):
            config = _with(self.bases[model], settings)
            data = self._data(config)
            shape = json.dumps(_of_model(settings))
            if shape not in widths_by_shape:
                widths_by_shape[shape] = self._widths(model, _of_model(settings), data)
            widths = widths_by_shape[shape]
            if len(widths) > 1 and self.sweep.choose_on == "val" and not config["data"]["init_args"]["val_fraction"]:
                raise UserError("choosing a width needs validation rows, but val_fraction is 0.")
            for width in widths or [0]:
                point = self._point(model, config, settings, width, data)
                points[point.folder] = point
        return list(points.values())

    def _point(
        self, model: str, config: Config, settings: Settings, width: int, data: TableModule | UserError
    ) -> Point:
        if width:
            config = _with(config, {"model.hidden": [width] * len(config["model"]["hidden"])})
        varied = {keys: value for keys, value in settings.items() if dotted_keys(keys)[0] not in REPEATS}
        point = Point("", self.dataset, model, json.dumps(varied) if varied else "", config)
        point.code = self.fingerprint(code.named_modules(config))
        if isinstance(data, UserError):
            point.error = str(data)
        else:
            point.table = data.table.fingerprint
            point.rows = len(data.table.target)
        identity = json.dumps([config, point.table, point.code], sort_keys=True)
        digest = hashlib.sha256(identity.encode()).hexdigest()[:10]
        name = "-".join(str(part) for part in (_slug(model), width, digest) if part)
        point.folder = f"runs/{_slug(self.dataset)}/{name}"
        return point


def plan_dataset(sweep: Sweep, dataset: str) -> list[Point]:
    """One data set's points, with those of one split together so that a worker encodes it once."""
    with torch.random.fork_rng(devices=[]):
        planner = _Planner(sweep, dataset)
        points = [point for model in sweep.models for point in planner.points(model)]
    return sorted(points, key=lambda point: json.dumps(point.config["data"]))
