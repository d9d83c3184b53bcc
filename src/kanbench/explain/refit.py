"""Prunes a finished run."""

import copy
from dataclasses import replace
from typing import Any

from kanbench.explain.callbacks import Pruning
from kanbench.explain.strength import require_kan
from kanbench.training.callbacks import KeepBest
from kanbench.training.checkpoints import FINAL_CHECKPOINT
from kanbench.training.in_memory import RECIPE_KEYS, fit_in_memory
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
    """A pruned copy of a run, refitted by the run's own recipe, and what happened. The arguments are `Pruning`'s."""
    network = copy.deepcopy(require_kan(run.predictor.network))
    module = TabularModule.load_from_checkpoint(run.folder / FINAL_CHECKPOINT, trust=run.trusted)
    module.network = network.train()
    pruning = Pruning(epoch=0, edges=edges, nodes=nodes, inputs=inputs, tolerance=tolerance)
    recipe = {key: run.config["trainer"][key] for key in RECIPE_KEYS}
    refit = {"max_epochs": epochs, "callbacks": [pruning, KeepBest()]}
    fit_in_memory(module, run.data(), run.config["seed_everything"] or 0, **recipe | refit)
    predictor = Predictor(run.predictor.schema, run.predictor.encoder, network)
    return replace(run, predictor=predictor), pruning.results()
