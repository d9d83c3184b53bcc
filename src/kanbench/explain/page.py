"""`explain`: one page on what a model learned."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from kanbench import outputs
from kanbench.explain import plots
from kanbench.explain.diagram import network_figure
from kanbench.explain.formula import find_formula
from kanbench.explain.grids import outside_grid
from kanbench.explain.inspection import Inspection
from kanbench.reporting.files import EXPLANATIONS, is_our_page
from kanbench.reporting.page import embedded, render
from kanbench.reporting.tables import HEADINGS
from kanbench.training.saved import Run, load_run
from kanbench.training.threads import using_threads


def _findings(inspection: Inspection) -> list[str]:
    table = inspection.importance
    leaders = ", ".join(f"{name} ({share:.0%})" for name, share in table.importance.iloc[:3].items())
    found = [f"To predict {inspection.schema.target}, this model relies most on {leaders}."]
    if len(table) > 2 and table.nunique().min() > 1:
        agreement = table.corr("spearman").iloc[0, 1]
        judgement = "agrees" if agreement >= 0.7 else "agrees only loosely, as happens when columns overlap"
        found.append(
            f"Permutation importance {judgement}: the rank correlation over {len(table)} columns is {agreement:.2f}."
        )
    if inspection.additive:
        return [
            *found,
            "The model has no hidden layer, so the curves below are its exact effects, and they add up.",
        ]
    return [*found, "Columns may interact in this model, so the effects below are averages."]


def _edges(inspection: Inspection) -> dict[str, Any] | None:
    """The part of the page that only a KAN has."""
    if inspection.network is None:
        return None
    shares = outside_grid(inspection.network, inspection.inputs)
    outside = [(str(depth), f"{beyond:.1%}", f"{lost:.1%}") for depth, (beyond, lost) in enumerate(shares, 1)]
    return {
        "curves": None if inspection.additive else embedded(plots.edges_figure(inspection)),
        "network": embedded(network_figure(inspection)),
        "outside": pd.DataFrame(outside, columns=["Layer", "Outside the range", "Beyond the outer knots"]),
    }


@using_threads(1)  # its many short operations gain nothing from more, and on a busy machine lose much
def explain(
    run: Run | Path | str,
    out: Path | str | None = None,
    formula: bool = False,
    data: Path | str | None = None,
    trust: Sequence[str] = (),
) -> Path:
    """Write explain.html to `out`, by default the run's folder, and return the page's path."""
    run = run if isinstance(run, Run) else load_run(run, trust)
    folder = Path(out or run.folder)
    inspection = Inspection(run, data)
    title = f"What the {'model' if inspection.network is None else 'KAN'} learned on {inspection.data.dataset}"
    page, *formula_files = (folder / name for name in EXPLANATIONS)
    job = f"explaining {outputs.seen_from(folder, run.folder)}"
    if not outputs.has_receipt(page) and is_our_page(page, title):
        outputs.recognise(job, page, *formula_files)
    outputs.claim(job, page, *(formula_files if formula else ()))

    found = find_formula(inspection) if formula else None
    scores = []
    if found:
        outputs.write_text(folder / "formula.txt", "\n".join([found.text, "", *map(str, found.variables), ""]), job)
        outputs.write_text(folder / "formula.tex", found.latex + "\n", job)
        for name in ("accuracy", "auroc", "rmse", "r2"):
            if found.scores.get(name) is not None:
                both = (f"{source[name]:.4g}" for source in (found.scores, found.network_scores))
                scores.append((HEADINGS.get(name, name.capitalize()), *both))
    has_test = len(inspection.data.prepared.split.test)
    scored_on = "On the test rows" if has_test else "On rows that only the network has seen"
    text = render(
        "explain.html",
        title=title,
        verdict=_findings(inspection),
        inspection=inspection,
        importance=embedded(plots.importance_figure(inspection)),
        effects=embedded(plots.effects_figure(inspection)),
        edges=_edges(inspection),
        formula=found,
        scores=pd.DataFrame(scores, columns=[scored_on, "Formula", "Network"]),
    )
    outputs.write_text(page, text, job)
    return page
