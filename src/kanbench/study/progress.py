"""A progress bar whose clock keeps moving while a long run has nothing to report."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tqdm import tqdm

TICK_SECONDS = 5
ENOUGH_TO_JUDGE = 0.1  # of the work


class Progress(tqdm):
    """Its estimate of the time left waits for some evidence, and leaves out compiling, which will not recur."""

    busy = compiling = 0.0  # seconds, summed over the runs that have ended

    @property
    def format_dict(self) -> dict[str, Any]:
        values, left = super().format_dict, ""
        if self.busy and ENOUGH_TO_JUDGE <= (done := self.n / self.total) < 1:
            seconds = values["elapsed"] * (1 - self.compiling / self.busy) * (1 - done) / done
            left = f", about {self.format_interval(seconds)} left"
        return values | {"left": left}


@contextmanager
def progress(total: int, description: str = "") -> Iterator[Progress]:
    ended = threading.Event()

    def tick() -> None:
        while not ended.wait(TICK_SECONDS):
            bar.refresh()

    with Progress(
        total=total, desc=description, bar_format="{desc} |{bar}| {elapsed} gone{left}", mininterval=1
    ) as bar:
        threading.Thread(target=tick, daemon=True).start()
        try:
            yield bar
        finally:
            ended.set()
