"""Prunes a finished run."""

import copy
from dataclasses import replace
from typing import Any

from kanbench import class_path
from kanbench.explain.callbacks import Pruning
from kanbench.explain.strength import require_kan
from kanbench.training.callbacks import KeepBest, MovingAverage
from kanbench.training.checkpoints import FINAL_CHECKPOINT
from kanbench.training.config import as_list
from kanbench.training.module import TabularModule
from kanbench.training.precise import GaussNewton
from kanbench.training.run import InMemoryCLI
from kanbench.training.saved import Predictor, Run

# Those of the Trainer's options that are part of a recipe, and that name no class.
RECIPE_KEYS = ("accumulate_grad_batches", "gradient_clip_val", "gradient_clip_algorithm")
RECIPE_CALLBACKS = (MovingAverage, GaussNewton)


def prune_run(
    run: Run,
    edges: float = 0.5,
    nodes: float = 0.0,
    inputs: float = 0.0,
    tolerance: float = 0.005,
    epochs: int = 10,
) -> tuple[Run, dict[str, Any]]:
    """A pruned copy of a run, refitted by the run's own recipe, and what happened. The arguments are `Pruning`'s."""
    run.predictor.require_usable()
    require_kan(run.predictor.network)
    network = copy.deepcopy(run.predictor.network)
    # The run's config may be a stranger's, so the CLI does not get to build what it names.
    cli = InMemoryCLI()
    cli.model = TabularModule.load_from_checkpoint(run.folder / FINAL_CHECKPOINT, trust=run.trusted)
    cli.model.network = network.train()
    cli.datamodule = run.data()
    pruning = Pruning(epoch=0, edges=edges, nodes=nodes, inputs=inputs, tolerance=tolerance)
    recipe = {key: run.config["trainer"][key] for key in RECIPE_KEYS}
    named = {spec["class_path"]: spec.get("init_args", {}) for spec in as_list(run.config["trainer"]["callbacks"])}
    kept = [kind(**named[class_path(kind)]) for kind in RECIPE_CALLBACKS if class_path(kind) in named]
    callbacks = [pruning, *kept, KeepBest()]
    cli.train(run.config["seed_everything"] or 0, max_epochs=epochs, callbacks=callbacks, **recipe)
    predictor = Predictor(run.predictor.schema, run.predictor.encoder, network)
    return replace(run, predictor=predictor), pruning.results()
