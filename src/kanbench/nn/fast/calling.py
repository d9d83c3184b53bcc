"""How a kernel is called from torch."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kanbench import fixes

WORK_PER_THREAD = 1_500_000  # about 100 µs, below which waking a thread costs more than it saves


def is_plain_tensor(x: Tensor, dtype: torch.dtype = torch.float32) -> bool:
    """Whether x is a real CPU tensor of this type, with nothing tracing or transforming the call."""
    return (
        not torch.compiler.is_compiling()
        and type(x) is Tensor
        and x.dtype is dtype
        and x.is_cpu
        and x.numel() > 0
        and not torch.is_autocast_enabled("cpu")
        and not torch.jit.is_tracing()
        and not fixes.is_transformed(x)
    )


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
    return torch.is_grad_enabled() or not is_plain_tensor(upstream)


def plain_backward(plain: Callable[..., Tensor], tensors: Sequence[Tensor], upstream: Tensor) -> list[Tensor | None]:
    """The gradients of `plain(*tensors)`, by autograd."""
    with torch.enable_grad():
        # Views keep the gradient from also flowing through x into a layer that is used twice.
        inputs = [tensor.view_as(tensor) for tensor in tensors]
        y = plain(*inputs)
    wanted = [tensor for tensor in inputs if tensor.requires_grad]
    found = iter(torch.autograd.grad(y, wanted, upstream, create_graph=torch.is_grad_enabled()))
    return [next(found) if tensor.requires_grad else None for tensor in inputs]
