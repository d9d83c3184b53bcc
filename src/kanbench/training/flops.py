"""Counts parameters, and floating-point operations under the convention in docs/configuration.md."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import flop_registry

from kanbench import fixes
from kanbench.nn.edges import EdgeLayer
from kanbench.training.threads import using_threads

aten = torch.ops.aten
_PER_ELEMENT = {
    aten.sigmoid: 3,
    aten.silu: 4,
    aten.silu_: 4,
    aten.addcmul: 2,
    aten.clone: 0,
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
NOT_A_CPU = None, "PAPI counts CPU work only"


def count_parameters(network: nn.Module) -> int:
    """Without those of pruned edges."""
    total = sum(parameter.numel() for parameter in network.parameters())
    for layer in network.modules():
        if isinstance(layer, EdgeLayer) and layer.edge_mask is not None:
            total -= int((layer.edge_mask == 0).sum()) * (layer.spline_weight.shape[-1] + 2)
        elif (mask := getattr(layer, "line_mask", None)) is not None:
            total -= int((mask == 0).sum())
    return total


def _cost(func: Any, args: Any, kwargs: Any, result: Any) -> int:
    operation = func.overloadpacket
    if operation in flop_registry:
        bias = result.numel() if operation in (aten.addmm, aten.baddbmm) else 0
        return flop_registry[operation](*args, **kwargs, out_val=result) + bias
    if operation in _REDUCTIONS:
        return _REDUCTIONS[operation] * args[0].numel()
    if torch.Tag.pointwise in func.tags and isinstance(result, Tensor) and result.is_floating_point():
        return _PER_ELEMENT.get(operation, 1) * result.numel()
    return 0


def _counter(dispatch_mode: Any, definitions: Any) -> Any:
    class Counter(dispatch_mode):
        total = 0

        def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            kwargs = kwargs or {}
            is_composite = func in definitions and any(word in func.name() for word in _COMPOSITE)
            if is_composite and func.overloadpacket not in flop_registry:
                with self:
                    return definitions[func](*args, **kwargs)
            result = func(*args, **kwargs)
            self.total += _cost(func, args, kwargs, result)
            return result

    return Counter()


def _in_eval_mode(network: nn.Module, measure: Callable[[], int]) -> int:
    modes = [(module, module.training) for module in network.modules()]
    network.eval()
    try:
        return measure()
    finally:
        for module, training in modes:
            module.training = training


def flops_per_row(network: nn.Module, inputs: int) -> int | None:
    """FLOPs that one more row adds to a forward pass. None if this release of torch cannot be watched."""
    if (hooks := fixes.operator_hooks()) is None:
        return None
    like = next(network.parameters())

    def count(rows: int) -> int:
        # In inference mode, operations such as `linear` would reach the counter whole, and go uncounted.
        with torch.inference_mode(False), torch.compiler.set_stance("force_eager"), _counter(*hooks) as counter:
            network(like.new_zeros(rows, inputs))
        return counter.total

    return _in_eval_mode(network, lambda: count(3) - count(2))


def hardware_flops_per_row(network: nn.Module, batch: Tensor) -> tuple[float | None, str | None]:
    """PAPI's count of single-precision operations in the code that really runs, or else why there is none."""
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
