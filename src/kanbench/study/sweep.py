"""Runs a sweep's unfinished points on local processes or a Dask cluster."""

import os
import shutil
from collections.abc import Iterator
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from pathlib import Path

import joblib
import yaml
from filelock import FileLock, Timeout
from tqdm import tqdm

from kanbench import UserError
from kanbench.paths import write_text
from kanbench.reporting.manifest import ERROR_FILE, Point, find_result, write_manifest
from kanbench.study import worker
from kanbench.study.spec import Sweep

RUN_OVERHEAD_ROWS = 15_000  # setting a run up takes about as long as training on this many rows


@contextmanager
def _workers(count: int | None, scheduler: str | None) -> Iterator[str]:
    """Point joblib at the workers, and yield a description of the load that they put on the machine."""
    if count is not None and count < 1:
        raise UserError("--workers must be at least 1.")
    if scheduler is None:
        count = count or joblib.cpu_count()
        options = {"inner_max_num_threads": 1, "initializer": worker.start, "initargs": (os.getpid(),)}
        with joblib.parallel_config("loky", n_jobs=count, **options):
            yield f"{count} run(s) at a time on {joblib.cpu_count()} cores"
        return
    try:
        from distributed import Client
    except ImportError as error:
        raise UserError("--scheduler needs the dask extra: pip install '.[dask]'") from error
    with Client(scheduler) as client, joblib.parallel_config("dask", n_jobs=-1):
        yield f"{len(client.nthreads())} run(s) at a time on a Dask cluster"


def _plan(sweep: Sweep) -> list[Point]:
    plans = joblib.Parallel(batch_size=1)(joblib.delayed(worker.plan)(sweep, name) for name in sweep.datasets)
    return [point for points in plans for point in points]


def _record(sweep: Sweep, points: list[Point], out: Path, load: str | None) -> None:
    about = {"title": sweep.title, "choose_on": sweep.choose_on, "notes": sweep.notes}
    write_manifest(out, about, points, load)
    if sweep.printed:
        shutil.copyfile(sweep.printed, out / "printed.csv")
    for point in points:
        if point.error:
            write_text(out / point.folder / ERROR_FILE, point.error)


def _execute(points: list[Point], out: Path) -> Iterator[Point]:
    """Yield points as they end. One that kills its worker is recorded as failed, and the rest go on."""
    pending = {point.folder: point for point in points}
    suspects: list[Point] = []
    while pending:
        alone = [suspects.pop()] if suspects else []
        tasks = (joblib.delayed(worker.run)(point, out) for point in alone or list(pending.values()))
        try:
            for point in joblib.Parallel(batch_size=1, return_as="generator_unordered")(tasks):
                yield pending.pop(point.folder)
        except BrokenProcessPool:
            for point in alone:
                write_text(out / point.folder / ERROR_FILE, "the worker process died, perhaps out of memory.\n")
                yield pending.pop(point.folder)
            if not alone:
                suspects = [point for point in pending.values() if (out / point.folder).exists()]
                if not suspects:
                    raise


def run_sweep(sweep: Sweep, out: Path, workers: int | None = None, scheduler: str | None = None) -> None:
    out = out.resolve()
    with _workers(workers, scheduler) as load:
        points = _plan(sweep)
        out.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(out / ".lock").acquire(blocking=False)
        except Timeout as error:
            raise UserError(f"another sweep is running in {out}.") from error
        with lock:
            todo = [point for point in points if not point.error and find_result(out / point.folder) is None]
            _record(sweep, points, out, load if todo else None)
            done, cost = len(points) - len(todo), sum(point.rows + RUN_OVERHEAD_ROWS for point in todo)
            layout = "{desc} |{bar}| {elapsed} gone, {remaining} left"
            with tqdm(total=cost, bar_format=layout, smoothing=0.02, mininterval=1, disable=not todo) as bar:
                for done, point in enumerate(_execute(todo, out), done + 1):  # noqa: B020
                    bar.set_description_str(f"{done}/{len(points)} runs", refresh=False)
                    bar.update(point.rows + RUN_OVERHEAD_ROWS)


def write_configs(sweep: Sweep, out: Path, folder: Path) -> int:
    """Numbered configs for a job array. Their runs land in `out`, where `report` and `sweep` find them."""
    with _workers(1, None):
        points = _plan(sweep)
    if failed := [point.error for point in points if point.error]:
        raise UserError(failed[0])
    _record(sweep, points, out, "separate jobs under an unknown load")
    for number, point in enumerate(points):
        config = point.config_in(out.resolve() / point.folder)
        write_text(folder / f"{number}.yaml", yaml.safe_dump(config, sort_keys=False))
    return len(points)
