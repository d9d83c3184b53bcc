"""A study's folder, held by one sweep at a time."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from filelock import FileLock, Timeout

from kanbench import UserError, outputs
from kanbench.paths import write_text
from kanbench.reporting import manifest
from kanbench.reporting.files import claim_report, recognise_report
from kanbench.reporting.manifest import ERROR_FILE, Point
from kanbench.study.sections import Sweep

SOURCE = Path(outputs.RECEIPTS, "source")


def _is_this_study(about: dict, sweep: Sweep) -> bool:
    if "job" in about:
        return about["job"] == sweep.job
    # Format 1 did not record the job. The first note of a comparison names its target.
    return about.get("title") == sweep.title and about.get("notes", [])[:1] == sweep.notes[:1]


def _namesake(sweep: Sweep, out: Path) -> Path | None:
    """Another sweep file, if the study came from it. One that has been moved or copied is still the same sweep."""
    if sweep.source is None or not (out / SOURCE).is_file():
        return None
    earlier = Path((out / SOURCE).read_text("utf-8"))
    return earlier if earlier.is_file() and earlier.read_bytes() != sweep.source.read_bytes() else None


def _copies(sweep: Sweep, out: Path) -> dict[Path, str]:
    return {out / f"{name}.csv": source for name in manifest.COPIED if (source := getattr(sweep, name))}


def claim_study(sweep: Sweep, out: Path, *others: Path) -> None:
    """Refuse, unless the sweep may write the study's files, its report's, and the others."""
    files = [out / "study.json", out / "points.json", *_copies(sweep, out), *others]
    about = manifest.read_about(out)
    if (out / "results.csv").exists() and about and not manifest.has_runs(out):
        raise UserError(
            f"{out / 'results.csv'} is all that is left of a study's runs, so kanbench will not overwrite it. "
            "Choose another --out."
        )
    if not outputs.has_receipt(out / "study.json") and _is_this_study(about, sweep):
        recognise_report(out, about.get("title", ""))
        outputs.recognise(sweep.job, *files)
    outputs.claim(sweep.job, *files)
    if namesake := _namesake(sweep, out):
        raise UserError(f"{files[0]} is that of {namesake}, so kanbench will not overwrite it. Choose another --out.")
    claim_report(out, about.get("title", ""), with_results=True)


def with_stored_metric(sweep: Sweep, out: Path) -> Sweep:
    """A study goes on with the default metric that it began with, until its file names one."""
    return replace(sweep, metric=sweep.metric or manifest.read_about(out).get("default_metric"))


@contextmanager
def holding(out: Path) -> Iterator[None]:
    lock = FileLock(out / outputs.RECEIPTS / "lock")
    (out / outputs.RECEIPTS).mkdir(parents=True, exist_ok=True)
    try:
        lock.acquire(blocking=False)
    except Timeout as error:
        raise UserError(f"another sweep is running in {out}.") from error
    try:
        yield
    finally:
        lock.release()


def record_plan(sweep: Sweep, points: list[Point], out: Path, load: str | None) -> None:
    about = {key: getattr(sweep, key) for key in ("job", "title", "metric", "reference", "choose_on", "notes")}
    about["own_metrics"] = {name: spec for point in points for name, spec in point.metrics.items()}
    for dataset, section in sweep.datasets.items():
        for subgroup in section.subgroups:
            about.setdefault("subgroups", {}).setdefault(subgroup, []).append(dataset)
    if sweep.published:
        about |= {"published_anchor": sweep.published_anchor, "published_counterparts": sweep.published_counterparts}
    if default_metric := manifest.read_about(out).get("default_metric"):
        about["default_metric"] = default_metric
    manifest.write_manifest(out, about, points, load)
    if sweep.source:
        write_text(out / SOURCE, str(sweep.source))
    for copy, source in _copies(sweep, out).items():
        with outputs.writing(copy, sweep.job) as partial:
            shutil.copyfile(source, partial)
    for point in points:
        if point.error:
            write_text(out / point.folder / ERROR_FILE, point.error)
