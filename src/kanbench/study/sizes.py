"""Matches one network's size to another's."""

from bisect import bisect_left
from collections.abc import Callable
from functools import cache

from kanbench import UserError
from kanbench.data.encoder import Preprocessing
from kanbench.training.config_files import Config
from kanbench.training.flops import count_parameters, flops_per_row
from kanbench.training.run import ScriptedCLI


def size_by_width(config: Config, measure: str, preprocessing: Preprocessing) -> Callable[[int], int]:
    """The `parameters` or `flops` of the config's network, with every hidden layer at a width, or as it is with 0."""
    module = ScriptedCLI(config).model
    hidden = module.hidden

    @cache
    def size(width: int) -> int:
        module.hidden = [width or own for own in hidden]
        network = module.build_for(preprocessing).predicting_part()
        if measure == "parameters":
            return count_parameters(network)
        if (flops := flops_per_row(network, module.in_features)) is None:
            raise UserError("FLOPs cannot be counted with this release of torch. Use `match: parameters`.")
        return flops

    return size


def closest_width(size: Callable[[int], int], goal: int) -> int:
    """The width whose size, which grows with width, is nearest to the goal."""
    high = 2
    while size(high) < goal:
        high *= 2
        if size(high) == size(high // 2):
            raise UserError("cannot match sizes, since this backbone does not grow with its width.")
    above = bisect_left(range(high + 1), goal, lo=high // 2, key=size)
    below = max(1, above - 1)
    return min(below, above, key=lambda width: abs(size(width) - goal))
