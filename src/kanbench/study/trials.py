"""Draws a model's trials from its search space."""

import math
from functools import cache
from typing import Any

from kanbench import UserError

Space = dict[str, Any]
PORTFOLIO = "portfolio"  # in a space: trials that come before any that are drawn
SCRAMBLINGS = 64
FEW_TRIALS = 11
DIGITS = 3  # significant ones, so that settings can be read and quoted


def check_space(space: Space, where: str) -> None:
    for key, values in space.items():
        if key == PORTFOLIO and not (isinstance(values, list) and all(isinstance(own, dict) for own in values)):
            raise UserError(f"{where}: a portfolio is a list of trials, each a mapping of options to values.")
        if isinstance(values, list) and values:
            continue
        try:
            ((kind, bounds),) = values.items()
            low, high = map(float, bounds)  # YAML reads 1e-3 as text
        except AttributeError, TypeError, ValueError:
            kind = None
        if kind not in ("range", "log"):
            raise UserError(f"{where}: in a space, {key} needs a list, {{range: [a, b]}} or {{log: [a, b]}}.")
        if not (0 if kind == "log" else -math.inf) < low < high < math.inf:
            raise UserError(f"{where}: the {kind} of {key} must rise{', from above 0' if kind == 'log' else ''}.")


def _value(values: Any, position: float, default: Any) -> Any:
    """The value at a position from 0 to 1. It is whole if both bounds are, and any default too."""
    if isinstance(values, list):
        return values[int(position * len(values))]
    ((kind, bounds),) = values.items()
    low, high = map(float, bounds)
    is_whole = all(type(number) is int for number in (bounds if default is None else [default]))
    is_whole = is_whole and low.is_integer() and high.is_integer()
    if is_whole:
        high += 1  # each whole number takes the interval above it
    value = low * (high / low) ** position if kind == "log" else low + (high - low) * position
    return int(value) if is_whole else min(max(float(f"{value:.{DIGITS}g}"), low), high)


@cache
def _points(dimensions: int, count: int, seed: int) -> Any:
    """The start of a scrambled Halton sequence, so that more trials begin with the same ones.

    In a dozen points, two options often rise together by chance, so the scrambling is the most even of several.
    """
    from scipy.stats import qmc

    length = max(count, FEW_TRIALS)
    sequences = [
        qmc.Halton(dimensions, rng=seed * SCRAMBLINGS + number).random(length) for number in range(SCRAMBLINGS)
    ]
    return min(sequences, key=lambda points: qmc.discrepancy(points[:FEW_TRIALS]))[:count]


def draw(space: Space, trials: int, seed: int, defaults: dict[str, Any]) -> list[dict[str, Any]]:
    """Settings for each trial. The first changes nothing."""
    settings: list[dict[str, Any]] = [{}, *space.get(PORTFOLIO, ())][:trials]
    space = {key: values for key, values in space.items() if key != PORTFOLIO}
    for point in _points(len(space), trials - len(settings), seed) if space else ():
        position = dict(zip(sorted(space), point.tolist()))
        settings.append({key: _value(values, position[key], defaults.get(key)) for key, values in space.items()})
    return settings
