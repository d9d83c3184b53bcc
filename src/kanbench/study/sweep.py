"""Plans a sweep, and runs the points that are not finished."""

import json
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path

from kanbench import UserError, outputs
from kanbench.reporting.manifest import Point, find_result, read_points
from kanbench.study import worker
from kanbench.study.folder import claim_study, holding, record_plan, with_stored_metric
from kanbench.study.pools import Pool, open_pool
from kanbench.study.progress import progress
from kanbench.study.sections import Sweep
from kanbench.study.settings import look_up
from kanbench.training.config_files import config_text

RUN_OVERHEAD_ROWS = 15_000  # setting a run up takes about as long as training on this many rows


def _split(point: Point) -> tuple[int, int]:
    return look_up(point.config, "data.split_seed"), look_up(point.config, "data.fold")


def _plan(sweep: Sweep, pool: Pool, out: Path) -> list[Point]:
    plans = pool.run(partial(worker.plan, sweep, dataset) for dataset in sweep.datasets)
    order = list(sweep.datasets)
    points = sorted(chain(*plans), key=lambda point: (order.index(point.dataset), _split(point)))
    # A run is known by its hash. The rest of its folder's name is for people, and depends on what else varied.
    existing = [path.relative_to(out).as_posix() for path in sorted(out.glob("runs/*/*"))]
    folders = {(folder.rpartition("/")[0], folder.rpartition("-")[2]): folder for folder in existing}
    for point in points:
        point.folder = folders.setdefault((point.folder.rpartition("/")[0], point.digest), point.folder)
    return points


def _reuse_text(points: list[Point], reused: int, out: Path) -> str:
    earlier_code: dict[tuple[str, str], set[str | None]] = {}
    for point in read_points(out):
        earlier_code.setdefault((point["dataset"], point["model"]), set()).add(point.get("code"))
    edited = [
        point for point in points if point.code not in earlier_code.get((point.dataset, point.model), [point.code])
    ]
    text = f"Reused {reused} of {len(points)} runs."
    return f"{text} The code of {len(edited)} has changed since the last sweep here." if edited else text


def _execute(todo: list[Point], total: int, out: Path, pool: Pool) -> None:
    attempt = uuid.uuid4().hex
    # Split by split, so that the first is a fair sample of the work. Points with the same inputs go together, so that a
    # worker encodes them once.
    by_inputs: dict[str, list[Point]] = {}
    for point in sorted(todo, key=_split):
        by_inputs.setdefault(json.dumps(point.config["data"]), []).append(point)
    ended = pool.run(partial(worker.timed_run, point, out, attempt) for point in chain(*by_inputs.values()))
    work = sum(point.rows + RUN_OVERHEAD_ROWS for point in todo)
    with progress(work) as bar:
        for done, (point, seconds, compiling) in enumerate(ended, start=total - len(todo) + 1):
            bar.busy += seconds
            bar.compiling += compiling
            bar.set_description_str(f"{done}/{total} runs", refresh=False)
            bar.update(point.rows + RUN_OVERHEAD_ROWS)


def _print_plain_runs(points: list[Point], out: Path) -> None:
    results = filter(None, (find_result(out / point.folder) for point in points))
    reasons = Counter(result.get("plain_because") for _, result in results)
    for reason, count in reasons.items():
        if reason:
            print(f"In {count} run(s), plain torch ran in place of a kernel, since {reason}.")


@contextmanager
def swept(sweep: Sweep, out: Path, pool: Pool, mend: Callable[[Path], None] | None = None) -> Iterator[list[Point]]:
    """Run the sweep, and hold its folder for whatever follows. `mend` first sees each point's folder."""
    sweep = with_stored_metric(sweep, out)
    out = out.resolve()
    points = _plan(sweep, pool, out)
    with holding(out):
        runnable = [point for point in points if not point.error]
        for point in runnable if mend else ():
            mend(out / point.folder)  # type: ignore[misc]
        todo = [point for point in runnable if find_result(out / point.folder) is None]
        print(_reuse_text(points, len(runnable) - len(todo), out), flush=True)
        record_plan(sweep, points, out, pool.load if todo else None)
        if todo:
            _execute(todo, len(points), out, pool)
        yield points


def run_sweep(sweep: Sweep, out: Path, workers: int | None = None, scheduler: str | None = None) -> None:
    claim_study(sweep, out)
    with open_pool(workers, scheduler) as pool, swept(sweep, out, pool) as points:
        _print_plain_runs(points, out)


def write_configs(sweep: Sweep, out: Path, folder: Path) -> int:
    """Numbered configs for a job array. Their runs land in `out`, where `report` and `sweep` find them."""
    claim_study(sweep, out)
    sweep = with_stored_metric(sweep, out)
    points = _plan(sweep, Pool(), out)
    if failed := [point.error for point in points if point.error]:
        raise UserError(failed[0])
    job = f"the configs of {sweep.job}, for {outputs.seen_from(folder, out)}"
    distinct = list({point.folder: point for point in points}.values())  # two trials may draw the same settings
    files = [folder / f"{number}.yaml" for number in range(len(distinct))]
    outputs.claim(job, *files)
    with holding(out):
        record_plan(sweep, points, out, "separate jobs under an unknown load")
        for left_over in set(folder.glob("*.yaml")) - set(files):
            outputs.discard(left_over, job)
        for path, point in zip(files, distinct):
            config = point.config_in(out.resolve() / point.folder)
            outputs.write_text(path, config_text(config, point.description), job)
    return len(files)
