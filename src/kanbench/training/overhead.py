"""Trims bookkeeping that Lightning repeats on every step, and that outweighs a small model's arithmetic."""

import inspect
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, TypeVar

from lightning.pytorch import Trainer
from lightning.pytorch.profilers import PassThroughProfiler

Hook = TypeVar("Hook", bound=Callable[..., Any])
_NOTHING = nullcontext()


class _IdleProfiler(PassThroughProfiler):
    def profile(self, action_name: str) -> Any:
        return _NOTHING


def idle_profiler(trainer: Trainer) -> None:
    """The default profiler records nothing, yet builds a generator around each of a step's 37 hooks."""
    if type(trainer.profiler) is PassThroughProfiler:  # type: ignore[attr-defined]
        trainer.profiler = _IdleProfiler()  # type: ignore[attr-defined]


def fixed_signature(hook: Hook) -> Hook:
    """Lightning inspects `training_step` before each call, which is quick if the answer is stored."""
    hook.__signature__ = inspect.signature(hook)  # type: ignore[attr-defined]
    return hook
