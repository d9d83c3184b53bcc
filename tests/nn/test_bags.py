import copy

import numpy as np
import pytest
import scipy.linalg
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from kanbench.nn import KAN, MLP, RBFKAN, GatedKAN, GatedMLP, KANLinear, Widths, fast
from kanbench.nn.fast import spline
from kanbench.nn.gated import Outputs, Products
from kanbench.training.bags.networks import Bag, StackedBag, bag_of
from kanbench.training.muon import Muon, orthogonalised


@pytest.mark.slow
@pytest.mark.parametrize("kind", [KAN, MLP, GatedKAN, GatedMLP])
@given(size=st.integers(1, 4), rows=st.integers(1, 40), inputs=st.integers(1, 9), linear=st.integers(0, 9))
def test_a_stack_has_its_members_outputs_and_gradients(kind, size, rows, inputs, linear):
    members = [kind(Widths([inputs, 6, 3], min(linear, inputs))) for _ in range(size)]
    bag, x = bag_of(members, inputs), torch.randn(size, rows, inputs)
    assert isinstance(bag, StackedBag)
    found = bag(x)
    with fast.using_definitions():
        expected = torch.cat([member(own) for member, own in zip(members, x)])
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-4)
    (found.square().sum() / size + expected.square().sum()).backward()  # a bag expects a mean over its members
    for stacked, *own in zip(bag.parameters(), *(member.parameters() for member in members)):
        torch.testing.assert_close(stacked.grad, torch.stack([weight.grad for weight in own]), atol=1e-4, rtol=1e-3)
    torch.testing.assert_close(bag.member(size - 1)(x[-1]), expected[-rows:], atol=1e-5, rtol=1e-4)


def test_a_layer_is_one_kernel_call_for_all_members(monkeypatch):
    bag, x = bag_of([GatedKAN([5, 6, 4, 2]) for _ in range(8)], 5), torch.randn(8, 30, 5)
    bag(x)
    calls, run = [], spline.run
    monkeypatch.setattr(spline, "run", lambda kernel, *rest: (calls.append(kernel.__name__), run(kernel, *rest)))
    bag(x).sum().backward()
    assert calls == ["forward_members"] * 3 + ["backward_members"] * 3


def test_a_bag_averages_probabilities_and_values():
    x, inputs = torch.randn(7, 4), torch.tensor([[0, 1, 2], [0, 1, 3]])
    for outputs, answer in ((3, lambda y: y.softmax(1)), (1, lambda y: y)):
        first, second = members = [KAN([3, outputs]) for _ in range(2)]
        expected = (answer(first(x[:, :3])) + answer(second(x[:, [0, 1, 3]]))) / 2
        torch.testing.assert_close(answer(bag_of(members, 3, inputs)(x)), expected)


def test_what_is_not_known_to_stack_runs_as_it_is_written(monkeypatch):
    class Centred(KAN):
        def forward(self, x):
            return super().forward(x - x.mean(0) if self.training else x)

    hooked = KAN([3, 2])
    hooked.layers[0].register_forward_hook(lambda layer, x, y: y)
    for member in (Centred([3, 2]), RBFKAN([3, 2]), hooked):
        assert type(bag_of([member, copy.deepcopy(member)], 3)) is Bag
    plain = KANLinear.plain
    monkeypatch.setattr(KANLinear, "plain", lambda self, x, *weights: plain(self, x - x.mean(0), *weights))
    assert type(bag_of([KAN([3, 2]), KAN([3, 2])], 3)) is Bag


def test_an_edited_definition_is_what_a_stack_runs(monkeypatch):
    plain = KANLinear.plain
    monkeypatch.setattr(KANLinear, "plain", lambda self, x, *weights: plain(self, x, *weights).tanh() * 3)
    members, x = [KAN([3, 2]) for _ in range(2)], torch.randn(2, 9, 3)
    expected = torch.cat([plain(m.layers[0], own, *m.layers[0].weights()).tanh() * 3 for m, own in zip(members, x)])
    torch.testing.assert_close(bag_of(members, 3)(x), expected)


def test_gated_edges_are_curves_then_lines_and_sum_to_the_nodes():
    first = GatedKAN(Widths([5, 4, 1], linear_inputs=2)).layers[0]
    nn.init.normal_(first.curves.spline_weight)
    x = torch.linspace(-1, 1, 11).unsqueeze(1).expand(-1, 5)
    edges = first.edges(x)
    torch.testing.assert_close(edges.sum(-1) + first.bias, first(x))
    assert (edges.diff(n=2, dim=0).abs().amax((0, 1)) > 1e-4).tolist() == [True, True, True, False, False]
    first.gate.data[0, 1] = 0
    assert first.edges(x).std(0)[:, 1].max() < 1e-6


def test_product_nodes():
    assert Products(5, 0.4)(torch.tensor([[1.0, 2, 3, 4, 5]])).tolist() == [[1, 2, 6, 12, 5]]


def test_the_log_link_is_positive_and_trains_by_poissons_deviance():
    mean, scale, highest = 10.0, 4.0, 30.0
    link = Outputs(Widths([1], positive_range=(-mean / scale, (highest - mean) / scale)), log_link=True)
    x, target = torch.linspace(-9, 2, 12).unsqueeze(1).requires_grad_(), torch.rand(12, 1) * highest
    (found,) = torch.autograd.grad((link(x) - (target - mean) / scale).square().sum(), x)
    logs = np.log(mean) + x * scale / mean
    deviance = 2 * nn.functional.poisson_nll_loss(logs, target, reduction="sum") * mean / scale**2
    torch.testing.assert_close(found, torch.autograd.grad(deviance, x)[0])
    torch.testing.assert_close(link.eval()(x) * scale + mean, logs.exp())
    assert link(torch.tensor([[100.0]])) * scale + mean < 50 * highest


@pytest.mark.parametrize("shape", [(12, 40), (40, 12)])
def test_muon_keeps_a_gradients_directions_and_evens_out_their_sizes(shape):
    matrix = torch.randn(shape) @ torch.diag(torch.logspace(0, -1, shape[1]))
    found = orthogonalised(matrix[None])[0]
    np.testing.assert_allclose(scipy.linalg.polar(found)[0], scipy.linalg.polar(matrix)[0], atol=1e-3)
    assert 0.4 < torch.linalg.svdvals(found).min() < torch.linalg.svdvals(found).max() < 1.25


def test_muon_moves_each_member_as_it_would_alone_and_narrow_layers_as_adamw_does():
    members, x = [GatedKAN(Widths([5, 16, 1], 2)) for _ in range(2)], torch.randn(2, 30, 5)
    bag = bag_of(members, 5)
    optimizers = [Muon([{"params": list(bag.parameters()), "stacked": True}]), *(Muon(m.parameters()) for m in members)]
    gate = members[1].layers[0].gate
    twin = nn.Parameter(gate.detach().clone())
    optimizers.append(torch.optim.AdamW([twin], lr=0.024, weight_decay=0.2))
    for _ in range(3):
        for optimizer in optimizers:
            optimizer.zero_grad()
        sum((y - 1).square().sum() for y in (members[0](x[0]), members[1](x[1]))).backward()
        ((bag(x) - 1).square().sum() / 2).backward()
        twin.grad = gate.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(bag.member(1).state_dict(), members[1].state_dict(), atol=1e-3, rtol=1e-3)
    torch.testing.assert_close(gate, twin)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_muon_in_half_precision_follows_full_precision(dtype):
    full = nn.Linear(8, 16)
    half = copy.deepcopy(full).to(dtype)
    for layer in (full, half):
        optimizer, generator = Muon(layer.parameters()), torch.Generator().manual_seed(0)
        for _ in range(3):
            for weight in layer.parameters():
                weight.grad = (1e-3 * torch.randn(weight.shape, generator=generator)).to(weight.dtype)
            optimizer.step()
    torch.testing.assert_close(half.float().state_dict(), full.state_dict(), atol=0.01, rtol=0)
