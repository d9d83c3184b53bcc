"""One set of tools for every KAN: any basis, in the default recipe, pruned and edited."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from kanbench import UserError
from kanbench.explain.grids import refine_grid, update_grid
from kanbench.explain.pruning import count_edges, prune, sparsity_penalty
from kanbench.explain.refit import prune_run
from kanbench.nn import KAN, GatedKAN, KANLinear, RBFLinear, Widths
from kanbench.nn.edges import EdgeLayer, EdgeNetwork
from kanbench.training import run
from kanbench.training.bags.networks import StackedBag, bag_of
from kanbench.training.saved import load_run


class Wavelets(EdgeLayer):
    def __init__(self, inputs, outputs):
        super().__init__(inputs, outputs, 4)
        self.centres = nn.Parameter(torch.linspace(-1, 1, 4).repeat(inputs, 1))
        self.width = nn.Parameter(torch.tensor(0.5))
        self.reset_parameters()

    def basis(self, x):
        z = ((x.unsqueeze(-1) - self.centres) / self.width).square()
        return (1 - z) * (-z / 2).exp()


class Residual(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm, self.layer = nn.LayerNorm(width), KANLinear(width, width)

    def forward(self, x):
        return x + self.layer(self.norm(x))


NETWORKS = {
    "learned basis": lambda: EdgeNetwork([Wavelets(5, 6), Wavelets(6, 2)]),
    "BatchNorm": lambda: EdgeNetwork([KANLinear(5, 6), nn.BatchNorm1d(6), KANLinear(6, 2)]),
    "residual": lambda: nn.Sequential(KANLinear(5, 6, bias=True), Residual(6), nn.Linear(6, 3), KANLinear(3, 2)),
    "biases": lambda: EdgeNetwork([KANLinear(5, 6, bias=True), KANLinear(6, 2, bias=True)]),
    "gated": lambda: GatedKAN(Widths([5, 6, 2], linear_inputs=2)),
    "stacked bag": lambda: bag_of([GatedKAN(Widths([5, 6, 2], linear_inputs=2)) for _ in range(2)], 5),
    "plain bag": lambda: bag_of([GatedKAN([5, 6, 2], layer=Wavelets) for _ in range(2)], 5),
}


@pytest.mark.parametrize("make", NETWORKS.values(), ids=NETWORKS)
def test_pruning_takes_out_an_idle_input_and_reloads(make):
    network, x = make(), torch.randn(200, 5)
    x[:, 4] = 0.3
    before = count_edges(network)
    prune(network, x, edges=0.5, nodes=0.2, inputs=0.2)
    fresh = make()
    fresh.load_state_dict(network.state_dict())
    moved = torch.cat([x[:, :4], torch.randn(200, 1)], 1)
    assert count_edges(network) < 0.6 * before and network.eval()(x).std(0).min() > 0
    assert_close(fresh.eval()(moved), network(x))


@pytest.mark.parametrize("make", NETWORKS.values(), ids=NETWORKS)
def test_the_penalty_shrinks_the_edges_and_disturbs_no_statistics(make):
    network, x = make(), torch.randn(64, 5)
    buffers = copy.deepcopy(dict(network.named_buffers()))
    optimizer, first = torch.optim.Adam(network.parameters(), 0.02), sparsity_penalty(network, x, entropy=0).item()
    for _ in range(20):
        optimizer.zero_grad()
        sparsity_penalty(network, x, entropy=0).backward()
        optimizer.step()
    assert sparsity_penalty(network, x, entropy=0) < first / 2 and network.training
    assert_close(dict(network.named_buffers()), buffers)


def test_a_stacks_penalty_is_the_sum_of_its_members():
    bag, x = NETWORKS["stacked bag"](), torch.randn(2, 30, 5)
    assert_close(sparsity_penalty(bag, x), sum(sparsity_penalty(bag.member(k), x[k]) for k in range(2)))


@pytest.mark.parametrize("name", ["BatchNorm", "residual", "gated", "stacked bag"])
def test_grid_edits_keep_the_function(name):
    network, x = NETWORKS[name]().eval(), torch.rand(500, 5)
    before, size = network(x), sum(map(torch.numel, network.parameters()))
    refine_grid(network)
    assert_close(network(x), before, atol=1e-4, rtol=0)
    assert all(update_grid(network, x, quantile=0)) and sum(map(torch.numel, network.parameters())) > 1.5 * size
    assert_close(network(x), before, atol=5e-3, rtol=0)
    assert next(part for part in network.modules() if isinstance(part, KANLinear)).grid_range.min() >= 0


SMALL_BAG = ("breast_cancer", "recipes/bagged", {"data.members": 2, "model.hidden": [12], "trainer.max_epochs": 4})


@pytest.fixture
def train(tmp_path):
    quiet = {"trainer.default_root_dir": tmp_path, "trainer.enable_progress_bar": False}
    return lambda *configs: load_run(run.fit(*SMALL_BAG, quiet, *configs))


def edits(**options):
    listed = [{"class_path": f"kanbench.explain.callbacks.{name}", "init_args": args} for name, args in options.items()]
    return {"trainer.callbacks": listed}


def test_another_basis_gets_the_whole_recipe(train):
    stored = train("layers/rbf", {"model.backbone.layer.centres": 5})
    layers = [part for part in stored.predictor.modules() if isinstance(part, EdgeLayer)]
    assert isinstance(stored.predictor.network, StackedBag) and stored.result["test_auroc"] > 0.97
    assert [(type(layer), layer.spline_weight.shape[-1]) for layer in layers] == [(RBFLinear, 5)] * 2


@pytest.mark.slow
def test_the_default_bag_is_edited_in_training_and_resumes(train):
    saver = {"trainer.callbacks": {"class_path": "ModelCheckpoint", "init_args": {"save_top_k": -1}}}
    all_four = edits(Sparsity={}, GridUpdate={}, GridRefinement={"epochs": [1]}, Pruning={"epoch": 2, "tolerance": 1})
    whole = train(all_four, saver)
    resumed = train(all_four, {"ckpt_path": next(whole.folder.glob("checkpoints/epoch=2*"))})
    assert count_edges(whole.predictor.network) == whole.result["edges_after"] < 0.7 * whole.result["edges_before"]
    assert whole.result["test_auroc"] > 0.97 and whole.predictor.network.member(0).layers[2].grid_size == 22
    assert resumed.result["test_loss"] == pytest.approx(whole.result["test_loss"], rel=1e-5)


@pytest.mark.parametrize("rows", [{}, {"data.split": "none"}, {"data.split": "none", "data.val_fraction": 0}], ids=str)
@pytest.mark.slow
def test_a_finished_bag_is_pruned_and_saved(train, tmp_path, rows):
    stored = train(rows)
    pruned, outcome = prune_run(stored, epochs=3, tolerance=0.05)
    pruned.save(tmp_path / "pruned")
    again, table = load_run(tmp_path / "pruned"), stored.data().table
    assert outcome["pruning_kept"] and count_edges(again.predictor.network) < 0.7 * outcome["edges_before"]
    assert np.mean(again.predictor.predict(table.features).argmax(1) == table.target) > 0.93


@pytest.mark.parametrize(
    ("configs", "message"),
    [
        (["layers/rbf", edits(GridRefinement={})], "need a KANLinear"),
        (["recipes/bagged_mlp", edits(Sparsity={})], "GatedMLP has no EdgeLayer"),
        ([edits(Pruning={"epoch": 1}), {"trainer.callbacks": "EMAWeightAveraging"}], "EMAWeightAveraging cannot"),
        ([edits(Pruning={"epoch": 9})], "only 4"),
    ],
)
def test_what_cannot_work_is_refused_before_training(train, tmp_path, configs, message):
    with pytest.raises(UserError, match=message):
        train(*configs)
    assert not list(tmp_path.glob("**/*.ckpt"))


def test_the_bias_is_nn_linears():
    x = torch.randn(9, 4)
    assert KANLinear(4, 3).bias is None and KANLinear(4, 3, False).grid_size == 5
    for layer in (KANLinear(4, 3, True), KANLinear(4, 3, bias=True)):
        network = KAN([4, 3])
        network.layers[0] = layer
        assert layer.grid_size == 5 and layer.bias.shape == (3,)
        assert_close(network(x), layer.edges(x).sum(-1) + layer.bias)


@pytest.mark.parametrize("reentrant", [True, False])
@pytest.mark.parametrize("make", [lambda: KANLinear(4, 3), lambda: KAN([4, 5, 3])])
def test_activation_checkpointing_around_a_first_call(make, reentrant):
    module, x = make(), torch.randn(9, 4, requires_grad=True)
    twin = copy.deepcopy(module)
    checkpoint(module, x, use_reentrant=reentrant).square().sum().backward()
    twin(x).square().sum().backward()
    assert_close(*([weight.grad for weight in each.parameters()] for each in (module, twin)))
