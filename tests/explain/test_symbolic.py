"""Precise fits, and formulas read off their edges."""

import numpy as np
import pandas as pd
import pytest
import sympy

from kanbench import UserError
from kanbench.explain.symbolic import snap
from kanbench.training import run
from kanbench.training.saved import load_run

x, y, z = sympy.symbols("x y z")
LAW = sympy.exp(sympy.sin(sympy.pi * x) + y**2)


@pytest.fixture
def train(tmp_path):
    def fit(law, *configs, seed=0, shift=0):
        frame = pd.DataFrame(np.random.default_rng(seed).uniform(-1, 1, (1400, 3)), columns=["x", "y", "z"])
        frame["plan"] = np.resize(["a", "a", "b"], 1400)
        frame["f"] = sympy.lambdify([x, y, z], law)(frame.x, frame.y, frame.z) + shift * (frame.plan == "b")
        frame[[*sorted(map(str, law.free_symbols)), *["plan"] * bool(shift), "f"]].to_csv(
            tmp_path / "f.csv", index=False
        )
        options = {"data.path": tmp_path / "f.csv", "data.target": "f", "trainer.default_root_dir": tmp_path}
        return load_run(run.fit("table", *configs, options | {"seed_everything": seed}))

    return fit


@pytest.mark.slow
def test_the_precise_recipe_reaches_five_digits(train):
    assert train(LAW, "recipes/precise").result["test_rmse"] < 5e-5


def test_torchs_own_lbfgs_follows_a_refinement(train):
    refinement = {"class_path": "kanbench.explain.callbacks.GridRefinement", "init_args": {"epochs": [3]}}
    optimizer = {"class_path": "torch.optim.LBFGS", "init_args": {"line_search_fn": "strong_wolfe"}}
    options = {"model.optimizer": optimizer, "model.lr_scheduler": None, "data.batch_size": 5000, "model.hidden": []}
    options |= {"model.backbone.grid_range": [-2, 2], "trainer.max_epochs": 8}
    coarse, fine = (train(sympy.sin(6 * x), options, more) for more in ({}, {"trainer.callbacks": refinement}))
    assert fine.result["test_rmse"] < coarse.result["test_rmse"] / 3


def test_a_long_training_on_a_table_goes_on_learning(train):
    stored = train(sympy.sin(3 * x) + y**2, "backbones/additive", {"trainer.max_epochs": 60})
    assert stored.result["test_r2"] > 0.95


@pytest.mark.slow
def test_snap_recovers_a_law_from_a_pruned_kan(train):
    snapped = snap(train(LAW, "recipes/precise", {"model.hidden": [1]}))
    assert snapped.expression == LAW and snapped.tangled is None and snapped.scores["rmse"] < 1e-9
    assert len(snapped.edges) == 3 and snapped.edges.r2.min() > 0.99


@pytest.mark.slow
def test_snap_recovers_an_additive_law_with_a_category(train):
    law = 2 * sympy.sin(3 * x) + sympy.log(y + 2) + z**2
    snapped = snap(train(law, "recipes/precise", "backbones/additive", shift=3))
    difference = snapped.expression - law - 3 * sympy.Symbol("plan_is_b")
    assert abs(difference.subs({x: 2.5, y: 4, z: -3, "plan_is_b": 1})) < 1e-2  # far beyond the rows


@pytest.mark.parametrize("configs", [[], ["recipes/bagged", {"data.members": 2}]], ids=["wide", "bag"])
@pytest.mark.slow
def test_snap_says_when_a_network_is_too_tangled(train, configs):
    snapped = snap(train(LAW, *configs, {"trainer.max_epochs": 2}))
    assert snapped.expression is None and "too tangled" in str(snapped)


def test_the_precise_recipe_refuses_classes(tmp_path):
    with pytest.raises(UserError, match="regression"):
        run.fit("breast_cancer", "recipes/precise", {"trainer.default_root_dir": tmp_path})
