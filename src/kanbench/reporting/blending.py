"""Blends a model's trials: a greedy average of their stored predictions, chosen on the validation rows alone."""

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from kanbench.reporting.study import WITHIN, Study
from kanbench.results import KEYS, PREDICTIONS_FILE, read_predictions
from kanbench.scores import SCORES, Score, Scores, best, score_for

ROUNDS = 20
Scorer = Callable[..., Scores]  # see `TableMetrics.score`


def greedy_weights(members: Sequence[np.ndarray], target: np.ndarray, metric: Score, score: Scorer) -> dict[int, float]:
    """Caruana's selection: add whichever member helps the average most, again and again, and keep the best round."""

    def error(average: np.ndarray) -> float:
        value = score(average, target, [metric.name])[metric.name]
        return float(metric.error(np.array(value, float)))

    total = np.zeros_like(members[0])
    picks, errors = [], []
    for size in range(1, ROUNDS + 1):
        trying = [error((total + member) / size) for member in members]
        picks.append(best(trying))
        errors.append(trying[picks[-1]])
        total += members[picks[-1]]
    kept = picks[: best(errors) + 1]
    return {member: count / len(kept) for member, count in sorted(Counter(kept).items())}


def _blend(trials: pd.DataFrame, folder: Path, metric: Score, extra: Sequence[Any]) -> dict[str, Any]:
    from kanbench.training.metrics import TableMetrics, build_metric  # only now, since it imports torch
    from kanbench.training.threads import using_threads

    folders = [folder / run for run in trials.run]
    validation = [read_predictions(run, "val") for run in folders]
    target = validation[0].target
    if not all(np.array_equal(member.rows, validation[0].rows) for member in validation):
        return {}  # the space varies the validation rows
    outputs = validation[0].answers.shape[1]
    score = TableMetrics(outputs, [build_metric(spec, outputs) for spec in extra]).score
    if score(validation[0].answers, target).get(metric.name) is None:  # as in `Study.with_errors`
        metric = score_for("log_loss", outputs)
    with using_threads(1):  # on a busy machine, more would make these short operations several times slower
        weights = greedy_weights([member.answers for member in validation], target, metric, score)
    row: dict[str, Any] = {
        "weights": json.dumps({int(trials.trial.iloc[at]): round(w, 3) for at, w in weights.items()})
    }
    test = {at: read_predictions(folders[at], "test") for at in weights}
    for part, members in (("val", dict(enumerate(validation))), ("test", test)):
        average = np.average([members[at].answers for at in weights], axis=0, weights=list(weights.values()))
        scores = score(average, members[min(weights)].target)
        row |= {f"{part}_{name}": value for name, value in scores.items()}
    return row


def _groups(study: Study) -> Iterator[tuple[dict[str, Any], pd.DataFrame]]:
    """Each set of trials that can be blended, with what identifies its blend."""
    finished = study.runs[study.runs.trial.notna() & study.runs.diverged.isna()].sort_values("trial", kind="stable")
    for keys, trials in finished.groupby([*WITHIN, "seed"], sort=False, dropna=False):
        about = dict(zip([*WITHIN, "seed"], keys))
        identity = json.dumps([study.metrics[about["dataset"]].name, *trials.run])
        yield about | {"members": hashlib.sha256(identity.encode()).hexdigest()[:12]}, trials


def with_blends(study: Study, folder: Path, is_trusted: bool = False) -> Study:
    """With a blend for each tuned model and split: the stored one if it is up to date, or else one from the runs.

    The study's own metrics are imported only if it `is_trusted`. A study that they judge needs them for a new blend.
    """
    if not study.is_tuned or study.choose_on != "val":
        return replace(study, blends=pd.DataFrame())
    stored = {row["members"]: row for row in study.blends.to_dict("records")}
    extra = list(study.own_metrics.values()) if is_trusted else []
    rows, lacking = [], 0
    for about, trials in _groups(study):
        metric = study.metrics[about["dataset"]]
        can_score = is_trusted or metric.name in SCORES
        if about["members"] in stored:
            rows.append(stored[about["members"]])
        elif can_score and all((folder / run / PREDICTIONS_FILE).exists() for run in trials.run):
            blend = _blend(trials, folder, metric, extra)
            rows += [about | blend] if blend else []
            lacking += not blend
        else:
            lacking += 1
    scores = [key for key in KEYS if key.startswith(("val_", "test_"))]
    columns = dict.fromkeys([*WITHIN, "seed", "members", "weights", *scores, *(key for row in rows for key in row)])
    blends = pd.DataFrame(rows, columns=list(columns))
    blends = blends.astype({key: float for key in blends if key.startswith(("val_", "test_"))})
    why = "They need the runs' predictions on the same rows, and `sweep` where the metric is your own"
    caveats = [f"{lacking} blend(s) could not be made. {why}"] if lacking else []
    return replace(study, blends=blends, caveats=[*study.caveats, *caveats])
