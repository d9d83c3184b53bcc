"""Tests that allow for splits that share training rows."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from kanbench.reporting.study import Study

ALPHA = 0.05
FEWEST_FOR_WILCOXON = 6  # with fewer pairs, p cannot fall below 0.05


class Estimate(NamedTuple):
    mean: float
    low: float
    high: float
    p: float


def corrected_t(values: np.ndarray, test_to_train: float) -> Estimate:
    """Nadeau and Bengio's corrected resampled t-test of a zero mean, with its 95% interval."""
    count, mean = len(values), float(np.mean(values))
    if count < 2:
        return Estimate(mean, np.nan, np.nan, np.nan)
    error = np.sqrt((1 / count + test_to_train) * np.var(values, ddof=1))
    if error < 1e-12 * abs(mean) or error == 0:
        return Estimate(mean, mean, mean, float(mean == 0))
    half_width = special.stdtrit(count - 1, 1 - ALPHA / 2) * error
    return Estimate(mean, mean - half_width, mean + half_width, 2 * special.stdtr(count - 1, -abs(mean) / error))


def holm(p: np.ndarray) -> np.ndarray:
    """Holm's adjusted p-values. NaNs stay, and do not count as tests."""
    order = np.argsort(p)[: np.isfinite(p).sum()]
    adjusted = np.full(len(p), np.nan)
    adjusted[order] = np.maximum.accumulate(p[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return adjusted


def estimate(study: Study, dataset: str, values: pd.Series) -> Estimate:
    """For one value a split. A width chosen on test rows would void the test, so that gets none."""
    runs = study.runs[study.runs.dataset == dataset]
    if study.choose_on == "test":
        return Estimate(values.mean(), np.nan, np.nan, np.nan)
    return corrected_t(values.to_numpy(), runs.rows_test.sum() / (runs.rows_train + runs.rows_val).sum())


def differences(study: Study, first: str = "kan", second: str = "mlp") -> pd.DataFrame:
    """A row for each data set with both models: the paired difference in test score, where positive favours `first`."""
    rows = {}
    for dataset in study.datasets:
        scores = study.test_scores(dataset)
        if first in scores and second in scores and len(paired := (scores[first] - scores[second]).dropna()):
            rows[dataset] = (*estimate(study, dataset, paired), len(paired))
    table = pd.DataFrame.from_dict(rows, "index", columns=[*Estimate._fields, "splits"]).astype(float)
    table["p_holm"] = holm(table.p.to_numpy())
    table["winner"] = np.where(table.p_holm < ALPHA, np.where(table["mean"] > 0, first, second), "")
    return table


def mean_merits(study: Study) -> pd.DataFrame:
    """A row for each data set, and a column for each model."""
    return pd.DataFrame({dataset: study.test_scores(dataset).mean() for dataset in study.datasets}).T


def mean_ranks(study: Study) -> pd.Series:
    """Over the data sets that every model has finished. 1 is best."""
    return mean_merits(study).dropna().round(12).rank(axis=1, ascending=False).mean().sort_values()


def wilcoxon(study: Study, first: str = "kan", second: str = "mlp") -> float | None:
    """The signed-rank p-value across data sets. An RMSE enters as a share of the second model's."""
    gaps, scores = differences(study, first, second)["mean"], mean_merits(study)
    if study.choose_on == "test" or len(gaps) < FEWEST_FOR_WILCOXON:
        return None
    from scipy import stats

    scaled = [gap / -scores[second][name] if study.metric(name) == "rmse" else gap for name, gap in gaps.items()]
    return float(stats.wilcoxon(scaled).pvalue) if any(scaled) else 1.0


def ranking(study: Study, dataset: str) -> pd.DataFrame:
    """Models from best to worst, with intervals of their score and Holm's p for their gap to the best."""
    scores, sign = study.test_scores(dataset), -1 if study.metric(dataset) == "rmse" else 1
    models = scores.mean().sort_values(ascending=False, kind="stable").index
    table = pd.DataFrame([estimate(study, dataset, sign * scores[model].dropna()) for model in models], models)
    gaps = [estimate(study, dataset, (scores[models[0]] - scores[model]).dropna()).p for model in models[1:]]
    table[["low", "high"]] = table[["low", "high"]].clip(0, 1 if sign == 1 else None)
    return table.assign(p=[np.nan, *holm(np.array(gaps))])
