"""Stores a fitted encoder as tensors and plain values. Unlike a pickle, that is safe to take from a stranger."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from kanbench import UserError, class_path

_PLAIN = (type(None), bool, int, float, str, torch.dtype, torch.device, torch.Size, Tensor, nn.Parameter)
_MODULE = "torch module"  # the key that marks one
_EMPTY_MODULE = vars(nn.Module())


def to_plain(value: Any) -> Any:
    """A module becomes its class's path and those of its attributes that can be stored. Other objects raise."""
    if isinstance(value, nn.Module):
        state = {}
        for name, attribute in vars(value).items():
            if name not in _EMPTY_MODULE or attribute != _EMPTY_MODULE[name]:
                with suppress(TypeError):  # `require_storable` finds out whether it was needed
                    state[name] = to_plain(attribute)
        return {_MODULE: class_path(type(value)), "state": state}
    if isinstance(value, dict):
        return {to_plain(key): to_plain(item) for key, item in value.items()}
    if type(value) in (list, tuple, set):
        return type(value)(map(to_plain, value))
    if isinstance(value, np.generic):
        return value.item()
    if type(value) not in _PLAIN:
        raise TypeError(f"cannot store a {type(value).__name__}")
    return value


def from_plain(value: Any, find_class: Callable[[str], type[nn.Module]]) -> Any:
    """Undoes `to_plain`. As in unpickling, no class's own `__init__` runs."""
    if isinstance(value, dict) and _MODULE in value:
        kind = find_class(value[_MODULE])
        module = kind.__new__(kind)
        nn.Module.__init__(module)
        vars(module).update(from_plain(value["state"], find_class))
        return module
    if isinstance(value, dict):
        return {key: from_plain(item, find_class) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(from_plain(item, find_class) for item in value)
    return value


@torch.no_grad()
def require_storable(encoder: nn.Module, numbers: np.ndarray, codes: np.ndarray) -> None:
    """Refuse an encoder that `predict` could not repeat: once it is stored, or on other rows than these together."""
    classes = {class_path(type(module)): type(module) for module in encoder.modules()}
    rows = torch.from_numpy(numbers), torch.from_numpy(codes)
    half = (len(numbers) + 1) // 2
    advice = "A transform must keep what it learns in buffers, and treat each row on its own, without randomness"
    with torch.random.fork_rng(devices=[]):
        expected = encoder(*rows)[:half]
        try:
            stored = from_plain(to_plain(encoder), classes.__getitem__)(*(part[:half] for part in rows))
        except (AttributeError, KeyError) as error:
            raise UserError(f"the encoder cannot be stored with the model: {error}. {advice}.") from error
    if not torch.allclose(stored, expected, rtol=1e-3, atol=1e-4 * float(expected.abs().max())):
        raise UserError(f"the encoder gives other inputs for the same rows a second time. {advice}.")
