import json

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from kanbench.explain.grids import outside_grid, refine_grid, update_grid
from kanbench.explain.pruning import count_edges, prune, sparsity_penalty
from kanbench.explain.refit import prune_run
from kanbench.explain.strength import quality, snapshot
from kanbench.nn import KAN, RBFKAN, SplineMLP
from kanbench.training.saved import load_run


def lively(widths, **options):
    network = KAN(widths, **options)
    for layer in network.layers:
        layer.spline_weight.data.normal_()
    return network


@given(st.integers(1, 5), st.integers(1, 8), st.integers(1, 4))
def test_refinement_keeps_the_function_everywhere(degree, size, factor):
    torch.manual_seed(size)
    network, x = lively([3, 4, 2], grid_size=size, degree=degree), 3 * torch.randn(300, 3)
    network.layers[0].use_kernel = network.layers[1].use_kernel = degree == 3  # saves compiling
    before = network(x)
    refine_grid(network, factor)
    assert network.layers[0].grid_size + 2 * degree == factor * (size + 2 * degree)
    assert_close(network(x), before, atol=1e-4, rtol=0)


def test_an_update_follows_the_data_and_survives_odd_columns():
    network, x = lively([5, 3, 2]), torch.rand(2000, 5) / 2
    x[:, 1], x[:, 2], x[:, 3], x[:, 4], x[0, 0] = (
        7,
        x[:, 2] > 0.25,
        x[:, 3] > 0.499,
        x[:, 4] + (x[:, 4] > 0.25),
        1e6,
    )
    for parameter in network.layers[0].parameters():
        parameter.data[0] = 0  # a dead node
    before = network(x)
    assert update_grid(network, x) == [True, True]
    assert_close(network.layers[0].grid_range[:2], torch.tensor([[0, 0.5], [-1, 1]]), atol=0.02, rtol=0)
    assert (network(x) - before)[1:].abs().mean() < 0.005 and network(x).isfinite().all()
    assert outside_grid(network, x)[1][0] < 0.05


def test_a_harmful_update_is_undone():
    network, x = lively([2, 1]), 10 * torch.randn(500, 2)
    before = snapshot(network)
    assert update_grid(network, x, (x, network(x)[:, 0].detach())) == [False]
    assert_close(network.state_dict(), before, atol=0, rtol=0)


def test_the_penalty_is_finite_on_zero_edges_and_prefers_few():
    network, x = KAN([4, 1]), torch.ones(10, 4)
    found = []
    for weights in ([0, 0, 0, 0], [4, 0, 0, 0], [1, 1, 1, 1]):
        network.layers[0].spline_scaler.data.zero_()
        network.layers[0].base_weight.data[0] = torch.tensor(weights)
        found.append(sparsity_penalty(network, x))
        assert all(grad.isfinite().all() for grad in torch.autograd.grad(found[-1], list(network.parameters())))
    assert [value.item() for value in found] == pytest.approx([0, 2.9242, 2.9242 + 1.3863], abs=1e-3)


def test_pruning_removes_what_is_unused_from_the_tensors():
    network, x = lively([6, 4, 2]), torch.randn(200, 6)
    for weight in (network.layers[0].base_weight, network.layers[0].spline_scaler):
        weight.data[:, [1, 4]] = 0
    for weight in (network.layers[1].base_weight, network.layers[1].spline_scaler):
        weight.data[:, 2] = 0
    before = network(x)
    prune(network, x, edges=0, nodes=0.25, inputs=1 / 3)
    assert [layer.base_weight.shape for layer in network.layers] == [(3, 4), (2, 3)]
    assert_close(network(x), before)


@pytest.mark.slow
@given(st.sampled_from([KAN, RBFKAN, SplineMLP]), st.floats(0, 0.99), st.floats(0, 0.99), st.floats(0, 0.99))
def test_any_pruning_leaves_a_network_that_reloads(kind, edges, nodes, inputs):
    torch.manual_seed(0)
    network, fresh, x = kind([5, 4, 3, 2]), kind([5, 4, 3, 2]), torch.randn(50, 5)
    for _ in range(2):
        prune(network, x, edges, nodes, inputs)
    fresh.load_state_dict(network.state_dict())
    assert network(x).shape == (50, 2) and network(x).isfinite().all() and fresh(x).equal(network(x))


def test_gamma_loses_half_its_edges_and_little_accuracy(gamma_run, tmp_path):
    run = load_run(gamma_run)
    pruned, outcome = prune_run(run)
    pruned.save(tmp_path)
    network, rows = load_run(tmp_path).predictor.network, run.data().prepared.tensors["test"]
    assert outcome["pruning_kept"] and count_edges(network) <= 60 and count_edges(run.predictor.network) == 120
    assert quality(network, rows) > quality(run.predictor.network, rows) - 0.005


def callbacks(**options):
    listed = [{"class_path": f"kanbench.explain.callbacks.{name}", "init_args": args} for name, args in options.items()]
    return f"--trainer.callbacks={json.dumps(listed)}"


def test_edits_from_yaml_keep_training_and_resuming_exact(fit):
    edits = callbacks(
        Sparsity={},
        GridUpdate={"epochs": [1]},
        GridRefinement={"epochs": [2]},
        Pruning={"epoch": 3, "tolerance": 1},
    )
    options = ("-c", "breast_cancer", "--data.batch_size=64", edits)
    whole, part = fit(*options, "--trainer.max_epochs=6"), fit(*options, "--trainer.max_epochs=4")
    resumed = fit("-c", whole / "config.yaml", "--ckpt_path", next(part.glob("checkpoints/epoch*")))
    networks = [load_run(run).predictor.network for run in (whole, resumed, part)]
    assert_close(networks[0].state_dict(), networks[1].state_dict(), atol=0, rtol=0)
    assert networks[0].layers[0].grid_size == 16 and count_edges(networks[0]) <= 160
    assert not networks[0].layers[0].spline_weight.equal(networks[2].layers[0].spline_weight)


def test_harmful_pruning_is_undone(fit):
    run = fit("-c", "gamma", "--trainer.max_epochs=3", callbacks(Pruning={"epoch": 2, "edges": 0.98}))
    assert not json.loads((run / "result.json").read_text())["pruning_kept"]
    assert count_edges(load_run(run).predictor.network) == 120


def test_load_state_dict_follows_edits_and_refuses_another_network():
    network, x = lively([5, 4, 2]), torch.randn(50, 5)
    whole, expected = snapshot(network), network(x)
    refine_grid(network)
    prune(network, x, nodes=0.5, inputs=0.4)
    fresh = torch.nn.Sequential(KAN([5, 4, 2]))
    fresh.load_state_dict(network.state_dict(prefix="0."))
    assert fresh(x).equal(network(x))
    network.load_state_dict(whole)
    assert network(x).equal(expected)
    for other in (KAN([5, 3, 2]), KAN([5, 4, 2], degree=2)):
        with pytest.raises(RuntimeError, match="size mismatch"):
            other.load_state_dict(whole)


def test_a_refit_takes_the_runs_own_optimiser(fit):
    run = load_run(fit("-c", "breast_cancer", "--model.optimizer=torch.optim.SGD", "--model.optimizer.lr=0"))
    pruned, _ = prune_run(run, edges=0, tolerance=1, epochs=1)
    assert pruned.predictor.network.layers[0].spline_weight.equal(run.predictor.network.layers[0].spline_weight)
