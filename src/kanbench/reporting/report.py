"""Writes results.csv, the tables, the figures and report.html."""

from collections import Counter
from pathlib import Path

import pandas as pd

from kanbench import outputs
from kanbench.reporting import figures, tables
from kanbench.reporting.files import JOB, claim_report
from kanbench.reporting.manifest import has_runs
from kanbench.reporting.page import embedded, render, style
from kanbench.reporting.study import Study, write_csv
from kanbench.reporting.verdict import verdict

FIGURES = {
    "Figure 1. Score against parameters": ("parameters", "score", "figure1.pdf"),
    "Figure 2. Computation against parameters": ("parameters", "mflops", "figure2.pdf"),
    "Score against FLOPs": ("flops_per_row", "score", None),
    "Score against training time": ("train_seconds", "score", None),
}


def _unfinished(study: Study) -> pd.DataFrame:
    points = study.failures + study.missing
    counts = Counter((point["dataset"], point["model"], point.get("error", "not run yet")) for point in points)
    rows = [(dataset, model, str(count), why) for (dataset, model, why), count in counts.items()]
    return pd.DataFrame(rows, columns=["Data set", "Model", "Runs", "Why"])


def write_report(study: Study, folder: Path) -> Path:
    from_runs = has_runs(folder)
    claim_report(folder, study.title, with_results=from_runs)
    if from_runs:
        with outputs.writing(folder / "results.csv", JOB) as partial:
            write_csv(study.runs, partial)
    table = pd.DataFrame()
    images, differences = {}, {}
    if not study.runs.empty:
        numbers = tables.table2(study)
        table = tables.readable(numbers)
        with outputs.writing(folder / "table2.csv", JOB) as partial:
            write_csv(numbers, partial)
        outputs.write_text(folder / "table2.tex", tables.latex(table), JOB)
        differences = {
            model: tables.difference_table(study, model) for model in study.models if model not in ("kan", "trivial")
        }
        for caption, (x, y, name) in FIGURES.items():
            figure = figures.curves(study, x, y)
            images[caption] = embedded(figure)
            if name:
                with style(), outputs.writing(folder / name, JOB) as partial:
                    figure.savefig(partial, metadata={"CreationDate": None})
    text = render(
        "report.html",
        title=study.title,
        study=study,
        verdict=verdict(study),
        unfinished=_unfinished(study),
        scores=table,
        differences={model: found for model, found in differences.items() if len(found)},
        images=images,
        machines=sorted(set(study.runs.get("cpu", pd.Series()).dropna())),
        threads=" or ".join(f"{count:.0f}" for count in sorted(set(study.runs.get("threads", [1])))),
    )
    outputs.write_text(folder / "report.html", text, JOB)
    return folder / "report.html"
