"""Places a study's methods among a benchmark's published results, which are for its first split."""

import numpy as np
import pandas as pd
from scipy.optimize import brentq

from kanbench.reporting import leaderboard
from kanbench.reporting.study import Study

PRIOR_TIES = 0.001  # with so many methods, the leaderboard's own prior would pull all the ratings together
RESAMPLES = 100
FEWEST_TO_RESAMPLE = 10  # data sets. With fewer, some method wins or loses every game in most resamples
METRIC_NAMES = {"roc_auc": "auroc"}  # where the file's differ from ours
NEAR = 0.05


def shared_errors(study: Study) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Ours, with any gaps, and theirs: a row for each data set that both judge alike, and a column for each method."""
    assert study.published is not None
    rows = leaderboard.methods(study).query("split_seed == 0 and fold == 0")
    ours = rows.pivot(index="dataset", columns="method", values="test_error")
    judged_by = study.published.dataset.map({name: metric.name for name, metric in study.metrics.items()})
    alike = study.published[study.published.metric.replace(METRIC_NAMES) == judged_by]
    theirs = alike.pivot(index="dataset", columns="method", values="metric_error")
    shared = ours.index.intersection(theirs.index)
    return ours.loc[shared], theirs.loc[shared].dropna(axis=1)


def _rating(share_won: float, others: np.ndarray) -> float:
    """The Elo at which a method is expected to win this share of its games against others, whose ratings stand."""

    def surplus(elo: float) -> float:
        return float(np.mean(1 / (1 + 10 ** ((others - elo) / 400)))) - np.clip(share_won, 0.001, 0.999)

    return brentq(surplus, others.min() - 2000, others.max() + 2000)


def standing(study: Study) -> pd.DataFrame:
    """A row for each method, the best first. Ours play the published ones alone, so that none lifts another."""
    ours, theirs = shared_errors(study)
    if len(ours) < leaderboard.FEWEST_TO_RANK or study.published_anchor not in theirs:
        return pd.DataFrame()
    anchor = theirs.columns.get_loc(study.published_anchor)
    wins = leaderboard.wins_of(theirs)
    # All the data sets, and then resamples of them.
    draws = [np.arange(len(theirs)), *np.random.default_rng(0).integers(len(theirs), size=(RESAMPLES, len(theirs)))]
    ratings = leaderboard.resampled_elo(wins, np.array(draws), anchor, PRIOR_TIES)
    published = ratings[0]
    rows = [{"method": method, "ours": False, "elo": elo} for method, elo in zip(theirs, published)]
    for method, errors in ours.dropna(axis=1).items():
        won = (theirs.gt(errors, axis=0) + theirs.eq(errors, axis=0) / 2).mean(axis=1).to_numpy()
        elo, *resampled = (_rating(won[draw].mean(), others) for draw, others in zip(draws, ratings))
        low, high = np.quantile(resampled, [0.025, 0.975]) if len(theirs) >= FEWEST_TO_RESAMPLE else (np.nan, np.nan)
        rows.append({"method": method, "ours": True, "elo": elo, "elo_low": low, "elo_high": high})
    table = pd.DataFrame(rows).sort_values("elo", ascending=False, kind="stable", ignore_index=True)
    return table.assign(place=[1 + (published > elo).sum() for elo in table.elo], datasets=len(theirs))


def counterparts(study: Study) -> pd.DataFrame:
    """How far our runs of a method lie from its published ones: a check of the tables, the splits and the protocol."""
    ours, theirs = shared_errors(study)
    rows = []
    for own, other in study.published_counterparts.items():
        own = own if own in ours else own.removesuffix(" (default)")  # a model with no trials has no such ending
        if own in ours and other in theirs:
            ratios = (ours[own] / theirs[other]).replace([0, np.inf], np.nan).dropna()
            if ratios.empty:
                continue
            gaps = np.log(ratios).abs()
            rows.append(
                {
                    "Ours": own,
                    "Published": other,
                    "Median ratio of errors": f"{ratios.median():.3f}",
                    "Median gap": f"{np.expm1(gaps.median()):.1%}",
                    f"Within {NEAR:.0%}": f"{(gaps <= np.log1p(NEAR)).sum()} of {len(gaps)}",
                    "Farthest": f"{gaps.idxmax()} ({ratios[gaps.idxmax()]:.2f})",
                }
            )
    return pd.DataFrame(rows)


def readable(table: pd.DataFrame) -> pd.DataFrame:
    columns = {
        "Place": table.place.astype(str),
        "Method": table.method,
        "Source": np.where(table.ours, "this study", "published"),
        "Elo": table.elo.map("{:,.0f}".format),
        "95% interval": [
            f"{row.elo_low:,.0f} to {row.elo_high:,.0f}" if row.elo_low < np.inf else "" for row in table.itertuples()
        ],
    }
    return pd.DataFrame(columns)
