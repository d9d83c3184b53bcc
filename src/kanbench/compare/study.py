"""Runs a comparison as a sweep, and hands over the winner."""

import hashlib
import re
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from kanbench import UserError, outputs
from kanbench.compare import advice, findings, handover, survey
from kanbench.compare.effort import efforts, with_effort
from kanbench.compare.findings import FINDINGS_FILE, Findings
from kanbench.compare.page import write_page
from kanbench.compare.result import Comparison
from kanbench.compare.thresholds import class_in_question
from kanbench.data.table import Table
from kanbench.paths import CONFIGS
from kanbench.reporting import statistics
from kanbench.reporting.manifest import Point
from kanbench.reporting.study import Study, load_study
from kanbench.results import Predictions, read_predictions
from kanbench.scores import OF_PROBABILITIES, SCORES
from kanbench.study import worker
from kanbench.study.folder import claim_study, holding, record_plan, with_stored_metric
from kanbench.study.pools import Pool, open_pool
from kanbench.study.sections import DatasetSection, Sweep
from kanbench.study.spec import read_sweep
from kanbench.study.sweep import swept
from kanbench.training.decision import Decision

SECONDS_TO_REPORT = 3  # of a time limit, kept for starting up and for writing the page


@dataclass
class Settings:
    out: Path | None = None
    metric: str | None = None
    threshold: float | None = None
    workers: int | None = None
    time_limit: float | None = None
    started: float = field(default_factory=time.monotonic)


class Outcome(NamedTuple):
    """Of the sweep at one level of effort."""

    sweep: Sweep
    points: list[Point]
    study: Study
    findings: Findings | None  # None if every run failed
    refits: dict[str, handover.Refit]  # by the folder that each goes to


def _name(path: Path) -> str:
    return Path(path.name.removesuffix(".gz")).stem


def default_folder(path: Path, table: Table) -> Path:
    """One for each file and content, so that no table's study takes the place of another's."""
    digest = hashlib.sha256(bytes(path.resolve()) + table.fingerprint.encode()).hexdigest()[:6]
    return Path("lightning_logs", f"compare_{_name(path)}_{digest}")


def compare_spec(path: Path, table: Table, options: dict[str, Any], out: Path, metric: str | None) -> Sweep:
    """The sweep, once it is sure that nothing in `out` would be lost to it."""
    outputs_needed = len(table.classes or [table.target_name])
    usable = [name for name, stock in SCORES.items() if stock.applies(outputs_needed)]
    if metric not in (None, *usable):
        raise UserError(f"{metric!r} is not a metric for this target. There are: {', '.join(usable)}.")
    arguments = {"path": str(path.resolve()), "target": table.target_name, **options}
    for key in ("group_by", "order_by", "positive", "sheet"):
        if re.match(r"#|~$|null$", arguments[key] or "", re.IGNORECASE):
            # A config's parser would take it for no value. Names are matched whatever their spacing.
            arguments[key] = f"\N{ZERO WIDTH SPACE}{arguments[key]}"
    dataset = DatasetSection(
        default=str(CONFIGS / "table.yaml"),
        set={"data": {"class_path": "kanbench.data.user.File", "init_args": arguments}},
    )
    sheet = f", sheet {options['sheet']}" if options["sheet"] else ""
    sweep = replace(
        read_sweep(CONFIGS / "sweeps" / "compare.yaml"),
        title=f"KAN, MLP or trees for {path.name}?",
        metric=metric,
        source=None,
        notes=survey.summary(table),
        datasets={_name(path): dataset},
        job=f"comparing models of {table.target_name!r} in {outputs.seen_from(out, path)}{sheet}",
    )
    handed_over = (out / folder / name for folder in handover.FOLDERS for name in handover.FILES)
    claim_study(sweep, out, out / FINDINGS_FILE, *handed_over)
    return with_stored_metric(sweep, out)


def _findings(study: Study, model: str, folds: list[Predictions], table: Table, threshold: float | None) -> Findings:
    if not table.classes:
        fields = findings.of_values(folds, None if table.time_values is None else table.time_values[table.times])
    elif len(table.classes) > 2:
        fields = findings.of_classes(folds, case=None, threshold=None, is_chosen=False)
    else:
        case, is_rare = class_in_question(table.target)
        is_chosen = threshold is None and is_rare and study.metrics[study.datasets[0]].name in OF_PROBABILITIES
        threshold = findings.threshold_for(folds, case) if is_chosen else threshold
        fields = findings.of_classes(folds, case, threshold, is_chosen)
    apart = "time" if table.times is not None else "groups" if table.groups is not None else None
    about = table.target_name, table.classes, len(table.target), apart, list(table.notes), table.left_out
    return Findings(model, *about, **fields)


def _decision(found: Findings) -> Decision | None:
    if found.threshold is None or found.case is None or found.classes is None:
        return None
    return Decision(found.classes[found.case], found.threshold)


def _outcome(sweep: Sweep, table: Table, out: Path, pool: Pool, threshold: float | None) -> Outcome:
    with swept(sweep, out, pool, mend=handover.discard_if_damaged) as points:
        study = load_study(out)
        if study.runs.empty:
            return Outcome(sweep, points, study, None, {})
        winner = str(statistics.ranking(study, study.datasets[0]).index[0])
        models = {folder: model for folder, model in zip(handover.FOLDERS, (winner, "kan")) if model in study.models}
        runs = handover.refit(list(models.values()), study, points, out, pool)
        found, refits = {}, {}
        for folder, model in models.items():
            results = study.chosen[study.chosen.model == model]
            folds = [read_predictions(out / run) for run in results.run]
            own = found[model] = _findings(study, model, folds, table, threshold)
            summary = " ".join(advice.quality(study, own))
            refits[folder] = handover.Refit(runs[model], results, findings.joined(folds), summary, _decision(own))
        with suppress(TimeoutError):  # the models are worth having without it
            (found[winner].importance,) = pool.run([partial(worker.importance, runs[winner].resolve(), points[0])])
    return Outcome(sweep, points, study, found[winner], refits)


def _best_in_time(sweep: Sweep, table: Table, out: Path, settings: Settings) -> Outcome:
    """Every model gets each level of effort in turn, and the last level that all finish counts."""
    limit, outcome = settings.time_limit, None
    deadline = None if limit is None else settings.started + limit - SECONDS_TO_REPORT
    levels = efforts(table, has_time_limit=limit is not None)
    with suppress(TimeoutError), open_pool(settings.workers, None, deadline) as pool:
        for effort in levels:
            outcome = _outcome(with_effort(sweep, table, effort), table, out, pool, settings.threshold)
            if outcome.findings and effort != levels[-1]:
                outcome.findings.cut_short = f"{effort.folds} tests each, of up to {effort.epochs} passes over the rows"
    if outcome is None:
        raise UserError(f"{limit:g} seconds were too few to try every model once. The same command goes on from here.")
    return outcome


def run_comparison(path: Path, table: Table, options: dict[str, Any], settings: Settings) -> Comparison:
    """Run the study, hand over its winner and its KAN, and write its page. `options` say how the file was read."""
    if settings.threshold is not None and (len(table.classes or ()) != 2 or not 0 <= settings.threshold <= 1):
        raise UserError("--threshold is a probability, from 0 to 1, for a target of two classes.")
    if settings.time_limit is not None and not 0 < settings.time_limit < 1e9:
        raise UserError("--time-limit is a positive number of seconds.")
    out = settings.out or default_folder(path, table)
    spec = compare_spec(path, table, options, out, settings.metric)
    sweep, points, study, found, refits = _best_in_time(spec, table, out, settings)
    with holding(out):
        record_plan(sweep, points, out, None)  # in place of any that the time limit cut short
        if found is None:
            outputs.discard(out / FINDINGS_FILE)
        else:
            for folder in handover.FOLDERS:
                handover.hand_over(refits.get(folder), out / folder, sweep.job)
            outputs.write_text(out / FINDINGS_FILE, found.as_json(), sweep.job)
    verdict = "\n".join(advice.answer(study, found)) if found else ""
    return Comparison(verdict, found.model if found else "", study, out, write_page(study, found, out))
