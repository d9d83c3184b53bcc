"""Trims bookkeeping that Lightning repeats on every step, and that outweighs a small model's arithmetic."""

import inspect
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, TypeVar

from lightning.pytorch.profilers import PassThroughProfiler

Hook = TypeVar("Hook", bound=Callable[..., Any])
_NOTHING = nullcontext()


class IdleProfiler(PassThroughProfiler):
    """The default profiler records nothing, yet builds a generator around each of a step's 37 hooks."""

    def profile(self, action_name: str) -> Any:
        return _NOTHING


def fixed_signature(hook: Hook) -> Hook:
    """Lightning inspects `training_step` before each call, which is quick if the answer is stored."""
    hook.__signature__ = inspect.signature(hook)  # type: ignore[attr-defined]
    return hook


class QuickAttributes:
    """Lightning notes each hook's name on the module, where `nn.Module` would first look for a parameter so named."""

    def __setattr__(self, name: str, value: Any) -> None:
        if (value is None or type(value) is str) and name in self.__dict__:
            self.__dict__[name] = value
        else:
            super().__setattr__(name, value)
