"""What each edit of a trained KAN does to its test accuracy, and how close its formula comes. Prints Markdown."""

import copy
import tempfile
from collections.abc import Iterator

import torch
from timing import table

from kanbench.explain.formula import find_formula
from kanbench.explain.grids import refine_grid, update_grid
from kanbench.explain.refit import prune_run
from kanbench.explain.strength import quality
from kanbench.training.run import fit
from kanbench.training.saved import load_run

DATASETS = ("gamma", "shuttle")


def column(dataset: str, scratch: str) -> Iterator[tuple[str, str]]:
    run = load_run(fit(dataset, {"trainer.default_root_dir": scratch, "trainer.enable_progress_bar": False}))
    network, rows = run.predictor.network, run.data().prepared.tensors

    def accuracy(own: torch.nn.Module) -> str:
        return f"{100 * quality(own, rows['test']):.2f}"

    yield "As trained", accuracy(network)
    refine_grid(refined := copy.deepcopy(network))
    change = (refined(rows["test"][0]) - network(rows["test"][0])).abs().max()
    yield "After `refine_grid`, largest change in a logit", f"{change:.0e}"
    for label, validation in (("without validation rows", None), ("with them", rows["val"])):
        update_grid(moved := copy.deepcopy(network), rows["train"][0], validation)
        yield f"After `update_grid`, {label}", accuracy(moved)
    yield "After `prune_run`: half of the edges, and ten more epochs", accuracy(prune_run(run)[0].predictor.network)
    yield "`find_formula`, as printed", f"{100 * find_formula(run).scores['accuracy']:.2f}"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        columns = [dict(column(dataset, folder)) for dataset in DATASETS]
    table("Edits", ["Test accuracy", *DATASETS], ([label, *(own[label] for own in columns)] for label in columns[0]))
