"""The findings in plain sentences."""

from collections.abc import Iterable

import numpy as np

from kanbench.reporting import statistics
from kanbench.reporting.study import Study

_NAMES = {"kan": "the KAN", "mlp": "the MLP", "boosting": "gradient boosting", "linear": "the linear model"}


def _name(model: str) -> str:
    return _NAMES.get(model, "the trivial baseline" if model == "trivial" else model)


def _listed(items: Iterable[str]) -> str:
    *others, last = items
    return f"{', '.join(others)} and {last}" if others else last


def _sentence(text: str) -> str:
    return (text[0].upper() + text[1:] if text.startswith(tuple(_NAMES.values())) else text) + "."


def figure(value: float, metric: str, sign: str = "") -> str:
    """Accuracy in per cent, and RMSE in the target's units."""
    if np.isnan(value):
        return ""
    return f"{100 * value:{sign}.2f}" if metric == "accuracy" else f"{value:{sign},.{4 if abs(value) < 1e3 else 7}g}"


def _gap(study: Study, dataset: str, value: float) -> str:
    metric = study.metric(dataset)
    return figure(abs(value), metric) + (" points" if metric == "accuracy" else " in RMSE")


def _head_to_head(study: Study, second: str) -> list[str]:
    table, found = statistics.differences(study, "kan", second), []
    tested, untested = table[table.p.notna()], table[table.p.isna()]

    def gaps(names: Iterable[str]) -> str:
        return _listed(f"{name} (by {_gap(study, name, table['mean'][name])})" for name in names)

    for winner, loser, side in (("kan", second, 1), (second, "kan", -1)):
        if len(wins := tested.index[tested.winner == winner]):
            found.append(f"{_name(winner)} beats {_name(loser)} on {gaps(wins)}")
        if len(leads := untested.index[side * untested["mean"] > 0]):
            found.append(f"{_name(winner)} scores better than {_name(loser)}, untested, on {gaps(leads)}")
    if len(level := tested.index[tested.winner == ""]):
        found.append(f"There is no detectable difference between the KAN and {_name(second)} on {_listed(level)}")
    if (p := statistics.wilcoxon(study, "kan", second)) is not None:
        ahead = f"the KAN is ahead of {_name(second)} on {(table['mean'] > 0).sum()} of {len(table)}"
        outcome = "a detectable difference" if p < statistics.ALPHA else "no detectable difference"
        found.append(f"Across data sets, {ahead}: {outcome} (Wilcoxon p = {p:.2g})")
    return found


def _best_model(study: Study, dataset: str) -> str:
    table, metric = statistics.ranking(study, dataset), study.metric(dataset)
    score = figure(table["mean"].iloc[0], metric)
    text = f"{_name(table.index[0])} comes first, with " + (
        f"{score}% accuracy" if metric == "accuracy" else f"RMSE {score}"
    )
    level = table.index[table.p >= statistics.ALPHA]
    return text + (f", but with no detectable difference from {_listed(map(_name, level))}" if len(level) else "")


def _no_better_than_trivial(study: Study) -> list[str]:
    found = []
    gaps = {model: statistics.differences(study, model, "trivial") for model in study.models if model != "trivial"}
    for dataset in study.datasets:
        rows = {model: table.loc[dataset] for model, table in gaps.items() if dataset in table.index}
        if weak := [model for model, row in rows.items() if row["mean"] <= 0 or row.low <= 0]:
            floor = "the majority class" if study.metric(dataset) == "accuracy" else "the mean"
            verb = "does" if len(weak) == 1 else "do"
            found.append(f"On {dataset}, {_listed(map(_name, weak))} {verb} not beat {floor} detectably")
    return found


def verdict(study: Study) -> list[str]:
    found = []
    if unfinished := len(study.missing) + len(study.failures):
        counts = f"{len(study.missing)} missing and {len(study.failures)} failed, of {unfinished + len(study.runs)}"
        found.append(f"This study is incomplete, so what follows may change. Runs: {counts}")
    if study.runs.empty:
        return [_sentence(text) for text in found]
    if study.choose_on == "test":
        found.append(
            "The width was chosen on the test set, so these scores are optimistic and get no significance test"
        )
    if len(study.datasets) == 1 and len(study.models) > 2:
        found.append(_best_model(study, study.datasets[0]))
    found += _head_to_head(study, "mlp")
    if len(study.datasets) > 1:
        for other in study.models:
            found += _head_to_head(study, other) if other not in ("kan", "mlp", "linear", "trivial") else []
        if len(ranks := statistics.mean_ranks(study).dropna()) > 1:
            found.append("Mean ranks, best first: " + ", ".join(f"{name} {rank:.2f}" for name, rank in ranks.items()))
    found += _no_better_than_trivial(study)
    if "poker_dealt" in study.datasets:
        found.append("poker_dealt holds dealt hands labelled by the rules. It is not UCI's Poker")
    return [_sentence(text) for text in found]


def kan_standing(study: Study) -> str:
    """Whether the KAN won on a study's only data set."""
    dataset = study.datasets[0]
    table = statistics.ranking(study, dataset)
    if table.index[0] == "kan":
        return "The KAN came first."
    gap = _gap(study, dataset, table["mean"].iloc[0] - table["mean"]["kan"])
    doubt = "" if table.p["kan"] < statistics.ALPHA else ", which is within the noise"
    return f"The KAN did not win: {_name(table.index[0])} did, by {gap}{doubt}."


def ranking_text(study: Study, dataset: str) -> str:
    metric = study.metric(dataset)
    lines = [f"{'':<16}{'test ' + metric:>14}   95% interval"]
    for place, (model, row) in enumerate(statistics.ranking(study, dataset).iterrows(), 1):
        interval = "" if np.isnan(row.low) else f"{figure(row.low, metric)} to {figure(row.high, metric)}"
        lines.append(f"{place}. {model:<13}{figure(row['mean'], metric):>14}   {interval}")
    return "\n".join(lines) + "\n"
