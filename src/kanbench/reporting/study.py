"""A study's results, and the choice of one width for each model and split."""

import json
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from kanbench import UserError
from kanbench.reporting.manifest import ERROR_FILE, find_result, has_runs
from kanbench.reporting.results import KEYS, check_version, spreadsheet_text

SPLIT = ["split_seed", "fold"]
CANDIDATE = ["width", "variant"]
_TEXT = ("dataset", "model", "variant")
# Columns that would only repeat in every row, or hold no result.
_LEFT_IN_RUNS = ["papi_unavailable"]


@dataclass
class Study:
    runs: pd.DataFrame
    title: str = "KAN or MLP?"
    choose_on: Literal["val", "test"] = "val"
    notes: list[str] = field(default_factory=list)
    loads: list[str] = field(default_factory=list)
    printed: pd.DataFrame | None = None
    failures: list[dict[str, str]] = field(default_factory=list)
    missing: list[dict[str, str]] = field(default_factory=list)

    @property
    def datasets(self) -> list[str]:
        return list(self.runs.dataset.unique())

    @property
    def models(self) -> list[str]:
        return list(self.runs.model.unique())

    def metric(self, dataset: str) -> str:
        return "rmse" if self.runs.test_rmse[self.runs.dataset == dataset].notna().any() else "accuracy"

    @cached_property
    def chosen(self) -> pd.DataFrame:
        """The runs at the best width of each model, within each split. Ties go to the smaller model.

        `test_score` is the test score with higher as better: accuracy, or minus the RMSE.
        """
        runs = self.runs.assign(test_score=self.runs.test_accuracy.fillna(-self.runs.test_rmse))
        runs["selection_score"] = runs[f"{self.choose_on}_accuracy"].fillna(-runs[f"{self.choose_on}_rmse"])
        within = ["dataset", "model", *SPLIT]
        candidates = runs.groupby(within + CANDIDATE, dropna=False)
        means = candidates[["selection_score", "parameters"]].mean().round(12).reset_index()
        best = means.sort_values(["selection_score", "parameters"], ascending=[False, True]).drop_duplicates(within)
        return runs.merge(best[within + CANDIDATE]).drop(columns="selection_score")

    def test_scores(self, dataset: str) -> pd.DataFrame:
        """A row for each split and a column for each model, averaged over seeds."""
        chosen = self.chosen[self.chosen.dataset == dataset]
        return chosen.pivot_table("test_score", SPLIT, "model", sort=False)


def _gather(folder: Path, study: Study) -> pd.DataFrame:
    rows: list[dict[str, Any]] = []
    for point in json.loads((folder / "points.json").read_bytes()):
        place = folder / point["folder"]
        if found := find_result(place):
            names = {key: point[key] for key in _TEXT}
            rows.append(found[1] | names | {"run": found[0].relative_to(folder).as_posix()})
        elif (place / ERROR_FILE).exists():
            study.failures.append(point | {"error": (place / ERROR_FILE).read_text("utf-8").split("\n\n")[0].strip()})
        else:
            study.missing.append(point)
    runs = pd.DataFrame(rows, columns=None if rows else [*KEYS, "variant", "run"])
    return runs.drop(columns=_LEFT_IN_RUNS, errors="ignore")


def load_study(folder: Path | str) -> Study:
    """From the runs in a sweep's folder or, where those are absent, from its results.csv."""
    folder = Path(folder)
    planned, table = (folder / "points.json").exists(), folder / "results.csv"
    if not (planned or table.exists()):
        raise UserError(f"{folder} is not a study's folder: it has no results.csv.")
    try:
        about = json.loads((folder / "study.json").read_bytes()) if (folder / "study.json").exists() else {}
        check_version(about.pop("format_version", 0), str(folder))
        about.pop("job", None)
        study = Study(pd.DataFrame(), **about)
        if planned and (has_runs(folder) or not table.exists()):
            runs = _gather(folder, study)
        else:
            runs = pd.read_csv(table, dtype=dict.fromkeys(_TEXT, str), keep_default_na=False, na_values=[""])
            runs = runs.replace(dict.fromkeys(_TEXT, r"^'(?=\s*[=+\-@])"), "", regex=True)
        check_version(runs.format_version.max(), str(folder))
        numeric = [key for key in KEYS if key not in _TEXT]
        study.runs = runs.assign(**{key: pd.to_numeric(runs[key]) for key in numeric}, variant=runs.variant.fillna(""))
    except (ValueError, KeyError, AttributeError, TypeError) as error:
        raise UserError(f"cannot read the study in {folder}: {error}") from error
    if (folder / "printed.csv").exists():
        study.printed = pd.read_csv(folder / "printed.csv")
    return study


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    frame.map(spreadsheet_text).convert_dtypes().to_csv(path, index=False)
