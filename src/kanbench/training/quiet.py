"""Silences library messages that do not apply to kanbench."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

_IRRELEVANT = (
    "LightningCLI's args parameter",
    "The number of training batches",  # metrics are logged each epoch
    ".*sync_dist=True",  # metrics are gathered before they are logged
    "Using `DistributedSampler`",  # batches hold each row once
    "Checkpoint directory .* exists",
    "The dirpath has changed",  # a resumed run gets a folder of its own
    "GPU available but not used",
    r".*isinstance\(treespec, LeafSpec\)",
    "The `srun` command is available",
)


@contextmanager
def quiet() -> Iterator[None]:
    loggers = [logging.getLogger(f"lightning.{name}") for name in ("pytorch", "fabric")]
    levels = [logger.level for logger in loggers]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", category=DeprecationWarning)
        warnings.filterwarnings("ignore", r"(?s).*(deprecat|v5\.0\.0)", module="jsonargparse|lightning|kanbench")
        for message in _IRRELEVANT:
            warnings.filterwarnings("ignore", message)
        for logger in loggers:
            logger.setLevel(logging.WARNING)
        try:
            yield
        finally:
            for logger, level in zip(loggers, levels):
                logger.setLevel(level)
