"""Which files a report and `explain` write, and how a page of kanbench's is known without its receipt."""

from pathlib import Path

from markupsafe import escape

from kanbench import outputs
from kanbench.reporting.manifest import has_runs

JOB = "the report on this folder's study"
EXPLANATIONS = ("explain.html", "formula.txt", "formula.tex")
RESULTS = ("results.csv", "blends.csv")
DERIVED = (
    *("table2.csv", "table2.tex", "scores.tex", "leaderboard.csv", "standing.csv"),
    *("figure1.pdf", "figure2.pdf", "score_by_flops.pdf", "score_by_time.pdf", "ratios.pdf", "subgroups.pdf"),
    *("critical_difference.pdf", "error_by_time.pdf", "error_by_trials.pdf"),
    *(f"picture{number}.pdf" for number in range(1, 6)),  # of `compare`
    "report.html",
)


def is_our_page(path: Path, title: str) -> bool:
    """Whether kanbench rendered this file, under this title."""
    opening = f'<h1>{escape(title)}</h1>\n<section id="verdict">'
    return path.is_file() and opening in path.read_text("utf-8", errors="replace")


def recognise_report(folder: Path, title: str) -> None:
    """Give receipts to the report of a study that has none, as an old or a copied one may."""
    page, about = folder / "report.html", folder / "study.json"
    is_ours = is_our_page(page, title) if page.exists() else has_runs(folder) and not outputs.has_receipt(about)
    if is_ours and not outputs.has_receipt(page):
        outputs.recognise(JOB, *(folder / name for name in (*(RESULTS if has_runs(folder) else ()), *DERIVED)))


def claim_report(folder: Path, title: str, with_results: bool, job: str = JOB) -> list[Path]:
    """Refuse, unless every file of a report may be written. `title` is that of the report that may be there."""
    if job == JOB:
        recognise_report(folder, title)
    files = [folder / name for name in (*(RESULTS if with_results else ()), *DERIVED)]
    outputs.claim(job, *files)
    return files
