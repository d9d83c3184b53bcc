"""Refits a comparison's winner, and its KAN, on all the rows, and puts them in `best/` and `kan/`."""

import hashlib
import json
import shutil
import uuid
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from kanbench import UserError, outputs
from kanbench.reporting.files import EXPLANATIONS
from kanbench.reporting.manifest import ERROR_FILE, Point, find_result
from kanbench.reporting.study import Study
from kanbench.results import PREDICTIONS_FILE
from kanbench.study import worker
from kanbench.study.pools import Pool
from kanbench.study.progress import progress
from kanbench.study.settings import applied, look_up
from kanbench.training.decision import DECISION_FILE, Decision

FOLDERS = ("best", "kan")
COPIED = ("config.yaml", "checkpoints/final.ckpt", PREDICTIONS_FILE)
FILES = (*COPIED, DECISION_FILE, "result.json")


def _settled(config: dict[str, Any], results: list[dict[str, Any]]) -> dict[str, Any]:
    """What the validation rows chose in each fold, such as the length of training, as settings: the median of each."""
    if config["baseline"]:
        chosen = [options for result in results for options in result["settled"]]
        return {f"baseline.{key}": sorted(own[key] for own in chosen)[len(chosen) // 2] for key in chosen[0]}
    epochs = sorted(result["best_epoch"] for result in results)[len(results) // 2] + 1
    # The schedule keeps its length, so that training stops at the same point along it.
    return {"trainer.max_epochs": epochs, "model.lr_scheduler.T_max": config["trainer"]["max_epochs"]}


def _on_all_rows(point: Point, results: list[dict[str, Any]]) -> Point:
    """A bag's members cover all the rows between them. Otherwise none is held out, so that the latest count too."""
    settings: dict[str, Any] = {"data.split": "none", "data.fold": 0}
    if look_up(point.config, "data.members") == 1 or look_up(point.config, "data.order_by"):
        settings |= {"data.val_fraction": 0.0} | _settled(point.config, results)
    config = applied(point.config, settings)
    digest = hashlib.sha256(json.dumps([config, point.table, point.code], sort_keys=True).encode()).hexdigest()[:10]
    return replace(point, config=config, folder=f"refits/{point.model}-{digest}")


def refit(models: list[str], study: Study, points: list[Point], out: Path, pool: Pool) -> dict[str, Path]:
    """Each model's run on all the rows. One that exists is reused."""
    wanted = {}
    for model in dict.fromkeys(models):
        runs = study.chosen.run[study.chosen.model == model]
        point = next(point for point in points if runs.iloc[0].startswith(f"{point.folder}/"))
        wanted[model] = _on_all_rows(point, [json.loads((out / run / "result.json").read_bytes()) for run in runs])
    with progress(len(wanted), "Refitting on all the rows") as bar:
        for _ in pool.run(partial(worker.run, point, out.resolve(), uuid.uuid4().hex) for point in wanted.values()):
            bar.update()
    folders = {}
    for model, point in wanted.items():
        found = find_result(out / point.folder)
        if found is None or found[1].get("diverged"):
            why = (
                found[1]["diverged"] if found else (out / point.folder / ERROR_FILE).read_text("utf-8").splitlines()[0]
            )
            raise UserError(f"refitting {model} on all the rows failed: {why}")
        folders[model] = found[0]
    return folders


def _result(run: Path, folds: pd.DataFrame) -> dict[str, Any]:
    """No row is left to test the refit on, so its test scores are the means of the folds'."""
    means = folds.filter(regex="^test_").astype(float).mean().dropna().to_dict()
    return json.loads((run / "result.json").read_bytes()) | means | {"test_scores_from_folds": len(folds)}


def hand_over(run: Path | None, folds: pd.DataFrame, decision: Decision | None, folder: Path, job: str) -> None:
    """Copy a refit into the folder. With no run, only take out what was there."""
    result = None if run is None else json.dumps(_result(run, folds), indent=1) + "\n"
    if not (folder / "result.json").exists() or (folder / "result.json").read_text("utf-8") != result:
        # All of the old model goes first, so that a kill cannot leave a mixture. Its explanations go with it.
        for name in (*reversed(FILES), *EXPLANATIONS):
            outputs.discard(folder / name)
    if run is None or result is None:
        return
    if decision:
        outputs.write_text(folder / DECISION_FILE, decision.as_json(), job)
    else:
        outputs.discard(folder / DECISION_FILE)
    for name in COPIED:
        if (run / name).exists():
            with outputs.writing(folder / name, job) as partial_file:
                shutil.copyfile(run / name, partial_file)
    outputs.write_text(folder / "result.json", result, job)
