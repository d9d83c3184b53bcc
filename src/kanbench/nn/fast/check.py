"""Runs a module through its kernel and through its definition, on a few rows, and compares the two."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from kanbench.nn.fast.dense import silu_dropout

ROWS = 12  # of the real input, and as many again of noise
TOLERANCE = 1e-4  # relative; rounding alone gives about 1e-6

forced_path: ContextVar[bool | None] = ContextVar("forced_path", default=None)


class _KernelsDropoutMask(TorchFunctionMode):
    """Makes `F.dropout` drop the units that the kernel would, so that the two paths can be compared."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function is F.dropout and kwargs["training"] and kwargs["p"]:
            kept = silu_dropout(torch.ones_like(args[0]), kwargs["p"]) != 0
            return args[0] * kept / (1 - kwargs["p"])
        return function(*args, **kwargs)


@contextmanager
def using_definitions() -> Iterator[None]:
    """Plain torch for a while, in this thread alone and with no note of it."""
    token = forced_path.set(False)
    try:
        yield
    finally:
        forced_path.reset(token)


@contextmanager
def _trying(module: nn.Module, kernel: bool) -> Iterator[None]:
    """Force one path, and leave no trace in the random stream or in statistics that the module keeps."""
    buffers = [(buffer, buffer.clone()) for buffer in module.buffers()]
    token = forced_path.set(kernel)
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        forced_path.reset(token)
        for buffer, before in buffers:
            if not buffer.equal(before):
                buffer.data.copy_(before)


def _probe(x: Tensor, generator: torch.Generator) -> Tensor:
    """Real rows, which lie where the splines are, and noise from 0.1 to 100 in size, which reaches far beyond."""
    real = x.detach().reshape(-1, x.shape[-1])[:ROWS].nan_to_num(0, 0, 0).clamp(-1e6, 1e6)
    noise = x.new_empty(ROWS, x.shape[-1]).normal_(generator=generator)
    sizes = torch.logspace(-1, 2, ROWS, dtype=x.dtype, device=x.device).unsqueeze(1)
    return torch.cat([real, noise * sizes])


def _value_and_gradients(module: nn.Module, probe: Tensor, y: Tensor, weights: Tensor) -> list[Tensor]:
    if not y.requires_grad:
        return [y * weights]
    # A parameter that only the definition uses has a gradient even while its value changes nothing.
    inputs = [tensor for tensor in (probe, *module.parameters()) if tensor.requires_grad]
    gradients = torch.autograd.grad(y, inputs, weights, retain_graph=True, materialize_grads=True)
    return [y.detach() * weights, *gradients]


def kernel_matches(module: nn.Module, x: Tensor) -> bool | None:
    """Whether outputs and gradients agree. None if the definition itself fails, as it will on the real input."""
    # Activation checkpointing would count the tensors that the check saves among those of the real call.
    with torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda tensor: tensor):
        return _compare(module, x)


def _compare(module: nn.Module, x: Tensor) -> bool | None:
    generator = torch.Generator().manual_seed(0)
    probe = _probe(x, generator)
    if getattr(module, "is_stacked", False):
        probe = probe.repeat(len(x), 1, 1)
    probe.requires_grad_(x.requires_grad)
    try:
        with _trying(module, kernel=False), _KernelsDropoutMask():
            y = module.forward(probe)
        # Each row counts alike, however large its outputs.
        weights = y.new_empty(y.shape).normal_(generator=generator) / (1 + y.detach().abs().amax(-1, keepdim=True))
        expected = _value_and_gradients(module, probe, y, weights)
    except Exception:
        return None
    try:
        with _trying(module, kernel=True):
            found = _value_and_gradients(module, probe, module.forward(probe), weights)
        return all(
            (ours - plain).norm() <= TOLERANCE * plain.norm() for ours, plain in zip(found, expected, strict=True)
        )
    except Exception:  # an edit has left the kernel with weights that it does not know
        return False
