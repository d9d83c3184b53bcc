"""Whole commands and the estimator, beside their peers."""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
import types
from collections.abc import Callable, Iterator
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch
from reference import cox_de_boor_kan, paper_mlp, plain_epoch
from sklearn.preprocessing import StandardScaler
from timing import kanbench, python, race, seconds, table
from torch.nn import functional as F

from kanbench import fixes
from kanbench.cli import main
from kanbench.data.datasets import BreastCancer, Gamma, Spam
from kanbench.estimators import KANClassifier
from kanbench.training.run import fit

STUDY = Path(__file__).parents[1] / "results" / "paper"
# Training rows, inputs and classes under the paper's protocol.
PAPER_SIZES = {
    "breast_cancer": (455, 30, 2),
    "spam": (3_680, 57, 2),
    "musk": (5_278, 166, 2),
    "dry_bean": (10_888, 16, 7),
    "gamma": (15_216, 10, 2),
    "adult": (36_177, 103, 2),
    "shuttle": (46_400, 7, 7),
    "diabetes": (202_944, 19, 2),
    "poker_dealt": (820_008, 10, 10),
}


def start(scratch: Path) -> None:
    fitting = ("fit", "--config", "dry_bean", "--trainer.default_root_dir", scratch)
    kanbench(*fitting)
    pairs = [(python("-c", "import lightning")[0], kanbench(*fitting)[0]) for _ in range(3)]
    importing, cached = np.median(pairs, axis=0)
    first = kanbench(*fitting, env=os.environ | {"NUMBA_CACHE_DIR": str(scratch / "numba")})[0]
    times = {
        "`import lightning`": importing,
        "`fit` on Dry Bean": cached,
        "the same, compiling the kernels": first,
        "`--help`": kanbench("--help")[0],
        "`report` on 900 runs": kanbench("report", shutil.copytree(STUDY, scratch / "study"))[0],
    }
    table("Whole processes", ["Command", "Seconds"], ([name, f"{value:.2f}"] for name, value in times.items()))


def private(scratch: Path) -> None:
    """Whole runs with each private name in kanbench.fixes that serves speed, and with its fallback."""
    cases = {
        "`is_transformed`, without which no kernel runs": (["gamma"], "is_transformed", lambda x: True),
        "`has_hooks`, without which no bag is stacked": (["gamma", "recipes/bagged"], "has_hooks", lambda layer: True),
        "`onednn_linear`": (["gamma", "backbones/mlp", {"model.hidden": [256, 256]}], "onednn_linear", F.linear),
    }
    quiet = {"trainer.enable_progress_bar": False, "trainer.default_root_dir": scratch}

    def rows() -> Iterator[list[str]]:
        for label, (layers, name, fallback) in cases.items():

            def run(layers: list = layers) -> None:
                fit(*layers, quiet)

            def run_without(name: str = name, fallback: object = fallback, run: Callable = run) -> None:
                with patch.object(fixes, name, fallback):
                    run()

            with_it, without = race([run, run_without])
            yield [label, f"{with_it:.2f}", f"{without:.2f}"]

    table("A whole run on Gamma", ["Private name", "With it, s", "Without, s"], rows())


def _write_table(path: Path, rows: int) -> Path:
    generator = np.random.default_rng(rows)
    frame = pd.DataFrame(generator.normal(size=(rows, 10)).round(4)).add_prefix("x")
    for name, levels in (("shop", 30), ("plan", 4)):
        frame[name] = generator.choice([f"{name} {level}" for level in range(levels)], rows)
    frame["y"] = np.where(np.sin(2 * frame.x0) + frame.x1 * frame.x2 + generator.normal(size=rows) > 0, "yes", "no")
    frame.to_csv(path, index=False)
    return path


def _compare(scratch: Path, rows: int) -> None:
    path = _write_table(scratch / f"table_{rows}.csv", rows)
    time, _ = kanbench("compare", path, "--target", "y", "--out", scratch / f"compared_{rows}")
    table("`compare`, 12 columns", ["Rows", "Seconds"], [[f"{rows:,}", f"{time:.1f}"]])


def wide(scratch: Path) -> None:
    generator = np.random.default_rng(0)
    decimals = pd.DataFrame(generator.normal(size=(1_000, 3_000)).round(4))
    counts = pd.DataFrame(generator.integers(30, size=(1_000, 700)))
    words = pd.DataFrame(generator.choice(["red", "green", "blue"], (1_000, 300)))
    mixed = pd.concat([decimals.iloc[:, :2_000], counts, words], axis=1, ignore_index=True)

    def rows() -> Iterator[list[str]]:
        for name, frame in {"decimals": decimals, "2,000 decimals, 700 counts and 300 categories": mixed}.items():
            frame.add_prefix("x").assign(y=generator.integers(2, size=1_000)).to_csv(scratch / "wide.csv", index=False)
            yield [name, f"{kanbench('compare', scratch / 'wide.csv', '--target', 'y', '--dry-run')[0]:.1f}"]

    table("`compare --dry-run`, 3,000 columns by 1,000 rows", ["Columns", "Seconds"], rows())


def planning(scratch: Path) -> None:
    """Each in a fresh process, after its imports."""
    datasets = {name: {} for name in ("breast_cancer", "spam", "gamma", "dry_bean", "shuttle")}
    repeats = {"seed_everything": list(range(10)), "data.fold": list(range(5))}
    sweeps = {
        "ten widths": {"models": {name: {"widths": list(range(1, 11))} for name in ("kan", "mlp")}},
        "ten trials": {"trials": 10, "models": {name: {"space": f"spaces/{name}.yaml"} for name in ("kan", "mlp")}},
    }
    code = """import pathlib, sys, time; from kanbench.study import plan, spec
start, sweep = time.perf_counter(), spec.read_sweep(pathlib.Path(sys.argv[1]))
print(sum(len(plan.plan_dataset(sweep, name)) for name in sweep.datasets), f"{time.perf_counter() - start:.1f}")"""

    def rows() -> Iterator[list[str]]:
        for name, sweep in sweeps.items():
            (path := scratch / "plan.yaml").write_text(json.dumps({"datasets": datasets, "grid": repeats, **sweep}))
            yield [name, *subprocess.check_output([sys.executable, "-c", code, path], text=True).split()]

    table("Planning two models on five data sets, five folds and ten seeds", ["With", "Points", "Seconds"], rows())


def million(scratch: Path) -> None:
    _compare(scratch, 1_000_000)


def bag() -> None:
    def rows() -> Iterator[list[str]]:
        for name, data, count in (
            ("breast_cancer", BreastCancer(), 569),
            ("spam", Spam(), 4_601),
            ("gamma", Gamma(), 8_000),
        ):
            chosen = np.random.default_rng(0).permutation(len(data.table.target))[:count]
            x, y = data.table.features.iloc[chosen], data.table.target[chosen]
            # So few epochs that none stops early.
            fits = [partial(KANClassifier(members=members, epochs=12).fit, x, y) for members in (1, 8)]
            one, eight = race(fits, rounds=2)
            yield [name, f"{count:,}", f"{one:.2f}", f"{eight:.2f}", f"{eight / one:.1f}"]

    table("The estimator, 12 epochs", ["Table", "Rows", "One member, s", "Eight, s", "Ratio"], rows())


def small(scratch: Path) -> None:
    _compare(scratch, 1_000)


def tables(scratch: Path) -> None:
    _compare(scratch, 10_000)

    def rows() -> Iterator[list[str]]:
        for count in (100, 100_000, 1_000_000):
            path = _write_table(scratch / "rows.csv", count)
            configs = ("--config", "table", "--config", "recipes/strong", "--trainer.default_root_dir", scratch)
            time, peak = kanbench("fit", *configs, "--data.path", path, "--data.target", "y", "--trainer.max_epochs=5")
            yield [f"{count:,}", f"{time:.1f}", f"{peak:,.0f}"]

    table("`fit` of one plain KAN for 5 epochs, whole processes", ["Rows", "Seconds", "Peak MB"], rows())


def predict(scratch: Path) -> None:
    train, few, many = (_write_table(scratch / f"rows_{count}.csv", count) for count in (10_000, 100, 1_000_000))
    (reading,) = race([partial(pd.read_csv, many)])
    options = {"data.path": train, "data.target": "y", "trainer.default_root_dir": scratch}
    models = {
        "One KAN": ("recipes/bagged", 1),
        "Sixteen": ("recipes/bagged", 16),
        "Eight CatBoosts": ("baselines/catboost", 8),
    }

    def rows() -> Iterator[list[str]]:
        for name, (config, members) in models.items():
            run = fit("table", config, options | {"data.members": members, "trainer.enable_progress_bar": False})
            tries = [
                [kanbench("predict", run, path, "--out", run / path.name) for path in (few, many)] for _ in range(3)
            ]
            (start_up, _), (time, peak) = np.median(tries, axis=0)
            yield [name, f"{start_up:.1f}", f"{time:.1f}", f"{(time - start_up) / reading:.1f}", f"{peak:,.0f}"]

    headings = ["Model", "100 rows, s", "A million, s", f"The difference, over pandas' {reading:.2f} s", "Peak MB"]
    table("`predict`, whole processes", headings, rows())


def coverage(scratch: Path) -> None:
    """Of `predict --interval 0.9`, from a run on half of each regression's rows, on the other half."""
    folder = Path(os.environ["KANBENCH_DATA"], "development")

    def rows() -> Iterator[list[str]]:
        for about in pd.read_csv(folder / "index.csv").query("task == 'regression'").itertuples():
            frame = pd.read_csv(folder / f"{about.name}.csv.gz").sample(frac=1, random_state=0)[:8_000]
            frame[::2].to_csv(scratch / "old.csv", index=False)
            frame[1::2].to_csv(scratch / "new.csv", index=False)
            options = {"data.path": scratch / "old.csv", "data.target": about.target, "data.task": "regression"}
            options |= {"trainer.default_root_dir": scratch, "trainer.enable_progress_bar": False}
            run = fit("table", "recipes/bagged", options)
            main(["predict", str(run), str(scratch / "new.csv"), f"--out={run / 'new.csv'}", "--interval=0.9"])
            found, true = pd.read_csv(run / "new.csv"), frame[about.target].to_numpy()[1::2]
            yield [about.name, f"{len(true):,}", f"{((found.lower <= true) & (true <= found.upper)).mean():.1%}"]

    with redirect_stdout(None):
        covered = list(rows())
    table("Coverage of a 90% interval", ["Table", "New rows", "Covered"], covered)


def export(scratch: Path) -> None:
    train = _write_table(scratch / "rows.csv", 2_000)
    options = {"data.path": train, "data.target": "y", "trainer.default_root_dir": scratch}
    scoring = """
import sys, numpy as np, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1])
types = {"numbers": float, "codes": int}
session.run(None, {item.name: np.ones((100_000, item.shape[1]), types[item.name]) for item in session.get_inputs()})
"""

    def rows() -> Iterator[list[str]]:
        for config, members in (
            ("baselines/linear", 1),
            ("baselines/boosting", 1),
            ("baselines/boosting", 8),
            ("recipes/bagged", 8),
        ):
            run = fit("table", config, options | {"data.members": members, "trainer.enable_progress_bar": False})
            writing = np.median([kanbench("export", run, "--out", run / "model.onnx")[0] for _ in range(3)])
            time, peak = python("-c", scoring, run / "model.onnx")
            yield [f"`{config}`", members, f"{writing:.1f}", f"{time:.1f}", f"{peak:,.0f}"]

    headings = ["Model", "Members", "`export`, s", "100,000 rows in ONNX Runtime, s", "Peak MB"]
    table("`export`, whole processes", headings, rows())


def _imodelsx_classifier() -> object:
    """Its package imports transformers and spaCy, which its KAN does not use, so only that part is loaded."""
    spec, package = importlib.util.find_spec("imodelsx"), types.ModuleType("imodelsx")
    package.__path__ = list(spec.submodule_search_locations)
    sys.modules["imodelsx"] = package
    return importlib.import_module("imodelsx.kan.kan_sklearn").KANClassifier()


def estimator() -> None:
    torch.set_num_threads(os.cpu_count())
    data = Gamma(val_fraction=0)
    (train, _, test), x, y = data.prepared.split, data.table.features.to_numpy(), data.table.target
    x = StandardScaler().fit(x[train]).transform(x)  # imodelsx does not scale
    KANClassifier(epochs=1).fit(x[::30], y[::30])

    def rows() -> Iterator[list[str]]:
        for name, model in (("kanbench", KANClassifier()), ("imodelsx", _imodelsx_classifier())):
            with open(os.devnull, "w") as nowhere, redirect_stdout(nowhere), redirect_stderr(nowhere):
                time = seconds(lambda model=model: model.fit(x[train], y[train]))
            yield [name, f"{time:.1f}", f"{100 * np.mean(model.predict(x[test]) == y[test]):.2f}"]

    table("`KANClassifier.fit` on Gamma, default settings", ["Library", "Seconds", "Test accuracy"], rows())


def _plain_sweep_seconds(dataset: str) -> float:
    """Extrapolated from 20 batches at three widths of each model. It leaves out start-up and scoring."""
    rows, inputs, classes = PAPER_SIZES[dataset]
    sample, unit = min(rows, 20 * 512), 10 if dataset == "poker_dealt" else 1
    x, y, times = torch.randn(sample, inputs), torch.randint(classes, [sample]), []
    for width in (unit, 5 * unit + unit // 2, 10 * unit):
        for network in (cox_de_boor_kan([inputs, width, classes]), paper_mlp([inputs, 10 * width, classes])):
            optimizer = torch.optim.AdamW(network.parameters(), lr=0.01, weight_decay=1e-4)
            plain_epoch(network, optimizer, x[:1024], y[:1024])
            times.append(seconds(lambda network=network, optimizer=optimizer: plain_epoch(network, optimizer, x, y)))
    return float(np.mean(times)) * rows / sample * 10 * 100  # ten epochs in each of a hundred runs


def _sweeps(scratch: Path, subsets: dict[str, list[str]]) -> None:
    torch.set_num_threads(os.cpu_count())

    def rows() -> Iterator[list[str]]:
        for name, datasets in subsets.items():
            plain = sum(map(_plain_sweep_seconds, datasets))
            ours, _ = kanbench("sweep", "sweeps/paper", "--datasets", *datasets, "--out", scratch / name)
            yield [name, f"{ours:,.0f}", f"{plain:,.0f}", f"{plain / ours:.1f}x"]

    table("The paper's sweep", ["Data sets", "kanbench, s", "Plain loop, s (extrapolated)", "Speed-up"], rows())


def dry_bean(scratch: Path) -> None:
    _sweeps(scratch, {"dry_bean": ["dry_bean"]})


def diabetes(scratch: Path) -> None:
    _sweeps(scratch, {"diabetes": ["diabetes"]})


def study(scratch: Path) -> None:
    _sweeps(scratch, {"all": list(PAPER_SIZES)})
