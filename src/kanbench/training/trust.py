"""Builds the classes that a stored run names. It may be a stranger's, so only those of trusted modules."""

import importlib
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import nn

from kanbench import UserError, class_path
from kanbench.nn.edges import EdgeLayer

ALWAYS_TRUSTED = ("kanbench", "torch.nn", "torch.optim", "lightning.pytorch.cli")
# Options of a module that are called later, with the widths, the parameters or the optimiser.
_FACTORIES = {
    "backbone": nn.Module,
    "optimizer": torch.optim.Optimizer,
    "lr_scheduler": torch.optim.lr_scheduler.LRScheduler,
}


def find_class(path: str, base: type, trusted: Sequence[str]) -> Any:
    def allowed(module: str) -> bool:
        return any(module == name or module.startswith(f"{name}.") for name in (*ALWAYS_TRUSTED, *trusted))

    module, _, name = path.rpartition(".")
    if not allowed(module):
        raise UserError(f"this run needs {path}, which is not kanbench's. If you trust it, add --trust {module}")
    try:
        kind = getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(f"cannot import {path}: {error}") from error
    if not (isinstance(kind, type) and issubclass(kind, base) and allowed(kind.__module__)):
        raise UserError(f"{path} is not a {base.__name__} class defined in kanbench or a trusted module.")
    return kind


def _option(value: Any, trusted: Sequence[str]) -> Any:
    if isinstance(value, list):
        return [_option(item, trusted) for item in value]
    if not (isinstance(value, dict) and "class_path" in value):
        return value
    make = factory(value, nn.Module, trusted)
    return make if issubclass(make.func, EdgeLayer) else make()  # type: ignore[arg-type]  # a layer awaits its widths


def factory(spec: Any, base: type, trusted: Sequence[str]) -> partial[Any]:
    """A config's `class_path`, which must be a `base`, with its `init_args` bound."""
    spec = {"class_path": spec} if isinstance(spec, str) else spec
    kind = find_class(str(spec["class_path"]), base, trusted)
    options = (spec.get("init_args") or {}) | (spec.get("dict_kwargs") or {})
    for name in ("weight", "pos_weight"):  # a loss's weights are a list in YAML
        if issubclass(kind, nn.Module) and isinstance(options.get(name), list):
            options[name] = torch.tensor(options[name]).float()
    return partial(kind, **{name: _option(value, trusted) for name, value in options.items()})


def build(spec: Any, base: type, trusted: Sequence[str], *args: Any) -> Any:
    make = factory(spec, base, trusted)
    try:
        return make(*args)
    except TypeError as error:
        raise UserError(f"the run's config does not fit {make.func.__name__}: {error}") from error


def build_module(base: type, section: Mapping[str, Any], trusted: Sequence[str], options: Mapping[str, Any]) -> Any:
    """The `TabularModule` of a config's `model` section, with `options` in place of its own."""
    stored = dict(section)
    path = stored.pop("class_path", None)
    # A subclass may load the stock module's checkpoint.
    is_ancestor = path in (None, *map(class_path, base.__mro__))
    kind = base if is_ancestor else find_class(path, base, trusted)
    arguments = dict(options)
    for name, value in stored.items():
        if name in _FACTORIES and value is not None and name not in options:
            arguments[name] = factory(value, _FACTORIES[name], trusted)
        elif name not in options:
            arguments[name] = _option(value, trusted)
    module = kind(**arguments)
    if not options:
        module.config = dict(section)
    return module
