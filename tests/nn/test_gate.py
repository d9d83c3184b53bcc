"""What is written in plain torch is what runs."""

import os
import shutil
import subprocess
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

from kanbench import fixes
from kanbench.nn import KAN, MLP, KANLinear, edges, fast, kan, mlp
from kanbench.nn.edges import EdgeLayer, EdgeNetwork


def outcome(network, x):
    torch.manual_seed(1)
    y = network(x)
    return y, *torch.autograd.grad(y.sin().sum(), list(network.parameters()), materialize_grads=True)


def paths(network, x):
    fast.paths_taken.clear()
    network(x)
    return set(fast.paths_taken)


def functional(**changes):
    return type("F", (), {name: staticmethod(value) for name, value in (vars(F) | changes).items() if callable(value)})


def add_gate(patch, network):
    """A new weight that changes nothing until it has trained."""
    plain = EdgeLayer.plain
    for layer in network.layers:
        layer.gate = nn.Parameter(torch.ones(()))
    patch.setattr(EdgeLayer, "plain", lambda self, *args: self.gate * plain(self, *args))


def after(patch, owner, name, change):
    original = getattr(owner, name)
    patch.setattr(owner, name, lambda *args: change(original(*args)))


class Waves(KANLinear):
    def basis(self, x):
        return torch.sin(x.unsqueeze(-1) * torch.arange(1, 9))


KAN_EDITS = {
    "a subclass": lambda patch, network: network.layers.__setitem__(0, Waves(4, 5)),
    "the activation": lambda patch, network: patch.setattr(edges, "F", functional(silu=F.gelu)),
    "the splines": lambda patch, network: after(patch, kan, "bspline_basis", torch.square),
    "a method of one layer": lambda patch, network: after(patch, network.layers[1], "basis", torch.neg),
    "the gradient alone": lambda patch, network: after(patch, KANLinear, "basis", torch.Tensor.detach),
    "far values alone": lambda patch, network: after(patch, EdgeLayer, "plain", lambda y: y.clamp(-10, 10)),
    "the layer's forward": lambda patch, network: after(patch, EdgeLayer, "forward", torch.tanh),
    "the network's forward": lambda patch, network: after(patch, EdgeNetwork, "forward", torch.tanh),
    "dropout": lambda patch, network: after(patch, KANLinear, "basis", lambda b: F.dropout1d(b, 0.3)),
    "a new weight": add_gate,
}
MLP_EDITS = {
    "the activation": lambda patch, network: patch.setattr(mlp, "F", functional(silu=F.relu)),
    "the dropout": lambda patch, network: patch.setattr(mlp, "F", functional(dropout=F.alpha_dropout)),
    "a layer": lambda patch, network: network.layers.insert(1, nn.LayerNorm(5)),
    "no bias": lambda patch, network: network.layers.__setitem__(0, nn.Linear(4, 5, bias=False)),
    "the definition": lambda patch, network: after(patch, MLP, "plain", torch.tanh),
}


@pytest.mark.parametrize(
    ("make", "edit"),
    [
        *(pytest.param(lambda: KAN([4, 5, 3]), edit, id=f"KAN: {name}") for name, edit in KAN_EDITS.items()),
        *(pytest.param(lambda: MLP([4, 5, 3], 0.5), edit, id=f"MLP: {name}") for name, edit in MLP_EDITS.items()),
    ],
)
def test_an_edit_is_what_runs(monkeypatch, make, edit):
    network, x = make(), torch.randn(40, 4)
    x[-1] *= 300
    edit(monkeypatch, network)
    with fast.using_kernels(False):
        expected = outcome(network, x)
    assert_close(outcome(network, x), expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("owner", [lambda layer: layer, type])
def test_an_edit_after_the_first_call_is_noticed(monkeypatch, owner):
    network, x = KAN([4, 3]), torch.randn(9, 4)
    assert paths(network, x) == {fast.KERNEL}
    after(monkeypatch, owner(network.layers[0]), "basis", torch.neg)
    assert paths(network, x) == {"the definition of KANLinear differs from its kernel"}


@given(st.lists(st.integers(1, 40), min_size=2, max_size=5), st.integers(1, 30), st.floats(0.01, 1e4), st.booleans())
def test_stock_networks_pass_the_check(widths, grid_size, scale, training):
    torch.manual_seed(grid_size)
    x = scale * torch.randn(20, widths[0])
    for network in (KAN(widths, grid_size), MLP(widths, 0.3, output_silu=True)):
        assert paths(network.train(training), x) == {fast.KERNEL}


def test_the_check_leaves_the_random_stream_and_the_gradients_alone():
    network, x = MLP([4, 5, 3], 0.5), torch.randn(9, 4)
    states = []
    for _ in range(2):  # only the first call checks
        torch.manual_seed(1)
        states.append((network(x), torch.get_rng_state()))
    assert_close(*states, rtol=0, atol=0)
    assert all(parameter.grad is None for parameter in network.parameters())


@pytest.mark.parametrize("network", [KAN([4, 5, 3]), MLP([4, 5, 3]), MLP([4, 5, 5, 3])])
def test_one_switch_turns_every_kernel_off(monkeypatch, network):
    monkeypatch.setenv("KANBENCH_KERNELS", "0")
    assert paths(network, torch.randn(9, 4)) == {"the kernels are switched off"}
    assert network(torch.randn(9, 4)).grad_fn.name() in ("AddBackward0", "AddmmBackward0")


def test_without_torchs_private_names_plain_torch_runs(monkeypatch):
    network, x = MLP([100, 100, 100, 3]), torch.randn(200, 100)
    expected = outcome(network, x)
    with monkeypatch.context() as patch:
        patch.setattr(fixes, "torch", object())
        assert fixes.onednn_linear(x, x).shape == (200, 200)
        assert fast.KERNEL not in paths(network, x)
        assert_close(outcome(network, x), expected, rtol=1e-3, atol=1e-4)


def python(script, folder, **environment):
    return subprocess.Popen(
        [sys.executable, "-c", script], cwd=folder, env=os.environ | environment, stdout=subprocess.PIPE, text=True
    )


@pytest.fixture
def installed(repo, tmp_path):
    shutil.copytree(repo / "src/kanbench", tmp_path / "kanbench", ignore=shutil.ignore_patterns("__pycache__", "data"))
    return tmp_path / "kanbench/nn/fast"


DROPOUT = "import torch; from kanbench.nn import fast; print(float(fast.silu_dropout(torch.ones(1), 0)))"


@pytest.mark.slow
def test_kernels_run_with_nowhere_to_keep_them(installed, tmp_path):
    (installed / "__pycache__").touch()  # a file in a folder's place stops even root
    nowhere = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(installed / "__pycache__"))
    assert python(DROPOUT, tmp_path, **nowhere).communicate()[0].startswith("0.731")


@pytest.mark.slow
def test_an_edit_to_a_helper_is_compiled(installed, tmp_path):
    assert python(DROPOUT, tmp_path).communicate()[0].startswith("0.731")
    source = (installed / "common.py").read_text("utf-8")
    (installed / "common.py").write_text(source.replace("out[e] = float32(1) /", "out[e] = float32(3) /"), "utf-8")
    assert python(DROPOUT, tmp_path).communicate()[0].startswith("2.193")


@pytest.mark.slow
def test_a_process_waits_while_another_compiles(tmp_path):
    script = """
import threading, torch, filelock
from kanbench.nn.fast import compiling, silu_dropout
with filelock.FileLock(compiling.cache_folder() / ".lock"):
    thread = threading.Thread(target=silu_dropout, args=(torch.ones(1), 0))
    thread.start()
    thread.join(3)
    print(len(list(compiling.cache_folder().rglob("*.nbi"))))
thread.join()
print(len(list(compiling.cache_folder().rglob("*.nbi"))))
"""
    assert python(script, tmp_path, NUMBA_CACHE_DIR=str(tmp_path)).communicate()[0].split() == ["0", "1"]
