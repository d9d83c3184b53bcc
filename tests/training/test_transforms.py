"""Preprocessing of a user's own: stored and repeated if it is a transform, and refused by `predict` if it is not."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from sklearn.decomposition import PCA

from kanbench import UserError
from kanbench.data.datasets import BreastCancer
from kanbench.training import run
from kanbench.training.saved import load_run

STEPS = """
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from kanbench.data.datasets import BreastCancer
from kanbench.data.encoder import Block
from kanbench.training.module import TabularModule

class PCA(nn.Module):
    fitted_rows = []
    def __init__(self, components: int = 5):
        super().__init__()
        self.components = components
    def fit(self, inputs, target):
        self.fitted_rows.append(len(inputs))
        self.register_buffer("mean", inputs.mean(0))
        self.register_buffer("axes", torch.linalg.svd(inputs - self.mean, full_matrices=False).Vh[: self.components])
    def forward(self, inputs):
        return (inputs - self.mean) @ self.axes.T

class Pickled(nn.Module):
    def fit(self, inputs, target):
        from sklearn.decomposition import PCA
        self.pca = PCA(3).fit(inputs.numpy())
    def forward(self, inputs):
        return torch.from_numpy(self.pca.transform(inputs.numpy()))

class Centred(nn.Module):
    def forward(self, inputs):
        return inputs - inputs.mean(0)

class Signs(Block):
    def fit(self, x, target):
        self.columns = nn.Buffer(torch.tensor([0, 1]))
        self.median = nn.Buffer(x.numbers[:, :2].median(0).values)
    def forward(self, x):
        return x.numbers[:, :2] > self.median

class WithBlock(BreastCancer):
    def make_blocks(self, schema):
        return [*super().make_blocks(schema), Signs()]

class InPrepared(BreastCancer):
    @property
    def prepared(self):
        if "changed" not in vars(self):
            self.changed = BreastCancer.prepared.func(self)
            self.changed.tensors = {part: (x.flip(1), y) for part, (x, y) in self.changed.tensors.items()}
        return self.changed

class InHook(BreastCancer):
    def on_after_batch_transfer(self, batch, dataloader_idx):
        return -batch[0], batch[1]

class InLoader(BreastCancer):
    scale = 2.0
    def test_dataloader(self):
        inputs, target = self.prepared.tensors["test"]
        return DataLoader(TensorDataset(self.scale * inputs.flip(0), target.flip(0)), batch_size=50)

class Reordered(InLoader):
    scale = 1.0

class Augmented(BreastCancer):
    def on_after_batch_transfer(self, batch, dataloader_idx):
        return (batch[0] + 0.1 * torch.randn_like(batch[0]), batch[1]) if self.trainer.training else batch

class InModuleHook(TabularModule):
    def on_before_batch_transfer(self, batch, dataloader_idx):
        return batch[0].clamp(-1, 1), batch[1]
"""


@pytest.fixture
def train(own_code, tmp_path):
    own_code("steps", STEPS)
    short = {"trainer.default_root_dir": tmp_path, "trainer.max_epochs": 4, "data.batch_size": 32}
    return lambda *configs: load_run(run.fit("breast_cancer", *configs, short), trust=["steps"])


def assert_predicts_as_it_scored(stored):
    test = stored.predictions()
    predicted = stored.predictor.predict(BreastCancer().table.features.iloc[test.rows])
    np.testing.assert_allclose(predicted, test.answers, atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("members", [1, 3])
@pytest.mark.parametrize("model", ["backbones/kan", "baselines/linear"])
def test_a_transform_is_fitted_on_training_rows_and_stored(train, cli, tmp_path, model, members):
    stored = train(model, {"data.transforms": ["steps.PCA", "torch.nn.Tanh"], "data.members": members})
    assert __import__("steps").PCA.fitted_rows == list(map(len, stored.data().prepared.training_rows))
    assert stored.result["test_accuracy"] > 0.88
    assert_predicts_as_it_scored(stored)
    with pytest.raises(UserError, match="--trust steps"):
        load_run(stored.folder)
    checkpoint = {"ckpt_path": stored.folder / "checkpoints/final.ckpt"}
    again = run.evaluate("test", stored.folder / "config.yaml", checkpoint)
    assert again["test_log_loss"] == pytest.approx(stored.result["test_log_loss"], rel=1e-5)


def test_the_inputs_are_scikit_learns_components(train):
    inputs = train({"data.transforms": ["steps.PCA"]}).data().prepared.tensors["test"][0]
    plain = BreastCancer().prepared.tensors
    np.testing.assert_allclose(inputs.abs(), abs(PCA(5).fit(plain["train"][0]).transform(plain["test"][0])), atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("members", [1, 2])
def test_export_and_explain_use_a_transform(train, cli, tmp_path, members):
    stored = train({"data.transforms": ["steps.PCA"], "data.members": members})
    features = BreastCancer().table.features[:20]
    cli("export", stored.folder, "--out", tmp_path / "model.onnx", "--trust", "steps")
    numbers, _ = stored.predictor.schema.arrays(features)
    (exported,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"numbers": numbers})
    np.testing.assert_allclose(exported, stored.predictor.predict(features), atol=1e-4)
    cli("explain", stored.folder, "--trust", "steps")
    page = (stored.folder / "explain.html").read_text("utf-8")
    assert f"right {stored.result['test_accuracy']:.1%} of the time" in page and "relies most on" in page


def test_a_data_module_can_add_a_block(train):
    stored = train({"data": "steps.WithBlock"})
    assert stored.predictor.encoder.width == 32
    assert_predicts_as_it_scored(stored)


@pytest.mark.parametrize(("step", "message"), [("Pickled", "cannot be stored"), ("Centred", "other inputs")])
def test_a_transform_that_predict_could_not_repeat_is_refused(train, step, message):
    with pytest.raises(UserError, match=message):
        train({"data.transforms": [f"steps.{step}"]})


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*does not have many workers")
@pytest.mark.parametrize(
    "change",
    [
        {"data": "steps.InPrepared"},
        {"data": "steps.InPrepared", "baseline": "Linear"},
        {"data": "steps.InHook"},
        {"data": "steps.InHook", "data.split": "none", "data.val_fraction": 0},
        {"data": "steps.InLoader"},
        {"model": "steps.InModuleHook"},
    ],
    ids=str,
)
def test_predict_refuses_where_the_inputs_were_changed_elsewhere(train, cli, tmp_path, change):
    stored = train(change)
    BreastCancer().table.features[:9].to_csv(tmp_path / "new.csv", index=False)
    for command in (["predict", stored.folder, tmp_path / "new.csv"], ["export", stored.folder]):
        with pytest.raises(SystemExit, match="data.transforms"):
            cli(*command, "--out", tmp_path / "out", "--trust", "steps")
    assert not (tmp_path / "out").exists()


@pytest.mark.filterwarnings("ignore:.*does not have many workers")
@pytest.mark.parametrize("name", ["Reordered", "Augmented"])
def test_predict_agrees_where_the_scored_inputs_were_the_encoders(train, name):
    stored, data = train({"data": f"steps.{name}"}), BreastCancer()
    rows = data.prepared.split.test
    labels = pd.Series(stored.predictor.predict(data.table.features.iloc[rows]).argmax(1))
    assert (labels == data.table.target[rows]).mean() == pytest.approx(stored.result["test_accuracy"])
    assert not torch.load(stored.folder / "checkpoints/final.ckpt")["kanbench"]["bypassed"]
