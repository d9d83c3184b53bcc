"""Refits a comparison's winner, and its KAN, on all the rows, and puts them in `best/` and `kan/`."""

import hashlib
import json
import shutil
import uuid
import zipfile
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from kanbench import UserError, outputs
from kanbench.reporting.files import EXPLANATIONS
from kanbench.reporting.manifest import ERROR_FILE, Point, find_result
from kanbench.reporting.study import Study
from kanbench.results import PREDICTIONS_FILE, Predictions, read_predictions, read_result, save_predictions
from kanbench.study import worker
from kanbench.study.pools import Pool
from kanbench.study.progress import progress
from kanbench.study.settings import applied, look_up
from kanbench.training.decision import DECISION_FILE, Decision

FOLDERS = ("best", "kan")
CHECKPOINT = "checkpoints/final.ckpt"
COPIED = ("config.yaml", CHECKPOINT)
FILES = (*COPIED, PREDICTIONS_FILE, DECISION_FILE, "result.json")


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


def _is_whole(archive: Path) -> bool:
    try:
        with zipfile.ZipFile(archive) as opened:
            return opened.testzip() is None
    except OSError, zipfile.BadZipFile:
        return False


def discard_if_damaged(folder: Path, needs_model: bool = False) -> None:
    """Take the result from a point's run if a file that `compare` needs is not sound, so that it is run again."""
    while (found := find_result(folder)) and not found[1].get("diverged"):
        run, result = found
        with suppress(UserError):
            if result["rows_val"] or result["rows_test"]:
                read_predictions(run)
            if not needs_model or _is_whole(run / CHECKPOINT) and (run / "config.yaml").is_file():
                return
        (run / "result.json").unlink()


def refit(models: list[str], study: Study, points: list[Point], out: Path, pool: Pool) -> dict[str, Path]:
    """Each model's run on all the rows. One that exists is reused."""
    wanted = {}
    for model in dict.fromkeys(models):
        runs = study.chosen.run[study.chosen.model == model]
        point = next(point for point in points if runs.iloc[0].startswith(f"{point.folder}/"))
        wanted[model] = _on_all_rows(point, [json.loads((out / run / "result.json").read_bytes()) for run in runs])
        discard_if_damaged(out / wanted[model].folder, needs_model=True)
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


@dataclass
class Refit:
    """No row is left to test it on, so the folds' models stand in for it."""

    run: Path
    folds: pd.DataFrame  # their results
    held_out: Predictions  # theirs, for their test rows
    summary: str  # of how good those are
    decision: Decision | None

    def result(self) -> str:
        means = self.folds.filter(regex="^test_").astype(float).mean().dropna().to_dict()
        added = means | {"test_scores_from_folds": len(self.folds), "held_out_summary": self.summary}
        return json.dumps(read_result(self.run) | added, indent=1) + "\n"


def hand_over(refit: Refit | None, folder: Path, job: str) -> None:
    """Copy a refit into the folder. With none, only take out what was there."""
    result = folder / "result.json"
    if refit is None or not result.exists() or result.read_bytes() != refit.result().encode():
        # All of the old model goes first, so that a kill cannot leave a mixture. Its explanations go with it.
        for name in (*reversed(FILES), *EXPLANATIONS):
            outputs.discard(folder / name)
    if refit is None:
        return
    if refit.decision:
        outputs.write_text(folder / DECISION_FILE, refit.decision.as_json(), job)
    else:
        outputs.discard(folder / DECISION_FILE)
    for name in COPIED:
        with outputs.writing(folder / name, job) as partial_file:
            shutil.copyfile(refit.run / name, partial_file)
    validated = {"val": read_predictions(refit.run, "val")} if read_result(refit.run)["rows_val"] else {}
    with outputs.writing(folder / PREDICTIONS_FILE, job) as partial_file:
        save_predictions(partial_file, validated | {"test": refit.held_out})
    outputs.write_text(result, refit.result(), job)
