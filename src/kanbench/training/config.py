"""How kanbench's parser differs from LightningCLI's. A first reading can skip it.

- `--config` also takes the name of a shipped config.
- A later config's callbacks join the earlier ones, and another class does not inherit the options of the one before.
- The `model` section is flat, and may name a subclass of `TabularModule`.
- A mistake gets a short message.
"""

import importlib
import re
from collections.abc import Iterator, Sequence
from contextlib import chdir, contextmanager, nullcontext
from typing import Any

import torch
import yaml
from jsonargparse import ActionConfigFile, ArgumentError, ArgumentParser, Namespace, set_dumper
from jsonargparse.typing import register_type
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from kanbench import UserError
from kanbench.training.config_files import MODEL_ALIASES, Config, ConfigFile, flattened, load_yaml
from kanbench.training.module import TabularModule
from kanbench.yaml_text import dump_yaml

CLASS_KEYS = ("model.backbone", "model.optimizer", "model.lr_scheduler", "model.loss", "baseline")
_APPLIED_AS_FILES = ("data", "model", "model.class_path", "trainer.callbacks", *CLASS_KEYS)

set_dumper("yaml", dump_yaml)  # under that name, since the options of a nested class pass through it too
# For options such as SWA's device, and a loss's class weights.
register_type(torch.device, deserializer_exceptions=(RuntimeError, TypeError))
register_type(
    torch.Tensor,
    serializer=lambda tensor: tensor.tolist(),
    deserializer=lambda values: torch.tensor(load_yaml(values) if isinstance(values, str) else values).float(),
)


def with_files_read(args: Sequence[str]) -> Iterator[str]:
    """A command line in which each config file, and each option that names a class, is a `ConfigFile`."""
    remaining = iter(args)
    for arg in remaining:
        arg = re.sub(rf"^--(model\.init_args\.|(?=({'|'.join(MODEL_ALIASES)})\b))", "--model.", arg)
        flag, equals, value = arg.partition("=")
        if flag not in ("-c", "--config", *(f"--{key}" for key in _APPLIED_AS_FILES)):
            yield arg
            continue
        if not (value := value if equals else next(remaining, "")):
            raise UserError(f"{flag} needs a value.")
        yield "--config"
        if flag not in ("-c", "--config"):
            yield ConfigFile.of({flag.removeprefix("--"): load_yaml(value)})
        else:
            yield value if isinstance(value, ConfigFile) else ConfigFile.read(value)


def named_in(args: Sequence[str]) -> Config:
    """What the config files among these arguments say, by dotted key. The parser's options depend on it."""
    files = [arg.values for arg in args if isinstance(arg, ConfigFile)]
    return {key: value for values in files for key, value in flattened(values) if value is not None}


def import_class(path: str) -> Any:
    module, _, name = path.rpartition(".")
    try:
        return getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(f"cannot import {path}: {error}") from error


def module_class(path: str) -> type[TabularModule]:
    kind = TabularModule if path == "TabularModule" else import_class(path)
    if not (isinstance(kind, type) and issubclass(kind, TabularModule)):
        raise UserError(f"{path} is not a subclass of TabularModule. Name a network with model.backbone.")
    return kind


def import_data_classes(name: str) -> None:
    """jsonargparse finds a class by its short name, as in `--data DryBean`, only once it is imported."""
    for module in ("datasets", "benchmarks", "user") if "." not in name else ():
        importlib.import_module(f"kanbench.data.{module}")


def as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, (list, tuple)) else [value] if value else []


class ApplyConfig(ActionConfigFile):
    """The action of `--config`."""

    def __call__(self, parser: Any, config: Any, file: Any, option_string: Any = None) -> None:
        # Every string is quoted, so that none is read back as a number.
        text = yaml.safe_dump(file.values, default_style='"', default_flow_style=True, sort_keys=False)
        if "trainer" not in config:  # before the subcommand
            return super().__call__(parser, config, text)
        callbacks = as_list(config["trainer.callbacks"])
        classes = {key: config.get(f"{key}.class_path") for key in CLASS_KEYS}
        config["trainer.callbacks"] = []
        with chdir(file.folder) if file.folder else nullcontext():
            super().__call__(parser, config, text)
        _join_callbacks(config, callbacks)
        for key, earlier in classes.items():
            _drop_inherited_options(config, key, earlier, file)


def _join_callbacks(config: Namespace, earlier: list[Namespace]) -> None:
    """One of the same class is replaced, and null clears them all."""
    if config["trainer.callbacks"] is not None:
        added = as_list(config["trainer.callbacks"])
        classes = {callback.class_path for callback in added}
        kept = [callback for callback in earlier if callback.class_path not in classes]
        config["trainer.callbacks"] = kept + added or None


def _drop_inherited_options(config: Namespace, key: str, earlier: str | None, file: ConfigFile) -> None:
    """jsonargparse keeps any option that the new class also has, so Adam would get AdamW's weight decay."""
    now = config.get(f"{key}.class_path")
    if not earlier or not now or issubclass(import_class(now), import_class(earlier)):
        return
    given = [f"{name}." for name, _ in flattened(file.values)]
    for name in list(vars(config.get(f"{key}.init_args") or Namespace())):
        if not any(option.startswith(f"{key}.{name}.") for option in given):
            config.pop(f"{key}.init_args.{name}")


def as_plain_config(parser: ArgumentParser, config: Namespace) -> Config:
    text = parser.dump(config, skip_unset=False, skip_validation=True, skip_link_targets=False)
    # jsonargparse takes the text of a `Callable | str` option for a callable that it cannot name.
    return load_yaml(re.sub(r"Unable to serialize instance (\w+)$", r"\1", text, flags=re.MULTILINE))


@contextmanager
def config_errors() -> Iterator[None]:
    """Report a bad config in a line or two, where jsonargparse lists every type that it tried."""
    try:
        yield
    except UserError:
        raise
    except (ArgumentError, MisconfigurationException, ValueError, TypeError, yaml.YAMLError) as error:
        cause: BaseException | None = error
        while cause := cause.__cause__:  # type: ignore[union-attr]
            if isinstance(cause, UserError):
                raise cause from None
        noise = r"(Does not validate|Subtypes:|Errors:|Given value type|Expected a <class 'NoneType'>)"
        lines = (line.strip(" -") for line in str(error).splitlines())
        kept = dict.fromkeys(line for line in lines if line and not re.match(noise, line))
        message = " ".join(kept)[:500]
        if "subclass of Baseline" in message:
            message += " To use a scikit-learn estimator, name it in a kanbench.training.baselines.external.Estimator."
        raise UserError(message) from error
