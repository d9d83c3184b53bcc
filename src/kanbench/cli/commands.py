"""One function for each subcommand. Imports are local, so that each loads only what it needs."""

import shlex
import sys
import time
from argparse import Namespace
from dataclasses import fields
from pathlib import Path
from typing import Any

from kanbench import outputs
from kanbench.cli.arguments import FIT_HELP
from kanbench.data.files.options import ReadOptions
from kanbench.paths import find_config
from kanbench.reporting.files import JOB as REPORT_JOB


def lightning(command: str, args: list[str]) -> None:
    if command == "fit" and {"-h", "--help"} & set(args):
        return print(FIT_HELP)
    from kanbench.training.cli import KanbenchCLI

    KanbenchCLI(args=[command, *("--help" if arg == "--help-all" else arg for arg in args)])


def _read_options(options: Namespace) -> dict[str, Any]:
    return {field.name: getattr(options, field.name, None) for field in fields(ReadOptions)}


def _publish(study: Any, folder: Path, job: str = REPORT_JOB, findings: Any = None) -> int:
    """Write the report, print its verdict, and return the number of failed runs."""
    from kanbench.compare.page import write_page
    from kanbench.reporting.verdict import ranking_text, verdict

    page = write_page(study, findings, folder, job)
    if len(study.datasets) == 1:
        print(ranking_text(study, study.datasets[0]))
    print(*verdict(study), f"Report: {page}", sep="\n")
    return len(study.failures)


def _report_on_sweep(folder: Path) -> int:
    from kanbench.reporting.blending import with_blends
    from kanbench.reporting.study import load_study

    # This command's own config has just named the study's metrics.
    return _publish(with_blends(load_study(folder), folder, is_trusted=True), folder)


def _exit_if_failed(failures: int) -> None:
    if failures:
        sys.exit(
            f"kanbench: {failures} run(s) failed, and the report gives the errors. The same command tries them again, "
            "except any that diverged: those need other settings."
        )


def report(options: Namespace) -> None:
    from kanbench.compare.findings import Findings
    from kanbench.reporting.joining import open_studies
    from kanbench.reporting.manifest import read_about

    folders = options.folders
    study = open_studies(folders, options.metric, options.reference)
    # By another metric, `compare` might have handed over another model.
    is_as_compared = len(folders) == 1 and study.metric == read_about(folders[0]).get("metric")
    findings = Findings.read(folders[0]) if is_as_compared else None
    if len(folders) == 1 and (options.out is None or options.out.resolve() == folders[0].resolve()):
        _publish(study, folders[0], findings=findings)
        return
    out = options.out or Path("lightning_logs", "_and_".join(folder.resolve().name for folder in folders))
    job = f"the report on {' and '.join(outputs.seen_from(out, folder) for folder in folders)}"
    _publish(study, out, job, findings)


def sweep(options: Namespace) -> None:
    from kanbench.study.spec import read_sweep
    from kanbench.study.sweep import run_sweep, write_configs

    path = find_config(options.file)
    spec = read_sweep(path, options.datasets)
    out = options.out or Path("lightning_logs", path.stem)
    if options.write_configs:
        count = write_configs(spec, out, options.write_configs)
        print(f"Wrote {count} configs to {options.write_configs}. Fit each, then run: kanbench report {out}")
    else:
        run_sweep(spec, out, options.workers, options.scheduler)
        _exit_if_failed(_report_on_sweep(out))


def compare(options: Namespace) -> None:
    from kanbench.compare.survey import describe, summary

    started = time.monotonic()
    reading = _read_options(options)
    selection = {"drop": options.drop or [], "group_by": options.group_by, "order_by": options.order_by}
    table = describe(options.file, options.target, ReadOptions(**reading), **selection)
    print(*summary(table), sep="\n", end="\n\n", flush=True)
    if options.dry_run:
        return
    from kanbench.compare.study import Settings, run_comparison
    from kanbench.reporting.verdict import ranking_text

    settings = Settings(options.out, options.metric, options.threshold, options.workers, options.time_limit, started)
    found = run_comparison(options.file, table, reading | selection, settings)
    if found.verdict:
        print(ranking_text(found.study, found.study.datasets[0]), found.verdict, sep="\n")
        print(f"To use it: kanbench predict {shlex.quote(str(found.folder / 'best'))} NEW_ROWS --out predictions.csv")
    print(f"Report: {found.report}")
    _exit_if_failed(len(found.study.failures))


def predict(options: Namespace) -> None:
    rows, model = (outputs.seen_from(options.out.parent, path) for path in (options.file, options.run))
    job = f"predicting {rows} with {model}"
    outputs.claim(job, options.out)
    from kanbench.training.predict import predict_file
    from kanbench.training.saved import load_run

    run = load_run(options.run, options.trust)
    reading, decision = ReadOptions(**_read_options(options)), run.decision_at(options.threshold)
    margin = None if options.interval is None else run.margin(options.interval)
    with outputs.writing(options.out, job) as partial:
        added = options.keep, decision, margin, options.flags
        count, notes = predict_file(run.predictor, options.file, partial, reading, *added)
    if margin is not None:
        notes.append(f"Of rows like the training rows, {100 * options.interval:g}% lie between lower and upper.")
        if run.config["data"]["init_args"].get("order_by"):
            notes.append("Warning: this table is ordered in time. If the future differs from the past, fewer will.")
    print(*notes, f"Wrote {count:,} predictions to {options.out}", sep="\n")


def explain(options: Namespace) -> None:
    from kanbench.explain.page import explain

    print(f"Wrote {explain(options.run, options.out, options.formula, options.data, options.trust)}")


def export(options: Namespace) -> None:
    job = f"exporting {outputs.seen_from(options.out.parent, options.run)}"
    outputs.claim(job, options.out)
    from kanbench.training.export import export_onnx
    from kanbench.training.saved import load_run

    run = load_run(options.run, options.trust)
    with outputs.writing(options.out, job) as partial:
        export_onnx(run.predictor, partial, run.decision)
    print(f"Wrote {options.out}")
