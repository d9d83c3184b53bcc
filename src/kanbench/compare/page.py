"""`compare`'s page: the study's report, beneath advice and pictures for an analyst."""

from pathlib import Path

from kanbench.compare import advice
from kanbench.compare.findings import Findings
from kanbench.compare.pictures import pictures
from kanbench.reporting.files import JOB
from kanbench.reporting.report import write_report
from kanbench.reporting.study import Study


def write_page(study: Study, findings: Findings | None, folder: Path, job: str = JOB) -> Path:
    """Without findings, it is the report alone."""
    if findings is None:
        return write_report(study, folder, job)
    drawn = pictures(study, findings)
    return write_report(
        study,
        folder,
        job,
        template="compare.html",
        opening=advice.answer(study, findings),
        kept_apart_by=findings.kept_apart_by,
        checks=advice.checks(findings),
        ranking=advice.ranking_table(study),
        readings={heading: reading for heading, reading, _ in drawn},
        figures=[(heading, figure, f"picture{number}.pdf") for number, (heading, _, figure) in enumerate(drawn, 1)],
    )
