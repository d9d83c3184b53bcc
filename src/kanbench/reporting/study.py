"""A study's results, and the choice of one candidate for each model and split."""

import json
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from kanbench import UserError
from kanbench.reporting.manifest import COPIED, ERROR_FILE, find_result, has_runs
from kanbench.results import KEYS
from kanbench.scores import SCORES, Score, best, score_for, spreadsheet_text
from kanbench.upgrades import upgrade

SPLIT = ["split_seed", "fold"]
CANDIDATE = ["width", "variant", "trial"]
WITHIN = ["dataset", "model", *SPLIT]  # where a choice is made
_TEXT = ("dataset", "model", "variant", "diverged", "table_hash", "split_hash", "members")
_OPTIONAL = ("trial", "outputs", "diverged", "table_hash", "split_hash", "bag_members", "rows_test_rarest")
# Columns that would only repeat in every row, or hold no result.
_LEFT_IN_RUNS = ["papi_unavailable", "settled", "best_epochs"]


@dataclass
class Study:
    runs: pd.DataFrame
    title: str = "KAN or MLP?"
    choose_on: Literal["val", "test"] = "val"
    metric: str | None = None  # each task's default where it is None, or does not apply
    reference: str | None = None  # the model under study
    own_metrics: dict[str, dict[str, Any]] = field(default_factory=dict)
    accuracy_in_points: bool = False  # whether its differences are always tested as such, and never as ratios
    unrecorded: list[str] = field(default_factory=list)  # columns that its runs lack
    subgroups: dict[str, Any] = field(default_factory=dict)  # named lists of data sets
    notes: list[str] = field(default_factory=list)
    loads: list[str] = field(default_factory=list)
    blends: pd.DataFrame = field(default_factory=pd.DataFrame)
    printed: pd.DataFrame | None = None
    published: pd.DataFrame | None = None
    published_anchor: str | None = None
    published_counterparts: dict[str, str] = field(default_factory=dict)
    failures: list[dict[str, str]] = field(default_factory=list)
    missing: list[dict[str, str]] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)  # sentences that the verdict opens with

    def __post_init__(self) -> None:
        if self.metric not in (None, *SCORES, *self.own_metrics):
            raise UserError(f"there is no metric {self.metric!r}. There are: {', '.join(self.metric_names)}.")
        if self.reference is None or self.reference not in self.models:
            self.reference = "kan" if "kan" in self.models or not self.models else self.models[0]

    @property
    def datasets(self) -> list[str]:
        return list(self.runs.dataset.unique())

    @property
    def models(self) -> list[str]:
        return list(self.runs.model.unique())

    @property
    def other_models(self) -> list[str]:
        return [model for model in self.models if model not in (self.reference, "trivial")]

    @property
    def metric_names(self) -> list[str]:
        return [*SCORES, *self.own_metrics]

    @property
    def is_tuned(self) -> bool:
        return bool(self.runs.trial.notna().any())

    @cached_property
    def metrics(self) -> dict[str, Score]:
        """The one that judges each data set."""
        judges: dict[str, Score] = {}
        for dataset, runs in self.runs.groupby("dataset", sort=False):
            if self.metric in self.own_metrics and runs[f"test_{self.metric}"].notna().any():
                judges[dataset] = Score(self.metric, self.metric, self.own_metrics[self.metric]["higher_is_better"])
            else:
                judges[dataset] = score_for(self.metric, int(runs.outputs.iloc[0]))
        return judges

    @property
    def other_rows(self) -> pd.Series:
        """Each run's rows that are not test rows. A bag's validation rows are among its training rows."""
        return self.runs.rows_train + self.runs.rows_val.where(self.runs.bag_members.isna(), 0)

    @cached_property
    def rows(self) -> dict[str, tuple[float, float]]:
        """Each data set's mean numbers of test rows and of other rows."""
        means = self.runs.assign(others=self.other_rows).groupby("dataset")[["rows_test", "others"]].mean()
        return {dataset: (row.rows_test, row.others) for dataset, row in means.iterrows()}

    def with_errors(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Runs or blends with `test_score`, `test_error` and `selection_error`, which are infinite if it diverged."""
        parts = []
        for dataset, own in rows.groupby("dataset", sort=False):
            metric = self.metrics[dataset]
            selection = metric.error(own[f"{self.choose_on}_{metric.name}"])
            # Validation rows of one class leave AUROC undefined for every candidate alike.
            selection = selection.fillna(own[f"{self.choose_on}_log_loss"])
            score = own[f"test_{metric.name}"]
            own = own.assign(test_score=score, test_error=metric.error(score), selection_error=selection)
            own = own.astype(dict.fromkeys(["test_score", "test_error", "selection_error"], float))
            if "diverged" in own:
                own.loc[own.diverged.notna(), ["test_error", "selection_error"]] = np.inf
            parts.append(own)
        return pd.concat(parts) if parts else rows.assign(test_score=0.0, test_error=0.0, selection_error=0.0)

    @cached_property
    def scored(self) -> pd.DataFrame:
        return self.with_errors(self.runs)

    @cached_property
    def chosen(self) -> pd.DataFrame:
        """The runs of each model's best candidate, within each split."""
        return choose(self.scored)

    @cached_property
    def _errors(self) -> dict[str, pd.DataFrame]:
        means = self.chosen.groupby(WITHIN, sort=False).test_error.mean()
        means = means[np.isfinite(means)].rename("error").reset_index()
        own = {dataset: means[means.dataset == dataset] for dataset in self.datasets}
        return {dataset: rows.pivot_table("error", SPLIT, "model", sort=False) for dataset, rows in own.items()}

    def errors(self, dataset: str) -> pd.DataFrame:
        """The chosen runs' test errors: a row for each split and a column for each model, averaged over seeds."""
        return self._errors[dataset]

    def ranked_errors(self, dataset: str) -> pd.DataFrame:
        """Splits differ in difficulty, so only the models that have them all are ranked.

        If none has, all are ranked on the splits that they share.
        """
        errors = self.errors(dataset)
        return next((part for part in (errors.dropna(axis=1), errors.dropna()) if not part.empty), errors)

    def test_scores(self, dataset: str) -> pd.DataFrame:
        errors = self.ranked_errors(dataset)
        return 1 - errors if self.metrics[dataset].higher_is_better else errors


def choose(scored: pd.DataFrame) -> pd.DataFrame:
    """The runs with the least selection error, averaged over seeds. Ties go to the smaller model, then the earlier."""
    candidates = scored.groupby(WITHIN + CANDIDATE, dropna=False, sort=False)
    means = candidates[["selection_error", "parameters"]].mean().reset_index()
    means = means.sort_values(["parameters", "trial"], kind="stable")
    winners = [errors.index[best(errors)] for _, errors in means.groupby(WITHIN).selection_error]
    return scored.merge(means.loc[winners, WITHIN + CANDIDATE])


def _gather(folder: Path) -> tuple[pd.DataFrame, dict[str, list]]:
    """The results of the planned points. Also those that failed or are not yet run, and warnings on the data."""
    rows, failures, missing, caveats = [], [], [], dict[str, None]()
    for point in json.loads((folder / "points.json").read_bytes()):
        place = folder / point["folder"]
        if found := find_result(place):
            run, result = found
            if result.get("diverged") and point.get("trial") is None:  # only a trial is expected to, now and then
                failures.append(point | {"error": result["diverged"]})
                continue
            names = {key: point[key] for key in ("dataset", "model", "variant", "trial") if key in point}
            warnings = [note for note in result.pop("notes", ()) if note.startswith("Warning: ")]
            caveats |= dict.fromkeys(
                f"On {point['dataset']}, {note.removeprefix('Warning: ')[:-1]}" for note in warnings
            )
            rows.append(result | names | {"run": run.relative_to(folder).as_posix()})
        elif (place / ERROR_FILE).exists():
            failures.append(point | {"error": (place / ERROR_FILE).read_text("utf-8").split("\n\n")[0].strip()})
        else:
            missing.append(point)
    runs = pd.DataFrame(rows, columns=None if rows else [*KEYS, "variant", "run"])
    return runs.drop(columns=_LEFT_IN_RUNS, errors="ignore"), {
        "failures": failures,
        "missing": missing,
        "caveats": list(caveats),
    }


def _completed(runs: pd.DataFrame, own_metrics: dict[str, Any]) -> pd.DataFrame:
    """With every column that a report uses."""
    own = [f"{part}_{name}" for part in ("val", "test") for name in own_metrics]
    absent = [key for key in (*KEYS, *_OPTIONAL, *own) if key not in runs]
    runs = runs.reindex(columns=[*runs.columns, *absent])
    numbers = {key: pd.to_numeric(runs[key]) for key in (*KEYS, "trial", *own) if key not in _TEXT}
    runs = runs.assign(**numbers, variant=runs.variant.fillna(""))
    is_binary = (runs.test_fpr.notna() | runs.test_fnr.notna()).groupby(runs.dataset).transform("any")
    at_least = np.select([runs.test_rmse.notna(), is_binary.astype(bool)], [1, 2], 3)
    return runs.assign(outputs=runs.outputs.fillna(pd.Series(at_least, runs.index)))


def load_study(folder: Path | str) -> Study:
    """From the runs in a sweep's folder or, where those are absent, from its results.csv."""
    folder = Path(folder)
    table = folder / "results.csv"
    if not ((folder / "points.json").exists() or table.exists()):
        raise UserError(f"{folder} is not a study's folder: it has no results.csv.")
    try:
        about = json.loads((folder / "study.json").read_bytes()) if (folder / "study.json").exists() else {}
        if has_runs(folder) or not table.exists():
            runs, state = _gather(folder)
            about |= state
        else:
            runs = read_csv(table)
        upgrade("study", {}, runs.format_version.max(), folder)  # which refuses newer runs
        upgrade("study", about, about.get("format_version", runs.format_version.max()), folder)
        about = {key: value for key, value in about.items() if key not in ("format_version", "job", "default_metric")}
        about["unrecorded"] = [key for key in KEYS if key not in runs]
        if (folder / "blends.csv").exists():
            about["blends"] = read_csv(folder / "blends.csv")
        for name in COPIED:
            if (folder / f"{name}.csv").exists():
                about[name] = pd.read_csv(folder / f"{name}.csv")
        return Study(_completed(runs, about.get("own_metrics", {})), **about)
    except (ValueError, KeyError, AttributeError, TypeError) as error:
        raise UserError(f"cannot read the study in {folder}: {error}") from error


def read_csv(path: Path) -> pd.DataFrame:
    frame = pd.read_csv(path, dtype=dict.fromkeys(_TEXT, str), keep_default_na=False, na_values=[""])
    return frame.replace({key: r"^'(?=\s*[=+\-@])" for key in _TEXT if key in frame}, "", regex=True)


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    frame.map(spreadsheet_text).convert_dtypes().to_csv(path, index=False)
