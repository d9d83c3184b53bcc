"""Expands a sweep into points, each with a complete and validated config."""

import copy
import hashlib
import json
import re
from bisect import bisect_left
from collections.abc import Callable
from functools import cache
from importlib.metadata import version
from itertools import product
from typing import Any

import torch

from kanbench import UserError
from kanbench.data.base import TableModule
from kanbench.reporting.manifest import Point
from kanbench.study.spec import Sweep
from kanbench.study.worker import TABLES
from kanbench.training.cli import KanbenchCLI
from kanbench.training.finish import count_parameters
from kanbench.training.flops import flops_per_row

Config = dict[str, Any]
# A sweep's own progress bar stands in for each run's, and only final checkpoints are kept.
QUIET = {"trainer.enable_progress_bar": False, "trainer.enable_checkpointing": False}
REPEATS = {"seed_everything", "data.fold", "data.split_seed"}


def _locate(config: Config, key: str) -> tuple[Config, str]:
    """The mapping that holds a dotted key, and its name there. `init_args` may be left out."""
    node: Any = config
    for part in key.split("."):
        owner = node["init_args"] if isinstance(node, dict) and part in node.get("init_args", ()) else node
        if not isinstance(owner, dict) or part not in owner:
            raise UserError(f"the grid key {key!r} is not an option of this config.")
        node = owner[part]
    return owner, part


def _with(config: Config, settings: Config) -> Config:
    config = copy.deepcopy(config)
    for keys, value in settings.items():
        for key in keys.split(","):
            owner, name = _locate(config, key.strip())
            owner[name] = value
    return config


def _combinations(grid: dict[str, list[Any]]) -> list[Config]:
    return [dict(zip(grid, values)) for values in product(*grid.values())]


def _slug(name: str) -> str:
    return re.sub(r"[^\w-]", "_", name)[:60]


class _DatasetPlanner:
    def __init__(self, sweep: Sweep, dataset: str) -> None:
        self.sweep, self.dataset = sweep, dataset
        self.layers = {name: (sweep, sweep.datasets[dataset], model) for name, model in sweep.models.items()}
        self.checked: dict[str, Any] = {}
        self.loaded: dict[str, TableModule | UserError] = {}
        self.clis = {name: self._parse(name) for name in sweep.models}
        self.bases = {name: cli.as_dict() for name, cli in self.clis.items()}

    def _parse(self, model: str) -> KanbenchCLI:
        settings = QUIET | {key: value for layer in self.layers[model] for key, value in layer.set.items()}
        sweep, dataset, spec = self.layers[model]
        # The data set's config comes first, since it names the class whose options the others set.
        args = [f"--config={path}" for layer in (dataset, sweep, spec) for path in layer.configs]
        args += [f"--{key}={value if isinstance(value, str) else json.dumps(value)}" for key, value in settings.items()]
        return KanbenchCLI("fit", args)

    def _checked(self, model: str, keys: str, value: Any) -> Any:
        """A grid value as the parser completes it. Parsing is slow, so each is parsed once, not at every point."""
        base, first = self.bases[model], keys.split(",")[0].strip()
        config = _with(base, {keys: value})
        memo = json.dumps([keys, *(config[key.strip().split(".")[0]] for key in keys.split(","))])
        if memo not in self.checked:
            cli = self.clis[model] if config == base else KanbenchCLI("fit", config)
            if not config["baseline"]:
                cli.model.make_network(self._inputs(config), 2)
            owner, name = _locate(base if config == base else cli.as_dict(), first)
            self.checked[memo] = owner[name]
        return self.checked[memo]

    def _grid(self, model: str) -> dict[str, list[Any]]:
        grid = {key: values for layer in self.layers[model] for key, values in layer.grid.items()}
        return {key: [self._checked(model, key, value) for value in values] for key, values in grid.items()}

    def _data(self, config: Config) -> TableModule | UserError:
        """The loaded DataModule, shared by all splits of a table, or else why it cannot be loaded."""
        memo = json.dumps(_with(config, {"data.fold": 0, "data.split_seed": 0})["data"])
        if memo not in self.loaded:
            data = KanbenchCLI("fit", config).datamodule
            try:
                TABLES[data.table.fingerprint] = data.table
                self.loaded[memo] = data
            except UserError as error:
                self.loaded[memo] = error
        return self.loaded[memo]

    def _inputs(self, config: Config) -> int:
        """An input width for trying a backbone's options: that of its grid_range, if it has one for each input."""
        bounds = config["model"]["backbone"].get("init_args", {}).get("grid_range")
        return len(bounds) if bounds else 2

    def _sizer(self, model: str, settings: Config, measure: str, data: TableModule) -> Callable[[int], int]:
        module = KanbenchCLI("fit", _with(self.bases[model], settings)).model if settings else self.clis[model].model
        inputs, outputs, depth = data.prepared.encoder.width, data.prepared.schema.outputs, len(module.hidden)

        @cache
        def size(width: int) -> int:
            module.hidden = [width] * depth
            network = module.make_network(inputs, outputs)
            return count_parameters(network) if measure == "parameters" else flops_per_row(network, inputs)

        return size

    def _widths(self, model: str, settings: Config, data: TableModule | UserError) -> list[int]:
        """Empty where the config's own `hidden` stands."""
        sweep, dataset, spec = self.layers[model]
        if self.bases[model]["baseline"] or not self.bases[model]["model"]["hidden"]:
            return []
        if not spec.match or isinstance(data, UserError):
            return [width * spec.width_factor for width in spec.widths or dataset.widths or sweep.widths]
        goals: list[int] = []
        for variant in _combinations(self._model_grid(spec.match_to)):
            size = self._sizer(spec.match_to, variant, spec.match, data)
            own = self.bases[spec.match_to]["model"]["hidden"][:1] or [0]
            goals += map(size, self._widths(spec.match_to, variant, data) or own)
        size = self._sizer(model, settings, spec.match, data)
        return sorted({_closest(size, goal) for goal in goals})

    def _model_grid(self, model: str) -> dict[str, list[Any]]:
        return {key: values for key, values in self._grid(model).items() if key.startswith("model.")}

    def points(self, model: str) -> list[Point]:
        points, widths, model_keys = {}, {}, self._model_grid(model)
        if not self.bases[model]["baseline"]:
            self.clis[model].model.make_network(self._inputs(self.bases[model]), 2)
        for settings in _combinations(self._grid(model)):
            config = _with(self.bases[model], settings | {"model.name": model, "threads": 1})
            data, shaping = self._data(config), {key: settings[key] for key in model_keys}
            if (memo := json.dumps(shaping)) not in widths:
                widths[memo] = self._widths(model, shaping, data)
            if min(widths[memo], default=1) < 1:
                raise UserError("widths must be positive.")
            if (
                len(widths[memo]) > 1
                and self.sweep.choose_on == "val"
                and not config["data"]["init_args"]["val_fraction"]
            ):
                raise UserError("choosing a width needs validation rows, but val_fraction is 0.")
            varied = {k: v for k, v in settings.items() if k.split(",")[0].replace(".init_args", "") not in REPEATS}
            table = None if isinstance(data, UserError) else data.table
            for width in widths[memo] or [0]:
                sized = _with(config, {"model.hidden": [width] * len(config["model"]["hidden"])} if width else {})
                identity = json.dumps([sized, table and table.fingerprint, version("kanbench")], sort_keys=True)
                digest = hashlib.sha256(identity.encode()).hexdigest()[:10]
                points[digest] = Point(
                    folder=f"runs/{_slug(self.dataset)}/{_slug(model)}-{f'{width}-' if width else ''}{digest}",
                    dataset=self.dataset,
                    model=model,
                    variant=json.dumps(varied) if varied else "",
                    config=sized,
                    table=table.fingerprint if table else "",
                    rows=len(table.target) if table else 0,
                    error="" if table else str(data),
                )
        return list(points.values())


def _closest(size: Callable[[int], int], goal: int) -> int:
    """The width whose size, which grows with width, is nearest to the goal."""
    high = 2
    while size(high) < goal:
        high *= 2
        if size(high) == size(high // 2):
            raise UserError("cannot match sizes, since this backbone does not grow with its width.")
    above = bisect_left(range(high + 1), goal, lo=high // 2, key=size)
    return min(max(1, above - 1), above, key=lambda width: abs(size(width) - goal))


def plan_dataset(sweep: Sweep, dataset: str) -> list[Point]:
    """One data set's points, with those of one split together so that a worker encodes it once."""
    with torch.random.fork_rng(devices=[]):
        planner = _DatasetPlanner(sweep, dataset)
        points = [point for model in sweep.models for point in planner.points(model)]
    return sorted(points, key=lambda point: json.dumps(point.config["data"]))
