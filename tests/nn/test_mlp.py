import pytest
import torch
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
