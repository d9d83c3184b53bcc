from contextlib import ExitStack

import numpy as np
import pytest
import torch
from lightning.pytorch import Callback

from kanbench.data.datasets import BreastCancer
from kanbench.training.run import ScriptedCLI, fit
from kanbench.training.saved import load_run

BAG = ["recipes/bagged", {"data.members": 2, "data.min_batches": 8, "model.hidden": [16, 4]}]
RECIPES = {
    "plain": [{"data.batch_size": 64}],
    "mlp": ["recipes/strong", "backbones/mlp", {"data.min_batches": 8, "data.class_weight": "balanced"}],
    "bag": BAG,
    "bag of RBFs": [*BAG, "layers/rbf"],
}


@pytest.fixture
def train(gpu, tmp_path):
    def run(*configs, extra=(), on_cpu=False):
        options = {"default_root_dir": tmp_path, "max_epochs": 3, "enable_progress_bar": False}
        cli = ScriptedCLI("breast_cancer", *configs[:-1], {"trainer": options}, configs[-1])
        callbacks = [*(cli.config_init.trainer.callbacks or ()), *extra]
        return load_run(cli.run_fit(callbacks=callbacks, **({} if on_cpu else gpu.trainer_options())))

    return run


class Guard(Callback):
    """Covers all but the first step of the second epoch, with the fetching of their batches."""

    def __init__(self, gpu):
        self.gpu, self.guard, self.steps = gpu, None, 0

    def __deepcopy__(self, memo):
        return self

    def on_train_batch_end(self, trainer, module, outputs, batch, index):
        assert batch[0].device == self.gpu.device
        self.steps += self.guard is not None
        if (trainer.current_epoch, index) == (1, 0):
            self.guard = ExitStack()
            self.guard.enter_context(self.gpu.forbidding_transfers())
        elif trainer.is_last_batch and self.guard:
            self.guard.close()
            self.guard = None


@pytest.mark.parametrize("recipe", RECIPES.values(), ids=RECIPES)
@pytest.mark.slow
def test_a_step_makes_no_transfer_and_learns_as_on_the_cpu(gpu, train, recipe):
    guard = Guard(gpu)
    there, here = train(*recipe, {}, extra=[guard]).result, train(*recipe, {}, on_cpu=True).result
    assert guard.steps >= 5 and there["device"] != "cpu" and there["flops_per_row"] == here["flops_per_row"]
    assert there["test_loss"] == pytest.approx(here["test_loss"], rel=0.02)


@pytest.mark.slow
def test_a_bag_resumes_as_an_unbroken_one(train):
    saver = {"trainer.callbacks": [{"class_path": "ModelCheckpoint", "init_args": {"save_top_k": -1}}]}
    whole = train(*BAG, saver)
    resumed = train(*BAG, {"ckpt_path": next(whole.folder.glob("checkpoints/epoch=0*"))})
    assert resumed.result["test_loss"] == pytest.approx(whole.result["test_loss"], rel=1e-4)
    on_cpu = load_run(fit(whole.folder / "config.yaml", {"ckpt_path": next(whole.folder.glob("checkpoints/epoch=1*"))}))
    assert on_cpu.result["test_loss"] == pytest.approx(whole.result["test_loss"], rel=0.02)


@pytest.mark.parametrize("recipe", ["plain", "bag"])
@pytest.mark.slow
def test_edits(train, recipe):
    edits = {"Sparsity": {}, "GridUpdate": {}, "GridRefinement": {"epochs": [1]}}
    edits["Pruning"] = {"epoch": 2, "nodes": 0.2, "tolerance": 1}
    listed = [{"class_path": f"kanbench.explain.callbacks.{name}", "init_args": args} for name, args in edits.items()]
    result = train(*RECIPES[recipe], {"trainer.callbacks": listed, "trainer.max_epochs": 4}).result
    assert result["edges_after"] < 0.7 * result["edges_before"] and result["test_auroc"] > 0.95


@pytest.mark.parametrize("recipe", ["plain", "bag"])
def test_a_predictor_follows_to(gpu, train, recipe):
    predictor, features = train(*RECIPES[recipe], {}).predictor, BreastCancer().table.features
    expected = predictor.predict(features)
    np.testing.assert_allclose(predictor.to(gpu.device).predict(features), expected, atol=1e-4)
    assert next(predictor.parameters()).device == gpu.device


def test_deterministic_training_with_several_classes(train, monkeypatch):
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    options = {"data": "PokerDealt"}, {"data.hands": 3000, "trainer.deterministic": True}
    try:
        first, second = (train(*options).result["test_loss"] for _ in range(2))
    finally:
        torch.use_deterministic_algorithms(False)
    assert first == second


def test_the_stand_in_refuses_to_mix_and_counts(gpu):
    x = torch.ones(3).to(gpu.device)
    with pytest.raises(RuntimeError, match="same device"):
        x + torch.ones(3)
    with pytest.raises((AssertionError, RuntimeError)), gpu.forbidding_transfers():
        float(x.sum())
