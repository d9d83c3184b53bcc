"""The sections of a sweep, and the configs that they give each point."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from kanbench.study.settings import dotted_keys
from kanbench.study.trials import Space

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

    @property
    def fixed_keys(self) -> list[str]:
        """Those that its `set` or `grid` decides."""
        return [key for keys in (*self.set, *self.grid) for key in dotted_keys(keys)]


@dataclass
class DatasetSection(Section):
    optional: bool = False  # runs only when --datasets names it
    trials: int | None = None
    folder: str | None = None  # of tables with an index, each of which is then a data set
    subgroups: list[str] = field(default_factory=list)  # that it belongs to, each of which the report pools


@dataclass
class ModelSection(Section):
    width_factor: int = 1
    match: Literal["parameters", "flops"] | None = None
    match_to: str = "kan"
    skip: list[str] = field(default_factory=list)  # data sets on which it is not run
    default_space: Space = field(default_factory=dict, metadata={"in_file": False})


@dataclass
class Sweep(Section):
    title: str = "KAN or MLP?"
    metric: str | None = None
    reference: str | None = None
    trials: int | None = None
    trial_seed: int = 0
    choose_on: Literal["val", "test"] = "val"
    printed: str | None = None  # a CSV of published figures to show beside ours
    published: str | None = None  # a CSV of other methods' errors on the first split, to rank ours among
    published_anchor: str | None = None  # the one of them whose Elo is 1,000
    published_counterparts: dict[str, str] = field(default_factory=dict)  # ours, and its name there
    notes: list[str] = field(default_factory=list)
    datasets: dict[str, DatasetSection] = field(default_factory=dict)
    models: dict[str, ModelSection] = field(default_factory=dict)
    source: Path | None = field(default=None, metadata={"in_file": False})
    job: str = field(default="a sweep", metadata={"in_file": False})  # see kanbench.outputs

    def configs_of(self, dataset: str, model: str) -> list[Any]:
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
            remaining = {keys: [key for key in dotted_keys(keys) if key not in section.fixed_keys] for keys in grid}
            grid = {", ".join(remaining[keys]): values for keys, values in grid.items() if remaining[keys]}
            grid |= section.grid
        return grid

    def trials_of(self, dataset: str) -> int:
        return self.datasets[dataset].trials or self.trials or 1

    def space_of(self, dataset: str, model: str) -> Space:
        """The shipped space of the model's name, unless it has its own, and the keys that wider sections add."""
        of_model = self.models[model]
        if of_model.space == {}:
            return {}
        wider = of_model.default_space | _by_plain_keys(self.space) | _by_plain_keys(self.datasets[dataset].space)
        kept = {keys: values for keys, values in wider.items() if keys not in of_model.fixed_keys}
        return kept | _by_plain_keys(of_model.space)

    def widths_of(self, dataset: str, model: str) -> list[int]:
        section = self.models[model]
        return [
            width * section.width_factor for width in section.widths or self.datasets[dataset].widths or self.widths
        ]


def _by_plain_keys(space: Any) -> Space:
    return {", ".join(dotted_keys(keys)): values for keys, values in (space or {}).items()}
