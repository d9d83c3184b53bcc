"""Turns layers of options into a complete config, and a config into objects. jsonargparse does the checking."""

import importlib
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
import yaml
from jsonargparse import ArgumentError, Namespace, set_dumper
from jsonargparse.typing import register_type
from lightning.pytorch import Trainer
from lightning.pytorch.cli import LightningArgumentParser
from lightning.pytorch.utilities.exceptions import MisconfigurationException

import kanbench.data.benchmarks
import kanbench.data.datasets  # noqa: F401  (lets `--data DryBean` find the class)
from kanbench import UserError, kernels_switched_on
from kanbench.data.base import TableModule
from kanbench.reporting.metrics import Metric
from kanbench.training.baselines import Baseline
from kanbench.training.layers import ApplyOptions, Layer, Options, from_command_line, from_layers, load_yaml
from kanbench.training.module import TabularModule
from kanbench.training.quiet import quiet
from kanbench.yaml_text import dump_yaml

Config = dict[str, Any]

SECTIONS = ("trainer", "model", "data")
TRAINER_DEFAULTS = {
    "max_epochs": 10,
    "accelerator": "cpu",  # networks this small are bound by overhead, and the fast kernels are the CPU's
    "devices": 1,
    "default_root_dir": "lightning_logs",
    "num_sanity_val_steps": 0,
    "enable_model_summary": False,
    "enable_autolog_hparams": False,  # a run logs them at its end, with its scores
}

set_dumper("yaml", dump_yaml)  # under that name, since the options of a nested class pass through it too
# For options such as SWA's device, and a loss's class weights.
register_type(torch.device, deserializer_exceptions=(RuntimeError, TypeError))
register_type(
    torch.Tensor,
    serializer=lambda tensor: tensor.tolist(),
    deserializer=lambda values: torch.tensor(load_yaml(values) if isinstance(values, str) else values).float(),
)


@contextmanager
def config_errors() -> Iterator[None]:
    """Report a bad config in a line or two, where jsonargparse lists every type that it tried."""
    try:
        with quiet():
            yield
    except UserError:
        raise
    except (ArgumentError, MisconfigurationException, ValueError, TypeError, yaml.YAMLError) as error:
        noise = r"(Does not validate|Subtypes:|Errors:|Given value type|Expected a <class 'NoneType'>)"
        lines = (line.strip(" -") for line in str(error).splitlines())
        kept = dict.fromkeys(line for line in lines if line and not re.match(noise, line))
        message = " ".join(kept)[:500]
        if "subclass of Baseline" in message:
            message += " To use a scikit-learn estimator, name it in a kanbench.training.rivals.Estimator."
        raise UserError(message) from error


def _module_class(path: str | None) -> Any:
    if path is None:
        return TabularModule
    module, _, name = path.rpartition(".")
    try:
        kind = getattr(importlib.import_module(module or TabularModule.__module__), name)
    except (ImportError, AttributeError) as error:
        raise UserError(f"cannot import the model's class {path}: {error}") from error
    if not (isinstance(kind, type) and issubclass(kind, TabularModule)):
        raise UserError(f"{path} is not a subclass of TabularModule. Name a network with model.backbone.")
    return kind


def _add_trainer(parser: LightningArgumentParser) -> None:
    parser.add_lightning_class_args(Trainer, "trainer")
    parser.set_defaults({f"trainer.{key}": value for key, value in TRAINER_DEFAULTS.items()})


def _add_model(parser: LightningArgumentParser, module_class: type[TabularModule]) -> None:
    parser.add_argument("--model.class_path", type=str | None, help="A subclass of TabularModule to train with.")
    parser.add_lightning_class_args(module_class, "model")
    for key, default in parser.get_defaults().model.items():
        if isinstance(default, type):  # as a path, so that the class's own options can be set
            parser.set_defaults({f"model.{key}": {"class_path": f"{default.__module__}.{default.__name__}"}})


@cache
def _parser(module_class: type[TabularModule], sections: tuple[str, ...]) -> LightningArgumentParser:
    parser = LightningArgumentParser(prog="kanbench fit|validate|test", description="", exit_on_error=False)
    add = parser.add_argument
    add("-c", "--config", action=ApplyOptions, help="A YAML file, or a shipped config's name. Later ones override.")
    add("--seed_everything", type=bool | int, default=0, help="Seeds Python, NumPy and torch.")
    if "trainer" in sections:
        _add_trainer(parser)
    if "model" in sections:
        _add_model(parser, module_class)
    if "data" in sections:
        parser.add_lightning_class_args(TableModule, "data", subclass_mode=True)
    add("--baseline", type=Baseline | None, help="A scikit-learn model to fit in place of a network.")
    add("--metrics", type=list[Metric], default=[], help="Metrics of your own, to report beside the usual ones.")
    add("--threads", type=int, default=1, help="CPU threads. Small models gain nothing from more.")
    add("--kernels", type=bool, default=True, help="false keeps every model to plain torch.")
    add("--ckpt_path", type=str | None, help="A checkpoint to resume from, or to score.")
    return parser


@dataclass
class Parsed:
    """A checked config: as plain values with every default filled in, and ready to be built."""

    config: Config
    text: str  # the same, as YAML
    parser: LightningArgumentParser
    namespace: Namespace

    def build(self) -> Namespace:
        """Fresh objects, under the config's keys. `trainer` is the Trainer's arguments."""
        namespace = self.namespace.clone()
        namespace.pop("model.class_path")
        with config_errors():
            return self.parser.instantiate(namespace)


def _parse(items: Iterable[Options | str], sections: tuple[str, ...] = SECTIONS) -> Parsed:
    with config_errors():
        items = list(items)
        named = [item.module_path for item in items if isinstance(item, Options) and item.module_path]
        parser = _parser(_module_class(named[-1] if named else None), sections)
        if len(items) == 1 and isinstance(items[0], Options) and items[0].folder is None:
            namespace = parser.parse_object(items[0].values)  # twice as quick, which a sweep's small runs feel
        else:
            namespace = parser.parse_args([item if isinstance(item, str) else item.as_argument() for item in items])
        namespace.kernels = namespace.kernels and kernels_switched_on()
        if namespace.seed_everything is True:  # as Lightning takes it
            namespace.seed_everything = int(os.environ.get("PL_GLOBAL_SEED", 0))
        if namespace.threads < 1:
            raise UserError("threads must be at least 1.")
        text = parser.dump(namespace, skip_unset=False, skip_validation=True)
    # jsonargparse takes the text of a `Callable | str` option for a callable that it cannot name.
    text = re.sub(r"Unable to serialize instance (\w+)$", r"\1", text, flags=re.MULTILINE)
    return Parsed(load_yaml(text), text, parser, namespace)


def parse(*layers: Layer | Parsed) -> Parsed:
    """Later layers override earlier ones."""
    if len(layers) == 1 and isinstance(layers[0], Parsed):
        return layers[0]
    return _parse(from_layers([layer.config if isinstance(layer, Parsed) else layer for layer in layers]))


def parse_section(name: str, *layers: Layer) -> Parsed:
    """Layers that hold only this top-level key. Leaving out the other sections saves most of the time."""
    return _parse(from_layers(layers), (name,))


def parse_command_line(args: Sequence[str]) -> Parsed:
    return _parse(from_command_line(args))
