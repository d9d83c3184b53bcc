"""`explain`: one page on what a model learned."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from kanbench import outputs
from kanbench.explain import plots
from kanbench.explain.diagram import network_figure
from kanbench.explain.formula import Formula, find_formula
from kanbench.explain.grids import outside_grid
from kanbench.explain.inspection import Inspection
from kanbench.explain.interactions import Interaction, interactions
from kanbench.nn import GatedKAN
from kanbench.reporting.files import EXPLANATIONS, is_our_page
from kanbench.reporting.page import embedded, render
from kanbench.reporting.verdict import listed, sentence
from kanbench.results import RESULT_FILE
from kanbench.scores import MEANINGS, SCORES
from kanbench.training.saved import Run, load_run
from kanbench.training.threads import using_threads

MOST_PAIRS = 3


def _quality(inspection: Inspection) -> str:
    if (inspection.run.folder / RESULT_FILE).is_file() and (stated := inspection.run.result.get("held_out_summary")):
        return stated  # as compare's page has it
    where, scores, constant = inspection.quality()

    def both(name: str) -> list[str]:
        return [SCORES[name].in_words(each[name] or 0) for each in (scores, constant)]

    if not inspection.schema.classes:
        text = "its predictions are off by {} on average. Always predicting the mean is off by {}.".format(*both("mae"))
    else:
        text = "it is right {} of the time. Always giving the commonest answer is right {} of the time.".format(
            *both("accuracy")
        )
        if inspection.schema.outputs == 2 and scores.get("auroc") is not None:
            text += f" Its AUROC is {both('auroc')[0]}. {MEANINGS['auroc']}"
    return f"On {where}, {text}"


def _findings(inspection: Inspection, pairs: list[Interaction]) -> list[str]:
    table = inspection.importance
    leaders = ", ".join(f"{name} ({share:.0%})" for name, share in table.importance.iloc[:3].items())
    relies = f"relies most on {leaders}" if table.importance.any() else "uses no column"
    found = [_quality(inspection), f"To predict {inspection.schema.target}, it {relies}."]
    if len(inspection.generated):
        found.append(f"It also uses combinations of columns, such as {listed(inspection.generated.index[:3])}.")
    if len(inspection.twins) < len(inspection.schema.columns):
        found.append(
            "Columns that say the same are judged together. Each one's curve shows only its part of the effect."
        )
    if len(table) > 2 and table.nunique().min() > 1 and table.corr("spearman").iloc[0, 1] < 0.7:
        found.append("The check below ranks the columns otherwise, as happens when they overlap or matter little.")
    if inspection.additive:
        return [
            *found,
            "The model treats each column on its own, so the curves below are its exact effects, and they add up.",
        ]
    if pairs:
        return [*found, f"The effect of {pairs[0].first.name} depends on {pairs[0].second.name}, so it is an average."]
    return [*found, "No two of its main columns interact much."]


def _scores(formula: Formula, inspection: Inspection) -> pd.DataFrame:
    """The formula's beside the model's."""
    rows = [
        (sentence(SCORES[name].label)[:-1], SCORES[name].in_words(value), SCORES[name].in_words(theirs))
        for name in ("accuracy", "auroc", "rmse", "r2")
        if (value := formula.scores.get(name)) is not None and (theirs := formula.network_scores[name]) is not None
    ]
    where = "On the test rows" if len(inspection.data.prepared.split.test) else "On rows that only the model has seen"
    return pd.DataFrame(rows, columns=[where, "Formula", "Model"])


def _edges(inspection: Inspection) -> dict[str, Any] | None:
    """The part of the page that only a KAN has."""
    if inspection.network is None:
        return None
    shares = outside_grid(inspection.network, inspection.inputs)
    outside = [(str(depth), f"{beyond:.1%}", f"{lost:.1%}") for depth, (beyond, lost) in enumerate(shares, 1)]
    shows_curves = not (inspection.additive or inspection.is_transformed)
    return {
        "gated": isinstance(inspection.network, GatedKAN),
        "curves": embedded(plots.edges_figure(inspection)) if shows_curves else None,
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
    if found:
        outputs.write_text(folder / "formula.txt", "\n".join([found.text, "", *map(str, found.variables), ""]), job)
        outputs.write_text(folder / "formula.tex", found.latex + "\n", job)
    pairs = interactions(inspection)[:MOST_PAIRS]
    text = render(
        "explain.html",
        title=title,
        verdict=_findings(inspection, pairs),
        inspection=inspection,
        importance=embedded(plots.importance_figure(inspection)),
        effects=embedded(plots.effects_figure(inspection)),
        pairs=pairs,
        interactions=embedded(plots.interactions_figure(inspection, pairs)) if pairs else None,
        edges=_edges(inspection),
        formula=found,
        scores=_scores(found, inspection) if found else None,
    )
    outputs.write_text(page, text, job)
    return page
