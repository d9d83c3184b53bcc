"""Edits a KAN during training. Each edit happens at the start of the given epochs, counted from 0."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from statistics import fmean
from typing import Any

from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import StochasticWeightAveraging, WeightAveraging
from torch import Tensor
from torch.optim import LBFGS

from kanbench import UserError
from kanbench.data.base import TableModule
from kanbench.explain.grids import refine_grid, spline_layers, update_grid
from kanbench.explain.pruning import count_edges, prune, sparsity_penalty
from kanbench.explain.strength import Rows, quality, require_kan, snapshot
from kanbench.training.bags.networks import Bag
from kanbench.training.callbacks import Measurement, MovingAverage

PENALTY_ROWS = 128  # enough to estimate each edge's size, at a fraction of a batch's cost


@contextmanager
def _editing(trainer: Any, module: Any) -> Iterator[None]:
    """Point the optimisers at the edited parameters, and forget what they and any average knew of the old ones."""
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
        if isinstance(optimizer, LBFGS):  # whose history covers all parameters, and which remembers their number
            optimizer.__init__(optimizer.param_groups, **optimizer.defaults)  # type: ignore[misc]
    for callback in trainer.callbacks:
        if isinstance(callback, MovingAverage):
            callback.restart(trainer, module)


def _inputs(module: Any) -> Tensor:
    return module.data.prepared.tensors["train"][0]


def _checking_rows(module: Any) -> list[Rows]:
    """The rows that judge an edit, for each network that trains: its validation rows or, failing those, all."""
    prepared = module.data.prepared
    sizes = [len(member.val) for member in getattr(prepared, "members", [prepared.split])]
    if not all(sizes):
        return [prepared.tensors["train"]] * len(sizes)
    return list(zip(*(tensor.split(sizes) for tensor in prepared.tensors["val"])))


def _quality(module: Any) -> float:
    network, each = module.network, _checking_rows(module)
    if not isinstance(network, Bag):
        return quality(network, each[0])
    return fmean(quality(network.member(k), (network.inputs_of(k, x), target)) for k, (x, target) in enumerate(each))


def _check(callback: Callback, trainer: Any, module: Any, needs_grid: bool) -> None:
    """Refuse what cannot work, before training."""
    name = type(callback).__name__
    require_kan(module.network)
    if needs_grid:
        spline_layers(module.network)
    if not isinstance(module.data, TableModule) and not isinstance(callback, GridRefinement):
        raise UserError(f"{name} takes its rows from a TableModule. With other data, call its function yourself.")
    if trainer.world_size > 1 and (isinstance(module.network, Bag) or not isinstance(callback, GridUpdate)):
        raise UserError(f"{name} replaces parameters, which DDP cannot follow. Use one device.")
    for other in trainer.callbacks:
        if isinstance(other, (WeightAveraging, StochasticWeightAveraging)) and not isinstance(other, MovingAverage):
            raise UserError(f"{type(other).__name__} cannot follow {name}. kanbench's MovingAverage can.")


class GridUpdate(Measurement):
    """Moves each input's range to its data. A layer's move is undone if validation gets worse.

    Args:
        epochs: When to update.
        quantile: The share of values left outside the range on each side.
        tolerance: The loss of validation accuracy (0 to 1), or of scaled RMSE, that is still accepted.
        margin: The share of the range that is added on each side, for rows that lie a little beyond.
    """

    def __init__(
        self, epochs: Sequence[int] = (1,), quantile: float = 0.01, tolerance: float = 0.0, margin: float = 0.0
    ) -> None:
        self.epochs, self.quantile, self.tolerance, self.margin = epochs, quantile, tolerance, margin
        self.kept: list[bool] = []

    def on_fit_start(self, trainer: Trainer, pl_module: Any) -> None:
        _check(self, trainer, pl_module, needs_grid=True)

    def on_train_epoch_start(self, trainer: Trainer, pl_module: Any) -> None:
        if trainer.current_epoch in self.epochs:
            with _editing(trainer, pl_module):
                inputs, validation = _inputs(pl_module), _checking_rows(pl_module)
                self.kept += update_grid(
                    pl_module.network, inputs, validation, self.quantile, self.tolerance, self.margin
                )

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
        _check(self, trainer, pl_module, needs_grid=True)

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

    def on_fit_start(self, trainer: Trainer, pl_module: Any) -> None:
        require_kan(pl_module.network)

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        self._term = lambda x: sparsity_penalty(pl_module.network, x[..., :PENALTY_ROWS, :], self.l1, self.entropy)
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
        _check(self, trainer, pl_module, needs_grid=False)
        if trainer.max_epochs is not None and 0 <= trainer.max_epochs <= self.epoch:
            raise UserError(f"Pruning is set for epoch {self.epoch}, but there are only {trainer.max_epochs}, from 0.")

    def on_train_epoch_start(self, trainer: Trainer, pl_module: Any) -> None:
        if trainer.current_epoch == self.epoch:
            network = pl_module.network
            self.unpruned = {name: value.cpu() for name, value in snapshot(network).items()}
            self.outcome = {
                "edges_before": count_edges(network),
                "merit_before": _quality(pl_module),
            }
            with _editing(trainer, pl_module):
                prune(network, _inputs(pl_module), *self.shares)

    def teardown(self, trainer: Trainer, pl_module: Any, stage: str) -> None:
        """After `on_fit_end`, where `KeepBest` settles the weights to be judged."""
        if self.unpruned and stage == "fit":
            network = pl_module.network
            after = _quality(pl_module)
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
