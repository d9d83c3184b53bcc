"""Each test here runs on a stand-in for a GPU and, where there is one, on a real one."""

from contextlib import contextmanager

import pytest
import torch
from lightning.pytorch.accelerators import CPUAccelerator
from lightning.pytorch.strategies import SingleDeviceStrategy
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

PRETENDED = torch.device("xpu", 0)
READ_BACKS = {"item", "tolist", "__bool__", "__float__", "__int__", "__index__", "nonzero", "equal", "unique"}
MAY_MIX = {"copy_", "__getitem__", "__setitem__", "__set__", "_has_compatible_shallow_copy_type"}


def is_there(tensor):
    return getattr(tensor.untyped_storage(), "is_there", False)


class StandIn(TorchFunctionMode):
    """Marks the storages that would be on a device, refuses to mix them with others, and notes each transfer."""

    device = PRETENDED

    def __init__(self):
        super().__init__()
        self.transfers = []

    def trainer_options(self):
        class Accelerator(CPUAccelerator):
            def setup_device(self, device):
                pass

        return {"accelerator": "auto", "strategy": SingleDeviceStrategy(PRETENDED, Accelerator())}

    @contextmanager
    def forbidding_transfers(self):
        before = len(self.transfers)
        yield
        assert self.transfers[before:] == []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name = getattr(function, "__name__", "")
        leaves = args[:1] if name == "__deepcopy__" else tree_leaves((args, kwargs or {}))
        tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
        any_there = any(map(is_there, tensors))
        if name == "__get__" and any_there and function.__self__.__name__ in ("device", "is_cpu"):
            return PRETENDED if function.__self__.__name__ == "device" else False
        if name == "_parse_to":
            return function(*args, **kwargs or {})
        if name == "numpy" and any_there:
            raise TypeError("can't convert a device's tensor to numpy")

        named = [torch.device(leaf) for leaf in leaves if isinstance(leaf, torch.device)]
        named += [torch.device("cpu") for leaf in leaves if isinstance(leaf, str) and leaf == "cpu"]
        goes_there = named[0] == PRETENDED if named else is_there(tensors[-1]) if name == "to" else any_there
        goes_there &= name != "cpu"
        is_mixed = any_there and any(not is_there(tensor) and tensor.ndim for tensor in tensors)
        if is_mixed and name not in (*MAY_MIX, "to"):
            raise RuntimeError(f"{name} expected all tensors to be on the same device")
        moves = name in ("to", "cpu") and is_there(args[0]) != goes_there
        if moves or (is_mixed and name != "to") or (any_there and name in READ_BACKS):
            self.transfers.append(name)
        if name in ("tensor", "as_tensor", "new_tensor") and goes_there:
            self.transfers.append(name)

        if named:
            args, kwargs = tree_map_only(torch.device, lambda _: torch.device("cpu"), (args, kwargs))
        result = function(*args, **kwargs or {})
        if name == "copy_" or (name == "__getitem__" and not is_there(args[0])):
            return result
        result = result.clone() if moves else result
        for tensor in tree_leaves(result) if goes_there else ():
            if isinstance(tensor, torch.Tensor):
                tensor.untyped_storage().is_there = True
        return result


class Cuda:
    device = torch.device("cuda", 0)

    def trainer_options(self):
        return {"accelerator": "cuda"}

    @contextmanager
    def forbidding_transfers(self):
        torch.cuda.set_sync_debug_mode("error")
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode("default")


@pytest.fixture(params=["stand-in", "cuda"])
def gpu(request, monkeypatch):
    if request.param == "cuda":
        if not torch.cuda.is_available():
            pytest.skip("needs a GPU")
        yield Cuda()
        return
    monkeypatch.setattr(torch.xpu, "synchronize", lambda: None)
    with StandIn() as stand_in:
        yield stand_in
