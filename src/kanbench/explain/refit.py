"""Prunes a finished run."""

import copy
from dataclasses import replace
from functools import partial
from typing import Any

from torch.optim.lr_scheduler import CosineAnnealingLR

from kanbench.explain.callbacks import Pruning
from kanbench.training.callbacks import KeepBest
from kanbench.training.in_memory import fit_in_memory
from kanbench.training.module import TabularModule
from kanbench.training.saved import Predictor, Run


def prune_run(
    run: Run,
    edges: float = 0.5,
    nodes: float = 0.0,
    inputs: float = 0.0,
    tolerance: float = 0.005,
    epochs: int = 10,
) -> tuple[Run, dict[str, Any]]:
    """A pruned and refitted copy of a run, and what happened. The arguments are those of `Pruning`."""
    network, pruning = (
        copy.deepcopy(run.predictor.network).train(),
        Pruning(0, edges, nodes, inputs, tolerance),
    )
    module = TabularModule(lambda _: network, lr_scheduler=partial(CosineAnnealingLR, T_max=epochs))
    fit_in_memory(module, run.data(), seed=0, max_epochs=epochs, callbacks=[pruning, KeepBest()])
    return replace(run, predictor=Predictor(run.predictor.schema, run.predictor.encoder, network)), pruning.results()
