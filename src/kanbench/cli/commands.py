"""One function for each subcommand. Imports are local, so that `--help` and `report` never load torch."""

import sys
from argparse import Namespace
from dataclasses import fields
from pathlib import Path
from typing import Any

from kanbench import UserError
from kanbench.data.files.options import ReadOptions
from kanbench.paths import find_config


def lightning(command: str, args: list[str]) -> None:
    args = [part for arg in args for part in (arg.split("=", 1) if arg.startswith("--config=") else [arg])]
    args = [str(find_config(arg)) if flag in ("-c", "--config") else arg for flag, arg in zip(["", *args], args)]
    from kanbench.training.cli import KanbenchCLI

    cli = KanbenchCLI(command, args)
    cli.execute()
    if cli.trainer.is_global_zero:
        print(cli.summary())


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
    spec, out = read_sweep(path, options.datasets), options.out or Path("lightning_logs", path.stem)
    if options.write_configs:
        count = write_configs(spec, out, options.write_configs)
        print(f"Wrote {count} configs to {options.write_configs}. Fit each, then run: kanbench report {out}")
    else:
        run_sweep(spec, out, options.workers, options.scheduler)
        _exit_if_failed(_report(out))


def compare(options: Namespace) -> None:
    from kanbench.study.compare import compare_spec, describe, keep_best
    from kanbench.study.sweep import run_sweep

    reading = _read_options(options)
    selection = {"drop": options.drop or [], "group_by": options.group_by, "order_by": options.order_by}
    table = describe(options.file, options.target, ReadOptions(**reading), **selection)
    print(*table.notes, sep="\n", end="\n\n", flush=True)
    if options.dry_run:
        return
    spec = compare_spec(options.file, table, reading | selection)
    out = options.out or Path("lightning_logs", f"compare_{options.file.name.split('.')[0]}")
    run_sweep(spec, out, options.workers)
    failures = _report(out)
    print(keep_best(out))
    _exit_if_failed(failures)


def predict(options: Namespace) -> None:
    if options.out.exists() and options.file.exists() and options.out.samefile(options.file):
        raise UserError("--out would overwrite the input file.")
    from kanbench.training.predict import predict_file
    from kanbench.training.saved import load_run

    run = load_run(options.run, options.trust)
    print(
        *predict_file(run.predictor, options.file, options.out, ReadOptions(**_read_options(options))),
        sep="\n",
    )


def explain(options: Namespace) -> None:
    from kanbench.explain.page import explain

    print(f"Wrote {explain(options.run, options.out, options.formula, options.data, options.trust)}")


def export(options: Namespace) -> None:
    from kanbench.training.export import export_onnx
    from kanbench.training.saved import load_run

    export_onnx(load_run(options.run, options.trust).predictor, options.out)
    print(f"Wrote {options.out}")
