import gc
import importlib
import os
import re
import sys
import textwrap
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import ucimlrepo.fetch
from hypothesis import HealthCheck, settings

from kanbench.cli import main

settings.register_profile(
    "quick", max_examples=25, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")
torch.set_num_threads(1)
REAL_DATA = os.environ.get("KANBENCH_DATA")


def pytest_configure():
    os.environ["OMP_NUM_THREADS"] = "1"  # for the workers and their children, whose idle threads would spin


def pytest_collection_finish():
    gc.freeze()  # the imports make a million lasting objects, which every collection would walk
    gc.set_threshold(200_000, 20, 100)  # as the command does


@pytest.fixture(autouse=True, scope="session")
def isolated(tmp_path_factory):
    """No test sees the user's data or cache, or can reach UCI or OpenML."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KANBENCH_DATA", str(tmp_path_factory.mktemp("data")))
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        patch.setattr(ucimlrepo.fetch, "API_BASE_URL", "offline:")
        patch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.mktemp("config")))
        import openml  # only now, since it makes folders as it is imported

        patch.setattr(openml.config, "server", "offline:")
        yield


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def repo():
    return Path(__file__).parents[1]


@pytest.fixture
def real_data(monkeypatch):
    """Returns the path of a file in the data folder, and skips the test without it."""

    def find(name):
        if not (REAL_DATA and Path(REAL_DATA, name).exists()):
            pytest.skip(f"needs {name} in KANBENCH_DATA")
        monkeypatch.setenv("KANBENCH_DATA", REAL_DATA)
        return Path(REAL_DATA, name)

    return find


@pytest.fixture(scope="session")
def cli():
    return lambda *args: main([str(arg) for arg in args])


@pytest.fixture
def printed_score(cli, capsys):
    """Runs a command, and reads the one score that it prints under a label. Its digits differ between CPUs."""

    def read(label, *args):
        capsys.readouterr()
        cli(*args)
        (score,) = re.findall(rf"^{label} +(\S+) *$", capsys.readouterr().out, re.MULTILINE)
        return float(score)

    return read


@pytest.fixture(scope="session")
def command(repo):
    """The start of a command line that runs kanbench in a process of its own."""
    return [sys.executable, str(repo / "src/main.py")]


@pytest.fixture
def own_code(tmp_path, monkeypatch):
    """Writes a module of the user's, importable here and in new processes, and forgotten afterwards."""
    folder = tmp_path / "code"
    folder.mkdir()
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setenv("PYTHONPATH", str(folder))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(name, text):
        (folder / f"{name}.py").write_text(textwrap.dedent(text))
        importlib.invalidate_caches()

    yield write
    for path in folder.glob("*.py"):
        sys.modules.pop(path.stem, None)


@pytest.fixture(scope="session")
def fit(cli, tmp_path_factory):
    """Runs `kanbench fit` and returns the run's folder."""

    def run(*args):
        root = tmp_path_factory.mktemp("runs")
        cli("fit", *args, "--trainer.default_root_dir", root)
        return root / "version_0"

    return run


@pytest.fixture(scope="session")
def customers(tmp_path_factory):
    """A table with an identifier, gaps, a category and a date. `spend` depends on age and plan only."""
    generator, rows = np.random.default_rng(0), 600
    frame = pd.DataFrame(
        {
            "id": [f"C-{number}" for number in range(rows)],
            "age": generator.uniform(18, 80, rows).round(1),
            "noise": generator.normal(size=rows).round(4),
            "plan": generator.choice(["Basic", "Plus", "$Pro$ <b>"], rows),
            "joined": pd.Timestamp("2020-01-01") + pd.to_timedelta(generator.integers(900, size=rows), "D"),
        }
    )
    frame["spend"] = (5000 + 20 * frame.age + 300 * (frame.plan == "Plus") + generator.normal(0, 20, rows)).round(2)
    frame["tier"] = np.where(frame.spend > 6100, "=high", "low")
    frame.loc[::25, "noise"] = np.nan
    path = tmp_path_factory.mktemp("tables") / "customers.csv"
    frame.to_csv(path, index=False)
    return path


@pytest.fixture(scope="session")
def fit_table(fit):
    def run(path, target, *args):
        short = ("--trainer.max_epochs=8", "--model.hidden=[6]")
        return fit("-c", "table", "-c", "recipes/strong", "--data.path", path, "--data.target", target, *short, *args)

    return run


@pytest.fixture(scope="session")
def tier_run(fit_table, customers):
    return fit_table(customers, "tier", "--data.drop=[spend]")


@pytest.fixture(scope="session")
def spend_run(fit_table, customers):
    return fit_table(customers, "spend", "--data.drop=[tier]", "-c", "backbones/additive")


@pytest.fixture(scope="session")
def gamma_run(fit):
    return fit("-c", "gamma")
