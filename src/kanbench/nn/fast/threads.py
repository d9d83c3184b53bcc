"""Shares a kernel's work among as many threads as torch may use. The kernels release the GIL."""

import ctypes
import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import torch

WORK_PER_THREAD = 1_500_000  # about 100 µs, below which waking a thread of the pool costs more than it saves
WORK_PER_HANDOVER = 200_000  # each of OpenMP's threads must wait its turn for the GIL
_FIRST_PROCESS = os.getpid()
_Callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


@cache
def _openmp(process: int) -> Any:
    """The OpenMP library that torch has loaded on Linux. After a fork, it would wait for threads that are gone."""
    if sys.platform != "linux" or process != _FIRST_PROCESS:
        return None
    loaded = ctypes.CDLL(None)
    return loaded if hasattr(loaded, "GOMP_parallel_start") else None


def _in_openmp(job: Callable[[], None], count: int) -> None:
    """After an operation, torch's threads spin for a while. Any others would have to fight them for the cores."""
    errors: list[Exception] = []

    @_Callback
    def callback(_: object) -> None:
        try:
            job()
        except Exception as error:  # ctypes would only print it
            errors.append(error)

    openmp = _openmp(os.getpid())
    try:
        openmp.GOMP_parallel_start(callback, None, count)
        job()
    finally:
        openmp.GOMP_parallel_end()
    if errors:
        raise errors[0]


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """Keyed by process id, since threads do not survive a fork."""
    return ThreadPoolExecutor(thread_name_prefix="kanbench")


def _in_pool(job: Callable[[], None], count: int) -> None:
    others = [_pool(os.getpid()).submit(job) for _ in range(count - 1)]
    job()
    for other in others:
        other.result()


def run(kernel: Any, arguments: tuple[Any, ...], size: int, work: int) -> None:
    """Call the kernel on spans that together make up `range(size)`."""
    threads = torch.get_num_threads()
    # OpenMP ends the threads that a team leaves out, so it gets only work that is enough for them all.
    if 1 < threads <= size and work >= threads**2 * WORK_PER_HANDOVER and _openmp(os.getpid()):
        together, parts = _in_openmp, threads
    else:
        together, parts = _in_pool, min(threads, size, work // WORK_PER_THREAD)
    if parts < 2:
        kernel(*arguments, 0, size)
        return
    spans = iter([(size * part // parts, size * (part + 1) // parts) for part in range(parts)])

    def take_spans() -> None:
        for span in spans:  # a team may be smaller than was asked for
            kernel(*arguments, *span)

    together(take_spans, parts)
