"""What `recipes/precise.yaml` adds, to fit a noise-free function to many digits. It is for small regressions.

Plain L-BFGS stalls on a KAN, whose weights are far from independent. Here each step first whitens them by the
Gauss-Newton matrix, after which a few iterations do the work of hundreds.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback, Trainer
from scipy.optimize import minimize
from torch import Tensor, nn
from torch.func import functional_call, grad, vmap
from torch.linalg import solve_triangular
from torch.optim import Optimizer
from torch.optim.optimizer import ParamsT

from kanbench import Diverged, UserError
from kanbench.nn import KANLinear, fast

MOST_WEIGHTS = 5_000  # the Gauss-Newton matrix has their square
MOST_ROWS = 4_000  # that estimate it
FIRST_NOISE = 0.03  # in the first layer's coefficients


def _flat(tensors: Any) -> Tensor:
    return torch.cat([tensor.detach().flatten() for tensor in tensors]).to("cpu", torch.float64)


class LBFGS(Optimizer):
    """SciPy's L-BFGS, begun afresh at each step and preconditioned by `curvature`. It needs one batch of all the rows.

    Args:
        max_iter: Evaluations of the loss in a step.
        damping: Times the loss, it is added to the curvature's diagonal, as in Levenberg-Marquardt.
    """

    curvature: Tensor | None = None  # half the loss's Hessian, roughly: see `GaussNewton`

    def __init__(self, params: ParamsT, max_iter: int = 20, damping: float = 10.0) -> None:
        super().__init__(params, {"lr": 1.0, "max_iter": max_iter, "damping": damping})

    def step(self, closure: Callable[[], Tensor]) -> Tensor:  # type: ignore[override]
        (group,) = self.param_groups
        weights, first_loss = group["params"], closure().detach()
        start, loss = _flat(weights), float(first_loss)
        if not 0 < loss < np.inf:
            return first_loss
        whitening = self._whitening(loss, group["damping"], len(start))

        @torch.no_grad()
        def move_to(position: np.ndarray) -> None:
            values = start + solve_triangular(whitening.T, torch.from_numpy(position)[:, None], upper=True)[:, 0]
            for weight, own in zip(weights, values.split([weight.numel() for weight in weights])):
                weight.copy_(own.view_as(weight))

        def relative_loss(position: np.ndarray) -> tuple[float, np.ndarray]:
            move_to(position)
            value = float(closure().detach())
            slope = _flat(torch.zeros_like(weight) if weight.grad is None else weight.grad for weight in weights)
            return value / loss, solve_triangular(whitening, slope[:, None] / loss, upper=False)[:, 0].numpy()

        options = {"maxfun": group["max_iter"], "maxcor": 20, "ftol": 0, "gtol": 0}
        move_to(minimize(relative_loss, np.zeros(len(start)), jac=True, method="L-BFGS-B", options=options).x)
        return first_loss

    def _whitening(self, loss: float, damping: float, size: int) -> Tensor:
        """The Cholesky factor of the relative loss's Hessian."""
        if self.curvature is None:
            raise UserError("kanbench's LBFGS needs the GaussNewton callback. torch.optim.LBFGS needs none.")
        floor = 1e-13 * float(self.curvature.diagonal().max())  # which keeps it positive through rounding
        hessian = self.curvature + (damping * loss + floor) * torch.eye(size, dtype=torch.float64)
        factor, failed = torch.linalg.cholesky_ex(2 * hessian / loss)
        if failed:
            raise Diverged("the Gauss-Newton matrix is not finite.")
        return factor


class GaussNewton(Callback):
    """Gives `LBFGS` the curvature of the squared error, and keeps B-splines smooth where rows are few.

    Args:
        smoothness: Weighs the squared differences of each spline's coefficients, of one order above its degree. The
            penalty shrinks with the grid as the spline's own error does, so it costs no precision.
    """

    def __init__(self, smoothness: float = 1e-3) -> None:
        self.smoothness = smoothness

    def on_fit_start(self, trainer: Trainer, pl_module: Any) -> None:
        if pl_module.out_features != 1 or getattr(pl_module.data, "members", 1) > 1:
            raise UserError("GaussNewton is for one network on a regression. Try recipes/bagged.yaml.")
        if not isinstance(trainer.optimizers[0], LBFGS):
            raise UserError("GaussNewton needs the optimiser kanbench.training.precise.LBFGS.")

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        self._penalty = lambda _: sum(self._roughness(layer).square().sum() for layer in _splines(pl_module))
        pl_module.penalties.append(self._penalty)

    def on_train_end(self, trainer: Trainer, pl_module: Any) -> None:
        pl_module.penalties.remove(self._penalty)

    def _roughness(self, layer: KANLinear) -> Tensor:
        coefficients = layer.spline_weight * layer.spline_scaler.unsqueeze(-1)
        return self.smoothness**0.5 * coefficients.diff(n=layer.degree + 1)

    def on_train_batch_start(self, trainer: Trainer, pl_module: Any, batch: Any, batch_idx: int) -> None:
        weights = {name: weight.detach() for name, weight in pl_module.named_parameters()}
        if (count := sum(weight.numel() for weight in weights.values())) > MOST_WEIGHTS:
            raise UserError(f"GaussNewton takes up to {MOST_WEIGHTS:,} weights, but there are {count:,}.")
        inputs = batch[0][:MOST_ROWS]

        def output(weights: dict[str, Tensor], row: Tensor) -> Tensor:
            return functional_call(pl_module, weights, row[None])[0, 0]

        with fast.using_definitions():
            slopes = vmap(grad(output), in_dims=(None, 0), randomness="same")(weights, inputs)
        jacobian = torch.cat([slope.flatten(1) for slope in slopes.values()], 1).to("cpu", torch.float64)
        curvature = jacobian.T @ jacobian / len(inputs)
        trainer.optimizers[0].curvature = curvature + self._penalty_curvature(pl_module)  # type: ignore[attr-defined]

    def _penalty_curvature(self, module: nn.Module) -> Tensor:
        """In the coefficients, with the scalers taken as fixed."""
        blocks = {weight: torch.zeros(weight.numel(), weight.numel()).double() for weight in module.parameters()}
        for layer in _splines(module):
            differences = torch.eye(layer.spline_weight.shape[-1]).double().diff(n=layer.degree + 1)
            scales = self.smoothness * _flat([layer.spline_scaler]).square()
            blocks[layer.spline_weight] = torch.kron(scales.diag(), differences @ differences.T)
        return torch.block_diag(*blocks.values())


def _splines(module: nn.Module) -> list[KANLinear]:
    return [layer for layer in module.modules() if isinstance(layer, KANLinear)]


class AdditiveStart(Callback):
    """Starts a KAN with straight lines in all layers but the first, which keeps it out of most poor local minima."""

    @torch.no_grad()
    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        for depth, layer in enumerate(_splines(pl_module) if trainer.global_step == 0 else ()):
            if depth:
                layer.grid_range.mul_(4)  # room for the sums
                knots = torch.arange(layer.spline_weight.shape[-1]).to(layer.base_weight)
                line = (knots - knots.mean()) * layer.grid_range.diff() / layer.grid_size
                layer.spline_weight.copy_(layer.base_weight.sign().unsqueeze(-1) * line / layer.in_features**0.5)
            else:
                layer.spline_weight.normal_(0, FIRST_NOISE)
            layer.spline_scaler.fill_(1)
            layer.base_weight.zero_()
