"""How often `find_formula` recovers a physical law, beside plain Operon given as many seconds. Prints Markdown."""

import argparse
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import sympy
from laws import DEVELOPMENT, UNSEEN, USUAL
from pyoperon.sklearn import SymbolicRegressor
from timing import table

from kanbench.explain.formula import find_formula
from kanbench.explain.search import FUNCTIONS
from kanbench.training.run import fit
from kanbench.training.saved import load_run

ROWS = 2_500
NOISE = 0.01
IRRELEVANT = ["z1", "z2", "z3"]
PEER_SECONDS = 15
HOLDS = 0.999  # the R² against the law itself, on ranges twice as wide


def sample(law: Any, ranges: dict[str, tuple[float, float]], seed: int, stretch: float = 1) -> pd.DataFrame:
    generator, columns = np.random.default_rng(seed), {}
    for name in [*sorted(map(str, law.free_symbols)), *IRRELEVANT]:
        low, high = ranges.get(name, USUAL)
        columns[name] = generator.uniform(low, low + stretch * (high - low), ROWS)
    return pd.DataFrame(columns)


def values(expression: Any, frame: pd.DataFrame) -> np.ndarray:
    with np.errstate(all="ignore"):
        return sympy.lambdify(list(frame), expression)(*frame.to_numpy().T) + np.zeros(len(frame))


def functions(expression: Any) -> set[Any]:
    return {sympy.sin if call.func is sympy.cos else call.func for call in expression.atoms(sympy.Function)}


def verdict(found: Any, law: Any, wide: pd.DataFrame) -> tuple[bool, bool]:
    """Whether it holds on the wider ranges, and whether it also reads as the law does."""
    truth = values(law, wide)
    rows = abs(truth) <= np.nanquantile(abs(truth), 0.95)  # the wider ranges may reach the law's own poles
    holds = bool(1 - np.mean((values(found, wide) - truth)[rows] ** 2) / truth[rows].var() > HOLDS)
    # Short, with one decimal at most, in the law's own variables, and with no function that the law lacks.
    is_short = sympy.count_ops(found) <= sympy.count_ops(law) + 3 and len(found.atoms(sympy.Float)) <= 1
    is_alike = found.free_symbols == law.free_symbols and functions(found) <= functions(law)
    return holds, holds and is_short and is_alike


def ours(frame: pd.DataFrame) -> tuple[Any, float]:
    """From a CSV file, by the default recipe. The seconds are those of the search."""
    with tempfile.TemporaryDirectory() as folder:
        frame.to_csv(path := Path(folder, "law.csv"), index=False)
        settings = {"data.path": str(path), "data.target": "y", "trainer.default_root_dir": folder, "threads": 1}
        run = load_run(fit("table", "recipes/bagged", settings | {"trainer.enable_progress_bar": False}))
        start = time.process_time()
        return find_formula(run).expressions["y"], time.process_time() - start


def plain_operon(frame: pd.DataFrame) -> Any:
    """As its documentation advises: a front of error and length, and the shortest description of the data on it."""
    x, y = frame.drop(columns="y")[:1000], frame.y[:1000].to_numpy(copy=True)
    budget = {"max_time": PEER_SECONDS, "generations": 10**6, "max_evaluations": 10**9}
    search = SymbolicRegressor(FUNCTIONS, objectives=["r2", "length"], optimizer_iterations=5, random_state=0, **budget)
    search.set_params(uncertainty=[NOISE * y.std()], max_length=30).fit(x, y)
    return sympy.sympify(search.get_model_string(search.model_, 12, list(x)), {name: sympy.Symbol(name) for name in x})


def row(number: int, name: str, with_peer: bool) -> list[Any]:
    text, ranges = (DEVELOPMENT | UNSEEN)[name]
    law = sympy.sympify(text)
    frame, wide = sample(law, ranges, number), sample(law, ranges, 1000 + number, stretch=2)
    y = values(law, frame)
    # Half of the laws get noise of one size, and half noise in proportion to the value.
    noise = NOISE * (abs(y) if number % 2 else y.std())
    frame["y"] = y + noise * np.random.default_rng(2000 + number).normal(size=ROWS)
    found, seconds = ours(frame)
    peer = verdict(plain_operon(frame), law, wide) if with_peer else (None, None)
    printed = sympy.sstr(found, full_prec=False)
    return [name, f"`{text}`", f"`{printed}`", *verdict(found, law, wide), round(seconds, 1), *peer]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=["development", "unseen"])
    parser.add_argument("--no-peer", action="store_true")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", module="pyoperon")
    headings = ["Law", "As written", "Found", "Holds", "And is short", "CPU s", "Operon holds", "And is short"]
    numbers = {name: number for number, name in enumerate(DEVELOPMENT | UNSEEN)}
    for title in options.sets:
        laws = {"development": DEVELOPMENT, "unseen": UNSEEN}[title]
        table(f"The {title} laws", headings, (row(numbers[name], name, not options.no_peer) for name in laws))
