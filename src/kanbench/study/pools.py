"""Where a sweep's tasks run: in this process, in local worker processes, or on a Dask cluster."""

import atexit
import gc
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from contextlib import AbstractContextManager, closing, suppress
from multiprocessing import Pipe
from queue import Empty, SimpleQueue
from typing import Any

import loky

from kanbench import UserError
from kanbench.study.worker import WORKER_NUMBER

Task = Callable[[], Any]
EMPTY_CLUSTER_SECONDS = 120  # long enough for a nanny to restart a worker
_WORKER_ENVIRONMENT = {
    **dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1"),
    "LOKY_MAX_MEMORY_LEAK_SIZE": "1e15",  # a worker grows by the tables that it keeps, which is no leak
}


class Pool:
    """Runs tasks one by one in this process."""

    load = f"1 run(s) at a time on {loky.cpu_count()} cores"

    def run(self, tasks: Iterable[Task]) -> Iterator[Any]:
        """The tasks' results, in the order in which they end."""
        return (task() for task in tasks)

    def close(self) -> None:
        pass


def _start_worker(lifeline: Any) -> None:
    def exit_with_parent() -> None:
        # The pipe closes when the parent ends, even if that is killed outright.
        with suppress(EOFError, OSError):
            lifeline.recv()
        os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()
    gc.disable()  # the imports make a million lasting objects
    import kanbench.study.plan
    import kanbench.training.run  # noqa: F401

    gc.freeze()
    atexit.register(gc.unfreeze)  # or Triton would list all its objects as leaked
    gc.enable()


class LocalPool(Pool):
    """Each worker process is an executor of its own, so that one's death costs the others nothing."""

    def __init__(self, count: int, deadline: float | None = None) -> None:
        self.deadline = deadline  # on the monotonic clock. After it, `run` raises TimeoutError
        self.load = f"{count} run(s) at a time on {loky.cpu_count()} cores"
        self.lifeline, self.parents_end = Pipe(duplex=False)
        self.callers = ThreadPoolExecutor(count)
        self.idle: SimpleQueue[Any] = SimpleQueue()
        for number in range(count):
            self.idle.put((number, self._new_worker(number)))

    def _new_worker(self, number: int) -> Any:
        environment = _WORKER_ENVIRONMENT | {WORKER_NUMBER: str(number)}
        worker = loky.ProcessPoolExecutor(1, initializer=_start_worker, initargs=(self.lifeline,), env=environment)
        worker.submit(int)  # starts it, so that it imports while the plan is being made
        return worker

    def _call(self, task: Task) -> Any:
        number, worker = self.idle.get()
        try:
            for _ in range(2):
                try:
                    return worker.submit(task).result()
                except BrokenProcessPool:
                    if self.parents_end.closed:
                        raise
                    worker = self._new_worker(number)
            raise UserError("two worker processes died in a row, perhaps out of memory. Try fewer --workers.")
        finally:
            self.idle.put((number, worker))

    def run(self, tasks: Iterable[Task]) -> Iterator[Any]:
        futures = [self.callers.submit(self._call, task) for task in tasks]
        left = None if self.deadline is None else max(0, self.deadline - time.monotonic())
        return (future.result() for future in as_completed(futures, left))

    def close(self) -> None:
        self.callers.shutdown(wait=False, cancel_futures=True)
        self.parents_end.close()
        self.callers.shutdown()
        while not self.idle.empty():
            self.idle.get()[1].shutdown(kill_workers=True)


class DaskPool(Pool):
    def __init__(self, address: str) -> None:
        try:
            from distributed import Client
        except ImportError as error:
            raise UserError("--scheduler needs the dask extra: pip install '.[dask]'") from error
        self.client = Client(address, set_as_default=False)
        self.has_had_workers = False

    @property
    def load(self) -> str:  # type: ignore[override]
        return f"{len(self.client.nthreads())} run(s) at a time on a Dask cluster"

    def run(self, tasks: Iterable[Task]) -> Iterator[Any]:
        from distributed import KilledWorker

        executor = self.client.get_executor(pure=False)
        ended: SimpleQueue[Future[Any]] = SimpleQueue()
        futures = [executor.submit(task) for task in tasks]
        for future in futures:
            future.add_done_callback(ended.put)
        for _ in futures:
            try:
                yield self._next(ended).result()
            except KilledWorker as error:
                raise UserError("the cluster's workers keep dying, perhaps out of memory.") from error

    def _next(self, ended: SimpleQueue[Future[Any]]) -> Future[Any]:
        """A cluster may be waiting for its first worker, but one that has lost its last would never answer."""
        last_seen = time.monotonic() if self.has_had_workers else None
        while last_seen is None or time.monotonic() - last_seen < EMPTY_CLUSTER_SECONDS:
            with suppress(Empty):
                future = ended.get(timeout=1)
                self.has_had_workers = True
                return future
            if self.client.nthreads():
                last_seen = time.monotonic()
        raise UserError("the cluster has no workers left. Start some, and the same command goes on.")

    def close(self) -> None:
        self.client.close()


def open_pool(
    workers: int | None, scheduler: str | None, deadline: float | None = None
) -> AbstractContextManager[Pool]:
    if workers is not None and workers < 1:
        raise UserError("--workers must be at least 1.")
    count = workers or loky.cpu_count()
    return closing(
        DaskPool(scheduler) if scheduler else LocalPool(count, deadline) if count > 1 or deadline else Pool()
    )
