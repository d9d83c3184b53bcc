"""The LightningModule that every network trains in."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule
from lightning.pytorch.cli import LRSchedulerCallable, OptimizerCallable
from torch import Tensor, nn
from torch.optim.lr_scheduler import ReduceLROnPlateau
from torchmetrics import Metric

from kanbench import Diverged, UserError
from kanbench.data.base import TableModule
from kanbench.data.batches import Batch, concatenate
from kanbench.data.encoder import Preprocessing
from kanbench.nn import KAN
from kanbench.results import Predictions
from kanbench.scores import Scores
from kanbench.training import checkpoints
from kanbench.training.losses import standard_loss, training_loss
from kanbench.training.metrics import TableMetrics
from kanbench.training.optim import AdamW, ExponentialDecay, open_length


class TabularModule(LightningModule):
    """Trains a backbone. A `TableModule` sets its input and output widths; with other data, call `build` first.

    Args:
        backbone: Builds the network from a list of widths.
        hidden: The hidden widths.
        optimizer: Builds the optimiser from the parameters.
        lr_scheduler: Builds a schedule from the optimiser.
        name: The model's name in results, by default the backbone's class in lower case, less any `Gated`.
        score_every_epoch: Log all validation metrics each epoch, not only the loss and accuracy or RMSE.
        loss: The training loss, by default cross-entropy or the squared error.
        lr_interval: Whether the schedule steps after each epoch or each step.
    """

    network: nn.Module
    metrics: TableMetrics
    trainer_options: ClassVar[dict[str, Any]] = {}  # which the CLI puts in place of a config's

    def __init__(
        self,
        backbone: Callable[[list[int]], nn.Module] = KAN,
        hidden: Sequence[int] = (10,),
        optimizer: OptimizerCallable = AdamW,
        lr_scheduler: LRSchedulerCallable | None = ExponentialDecay,
        name: str | None = None,
        score_every_epoch: bool = False,
        loss: nn.Module | None = None,
        lr_interval: Literal["epoch", "step"] = "epoch",
    ) -> None:
        super().__init__()
        self.save_hyperparameters(ignore="loss", logger=False)
        self.backbone = backbone
        self.hidden = list(hidden)
        self.make_optimizer = optimizer
        self.make_scheduler = lr_scheduler
        self.name = name
        self.score_every_epoch = score_every_epoch
        self.criterion = loss
        self.lr_interval = lr_interval

        # Set from outside:
        self.config: dict[str, Any] | None = None  # by the CLI: the `model` section, which checkpoints keep
        self.extra_metrics: Sequence[Callable[[int], Metric]] = ()  # by the CLI: each is given the number of outputs
        self.lr: float | None = None  # by the rate finder, in place of the optimiser's own
        self.penalties: list[Callable[[Tensor], Tensor]] = []  # by callbacks: terms of the loss, given the inputs

        self.preprocessing: Preprocessing | None = None
        self.held_out: list[Batch] = []  # of the latest validation or test: see `Prepared.collate`
        self.predictions: dict[str, Predictions] = {}  # the latest, for "val" and "test"
        self.scores: dict[str, Scores] = {}
        self.sample_inputs: Tensor | None = None  # see input_check.py
        self._losses: list[Tensor] = []
        self._outputs: list[Batch] = []
        self._random_state: Tensor | None = None

    # Building

    def build(self, inputs: int, outputs: int) -> Self:
        """Make the network and the metrics. `outputs` is the number of classes, or 1 for regression."""
        if self.preprocessing is None:
            self.network = self.make_network([inputs, *self.hidden, outputs])
        else:
            self.network = self.preprocessing.encoder.build_network(self.make_network, self.hidden)
        self.in_features, self.out_features = inputs, outputs
        self.configure_metrics()
        return self

    def build_for(self, preprocessing: Preprocessing) -> Self:
        self.preprocessing = preprocessing
        return self.build(preprocessing.encoder.width, preprocessing.schema.outputs)

    def make_network(self, widths: list[int]) -> nn.Module:
        try:
            network = self.backbone(widths)
        except ValueError as error:
            raise UserError(f"cannot build the network: {error}") from error
        self.name = self.name or type(network).__name__.removeprefix("Gated").lower()
        return network

    def configure_metrics(self) -> None:
        self.metrics = TableMetrics(self.out_features, [make(self.out_features) for make in self.extra_metrics])

    def configure_optimizers(self) -> Any:
        group = getattr(self.network, "parameter_groups", list)  # a network may group the parameters itself
        parameters = group(self.parameters())
        try:
            optimizer = self.make_optimizer(parameters)
            for options in optimizer.param_groups:
                options["lr"] = self.lr or options["lr"]
            if self.make_scheduler is None:
                return optimizer
            length = open_length(self.make_scheduler, self.trainer, self.lr_interval)
            scheduler = self.make_scheduler(optimizer, **length)
        except (ValueError, TypeError) as error:
            raise UserError(f"cannot build the optimiser: {error}") from error
        schedule: dict[str, Any] = {"scheduler": scheduler, "interval": self.lr_interval}
        if isinstance(scheduler, ReduceLROnPlateau):
            loss = "val_loss" if self.trainer.limit_val_batches else "train_loss"
            schedule["monitor"] = getattr(scheduler, "monitor", loss)
        return {"optimizer": optimizer, "lr_scheduler": schedule}

    @property
    def data(self) -> TableModule:
        return getattr(self._trainer, "datamodule", None)  # type: ignore[return-value]

    def setup(self, stage: str) -> None:
        """Build the network for the data or, if it is built, check that the data suits it."""
        if not isinstance(self.data, TableModule):
            if not hasattr(self, "metrics"):
                raise UserError("without a TableModule, give the widths first: TabularModule().build(inputs, outputs)")
        elif not hasattr(self, "metrics"):
            self.build_for(self.data.preprocessing())
        elif self.preprocessing is None or stage == "fit":
            self.preprocessing = self.data.preprocessing()
        else:
            self.data.require_encoded_for(self.preprocessing)

    def configure_callbacks(self) -> Sequence[Callback]:
        """Lightning sets callbacks up before the module, and those that average weights need the network by then."""
        if not hasattr(self, "metrics"):
            TabularModule.setup(self, "fit")
        return []

    # Training

    def forward(self, inputs: Tensor) -> Tensor:
        return self.network(inputs)

    def loss(self, outputs: Tensor, target: Tensor, weights: Tensor | None = None) -> Tensor:
        return training_loss(self.criterion, outputs, target, weights)

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        inputs, *target_and_weights = batch
        loss = self.loss(self(inputs), *target_and_weights)
        for penalty in self.penalties:
            loss = loss + penalty(inputs)
        return loss

    def on_train_batch_end(self, outputs: Any, batch: Any, batch_idx: int) -> None:
        # Logging each step would cost as much as the step, and checking it would stall a GPU.
        if outputs and "loss" in outputs:
            self._losses.append(outputs["loss"])
        if batch_idx == 0 and not self.held_out:
            self.sample_inputs = batch[0]

    def on_train_epoch_end(self) -> None:
        if self._losses:
            # Lightning has divided each by the number of batches that it accumulates.
            loss = torch.stack(self._losses).mean() * self.trainer.accumulate_grad_batches
            loss = self.trainer.strategy.reduce(loss)
            self._losses.clear()
            self._require_finite(loss, "training loss")
            self.log("train_loss", float(loss), prog_bar=True, batch_size=1)

    def _require_finite(self, values: Tensor, what: str) -> None:
        if not values.isfinite().all():
            raise Diverged(f"the {what} is not finite in epoch {self.current_epoch}. Try a lower learning rate.")

    # Scoring

    def _evaluation_step(self, batch: Batch) -> None:
        inputs, *target_and_weights = batch[:3]
        if not self._outputs:
            self.sample_inputs = inputs
        self._outputs.append((self(inputs).float().cpu(), *(part.cpu() for part in target_and_weights)))

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        self._evaluation_step(batch)

    def test_step(self, batch: Batch, batch_idx: int) -> None:
        self._evaluation_step(batch)

    def on_validation_batch_end(self, outputs: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        if len(self._outputs) <= batch_idx:  # a subclass has replaced the step
            self._evaluation_step(batch)

    on_test_batch_end = on_validation_batch_end

    def on_validation_epoch_end(self) -> None:
        self.evaluate("val")

    def on_test_epoch_end(self) -> None:
        self.evaluate("test")

    def evaluate(self, part: str) -> None:
        """Score the outputs of the epoch that has just ended."""
        has_table = isinstance(self.data, TableModule)
        self.held_out = self.data.prepared.collate(part, self._outputs) if has_table else [concatenate(self._outputs)]
        self._outputs = []
        outputs, target, *_ = concatenate(self.held_out)
        loss = standard_loss(outputs, target.float() if target.is_floating_point() else target)
        self._require_finite(outputs.sum() + loss, "loss")
        if has_table:
            predictions = self.data.prepared.predictions(part, outputs, target)
        else:
            predictions = Predictions(np.arange(0), self.decode_target(target).numpy(), self.decode(outputs).numpy())
        self.log_scores(part, predictions, loss=float(loss))

    def log_scores(self, part: str, predictions: Predictions, **others: float) -> None:
        headline = "accuracy" if self.out_features > 1 else "rmse"
        names = None if self._wants_all_metrics(f"val_{headline}") else [headline]
        self.predictions[part] = predictions
        self.scores[part] = {**others, **self.metrics.score(predictions.answers, predictions.target, names)}
        for name, value in self.scores[part].items():
            if value is not None:
                self.log(f"{part}_{name}", value, prog_bar=name == headline, batch_size=1, sync_dist=True)

    def _wants_all_metrics(self, headline: str) -> bool:
        """They take as long as a small epoch, so in training they wait until something monitors one."""
        watchers = [*self.trainer.callbacks, *self.trainer.lr_scheduler_configs]  # type: ignore[attr-defined]
        monitored = {getattr(watcher, "monitor", None) for watcher in watchers}
        is_monitored = bool(monitored - {None, "train_loss", "val_loss", headline})
        return self.trainer.state.fn != "fit" or self.score_every_epoch or is_monitored

    # Predicting

    def predict_step(self, batch: Batch | Tensor, batch_idx: int) -> Tensor:
        inputs = batch if isinstance(batch, Tensor) else batch[0]
        return self.decode(self(inputs).cpu())

    def decode(self, outputs: Tensor) -> Tensor:
        """Class probabilities, or one column of values in the target's units."""
        if self.preprocessing is not None:
            return self.preprocessing.encoder.target.decode(outputs)
        return outputs.double().softmax(1) if outputs.shape[1] > 1 else outputs.double()

    def decode_target(self, target: Tensor) -> Tensor:
        return self.decode(target.view(-1, 1))[:, 0] if target.is_floating_point() else target

    def predicting_part(self) -> nn.Module:
        """The network alone, unless a subclass's `forward` makes more of it."""
        return self.network if type(self).forward is TabularModule.forward else self

    # Results and checkpoints

    def results(self) -> dict[str, Any]:
        """What result.json says of the model."""
        return {"model": self.name, "width": max(self.hidden, default=0)}

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        # Hyper-parameters may be any objects, and a checkpoint holds only tensors and plain values.
        hyper_parameters = checkpoint.pop(self.CHECKPOINT_HYPER_PARAMS_KEY, {}) | {"loss": self.criterion}
        checkpoint["kanbench"] = checkpoints.describe(self.preprocessing) | {
            "widths": [self.in_features, self.out_features],
            "model": self.config or checkpoints.plain_options(type(self), hyper_parameters),
            "random_state": torch.get_rng_state(),
        }

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoints.restore(self, checkpoint)
        if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
            self._random_state = checkpoint["kanbench"].get("random_state")

    def on_train_start(self) -> None:
        if self._random_state is not None:  # so that a resumed run drops the same units as an unbroken one
            torch.set_rng_state(self._random_state)
            self._random_state = None

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls,
        checkpoint_path: str | Path,
        map_location: Any = None,
        weights_only: bool | None = True,
        trust: Sequence[str] = (),
        **options: Any,
    ) -> Self:
        """The module that wrote a checkpoint, which may come from a stranger.

        Args:
            map_location: A device to move it to.
            weights_only: Has no effect: nothing but tensors and plain values is ever read.
            trust: Modules, besides kanbench and this class's own, whose classes the checkpoint may build.
            options: Arguments of the class, in place of the stored ones.
        """
        module = checkpoints.load_module(cls, Path(checkpoint_path), (*trust, cls.__module__), options)
        return module.to(map_location) if map_location else module
