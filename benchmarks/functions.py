"""Precise fits of noise-free functions, beside pykan, and the formulas that `snap` reads off them.

The recipe was tuned on the first function alone. Run this with `make benchmark PARTS="precise scaling snapping"`.
"""

import contextlib
import io
import logging
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import sympy
import torch
from matplotlib.figure import Figure
from timing import table

from kanbench.explain.refit import prune_run
from kanbench.explain.symbolic import snap
from kanbench.reporting.page import style
from kanbench.training.run import fit
from kanbench.training.saved import Run, load_run

SEEDS = range(100, 105)
ROWS = 1_000  # to train on, and as many to test on
# Each with the hidden widths that represent it exactly, which pykan gets.
FUNCTIONS = {
    "exp(sin(pi*x) + y**2)": [1],
    "tanh(x**3 - 2*y)": [1],
    "log(3 + x**2 + sin(2*y) + z)": [1],
    "sin(x**2 + y**2) + exp(x - y)": [2],
    "x / (2 + y)": [2],
}
ADDITIVE = ["2*sin(3*x) + y**2", "exp(x) - 3*log(y + 2) + z**3", "sqrt(x + 2) + 1/(y + 3) + 5*z"]
FIGURE = Path(__file__).parents[1] / "docs/scaling.png"


def _rows(text: str, seed: int) -> pd.DataFrame:
    law = sympy.sympify(text)
    symbols = sorted(law.free_symbols, key=str)
    values = np.random.default_rng(seed).uniform(-1, 1, (2 * ROWS, len(symbols)))
    return pd.DataFrame(values, columns=list(map(str, symbols))).assign(f=sympy.lambdify(symbols, law)(*values.T))


def _fit(scratch: Path, text: str, seed: int, *configs: Any) -> tuple[Run, float]:
    logging.getLogger("kanbench").disabled = True  # each float64 run would say that it has no kernel
    _rows(text, seed).to_csv(scratch / "rows.csv", index=False)
    data = {"data.path": scratch / "rows.csv", "data.target": "f", "data.folds": 2, "data.val_fraction": 0}
    others = {"seed_everything": seed, "trainer.default_root_dir": scratch, "trainer.enable_progress_bar": False}
    start = time.perf_counter()
    folder = fit("table", "recipes/precise", data | others, *configs)
    return load_run(folder), time.perf_counter() - start


def _pykan(scratch: Path, text: str, seed: int, hidden: list[int]) -> tuple[float, float]:
    """As in its own tutorial on grid refinement."""
    from kan import KAN

    rows = torch.tensor(_rows(text, seed).to_numpy(), dtype=torch.float32)
    data = {"train_input": rows[:ROWS, :-1], "train_label": rows[:ROWS, -1:]}
    data |= {"test_input": rows[ROWS:, :-1], "test_label": rows[ROWS:, -1:]}
    start = time.perf_counter()
    with (
        contextlib.chdir(scratch),
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.redirect_stderr(io.StringIO()),
    ):
        model = KAN([rows.shape[1] - 1, *hidden, 1], grid=3, k=3, seed=seed)
        for grid in (3, 5, 10, 20, 50):
            model = model.refine(grid) if grid > 3 else model
            error = model.fit(data, opt="LBFGS", steps=40)["test_loss"][-1]
    return float(np.nan_to_num(error, nan=np.inf)), time.perf_counter() - start


def _summary(results: list[tuple[float, float]]) -> list[str]:
    errors, seconds = np.transpose(results)
    return [f"{np.median(errors):.0e}", f"{errors.max():.0e}", f"{np.median(seconds):.1f}"]


def precise(scratch: Path) -> None:
    torch.set_num_threads(1)

    def rows() -> Iterator[list[object]]:
        for text, hidden in FUNCTIONS.items():
            cells = []
            for configs in ([], ["recipes/precise_float64"]):
                runs = [_fit(scratch, text, seed, *configs) for seed in SEEDS]
                cells += _summary([(run.result["test_rmse"], seconds) for run, seconds in runs])
            yield [f"`{text}`", *cells, *_summary([_pykan(scratch, text, seed, hidden) for seed in SEEDS])]

    headings = [cell for name in ("kanbench", "float64", "pykan") for cell in (f"{name}: median", "worst", "s")]
    table("Test RMSE over five seeds, and median seconds", ["Function", *headings], rows())


def scaling(scratch: Path) -> None:
    """Error against the grid's size for a KAN, and against the width for an MLP with the same optimiser."""
    text, refinement = next(iter(FUNCTIONS)), "kanbench.explain.callbacks.GridRefinement"

    def median(*configs: Any) -> float:
        return float(np.median([_fit(scratch, text, seed, *configs)[0].result["test_rmse"] for seed in SEEDS[:3]]))

    float64 = {"trainer.precision": "64-true", "trainer.max_epochs": 60}
    kan = {}
    for count, grid in enumerate((5, 16, 38, 82)):
        refining = {"class_path": refinement, "init_args": {"epochs": [3, 8, 16][:count]}}
        kan[grid] = median(float64, {"trainer.callbacks": refining})
    mlp = {}
    plain = [{"trainer.callbacks": None}, {"trainer.callbacks": "kanbench.training.precise.GaussNewton"}]
    for width in (4, 8, 16, 32):
        mlp[width] = median("backbones/mlp", *plain, float64, {"model.hidden": [width, width]})
    with style():
        figure = Figure((7, 2.8), layout="constrained")
        left, right = figure.subplots(1, 2, sharey=True)
        for axes, errors, label in ((left, kan, "KAN [2, 2, 1]: grid intervals"), (right, mlp, "MLP [2, w, w, 1]: w")):
            axes.loglog(list(errors), list(errors.values()), "o-")
            axes.set_xticks(list(errors), map(str, errors))
            axes.set_xticks([], minor=True)
            axes.set_xlabel(label)
        left.set_ylabel("Test RMSE")
        left.yaxis.set_major_formatter("{x:.0e}")  # the default needs mathtext, which the style turns off
        figure.savefig(FIGURE, dpi=110)
    errors = [[name, size, f"{error:.0e}"] for name, own in (("KAN", kan), ("MLP", mlp)) for size, error in own.items()]
    table(f"Median test RMSE on {text}", ["Model", "Grid or width", "RMSE"], errors)


def _is_recovered(text: str, expression: Any) -> bool:
    """Whether it is the law, to three digits, far beyond the rows."""
    law = sympy.sympify(text)
    points = [dict.fromkeys(law.free_symbols, value) for value in (1.7, 2.9)]
    try:
        return all(abs(complex((expression / law).subs(point)) - 1) < 1e-3 for point in points)
    except TypeError:
        return False


def snapping(scratch: Path) -> None:
    def rows() -> Iterator[list[object]]:
        for text in (*list(FUNCTIONS)[:3], *ADDITIVE):
            formulas = []
            for seed in SEEDS:
                if text in ADDITIVE:
                    run = _fit(scratch, text, seed, "backbones/additive")[0]
                else:
                    run = prune_run(_fit(scratch, text, seed)[0], edges=0, nodes=0.5)[0]
                formulas.append(snap(run).expression)
            recovered = sum(_is_recovered(text, formula) for formula in formulas)
            yield [f"`{text}`", f"{recovered} of {len(formulas)}", f"`{formulas[0]}`"]

    table("Formulas read off the edges", ["Law", "Recovered", "The first seed's formula"], rows())
