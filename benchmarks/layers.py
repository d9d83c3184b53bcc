"""The KAN beside its peers, outside any training loop."""

import random
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import torch
from reference import cox_de_boor_kan
from timing import python, race, table
from torch import nn

from kanbench.nn import KAN, MLP, fast
from kanbench.training.module import TabularModule
from kanbench.training.optim import AdamW

Shape = tuple[list[int], int, int]  # widths, batch and grid size
# The first four are the shapes that the kernel was designed for.
SHAPES = [
    *(([16, 5, 7], 512, 5), ([166, 10, 2], 512, 5), ([10, 100, 10], 512, 5), ([256, 256, 10], 1024, 5)),
    *(([7, 1, 2], 64, 3), ([7, 256, 2], 4096, 3), ([512, 1, 2], 4096, 3), ([512, 256, 10], 64, 20)),
    *(([23, 3, 4], 96, 12), ([41, 19, 3], 300, 20), ([90, 48, 26], 2000, 8), ([333, 70, 5], 128, 4)),
]
PAPER_SHAPES = [
    (30, 10, 2),
    (57, 10, 2),
    (166, 10, 2),
    (16, 1, 7),
    (16, 10, 7),
    (10, 10, 2),
    (103, 10, 2),
    (10, 100, 10),
]


def compiled_inkan(widths: list[int], grid_size: int = 5) -> nn.Module:
    from inkan import KANNetwork

    torch.compiler.reset()  # each shape gets its own specialised code
    return KANNetwork(widths, grid_size=grid_size)


def _both_passes(network: nn.Module, x: torch.Tensor) -> None:
    network.zero_grad()
    network(x).square().sum().backward()


def _against_peers(shapes: list[Shape], work: Callable[..., object]) -> Iterator[list[object]]:
    ratios = []
    for widths, batch, grid_size in shapes:
        x = torch.randn(batch, widths[0])
        networks = [build(widths, grid_size) for build in (KAN, compiled_inkan, cox_de_boor_kan)]
        ours, *peers = race([partial(work, network, x) for network in networks])
        ratios.append([peer / ours for peer in peers])
        yield [widths, batch, grid_size, f"{ours * 1e6:,.0f}", *(f"{ratio:.1f}x" for ratio in ratios[-1])]
    yield ["geometric mean", "", "", "", *(f"{geometric_mean(column):.1f}x" for column in zip(*ratios))]


_HEADINGS = ["KAN", "Batch", "Grid", "kanbench, µs", "against compiled inkan", "against Cox-de Boor"]


def layer(shapes: list[Shape] = SHAPES) -> None:
    for threads in (1, 2):
        torch.set_num_threads(threads)
        table(f"Forward and backward, {threads} thread(s)", _HEADINGS, _against_peers(shapes, _both_passes))


def drawn(count: int, *ranges: tuple[int, int]) -> list[Shape]:
    """Widths, batch and grid size, drawn log-uniformly. Whoever tunes on these should change the seed."""
    generator = random.Random(1)
    sizes = ([round(low * (high / low) ** generator.random()) for low, high in ranges] for _ in range(count))
    return [(widths, batch, grid_size) for *widths, batch, grid_size in sizes]


def untuned() -> None:
    layer(drawn(12, (7, 512), (1, 256), (2, 26), (64, 4096), (3, 20)))


def wide_layers() -> None:
    torch.set_num_threads(1)
    shapes = drawn(8, (16, 512), (128, 512), (64, 2048), (3, 20))
    table("One wide layer, forward and backward, 1 thread", _HEADINGS, _against_peers(shapes, _both_passes))


def _kept_for_backward(network: nn.Module, x: torch.Tensor) -> int:
    sizes = {}

    def note(tensor: torch.Tensor) -> torch.Tensor:
        sizes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        network(x)
    return sum(sizes.values())


def plain() -> None:
    """The definition in plain torch, which is what a GPU runs."""
    torch.set_num_threads(1)

    def rows() -> Iterator[list[object]]:
        for widths, batch, grid_size in SHAPES[1:4] + SHAPES[9:11]:
            x, network = torch.randn(batch, widths[0]), KAN(widths, grid_size)
            mlp = nn.Sequential(nn.Linear(*widths[:2]), nn.SiLU(), nn.Linear(*widths[1:]))
            kept = _kept_for_backward(network, x) / _kept_for_backward(mlp, x)
            contenders = compiled_inkan(widths, grid_size), network, torch.compile(network)
            peer, *ours = race([partial(_both_passes, own, x) for own in contenders])
            yield [widths, batch, grid_size, f"{kept:.1f}", *(f"{peer / own:.2f}x" for own in ours)]

    headings = ["Memory kept, over an MLP's", "Eager, against compiled inkan", "Compiled, against it"]
    with fast.using_kernels(False):
        table("Plain torch, forward and backward, 1 thread", [*_HEADINGS[:3], *headings], rows())


@torch.no_grad()
def inference() -> None:
    torch.set_num_threads(1)
    shapes = [(widths, batch, 5) for batch in (1, 100_000) for widths in ([16, 5, 7], [41, 19, 3], [10, 100, 10])]
    table("Inference, 1 thread", _HEADINGS, _against_peers([([256, 256, 10], 1, 5), *shapes], nn.Module.__call__))


def step() -> None:
    torch.set_num_threads(1)
    loss = TabularModule().loss

    def stepper(network: nn.Module, inputs: int, classes: int) -> Callable[[], None]:
        optimizer, x, y = AdamW(network.parameters()), torch.randn(512, inputs), torch.randint(classes, [512])

        def work() -> None:
            optimizer.zero_grad()
            loss(network(x), y).backward()
            optimizer.step()

        return work

    def rows() -> Iterator[list[object]]:
        for inputs, width, classes in PAPER_SHAPES:
            plain = nn.Sequential(nn.Linear(inputs, 10 * width), nn.SiLU(), nn.Linear(10 * width, classes))
            networks = KAN([inputs, width, classes]), plain, MLP([inputs, 10 * width, classes])
            kan, *mlps = race([stepper(network, inputs, classes) for network in networks])
            yield [[inputs, width, classes], f"{kan * 1e6:,.0f}", *(f"{kan / mlp:.2f}" for mlp in mlps)]

    headings = ["KAN", "KAN, µs", "over a plain torch MLP's", "over kanbench's MLP's"]
    table("A training step without Lightning, batch 512, 1 thread", headings, rows())


def memory() -> None:
    def peak(build: str, rows: int) -> float:
        code = f"""import sys; sys.path.insert(0, {str(Path(__file__).parent)!r})
import torch, reference, kanbench.nn
network = {build}([784, 256, 256, 10]); optimizer = torch.optim.AdamW(network.parameters())
for _ in range(2 * bool({rows})):
    optimizer.zero_grad(); network(torch.randn({rows}, 784)).square().mean().backward(); optimizer.step()"""
        return python("-c", code)[1]

    peak("kanbench.nn.KAN", 8)  # compiles
    ours, plain = (peak(build, 8192) - peak(build, 0) for build in ("kanbench.nn.KAN", "reference.cox_de_boor_kan"))
    title = "Peak memory of a training step, above that of the idle process: [784, 256, 256, 10], batch 8,192"
    table(
        title,
        ["kanbench, MB", "Cox-de Boor, MB", "Ratio"],
        [[f"{ours:,.0f}", f"{plain:,.0f}", f"{ours / plain:.2f}"]],
    )
