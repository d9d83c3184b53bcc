import sys
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch
from torch import nn

from kanbench.nn import KAN, MLP
from kanbench.training import callbacks
from kanbench.training.flops import flops_per_row, hardware_flops_per_row
from kanbench.training.optim import AdamW

# For each input of a cubic layer: SiLU 4; position 3, clamp, NaN guard, floor and offset 1 each; Horner 4 x 6.
SPLINE = 4 + 7 + 24


@pytest.mark.parametrize(
    ("network", "expected"),
    [
        (MLP([16, 100, 7], dropout=0.5), (2 * 16 + 1 + 4) * 100 + (2 * 100 + 1) * 7),
        (MLP([16, 7], output_silu=True), (2 * 16 + 1 + 4) * 7),
        (KAN([16, 7]), 16 * SPLINE + 2 * 16 * 7 * (8 + 1) + 7),
        (KAN([16, 10, 7]), 26 * SPLINE + 2 * 230 * (8 + 1) + 17),
        (nn.Sequential(nn.Linear(16, 5, bias=False), nn.Tanh(), nn.Softmax(1)), 160 + 5 + 5 * 5),
    ],
)
def test_flops_match_a_count_on_paper(network, expected):
    assert flops_per_row(network, 16) == expected and network.training
    with torch.inference_mode():
        assert flops_per_row(network, 16) == expected


@pytest.mark.parametrize(("stop", "expected"), [([800], 100), ([0], None), (RuntimeError("no counter"), None)])
def test_papi_gives_a_count_or_a_reason(monkeypatch, stop, expected):
    monkeypatch.setitem(sys.modules, "pypapi", Mock(papi_low=Mock(stop=Mock(side_effect=[stop]))))
    count, reason = hardware_flops_per_row(MLP([3, 2]), torch.zeros(8, 3))
    assert count == expected and bool(reason) == (expected is None)


def test_the_timer_leaves_out_validation_and_compilation(monkeypatch):
    clock, compiler = iter([0, 10, 17, 18]), SimpleNamespace(seconds=0)
    monkeypatch.setattr(callbacks, "time", SimpleNamespace(perf_counter=lambda: next(clock)))
    monkeypatch.setattr(callbacks, "compiling", compiler)
    timer, hook_args = callbacks.EpochTimer(), (Mock(loggers=[]), Mock(device=torch.device("cpu")))
    timer.on_train_epoch_start(*hook_args)
    compiler.seconds = 4
    for hook in (timer.on_validation_start, timer.on_validation_end, timer.on_train_epoch_end):
        hook(*hook_args)
    assert timer.results() == dict.fromkeys(["epoch_seconds", "train_seconds"], 18 - 7 - 4)


def test_adamw_agrees_with_torchs():
    found, x = [], torch.randn(20, 4)
    for kind in (AdamW, torch.optim.AdamW):
        torch.manual_seed(1)
        network = MLP([4, 5, 2])
        optimizer = kind(network.parameters(), lr=0.02, weight_decay=0.3)
        for _ in range(5):
            optimizer.zero_grad()
            network(x).square().sum().backward()
            optimizer.step()
        found.append(network.state_dict())
    torch.testing.assert_close(*found)
