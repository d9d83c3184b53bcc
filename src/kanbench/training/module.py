"""The LightningModule that every network trains in."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict
from typing import Any

import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.cli import LRSchedulerCallable, OptimizerCallable, ReduceLROnPlateau
from torch import Tensor, nn
from torch.nn import functional as F

from kanbench import UserError
from kanbench.data.base import TableModule
from kanbench.nn import KAN
from kanbench.reporting.results import FORMAT_VERSION
from kanbench.training import metrics
from kanbench.training.optim import AdamW, ExponentialDecay
from kanbench.training.overhead import fixed_signature, idle_profiler
from kanbench.training.saved import load_weights, read_description

Batch = tuple[Tensor, Tensor]


class TabularModule(LightningModule):
    """Trains a backbone on a `TableModule`, which sets its input and output widths and the task.

    Args:
        backbone: Builds the network from a list of widths.
        hidden: The hidden widths.
        optimizer: Builds the optimiser from the parameters.
        lr_scheduler: Builds a schedule, which steps after each epoch.
        name: The model's name in results, by default the backbone's class in lower case.
        score_every_epoch: Log all validation metrics each epoch, not only the loss and accuracy or RMSE.
    """

    network: nn.Module

    def __init__(
        self,
        backbone: Callable[[list[int]], nn.Module] = KAN,
        hidden: Sequence[int] = (10,),
        optimizer: OptimizerCallable = AdamW,
        lr_scheduler: LRSchedulerCallable | None = ExponentialDecay,
        name: str | None = None,
        score_every_epoch: bool = False,
    ) -> None:
        super().__init__()
        self.backbone, self.hidden, self.name = backbone, list(hidden), name
        self.make_optimizer, self.make_scheduler = optimizer, lr_scheduler
        self.score_every_epoch = score_every_epoch
        self.penalties: list[Callable[[Tensor], Tensor]] = []  # callbacks add terms, given a batch's inputs
        self.scores: dict[str, metrics.Scores] = {}
        self.confusion: Tensor | None = None
        self._losses: list[Tensor] = []
        self._seen: list[Batch] = []
        self._random_state: Tensor | None = None

    def __setattr__(self, name: str, value: Any) -> None:
        # Lightning sets this 45 times a step, and nn.Module's checks would make that a tenth of the step.
        if name == "_current_fx_name":
            self.__dict__[name] = value
        else:
            super().__setattr__(name, value)

    @property
    def data(self) -> TableModule:
        return self.trainer.datamodule  # type: ignore[attr-defined]

    def make_network(self, inputs: int, outputs: int) -> nn.Module:
        try:
            return self.backbone([inputs, *self.hidden, outputs])
        except ValueError as error:
            raise UserError(f"cannot build the network: {error}") from error

    def setup(self, stage: str) -> None:
        idle_profiler(self.trainer)
        if not hasattr(self, "network"):
            self.network = self.make_network(self.data.prepared.encoder.width, self.data.prepared.schema.outputs)
        self.name = self.name or type(self.network).__name__.lower()
        if not len(self.data.prepared.split.val):
            self.trainer.limit_val_batches = 0

    def forward(self, inputs: Tensor) -> Tensor:
        return self.network(inputs)

    def loss(self, outputs: Tensor, target: Tensor) -> Tensor:
        if target.is_floating_point():
            return F.mse_loss(outputs[:, 0], target)
        if 2 < outputs.shape[1] < 16:  # too few classes to vectorise over, so put the rows last
            outputs, target = outputs.T.unsqueeze(0), target.unsqueeze(0)
        return F.cross_entropy(outputs, target)

    def configure_optimizers(self) -> Any:
        try:
            optimizer = self.make_optimizer(self.parameters())
            scheduler = self.make_scheduler(optimizer) if self.make_scheduler else None
        except (ValueError, TypeError) as error:
            raise UserError(f"cannot build the optimiser: {error}") from error
        if scheduler is None:
            return optimizer
        monitor = {"monitor": scheduler.monitor} if isinstance(scheduler, ReduceLROnPlateau) else {}
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, **monitor}}

    @fixed_signature
    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        loss = self.loss(self.network(batch[0]), batch[1])
        # Logging each step would cost as much as the step, and checking it would stall a GPU.
        self._losses.append(loss.detach())
        for penalty in self.penalties:
            loss = loss + penalty(batch[0])
        return loss

    def on_train_start(self) -> None:
        if self._random_state is not None:
            torch.set_rng_state(self._random_state)

    def on_train_epoch_end(self) -> None:
        if self._losses:
            loss = self.trainer.strategy.reduce(torch.stack(self._losses).mean())
            self._losses.clear()
            self._require_finite(loss, "training loss")
            self._log({"train_loss": float(loss)})

    def _require_finite(self, values: Tensor, what: str) -> None:
        if not values.isfinite().all():
            raise UserError(f"the {what} is not finite in epoch {self.current_epoch}. Try a lower learning rate.")

    def _log(self, values: metrics.Scores) -> None:
        for name, value in values.items():
            if value is not None:  # every process holds the same value
                self.log(name, value, prog_bar=name in ("train_loss", "val_accuracy", "val_rmse"), batch_size=1)

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        self._seen.append((self.network(batch[0]).float().cpu(), batch[1].cpu()))

    def test_step(self, batch: Batch, batch_idx: int) -> None:
        self.validation_step(batch, batch_idx)

    def on_validation_epoch_end(self) -> None:
        self._score("val", fully=self.score_every_epoch or self.trainer.state.fn != "fit")

    def on_test_epoch_end(self) -> None:
        self._score("test", fully=True)

    def _gather(self) -> Iterable[Tensor]:
        shares: list[Any] = [self._seen] * self.trainer.world_size
        if len(shares) > 1:
            torch.distributed.all_gather_object(shares, self._seen)
        self._seen = []
        return map(torch.cat, zip(*(batch for share in shares for batch in share)))

    def _score(self, part: str, fully: bool) -> None:
        outputs, target = self._gather()
        self._require_finite(outputs, "loss")
        encoder = self.data.prepared.encoder
        scores: metrics.Scores = {"loss": float(self.loss(outputs, target))}
        if target.is_floating_point():
            scores |= metrics.score(encoder.answer(outputs), encoder.answer(target[:, None])[:, 0])
        elif fully:
            probabilities = encoder.answer(outputs)
            scores |= metrics.score(probabilities, target)
            self.confusion = metrics.confusion(probabilities, target)
        else:
            scores["accuracy"] = float((outputs.argmax(1) == target).double().mean())
        self.scores[part] = scores
        self._log({f"{part}_{name}": value for name, value in scores.items()})

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        prepared = self.data.prepared
        checkpoint["kanbench"] = {
            "format_version": FORMAT_VERSION,
            "schema": asdict(prepared.schema),
            "encoder": dict(prepared.encoder.state_dict()),
            "data": self.data.identity(),
            "random_state": torch.get_rng_state(),
        }

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.data.adopt(*read_description(checkpoint))
        load_weights(self.network, checkpoint)
        if self.trainer.world_size == 1:
            self._random_state = checkpoint["kanbench"]["random_state"]
