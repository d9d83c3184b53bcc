"""`compare`'s answer in plain words: which model to use, how good it is, how sure that is, and what to check."""

import math

import numpy as np
import pandas as pd

from kanbench.compare.findings import Findings
from kanbench.reporting import statistics
from kanbench.reporting.study import Study
from kanbench.reporting.verdict import listed, model_name, sentence, what_is_missing
from kanbench.scores import number

FEW_CASES = 30


def _mean(study: Study, model: str, metric: str) -> float:
    return float(study.chosen.loc[study.chosen.model == model, f"test_{metric}"].mean())


def _of_values(study: Study, findings: Findings) -> str:
    mae, constant = (number(_mean(study, model, "mae"), 3) for model in (findings.model, "trivial"))
    text = f"On rows that it had not seen, its predictions of {findings.target} were off by {mae} on average"
    return text + (f". Always predicting the mean is off by {constant}" if constant else "")


def _of_classes(findings: Findings) -> list[str]:
    assert findings.classes is not None
    counts = np.array(findings.confusion)
    sizes = counts.sum(1)
    if findings.case is None or findings.threshold is None:
        commonest = findings.classes[sizes.argmax()]
        return [
            f"On rows that it had not seen, it was right {counts.trace() / sizes.sum():.1%} of the time. "
            f"Always predicting “{commonest}” is right {sizes.max() / sizes.sum():.1%} of the time"
        ]
    case = findings.case
    label, caught, flagged = findings.classes[case], counts[case, case], counts[:, case].sum()
    return [
        f"A row is labelled “{label}” when its probability is at least the threshold of {findings.threshold:g}. "
        "To catch more, or to have fewer false alarms, give predict another with --threshold",
        f"On rows that it had not seen, it caught {caught / max(sizes[case], 1):.0%} of the “{label}” rows, and "
        f"{caught / max(flagged, 1):.0%} of the rows that it labelled so really were. "
        f"Picking rows at random would find {sizes[case] / sizes.sum():.1%}",
    ]


def _how_sure(study: Study, findings: Findings) -> list[str]:
    dataset = study.datasets[0]
    table, metric = statistics.ranking(study, dataset), study.metrics[dataset]
    own = table.loc[findings.model]
    text = f"Its {metric.label} is {metric.in_words(own['mean'])}"
    if math.isfinite(own.low):
        text += f", and is likely to lie between {metric.in_words(own.low)} and {metric.in_words(own.high)}"
    if "trivial" in table.index and findings.model != "trivial":
        text += f". The constant baseline's is {metric.in_words(table['mean']['trivial'])}"
    sentences = [text]
    lead = statistics.compare(study, dataset, findings.model, "trivial")
    if lead and findings.model != "trivial" and not lead.p < statistics.ALPHA:
        sentences.append("That lead over the constant baseline could be chance, so do not rely on this model yet")
    others = table.drop([findings.model, "trivial"], errors="ignore")
    close = [model_name(model) for model in others.index[~(others.p < statistics.ALPHA)]]
    if len(others) and findings.model != "trivial":
        sentences.append(
            f"Its lead over {listed(close)} could be chance" if close else "It is clearly ahead of the others"
        )
    return sentences


def answer(study: Study, findings: Findings) -> list[str]:
    rows = f"{findings.rows:,} rows"
    if findings.model == "trivial":
        sentences = [
            f"No model predicts {findings.target} better than the constant baseline, so that is what best/ holds"
        ]
    else:
        sentences = [f"Use {model_name(findings.model)}, which came first. It is in best/, refitted on all {rows}"]
    sentences += _of_classes(findings) if findings.classes else [_of_values(study, findings)]
    return [sentence(text) for text in (*what_is_missing(study), *sentences, *_how_sure(study, findings))]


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
            f"Make sure that you will know {next(iter(findings.importance))}, which matters most, when you predict."
        )
    return sentences


def ranking_table(study: Study) -> pd.DataFrame:
    dataset = study.datasets[0]
    table, metric = statistics.ranking(study, dataset), study.metrics[dataset]
    ranges = (f"{metric.in_words(row.low)} to {metric.in_words(row.high)}" for row in table.itertuples())
    columns = {
        "Place": range(1, len(table) + 1),
        "Model": [model_name(model).removeprefix("the ") for model in table.index],
        metric.label[0].upper() + metric.label[1:]: [metric.in_words(value) for value in table["mean"]],
        "Likely range (95%)": ["" if text == " to " else text for text in ranges],
    }
    return pd.DataFrame(columns)
