"""The network, drawn with only its strong edges and the function on each."""

from dataclasses import dataclass

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import PathPatch, Rectangle
from matplotlib.path import Path

from kanbench.explain.inspection import Inspection
from kanbench.nn.gated import Outputs
from kanbench.reporting.page import COLOURS, GREY, short, style

EDGES_PER_LAYER = 14
FAINT = 0.05  # of the strongest edge: anything weaker is clutter
BOX = 0.1  # half the width of a function's box, where layers are 1 apart


@dataclass
class Edge:
    source: str
    target: str
    share: float
    at: np.ndarray
    values: np.ndarray


@torch.no_grad()
def strong_edges(inspection: Inspection) -> list[list[Edge]]:
    """For each layer, the strongest edges among those that lead on to an output."""
    network, schema = inspection.kan, inspection.schema
    trace, layers = network.trace(inspection.inputs), list[list[Edge]]()
    features = inspection.input_features[network.select(torch.arange(len(inspection.input_features))).numpy()]
    wanted = list(range(trace[-1][0].out_features))
    for depth, (layer, x) in reversed(list(enumerate(trace))):
        shares, sources = (
            inspection.strengths[depth],
            [f"node {node + 1}" for node in range(layer.in_features)],
        )
        if depth == 0:  # a category's one-hot inputs are drawn as one
            sources, edges = list(dict.fromkeys(features)), layer.edges(x)
            edges -= edges.mean(0)
            spread = torch.stack(
                [edges[..., torch.tensor(features == name)].sum(-1).abs().mean(0) for name in sources], 1
            )
            shares = shares.sum(1, keepdim=True) * spread / spread.sum(1, keepdim=True).clamp(min=1e-12)
        targets = [f"node {node + 1}" for node in range(layer.out_features)]
        if layer is [part for part in network.layers if not isinstance(part, Outputs)][-1]:
            targets = schema.classes or [schema.target]
        pairs = sorted(((o, i) for o in wanted for i in range(len(sources))), key=lambda pair: -float(shares[pair]))
        # Every node that is drawn gets its best edge, so that none hangs in the air.
        best = list({o: (o, i) for o, i in reversed(pairs)}.values()) if depth < len(trace) - 1 else []
        chosen = list(dict.fromkeys(best + [pair for pair in pairs if shares[pair] > FAINT * shares[pairs[0]]]))[
            :EDGES_PER_LAYER
        ]
        found = []
        for o, i in chosen:
            if depth == 0:
                curve = inspection.edge_curves(sources[i])
                at, values = curve.at, curve.values[:, o]
            else:
                grid = torch.linspace(x[:, i].quantile(0.01), x[:, i].quantile(0.99), 50)
                at, values = (
                    grid.numpy(),
                    layer.edges(grid[:, None].expand(-1, layer.in_features))[:, o, i].numpy(),
                )
            found.append(Edge(sources[i], targets[o], float(shares[o, i]), at, values))
        layers.insert(0, found)
        wanted = sorted({i for _, i in chosen})
    return layers


def _link(axes: Axes, start: tuple[float, float], end: tuple[float, float], weight: float) -> None:
    middle = (start[0] + end[0]) / 2
    path = Path([start, (middle, start[1]), (middle, end[1]), end], [Path.MOVETO, *[Path.CURVE4] * 3])
    axes.add_patch(PathPatch(path, fill=False, color=COLOURS[0], linewidth=0.5 + 3 * weight, alpha=0.25 + 0.5 * weight))


def _box(axes: Axes, edge: Edge, x: float, y: float, half: float) -> None:
    axes.add_patch(Rectangle((x - BOX, y - half), 2 * BOX, 2 * half, facecolor="white", edgecolor=GREY, linewidth=0.6))

    def stretched(values: np.ndarray) -> np.ndarray:
        return 1.6 * ((values - values.min()) / (np.ptp(values) or 1) - 0.5)

    heights = y + half * stretched(np.r_[edge.values, 0] if edge.at.dtype == object else edge.values)
    if edge.at.dtype == object:
        step = 1.7 * BOX / len(edge.at)
        at = x - 0.85 * BOX + step * (np.arange(len(edge.at)) + 0.5)
        axes.bar(at, heights[:-1] - heights[-1], 0.75 * step, heights[-1], color=COLOURS[1], zorder=3)
    else:
        axes.plot(x + BOX * stretched(edge.at), heights, color=COLOURS[1], linewidth=1.3)


def _spaced(names: list[str]) -> dict[str, float]:
    return {name: 1 - (place + 0.5) / len(names) for place, name in enumerate(names)}


def network_figure(inspection: Inspection) -> Figure:
    layers = strong_edges(inspection)
    heights = [_spaced(list(dict.fromkeys(edge.target for edge in layers[-1])))]
    for edges in reversed(layers):  # put each node near those that it feeds
        pulls = {
            edge.source: np.mean([heights[0][e.target] for e in edges if e.source == edge.source]) for edge in edges
        }
        heights.insert(0, _spaced(sorted(pulls, key=lambda name: -pulls[name])))
    with style():
        figure = Figure((2.8 + 3.6 * len(layers), 1 + 0.46 * max(map(len, layers))))
        axes = figure.add_axes((0, 0.01, 1, 0.98), xlim=(-0.5, len(layers) + 0.3), ylim=(0, 1))
        axes.axis("off")
        for depth, edges in enumerate(layers):
            left, right = heights[depth], heights[depth + 1]
            strongest = max((edge.share for edge in edges), default=0) or 1
            for place, edge in enumerate(sorted(edges, key=lambda e: -left[e.source] - 1.01 * right[e.target])):
                x, y = depth + 0.5, 1 - (place + 0.5) / len(edges)
                _link(axes, (depth, left[edge.source]), (x - BOX, y), edge.share / strongest)
                _link(axes, (x + BOX, y), (depth + 1, right[edge.target]), edge.share / strongest)
                _box(axes, edge, x, y, 0.42 / max(map(len, layers)))
        for depth, column in enumerate(heights):
            side = "right" if depth == 0 else "left" if depth == len(layers) else "center"
            for name, y in column.items():
                frame = {
                    "boxstyle": "round,pad=0.35",
                    "facecolor": "#f0f6fb",
                    "edgecolor": COLOURS[0],
                    "linewidth": 0.8,
                }
                axes.text(depth, y, short(name, 14 if side == "left" else 24), ha=side, va="center", bbox=frame)
    return figure
