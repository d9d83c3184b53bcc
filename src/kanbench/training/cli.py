"""The LightningCLI behind `fit`, `validate` and `test`. Subclass it as you would Lightning's."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import Checkpoint, ProgressBar, TQDMProgressBar
from lightning.pytorch.cli import ArgsType, LightningArgumentParser, LightningCLI
from lightning.pytorch.loggers.logger import DummyLogger

from kanbench import UserError, class_path, fixes, kernels_switched_on
from kanbench.data.base import TableModule
from kanbench.nn import fast
from kanbench.scores import format_scores
from kanbench.training import checkpoints, config, trainers
from kanbench.training.callbacks import EpochTimer, FlopCounter
from kanbench.training.config_files import OWN_OPTIONS, Config, ConfigFile
from kanbench.training.metrics import build_metric
from kanbench.training.module import TabularModule
from kanbench.training.quiet import quiet
from kanbench.training.threads import using_threads
from kanbench.training.writer import RunWriter

TRAINER_DEFAULTS = {
    "max_epochs": 10,
    "accelerator": "cpu",  # networks this small are bound by overhead, and the fast kernels are the CPU's
    "devices": 1,
    "default_root_dir": "lightning_logs",
    "num_sanity_val_steps": 0,
    "enable_model_summary": False,
    "enable_autolog_hparams": False,  # `RunWriter` logs them at the end, with the scores
}
LEGACY_SPLIT = "kanbench: this config splits rows as an earlier release did. --data.legacy_split false mends that."


@fixes.ignoring_stored_hyper_parameters
class KanbenchCLI(LightningCLI):
    """Builds a `TabularModule`, a `TableModule` and a Trainer from the arguments, and runs the subcommand.

    Takes LightningCLI's arguments. `options` is the complete config, as plain values.
    """

    model: TabularModule
    datamodule: TableModule
    writer: RunWriter | None
    writes_files = True

    def __init__(
        self,
        model_class: type[TabularModule] = TabularModule,
        datamodule_class: type[TableModule] = TableModule,
        args: ArgsType = None,
        trainer_defaults: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        with config.config_errors():
            args = self.read_files(sys.argv[1:] if args is None else args, kwargs.get("run", True))
            named = config.named_in(args)
            model_class = config.module_class(named["model"]) if "model" in named else model_class
            config.import_data_classes(str(named.get("data", "")))
        self.offers_baseline = "baseline" in named or any(arg.startswith(("--baseline", "--help")) for arg in args)
        defaults: dict[str, Any] = {
            "subclass_mode_data": datamodule_class is TableModule,
            "seed_everything_default": 0,
            "save_config_callback": None,  # `RunWriter` saves it
            "auto_configure_optimizers": False,  # the module does so
            "load_from_checkpoint_support": False,  # which would import whatever a checkpoint names
        }
        trainer_defaults = TRAINER_DEFAULTS | (trainer_defaults or {})
        with quiet():
            super().__init__(
                model_class, datamodule_class, args=args, trainer_defaults=trainer_defaults, **defaults | kwargs
            )

    # Parsing

    @staticmethod
    def subcommands() -> dict[str, set[str]]:
        """With the arguments of the Trainer's methods that are not options. `kanbench predict` is for users' files."""
        loaders = {"train_dataloaders", "val_dataloaders", "dataloaders"}
        skipped = {"model", "datamodule", "ckpt_path", "weights_only", "verbose", *loaders}
        return {"fit": skipped, "validate": skipped, "test": skipped}

    def read_files(self, args: Any, has_subcommand: bool) -> list[str]:
        if isinstance(args, (list, tuple)):
            return list(config.with_files_read([arg if isinstance(arg, str) else str(arg) for arg in args]))
        values = args if isinstance(args, dict) else args.as_dict()
        if not has_subcommand:
            return ["--config", ConfigFile.of(values)]
        subcommand = values.get("subcommand") or next(iter(values))
        return [subcommand, "--config", ConfigFile.of(values[subcommand])]

    def init_parser(self, **kwargs: Any) -> LightningArgumentParser:
        kwargs.setdefault("exit_on_error", False)
        parser = self.parser_class(**kwargs)
        meaning = "A YAML file, or a shipped config's name. Later ones override."
        parser.add_argument("-c", "--config", action=config.ApplyConfig, help=meaning)
        return parser

    def add_core_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument("--model.class_path", type=str | None, help="A subclass of TabularModule to train with.")
        super().add_core_arguments_to_parser(parser)
        for key, default in parser.get_defaults().model.items():
            if isinstance(default, type):  # as a path, so that the class's own options can be set
                parser.set_defaults({f"model.{key}": {"class_path": class_path(default)}})

        def add(name: str, kind: Any, meaning: str) -> None:
            parser.add_argument(f"--{name}", type=kind, default=OWN_OPTIONS[name], help=meaning)

        baseline = config.import_class("kanbench.training.baselines.Baseline") if self.offers_baseline else str
        add("baseline", baseline | None, "A scikit-learn model to fit in place of a network.")
        add("metrics", list[dict | str], "More torchmetrics to report, each a class's path or a class_path mapping.")
        add("threads", int, "CPU threads. Small models gain nothing from more.")
        add("kernels", bool, "false keeps every model to plain torch.")
        add("ckpt_path", str | None, "A checkpoint to resume from, or to score.")

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        with config.config_errors():
            self.config = parser.parse_args(args)

    def section_of(self, values: Any) -> Any:
        return values[self.subcommand] if self.subcommand else values

    def complete_config(self) -> Config:
        options = self.section_of(config.as_plain_config(self.parser, self.config))
        if options["threads"] < 1:
            raise UserError("threads must be at least 1.")
        options["kernels"] = options["kernels"] and kernels_switched_on()
        # A subclass of this CLI may fix the classes, which a stored run must still name.
        path = None if self.model_class is TabularModule else class_path(self.model_class)  # type: ignore[arg-type]
        options["model"] = {"class_path": path} | options["model"]
        if not self.subclass_mode_data:
            options["data"] = {"class_path": class_path(self.datamodule_class), "init_args": options["data"]}  # type: ignore[arg-type]
        return options

    # Building

    def instantiate_classes(self) -> None:
        self.section_of(self.config).pop("model.class_path")
        with config.config_errors():
            self.options = self.complete_config()
            self.config_init = self.parser.instantiate(self.config)
            self.datamodule = self.section_of(self.config_init).data
            self.model = self.instantiate_model()
            self.trainer = self.instantiate_trainer()

    def instantiate_model(self) -> TabularModule:
        model = self.section_of(self.config_init).model
        if baseline := self.section_of(self.config_init).baseline:
            from kanbench.training.baselines.module import BaselineModule

            model = BaselineModule.around(baseline, model.name, self.options["seed_everything"] or 0)
        model.config = self.options["model"]
        model.extra_metrics = [partial(build_metric, spec) for spec in self.options["metrics"]]
        return model

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        options = vars(self.section_of(self.config_init).trainer) | kwargs | self.model.trainer_options
        if self.subcommand in ("validate", "test"):
            options |= trainers.one_process(options)
        callbacks = config.as_list(options["callbacks"])
        is_stored = self.writes_files and self.subcommand in (None, "fit") and not options["fast_dev_run"]
        self.writer = RunWriter(options["default_root_dir"] or ".", self.options) if is_stored else None

        options["callbacks"] = callbacks + self.default_callbacks(options, callbacks)
        if any(isinstance(callback, Checkpoint) for callback in callbacks):
            options["enable_checkpointing"] = True
        if options["logger"] in (None, True) and not options["barebones"]:
            options["logger"] = self.writer.tensorboard() if self.writer else DummyLogger()
        return super().instantiate_trainer(**trainers.adapted(options))

    def default_callbacks(self, options: dict[str, Any], given: list[Callback]) -> list[Callback]:
        """Those of every run, unless the config has its own."""
        defaults: dict[type, Any] = {EpochTimer: EpochTimer(), FlopCounter: FlopCounter(), RunWriter: self.writer}
        if options["enable_progress_bar"] is not False and not options["barebones"]:
            defaults[ProgressBar] = TQDMProgressBar(refresh_rate=50)
        given = given + config.as_list(self.trainer_defaults.get("callbacks"))
        return [ours for kind, ours in defaults.items() if ours and not any(isinstance(c, kind) for c in given)]

    # The subcommands

    def fit(self, model: TabularModule, datamodule: TableModule) -> None:
        """Train, and then score the validation and test rows."""
        path = self.options["ckpt_path"]
        with self.running():
            if path:
                datamodule = checkpoints.encoded_for(checkpoints.read_checkpoint(Path(path)), datamodule)
            elif datamodule.legacy_split and self.writer:
                logging.getLogger("kanbench").warning(LEGACY_SPLIT)
            if model.preprocessing is None:
                model.build_for(datamodule.preprocessing())  # bad data should fail before a folder is made
            parts = [part for part in ("val", "test") if self.writer and len(datamodule.prepared.rows(part))]
            if self.writer:
                self.writer.expect(self.trainer, last_stage=["fit", *parts][-1])
            self.trainer.fit(model, datamodule=datamodule, ckpt_path=path, weights_only=True)
            for part in () if self.trainer.received_sigterm else parts:
                trainers.score(self.trainer, model, datamodule, part)
        self.show(self.writer.summary() if self.writer else "The run finished. Nothing was scored or saved.")

    def validate(self, model: TabularModule, datamodule: TableModule) -> None:
        self.score_checkpoint(model, datamodule, "val")

    def test(self, model: TabularModule, datamodule: TableModule) -> None:
        self.score_checkpoint(model, datamodule, "test")

    def score_checkpoint(self, model: TabularModule, datamodule: TableModule, part: str) -> None:
        if not self.options["ckpt_path"]:
            raise UserError("scoring needs --ckpt_path RUN/checkpoints/final.ckpt and --config RUN/config.yaml.")
        checkpoint = checkpoints.read_checkpoint(Path(self.options["ckpt_path"]))
        with self.running():
            datamodule = checkpoints.encoded_for(checkpoint, datamodule)
            if not len(datamodule.prepared.rows(part)):
                raise UserError(f"this config holds no rows out for {'validation' if part == 'val' else 'a test'}.")
            model.build_for(datamodule.preprocessing()).on_load_checkpoint(checkpoint)
            self.scores = trainers.score(self.trainer, model, datamodule, part)
        self.show(format_scores(self.scores))

    @contextmanager
    def running(self) -> Iterator[None]:
        threads, kernels = self.options["threads"], self.options["kernels"]
        with quiet(), using_threads(threads), fast.using_kernels(kernels), trainers.exiting_aloud(self.trainer):
            yield

    def show(self, text: str) -> None:
        if self.trainer.is_global_zero:
            print(text)
