"""The network, drawn with only its strong edges and the function on each."""

from dataclasses import dataclass
from itertools import pairwise, product
from typing import Any

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch, PathPatch, Rectangle
from matplotlib.path import Path
from torch import Tensor, nn

from kanbench.explain.effects import edge_curves
from kanbench.explain.inspection import Inspection
from kanbench.nn.edges import EdgeNetwork, trace
from kanbench.nn.gated import Outputs, Products
from kanbench.reporting.page import COLOURS, GREY, short, style

EDGES_PER_LAYER = 14
FAINT = 0.05  # of the strongest edge: anything weaker is clutter
PARTNER_LINE: dict[str, Any] = {"arrowstyle": "-", "connectionstyle": "arc3,rad=0.25", "ls": ":", "color": COLOURS[1]}
BOX = 0.1  # half the width of a function's box, where layers are 1 apart


@dataclass
class Edge:
    source: str
    target: str
    share: float
    at: np.ndarray
    values: np.ndarray
    partner: str | None = None  # the node by which a product node is multiplied


def _node(number: int) -> str:
    return f"node {number + 1}"


def _by_feature(inspection: Inspection, layer: Any, x: Tensor) -> tuple[list[str], list[str], Tensor]:
    """The first layer's features, their labels, and their edges' shares. A feature's inputs are drawn as one."""
    features = inspection.input_features[inspection.kan.select(torch.arange(len(inspection.input_features))).numpy()]
    masks = {name: torch.tensor(features == name) for name in dict.fromkeys(features)}
    edges = layer.edges(x)
    edges -= edges.mean(0)
    spread = torch.stack([edges[..., mask].sum(-1).abs().mean(0) for mask in masks.values()], 1)
    shares = inspection.strengths[0].sum(1, keepdim=True) * spread / spread.sum(1, keepdim=True).clamp(min=1e-12)
    if getattr(layer, "gate", None) is None:
        return list(masks), list(masks), shares
    labels = [f"{name}\ngate {layer.gates()[0, mask].abs().max():.2f}" for name, mask in masks.items()]
    return list(masks), labels, shares


def _partners(network: EdgeNetwork, layer: nn.Module) -> dict[int, int]:
    """For each of a layer's inputs that is a product node, the other node in it."""
    pairs = sum(
        before.sizes[0] for before, own in pairwise(network.layers) if own is layer and isinstance(before, Products)
    )
    return {pairs + node: node for node in range(pairs)}


def _strongest(shares: Tensor, targets: list[int], most: int, feed_all: bool) -> list[tuple[int, int]]:
    pairs = sorted(product(targets, range(shares.shape[1])), key=lambda pair: -float(shares[pair]))
    # Every hidden node that is drawn gets its best edge, so that none hangs in the air.
    best = list({o: (o, i) for o, i in reversed(pairs)}.values()) if feed_all else []
    strong = [pair for pair in pairs if shares[pair] > FAINT * shares[pairs[0]]]
    return list(dict.fromkeys(best + strong or pairs[:1]))[: max(most, len(best))]


@torch.no_grad()
def strong_edges(inspection: Inspection) -> list[list[Edge]]:
    """For each layer, the strongest edges among those that lead on to an output."""
    traced, layers = trace(inspection.kan, inspection.inputs), list[list[Edge]]()
    outputs = inspection.schema.classes or [inspection.schema.target]
    ends_in_edges = [part for part in inspection.kan.layers if not isinstance(part, Outputs)][-1] is traced[-1][0]
    wanted = list(range(traced[-1][0].out_features))
    for depth, (layer, x) in reversed(list(enumerate(traced))):
        is_last, partners = depth == len(traced) - 1, _partners(inspection.kan, layer)
        shares, sources = inspection.strengths[depth], [_node(node) for node in range(layer.in_features)]
        if depth == 0:
            features, sources, shares = _by_feature(inspection, layer, x)
        chosen = _strongest(shares, wanted, EDGES_PER_LAYER // (2 if partners else 1), feed_all=not is_last)
        found = []
        for o, i in chosen:
            if depth == 0:
                curve = edge_curves(inspection, features[i])
                at, values = curve.at, curve.values[:, o]
            else:
                grid = torch.linspace(x[:, i].quantile(0.01), x[:, i].quantile(0.99), 50)
                at, values = grid.numpy(), layer.edges(grid[:, None].expand(-1, layer.in_features))[:, o, i].numpy()
            target = outputs[o] if is_last and ends_in_edges else _node(o)
            partner = _node(partners[i]) if i in partners else None
            found.append(Edge(sources[i], target, float(shares[o, i]), at, values, partner))
        layers.insert(0, found)
        wanted = sorted({node for _, i in chosen for node in (i, partners.get(i, i))})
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
        partners = {edge.source: edge.partner for edge in edges}
        beside = (name for node in sorted(pulls, key=lambda name: -pulls[name]) for name in (node, partners[node]))
        heights.insert(0, _spaced(list(dict.fromkeys(filter(None, beside)))))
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
                if edge.partner:
                    ends = (depth, left[edge.source]), (depth, left[edge.partner])
                    axes.add_patch(FancyArrowPatch(*ends, **PARTNER_LINE))
                _box(axes, edge, x, y, 0.42 / max(map(len, layers)))
        for depth, column in enumerate(heights):
            side = "right" if depth == 0 else "left" if depth == len(layers) else "center"
            products = {edge.source for edges in layers[depth : depth + 1] for edge in edges if edge.partner}
            for name, y in column.items():
                colour = COLOURS[1 if name in products else 0]
                frame = {"boxstyle": "round,pad=0.35", "facecolor": "#f0f6fb", "edgecolor": colour, "linewidth": 0.9}
                label = "\n".join(short(line, 14 if side == "left" else 24) for line in name.splitlines())
                axes.text(depth, y, label, ha=side, va="center", bbox=frame)
    return figure
