import json
from dataclasses import replace

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from lightning.pytorch import Callback
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import TargetEncoder

from kanbench import UserError
from kanbench.data.base import TableModule
from kanbench.data.table import Table
from kanbench.explain.inspection import Inspection
from kanbench.nn import GatedKAN
from kanbench.training.callbacks import KeepBest, MovingAverage
from kanbench.training.module import TabularModule
from kanbench.training.run import InMemoryCLI
from kanbench.training.saved import load_run

ENCODED = {"scaling": "both", "target_means": "cross_fitted", "target_encoding": True, "category_counts": True}


def shops(rows=900, levels=40, seed=0):
    generator = np.random.default_rng(seed)
    shop, tariff, x = generator.integers(levels, size=rows), generator.integers(25, size=rows), generator.random(rows)
    y = 3 * generator.normal(size=levels)[shop] + 3 * generator.normal(size=25)[tariff] + x
    features = {"shop": [f"s{number}" for number in shop], "tariff": tariff, "x": x}
    return pd.DataFrame(features).assign(y=y + generator.normal(size=rows))


def table_of(frame, task="regression"):
    return Table.build(frame.drop(columns="y"), frame.y, task)


def fit_in_memory(module, data, seed, **options):
    cli = InMemoryCLI()
    cli.model, cli.datamodule = module, data
    cli.train(seed, **options)


@pytest.fixture(scope="module")
def bagged(fit, tmp_path_factory):
    def run(frame, *args):
        path = tmp_path_factory.mktemp("table") / "rows.csv"
        frame.to_csv(path, index=False)
        short = ("--data.members=3", "--trainer.max_epochs=6", "--model.hidden=[12]")
        return load_run(
            fit("-c", "table", "-c", "recipes/bagged", "--data.path", path, "--data.target=y", *short, *args),
            trust=["mine"],
        )

    return run


@given(members=st.integers(2, 9), kind=st.sampled_from(["groups", "times", "duplicates"]), seed=st.integers(0, 99))
def test_members_respect_groups_duplicates_and_time(members, kind, seed):
    keys = np.random.default_rng(seed).integers(150, size=240)
    table = table_of(pd.DataFrame({"a": keys * 0.1, "b": keys**2, "y": keys * 2.0}))
    table = table if kind == "duplicates" else replace(table, **{kind: keys})
    prepared = TableModule(members=members, split_seed=seed).with_table(table).prepared
    held_out = np.concatenate([member.val for member in prepared.members])
    assert len(set(held_out)) == len(held_out) and not set(keys[prepared.split.train]) & set(keys[prepared.split.test])
    for train, val in prepared.members:
        assert len(val) and not set(keys[train]) & set(keys[val])
        assert keys[train].max() < keys[val].min() if kind == "times" else len(train) + len(val) == len(held_out)


def test_no_input_of_a_member_depends_on_the_targets_that_it_holds_out():
    frame = shops()
    before = TableModule(members=4, **ENCODED).with_table(table_of(frame)).prepared
    frame.loc[np.r_[before.members[1].val, before.split.test], "y"] *= -5
    after = TableModule(members=4, **ENCODED).with_table(table_of(frame)).prepared
    assert sum(len(block.columns) for block in before.encoder.blocks if block.uses_target) == 4 * 2
    for part in ("train", "val", "test"):
        assert before.member(1).tensors[part][0].equal(after.member(1).tensors[part][0])
        assert not before.member(0).tensors[part][0].equal(after.member(0).tensors[part][0])


@pytest.mark.parametrize("grouped", [False, True])
def test_target_encoding_is_scikit_learns_and_holds_no_rows_own_target(grouped):
    generator = np.random.default_rng(0)
    level = generator.integers(700, size=2000)
    y = generator.normal(size=700)[level] if grouped else generator.normal(size=2000)
    table = table_of(pd.DataFrame({"level": level.astype(str), "y": y}))
    table.groups = level if grouped else None
    prepared = TableModule(target_encoding=True).with_table(table).prepared
    inputs, target = prepared.tensors["train"]
    assert np.corrcoef(inputs[:, 0], target)[0, 1] < 0.1
    rows = table.features.iloc[prepared.split.train]
    reference = TargetEncoder(smooth=0.1 if grouped else 10.0).fit(rows, y[prepared.split.train]).transform(rows)
    found = prepared.encoder.encode(*prepared.schema.arrays(rows))
    assert np.corrcoef(found[:, 0], reference[:, 0])[0, 1] > 0.999


@pytest.mark.slow
@pytest.mark.parametrize("model", [None, "lightgbm"])
def test_thousands_of_levels_are_used(bagged, model):
    frame = shops(12_000, levels=1_500)
    options = (
        [
            "-c",
            f"baselines/{model}",
            "--baseline.learning_rate=0.5",
            "--baseline.cat_smooth=1",
            "--baseline.min_data_per_group=1",
            "--baseline.min_child_samples=2",
        ]
        if model
        else ["--trainer.max_epochs=3"]
    )
    run = bagged(frame, "--data.members=2", *options)
    assert len(run.predictor.schema.vocabulary["shop"]) > 1_400
    assert run.result["test_rmse"] < (2.5 if model else 2.0)  # without the shops, it is 3.2


def test_out_of_fold_scores_of_noise_are_chance(bagged):
    frame = shops(1500, levels=400).assign(y=np.random.default_rng(1).integers(2, size=1500))
    run = bagged(frame, "--trainer.callbacks=null")
    found = run.predictions("val")
    assert len(found.rows) == run.result["rows_train"] == 1200 and run.result["bag_members"] == 3
    assert roc_auc_score(found.target, found.answers[:, 1]) == pytest.approx(0.5, abs=0.06)


OWN = """
    from torch import nn

    class Normed(nn.Sequential):
        def __init__(self, widths: list[int]):
            super().__init__(nn.Linear(*widths[:2]), nn.BatchNorm1d(widths[1]), nn.Tanh(), nn.Linear(*widths[1:]))
"""


@pytest.mark.slow
@pytest.mark.parametrize("task", ["regression", "classification"])
@pytest.mark.parametrize("model", ["kan", "own", "linear", "boosting"])
def test_a_bag_predicts_scores_and_exports_like_any_model(bagged, cli, own_code, tmp_path, printed_score, model, task):
    own_code("mine", OWN)
    frame = shops()
    frame = frame if task == "regression" else frame.assign(y=np.where(frame.y > 0, "up", "down"))
    options = {"kan": [], "own": ["--model.backbone=mine.Normed"]}.get(model, ["-c", f"baselines/{model}"])
    if model == "boosting":
        options += ["--baseline.max_leaf_nodes=4", "--baseline.learning_rate=0.3"]  # shallow trees export quickly
    run = bagged(frame, *options)
    data, test, val = run.data(), run.predictions("test"), run.predictions("val")
    features = data.table.features
    assert run.result["test_r2" if task == "regression" else "test_auroc"] > 0.7
    np.testing.assert_allclose(run.predictor.predict(features.iloc[test.rows]), test.answers, atol=1e-3)
    for number, member in enumerate(data.prepared.members):
        alone = Inspection(run).member(number).predict(features.iloc[member.val])
        np.testing.assert_allclose(alone, val.answers[np.searchsorted(val.rows, member.val)], atol=1e-3)
    args = ("validate", "-c", run.folder / "config.yaml", "--ckpt_path", run.folder / "checkpoints/final.ckpt")
    label = "RMSE" if task == "regression" else "AUROC"
    assert printed_score(label, *args) == pytest.approx(run.result[f"val_{label.lower()}"], abs=2e-4)
    if (task == "regression") == (model in ("kan", "linear")):
        cli("export", run.folder, "--out", tmp_path / "bag.onnx", "--trust", "mine")
        arrays = dict(zip(["numbers", "codes"], run.predictor.schema.arrays(features.iloc[test.rows])))
        (exported,) = onnxruntime.InferenceSession(tmp_path / "bag.onnx").run(None, arrays)
        np.testing.assert_allclose(exported, test.answers, atol=1e-3)


def test_a_bag_of_baselines_is_the_mean_of_fits_to_its_folds(bagged):
    frame = shops().drop(columns=["shop", "tariff"])
    run = bagged(frame, "-c", "baselines/linear", "--baseline.penalties=[0.000001]", "--data.scaling=standard")
    prepared = run.data().prepared
    fits = [Ridge(0).fit(frame[["x"]].iloc[train], frame.y[train]) for train, _ in prepared.members]
    expected = np.mean([model.predict(frame[["x"]].iloc[prepared.split.test]) for model in fits], 0)
    np.testing.assert_allclose(run.predictions().answers[:, 0], expected, atol=1e-4)


def test_a_resumed_bag_ends_as_an_unbroken_one(bagged, fit):
    saver = {"class_path": "ModelCheckpoint", "init_args": {"save_top_k": -1, "filename": "{epoch}"}}
    whole = bagged(shops(), f"--trainer.callbacks={json.dumps([saver])}")
    resumed = load_run(
        fit("-c", whole.folder / "config.yaml", "--ckpt_path", whole.folder / "checkpoints/epoch=2.ckpt")
    )
    np.testing.assert_allclose(resumed.predictions().answers, whole.predictions().answers, atol=1e-5)
    assert resumed.result["best_epochs"] == whole.result["best_epochs"]


class Watcher(Callback):
    def __init__(self):
        self.epochs = []

    def on_validation_end(self, trainer, module):
        self.epochs.append([(outputs[:, 0] - target).square().mean() for outputs, target in module.held_out])


@pytest.mark.slow
@pytest.mark.parametrize("stacks", [True, False])
def test_each_member_keeps_its_own_best_epoch(stacks):
    data = TableModule(members=4, min_batches=8, **ENCODED).with_table(table_of(shops(200)))
    backbone = GatedKAN if stacks else type("Own", (GatedKAN,), {})
    module, watcher, best = TabularModule(backbone, [16], lr_scheduler=None), Watcher(), KeepBest()
    fit_in_memory(module, data, 0, max_epochs=25, callbacks=[MovingAverage(), best, watcher])
    losses = torch.tensor(watcher.epochs)
    assert best.results()["best_epochs"] == losses.argmin(0).tolist() and len(set(losses.argmin(0).tolist())) > 1
    for number, least in enumerate(losses.amin(0)):
        inputs, target = data.prepared.member(number).tensors["val"]
        found = (module.network.member(number).eval()(inputs)[:, 0] - target).square().mean()
        assert found.item() == pytest.approx(least.item(), rel=1e-4)


def test_members_can_end_together_at_the_best_epoch_of_their_mean():
    data = TableModule(members=4, min_batches=8, **ENCODED).with_table(table_of(shops(200)))
    module, watcher, best = TabularModule(GatedKAN, [16], lr_scheduler=None), Watcher(), KeepBest(together=True)
    fit_in_memory(module, data, 0, max_epochs=25, callbacks=[best, watcher])
    assert best.results()["best_epochs"] == [torch.tensor(watcher.epochs).mean(1).argmin()] * 4


def test_a_member_gets_the_gradient_that_it_would_get_alone():
    data = TableModule(members=2, folds=2, batch_size=1000).with_table(table_of(shops(200)))
    module = TabularModule(optimizer=lambda weights: torch.optim.SGD(weights, 1.0)).build_for(data.preprocessing())
    alone = module.network.member(1)
    inputs, target = data.prepared.member(1).tensors["train"]
    (alone(inputs)[:, 0] - target).square().mean().backward()
    fit_in_memory(module, data, 0, max_steps=1)
    for before, after in zip(alone.parameters(), module.network.member(1).parameters()):
        torch.testing.assert_close(before - before.grad, after)


def test_weights_that_members_would_share_are_refused():
    module = TabularModule()
    module.temperature = torch.nn.Parameter(torch.ones(1))
    with pytest.raises(UserError, match="share"):
        fit_in_memory(module, TableModule(members=2).with_table(table_of(shops(100))), 0, max_epochs=1)


def test_a_target_that_is_never_negative_is_never_predicted_so(bagged):
    frame = shops()
    run = bagged(frame.assign(y=(frame.y - 3).clip(lower=0) ** 2))
    assert run.predictions().answers.min() >= 0 and run.result["test_r2"] > 0.5
