"""KAN or MLP? Reproducible answers for tabular data."""

import os

KERNELS_SWITCH = "KANBENCH_KERNELS"  # in the environment, so that it reaches the processes that a run starts


class UserError(ValueError):
    """A mistake that the user can mend. The command line prints it without a traceback."""


class Diverged(UserError):
    """Training gave numbers that are not finite."""


def kernels_switched_on() -> bool:
    return os.environ.get(KERNELS_SWITCH, "1").lower() not in ("0", "false", "off", "no")


def class_path(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"
