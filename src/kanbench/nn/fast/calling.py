"""How a kernel is called from torch."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from kanbench import fixes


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
