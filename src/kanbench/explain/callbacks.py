"""Edits a KAN during training. Each edit happens at the start of the given epochs, counted from 0."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import StochasticWeightAveraging, WeightAveraging
from torch import Tensor

from kanbench import UserError
from kanbench.explain.grids import refine_grid, update_grid
from kanbench.explain.pruning import count_edges, prune, sparsity_penalty
from kanbench.explain.strength import Rows, quality, require_kan, snapshot
from kanbench.training.callbacks import Measurement

PENALTY_ROWS = 128  # enough to estimate each edge's size, at a fraction of a batch's cost


@contextmanager
def _editing(trainer: Trainer, module: Any) -> Iterator[None]:
    """Point the optimisers at the edited parameters, and forget the momentum of those that changed."""
    names = {parameter: name for name, parameter in module.named_parameters()}
    before = {parameter: parameter.detach().clone() for parameter in names}
    yield
    current = dict(module.named_parameters())
    for optimizer in trainer.optimizers:
        for group in optimizer.param_groups:
            for position, old in enumerate(group["params"]):
                new = group["params"][position] = current[names[old]]
                if new is not old or not new.equal(before[old]):
                    optimizer.state.pop(old, None)


def _rows(module: Any, part: str) -> Rows:
    return module.data.prepared.tensors[part]


def _check(callback: Callback, trainer: Trainer, module: Any, reshapes: bool, validates: bool) -> None:
    require_kan(module.network)
    if reshapes and trainer.world_size > 1:
        raise UserError(f"{type(callback).__name__} replaces parameters, which DDP cannot follow. Use one device.")
    averagers = (WeightAveraging, StochasticWeightAveraging)
    if reshapes and any(isinstance(other, averagers) for other in trainer.callbacks):  # type: ignore[attr-defined]
        raise UserError(f"{type(callback).__name__} replaces parameters, which weight averaging cannot follow.")
    if validates and not len(_rows(module, "val")[1]):
        raise UserError(f"{type(callback).__name__} needs validation rows to check its work.")


class GridUpdate(Measurement):
    """Moves each input's range to its data. A layer's move is undone if validation gets worse.

    Args:
        epochs: When to update.
        quantile: The share of values left outside the range on each side.
        tolerance: The loss of validation accuracy (0 to 1), or of scaled RMSE, that is still accepted.
    """

    def __init__(self, epochs: Sequence[int] = (1,), quantile: float = 0.01, tolerance: float = 0.0) -> None:
        self.epochs, self.quantile, self.tolerance = epochs, quantile, tolerance
        self.kept: list[bool] = []

    def on_fit_start(self, trainer: Trainer, pl_module: Any) -> None:
        _check(self, trainer, pl_module, reshapes=False, validates=True)

    def on_train_epoch_start(self, trainer: Trainer, pl_module: Any) -> None:
        if trainer.current_epoch in self.epochs:
            with _editing(trainer, pl_module):
                inputs, validation = _rows(pl_module, "train")[0], _rows(pl_module, "val")
                self.kept += update_grid(pl_module.network, inputs, validation, self.quantile, self.tolerance)

    def results(self) -> dict[str, Any]:
        return {"grid_moves_kept": sum(self.kept), "grid_moves_undone": self.kept.count(False)}

    def state_dict(self) -> dict[str, Any]:
        return {"kept": self.kept}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.kept = state_dict["kept"]


class GridRefinement(Callback):
    """Divides every interval of every grid.

    Args:
        epochs: When to refine.
        factor: Into how many parts.
    """

    def __init__(self, epochs: Sequence[int] = (5,), factor: int = 2) -> None:
        self.epochs, self.factor = epochs, factor

    def on_fit_start(self, trainer: Trainer, pl_module: Any) -> None:
        _check(self, trainer, pl_module, reshapes=True, validates=False)

    def on_train_epoch_start(self, trainer: Trainer, pl_module: Any) -> None:
        if trainer.current_epoch in self.epochs:
            with _editing(trainer, pl_module):
                refine_grid(pl_module.network, self.factor)


class Sparsity(Callback):
    """Pushes a KAN towards few strong edges.

    Args:
        l1: Weighs the sum of the edges' mean absolute values.
        entropy: Weighs the entropy of the edges' shares in that sum.
    """

    def __init__(self, l1: float = 1e-3, entropy: float = 1e-3) -> None:
        self.l1, self.entropy = l1, entropy

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        self._term = lambda inputs: sparsity_penalty(pl_module.network, inputs[:PENALTY_ROWS], self.l1, self.entropy)
        pl_module.penalties.append(self._term)

    def on_train_end(self, trainer: Trainer, pl_module: Any) -> None:
        pl_module.penalties.remove(self._term)


class Pruning(Measurement):
    """Prunes, lets the remaining epochs refit, and goes back to the unpruned network if validation suffered.

    Args:
        epoch: When to prune.
        edges: The share of edges to remove.
        nodes: The share of each hidden layer's nodes to remove.
        inputs: The share of inputs to remove.
        tolerance: The loss of validation accuracy (0 to 1), or of scaled RMSE, that is still accepted.
    """

    def __init__(
        self,
        epoch: int = 5,
        edges: float = 0.5,
        nodes: float = 0.0,
        inputs: float = 0.0,
        tolerance: float = 0.005,
    ) -> None:
        self.epoch = epoch
        self.shares = (edges, nodes, inputs)
        self.tolerance = tolerance
        self.unpruned: dict[str, Tensor] = {}
        self.outcome: dict[str, Any] = {}

    def on_fit_start(self, trainer: Trainer, pl_module: Any) -> None:
        _check(self, trainer, pl_module, reshapes=True, validates=True)

    def on_train_epoch_start(self, trainer: Trainer, pl_module: Any) -> None:
        if trainer.current_epoch == self.epoch:
            network = pl_module.network
            self.unpruned = snapshot(network)
            self.outcome = {
                "edges_before": count_edges(network),
                "merit_before": quality(network, _rows(pl_module, "val")),
            }
            with _editing(trainer, pl_module):
                prune(network, _rows(pl_module, "train")[0], *self.shares)

    def teardown(self, trainer: Trainer, pl_module: Any, stage: str) -> None:
        """After `on_fit_end`, where `KeepBest` settles the weights to be judged."""
        if self.unpruned and stage == "fit":
            network = pl_module.network
            after = quality(network, _rows(pl_module, "val"))
            kept = after >= self.outcome["merit_before"] - self.tolerance
            if not kept:
                with _editing(trainer, pl_module):
                    network.load_state_dict(self.unpruned)
            self.outcome |= {"edges_after": count_edges(network), "merit_pruned": after, "pruning_kept": kept}

    def results(self) -> dict[str, Any]:
        return self.outcome

    def state_dict(self) -> dict[str, Any]:
        return {"unpruned": self.unpruned, "outcome": self.outcome}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.unpruned, self.outcome = state_dict["unpruned"], state_dict["outcome"]
