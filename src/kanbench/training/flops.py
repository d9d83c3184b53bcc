"""Counts floating-point operations, element-wise work included, under the convention in docs/configuration.md."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

from kanbench.training.threads import using_threads

aten = torch.ops.aten
_PER_ELEMENT = {
    aten.sigmoid: 3,
    aten.silu: 4,
    aten.silu_: 4,
    aten.addcmul: 2,
    aten.clone: 0,
    aten._to_copy: 0,
}
_REDUCTIONS = {
    aten.sum: 1,
    aten.mean: 1,
    aten.amax: 1,
    aten.amin: 1,
    aten.cumsum: 1,
    aten.var: 3,
    aten.var_mean: 3,
}
_COMPOSITE = ("norm", "softmax", "attention", "glu")


class _Counter(TorchDispatchMode):
    total = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, operation = kwargs or {}, func.overloadpacket
        if operation not in flop_registry and func in decomposition_table and any(w in func.name() for w in _COMPOSITE):
            with self:
                return decomposition_table[func](*args, **kwargs)
        result = func(*args, **kwargs)
        if operation in flop_registry:
            self.total += flop_registry[operation](*args, **kwargs, out_val=result)
            self.total += result.numel() if operation in (aten.addmm, aten.baddbmm) else 0
        elif operation in _REDUCTIONS:
            self.total += _REDUCTIONS[operation] * args[0].numel()
        elif torch.Tag.pointwise in func.tags and isinstance(result, Tensor) and result.is_floating_point():
            self.total += _PER_ELEMENT.get(operation, 1) * result.numel()
        return result


def _in_eval_mode(network: nn.Module, measure: Callable[[], int]) -> int:
    modes = [(module, module.training) for module in network.modules()]
    network.eval()
    try:
        return measure()
    finally:
        for module, training in modes:
            module.training = training


def flops_per_row(network: nn.Module, inputs: int) -> int:
    """FLOPs that one more row adds to a forward pass."""
    like = next(network.parameters())

    def count(rows: int) -> int:
        # In inference mode, operations such as `linear` would reach the counter whole, and go uncounted.
        with torch.inference_mode(False), torch.compiler.set_stance("force_eager"), _Counter() as counter:
            network(like.new_zeros(rows, inputs))
        return counter.total

    return _in_eval_mode(network, lambda: count(3) - count(2))


def hardware_flops_per_row(network: nn.Module, batch: Tensor) -> tuple[float | None, str | None]:
    """PAPI's count of single-precision operations in the code that really runs, or else why there is none."""
    if not batch.is_cpu:
        return None, "PAPI counts CPU work only"
    try:
        from pypapi import events, papi_low
    except ImportError:
        return None, "the papi extra is not installed"

    def count() -> int:
        papi_low.library_init()
        counters = papi_low.create_eventset()
        try:
            papi_low.add_event(counters, events.PAPI_SP_OPS)
            network(batch)  # any compiling happens here
            papi_low.start(counters)
            network(batch)
            return papi_low.stop(counters)[0]
        finally:
            papi_low.cleanup_eventset(counters)
            papi_low.destroy_eventset(counters)

    try:
        with torch.no_grad(), using_threads(1):  # PAPI sees only the calling thread
            total = _in_eval_mode(network, count)
    except Exception as error:  # pypapi's exceptions share no public base class
        return None, f"PAPI_SP_OPS is unavailable: {error}"
    return (total / len(batch), None) if total > 0 else (None, "PAPI_SP_OPS counted nothing")
