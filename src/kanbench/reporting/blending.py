"""Blends a model's trials: a greedy average of their stored predictions, chosen on the validation rows alone."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from kanbench.reporting import metrics
from kanbench.reporting.predictions import PREDICTIONS_FILE, read_predictions
from kanbench.reporting.results import KEYS
from kanbench.reporting.study import WITHIN, Study

ROUNDS = 20


def greedy_weights(answers: Sequence[np.ndarray], target: np.ndarray, metric: metrics.Metric) -> dict[int, float]:
    """Caruana's selection: add whichever member helps the average most, again and again, and keep the best round."""

    def error(average: np.ndarray) -> float:
        score = metric.compute(average, target)
        return float(metric.error(np.array(score, float)))

    total = np.zeros_like(answers[0])
    picks, errors = [], []
    for size in range(1, ROUNDS + 1):
        trying = [error((total + member) / size) for member in answers]
        picks.append(metrics.best(trying))
        errors.append(trying[picks[-1]])
        total += answers[picks[-1]]
    kept = picks[: metrics.best(errors) + 1]
    return {member: count / len(kept) for member, count in sorted(Counter(kept).items())}


def _blend(trials: pd.DataFrame, folder: Path, metric: metrics.Metric, own: Sequence[metrics.Metric]) -> dict[str, Any]:
    folders = [folder / run for run in trials.run]
    validation = [read_predictions(run, "val") for run in folders]
    target = validation[0].target
    if not all(np.array_equal(member.rows, validation[0].rows) for member in validation):
        return {}  # the space varies the validation rows
    if metrics.score(validation[0].answers, target, own).get(metric.name) is None:  # as in `Study.with_errors`
        metric = metrics.stock_metric("log_loss", validation[0].answers.shape[1])
    weights = greedy_weights([member.answers for member in validation], target, metric)
    row: dict[str, Any] = {
        "weights": json.dumps({int(trials.trial.iloc[at]): round(w, 3) for at, w in weights.items()})
    }
    test = {at: read_predictions(folders[at], "test") for at in weights}
    for part, members in (("val", dict(enumerate(validation))), ("test", test)):
        average = np.average([members[at].answers for at in weights], axis=0, weights=list(weights.values()))
        scores = metrics.score(average, members[min(weights)].target, own)
        row |= {f"{part}_{name}": value for name, value in scores.items()}
    return row


def _groups(study: Study) -> Iterator[tuple[dict[str, Any], pd.DataFrame]]:
    """Each set of trials that can be blended, with what identifies its blend."""
    finished = study.runs[study.runs.trial.notna() & study.runs.diverged.isna()].sort_values("trial", kind="stable")
    for keys, trials in finished.groupby([*WITHIN, "seed"], sort=False, dropna=False):
        about = dict(zip([*WITHIN, "seed"], keys))
        identity = json.dumps([study.metrics[about["dataset"]].name, *trials.run])
        yield about | {"members": hashlib.sha256(identity.encode()).hexdigest()[:12]}, trials


def with_blends(study: Study, folder: Path, own: Sequence[metrics.Metric] = ()) -> Study:
    """With a blend for each tuned model and split: the stored one if it is up to date, or else one from the runs.

    `own` are the user's metrics. A study that one of them judges can be blended anew only with it.
    """
    if not study.is_tuned or study.choose_on != "val":
        return replace(study, blends=pd.DataFrame())
    stored = {row["members"]: row for row in study.blends.to_dict("records")}
    known = metrics.METRICS | {metric.name: metric for metric in own}
    rows, lacking = [], 0
    for about, trials in _groups(study):
        metric = known.get(study.metrics[about["dataset"]].name)
        if about["members"] in stored:
            rows.append(stored[about["members"]])
        elif metric and all((folder / run / PREDICTIONS_FILE).exists() for run in trials.run):
            found = _blend(trials, folder, metric, own)
            rows += [about | found] if found else []
            lacking += not found
        else:
            lacking += 1
    scores = [key for key in KEYS if key.startswith(("val_", "test_"))]
    columns = dict.fromkeys([*WITHIN, "seed", "members", "weights", *scores, *(key for row in rows for key in row)])
    blends = pd.DataFrame(rows, columns=list(columns))
    blends = blends.astype({key: float for key in blends if key.startswith(("val_", "test_"))})
    why = "They need the runs' predictions on the same rows, and `sweep` where the metric is your own"
    caveats = [f"{lacking} blend(s) could not be made. {why}"] if lacking else []
    return replace(study, blends=blends, caveats=[*study.caveats, *caveats])
