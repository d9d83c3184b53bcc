"""When a kernel may stand in for torch, and how one is called."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd import forward_ad
from torch.nn.modules.module import _has_any_global_hook

WORK_PER_THREAD = 1_500_000  # about 100 µs, below which waking a thread costs more than it saves


def applies(x: Tensor, weight: Tensor) -> bool:
    """Whether these are real float32 CPU tensors, with nothing tracing or transforming the call."""
    return (
        not torch.compiler.is_compiling()
        and type(x) is Tensor
        and x.dtype is weight.dtype is torch.float32
        and x.is_cpu
        and weight.is_cpu
        and x.numel() > 0
        and not torch.is_autocast_enabled("cpu")
        and not torch.jit.is_tracing()
        and not torch._C._are_functorch_transforms_active()
        and not torch._C._len_torch_dispatch_stack()
        and forward_ad._current_level < 0
    )


def can_skip(layer: nn.Module, kind: type[nn.Module]) -> bool:
    """Whether a kernel may do the layer's work without calling it: it is no subclass, and has no hook."""
    hooks = layer._forward_hooks or layer._forward_pre_hooks or layer._backward_hooks or layer._backward_pre_hooks
    return type(layer) is kind and not hooks and not _has_any_global_hook()


def array(tensor: Tensor) -> np.ndarray:
    return tensor.contiguous().numpy()  # only called with gradients off


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """Keyed by process id, since threads do not survive a fork."""
    return ThreadPoolExecutor(thread_name_prefix="kanbench")


def run(kernel: Any, arguments: tuple[Any, ...], size: int, work: int) -> None:
    """Share `range(size)` among as many threads as torch may use. The kernels release the GIL."""
    parts = min(torch.get_num_threads(), size, work // WORK_PER_THREAD)
    if parts < 2:
        kernel(*arguments, 0, size)
        return
    spans = [(size * part // parts, size * (part + 1) // parts) for part in range(parts)]
    others = [_pool(os.getpid()).submit(kernel, *arguments, *span) for span in spans[1:]]
    kernel(*arguments, *spans[0])
    for other in others:
        other.result()


def needs_plain_backward(upstream: Tensor) -> bool:
    """Second derivatives and batched gradients have to be torch operations."""
    batched = torch._C._functorch.is_legacy_batchedtensor(upstream)
    return torch.is_grad_enabled() or batched or not applies(upstream, upstream)


def plain_backward(plain: Callable[..., Tensor], tensors: Sequence[Tensor], upstream: Tensor) -> list[Tensor | None]:
    """The gradients of `plain(*tensors)`, by autograd."""
    with torch.enable_grad():
        # Views keep the gradient from also flowing through x into a layer that is used twice.
        inputs = [tensor.view_as(tensor) for tensor in tensors]
        y = plain(*inputs)
    wanted = [tensor for tensor in inputs if tensor.requires_grad]
    found = iter(torch.autograd.grad(y, wanted, upstream, create_graph=torch.is_grad_enabled()))
    return [next(found) if tensor.requires_grad else None for tensor in inputs]
