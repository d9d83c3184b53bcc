"""The Triton kernels against the definition in float64: on a GPU or, without one, in Triton's interpreter."""

import copy
import os
import subprocess
import sys

import pytest
import torch
from torch.testing import assert_close

from kanbench.nn import KAN, KANLinear, fast
from kanbench.training.bags.networks import bag_of

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def check(device, rows, inputs, outputs, grid_size, degree, members):
    from kanbench.nn.fast.gpu import spline_layer

    ranges = torch.rand(inputs, 2) + torch.tensor([-1.5, 0.5])
    layer = KANLinear(inputs, outputs, grid_size, degree, ranges)
    layer = bag_of([layer] * members, inputs).stack if members else layer
    layer.spline_weight.data.normal_()
    x = 2 * torch.randn(*[members] * bool(members), rows, inputs)
    upstream = torch.randn(*x.shape[:-1], outputs)
    results = []
    for module, apply in ((copy.deepcopy(layer).double(), KANLinear.plain), (layer.to(device), spline_layer)):
        own = x.to(module.base_weight).requires_grad_()
        y = apply(module, own, *module.weights())
        results.append([y, *torch.autograd.grad(y, [own, *module.parameters()], upstream.to(y))])
    for expected, found in zip(*results):
        assert (found.cpu() - expected).abs().max() < 2e-5 * expected.abs().max()


@needs_gpu
@pytest.mark.parametrize(
    "shape",
    [
        (1, 1, 1, 1, 3, 0),
        (3000, 70, 100, 5, 3, 0),
        (130, 33, 17, 8, 3, 3),
        *((65, 5, 2, 4, d, 0) for d in (1, 2, 4, 5)),
    ],
)
def test_values_and_gradients(shape):
    check("cuda", *shape)


@pytest.mark.slow
def test_values_and_gradients_in_the_interpreter():
    pytest.importorskip("triton")
    script = f"import runpy; check = runpy.run_path({__file__!r})['check']\n"
    script += "check('cpu', 70, 35, 3, 2, 3, 2); check('cpu', 5, 2, 70, 3, 1, 0); check('cpu', 1100, 2, 2, 1, 4, 0)"
    subprocess.run([sys.executable, "-c", script], env=os.environ | {"TRITON_INTERPRET": "1"}, check=True)


@needs_gpu
def test_it_is_the_default_and_gives_way_to_what_it_cannot_do():
    network, x = KAN([6, 5, 2]).cuda(), torch.randn(40, 6, device="cuda", requires_grad=True)
    fast.paths_taken.clear()
    (slope,) = torch.autograd.grad(network(x).sum(), x, create_graph=True)
    assert fast.compute_path() == ("kernel", None)
    with fast.using_kernels(False):
        (expected,) = torch.autograd.grad(network(x).sum(), x, create_graph=True)
    assert_close(*(torch.autograd.grad(each.square().sum(), x) for each in (slope, expected)), atol=1e-4, rtol=1e-3)
    with torch.autocast("cuda", torch.bfloat16):
        assert network(x).dtype == torch.bfloat16
    x = x.detach()
    x[0, 0] = torch.nan
    assert network(x)[0].isnan().all() and network(x)[1:].isfinite().all()
