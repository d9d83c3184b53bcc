import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional as F
from torch.testing import assert_close

from kanbench.nn import MLP, fast


@pytest.mark.parametrize(("rows", "order"), [(8, 1), (2000, 1), (2000, 2)])
def test_agrees_with_torch(rows, order):
    network, x = MLP([16, 100, 7]), torch.randn(rows, 16, requires_grad=True)
    first, last = network.layers
    found = []
    for y in (network(x), F.linear(F.silu(F.linear(x, first.weight, first.bias)), last.weight, last.bias)):
        loss = y.square().mean()
        if order == 2:
            loss = rows * torch.autograd.grad(loss, x, create_graph=True)[0].square().sum()
        found.append((y, *torch.autograd.grad(loss, [x, *network.parameters()])))
    assert_close(*found, rtol=1e-4, atol=1e-5)
    assert sum(parameter.numel() for parameter in network.parameters()) == 2407


@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_dropout_is_unbiased_independent_and_seeded(rate):
    x = (torch.rand(512, 400) + 1).requires_grad_()
    torch.manual_seed(1)
    y, again = fast.silu_dropout(x, rate), fast.silu_dropout(x, rate)
    kept = (y != 0).float()
    assert kept.mean().item() == pytest.approx(1 - rate, abs=0.005)
    for other in (kept.roll(1, 0), kept.roll(1, 1), (again != 0).float()):
        assert torch.corrcoef(torch.stack([kept.flatten(), other.flatten()]))[0, 1].abs() < 0.01
    expected = F.silu(x) * kept / (1 - rate)
    assert_close((y, *torch.autograd.grad(y.sum(), x)), (expected, *torch.autograd.grad(expected.sum(), x)))
    torch.manual_seed(1)
    assert fast.silu_dropout(x, rate).equal(y)


def test_the_papers_options():
    network, x = MLP([4, 50, 3], dropout=0.5, output_silu=True), 20 * torch.randn(100, 4)
    assert not network(x).equal(network(x))
    assert network.eval()(x).equal(network(x)) and network(x).min() > -0.28


@settings(max_examples=30, deadline=None, derandomize=True)
@given(
    widths=st.tuples(st.integers(1, 40), st.integers(1, 70), st.integers(1, 35)),
    rows=st.integers(1, 300),
    rate=st.sampled_from([0, 0.5]),
    order=st.sampled_from([1, 1, 2]),
)
def test_dropout_in_a_network_agrees_with_torch(widths, rows, rate, order):
    torch.manual_seed(0)
    network, x = MLP(widths, rate), 3 * torch.randn(rows, widths[0])
    first, last = network.layers
    torch.manual_seed(1)
    kept = fast.silu_dropout(torch.ones(rows, widths[1]), rate) != 0
    expected = F.linear(F.silu(F.linear(x, first.weight, first.bias)) * kept / (1 - rate), last.weight, last.bias)
    torch.manual_seed(1)
    found = []
    fast.paths_taken.clear()
    for y in (network(x), expected):
        loss = y.square().mean()
        if order == 2:
            loss = torch.autograd.grad(loss, first.weight, create_graph=True)[0].square().mean()
        found.append((y, *torch.autograd.grad(loss, list(network.parameters()))))
    assert fast.paths_taken == {fast.KERNEL}
    assert_close(*found, rtol=1e-4, atol=1e-4)


def test_hooks_fire_and_a_wrong_shape_is_refused():
    network, seen = MLP([4, 5, 3]), []
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
        network(torch.randn(2, 3))
    network(torch.randn(2, 4))  # which lets the kernel in
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
        network(torch.randn(2, 3))
    network.layers[0].register_forward_hook(lambda layer, inputs, output: seen.append(output.shape))
    network(torch.randn(2, 4))
    assert seen == [(2, 5)]
