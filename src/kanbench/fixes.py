"""Every private name of another library that kanbench uses, each with its reason.

A release of that library may drop any of them, so each has a fallback that uses public names only.
`benchmarks/run.py private` measures what those that serve speed buy.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad
from torch.nn import functional as F


def _or_else[Function: Callable[..., Any]](fallback: Callable[..., Any]) -> Callable[[Function], Function]:
    """Call `fallback` instead, where a private name has gone or takes other arguments."""

    def decorate(function: Function) -> Any:
        @wraps(function)
        def guarded(*args: Any) -> Any:
            try:
                return function(*args)
            except AttributeError, ImportError, TypeError:
                return fallback(*args)

        return guarded

    return decorate


# The kernels need the answers to two questions that torch has no public way to ask. If in doubt, plain torch runs.


@_or_else(lambda x: True)
def is_transformed(x: Tensor) -> bool:
    """Whether vmap, forward-mode differentiation or a dispatch mode needs to see each operation on x."""
    return (
        torch._C._are_functorch_transforms_active()
        or torch._C._functorch.is_legacy_batchedtensor(x)
        or torch._C._len_torch_dispatch_stack() > 0
        or forward_ad._current_level >= 0
    )


@_or_else(lambda layer: True)
def has_hooks(layer: nn.Module) -> bool:
    own = layer._forward_hooks or layer._forward_pre_hooks or layer._backward_hooks or layer._backward_pre_hooks
    return bool(own or nn.modules.module._has_any_global_hook())


# A speed-up.


@_or_else(F.linear)
def onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """On AMD CPUs with AVX-512, oneDNN's matrix product is much faster than that of MKL, which `F.linear` calls."""
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


def ignoring_stored_hyper_parameters[Kind: type](cli: Kind) -> Kind:
    """Decorates a LightningCLI, which would let a checkpoint override the command line, and import what it names."""
    cli._parse_ckpt_path = lambda self: None  # type: ignore[attr-defined]
    return cli


# Two features that have no public route. Without these, a run lacks its FLOP count or its stored trees, and says so.


@_or_else(lambda: None)
def operator_hooks() -> tuple[Any, Any] | None:
    """The base class that sees each operator, from where torch's manual imports it, and operators' definitions."""
    from torch._decomp import decomposition_table
    from torch.utils._python_dispatch import TorchDispatchMode

    return TorchDispatchMode, decomposition_table


@_or_else(lambda estimator: None)
def boosted_trees(estimator: Any) -> tuple[list[tuple[Any, Any]], Any, list[Any]] | None:
    """Of scikit-learn's histogram boosting: each tree's nodes and category bits, the first guess, and the levels."""
    trees = [(tree.nodes, tree.raw_left_cat_bitsets) for trees in estimator._predictors for tree in trees]
    categorical = estimator.is_categorical_ is not None
    levels = estimator._preprocessor.named_transformers_["encoder"].categories_ if categorical else []
    return trees, estimator._baseline_prediction.ravel(), levels
