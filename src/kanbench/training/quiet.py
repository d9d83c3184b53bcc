"""Silences particular library messages that do not apply to kanbench. A user's own warnings and logs get through."""

import logging
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

_IRRELEVANT_WARNINGS = (
    "The number of training batches",  # metrics are logged each epoch
    ".*sync_dist=True",  # metrics are gathered before they are logged
    "Using `DistributedSampler`",  # batches hold each row once
    "You requested to overfit",  # batches then keep their order
    "Checkpoint directory .* exists",
    "The dirpath has changed",  # a resumed run gets a folder of its own
    "Experiment logs directory .* exists",
    "GPU available but not used",
    ".*configure_optimizers` returned `None`",  # a baseline
    r".*isinstance\(treespec, LeafSpec\)",
    "The `srun` command is available",
    r"(?s).*v5\.0\.0",  # jsonargparse announces changes in a release that kanbench does not accept,
    r"\s*By default only one JsonargparseDeprecationWarning",  # and then how it announces them
    r"\s*Unable to serialize instance \w+\s*$",  # the config mends these
)
_CHATTER = re.compile(
    r".?\s*Tip:|[A-Z]PU available|Seed set to|LOCAL_RANK|`Trainer.fit` stopped|`Trainer\(|Restor(ing|ed)|Loaded model"
    r"|Trainer will use only|Using bfloat16|You are using a CUDA device"
)
_CHATTY_LOGGERS = (
    "lightning.pytorch.utilities.rank_zero",
    "lightning.fabric.utilities.rank_zero",
    "lightning.fabric.utilities.seed",
    "lightning.pytorch.accelerators.cuda",
)


@contextmanager
def quiet() -> Iterator[None]:
    def is_news(record: logging.LogRecord) -> bool:
        return not _CHATTER.match(record.getMessage())

    loggers = [logging.getLogger(name) for name in _CHATTY_LOGGERS]
    with warnings.catch_warnings():
        for message in _IRRELEVANT_WARNINGS:
            warnings.filterwarnings("ignore", message)
        for logger in loggers:
            logger.addFilter(is_news)
        try:
            yield
        finally:
            for logger in loggers:
                logger.removeFilter(is_news)
