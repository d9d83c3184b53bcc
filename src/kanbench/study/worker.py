"""What runs in a worker process. torch is imported on first use, so the parent never loads it."""

import gc
import json
import os
import shutil
import sys
import threading
import time
import traceback
from pathlib import Path
from typing import Any

from filelock import FileLock
from joblib.externals.loky import process_executor

from kanbench import UserError
from kanbench.paths import write_text
from kanbench.reporting.manifest import ERROR_FILE, Point, find_result
from kanbench.reporting.results import write_result
from kanbench.study.spec import Sweep

TABLES: dict[str, Any] = {}  # by fingerprint
_PREPARED: dict[str, Any] = {}  # the latest split only, since encoded tables are large
_one_at_a_time = threading.Lock()  # a Dask worker may have threads, and torch's generator is global


def start(parent: int) -> None:
    """Exit with the parent, even if that is killed outright, and import while the plan is being made."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
    # loky takes a worker that has grown by 300 MB for leaking, and restarts it. Ours grows by the tables it keeps.
    process_executor._MAX_MEMORY_LEAK_SIZE = sys.maxsize
    gc.disable()
    import kanbench.training.cli  # noqa: F401

    gc.freeze()
    gc.enable()


def plan(sweep: Sweep, dataset: str) -> list[Point]:
    from kanbench.study.plan import plan_dataset

    with _one_at_a_time:
        return plan_dataset(sweep, dataset)


def _fit(point: Point, folder: Path) -> None:
    from kanbench.training.cli import KanbenchCLI

    cli = KanbenchCLI("fit", point.config_in(folder))
    data, split = cli.datamodule, json.dumps([point.table, point.config["data"]])
    if point.table not in TABLES:
        TABLES[data.table.fingerprint] = data.table
    if point.table not in TABLES:
        raise UserError("the data changed while the sweep was running.")
    data.table = TABLES[point.table]
    if split not in _PREPARED:
        _PREPARED.clear()
        _PREPARED[split] = data.prepared
    data.prepared = _PREPARED[split]
    cli.execute()
    if find_result(folder) is None:  # a logger with its own save_dir took the run elsewhere
        write_result(folder, cli.result)


def run(point: Point, out: Path) -> Point:
    """Leave a result or an error in the point's folder."""
    folder = out / point.folder
    folder.mkdir(parents=True, exist_ok=True)
    # A cluster's worker may still be finishing this point for a sweep that was killed.
    with _one_at_a_time, FileLock(folder / ".lock"):
        if find_result(folder) is None:
            for leftover in folder.glob("[!.]*"):
                shutil.rmtree(leftover) if leftover.is_dir() else leftover.unlink()
            try:
                _fit(point, folder)
            except UserError as error:
                write_text(folder / ERROR_FILE, f"{error}\n")
            except Exception as error:
                write_text(folder / ERROR_FILE, f"{type(error).__name__}: {error}\n\n{traceback.format_exc()}")
    return point
