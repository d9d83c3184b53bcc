"""The findings in plain sentences, about the study's reference model."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from kanbench.reporting import pooling, statistics
from kanbench.reporting.study import Study
from kanbench.scores import Score

_NAMES = {"kan": "the KAN", "mlp": "the MLP", "boosting": "gradient boosting", "linear": "the linear model"}
_NAMES |= {"trivial": "the constant baseline", "lightgbm": "LightGBM", "catboost": "CatBoost"}
_NAMES |= {"mlp_embeddings": "the MLP with embeddings", "spline_mlp": "the MLP with a spline layer"}
MOST_NAMED = 12  # data sets; in a larger study they are counted
MOST_PAIRS_NAMED = 36  # of a data set and another model


def model_name(model: str | None) -> str:
    return _NAMES.get(str(model), str(model))


def listed(items: Iterable[str]) -> str:
    *others, last = items
    return f"{', '.join(others)} and {last}" if others else last


def sentence(text: str) -> str:
    return (text[0].upper() + text[1:] if text.startswith(tuple(_NAMES.values())) else text) + "."


def _gap(metric: Score, value: float) -> str:
    if metric.name == "accuracy":
        return f"{metric.format(abs(value))} points"
    return f"{metric.format(abs(value))} {'points of' if metric.in_per_cent else 'in'} {metric.label}"


def _margins(study: Study, table: pd.DataFrame) -> str:
    def margin(dataset: str, row: pd.Series) -> str:
        metric = study.metrics[dataset]
        if not row.by_ratio:
            return f"by {_gap(metric, row['mean'])}"
        error = f"error in {metric.label}" if metric.higher_is_better else metric.label
        return f"with {min(row.ratio, 1 / row.ratio):.2g} times the {error}"

    return listed(f"{dataset} ({margin(dataset, row)})" for dataset, row in table.iterrows())


def _by_dataset(study: Study, other: str, table: pd.DataFrame) -> list[str]:
    sentences = []
    for winner, loser, side in ((study.reference, other, 1), (other, study.reference, -1)):
        if len(wins := table[table.winner == winner]):
            sentences.append(f"{model_name(winner)} beats {model_name(loser)} on {_margins(study, wins)}")
        if len(leads := table[table.p.isna() & (table.lead == side)]):
            sentences.append(
                f"{model_name(winner)} scores better than {model_name(loser)}, untested, on {_margins(study, leads)}"
            )
    pair = f"{model_name(study.reference)} and {model_name(other)}"
    findings = table.finding[table.p.notna() & (table.winner == "")]
    if len(equal := findings.index[findings == statistics.EQUAL]):
        sentences.append(f"{pair} are {statistics.EQUAL} on {listed(equal)}")
    if len(undecided := findings.index[findings == statistics.UNDECIDED]):
        sentences.append(f"Between {pair}, there are {statistics.UNDECIDED} on {listed(undecided)}")
    return sentences


def _across_datasets(study: Study) -> list[str]:
    sentences = []
    for other, row in pooling.against_each(study).query("datasets > 1").iterrows():
        text = (
            f"{model_name(study.reference)} is ahead of {model_name(other)} on {row.wins} of {row.datasets} data sets"
        )
        text += f", with {row.ratio:.3f} times its error"
        if np.isfinite(row.p):
            corrected = f", or {row.p_holm:.2g} after Holm's correction" if row.p_holm > row.p else ""
            text += f" (95% interval {row.low:.3f} to {row.high:.3f}; Wilcoxon p = {row.p:.2g}{corrected})"
        sentences.append(f"{text}: {statistics.finding(row.low, row.high, model_name(row.winner))}")
    return sentences


def _against_others(study: Study) -> list[str]:
    sentences = _across_datasets(study) if study.choose_on == "val" else []
    is_short = len(study.datasets) <= MOST_NAMED and len(study.datasets) * len(study.other_models) <= MOST_PAIRS_NAMED
    for other in study.other_models if is_short or len(study.datasets) == 1 else ():
        sentences += _by_dataset(study, other, statistics.differences(study, second=other))
    return sentences


def _best_model(study: Study, dataset: str) -> str:
    table, metric = statistics.ranking(study, dataset), study.metrics[dataset]
    score = metric.format(table["mean"].iloc[0])
    described = f"{score}% {metric.label}" if metric.in_per_cent else f"{metric.label} {score}"
    first = table.index[table.place == 1]
    text = f"{listed(map(model_name, first))} {'tie' if len(first) > 1 else 'comes first'}, with {described}"
    # The constant baseline has its own sentence.
    close = table.index[table.p >= statistics.ALPHA].drop([*first, "trivial"], errors="ignore")
    return text + (f", but its lead over {listed(map(model_name, close))} could be chance" if len(close) else "")


def _no_better_than_constant(study: Study) -> list[str]:
    sentences = {}
    for dataset in study.datasets:
        compared = {model: statistics.compare(study, dataset, model, "trivial") for model in study.models}
        del compared["trivial"]
        if weak := [model for model, row in compared.items() if row and (row.lead <= 0 or row.p >= statistics.ALPHA)]:
            floors = {"accuracy": "the majority class", "auroc": "chance", "rmse": "the mean"}
            floor = floors.get(study.metrics[dataset].name, "the constant baseline")
            verb = "does" if len(weak) == 1 else "do"
            sentences[dataset] = f"On {dataset}, {listed(map(model_name, weak))} {verb} not beat {floor} detectably"
    if len(study.datasets) > MOST_NAMED and len(sentences) > 1:
        return [f"On {len(sentences)} data sets, some model does not beat the constant baseline detectably"]
    return list(sentences.values())


def what_is_missing(study: Study) -> list[str]:
    sentences = list(study.caveats)
    if unfinished := len(study.missing) + len(study.failures):
        counts = f"{len(study.missing)} missing and {len(study.failures)} failed, of {unfinished + len(study.runs)}"
        sentences.append(f"This study is incomplete, so what follows may change. Runs: {counts}")
    for dataset in study.datasets if len(study.datasets) <= MOST_NAMED else ():
        if unranked := [model for model in study.errors(dataset) if model not in study.ranked_errors(dataset)]:
            sentences.append(f"Not ranked on {dataset}, for lack of some splits: {listed(map(model_name, unranked))}")
    if absent := dict.fromkeys(point["dataset"] for point in study.failures if point["dataset"] not in study.datasets):
        sentences.append(f"There are no results for {len(absent)} data set(s): {listed(absent)}")
    return sentences


def _unequal_budgets(study: Study) -> list[str]:
    """The constant baseline has nothing to tune."""
    runs = study.runs[study.runs.model != "trivial"]
    trials = runs.groupby(["dataset", "model"], sort=False).trial.max().fillna(0) + 1
    fewer = trials[trials < trials.groupby("dataset").transform("max")].groupby("model", sort=False).min()
    if fewer.empty:
        return []
    short = listed(f"{model_name(model)} had {count:.0f}" for model, count in fewer.items())
    return [f"The budgets of trials were not equal: {short}. A model is tuned only if it has a search space"]


def _how_it_was_judged(study: Study) -> list[str]:
    sentences = []
    if study.choose_on == "test":
        sentences.append(
            "The width was chosen on the test set, so these scores are optimistic and get no significance test"
        )
    candidates = study.scored.groupby(["dataset", "model"]).variant.nunique().max()
    if candidates > 1 and study.chosen.selection_error.isna().any():
        sentences.append("Some candidates have no validation score, so the choice among them was arbitrary")
    if study.is_tuned:
        counts = study.runs.groupby("dataset").trial.max().dropna() + 1
        trials = " to ".join(f"{count:.0f}" for count in sorted({counts.min(), counts.max()}))
        labels = listed(dict.fromkeys(metric.label for metric in study.metrics.values()))
        text = f"A tuned model is the best of {trials} trials on each split's validation rows, by {labels}"
        diverged = study.runs.model[study.runs.diverged.notna()].value_counts()
        sentences += [text, *_unequal_budgets(study)]
        if len(diverged):
            sentences.append("Trials that diverged: " + listed(f"{n} of {model}'s" for model, n in diverged.items()))
    return sentences


def verdict(study: Study) -> list[str]:
    sentences = what_is_missing(study)
    if not study.runs.empty:
        sentences += _how_it_was_judged(study)
        if len(study.datasets) == 1 and study.ranked_errors(study.datasets[0]).shape[1] > 2:
            sentences.append(_best_model(study, study.datasets[0]))
        sentences += _against_others(study)
        if len(study.datasets) > 1 and len(ranks := statistics.mean_ranks(study).dropna()) > 1:
            sentences.append(
                "Mean ranks, best first: " + ", ".join(f"{name} {rank:.2f}" for name, rank in ranks.items())
            )
        if "trivial" in study.models:
            sentences += _no_better_than_constant(study)
    if "poker_dealt" in study.datasets:
        sentences.append("poker_dealt holds dealt hands labelled by the rules. It is not UCI's Poker")
    return [sentence(text) for text in sentences]


def ranking_text(study: Study, dataset: str) -> str:
    metric = study.metrics[dataset]
    lines = [f"{'':<16}{'test ' + metric.label:>14}   95% interval"]
    for model, row in statistics.ranking(study, dataset).iterrows():
        interval = "" if np.isnan(row.low) else f"{metric.format(row.low)} to {metric.format(row.high)}"
        lines.append(f"{row.place:.0f}. {model:<13}{metric.format(row['mean']):>14}   {interval}")
    return "\n".join(lines) + "\n"
