import copy
import io
import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.interpolate import BSpline
from scipy.special import expit
from torch.testing import assert_close

from kanbench.nn import KAN, RBFKAN, ChebyshevKAN, KANLinear, SplineMLP, fast

both_paths = pytest.mark.parametrize("kernel", [True, False])


def lively(*args, kernel=True, **kwargs):
    layer = KANLinear(*args, **kwargs)
    layer.spline_weight.data.normal_()
    layer.use_kernel = kernel
    return layer


def by_scipy(layer, x):
    base, spline, scaler = (weight.detach().double().numpy() for weight in layer.weights())
    x, k, size = x.double().numpy(), layer.degree, layer.grid_size
    y = (x * expit(x)) @ base.T
    for i, (low, high) in enumerate(layer.grid_range.tolist()):
        knots = low + (high - low) / size * np.arange(-k, size + k + 1)
        for j in range(size + k):
            element = BSpline.basis_element(knots[j : j + k + 2], extrapolate=False)
            y += np.outer(np.nan_to_num(element(x[:, i])), scaler[:, i] * spline[:, i, j])
    return y


def on_its_path(layer, x):
    """A wrong kernel would fail its own check, and plain torch would then pass the test in its place."""
    fast.paths_taken.clear()
    y = layer(x)
    assert (fast.paths_taken == {fast.KERNEL}) == layer.use_kernel
    return y


def value_and_gradients(layer, x, kernel):
    layer.use_kernel = kernel
    x = x.clone().requires_grad_()
    y = on_its_path(layer, x)
    return y, *torch.autograd.grad(y.sin().sum(), [x, *layer.parameters()])


@pytest.mark.slow
@both_paths
@pytest.mark.parametrize("degree", [1, 2, 3, 4, 5])
def test_agrees_with_scipy(degree, kernel):
    layer = lively(3, 4, 6, degree, [(-1, 1), (0, 5), (-3, -2)], kernel=kernel)
    x = torch.cat([3 * torch.randn(200, 3), torch.linspace(-3, 3, 19)[:, None].expand(-1, 3)])
    with torch.no_grad():
        assert_close(on_its_path(layer, x).double(), torch.tensor(by_scipy(layer, x)), atol=2e-5, rtol=1e-5)


@given(st.integers(1, 40), st.integers(1, 140), st.sampled_from([1, 2, 3, 4, 33, 2100]), st.integers(1, 20))
def test_kernel_agrees_with_plain_torch(inputs, outputs, rows, grid_size):
    torch.manual_seed(rows)
    layer, x = lively(inputs, outputs, grid_size), 2 * torch.randn(rows, inputs)
    for ours, plain in zip(value_and_gradients(layer, x, True), value_and_gradients(layer, x, False)):
        assert_close(ours, plain, rtol=0, atol=1e-4 * (1 + plain.abs().max().item()))


@pytest.mark.slow
@pytest.mark.parametrize("outputs", [3, 20])
@pytest.mark.parametrize("degree", [1, 5])
def test_kernel_gradients_at_other_degrees(degree, outputs):
    layer, x = lively(5, outputs, 4, degree), 3 * torch.randn(100, 5)
    assert_close(value_and_gradients(layer, x, True), value_and_gradients(layer, x, False), rtol=1e-4, atol=1e-4)


@pytest.mark.slow
def test_the_tiles_for_another_cpus_registers_agree(monkeypatch):
    layer, x = lively(21, 70), 2 * torch.randn(300, 21)
    own = value_and_gradients(layer, x, True)
    monkeypatch.setattr(fast.spline, "REGISTER", {8: 16, 16: 8}[fast.spline.REGISTER])
    monkeypatch.setattr(fast.spline, "_tiling", fast.spline._tiling.__wrapped__)
    assert_close(value_and_gradients(layer, x, True), own, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("threshold", ["WORK_PER_THREAD", "WORK_PER_HANDOVER"])
@pytest.mark.parametrize("outputs", [9, 70])
def test_threads_change_nothing(monkeypatch, outputs, threshold):
    layer, x = lively(37, outputs), torch.randn(300, 37)
    alone = value_and_gradients(layer, x, True)
    monkeypatch.setattr(fast.threads, threshold, 1)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    assert_close(value_and_gradients(layer, x, True), alone, rtol=0, atol=0)


@pytest.mark.parametrize("order", [1, 2])
def test_a_network_in_one_call_agrees_with_its_layers(order):
    network, x = KAN([20, 18, 5, 3], first_grid_size=7), torch.randn(70, 20, requires_grad=True)
    found, seen = [], []
    for _ in range(2):
        y = network(x)
        loss = torch.autograd.grad(y.sum(), x, create_graph=True)[0].square().sum() if order == 2 else y.sin().sum()
        found.append((y, *torch.autograd.grad(loss, [x, *network.parameters()])))
        network.layers[1].register_forward_hook(lambda *_: seen.append(True))
    assert_close(*found)
    assert seen == [True]


def test_a_layer_of_another_precision_is_not_misread():
    network = KAN([3, 4, 2])
    network.layers[1].double()
    with pytest.raises(RuntimeError, match="same dtype"):
        network(torch.randn(5, 3))


@pytest.mark.parametrize("outputs", [3, 40])
def test_a_nan_reaches_no_other_rows_gradient(outputs):
    x = torch.randn(9, 40)
    x[0, 0] = torch.nan
    assert value_and_gradients(lively(40, outputs), x, True)[1][1:].isfinite().all()


def test_plain_torch_keeps_no_more_for_backward_than_an_mlp():
    def kept(network):
        sizes = {}
        with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.update({t.data_ptr(): t.nbytes}), lambda t: t):
            y = network(torch.randn(2000, 20))
        return y.requires_grad and sum(sizes.values())

    mlp = torch.nn.Sequential(torch.nn.Linear(20, 30), torch.nn.SiLU(), torch.nn.Linear(30, 2))
    with fast.using_kernels(False):
        assert 2000 * 50 * 4 <= kept(KAN([20, 30, 2])) <= kept(mlp)


def test_an_edit_with_state_or_noise_has_the_same_gradients_when_it_is_recomputed(monkeypatch):
    stock = KANLinear.basis

    def drifting(self, x):
        self.grid_range.mul_(1.3)
        return torch.nn.functional.dropout(stock(self, x + self.grid_range[0, 0].item()))

    monkeypatch.setattr(KANLinear, "basis", drifting)
    layer, x, found = lively(3, 2, kernel=False), torch.randn(50, 3), []
    for own, run in ((copy.deepcopy(layer), KANLinear.compute), (layer, KANLinear.plain)):
        torch.manual_seed(0)
        run(own, x, *own.weights()).sin().sum().backward()
        found.append([own.grid_range, *(weight.grad for weight in own.parameters())])
    assert_close(*found, rtol=0, atol=0)


def test_the_kernel_is_the_default():
    assert "SplineLayer" in KANLinear(3, 2)(torch.randn(5, 3)).grad_fn.name()


@pytest.mark.filterwarnings("ignore:Input #")
@pytest.mark.parametrize(("dtype", "slack"), [(torch.float64, {}), (torch.float32, {"eps": 1e-2, "atol": 1e-2})])
def test_gradcheck(dtype, slack):
    layer, x = lively(3, 2, dtype=dtype), torch.randn(6, 3, dtype=dtype, requires_grad=True)
    assert torch.autograd.gradcheck(layer.compute, (x, *layer.weights()), **slack)
    if dtype == torch.float64:
        assert torch.autograd.gradgradcheck(layer.compute, (x, *layer.weights()))


def test_batched_gradients_pass_through_the_kernel():
    layer, x = lively(3, 2), torch.randn(6, 3)
    assert_close(*(torch.autograd.functional.jacobian(layer, x, vectorize=batched) for batched in (True, False)))


def test_second_derivatives_pass_through_the_kernel():
    layer, found = lively(3, 3), []
    x = torch.randn(8, 3, requires_grad=True)
    for layer.use_kernel in (True, False):
        (slope,) = torch.autograd.grad(layer(layer(x)).sum(), x, create_graph=True)
        found.append(torch.autograd.grad(slope.square().sum(), [x, *layer.parameters()]))
    assert_close(*found, rtol=1e-3, atol=1e-3)


@given(st.integers(1, 5), st.integers(1, 12), st.floats(-1, 1))
def test_splines_sum_to_one_inside_and_vanish_outside(degree, size, x):
    layer = KANLinear(1, 1, size, degree)
    reach = 1 + 2 * degree / size + 1e-3
    inside, *outside = layer.basis(torch.tensor([[x], [-reach], [reach]]))
    assert inside.sum().item() == pytest.approx(1, abs=1e-5) and inside.min() > -1e-6
    assert not torch.stack(outside).any()


@both_paths
@pytest.mark.parametrize("shape", [(4,), (0, 4), (2, 0, 4), (2, 3, 4)])
def test_takes_any_leading_dimensions(shape, kernel):
    layer, x = lively(4, 1, kernel=kernel), torch.randn(shape)
    y = layer(x)
    y.relu_().sum().backward()
    assert y.shape == (*shape[:-1], 1)
    assert_close(y.flatten(), layer(x.reshape(-1, 4)).relu().flatten())


def test_takes_strided_input_autocast_and_other_devices():
    layer, x = lively(4, 3), torch.randn(8, 20).T[:, ::2]
    assert_close(layer(x), layer(x.contiguous()))
    with torch.autocast("cpu", torch.bfloat16):
        low = layer(x)
    assert low.dtype == torch.bfloat16
    assert_close(low.float(), layer(x), atol=0.05, rtol=0.05)
    assert KANLinear(4, 3, device="meta")(x.to("meta")).shape == (20, 3)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_agrees_with_the_cpu():
    layer, x = lively(9, 5), torch.randn(64, 9)
    expected = value_and_gradients(layer, x, True)
    assert_close(value_and_gradients(layer.cuda(), x.cuda(), True), expected, check_device=False, atol=1e-3, rtol=1e-3)


@both_paths
@pytest.mark.parametrize("rows", [2, 9])
def test_nan_spreads_and_huge_values_stay_finite(kernel, rows):
    layer, x = lively(2, 3, kernel=kernel), torch.zeros(rows, 2)
    x[0, 0] = torch.nan
    assert layer(x)[0].isnan().all() and layer(x)[1:].isfinite().all()
    x[0] = torch.tensor([1e30, -3e38])
    assert all(part.isfinite().all() for part in value_and_gradients(layer, x, kernel))


@pytest.mark.slow
def test_copies_compiles_and_exports():
    network, x = KAN([4, 3, 2]), torch.randn(7, 4)
    buffer = io.BytesIO()
    torch.save(network.state_dict(), buffer)
    loaded = KAN([4, 3, 2])
    loaded.load_state_dict(torch.load(io.BytesIO(buffer.getvalue()), weights_only=True))
    others = [loaded, copy.deepcopy(network), pickle.loads(pickle.dumps(network)), torch.func.vmap(network)]
    others += [lambda x: torch.func.vjp(network, x)[0]]
    others += [
        torch.compile(network, backend="aot_eager", fullgraph=True),
        torch.export.export(network, (x,)).module(),
    ]
    for other in others:
        assert_close(other(x), network(x))


@pytest.mark.parametrize("degree", [1, 2, 3, 4, 5])
def test_the_form_for_a_compiler_has_the_same_values_and_gradients(degree, monkeypatch):
    layer = lively(2, 3, 4, degree, dtype=torch.float64)
    x = torch.cat([2 * torch.randn(100, 2), torch.arange(-4, 4, 0.25).view(-1, 2), torch.tensor([[1e30, -1e30]])])
    eager = value_and_gradients(layer, x.double(), False)
    monkeypatch.setattr(torch.compiler, "is_compiling", lambda: True)
    assert_close(value_and_gradients(layer, x.double(), False), eager)


def test_starts_as_in_the_paper():
    network = KAN([16, 10, 7])
    layer = network.layers[0]
    assert sum(parameter.numel() for parameter in network.parameters()) == 2300
    assert 0.2 < layer.base_weight.abs().max() <= 0.25 and 0.2 < layer.spline_scaler.abs().max() <= 0.25
    at_knots = layer.spline_weight @ layer.basis(torch.linspace(-1, 1, 6)[:, None].expand(-1, 16))[:, 0].T
    assert 0.009 < at_knots.abs().max() <= 0.01001


@pytest.mark.parametrize("options", [{"degree": 6}, {"grid_size": 0}, {"grid_range": (1, 1)}, {"grid_range": [(0, 1)]}])
def test_refuses_bad_options(options):
    with pytest.raises(ValueError, match="expected"):
        KANLinear(3, 2, **options)


def test_refuses_the_wrong_width():
    with pytest.raises(ValueError, match=r"\[\.\.\., 3\], but got \[5, 4\]"):
        KANLinear(3, 2)(torch.zeros(5, 4))


def test_other_bases_match_their_definitions():
    x = torch.linspace(-3, 3, 30)[:, None]
    chebyshev = np.polynomial.chebyshev.chebvander(np.tanh(x.numpy()), 7)
    assert_close(ChebyshevKAN([1, 1]).layers[0].basis(x), torch.tensor(chebyshev), atol=1e-5, rtol=0)
    gaussians = torch.exp(-(((x - torch.linspace(-2, 2, 8)) / (4 / 7)) ** 2))
    assert_close(RBFKAN([1, 1]).layers[0].basis(x)[:, 0], gaussians)
    assert sum(isinstance(module, KANLinear) for module in SplineMLP([3, 5, 2]).modules()) == 1
