"""The plain way to do it: Cox-de Boor layers, the paper's MLP, a DataLoader over rows and a bare AdamW loop."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset


class CoxDeBoorLayer(nn.Module):
    knots: Tensor

    def __init__(self, inputs: int, outputs: int, grid_size: int = 5, degree: int = 3) -> None:
        super().__init__()
        self.degree, bound = degree, inputs**-0.5
        self.register_buffer("knots", torch.arange(-degree, grid_size + degree + 1) * (2 / grid_size) - 1)
        self.base_weight = nn.Parameter(torch.empty(outputs, inputs).uniform_(-bound, bound))
        self.spline_weight = nn.Parameter(torch.empty(outputs, inputs, grid_size + degree).uniform_(-0.01, 0.01))
        self.spline_scaler = nn.Parameter(torch.empty(outputs, inputs).uniform_(-bound, bound))

    def forward(self, x: Tensor) -> Tensor:
        t, at = self.knots, x.unsqueeze(-1)
        basis = ((t[:-1] <= at) & (at < t[1:])).to(x.dtype)
        for k in range(1, self.degree + 1):
            rising = (at - t[: -k - 1]) / (t[k:-1] - t[: -k - 1])
            falling = (t[k + 1 :] - at) / (t[k + 1 :] - t[1:-k])
            basis = rising * basis[..., :-1] + falling * basis[..., 1:]
        coefficients = (self.spline_weight * self.spline_scaler.unsqueeze(-1)).flatten(1)
        return F.linear(F.silu(x), self.base_weight) + F.linear(basis.flatten(1), coefficients)


def cox_de_boor_kan(widths: list[int], grid_size: int = 5) -> nn.Module:
    return nn.Sequential(*(CoxDeBoorLayer(a, b, grid_size) for a, b in zip(widths, widths[1:])))


def paper_mlp(widths: list[int]) -> nn.Module:
    inputs, hidden, outputs = widths
    return nn.Sequential(nn.Linear(inputs, hidden), nn.SiLU(), nn.Dropout(0.5), nn.Linear(hidden, outputs), nn.SiLU())


def plain_epoch(network: nn.Module, optimizer: torch.optim.Optimizer, inputs: Tensor, target: Tensor) -> None:
    for x, y in DataLoader(TensorDataset(inputs, target), batch_size=512, shuffle=True):
        optimizer.zero_grad()
        F.cross_entropy(network(x), y).backward()
        optimizer.step()
