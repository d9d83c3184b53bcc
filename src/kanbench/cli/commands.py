"""One function for each subcommand. Imports are local, so that `--help` and `report` never load torch."""

import sys
from argparse import Namespace
from dataclasses import fields
from pathlib import Path
from typing import Any

from kanbench import outputs
from kanbench.data.files.options import ReadOptions
from kanbench.paths import find_config


def lightning(command: str, args: list[str]) -> None:
    from kanbench.training.cli import KanbenchCLI

    cli = KanbenchCLI(command, args)
    cli.execute()
    if summary := cli.summary():
        print(summary)


def _read_options(options: Namespace) -> dict[str, Any]:
    return {field.name: getattr(options, field.name, None) for field in fields(ReadOptions)}


def _report(folder: Path) -> int:
    """Write the report, print its verdict, and return the number of failed runs."""
    from kanbench.reporting.report import write_report
    from kanbench.reporting.study import load_study
    from kanbench.reporting.verdict import ranking_text, verdict

    study = load_study(folder)
    page = write_report(study, folder)
    if len(study.datasets) == 1:
        print(ranking_text(study, study.datasets[0]))
    print(*verdict(study), f"Report: {page}", sep="\n")
    return len(study.failures)


def _exit_if_failed(failures: int) -> None:
    if failures:
        sys.exit(f"kanbench: {failures} run(s) failed. The report gives the errors; the same command tries them again.")


def report(options: Namespace) -> None:
    _report(options.folder)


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
        _exit_if_failed(_report(out))


def compare(options: Namespace) -> None:
    from kanbench.study.compare import compare_spec, default_folder, describe, keep_best
    from kanbench.study.sweep import run_sweep

    reading = _read_options(options)
    selection = {"drop": options.drop or [], "group_by": options.group_by, "order_by": options.order_by}
    table = describe(options.file, options.target, ReadOptions(**reading), **selection)
    print(*table.notes, sep="\n", end="\n\n", flush=True)
    if options.dry_run:
        return
    out = options.out or default_folder(options.file, table)
    spec = compare_spec(options.file, table, reading | selection, out)
    run_sweep(spec, out, options.workers)
    failures = _report(out)
    print(keep_best(out, spec.job))
    _exit_if_failed(failures)


def predict(options: Namespace) -> None:
    rows, model = (outputs.seen_from(options.out.parent, path) for path in (options.file, options.run))
    job = f"predicting {rows} with {model}"
    outputs.claim(job, options.out)
    from kanbench.training.predict import predict_file
    from kanbench.training.saved import load_run

    run = load_run(options.run, options.trust)
    with outputs.writing(options.out, job) as partial:
        count, notes = predict_file(run.predictor, options.file, partial, ReadOptions(**_read_options(options)))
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
        export_onnx(run.predictor, partial)
    print(f"Wrote {options.out}")
