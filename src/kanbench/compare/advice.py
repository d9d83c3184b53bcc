"""`compare`'s answer in plain words: which model to use, how good it is, how sure that is, and what to check."""

import math

import numpy as np
import pandas as pd

from kanbench.compare.findings import Findings
from kanbench.reporting import statistics
from kanbench.reporting.study import Study
from kanbench.reporting.verdict import listed, model_name, sentence, what_is_missing
from kanbench.scores import MEANINGS, number

FEW_CASES = 30
NEAR_PERFECT = 0.999


def _mean(study: Study, model: str, metric: str) -> float:
    return float(study.chosen.loc[study.chosen.model == model, f"test_{metric}"].mean())


def _of_values(study: Study, findings: Findings) -> list[str]:
    mae, constant = (number(_mean(study, model, "mae"), 3) for model in (findings.model, "trivial"))
    text = f"On rows that it had not seen, its predictions of {findings.target} were off by {mae} on average"
    return [text + (f". Always predicting the mean is off by {constant}" if constant else "")]


def _of_classes(findings: Findings) -> list[str]:
    assert findings.classes is not None
    counts = np.array(findings.confusion)
    sizes, sentences = counts.sum(1), []
    if findings.threshold is None:
        commonest = findings.classes[sizes.argmax()]
        sentences.append(
            f"On rows that it had not seen, it was right {counts.trace() / sizes.sum():.1%} of the time. "
            f"Always predicting “{commonest}” is right {sizes.max() / sizes.sum():.1%} of the time"
        )
    if (case := findings.case) is None:
        return sentences
    label, caught, flagged = findings.classes[case], counts[case, case], counts[:, case].sum()
    shares = (
        f"caught {caught / max(sizes[case], 1):.0%} of the “{label}” rows, and "
        f"{caught / max(flagged, 1):.0%} of the rows that it labelled so really were"
    )
    if findings.threshold is None:
        return [*sentences, f"It {shares}"]
    return [
        f"On rows that it had not seen, it {shares}. Picking rows at random would find {sizes[case] / sizes.sum():.1%}",
        f"A row is labelled “{label}” when its probability is at least the threshold of {findings.threshold:g}. "
        "To catch more, or to have fewer false alarms, give predict another with --threshold",
    ]


def _is_near_perfect(study: Study, findings: Findings) -> bool:
    names = ("accuracy", "auroc") if findings.classes else ("r2",)
    return any(_mean(study, findings.model, name) >= NEAR_PERFECT for name in names)


def quality(study: Study, findings: Findings) -> list[str]:
    """How good one model is. `explain` repeats these sentences, so that the two pages agree."""
    dataset = study.datasets[0]
    table, metric = statistics.ranking(study, dataset), study.metrics[dataset]
    sentences = _of_classes(findings) if findings.classes else _of_values(study, findings)
    if findings.model in table.index:
        own = table.loc[findings.model]
        text = f"The models were judged by {metric.label}. {MEANINGS.get(metric.name, '')}".rstrip()
        text += f" Its {metric.label} is {metric.in_words(own['mean'])}"
        if math.isfinite(own.low):
            text += f", and is likely to lie between {metric.in_words(own.low)} and {metric.in_words(own.high)}"
        if "trivial" in table.index and findings.model != "trivial":
            text += (
                f". The constant baseline, which ignores every column, gets {metric.in_words(table['mean']['trivial'])}"
            )
        sentences.append(text)
    if _is_near_perfect(study, findings):
        sentences.append(
            "Caution: a score this close to perfect is rare. Check that no column gives the answer away, and that the "
            "target is not worked out from the others. With few rows, it may also be luck"
        )
    return [sentence(text) for text in sentences]


def _choice(study: Study, findings: Findings) -> list[str]:
    if findings.model == "trivial":
        return [f"No model predicts {findings.target} better than the constant baseline, so that is what best/ holds"]
    table = statistics.ranking(study, study.datasets[0])
    tied = [model_name(model) for model in table.index[table.place == 1]]
    if len(tied) > 1 and findings.model == table.index[0]:
        text = f"{listed(tied)} tie. Use {model_name(findings.model)}, which is the simplest"
    else:
        text = f"Use {model_name(findings.model)}, which {'tied for' if len(tied) > 1 else 'came'} first"
    return [f"{text}. It is in best/, trained again on all {findings.rows:,} rows"]


def _lead(study: Study, findings: Findings) -> list[str]:
    dataset, sentences = study.datasets[0], []
    if findings.model == "trivial":
        return []
    lead = statistics.compare(study, dataset, findings.model, "trivial")
    if lead and not lead.p < statistics.ALPHA:
        sentences.append("Its lead over the constant baseline could be chance, so do not rely on this model yet")
    others = statistics.ranking(study, dataset).query("place > 1").drop("trivial", errors="ignore")
    if close := [model_name(model) for model in others.index[~(others.p < statistics.ALPHA)]]:
        sentences.append(f"Its lead over {listed(close)} could be chance")
    elif len(others):
        sentences.append(f"It is clearly ahead of {listed(map(model_name, others.index))}")
    return sentences


def answer(study: Study, findings: Findings) -> list[str]:
    last = _lead(study, findings)
    if findings.cut_short:
        last.append(
            f"The time limit cut all the models short, to {findings.cut_short}. More time may change the winner"
        )
    first = [*what_is_missing(study), *_choice(study, findings)]
    return [*map(sentence, first), *quality(study, findings), *map(sentence, last)]


def checks(findings: Findings) -> list[str]:
    """The reader's notes on the file, and what only the reader can know."""
    sentences = list(findings.notes)
    if left_out := [f"{name}: {reason}" for name, reason in findings.left_out.items()]:
        sentences.append(f"These columns are not used to predict. {'; '.join(left_out)}.")
    if findings.classes and (sizes := np.sum(findings.confusion, 1)).min() < FEW_CASES:
        sentences.append(
            f"Only {sizes.min()} tested row(s) are “{findings.classes[sizes.argmin()]}”, too few to judge it by."
        )
    if findings.kept_apart_by is None:
        sentences.append(
            "The rows were shuffled. If several belong to one customer or patient, add --group-by COLUMN. "
            "If you will predict the future, add --order-by COLUMN. Otherwise these scores may be too good."
        )
    if findings.importance and findings.model != "trivial" and findings.kept_apart_by != "time":
        sentences.append(
            f"The model relies most on {next(iter(findings.importance))}. Make sure that you will know it in time."
        )
    return sentences


def ranking_table(study: Study) -> pd.DataFrame:
    dataset = study.datasets[0]
    table, metric = statistics.ranking(study, dataset), study.metrics[dataset]

    def printed(value: float) -> str:
        """With the digits that decide a tie."""
        return metric.format(value) + "%" * (metric.in_per_cent and math.isfinite(value))

    ranges = (f"{printed(row.low)} to {printed(row.high)}" for row in table.itertuples())
    columns = {
        "Place": table.place.tolist(),
        "Model": [model_name(model).removeprefix("the ") for model in table.index],
        metric.label[0].upper() + metric.label[1:]: list(map(printed, table["mean"])),
        "Likely range (95%)": ["" if text == " to " else text for text in ranges],
    }
    return pd.DataFrame(columns)
