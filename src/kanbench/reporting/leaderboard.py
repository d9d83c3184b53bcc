"""Standings over many data sets. A method is a model as it comes, or by default, tuned or blended."""

import numpy as np
import pandas as pd

from kanbench.reporting.study import SPLIT, WITHIN, Study, choose

REGIMES = ("default", "tuned", "blended")
FEWEST_TO_RANK = 3  # data sets for a leaderboard, and models for a critical difference
RESAMPLES = 200
ANCHOR = 1000
PRIOR_TIES = 0.1  # data sets' worth between each pair, which keeps the rating of a method that never wins finite


def method_name(model: str, regime: str) -> str:
    return f"{model} ({regime})" if regime else model


def methods(study: Study) -> pd.DataFrame:
    """A row for each method and split, with its test score and error, and the CPU seconds of all the runs it needed."""
    runs = study.scored.assign(cpu_seconds=study.scored.cpu_seconds.fillna(study.scored.train_seconds))
    is_default = runs.trial == 0

    def summed(rows: pd.DataFrame, needed: pd.DataFrame) -> pd.DataFrame:
        cost = needed.groupby([*WITHIN, "seed"], dropna=False).cpu_seconds.sum().groupby(WITHIN).mean()
        return rows.groupby(WITHIN, sort=False)[["test_score", "test_error"]].mean().join(cost).reset_index()

    chosen = summed(study.chosen, runs)
    tuned_models = runs.model[runs.trial.notna()].unique()
    parts = [
        summed(runs[is_default], runs[is_default]).assign(regime="default"),
        chosen.assign(regime=np.where(chosen.model.isin(tuned_models), "tuned", "")),
    ]
    if not study.blends.empty:
        parts.append(summed(study.with_errors(study.blends), runs).assign(regime="blended"))
    # On a data set with no trials, a model that is tuned elsewhere has only its default.
    untried = chosen.merge(runs.loc[runs.trial.isna() & runs.model.isin(tuned_models), WITHIN].drop_duplicates())
    parts += [untried.assign(regime=regime) for regime in ("default", "blended")[: len(parts) - 1]]
    table = pd.concat([part for part in parts if len(part)], ignore_index=True)
    return table.assign(method=list(map(method_name, table.model, table.regime)))


def error_table(rows: pd.DataFrame) -> pd.DataFrame:
    """A column for each method, and a row for each split that they all have."""
    return rows.pivot(index=["dataset", *SPLIT], columns="method", values="test_error").dropna().round(12)


def excess_error(errors: pd.DataFrame, among: pd.DataFrame) -> pd.DataFrame:
    """The share of each error that the best method `among` these, on the same data set, would remove."""
    least = among.min(axis=1)
    most = among.replace(np.inf, np.nan).max(axis=1)
    floor = (least - (most - least)).where(least < 0, 0)  # a user's metric may have no perfect score
    return (1 - errors.sub(floor, axis=0).rdiv(least - floor, axis=0)).fillna(0).clip(lower=-1)


def wins_of(errors: pd.DataFrame) -> np.ndarray:
    """`[data sets, methods, methods]`: the share of splits on which the one beats the other. A tie counts half."""
    shares = []
    for _, splits in errors.groupby("dataset", sort=False):
        one, other = splits.to_numpy()[:, :, None], splits.to_numpy()[:, None, :]
        shares.append(((one < other) + (one == other) / 2).mean(0))
    return np.array(shares)


def elo(wins: np.ndarray, anchor: int, prior_ties: float = PRIOR_TIES) -> np.ndarray:
    """A Bradley-Terry fit to `[methods, methods]` wins, as ratings in which 400 points are odds of ten to one."""
    from sklearn.linear_model import LogisticRegression

    winners, losers = np.nonzero(~np.eye(len(wins), dtype=bool))
    pairs = np.eye(len(wins))[winners] - np.eye(len(wins))[losers]
    weights = wins[winners, losers] + prior_ties / 2
    model = LogisticRegression(alpha=1e-4, fit_intercept=False, solver="newton-cholesky", tol=1e-8)
    model.fit(np.r_[pairs, -pairs], np.repeat([1, 0], len(pairs)), np.tile(weights, 2))
    strength = model.coef_[0]
    return ANCHOR + 400 / np.log(10) * (strength - strength[anchor])


def resampled_elo(wins: np.ndarray, draws: np.ndarray, anchor: int, prior_ties: float = PRIOR_TIES) -> np.ndarray:
    """`[draws, methods]`. As in TabArena, each keeps the mean rating: pinning the anchor would add its noise to all."""
    ratings = np.array([elo(wins[draw].sum(0), anchor, prior_ties) for draw in draws])
    return ratings - ratings.mean(1, keepdims=True) + elo(wins.sum(0), anchor, prior_ties).mean()


def headline_method(study: Study) -> str:
    is_tuned = study.runs.trial[study.runs.model == study.reference].notna().any()
    return method_name(str(study.reference), "tuned" if is_tuned else "")


def leaderboard(study: Study) -> pd.DataFrame:
    """A row for each method, the highest Elo first. Data sets count equally, and the intervals resample them."""
    rows = methods(study)
    errors = error_table(rows)
    if errors.empty or errors.shape[1] < 2:
        return pd.DataFrame()
    means = errors.groupby("dataset", sort=False).mean()
    wins = wins_of(errors)
    anchor = errors.columns.get_loc(headline_method(study))
    draws = np.random.default_rng(0).integers(len(wins), size=(RESAMPLES, len(wins)))
    low, high = np.quantile(resampled_elo(wins, draws, anchor), [0.025, 0.975], axis=0)
    costs = rows.pivot(index=["dataset", *SPLIT], columns="method", values="cpu_seconds").loc[errors.index]
    table = pd.DataFrame(
        {
            "elo": elo(wins.sum(0), anchor),
            "elo_low": low,
            "elo_high": high,
            "mean_rank": means.rank(axis=1).mean(),
            "win_rate": (wins.mean(0).sum(1) - 0.5) / (len(errors.columns) - 1),
            "excess_error": excess_error(means, means).mean(),
            "cpu_seconds": costs.groupby("dataset").mean().sum(),
            "datasets": len(means),
        },
        errors.columns,
    )
    about = rows.drop_duplicates("method").set_index("method")[["model", "regime"]]
    return about.join(table).sort_values("elo", ascending=False, kind="stable").reset_index()


def error_by_trials(study: Study) -> pd.DataFrame:
    """The mean excess error of the best of the first so many trials: a row for each number, a column for each model."""
    errors = error_table(methods(study))
    means = errors.groupby("dataset", sort=False).mean()
    trials = study.scored[study.scored.trial.notna()]
    found = {}
    for count in np.unique(np.geomspace(1, trials.trial.max() + 1, 16).round()).astype(int):
        chosen = choose(trials[trials.trial < count])
        so_far = chosen.pivot_table("test_error", ["dataset", *SPLIT], "model", sort=False).reindex(errors.index)
        so_far = so_far.groupby("dataset", sort=False).mean().dropna(how="all")
        found[count] = excess_error(so_far, means.loc[so_far.index]).mean()
    return pd.DataFrame(found).T
