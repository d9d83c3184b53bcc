"""How much training a comparison gives each model: by the table's size and, under a time limit, in rising steps."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

from kanbench.data import limits
from kanbench.data.table import Table
from kanbench.study.sections import Sweep


class Effort(NamedTuple):
    folds: int  # that are run, of five
    members: int  # in a bag
    epochs: int
    rounds: int | None = None  # of boosting, where they are cut short too


# By the most rows that each serves. A large table's scores are sure enough with less.
BY_SIZE = {
    2_500: Effort(5, 8, 64),
    20_000: Effort(5, 4, 48),
    100_000: Effort(3, 4, 32),
    400_000: Effort(3, 1, 32),
    math.inf: Effort(3, 1, 12),
}
STEPS = [Effort(2, 1, 1, 10), Effort(2, 1, 4, 40), Effort(3, 1, 12, 120), Effort(3, 2, 32)]
TRIVIAL_ROWS = 20_000  # up to which the first step would save no time
USUAL_COLUMNS = 20  # a wider table counts as one with more rows
LINEAR_CELLS, LINEAR_INPUTS = 10_000_000, 1_000


def efforts(table: Table, has_time_limit: bool) -> list[Effort]:
    """In the order in which they are tried. The last is the full one."""
    # Target encoding gives a column of many levels an input for each class.
    many_levels = table.features.select_dtypes("category").nunique() > limits.FEW_LEVELS
    encoded = many_levels.sum() * (min(len(table.classes or ()), limits.ENCODED_CLASSES) - 1)
    size = len(table.target) * max(1, max(table.features.shape[1], encoded) / USUAL_COLUMNS)
    full = next(effort for most, effort in BY_SIZE.items() if size <= most)
    steps = STEPS[size <= TRIVIAL_ROWS :] if has_time_limit else []
    return [*(step for step in steps if 2 * math.prod(step[:3]) <= math.prod(full[:3])), full]


def with_effort(sweep: Sweep, table: Table, effort: Effort) -> Sweep:
    # The linear model gets as many one-hot inputs as are quick to fit, shared among the columns that want them.
    levels = table.features.select_dtypes("category").nunique()
    wide_columns = max(int((levels > limits.KEPT_CATEGORIES).sum()), 1)
    most = min(LINEAR_CELLS // len(table.target), LINEAR_INPUTS) // wide_columns
    of_networks = {"data.members": effort.members, "trainer.max_epochs": effort.epochs}
    settings: dict[str, dict[str, Any]] = {
        "kan": of_networks,
        "mlp": of_networks,
        "boosting": {"data.members": effort.members} | ({"baseline.max_iter": effort.rounds} if effort.rounds else {}),
        "linear": {"data.max_categories": max(most, limits.KEPT_CATEGORIES)},
    }
    models = {name: replace(model, set=model.set | settings.get(name, {})) for name, model in sweep.models.items()}
    return replace(sweep, models=models, grid={"data.fold": list(range(effort.folds))})
