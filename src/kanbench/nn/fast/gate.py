"""Decides whether a kernel may stand in for a module's definition."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from kanbench import KERNELS_SWITCH, fixes, kernels_switched_on
from kanbench.nn.fast import check
from kanbench.nn.fast.calling import is_plain_tensor

KERNEL = "kernel"

# KERNEL, and each reason for running plain torch. A run empties this before it trains, and reads it afterwards.
paths_taken: set[str] = set()
_verdicts: WeakKeyDictionary[nn.Module, dict[Any, bool]] = WeakKeyDictionary()


@contextmanager
def using_kernels(on: bool) -> Iterator[None]:
    """`using_kernels(False)` keeps every module to plain torch for a while."""
    if on or not kernels_switched_on():
        yield
        return
    os.environ[KERNELS_SWITCH] = "0"
    try:
        yield
    finally:
        del os.environ[KERNELS_SWITCH]


def allows(
    module: nn.Module,
    stock: type,
    x: Tensor,
    stock_layer: type | None = None,
    dtype: torch.dtype = torch.float32,
    layers_have_kernels: bool = False,
) -> bool:
    """Whether the kernel that was written for the class `stock` may do this module's work on x.

    With a `stock_layer`, the kernel also does the work of `module.layers`, without calling them.
    """
    if torch.compiler.is_compiling():
        return False
    if (forced := check.forced_path.get()) is not None:
        return forced
    obstacle = _obstacle(module, stock, x, stock_layer, dtype)
    if obstacle is None or not layers_have_kernels:  # otherwise the layers will speak for themselves
        paths_taken.add(obstacle or KERNEL)
    return obstacle is None


def _obstacle(module: Any, stock: Any, x: Tensor, stock_layer: Any, dtype: torch.dtype) -> str | None:
    if type(module) is not stock:
        return f"{type(module).__name__} is not the stock {stock.__name__}"
    layers = list(module.layers) if stock_layer else []
    if not (kernels_switched_on() and all(getattr(part, "use_kernel", True) for part in layers or [module])):
        return "the kernels are switched off"
    for layer in layers:
        if type(layer) is not stock_layer:
            return f"{type(layer).__name__} is not a stock layer of {stock.__name__}"
        if fixes.has_hooks(layer):
            return "a layer has a hook"
    if not is_plain_tensor(x, dtype):
        return "the kernels take only ordinary float32 tensors on a CPU"
    if not _passed_check(module, [module, *layers], x):
        return f"the definition of {stock.__name__} differs from its kernel"
    return None


def _passed_check(module: nn.Module, parts: Sequence[Any], x: Tensor) -> bool:
    """The check is repeated for each mode, and whenever an attribute or a method has been replaced."""
    owners = [*parts, *_own_classes(parts[0].__class__), *_own_classes(parts[-1].__class__)]
    attributes = [tuple(map(id, vars(owner).values())) for owner in owners]
    state = (torch.is_grad_enabled(), x.requires_grad, *attributes)
    verdicts = _verdicts.setdefault(module, {})
    if state not in verdicts:
        verdict = check.kernel_matches(module, x)
        if verdict is None:
            return False
        verdicts[state] = verdict
    return verdicts[state]


@cache
def _own_classes(kind: Any) -> list[type]:
    return [base for base in kind.__mro__ if base not in (nn.Module, object)]


def compute_path() -> tuple[str, str | None]:
    """Whether the `kernel`, `plain` torch or a `mixed` path has run since `paths_taken` was cleared, and why plain."""
    obstacles = "; ".join(sorted(paths_taken - {KERNEL}))
    if KERNEL in paths_taken:
        return ("mixed", obstacles) if obstacles else ("kernel", None)
    return "plain", obstacles or "this backbone has no kernel"
