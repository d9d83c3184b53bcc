"""Runs from Python. They go through `KanbenchCLI`, as the command line does, and so do sweeps and the estimators."""

import copy
import json
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import torch
from jsonargparse import Namespace
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.cli import LightningArgumentParser

from kanbench.data.base import TableModule
from kanbench.scores import Scores
from kanbench.training.cli import KanbenchCLI
from kanbench.training.config import config_errors
from kanbench.training.config_files import Config, ConfigFile, as_plain
from kanbench.training.quiet import quiet
from kanbench.training.trainers import one_process

ConfigSource = str | Path | Mapping[str, Any]  # a config file, a shipped config's name, or options

one_at_a_time = threading.RLock()  # torch's generator and the parsers are shared, so threads take turns


def fit(*configs: ConfigSource, data: TableModule | None = None) -> Path | None:
    """Train and score one model, and return its new folder, which `load_run` opens.

    Args:
        configs: Config files, names of shipped configs, or mappings of options. Later ones override earlier ones.
        data: The config's DataModule, if it is already built, so that several runs can load their table once.

    Returns:
        None for a `fast_dev_run`, which leaves no files, and in all of DDP's processes but the first.
    """
    return ScriptedCLI(*configs).run_fit(data)


def evaluate(part: str, *configs: ConfigSource) -> Scores:
    """The scores of the config's `ckpt_path` on its `val` or `test` rows."""
    cli = ScriptedCLI(*configs)
    cli.writes_files = False
    cli.make_trainer(**one_process(cli.options["trainer"]))
    cli.score_checkpoint(cli.model, cli.datamodule, part)
    return cli.scores


def parse(*configs: ConfigSource) -> Config:
    """The complete config, checked."""
    return ScriptedCLI(*configs).options


def as_arguments(configs: Sequence[ConfigSource]) -> list[str]:
    """In a mapping, a key with a dot is an option as on the command line, and the others are as in a file."""
    args = []
    for source in configs:
        if not isinstance(source, Mapping):
            args += ["--config", str(source)]
            continue
        if sections := {key: value for key, value in source.items() if "." not in key}:
            args += ["--config", ConfigFile.of(sections)]
        for key, value in source.items():
            if "." in key:
                value = json.loads(json.dumps(value, default=as_plain))
                args.append(f"--{key}={value if isinstance(value, str) else json.dumps(value)}")
    return args


class ScriptedCLI(KanbenchCLI):
    """Builds `model` and `datamodule` from configs. It keeps its parser, prints nothing, and delays the Trainer."""

    _parsers: ClassVar[dict[Any, LightningArgumentParser]] = {}

    def __init__(self, *configs: ConfigSource) -> None:
        with one_at_a_time:
            super().__init__(args=as_arguments(configs), run=False)

    def setup_parser(self, *args: Any) -> None:  # type: ignore[override]
        key = self.model_class, self.offers_baseline
        if key not in self._parsers:
            super().setup_parser(*args)
            self._parsers[key] = self.parser
        self.parser = self._parsers[key]

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        return None  # type: ignore[return-value]

    def make_trainer(self, **options: Any) -> None:
        with quiet(), config_errors():
            self.trainer = super().instantiate_trainer(**options)

    def run_fit(self, data: TableModule | None = None, comment: str = "", **trainer_options: Any) -> Path | None:
        self.make_trainer(**trainer_options)
        if self.writer:
            self.writer.comment = comment
        self.fit(self.model, data or self.datamodule)
        return self.writer.folder if self.writer and self.trainer.is_global_zero else None

    def show(self, text: str) -> None:
        pass


class PlannedCLI(ScriptedCLI):
    """For a config that `parse` has completed. Checking it again would take a sixth of a small run in a sweep."""

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        self.options = args[-1].values
        self.config = Namespace(**copy.deepcopy(self.options))
        for section in ("trainer", "model"):
            self.config[section] = Namespace(**self.config[section])

    def complete_config(self) -> Config:
        return self.options


class InMemoryCLI(ScriptedCLI):
    """Trains without writing or measuring anything, and leaves the global generators and threads as they are."""

    writes_files = False

    def __init__(self, *configs: ConfigSource) -> None:
        silent = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar"), False)
        settings = {"seed_everything": False, "threads": torch.get_num_threads(), "ckpt_path": None}
        super().__init__({"data": TableModule}, *configs, settings | {"trainer": silent})

    def default_callbacks(self, options: dict[str, Any], given: list[Callback]) -> list[Callback]:
        return []

    def train(self, seed: int, **trainer_options: Any) -> None:
        with one_at_a_time, torch.random.fork_rng(devices=[]), torch.enable_grad():
            torch.default_generator.manual_seed(seed)
            self.make_trainer(**trainer_options)
            self.fit(self.model, self.datamodule)
