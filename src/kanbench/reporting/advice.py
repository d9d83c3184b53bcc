"""`compare`'s answer in plain words: which model to use, how good it is, how sure that is, and what to check."""

import math

import numpy as np
import pandas as pd

from kanbench.reporting import statistics
from kanbench.reporting.findings import Findings
from kanbench.reporting.metrics import Metric
from kanbench.reporting.results import number
from kanbench.reporting.study import Study
from kanbench.reporting.verdict import listed, model_name, sentence, what_is_missing

FEW_CASES = 30
MEANINGS = {
    "auroc": "AUROC is how often the model ranks a case above a non-case: 50% is guessing, and 100% is perfect.",
    "log_loss": "Log loss says how surprised the model is by the true class, so lower is better.",
    "rmse": "RMSE is a typical error, in the target's own units, in which large errors count for more.",
    "mae": "MAE is the average error, in the target's own units.",
}


def score(value: float, metric: Metric) -> str:
    return f"{value:.1%}" if metric.in_per_cent and math.isfinite(value) else number(value)


def _mean(study: Study, model: str, metric: str) -> float:
    return float(study.chosen.loc[study.chosen.model == model, f"test_{metric}"].mean())


def _of_values(study: Study, found: Findings) -> str:
    mae, trivial = (number(_mean(study, model, "mae"), 3) for model in (found.model, "trivial"))
    text = f"On rows that it had not seen, its predictions of {found.target} were off by {mae} on average"
    return text + (f". Always answering the mean is off by {trivial}" if trivial else "")


def _of_classes(found: Findings) -> list[str]:
    assert found.classes is not None
    counts = np.array(found.confusion)
    sizes = counts.sum(1)
    if found.case is None or found.threshold is None:
        commonest = found.classes[sizes.argmax()]
        return [
            f"On rows that it had not seen, it was right {counts.trace() / sizes.sum():.1%} of the time. "
            f"Always answering “{commonest}” is right {sizes.max() / sizes.sum():.1%} of the time"
        ]
    label, caught, flagged = found.classes[found.case], counts[found.case, found.case], counts[:, found.case].sum()
    return [
        f"A row is labelled “{label}” when its probability is at least the threshold of {found.threshold:g}. "
        "To catch more, or to have fewer false alarms, give predict another with --threshold",
        f"On rows that it had not seen, it caught {caught / max(sizes[found.case], 1):.0%} of the “{label}” rows, and "
        f"{caught / max(flagged, 1):.0%} of the rows that it labelled so really were. "
        f"Picking rows at random would find {sizes[found.case] / sizes.sum():.1%}",
    ]


def _how_sure(study: Study, found: Findings) -> list[str]:
    dataset = study.datasets[0]
    table, metric = statistics.ranking(study, dataset), study.metrics[dataset]
    own = table.loc[found.model]
    text = f"Its {metric.label} is {score(own['mean'], metric)}"
    if math.isfinite(own.low):
        text += f", and is likely to lie between {score(own.low, metric)} and {score(own.high, metric)}"
    if "trivial" in table.index and found.model != "trivial":
        text += f". The trivial answer's is {score(table['mean']['trivial'], metric)}"
    said = [text]
    lead = statistics.compare(study, dataset, found.model, "trivial")
    if lead and found.model != "trivial" and not lead.p < statistics.ALPHA:
        said.append("That lead over the trivial answer could be chance, so do not rely on this model yet")
    rivals = table.drop([found.model, "trivial"], errors="ignore")
    close = [model_name(model) for model in rivals.index[~(rivals.p < statistics.ALPHA)]]
    if len(rivals) and found.model != "trivial":
        said.append(f"Its lead over {listed(close)} could be chance" if close else "It is clearly ahead of the others")
    return said


def answer(study: Study, found: Findings) -> list[str]:
    if found.model == "trivial":
        said = [f"No model predicts {found.target} better than the trivial answer, so that is what best/ holds"]
    else:
        said = [f"Use {model_name(found.model)}, which came first. It is in best/, refitted on all {found.rows:,} rows"]
    said += _of_classes(found) if found.classes else [_of_values(study, found)]
    return [sentence(text) for text in (*what_is_missing(study), *said, *_how_sure(study, found))]


def checks(study: Study, found: Findings) -> list[str]:
    """The reader's notes on the file, and what only the reader can know."""
    said = [note for note in study.notes if not note.startswith(("Task:", "Rows:", "Columns:", " "))]
    if left_out := [note.strip().replace(": left out,", ":") for note in study.notes if ": left out," in note]:
        said.append(f"These columns are not used to predict. {'; '.join(left_out)}.")
    if found.classes and (sizes := np.sum(found.confusion, 1)).min() < FEW_CASES:
        said.append(f"Only {sizes.min()} tested row(s) are “{found.classes[sizes.argmin()]}”, too few to judge it by.")
    if found.kept_apart_by is None:
        said.append(
            "The rows were shuffled. If several belong to one customer or patient, add --group-by COLUMN. "
            "If you will predict the future, add --order-by COLUMN. Otherwise these scores may be too good."
        )
    if found.importance and found.model != "trivial" and found.kept_apart_by != "time":
        said.append(
            f"Make sure that you will know {next(iter(found.importance))}, which matters most, when you predict."
        )
    return said


def ranking_table(study: Study) -> pd.DataFrame:
    dataset = study.datasets[0]
    table, metric = statistics.ranking(study, dataset), study.metrics[dataset]
    ranges = (f"{score(row.low, metric)} to {score(row.high, metric)}" for row in table.itertuples())
    columns = {
        "Place": range(1, len(table) + 1),
        "Model": [model_name(model).removeprefix("the ") for model in table.index],
        metric.label[0].upper() + metric.label[1:]: [score(value, metric) for value in table["mean"]],
        "Likely range (95%)": ["" if text == " to " else text for text in ranges],
    }
    return pd.DataFrame(columns)
