"""Writes a study's tables, its figures and report.html."""

import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from kanbench import outputs
from kanbench.reporting import figures, leaderboard, pooling, published, standings, statistics, tables
from kanbench.reporting.files import JOB, claim_report
from kanbench.reporting.latex import latex
from kanbench.reporting.leaderboard import FEWEST_TO_RANK
from kanbench.reporting.manifest import has_runs
from kanbench.reporting.page import embedded, render, style
from kanbench.reporting.study import Study, write_csv
from kanbench.reporting.verdict import MOST_NAMED, verdict

CURVES = {
    "Figure 1. Score against parameters": ("parameters", "score", "figure1.pdf"),
    "Figure 2. Computation against parameters": ("parameters", "mflops", "figure2.pdf"),
    "Score against FLOPs": ("flops_per_row", "score", "score_by_flops.pdf"),
    "Score against training time": ("train_seconds", "score", "score_by_time.pdf"),
}
Drawn = tuple[str, Figure, str]  # a caption, the figure, and its file


def _unfinished(study: Study) -> pd.DataFrame:
    points = study.failures + study.missing
    counts = Counter((point["dataset"], point["model"], point.get("error", "not run yet")) for point in points)
    rows = [(dataset, model, str(count), why) for (dataset, model, why), count in counts.items()]
    return pd.DataFrame(rows, columns=["Data set", "Model", "Runs", "Why"])


def _forest_plots(study: Study) -> Iterator[Drawn]:
    other = standings.main_others(study)[0]
    yield "On each data set", standings.error_ratios(study), "ratios.pdf"
    if len(study.datasets) > MOST_NAMED:
        table = pooling.by_subgroup(study, other)
        figure = standings.pooled_ratios(table, study.reference, f"{study.reference} against {other}")
        yield "By kind of table", figure, "subgroups.pdf"


def _overviews(study: Study, board: pd.DataFrame) -> Iterator[Drawn]:
    if len(board):
        if min(statistics.ranks(study).shape) >= FEWEST_TO_RANK and study.choose_on == "val":
            yield "Critical differences", standings.critical_difference(study), "critical_difference.pdf"
        yield "Error against CPU time", standings.error_by_time(study, board), "error_by_time.pdf"
    if study.is_tuned and study.runs.trial.max() > 0:
        yield "Error against the number of trials", standings.error_by_trials(study), "error_by_trials.pdf"


def _curves(study: Study) -> Iterator[Drawn]:
    """Trials differ in more than their size, and many panels could not be read."""
    if not study.is_tuned and len(study.datasets) <= MOST_NAMED:
        for caption, (x, y, name) in CURVES.items():
            yield caption, figures.curves(study, x, y), name


def write_report(study: Study, folder: Path, job: str = JOB, template: str = "report.html", **extra: Any) -> Path:
    """Into the study's own folder or, with a `job` that says what the report is on, into any other.

    Another `template` extends the report's. It gets the `extra` values, of which `opening` comes before the verdict,
    and `figures` are saved and embedded.
    """
    # A published study's own results.csv is its source.
    with_results = job != JOB or has_runs(folder)
    files = claim_report(folder, study.title, with_results, job)
    written = set()

    def save(name: str, content: pd.DataFrame | Figure | str) -> None:
        written.add(folder / name)
        with outputs.writing(folder / name, job) as partial, style(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            if isinstance(content, pd.DataFrame):
                write_csv(content, partial)
            elif isinstance(content, Figure):
                content.savefig(partial, metadata={"CreationDate": None})
            else:
                partial.write_text(content, encoding="utf-8")

    def shown(drawn: Iterable[Drawn]) -> dict[str, str]:
        images = {}
        for caption, figure, name in drawn:
            images[caption] = embedded(figure)
            save(name, figure)
        return images

    if with_results:
        save("results.csv", study.runs)
        if len(study.blends):
            save("blends.csv", study.blends)
    sections: dict[str, Any] = {}
    if not study.runs.empty:
        board = leaderboard.leaderboard(study) if len(study.datasets) >= FEWEST_TO_RANK else pd.DataFrame()
        scores, marks = tables.score_table(study)
        table2 = tables.table2(study)
        differences = {model: tables.difference_table(study, model) for model in study.other_models}
        is_pooled = len(study.datasets) > 1 and study.choose_on == "val" and pooling.against_each(study).datasets.any()
        sections = {
            "pooled": tables.pooled_table(study) if is_pooled else None,
            "forest_plots": shown(_forest_plots(study)) if is_pooled else {},
            "board": tables.standings(board) if len(board) else None,
            "ranked_datasets": board.datasets.iloc[0] if len(board) else 0,
            "anchor": leaderboard.headline_method(study),
            "scores": scores,
            "marks": marks,
            "tuning": tables.tuning_table(study) if study.is_tuned else None,
            "table2": tables.readable(table2),
            "differences": {model: table for model, table in differences.items() if len(table)},
            "overviews": shown(_overviews(study, board)),
            "curves": shown(_curves(study)),
        }
        if study.published is not None and len(standing := published.standing(study)):
            save("standing.csv", standing)
            sections |= {
                "standing": published.readable(standing),
                "is_ours": standing.ours,
                "standing_datasets": standing.datasets.iloc[0],
                "counterparts": published.counterparts(study),
            }
        save("scores.tex", latex(*tables.score_table(study, with_spreads=True)))
        save("table2.csv", table2)
        save("table2.tex", latex(tables.readable(table2)))
        if len(board):
            save("leaderboard.csv", board)
    sentences = verdict(study)
    page = render(
        template,
        plain=extra,
        images=shown(extra.get("figures", ())),
        study_verdict=sentences,
        title=study.title,
        study=study,
        verdict=extra.get("opening", sentences),
        unfinished=_unfinished(study),
        found=sections,
        is_large=len(study.datasets) > MOST_NAMED,
        machines=sorted(set(study.runs.get("cpu", pd.Series()).dropna())),
        threads=" or ".join(f"{count:.0f}" for count in sorted(set(study.runs.get("threads", [1])))),
    )
    save("report.html", page)
    for out_of_date in set(files) - written:
        outputs.discard(out_of_date, job)
    return folder / "report.html"
