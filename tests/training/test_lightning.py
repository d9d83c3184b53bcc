"""Lightning's stock features, each with the effect that it should have."""

import json
import logging
import shutil
import warnings
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import EMAWeightAveraging
from lightning.pytorch.tuner import Tuner
from torch.testing import assert_close
from torch.utils.data import DataLoader, TensorDataset

from kanbench import UserError
from kanbench.data.datasets import BreastCancer
from kanbench.nn import KAN
from kanbench.training.module import TabularModule
from kanbench.training.run import fit
from kanbench.training.saved import load_run

QUIET = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "accelerator": "cpu"}
STEPS = 7  # in an epoch
SPY = """
import warnings, lightning, torch

class Spy(lightning.Callback):
    def __init__(self):
        Spy.last, self.losses = self, []
        self.rates, self.norms, self.batches, self.steps, self.epochs, self.scores = [], [], [], [], [], []

    def weights(self, module):
        return module.network.layers[0].base_weight.detach().clone()

    def setup(self, trainer, module, stage):
        self.first = getattr(self, "first", self.weights(module))

    def on_train_epoch_start(self, trainer, module):
        self.epochs.append(self.weights(module))
        self.batch_losses = []

    def on_train_batch_start(self, trainer, module, batch, index):
        self.rates.append(trainer.optimizers[0].param_groups[0]["lr"])
        self.batches.append(float(batch[0].sum()))
        self.batch_losses.append(torch.nn.functional.cross_entropy(module(batch[0]), batch[1]).item())

    def on_train_batch_end(self, trainer, module, outputs, batch, index):
        self.norms.append(float(torch.cat([p.grad.flatten() for p in module.parameters()]).norm()))
        self.steps.append(self.weights(module))

    def on_train_epoch_end(self, trainer, module):
        self.scores.append({name: float(value) for name, value in trainer.callback_metrics.items()})
        self.losses.append(sum(self.batch_losses) / len(self.batch_losses))

class Warner(lightning.Callback):
    def setup(self, trainer, module, stage):
        warnings.warn("a deprecated thing of my own", DeprecationWarning)

class Spoiler(lightning.Callback):
    def on_train_epoch_start(self, trainer, module):
        if trainer.current_epoch == 5:
            module.network.layers[1].base_weight.data.mul_(-30)
"""


def callback(name, **options):
    return {"trainer.callbacks": [{"class_path": name, "init_args": options}]}


class Trained:
    def __init__(self, root, *layers):
        base = {"data.batch_size": 64, "trainer.max_epochs": 6, "trainer.default_root_dir": root}
        before = [layer for layer in layers if isinstance(layer, str)]
        after = [layer for layer in layers if not isinstance(layer, str)]
        recipe = [*before, {"data.min_batches": 1}]
        self.folder = fit(
            "breast_cancer", *recipe, base, {"trainer.enable_progress_bar": False}, callback("spy.Spy"), *after
        )
        self.spy = __import__("spy").Spy.last
        self.run = load_run(self.folder)
        self.result = self.run.result
        self.weights = self.run.predictor.network.layers[0].base_weight.detach()
        self.checkpoint = torch.load(self.folder / "checkpoints/final.ckpt")

    def history(self, name):
        return [scores[name] for scores in self.spy.scores if name in scores]


@pytest.fixture
def train(own_code, tmp_path):
    own_code("spy", SPY)
    return partial(Trained, tmp_path / "runs")


def moving_averages(steps, decay):
    averages = [steps[0]]
    for weights in steps[1:]:
        averages.append(decay * averages[-1] + (1 - decay) * weights)
    return averages


def swa(run):
    assert_close(run.weights, torch.stack(run.spy.epochs[2:]).mean(0))
    assert run.result.get("best_epoch") is None


def ema(run):
    assert_close(run.weights, moving_averages(run.spy.steps, 0.8)[-1])


def mean_of_steps(run):
    assert_close(run.weights, torch.stack(run.spy.steps).mean(0))


def best_ema(run):
    best = int(np.argmin(run.history("val_loss")))
    assert best == run.result["best_epoch"] < 5 and run.result["val_loss"] == pytest.approx(
        min(run.history("val_loss"))
    )
    assert_close(run.weights, moving_averages(run.spy.steps, 0.5)[STEPS * (best + 1) - 1])


def worst_epoch_is_scored(run):
    assert run.result["best_epoch"] == 0 and run.result["val_loss"] == pytest.approx(max(run.history("val_loss")))
    assert run.weights.equal(run.spy.epochs[1])


def stops_on(name):
    def check(run):
        assert len(run.history(name)) == 2

    return check


def one_cycle(run):
    peak = int(np.argmax(run.spy.rates))
    assert len(set(run.spy.rates)) == 6 * STEPS and peak == 12 and run.spy.rates[-1] < 1e-6
    assert run.spy.rates[peak] == pytest.approx(0.05, rel=0.01)


def cosine_over(epochs):
    def check(run):
        expected = [0.03 * (1 + np.cos(np.pi * epoch / epochs)) / 2 for epoch in range(epochs)]
        assert run.spy.rates[::STEPS] == pytest.approx(expected)

    return check


def plateau(run):
    assert run.spy.rates[::STEPS] == pytest.approx([0.01, 0.01, 0.005, 0.0025, 0.00125, 0.000625])


def found_rate(run):
    assert 1e-4 <= run.spy.rates[0] < 1e-3 and len(run.spy.epochs) == 6 and run.spy.epochs[0].equal(run.spy.first)
    assert 0.8 <= round(run.spy.rates[STEPS] / run.spy.rates[0], 6) < 1


def clipped(run):
    assert max(run.spy.norms) == pytest.approx(0.01, rel=1e-3)


def accumulated(run):
    assert run.checkpoint["global_step"] == 6 * 2 and run.spy.steps[2].equal(run.spy.first)
    assert run.history("train_loss")[-1] == pytest.approx(run.spy.losses[-2])  # callbacks come before its logging


def overfitted(run):
    assert len(run.spy.batches) == 12 and len(set(run.spy.batches)) == 2
    assert len(run.run.predictions("test").rows) == run.result["rows_test"]


def keeps_best(run):
    assert run.result["best_epoch"] == np.argmin(run.history("val_loss"))


RECIPE, HOT = "recipes/strong", {"model.optimizer.lr": 0.3, "model.lr_scheduler": None}
SWA = callback("StochasticWeightAveraging", swa_lrs=0.01, swa_epoch_start=3, annealing_epochs=1)
FINDER = callback("LearningRateFinder", min_lr=1e-4, max_lr=9e-4, num_training_steps=30)
NEVER_BETTER = {"min_delta": 10, "patience": 1}
FEATURES = {
    "SWA": ([SWA], swa),
    "SWA in the recipe": ([RECIPE, SWA], swa),
    "EMA": ([callback("EMAWeightAveraging", decay=0.8)], ema),
    "WeightAveraging": ([callback("WeightAveraging")], mean_of_steps),
    "EMA in the recipe": (
        [RECIPE, HOT, callback("spy.Spoiler"), callback("EMAWeightAveraging", decay=0.5)],
        best_ema,
    ),
    "ModelCheckpoint": ([callback("ModelCheckpoint", monitor="val_loss", mode="max")], worst_epoch_is_scored),
    "EarlyStopping on AUROC": ([callback("EarlyStopping", monitor="val_auroc", **NEVER_BETTER)], stops_on("val_auroc")),
    "EarlyStopping on F1": ([callback("EarlyStopping", monitor="val_f1", **NEVER_BETTER)], stops_on("val_f1")),
    "OneCycleLR": (
        [{"model.lr_scheduler": "OneCycleLR", "model.lr_scheduler.max_lr": 0.05, "model.lr_interval": "step"}],
        one_cycle,
    ),
    "ReduceLROnPlateau": (
        [
            {
                "model.lr_scheduler": {
                    "class_path": "lightning.pytorch.cli.ReduceLROnPlateau",
                    "init_args": {"monitor": "val_auroc", "patience": 0, "factor": 0.5, "threshold": 0.9},
                }
            }
        ],
        plateau,
    ),
    "the recipe's schedule": ([RECIPE, {"trainer.max_epochs": 9}], cosine_over(9)),
    "the recipe's schedule, by max_steps": ([RECIPE, {"trainer.max_steps": 4 * STEPS}], cosine_over(4)),
    "the recipe's callback": ([RECIPE, HOT], keeps_best),
    "the rate finder": ([FINDER], found_rate),
    "the rate finder in the recipe": ([RECIPE, FINDER], found_rate),
    "clipping": ([{"trainer.gradient_clip_val": 0.01}], clipped),
    "clipping in mixed precision": ([{"trainer.gradient_clip_val": 0.01, "trainer.precision": "bf16-mixed"}], clipped),
    "accumulation": ([{"trainer.accumulate_grad_batches": 4}], accumulated),
    "overfit_batches": ([{"trainer.overfit_batches": 2}], overfitted),
}


@pytest.mark.slow
@pytest.mark.parametrize(("layers", "has_its_effect"), FEATURES.values(), ids=FEATURES)
def test_a_stock_feature_has_its_effect(train, layers, has_its_effect):
    run = train(*layers)
    has_its_effect(run)
    if "precision" not in str(layers):  # the scores are those of the stored weights, by the kernels
        test = run.run.data().prepared.tensors["test"]
        loss = torch.nn.functional.cross_entropy(run.run.predictor.network(test[0]), test[1])
        assert (
            run.result["test_loss"] == pytest.approx(loss.item(), rel=1e-4) and run.result["compute_path"] == "kernel"
        )


def test_null_clears_the_callbacks_and_the_same_class_replaces(train):
    def names(run):
        return [(c["class_path"].split(".")[-1], c.get("init_args")) for c in run.run.config["trainer"]["callbacks"]]

    patient = callback("kanbench.training.callbacks.KeepBest", patience=2)
    assert names(train(RECIPE, patient)) == [
        ("Spy", {}),
        ("KeepBest", {"patience": 2, "forgive_confidence": False, "together": False}),
    ]
    assert names(train(RECIPE, {"trainer.callbacks": None}, callback("spy.Spy"))) == [("Spy", {})]


def test_a_run_resumed_for_longer_follows_the_longer_schedule(train):
    checkpoint = next(train(RECIPE, {"trainer.max_epochs": 2}).folder.glob("checkpoints/epoch*"))
    rates = train(RECIPE, {"trainer.max_epochs": 4, "ckpt_path": checkpoint}).spy.rates[::STEPS]
    assert rates == pytest.approx([0.015, 0.015 * (1 - 0.5**0.5)])


def test_the_profiler_and_the_users_warnings_are_shown(train, caplog):
    logger = logging.getLogger("lightning.pytorch")
    logger.addHandler(caplog.handler)
    try:
        with warnings.catch_warnings(record=True, action="always") as shown:
            train({"trainer.profiler": "simple"}, callback("spy.Warner"))
    finally:
        logger.removeHandler(caplog.handler)
    assert "run_training_batch" in caplog.text and "GPU available" not in caplog.text
    assert any("my own" in str(warning.message) for warning in shown)


def test_csv_logger(train, tmp_path):
    run = train(
        {"trainer.logger": {"class_path": "CSVLogger", "init_args": {"save_dir": tmp_path / "runs", "name": ""}}}
    )
    logged = pd.read_csv(run.folder / "metrics.csv")
    assert logged.train_loss.dropna().tolist() == pytest.approx(run.spy.losses)
    assert logged.test_auroc.dropna().tolist() == pytest.approx([run.result["test_auroc"]])
    assert logged.step[logged.test_auroc.notna()].item() == 6 * STEPS


def test_a_logger_without_a_folder_of_its_own_serves_many_runs(train, own_code, tmp_path, monkeypatch):
    own_code(
        "remote",
        """
        from lightning.pytorch.loggers import Logger
        class Remote(Logger):
            name, version, save_dir, seen = "remote", "a1", ".", []
            def log_metrics(self, metrics, step=None): self.seen.extend(metrics)
            def log_hyperparams(self, params): pass
        """,
    )
    monkeypatch.chdir(tmp_path / "code")
    folders = [train({"trainer.logger": logger}).folder for logger in ("remote.Remote", "remote.Remote", False)]
    assert [folder.name for folder in folders] == ["version_0", "version_1", "version_2"]
    assert __import__("remote").Remote.seen.count("test_auroc") == 2
    assert {path.suffix for path in (tmp_path / "code").iterdir()} == {".py"}


def test_load_from_checkpoint_and_predict(train, tmp_path):
    run = train({"model.hidden": [3], "model.backbone.grid_size": 7, "model.loss": "torch.nn.MultiMarginLoss"})
    module = TabularModule.load_from_checkpoint(shutil.copy(run.folder / "checkpoints/final.ckpt", tmp_path))
    assert module.hparams.hidden == [3] and isinstance(module.criterion, torch.nn.MultiMarginLoss)
    trainer = Trainer(**QUIET)
    answers = torch.cat(trainer.predict(module, datamodule=BreastCancer()))
    assert_close(answers.numpy(), run.run.predictions().answers, atol=1e-3, rtol=0)
    (scores,) = trainer.test(module, datamodule=BreastCancer(), verbose=False)
    assert scores["test_auroc"] == pytest.approx(run.result["test_auroc"])
    for other, message in ((BreastCancer(fold=1), "another split"), (BreastCancer(scaling="quantile"), "otherwise")):
        with pytest.raises(UserError, match=message):
            trainer.test(module, datamodule=other)


def test_a_checkpoint_imports_nothing_untrusted(train, own_code, tmp_path):
    own_code("stranger", "raise SystemExit('imported')")
    checkpoint = train().checkpoint
    checkpoint["kanbench"]["model"]["backbone"] = {"class_path": "stranger.Net"}
    torch.save(checkpoint, tmp_path / "their.ckpt")
    with pytest.raises(UserError, match="trust"):
        TabularModule.load_from_checkpoint(tmp_path / "their.ckpt")


@pytest.mark.filterwarnings("ignore:.*does not have many workers")
def test_a_plain_dataloader(tmp_path):
    x = torch.randn(300, 3)
    loader = DataLoader(TensorDataset(x, x[:, 0] * 2 + 5), batch_size=30)
    with pytest.raises(UserError, match="build"):
        Trainer(**QUIET).fit(TabularModule(), loader)
    backbone = partial(KAN, grid_size=3)
    module = TabularModule(backbone, lr_scheduler=None).build(inputs=3, outputs=1)
    trainer = Trainer(max_epochs=15, callbacks=[EMAWeightAveraging(decay=0.5)], **QUIET)
    trainer.fit(module, loader, loader)
    assert trainer.callback_metrics["val_rmse"] < 0.5
    trainer.save_checkpoint(tmp_path / "mine.ckpt")
    with pytest.raises(UserError, match="pass these again: backbone"):
        TabularModule.load_from_checkpoint(tmp_path / "mine.ckpt")
    again = TabularModule.load_from_checkpoint(tmp_path / "mine.ckpt", backbone=backbone)
    assert_close(torch.cat(trainer.predict(again, DataLoader(x, batch_size=99))).float(), module(x))


def test_the_tuner_sets_the_rate(tmp_path):
    module, data = TabularModule(), BreastCancer(batch_size=64)
    trainer = Trainer(max_epochs=7, default_root_dir=tmp_path, **QUIET)
    rate = Tuner(trainer).lr_find(module, datamodule=data, num_training=40).suggestion()
    trainer.fit(module, datamodule=data)
    assert trainer.optimizers[0].param_groups[0]["initial_lr"] == rate != 0.01


SUBCLASS = """
import torch
from kanbench.training.module import TabularModule

class Shifted(TabularModule):
    def __init__(self, scale: float = 1.0, **kwargs):
        super().__init__(**kwargs)
        self.save_hyperparameters()
        self.shift = torch.nn.Parameter(torch.zeros(2))

    def forward(self, inputs):
        return self.hparams.scale * self.network(inputs) + self.shift

    def test_step(self, batch, batch_idx):
        self.log("test_mine", 7.0, batch_size=1)
"""


@pytest.mark.parametrize(
    "args",
    [
        ["--model", "mine.Shifted", "--model.scale=-2", "--model.init_args.hidden=[3]"],
        ["--model.hidden=[3]", "--model", "{class_path: mine.Shifted, init_args: {scale: -2}}"],
    ],
)
def test_a_subclass_trains_scores_and_predicts_through_its_forward(cli, own_code, tmp_path, args):
    own_code("mine", SUBCLASS)
    cli("fit", "-c", "breast_cancer", "--data.batch_size=64", *args, "--trainer.default_root_dir", tmp_path)
    with pytest.raises(UserError, match="--trust mine"):
        load_run(tmp_path / "version_0")
    run = load_run(tmp_path / "version_0", trust=["mine"])
    module, data = run.predictor.network, run.data()
    assert module.shift.abs().min() > 0 and run.result["parameters"] == 10 * (30 * 3 + 3 * 2) + 2
    assert run.result["test_accuracy"] > 0.9 and run.result["test_mine"] == 7
    inputs, target = data.prepared.tensors["test"]
    assert (module.network(inputs).argmax(1) == target).float().mean() < 0.1
    answers = run.predictor.predict(data.table.features.iloc[data.prepared.split.test])
    assert_close(answers, run.predictions().answers, atol=1e-3, rtol=0)


@pytest.mark.slow
def test_a_run_says_once_that_plain_torch_ran(fit, own_code, caplog):
    own_code(
        "waves",
        """
        import torch
        from kanbench.nn import KANLinear
        class Waves(KANLinear):
            def __init__(self, widths: list[int]):
                super().__init__(widths[0], widths[-1])
            def basis(self, x):
                return torch.sin(x.unsqueeze(-1) * torch.arange(1, 9))
        """,
    )

    def result(*args):
        return json.loads((fit("-c", "breast_cancer", *args) / "result.json").read_text())

    waves = result("--model.backbone=waves.Waves")
    assert (waves["compute_path"], waves["plain_because"]) == ("plain", "Waves is not the stock KANLinear")
    assert caplog.text.count("plain torch") == 1
    assert waves["test_loss"] == result("--model.backbone=waves.Waves", "--kernels=false")["test_loss"]
    assert waves["test_loss"] != result("-c", "backbones/additive")["test_loss"]
    fast, plain = result(), result("--kernels=false")
    assert (fast["compute_path"], plain["compute_path"]) == ("kernel", "plain")
    assert fast["test_loss"] == pytest.approx(plain["test_loss"], rel=1e-3)
