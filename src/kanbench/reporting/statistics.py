"""Tests that allow for splits that share training rows."""

from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from kanbench.reporting.study import Study
from kanbench.scores import SCORES

ALPHA = 0.05
MARGIN = 0.01  # the smallest relative difference in error that matters
EQUAL, UNDECIDED = f"equal within {MARGIN:.0%}", "too few data to say"
SIMPLEST_FIRST = ["trivial", "linear", "boosting", "mlp", "kan"]  # which settles a tie
OTHER_SCALE = 2  # splits differ in scale where a model's error on one is this many times that on another


class Estimate(NamedTuple):
    mean: float
    low: float
    high: float
    p: float


class Comparison(NamedTuple):
    """Of a first model with a second, on one data set."""

    mean: float  # the second's error less the first's, so that positive favours the first
    low: float
    high: float
    ratio: float  # the first's error over the second's
    ratio_low: float
    ratio_high: float
    by_ratio: bool  # which of the two was tested
    lead: float  # the sign of what was tested: 1 favours the first
    p: float
    splits: int


def corrected_t(values: np.ndarray, test_to_train: float, resolution: float = 0.0, tries: int = 1) -> Estimate:
    """Nadeau and Bengio's corrected resampled t-test of a zero mean, with its 95% interval.

    Values that are all equal show no spread, which does not make their mean certain. Their spread is then taken to be
    the `resolution` with which they were measured. Without one, p is that of the sign test.

    If it is the best of several `tries`, p and the interval get Bonferroni's correction.
    """
    count = len(values)
    mean = float(np.mean(values)) if count else np.nan
    if count < 2:
        return Estimate(mean, np.nan, np.nan, np.nan)
    spread = np.std(values, ddof=1)
    if spread <= 1e-9 * abs(mean):
        spread = resolution
    if not spread:
        return Estimate(mean, np.nan, np.nan, min(1, tries * 0.5 ** (count - 1)) if mean else 1.0)
    error = spread * np.sqrt(1 / count + test_to_train)
    half_width = special.stdtrit(count - 1, 1 - ALPHA / tries / 2) * error
    p = 2 * special.stdtr(count - 1, -abs(mean) / error)
    return Estimate(mean, mean - half_width, mean + half_width, min(1, tries * p))


def holm(p: np.ndarray) -> np.ndarray:
    """Holm's adjusted p-values. NaNs stay, and do not count as tests."""
    order = np.argsort(p)[: np.isfinite(p).sum()]
    adjusted = np.full(len(p), np.nan)
    adjusted[order] = np.maximum.accumulate(p[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return adjusted


def estimate(study: Study, dataset: str, values: np.ndarray, unit: float = 1.0, tries: int = 1) -> Estimate:
    """For one value a split, which one test row can move by about `unit` over the number of rows."""
    if study.choose_on == "test":  # which would void the test
        return Estimate(float(np.mean(values)), np.nan, np.nan, np.nan)
    test_rows, other_rows = study.rows[dataset]
    return corrected_t(values, test_rows / other_rows, unit / test_rows, tries)


def _unit(study: Study, dataset: str, errors: np.ndarray) -> float:
    return 1.0 if study.metrics[dataset].in_per_cent else float(np.abs(errors).mean())


def _is_clearer(one: Estimate, other: Estimate) -> bool:
    """Whether its mean is more widths of its interval away from zero."""
    return abs(one.mean) * (other.high - other.low) > abs(other.mean) * (one.high - one.low)


def compare(study: Study, dataset: str, first: str, second: str) -> Comparison | None:
    """None if the two have no split in common."""
    errors = study.errors(dataset).reindex(columns=[first, second]).to_numpy(float)
    errors = errors[~np.isnan(errors).any(1)]
    if not len(errors):
        return None
    ours, theirs = errors.T
    # Where splits differ in scale, the largest sets the spread of the differences, and can hide a steady loss. Errors
    # near zero do the same to the ratios. So both are tried, and the clearer one pays for that.
    scales_differ = errors.min() > 0 and (errors.max(0) > OTHER_SCALE * errors.min(0)).any()
    in_points = study.accuracy_in_points and study.metrics[dataset].name == "accuracy"
    tries = 2 if scales_differ and not in_points else 1
    tested = difference = estimate(study, dataset, theirs - ours, _unit(study, dataset, errors), tries)
    log_ratio = estimate(study, dataset, np.log(theirs / ours), tries=tries) if tries == 2 else difference
    if by_ratio := tries == 2 and _is_clearer(log_ratio, difference):
        tested = log_ratio
        ratios = np.exp([-tested.mean, -tested.high, -tested.low])
    else:
        scale = theirs.mean() if theirs.mean() > 0 and ours.mean() >= 0 else np.nan
        ratios = (1 - np.array([tested.mean, tested.high, tested.low]) / scale).clip(min=0)
    lead = np.sign(round(tested.mean, 12))
    return Comparison(*difference[:3], *ratios, bool(by_ratio), lead, tested.p, len(errors))  # type: ignore[call-arg]


def differences(study: Study, first: str | None = None, second: str = "mlp") -> pd.DataFrame:
    """A `Comparison` for each data set with both models, and the winner after Holm's correction over those."""
    first = first or str(study.reference)
    found = {dataset: compare(study, dataset, first, second) for dataset in study.datasets}
    rows = {dataset: comparison for dataset, comparison in found.items() if comparison}
    table = pd.DataFrame.from_dict(rows, "index", columns=list(Comparison._fields)).astype(float)
    table["p_holm"] = holm(table.p.to_numpy())
    table["winner"] = np.where(table.p_holm < ALPHA, np.where(table.lead > 0, first, second), "")
    table["finding"] = list(map(finding, table.ratio_low, table.ratio_high, table.winner))
    return table


def mean_errors(study: Study) -> pd.DataFrame:
    """A row for each data set, and a column for each model, over the splits that all its models have."""
    return pd.DataFrame({dataset: study.errors(dataset).dropna().mean() for dataset in study.datasets}).T


def mean_merits(study: Study) -> pd.DataFrame:
    """Mean test scores, laid out as `mean_errors`, and negated where lower is better."""
    higher = pd.Series({dataset: metric.higher_is_better for dataset, metric in study.metrics.items()})
    return mean_errors(study).rsub(higher.astype(float), axis=0)


def ranks(study: Study) -> pd.DataFrame:
    """On the data sets that every model has finished. 1 is best."""
    return mean_errors(study).dropna().round(12).rank(axis=1)


def mean_ranks(study: Study) -> pd.Series:
    return ranks(study).mean().sort_values(kind="stable")


def finding(low: float, high: float, winner: str) -> str:
    """What a test comes to, given the interval of its ratio of errors, and the model that it found better, if any."""
    if low >= 1 - MARGIN and high <= 1 + MARGIN:
        return EQUAL
    return f"{winner} is better" if winner else UNDECIDED


def friedman(ranks: pd.DataFrame) -> tuple[float, float]:
    """Friedman's p-value that the models rank alike, and Nemenyi's critical difference between two mean ranks."""
    from scipy import stats

    datasets, models = ranks.shape
    all_tied = (ranks.nunique(axis=1) == 1).all()
    p = 1.0 if all_tied else stats.friedmanchisquare(*ranks.to_numpy().T).pvalue
    return p, stats.studentized_range.ppf(1 - ALPHA, models, np.inf) * np.sqrt(models * (models + 1) / (12 * datasets))


def clopper_pearson(share: pd.Series, count: float) -> tuple[pd.Series, pd.Series]:
    """The exact 95% interval of a share of so many trials."""
    hits, misses = share * count, (1 - share) * count
    low, high = special.betaincinv(hits, misses + 1, ALPHA / 2), special.betaincinv(hits + 1, misses, 1 - ALPHA / 2)
    return low.where(hits > 0, 0), high.where(misses > 0, 1)


def _tested_rows(study: Study, dataset: str) -> float:
    """Those that a score rests on. Other than for accuracy, that is the rows of the rarest class."""
    splits = study.runs[study.runs.dataset == dataset].drop_duplicates("fold")
    rarest = splits.rows_test_rarest.astype(float).fillna(splits.rows_test / splits.outputs)
    return float((splits.rows_test if study.metrics[dataset].name == "accuracy" else rarest).sum())


def ranking(study: Study, dataset: str) -> pd.DataFrame:
    """Models from best to worst, with their place, intervals of their score, and the p-value of their gap to the best.

    Models whose scores print alike share a place, and the simplest leads.
    The best was picked by looking at all of them, so Holm's correction runs over every pair.
    """
    errors, scores = study.ranked_errors(dataset), study.test_scores(dataset)
    metric = study.metrics[dataset]
    printed = errors.mean().groupby(scores.mean().map(metric.format)).transform("min")
    places = printed.rank(method="min").astype(int)
    simplicity = {model: SIMPLEST_FIRST.index(model) if model in SIMPLEST_FIRST else np.inf for model in errors}
    models = sorted(errors, key=lambda model: (places[model], simplicity[model]))
    rows = [estimate(study, dataset, scores[model].dropna().to_numpy(), unit=0) for model in models]
    table = pd.DataFrame(rows, models, list(Estimate._fields))
    if metric.in_per_cent and study.choose_on == "val":  # a few rows may all be right by luck, in every fold alike
        low, high = clopper_pearson(table["mean"], _tested_rows(study, dataset))
        table["low"], table["high"] = np.fmin(table.low, low), np.fmax(table.high, high)
    if metric.name in SCORES:
        lowest = None if metric.name == "r2" else 0
        highest = 1 if metric.in_per_cent or lowest is None else None
        table[["low", "high"]] = table[["low", "high"]].clip(lowest, highest)
    pairs = [compare(study, dataset, *pair) for pair in combinations(models, 2)]
    adjusted = holm(np.array([pair.p if pair else np.nan for pair in pairs]))
    return table.assign(p=[np.nan, *adjusted][: len(models)], place=places)
