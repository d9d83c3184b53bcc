"""The LightningModule that every network trains in."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal, Self

import torch
from lightning.pytorch import Callback, LightningModule
from lightning.pytorch.cli import LRSchedulerCallable, OptimizerCallable, ReduceLROnPlateau
from torch import Tensor, nn

from kanbench import Diverged, UserError
from kanbench.data.base import TableModule
from kanbench.data.encoder import Preprocessing
from kanbench.nn import KAN
from kanbench.nn.bags import Bag, StackedBag
from kanbench.reporting import metrics
from kanbench.training import checkpoints
from kanbench.training.losses import standard_loss, training_loss
from kanbench.training.model import Evaluation
from kanbench.training.networks import network_of, widths_for
from kanbench.training.optim import AdamW, ExponentialDecay, open_length
from kanbench.training.overhead import QuickAttributes, fixed_signature

Batch = Sequence[Tensor]  # inputs, target, and perhaps the rows' weights
Rows = tuple[Tensor, ...]  # outputs, target, and perhaps the rows' weights
QUICK_METRICS = ("val_loss", "val_accuracy")  # the others are computed each epoch only if something watches them


def _joined(batches: Sequence[Sequence[Tensor]]) -> Rows:
    return tuple(torch.cat(parts) for parts in zip(*batches))


class TabularModule(QuickAttributes, LightningModule):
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

        self.lr: float | None = None  # the rate finder sets this, in place of the optimiser's own
        self.penalties: list[Callable[[Tensor], Tensor]] = []  # callbacks add terms, given a batch's inputs
        self.extra_metrics: Sequence[metrics.Metric] = ()
        self.config: dict[str, Any] | None = None  # a run's `model` section, which its checkpoints keep
        self.preprocessing: Preprocessing | None = None
        self.evaluations: dict[str, Evaluation] = {}  # the latest, for "val" and "test"
        self._losses: list[Tensor] = []
        self.held_out: list[Rows] = []  # the latest validation's, for each member of a bag or else for the one
        self._seen: list[Rows] = []
        self._random_state: Tensor | None = None

    # The network

    def make_network(self, inputs: int, outputs: int) -> nn.Module:
        """One backbone. A bag is made by calling this for each member."""
        widths = [inputs, *self.hidden, outputs]
        if self.preprocessing is not None and widths == (told := widths_for(self.preprocessing, self.hidden)):
            widths = told
        try:
            return self.backbone(widths)
        except ValueError as error:
            raise UserError(f"cannot build the network: {error}") from error

    def build(self, inputs: int, outputs: int) -> Self:
        """Make the network. `outputs` is the number of classes, or 1 for regression."""
        members = 0 if self.preprocessing is None else self.preprocessing.members
        networks = [self.make_network(inputs, outputs) for _ in range(members or 1)]
        self.network = network_of(networks, inputs, self.preprocessing)
        self.ends = [inputs, outputs]
        self.name = self.name or type(networks[0]).__name__.removeprefix("Gated").lower()
        return self

    def build_for(self, preprocessing: Preprocessing) -> Self:
        self.preprocessing = preprocessing
        return self.build(*widths_for(preprocessing, hidden=[]))

    @property
    def members(self) -> int:
        """Of the bag, or 0 if the network is not one."""
        return self.network.size if isinstance(self.network, Bag) else 0

    @property
    def data(self) -> TableModule:
        return self.trainer.datamodule  # type: ignore[attr-defined]

    def configure_callbacks(self) -> Sequence[Callback]:
        """The one hook that comes before callbacks are set up, when those that average weights copy the network."""
        self._meet_data()
        return []

    def setup(self, stage: str) -> None:
        self._meet_data()

    def _meet_data(self) -> None:
        if not isinstance(self.data, TableModule):
            if not hasattr(self, "network"):
                raise UserError("without a TableModule, give the widths first: TabularModule().build(inputs, outputs)")
            return
        preprocessing = self.data.preprocessing()
        if not hasattr(self, "network"):
            self.build_for(preprocessing)
        if self.preprocessing is None or self.trainer.state.fn == "fit":
            self.preprocessing = preprocessing
        preprocessing.require_same_inputs(self.preprocessing)
        if self.members != preprocessing.members:
            raise UserError("the network was not built for this data's `members`. Leave the building to `fit`.")
        if self.members and len(list(self.parameters())) > len(list(self.network.parameters())):
            raise UserError("a bag's members would share the weights outside the backbone, and so one another's rows.")
        if not len(self.data.prepared.split.val):
            self.trainer.limit_val_batches = 0

    def forward(self, inputs: Tensor) -> Tensor:
        return self.network(inputs)

    def predicting_part(self) -> nn.Module:
        """The network alone, unless a subclass's `forward` makes more of it."""
        return self.network if type(self).forward is TabularModule.forward else self

    # Training

    def loss(self, outputs: Tensor, target: Tensor, weights: Tensor | None = None) -> Tensor:
        return training_loss(self.criterion, outputs, target, weights)

    @fixed_signature
    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        inputs, *target_and_weights = batch
        loss = self.loss(self(inputs), *target_and_weights)
        for penalty in self.penalties:
            loss = loss + penalty(inputs)
        return loss

    def backward(self, loss: Tensor, *args: Any, **kwargs: Any) -> None:
        # A bag's loss is its members' mean, and each should get the gradient that it would get alone.
        super().backward(loss * self.members if self.members else loss, *args, **kwargs)

    def configure_optimizers(self) -> Any:
        is_stacked = isinstance(self.network, StackedBag)
        parameters: Any = [{"params": list(self.parameters()), "stacked": True}] if is_stacked else self.parameters()
        try:
            optimizer = self.make_optimizer(parameters)
            for group in optimizer.param_groups:
                group["lr"] = self.lr or group["lr"]
            if self.make_scheduler is None:
                return optimizer
            length = open_length(self.make_scheduler, self.trainer, self.lr_interval)
            scheduler = self.make_scheduler(optimizer, **length)
        except (ValueError, TypeError) as error:
            raise UserError(f"cannot build the optimiser: {error}") from error
        schedule: dict[str, Any] = {"scheduler": scheduler, "interval": self.lr_interval}
        if isinstance(scheduler, ReduceLROnPlateau):
            schedule["monitor"] = scheduler.monitor
        return {"optimizer": optimizer, "lr_scheduler": schedule}

    def on_train_start(self) -> None:
        if self._random_state is not None:
            torch.set_rng_state(self._random_state)
            self._random_state = None

    def on_train_batch_end(self, outputs: Any, batch: Any, batch_idx: int) -> None:
        # Logging each step would cost as much as the step, and checking it would stall a GPU.
        if outputs and "loss" in outputs:
            self._losses.append(outputs["loss"])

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

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        self._remember(batch)

    def test_step(self, batch: Batch, batch_idx: int) -> None:
        self._remember(batch)

    def on_validation_batch_end(self, outputs: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        if len(self._seen) <= batch_idx:  # a subclass has replaced the step
            self._remember(batch)

    on_test_batch_end = on_validation_batch_end

    def _remember(self, batch: Batch) -> None:
        self._seen.append((self(batch[0]).float().cpu(), *(part.cpu() for part in batch[1:3])))

    def predict_step(self, batch: Batch | Tensor, batch_idx: int) -> Tensor:
        """Class probabilities, or one column of values in the target's units."""
        inputs = batch if isinstance(batch, Tensor) else batch[0]
        return self._answers(self(inputs).cpu())

    def _answers(self, outputs: Tensor) -> Tensor:
        if self.preprocessing is not None:
            return self.preprocessing.encoder.answer(outputs)
        return outputs.double().softmax(1) if outputs.shape[1] > 1 else outputs.double()

    def on_validation_epoch_end(self) -> None:
        self._score("val", fully=self.trainer.state.fn != "fit" or self.score_every_epoch or self._is_watched())

    def on_test_epoch_end(self) -> None:
        self._score("test", fully=True)

    def _is_watched(self) -> bool:
        """Whether a callback or the schedule monitors a metric that is not one of the quick ones."""
        watchers = [*self.trainer.callbacks, *self.trainer.lr_scheduler_configs]  # type: ignore[attr-defined]
        monitored = {getattr(watcher, "monitor", None) for watcher in watchers}
        return bool(monitored - {None, "train_loss", *QUICK_METRICS})

    def _gather(self) -> Rows:
        """The rows of all processes."""
        shares: list[Any] = [self._seen] * self.trainer.world_size
        if len(shares) > 1:
            torch.distributed.all_gather_object(shares, self._seen)
        return _joined([batch for share in shares for batch in share])

    def _by_member(self) -> list[Rows]:
        """A bag's validation rows, without those that only filled up a member's batches."""
        found = []
        for number, member in enumerate(self.data.prepared.members):
            own = _joined([[part.chunk(self.members)[number] for part in batch] for batch in self._seen])
            found.append(tuple(part[: len(member.val)] for part in own))
        return found

    def _score(self, part: str, fully: bool) -> None:
        rows = self._by_member() if self.members and part == "val" else [self._gather()]
        self._seen = []
        if part == "val":
            self.held_out = rows
        outputs, target, *_ = _joined(rows)
        loss = standard_loss(outputs, target)
        self._require_finite(outputs.sum() + loss, "loss")
        scores: metrics.Scores = {"loss": float(loss)}
        answers = self._answers(outputs)
        if target.is_floating_point():
            target = self._answers(target.view(-1, 1))[:, 0]
        if fully or target.is_floating_point():
            scores |= metrics.score(answers.numpy(), target.numpy(), self.extra_metrics)
        else:
            scores["accuracy"] = float((outputs.argmax(1) == target).double().mean())
        self.evaluations[part] = Evaluation(answers.numpy(), target.numpy(), scores)
        for name, value in scores.items():
            if value is not None:  # every process holds the same value
                shown = part == "val" and name in ("accuracy", "rmse")
                self.log(f"{part}_{name}", value, prog_bar=shown, batch_size=1)

    # Checkpoints

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        # Hyper-parameters may be any objects, and a checkpoint holds only tensors and plain values.
        hyper_parameters = checkpoint.pop(self.CHECKPOINT_HYPER_PARAMS_KEY, {}) | {"loss": self.criterion}
        checkpoint["kanbench"] = checkpoints.describe(self.preprocessing) | {
            "ends": self.ends,
            "model": self.config or checkpoints.plain_options(type(self), hyper_parameters),
            "random_state": torch.get_rng_state(),
        }

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        trained = checkpoints.read_preprocessing(checkpoint)
        if self.preprocessing is not None and trained is not None:
            self.preprocessing.require_same_inputs(trained)
        checkpoints.load_weights(self, checkpoint["state_dict"])
        if not torch.distributed.is_available() or not torch.distributed.is_initialized():
            self._random_state = checkpoint["kanbench"].get("random_state")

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
