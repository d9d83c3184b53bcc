"""Times the KAN on a GPU, as it is and compiled, beside compiled inkan and an MLP. Run it with `make gpu-check`."""

import argparse
import tempfile
from collections.abc import Iterator
from functools import partial
from statistics import geometric_mean

import torch
from layers import SHAPES, Shape, compiled_inkan, drawn
from timing import race, table
from torch import nn

from kanbench.nn import KAN
from kanbench.training.run import fit
from kanbench.training.saved import load_run

STEPS = 10  # between two waits for the GPU
LARGE = [([256, 256, 10], 16384, 5), ([784, 256, 256, 10], 8192, 5), ([64, 64, 2], 131072, 8)]


def _passes(network: nn.Module, x: torch.Tensor, steps: int = STEPS) -> None:
    for _ in range(steps):
        network.zero_grad()
        network(x).square().sum().backward()
    torch.cuda.synchronize()


def _peak(network: nn.Module, x: torch.Tensor) -> int:
    """Bytes at the height of a forward and backward pass: the batch, the weights, and all that the pass adds."""
    _passes(network, x, 1)
    network.zero_grad()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    _passes(network, x, 1)
    return torch.cuda.max_memory_allocated() - before + x.nbytes + sum(p.nbytes for p in network.parameters())


def _mlp(widths: list[int]) -> nn.Module:
    layers = [part for shape in zip(widths, widths[1:]) for part in (nn.Linear(*shape), nn.SiLU())]
    return nn.Sequential(*layers[:-1])


def _layer_rows(shapes: list[Shape]) -> Iterator[list[object]]:
    ratios = []
    for widths, batch, grid_size in shapes:
        x = torch.randn(batch, widths[0], device="cuda")
        torch.compiler.reset()
        plain = KAN(widths, grid_size).cuda()
        ours = torch.compile(KAN(widths, grid_size).cuda(), dynamic=False)
        peer = compiled_inkan(widths, grid_size).cuda()
        own, *others = race([partial(_passes, network, x) for network in (ours, peer, plain)], budget=0.05)
        # An MLP with as many parameters has wider hidden layers, and one with the same widths has fewer weights.
        wider = [widths[0], *(width * (grid_size + 5) for width in widths[1:2]), *widths[2:]]
        peaks = [_peak(ours, x) / _peak(network, x) for network in (_mlp(widths).cuda(), _mlp(wider).cuda(), peer)]
        ratios.append([other / own for other in others] + peaks)
        yield [widths, batch, grid_size, f"{own / STEPS * 1e6:,.0f}", *(f"{ratio:.2f}" for ratio in ratios[-1])]
    yield ["geometric mean", "", "", "", *(f"{geometric_mean(column):.2f}" for column in zip(*ratios))]


def layers(title: str, shapes: list[Shape]) -> None:
    speeds = ["Compiled, µs", "Speed-up over inkan", "over uncompiled"]
    memory = ["Peak memory over an MLP's of the same widths", "of about the same size", "over inkan's"]
    table(f"Forward and backward: {title}", ["KAN", "Batch", "Grid", *speeds, *memory], _layer_rows(shapes))


def _fit_rows() -> Iterator[list[object]]:
    recipes = {"KAN": [], "MLP": ["backbones/mlp"], "Bag of KANs": ["recipes/bagged"]}
    recipes["Bag of MLPs"] = ["recipes/bagged", "recipes/bagged_mlp"]
    for name, configs in recipes.items():
        cells = []
        for accelerator in ("cpu", "cuda"):
            with tempfile.TemporaryDirectory() as scratch:
                trainer = {"accelerator": accelerator, "max_epochs": 10, "enable_progress_bar": False}
                result = load_run(fit("gamma", *configs, {"trainer": trainer | {"default_root_dir": scratch}})).result
            cells += [f"{result['epoch_seconds']:.3f}", f"{result['test_auroc']:.4f}"]
        yield [name, *cells]


def fits() -> None:
    table("Ten epochs on Gamma", ["Model", "s / epoch, CPU", "AUROC", "s / epoch, GPU", "AUROC"], _fit_rows())


PARTS = {
    "chosen": partial(layers, "chosen shapes", SHAPES[:4] + SHAPES[6:8] + LARGE),
    "drawn": partial(layers, "shapes drawn at random", drawn(10, (7, 512), (1, 256), (2, 26), (64, 65536), (3, 20))),
    "fits": fits,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=list(PARTS))
    parts = parser.parse_args().parts or PARTS
    if not torch.cuda.is_available():
        print("There is no CUDA GPU here, so nothing was timed. The tests ran on a stand-in for one.")
    else:
        print(torch.cuda.get_device_name(), "with torch", torch.__version__)
        for part in parts:
            PARTS[part]()
