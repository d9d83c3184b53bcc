"""Sizes the sweep to a table, runs it, and hands over the winner."""

import hashlib
import re
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from kanbench import UserError, outputs
from kanbench.compare import findings, handover, survey
from kanbench.compare.findings import FINDINGS_FILE, Findings
from kanbench.compare.thresholds import class_in_question
from kanbench.data import limits
from kanbench.data.table import Table
from kanbench.paths import CONFIGS
from kanbench.reporting import statistics
from kanbench.reporting.study import Study, load_study
from kanbench.results import read_predictions
from kanbench.scores import SCORES
from kanbench.study import worker
from kanbench.study.folder import claim_study
from kanbench.study.sections import DatasetSection, Sweep
from kanbench.study.spec import read_sweep
from kanbench.study.sweep import swept
from kanbench.training.decision import Decision

# Up to so many rows: the folds that are run, a bag's members, and a network's epochs.
EFFORT = {2_500: (5, 8, 64), 20_000: (5, 4, 48), 100_000: (3, 4, 32), 400_000: (3, 1, 32), np.inf: (3, 1, 12)}
USUAL_COLUMNS = 20  # a wider table counts as one with more rows
LINEAR_CELLS, LINEAR_INPUTS = 10_000_000, 1_000
OF_PROBABILITIES = ("auroc", "log_loss")  # the other metrics of classes judge the likelier one, with no threshold


def _name(path: Path) -> str:
    return Path(path.name.removesuffix(".gz")).stem


def default_folder(path: Path, table: Table) -> Path:
    """One for each file and content, so that no table's study takes the place of another's."""
    digest = hashlib.sha256(bytes(path.resolve()) + table.fingerprint.encode()).hexdigest()[:6]
    return Path("lightning_logs", f"compare_{_name(path)}_{digest}")


def _sized(sweep: Sweep, table: Table) -> Sweep:
    """A large table's scores are sure enough with less."""
    rows = len(table.target)
    size = rows * max(1, table.features.shape[1] / USUAL_COLUMNS)
    folds, members, epochs = next(effort for most, effort in EFFORT.items() if size <= most)
    # The linear model gets as many one-hot inputs as are quick to fit, shared among the columns that want them.
    levels = table.features.select_dtypes("category").nunique()
    most = min(LINEAR_CELLS // rows, LINEAR_INPUTS) // max(int((levels > limits.KEPT_CATEGORIES).sum()), 1)
    of_networks = {"data.members": members, "trainer.max_epochs": epochs}
    settings = {
        "kan": of_networks,
        "mlp": of_networks,
        "boosting": {"data.members": members},
        "linear": {"data.max_categories": max(most, limits.KEPT_CATEGORIES)},
    }
    models = {name: replace(model, set=model.set | settings.get(name, {})) for name, model in sweep.models.items()}
    return replace(sweep, models=models, grid={"data.fold": list(range(folds))})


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
        _sized(read_sweep(CONFIGS / "sweeps" / "compare.yaml"), table),
        title=f"KAN, MLP or trees for {path.name}?",
        metric=metric,
        source=None,
        notes=survey.summary(table),
        datasets={_name(path): dataset},
        job=f"comparing models of {table.target_name!r} in {outputs.seen_from(out, path)}{sheet}",
    )
    handed_over = (out / folder / name for folder in handover.FOLDERS for name in handover.FILES)
    claim_study(sweep, out, out / FINDINGS_FILE, *handed_over)
    return sweep


def _findings(study: Study, table: Table, out: Path, threshold: float | None) -> Findings:
    dataset = study.datasets[0]
    winner = str(statistics.ranking(study, dataset).index[0])
    folds = [read_predictions(out / run) for run in study.chosen.run[study.chosen.model == winner]]
    if not table.classes:
        fields = findings.of_values(folds, None if table.time_values is None else table.time_values[table.times])
    elif len(table.classes) > 2:
        fields = findings.of_classes(folds, case=None, threshold=None, is_chosen=False)
    else:
        case, is_rare = class_in_question(table.target)
        is_chosen = threshold is None and is_rare and study.metrics[dataset].name in OF_PROBABILITIES
        fields = findings.of_classes(
            folds, case, findings.threshold_for(folds, case) if is_chosen else threshold, is_chosen
        )
    apart = "time" if table.times is not None else "groups" if table.groups is not None else None
    return Findings(
        winner, table.target_name, table.classes, len(table.target), apart, table.notes, table.left_out, **fields
    )


def _decision(study: Study, model: str, outcome: Findings, out: Path, given: float | None) -> Decision | None:
    """Each model's probabilities need a threshold of their own."""
    if outcome.threshold is None or outcome.case is None or outcome.classes is None:
        return None
    folds = [read_predictions(out / run) for run in study.chosen.run[study.chosen.model == model]]
    return Decision(
        outcome.classes[outcome.case], findings.threshold_for(folds, outcome.case) if given is None else given
    )


def run_comparison(
    sweep: Sweep, table: Table, out: Path, workers: int | None, threshold: float | None
) -> tuple[Study, Findings | None]:
    """Run the study, hand over its winner and its KAN, and return it with its findings."""
    if threshold is not None and (len(table.classes or ()) != 2 or not 0 <= threshold <= 1):
        raise UserError("--threshold is a probability, from 0 to 1, for a target of two classes.")
    with swept(sweep, out, workers, scheduler=None) as (points, pool):
        outputs.discard(out / FINDINGS_FILE)
        study = load_study(out)
        if study.runs.empty:
            return study, None
        outcome = _findings(study, table, out, threshold)
        models = dict(zip(handover.FOLDERS, (outcome.model, "kan")))
        runs = handover.refit([model for model in models.values() if model in study.models], study, points, out, pool)
        for folder, model in models.items():
            decision = _decision(study, model, outcome, out, threshold) if model in runs else None
            folds = study.chosen[study.chosen.model == model]
            handover.hand_over(runs.get(model), folds, decision, out / folder, sweep.job)
        (outcome.importance,) = pool.run([partial(worker.importance, runs[outcome.model].resolve(), points[0])])
        outputs.write_text(out / FINDINGS_FILE, outcome.as_json(), sweep.job)
    return study, outcome
