"""Joins studies, so that a method can be added to one without running it again."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from kanbench import UserError
from kanbench.reporting.blending import with_blends
from kanbench.reporting.study import SPLIT, Study, load_study

_PLACE = ["dataset", *SPLIT]


def _splits(study: Study) -> pd.DataFrame:
    runs = study.runs.assign(rows=study.other_rows + study.runs.rows_test)
    return runs.groupby(_PLACE, sort=False)[["table_hash", "split_hash", "rows", "rows_test"]].first()


def _shared(studies: Mapping[str, Study]) -> pd.MultiIndex:
    """The splits that every study has, with no sign that the table or the test rows differ."""
    agreement = pd.concat(map(_splits, studies.values())).groupby(_PLACE, sort=False)
    is_shared = (agreement.size() == len(studies)) & (agreement.nunique() <= 1).all(axis=1)
    return is_shared.index[is_shared]


def _within(rows: pd.DataFrame, shared: pd.MultiIndex, names: dict[str, str]) -> pd.DataFrame:
    if rows.empty:
        return rows
    kept = rows[pd.MultiIndex.from_frame(rows[_PLACE]).isin(shared)]
    return kept.assign(model=kept.model.map(names))


def join(studies: Mapping[str, Study]) -> Study:
    """Studies by name, on the splits that they share. The first gives the metric and the reference."""
    first, *others = studies.values()
    if not others:
        return first
    if any(study.runs.empty for study in studies.values()) or (shared := _shared(studies)).empty:
        raise UserError("these studies share no table with the same split, so they cannot be joined.")
    if any(study.choose_on != first.choose_on for study in others):
        raise UserError("one of these studies chose on the test rows and another did not, so they cannot be joined.")

    runs, blends, caveats = [], [], []
    taken: set[str] = set()
    for name, study in studies.items():
        names = {model: f"{model} ({name})" if model in taken else model for model in study.models}
        taken |= set(study.models)
        runs.append(_within(study.runs, shared, names))
        blends.append(_within(study.blends, shared, names))
        caveats += study.caveats
        if len(left_out := _splits(study).index.difference(shared)):
            datasets = ", ".join(left_out.unique("dataset"))
            caveats.append(
                f"Left out of {name}, as the other studies lack them: {len(left_out)} split(s) of {datasets}"
            )
        if study.runs.split_hash.isna().any():
            caveats.append(f"{name} has no hashes of its splits, so they were matched by their names and sizes")
    budgets = {int(study.runs.trial.fillna(0).max()) + 1 for study in studies.values()}
    if len(budgets) > 1:
        caveats.append(f"The studies' numbers of trials differ: {' and '.join(map(str, sorted(budgets)))}")
    return replace(
        first,
        runs=pd.concat(runs, ignore_index=True),
        blends=pd.concat(blends, ignore_index=True),
        title=f"{first.title}, with {' and '.join(list(studies)[1:])}",
        own_metrics={name: spec for study in studies.values() for name, spec in study.own_metrics.items()},
        loads=list(dict.fromkeys(load for study in studies.values() for load in study.loads)),
        failures=[point for study in studies.values() for point in study.failures],
        missing=[point for study in studies.values() for point in study.missing],
        caveats=caveats,
    )


def open_studies(folders: Sequence[Path], metric: str | None = None, reference: str | None = None) -> Study:
    """One study or several joined, with their blends, judged by this metric and about this model if those are given."""
    studies: dict[str, Study] = {}
    for folder in folders:
        study = load_study(folder)
        if not studies:
            metric = metric or study.metric
        study = replace(study, metric=metric)
        for judge in study.metrics.values():
            if f"test_{judge.name}" in study.unrecorded:
                raise UserError(f"{folder} did not record {judge.label}. Choose another with --metric.")
        name = folder.resolve().name
        studies[str(folder) if name in studies else name] = with_blends(study, folder)
    study = join(studies)
    if reference and reference not in study.models:
        raise UserError(
            f"there is no model {reference!r} to take as the reference. There are: {', '.join(study.models)}."
        )
    return replace(study, reference=reference or study.reference)
