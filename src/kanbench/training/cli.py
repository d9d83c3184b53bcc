"""LightningCLI, set up for kanbench. The command line and every sweep point run through it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path
from typing import Any, ClassVar

import torch
import yaml
from jsonargparse import ArgumentError
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import ProgressBar, TQDMProgressBar
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from lightning.pytorch.loggers import TensorBoardLogger
from lightning.pytorch.utilities.exceptions import MisconfigurationException
from threadpoolctl import threadpool_limits

import kanbench.data.datasets  # noqa: F401  (lets `--data DryBean` find the class)
from kanbench import UserError
from kanbench.data.base import TableModule
from kanbench.paths import write_text
from kanbench.reporting.results import format_scores, write_result
from kanbench.training import finish
from kanbench.training.baselines import Baseline
from kanbench.training.callbacks import EpochTimer, FlopCounter
from kanbench.training.module import TabularModule
from kanbench.training.quiet import quiet
from kanbench.training.saved import read_checkpoint
from kanbench.training.threads import using_threads

TRAINER_DEFAULTS = {
    "max_epochs": 10,
    "accelerator": "cpu",  # networks this small are bound by overhead, and the fast kernels are the CPU's
    "devices": 1,
    "default_root_dir": "lightning_logs",
    "num_sanity_val_steps": 0,
    "enable_model_summary": False,
}
MODEL_DEFAULTS = {
    "backbone": "kanbench.nn.KAN",
    "optimizer": "kanbench.training.optim.AdamW",
    "lr_scheduler": "kanbench.training.optim.ExponentialDecay",
}


@contextmanager
def config_errors() -> Iterator[None]:
    """Report a bad config in a line or two, where jsonargparse lists every type that it tried."""
    try:
        yield
    except UserError:
        raise
    except (ArgumentError, MisconfigurationException, ValueError, TypeError, yaml.YAMLError) as error:
        noise = r"(Does not validate|Subtypes:|Errors:|Given value type|Expected a <class 'NoneType'>)"
        lines = (line.strip(" -") for line in str(error).splitlines())
        kept = dict.fromkeys(line for line in lines if line and not re.match(noise, line))
        raise UserError(" ".join(kept)[:500]) from error


class KanbenchCLI(LightningCLI):
    """Parses and instantiates on construction. `execute` then runs the subcommand."""

    subcommand: str
    _parsers: ClassVar[dict[str, Any]] = {}  # building a parser takes longer than a small run

    def __init__(self, command: str, args: list[str] | dict[str, Any]) -> None:
        self.subcommand = command
        self.result: dict[str, Any] = {}
        with quiet(), config_errors():
            super().__init__(
                TabularModule,
                TableModule,
                subclass_mode_data=True,
                args=[command, *args] if isinstance(args, list) else {"subcommand": command, command: deepcopy(args)},
                seed_everything_default=0,
                trainer_defaults=TRAINER_DEFAULTS,
                parser_kwargs={"prog": "kanbench", "exit_on_error": False, command: {"exit_on_error": False}},
                save_config_callback=None,
                auto_configure_optimizers=False,
                load_from_checkpoint_support=False,
            )

    def subcommands(self) -> dict[str, set[str]]:  # type: ignore[override]
        return {self.subcommand: LightningCLI.subcommands()[self.subcommand] | {"weights_only", "verbose"}}

    def setup_parser(self, *args: Any, **kwargs: Any) -> None:
        if self.subcommand not in self._parsers:
            super().setup_parser(*args, **kwargs)
            self._parsers[self.subcommand] = self.parser, self._subcommand_parsers
        self.parser, self._subcommand_parsers = self._parsers[self.subcommand]

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument("--threads", type=int, default=1, help="CPU threads. Small models gain nothing from more.")
        parser.add_argument(
            "--baseline", type=Baseline | None, help="A scikit-learn model to fit in place of a network."
        )
        parser.set_defaults({f"model.{key}": {"class_path": path} for key, path in MODEL_DEFAULTS.items()})

    def _parse_ckpt_path(self) -> None:
        """Only check the file: LightningCLI would let it override the config, and import what it names."""
        path = self._get(self.config, "ckpt_path")
        if path is not None:
            read_checkpoint(Path(path))
        elif self.subcommand != "fit":
            raise UserError(
                f"{self.subcommand} needs --ckpt_path RUN/checkpoints/final.ckpt and --config RUN/config.yaml."
            )
        if self._get(self.config, "threads") < 1:
            raise UserError("threads must be at least 1.")

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        options = self._get(self.config_init, "trainer")
        given = options.callbacks or []
        callbacks: list[Callback] = given if isinstance(given, list) else [given]
        present = tuple(type(callback) for callback in callbacks)
        callbacks += [kind() for kind in (EpochTimer, FlopCounter) if kind not in present]
        if options.enable_progress_bar is not False and not any(issubclass(kind, ProgressBar) for kind in present):
            callbacks.append(TQDMProgressBar(refresh_rate=50))
        if options.logger in (None, True):
            kwargs["logger"] = TensorBoardLogger(options.default_root_dir, name="", default_hp_metric=False)
        return super().instantiate_trainer(callbacks=callbacks, **kwargs)

    def _run_subcommand(self, subcommand: str) -> None:
        """Left to `execute`, so that an error in training is not taken for one in the config."""

    def dump(self) -> str:
        """The complete config."""
        with quiet():
            return self._parser(self.subcommand).dump(
                self.config[self.subcommand], skip_none=False, skip_validation=True
            )

    def as_dict(self) -> dict[str, Any]:
        return yaml.load(self.dump(), _YAML_LOADER)

    def execute(self) -> None:
        try:
            with quiet(), using_threads(self._get(self.config, "threads")):
                self._fit() if self.subcommand == "fit" else self._evaluate()
        except MisconfigurationException as error:
            raise UserError(str(error)) from error

    def _evaluate(self) -> None:
        if self.subcommand == "validate" and not len(self.datamodule.prepared.split.val):
            raise UserError("this config holds no rows out for validation.")
        evaluate = getattr(self.trainer, self.subcommand)
        path = self._get(self.config, "ckpt_path")
        evaluate(self.model, datamodule=self.datamodule, ckpt_path=path, verbose=False, weights_only=True)
        self.result = {f"{part}_{k}": v for part, scores in self.model.scores.items() for k, v in scores.items()}

    def _fit(self) -> None:
        trainer, module, data = self.trainer, self.model, self.datamodule
        baseline, seed = self._get(self.config_init, "baseline"), self._get(self.config, "seed_everything")
        data.prepared  # noqa: B018  (bad data should fail before a folder is made)
        if self._get(self.config, "trainer.fast_dev_run"):  # a smoke test, which leaves no files
            trainer.fit(module, datamodule=data)
            return
        saver = _SaveConfig(self.dump())
        if baseline:
            saver.setup(trainer, module, "fit")
            with threadpool_limits(torch.get_num_threads()):
                fields, scores = baseline.run(data, seed or 0)
            fields["model"] = module.name or baseline.name
        else:
            trainer.callbacks.append(saver)  # type: ignore[attr-defined]
            trainer.fit(module, datamodule=data, ckpt_path=self._get(self.config, "ckpt_path"), weights_only=True)
            fields, scores = finish.finish_network(trainer, module, saver.folder), module.scores
        self.folder = saver.folder
        self.result = finish.make_result(data, seed, fields, scores)
        if trainer.is_global_zero:
            if not baseline:
                settings = yaml.load(saver.text, _YAML_LOADER)
                settings["trainer"] = {"max_epochs": trainer.max_epochs}
                finish.log_summary(trainer, module, settings, self.result)
            write_result(self.folder, self.result)

    def summary(self) -> str:
        if not self.result:
            return "The run finished. Nothing was scored or saved."
        if self.subcommand != "fit":
            return format_scores(self.result)
        size = f", {self.result['parameters']:,} parameters" if self.result["parameters"] else ""
        title = f"{self.result['model']} on {self.result['dataset']}{size}"
        return f"{title}\n{format_scores(self.result)}\nSaved in {self.folder}"


_YAML_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class _SaveConfig(Callback):
    """Claims the run's folder and writes config.yaml there, once DDP has started its processes."""

    folder: Path

    def __init__(self, text: str) -> None:
        self.text = text

    def setup(self, trainer: Trainer, pl_module: Any, stage: str) -> None:
        if stage != "fit":
            return
        self.folder = Path(trainer.log_dir or trainer.default_root_dir)
        if trainer.is_global_zero:
            path = self.folder / "config.yaml"
            if path.exists() and not trainer.ckpt_path:
                raise UserError(f"{self.folder} already holds a run. Choose another --trainer.default_root_dir.")
            write_text(path, self.text)
