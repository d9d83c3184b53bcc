import pytest
import rtdl_num_embeddings
import torch

from kanbench.nn import GatedEmbeddingMLP, GatedSplineMLP, KANLinear, Widths
from kanbench.nn.controls import PiecewiseLinearEmbeddings
from kanbench.training.bags.networks import StackedBag, bag_of


def test_the_embeddings_are_rtdls():
    ours = PiecewiseLinearEmbeddings(numbers=3, bins=5, size=4)
    bins = [torch.linspace(-1, 1, 6)] * 3
    theirs = rtdl_num_embeddings.PiecewiseLinearEmbeddings(bins, 4, activation=False, version="B")
    with torch.no_grad():
        theirs.linear.weight.copy_(ours.steps.normal_()[0])
        theirs.linear0.weight.copy_(ours.slope[0])
        theirs.linear0.bias.copy_(ours.bias[0])
    x = 2 * torch.rand(50, 5) - 1
    torch.testing.assert_close(ours(x), torch.cat([theirs(x[:, :3]).flatten(1), x[:, 3:]], 1))


@pytest.mark.parametrize("kind", [GatedEmbeddingMLP, GatedSplineMLP])
@pytest.mark.parametrize("linear_inputs", [0, 2, 5])
def test_a_control_stacks_and_each_member_keeps_its_outputs(kind, linear_inputs):
    members = [kind(Widths([5, 12, 4, 3], linear_inputs)) for _ in range(3)]
    for member in members:
        for weight in member.parameters():
            weight.data.normal_(std=0.3)
    bag, x = bag_of(members, 5), torch.randn(3, 7, 5)
    assert isinstance(bag, StackedBag)
    torch.testing.assert_close(bag.each(x), torch.stack([member(own) for member, own in zip(members, x)]))


def test_only_the_first_layer_has_splines():
    layers = [part for part in GatedSplineMLP([5, 12, 4, 3]).modules() if isinstance(part, KANLinear)]
    assert [(layer.in_features, layer.out_features) for layer in layers] == [(5, 12)]
