"""Applies a loss to a network's outputs: a logit for each class, or one standardised value."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from kanbench import UserError

VECTOR_WIDTH = 16  # with fewer classes than this, the CPU's cross-entropy is quicker with the rows last


def standard_loss(outputs: Tensor, target: Tensor, reduction: str = "mean") -> Tensor:
    """Cross-entropy, or the squared error. Validation always reports this one, so that runs can be compared."""
    if target.is_floating_point():
        return F.mse_loss(outputs[:, 0], target.view(-1), reduction=reduction)
    if 2 < outputs.shape[1] < VECTOR_WIDTH and reduction == "mean" and outputs.is_cpu:
        return F.cross_entropy(outputs.T.unsqueeze(0), target.unsqueeze(0))
    return F.cross_entropy(outputs, target, reduction=reduction)


def _arguments(loss: nn.Module, outputs: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """What each of torch's losses expects. Some would take logits without complaint, and mean nothing."""
    if target.is_floating_point():
        if isinstance(loss, (nn.CrossEntropyLoss, nn.NLLLoss, nn.BCEWithLogitsLoss, nn.BCELoss, nn.KLDivLoss)):
            raise UserError(f"{type(loss).__name__} needs classes, but this is a regression.")
        return outputs[:, 0], target.view(-1)
    if isinstance(loss, nn.NLLLoss):
        return outputs.log_softmax(1), target
    if isinstance(loss, (nn.BCEWithLogitsLoss, nn.SoftMarginLoss)):
        if outputs.shape[1] != 2:
            raise UserError(f"{type(loss).__name__} needs two classes, but there are {outputs.shape[1]}.")
        labels = 2 * target - 1 if isinstance(loss, nn.SoftMarginLoss) else target
        return outputs[:, 1] - outputs[:, 0], labels.to(outputs.dtype)
    if isinstance(loss, (nn.MSELoss, nn.L1Loss, nn.HuberLoss, nn.SmoothL1Loss, nn.BCELoss, nn.KLDivLoss)):
        probabilities = outputs.log_softmax(1) if isinstance(loss, nn.KLDivLoss) else outputs.softmax(1)
        return probabilities, F.one_hot(target, outputs.shape[1]).to(outputs.dtype)
    return outputs, target


def _apply(loss: nn.Module, outputs: Tensor, target: Tensor) -> Tensor:
    arguments = _arguments(loss, outputs, target)
    try:
        return loss(*arguments)
    except (RuntimeError, TypeError) as error:
        if not type(loss).__module__.startswith("torch."):  # the author of a loss wants its traceback
            raise
        raise UserError(f"{type(loss).__name__} does not suit this task: {error}") from error


def _row_losses(loss: nn.Module, outputs: Tensor, target: Tensor) -> Tensor:
    reduction = getattr(loss, "reduction", None)
    if reduction is not None:
        loss.reduction = "none"  # type: ignore[assignment]
    try:
        losses = _apply(loss, outputs, target)
    finally:
        if reduction is not None:
            loss.reduction = reduction
    if losses.shape[:1] != target.shape[:1]:
        raise UserError(f"with weights, {type(loss).__name__} must give a loss for each row, or have a `reduction`.")
    return losses.reshape(len(target), -1).mean(1)


def training_loss(loss: nn.Module | None, outputs: Tensor, target: Tensor, weights: Tensor | None = None) -> Tensor:
    """The batch's mean of `loss`, or of the standard loss, times the rows' weights."""
    if weights is None:
        return standard_loss(outputs, target) if loss is None else _apply(loss, outputs, target).mean()
    losses = standard_loss(outputs, target, "none") if loss is None else _row_losses(loss, outputs, target)
    return torch.mean(losses * weights.view(-1))
