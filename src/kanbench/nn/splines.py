"""B-splines on uniform knots, in plain torch.

`grid_size` equal intervals cover each input's range, and `degree` more continue on each side.
"""

from functools import cache
from math import comb, factorial

import torch
from torch import Tensor


@cache
def pieces(degree: int) -> tuple[tuple[int, ...], ...]:
    """The `degree + 1` polynomials that are alive in one interval, times `degree!`.

    Row j belongs to the j-th spline from the left. It holds the coefficients, highest power first,
    in the position u in [0, 1) within the interval.
    """

    def coefficient(piece: int, power: int) -> int:
        terms = ((-1) ** m * comb(degree + 1, m) * (piece - m) ** (degree - power) for m in range(piece + 1))
        return comb(degree, power) * sum(terms)

    descending = range(degree, -1, -1)
    return tuple(tuple(coefficient(piece, power) for power in descending) for piece in descending)


def bspline_basis(x: Tensor, grid_range: Tensor, grid_size: int, polynomials: Tensor) -> Tensor:
    """Every spline at `x`: `[..., inputs]` to `[..., inputs, grid_size + degree]`.

    `grid_range` is `[inputs, 2]`, and `polynomials` is `pieces(degree)` as a tensor.
    """
    degree = polynomials.shape[0] - 1
    intervals = grid_size + 2 * degree
    # Half precision cannot resolve a position within an interval.
    precise = torch.promote_types(x.dtype, torch.float32)
    low, high = grid_range.to(precise).unbind(-1)
    # Inputs beyond the knots land in a spare interval on each side, whose splines are cut off below.
    position = ((x.to(precise) - low) * (grid_size / (high - low)) + (degree + 1)).clamp(0, intervals + 1)
    # At degree 1 the closed form would take another slope at a knot.
    if torch.compiler.is_compiling() and not torch.compiler.is_exporting() and degree > 1:
        return _in_closed_form(position, grid_size, degree).to(x.dtype)
    interval = position.detach().nan_to_num().floor()
    u = (position - interval).unsqueeze(-1)
    alive, *coefficients = (polynomials.to(precise) / factorial(degree)).unbind(-1)
    for coefficient in coefficients:
        alive = alive * u + coefficient
    index = interval.long().unsqueeze(-1) + torch.arange(degree + 1, device=x.device)
    padded = alive.new_zeros(*x.shape, intervals + degree + 2).scatter(-1, index, alive)
    return padded[..., degree + 1 : intervals + 1].to(x.dtype)


def _in_closed_form(position: Tensor, grid_size: int, degree: int) -> Tensor:
    """The same splines as sums of truncated powers. That is more arithmetic, but a compiler can fuse it all."""
    along = position.unsqueeze(-1) - torch.arange(1, grid_size + degree + 1, device=position.device)
    inward = torch.where(along < (degree + 1) / 2, along, degree + 1 - along)  # from the nearer end, or terms cancel
    terms = [(-1) ** m * comb(degree + 1, m) * (inward - m).relu() ** degree for m in range(degree // 2 + 1)]
    return sum(terms[1:], terms[0]) / factorial(degree)
