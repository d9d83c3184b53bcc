"""Expands a sweep into points, each with a complete and checked config."""

import hashlib
import json
import re
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import product
from typing import Any

import torch

from kanbench import UserError
from kanbench.data.base import TableModule
from kanbench.reporting.manifest import Point
from kanbench.scores import SCORES
from kanbench.study import code, sizes, tables, trials
from kanbench.study.sections import Sweep
from kanbench.study.settings import Settings, applied, describe, dotted_keys, is_repeat, look_up
from kanbench.training.config_files import Config
from kanbench.training.metrics import TableMetrics, build_metric, metric_name
from kanbench.training.run import ScriptedCLI

LONGEST_NAME = 60


@dataclass
class _Candidate:
    """One of a model's configs, among which validation chooses."""

    config: Config
    varied: Settings
    name: str
    trial: int | None = None


def _combinations(grid: dict[str, list[Any]]) -> list[Settings]:
    return [dict(zip(grid, values)) for values in product(*grid.values())]


def _of_model(settings: Settings) -> Settings:
    return {key: value for key, value in settings.items() if key.startswith("model.")}


def _slug(name: str) -> str:
    return re.sub(r"[^\w=.,-]", "_", name).lstrip(".")[:LONGEST_NAME] or "_"


def _parsed(*configs: Any) -> Config:
    cli = ScriptedCLI(*configs)
    if not cli.options["baseline"]:  # a backbone checks its options only when it is built
        ranges = look_up(cli.options, "model.backbone.grid_range", None)
        cli.model.make_network([len(ranges) if ranges else 2, *cli.model.hidden, 2])
    return cli.options


def _own_metrics(config: Config) -> dict[str, dict[str, Any]]:
    """The config's `metrics` by name, each with the way in which it is better."""
    specs = [{"class_path": spec} if isinstance(spec, str) else spec for spec in config["metrics"]]
    metrics = [build_metric(spec, outputs=2) for spec in specs]
    TableMetrics(2, metrics)  # which checks their names
    return {
        metric_name(metric): spec | {"higher_is_better": metric.higher_is_better}
        for metric, spec in zip(metrics, specs)
    }


@lru_cache(maxsize=10_000)
def _section_with(name: str, section: str, options: str) -> str:
    """A config's section as the parser completes it under more options, all as JSON. Data sets share most of these."""
    overrides = ({key: value} for key, value in json.loads(options).items())
    return json.dumps(_parsed({"data": TableModule} | {name: json.loads(section)}, *overrides)[name])


def _checked(config: Config, options: Settings) -> Config:
    """The config with these options as overrides."""
    config = dict(config)
    for name in dict.fromkeys(key.partition(".")[0] for key in options):
        own = {key: value for key, value in options.items() if key.partition(".")[0] == name}
        config[name] = json.loads(_section_with(name, json.dumps(config.get(name)), json.dumps(own, default=str)))
    return config


def _has(config: Config, key: str) -> bool:
    return look_up(config, key, ...) is not ...


def _typed_default(config: Config, key: str) -> Any:
    """A float option's default may be written as a whole number. The parser converts only a value that it is given."""
    value = look_up(config, key, None)
    return look_up(_checked(config, {key: value}), key) if type(value) is int else value


def _applies(key: str, config: Config) -> bool:
    """A space that serves several models may hold options of networks and of baselines."""
    if key.startswith("baseline."):
        return _has(config, ".".join(key.split(".")[:2]))
    return not config["baseline"] or key.startswith("data.")


class _Planner:
    """Plans one data set. Parsing and loading are slow, so whatever points share is worked out once."""

    def __init__(self, sweep: Sweep, dataset: str) -> None:
        self.sweep = sweep
        self.dataset = dataset
        self.loaded: dict[str, TableModule | UserError] = {}
        self.fingerprint = cache(lambda modules: code.fingerprint(modules, on_disk=True))
        self.own_metrics: dict[str, dict[str, Any]] = {}
        self.bases = {model: self._base(model) for model in sweep.models}
        self.grids = {model: self._grid(model) for model in sweep.models}

    def _base(self, model: str) -> Config:
        config = _parsed(*self.sweep.configs_of(self.dataset, model))
        self.own_metrics[model] = _own_metrics(config)
        if self.sweep.metric not in (None, *SCORES, *self.own_metrics[model]):
            known = ", ".join([*SCORES, *self.own_metrics[model]])
            raise UserError(f"{model} has no metric {self.sweep.metric!r}. It has: {known}.")
        if self.own_metrics[model].get(str(self.sweep.metric), {}).get("higher_is_better", True) is None:
            raise UserError(f"{self.sweep.metric} cannot judge a sweep, since it does not set `higher_is_better`.")
        # A baseline that chooses among candidates of its own does so by the study's metric.
        if _has(config, "baseline.metric") and "baseline.metric" not in self.sweep.models[model].set:
            config = applied(config, {"baseline.metric": self.sweep.metric})
        return config

    def _grid(self, model: str) -> dict[str, list[Any]]:
        grid = self.sweep.grid_of(self.dataset, model)
        return {keys: [self._check(model, keys, value) for value in values] for keys, values in grid.items()}

    def _check(self, model: str, keys: str, value: Any) -> Any:
        """A grid value as the parser completes it, when it overrides the model's config."""
        names = dotted_keys(keys)
        return look_up(_checked(self.bases[model], dict.fromkeys(names, value)), names[0])

    def _data(self, config: Config) -> TableModule | UserError:
        """The DataModule of the table's first split, or else why it cannot be loaded."""
        memo = tables.source_of(config["data"])
        if memo not in self.loaded:
            tables.build(config["data"])  # a bad option stops the sweep, but a missing file does not
            try:
                self.loaded[memo] = tables.load(config["data"])
            except UserError as error:
                self.loaded[memo] = error
        return self.loaded[memo]

    def _widths(self, model: str, config: Config) -> list[int]:
        """Empty where the config's own `hidden` stands."""
        section = self.sweep.models[model]
        if config["baseline"] or not config["model"].get("hidden"):
            return []
        if not section.match or isinstance(data := self._data(config), UserError):
            return self.sweep.widths_of(self.dataset, model)
        preprocessing = tables.prepared(config, data.table.fingerprint, code="").preprocessing()
        goals: list[int] = []
        for variant in _combinations(_of_model(self.grids[section.match_to])):
            reference = applied(self.bases[section.match_to], variant)
            size = sizes.size_by_width(reference, section.match, preprocessing)
            goals += map(size, self._widths(section.match_to, reference) or [0])
        size = sizes.size_by_width(config, section.match, preprocessing)
        return sorted({sizes.closest_width(size, goal) for goal in goals})

    def _on_grid(self, model: str) -> list[_Candidate]:
        """One for each width and each point of the grid, on the first split."""
        grid = self.grids[model]
        first_split = {keys: values[0] for keys, values in grid.items() if is_repeat(keys)}
        candidates = []
        for settings in _combinations({keys: values for keys, values in grid.items() if not is_repeat(keys)}):
            config = applied(self.bases[model], first_split | settings)
            for width in self._widths(model, config) or [0]:
                shape = {"model.hidden": [width] * len(config["model"]["hidden"])} if width else {}
                candidates.append(_Candidate(applied(config, shape), settings, describe(settings, width)))
        return candidates

    def _space(self, model: str) -> trials.Space:
        """Without the keys that a wider section has for other models."""
        space = {}
        own = [dotted_keys(keys)[0] for keys in self.sweep.models[model].space or ()]
        for keys, values in self.sweep.space_of(self.dataset, model).items():
            key = dotted_keys(keys)[0]
            if key == trials.PORTFOLIO:
                fixed = self.sweep.models[model].fixed_keys
                space[key] = [{name: value for name, value in trial.items() if name not in fixed} for trial in values]
            elif _applies(key, self.bases[model]):
                space[keys] = values
            elif key in own or not any(_applies(key, base) for base in self.bases.values()):
                raise UserError(f"the space's key {key!r} is not an option of {model}.")
        return space

    def _trials(self, model: str, default: Config) -> list[_Candidate]:
        """Empty for a model that is not tuned."""
        count = self.sweep.trials_of(self.dataset)
        if count == 1 or not (space := self._space(model)):
            return []
        if repeats := list(filter(is_repeat, space)):
            raise UserError(f"{repeats[0]} cannot be tuned. Put it in the grid.")
        hidden = default["model"].get("hidden") or []
        shape = {"width": max(hidden, default=10), "depth": len(hidden)}
        defaults = {keys: _typed_default(default, dotted_keys(keys)[0]) for keys in space} | shape
        candidates = []
        for trial, settings in enumerate(trials.draw(space, count, self.sweep.trial_seed, defaults)):
            options = {key: value for keys, value in settings.items() for key in dotted_keys(keys)}
            if options.keys() & shape.keys():
                options["model.hidden"] = [options.pop("width", shape["width"])] * options.pop("depth", shape["depth"])
            candidates.append(_Candidate(_checked(default, options), settings, f"trial{trial}", trial))
        return candidates

    def _candidates(self, model: str) -> list[_Candidate]:
        on_grid = self._on_grid(model)
        tried = self._trials(model, default=on_grid[0].config)
        if tried and len(on_grid) > 1:
            raise UserError(f"{model} has trials, so more widths or a grid would add to its budget. Use its `space`.")
        candidates = tried or on_grid
        can_validate = all(look_up(candidate.config, "data.val_fraction") for candidate in candidates)
        if len(candidates) > 1 and self.sweep.choose_on == "val" and not can_validate:
            raise UserError(f"choosing among {model}'s candidates needs validation rows, but val_fraction is 0.")
        return candidates

    def points(self, model: str) -> list[Point]:
        repeats = _combinations({keys: values for keys, values in self.grids[model].items() if is_repeat(keys)})
        candidates = [(own, self.fingerprint(code.named_modules(own.config))) for own in self._candidates(model)]
        points = [self._point(model, repeat, *candidate) for repeat, candidate in product(repeats, candidates)]
        return list({(point.digest, point.trial): point for point in points}.values())

    def _point(self, model: str, repeat: Settings, candidate: _Candidate, code_hash: str) -> Point:
        config = applied(candidate.config, repeat)
        variant = json.dumps(candidate.varied) if candidate.varied else ""
        point = Point("", self.dataset, model, variant, config, trial=candidate.trial)
        point.code = code_hash
        point.metrics = self.own_metrics[model]
        if isinstance(data := self._data(config), UserError):
            point.error = str(data)
        else:
            point.table = data.table.fingerprint
            point.rows = len(data.table.target)
        identity = json.dumps([config, point.table, point.code], sort_keys=True)
        digest = hashlib.sha256(identity.encode()).hexdigest()[:10]
        name = "-".join(_slug(part) for part in (model, candidate.name, describe(repeat), digest) if part)
        point.folder = f"runs/{_slug(self.dataset)}/{name}"
        return point


def plan_dataset(sweep: Sweep, dataset: str) -> list[Point]:
    with torch.random.fork_rng(devices=[]):
        planner = _Planner(sweep, dataset)
        models = [name for name, model in sweep.models.items() if dataset not in model.skip]
        return [point for model in models for point in planner.points(model)]
