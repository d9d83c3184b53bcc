"""A progress bar whose clock keeps moving while a long run has nothing to report."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from tqdm import tqdm

TICK_SECONDS = 5


@contextmanager
def progress(total: int, description: str = "") -> Iterator[tqdm]:
    layout = "{desc} |{bar}| {elapsed} gone, {remaining} left"
    ended = threading.Event()

    def tick() -> None:
        while not ended.wait(TICK_SECONDS):
            bar.refresh()

    with tqdm(total=total, desc=description, bar_format=layout, smoothing=0.02, mininterval=1) as bar:
        threading.Thread(target=tick, daemon=True).start()
        try:
            yield bar
        finally:
            ended.set()
