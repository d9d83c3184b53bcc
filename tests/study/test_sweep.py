import json
import shutil
import subprocess
import sys
import time

import pandas as pd
import psutil
import pytest
import yaml

from kanbench.paths import CONFIGS
from kanbench.study.plan import plan_dataset
from kanbench.study.spec import read_sweep

SMALL = {
    "set": {"trainer.max_epochs": 2},
    "grid": {"data.fold": [0, 1]},
    "widths": [2],
    "datasets": ["breast_cancer"],
    "models": {"kan": None, "mlp": {"match": "parameters"}, "linear": None},
}
SCORES = ["model", "fold", "val_auroc", "test_auroc"]


def write(folder, **changes):
    (folder / "sweep.yaml").write_text(yaml.safe_dump(SMALL | changes, sort_keys=False))
    return folder / "sweep.yaml"


def stamps(out):
    return {path: path.stat().st_mtime_ns for path in out.glob("runs/**/result.json")}


@pytest.fixture
def sweep(cli, tmp_path):
    def run(*args, **changes):
        cli("sweep", write(tmp_path, **changes), "--out", tmp_path / "out", "--workers=1", *args)
        return pd.read_csv(tmp_path / "out/results.csv")

    return run


@pytest.fixture(scope="module")
def expected(cli, tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    cli("sweep", write(folder), "--out", folder, "--workers=1")
    return pd.read_csv(folder / "results.csv")[SCORES]


def test_written_configs_give_the_same_numbers(cli, expected, tmp_path, capsys):
    cli("sweep", write(tmp_path), "--out", tmp_path / "out", "--write-configs", tmp_path / "jobs")
    cli("report", tmp_path / "out")
    assert "6 missing" in capsys.readouterr().out
    for number in range(6):
        cli("fit", "--config", tmp_path / f"jobs/{number}.yaml")
    cli("report", tmp_path / "out")
    assert pd.read_csv(tmp_path / "out/results.csv")[SCORES].equals(expected)


def test_only_changed_points_run_again(sweep, customers, tmp_path):
    path, out = shutil.copy(customers, tmp_path / "mine.csv"), tmp_path / "out"
    options = {
        "datasets": {"mine": {"configs": ["table"], "set": {"data.path": str(path), "data.target": "tier"}}},
        "grid": {},
    }
    sweep(**options, models=["kan", "trivial"])
    before = stamps(out)
    assert len(sweep(**options, models=["kan", "trivial"], widths=[3])) == 2
    assert before.items() < stamps(out).items() and len(stamps(out)) == 3
    pd.read_csv(path)[:500].to_csv(path, index=False)
    assert sweep(**options, models=["trivial"]).rows_test.tolist() == [100]


def test_a_failed_point_is_recorded_and_the_rest_go_on(sweep, tmp_path):
    with pytest.raises(SystemExit, match="3 run.s. failed"):
        sweep(
            grid={"model.optimizer.lr": [1e30, 0.01]},
            models=["kan"],
            datasets=["breast_cancer", "dry_bean"],
            widths=[2],
            set={"data.batch_size": 64},
        )
    page = (tmp_path / "out/report.html").read_text()
    assert "not finite" in page and "could not download" in page and len(pd.read_csv(tmp_path / "out/results.csv")) == 1


@pytest.mark.parametrize(
    "changes",
    [
        {"wdths": [1]},
        {"widths": "wdths"},
        {"set": {"trainer.wdths": 1}},
        {"grid": {"data.wdths": [1]}},
        {"grid": {"data.fold": [0, "wdths"]}},
        {"models": {"kan": None, "mlp": {"wdths": [1]}}},
        {"models": {"kan": None, "wdths": None}},
    ],
)
def test_a_wrong_key_stops_the_sweep_before_it_starts(sweep, tmp_path, changes):
    with pytest.raises(SystemExit, match="wdths"):
        sweep(**changes)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("match", "column", "step"), [("parameters", "parameters", 33), ("flops", "flops_per_row", 69)]
)
def test_matching_finds_the_nearest_size(sweep, match, column, step):
    kan, mlp = sweep(models={"kan": None, "mlp": {"match": match}}, grid={})[column]
    assert abs(kan - mlp) <= step / 2


@pytest.mark.parametrize(
    ("name", "points"), [("paper", 100), ("fair", 345), ("quick", 35), ("strong", 40), ("backbones", 165)]
)
def test_shipped_sweeps_plan(name, points):
    planned = plan_dataset(read_sweep(CONFIGS / f"sweeps/{name}.yaml"), "gamma")
    assert len({point.folder for point in planned}) == points


def test_poker_dealt_takes_pokers_widths_only_when_asked():
    path = CONFIGS / "sweeps/paper.yaml"
    assert len(read_sweep(path).datasets) == 9
    assert read_sweep(path, ["poker_dealt"]).datasets["poker_dealt"].widths == list(range(10, 101, 10))


def test_a_killed_sweep_leaves_no_worker_and_resumes(repo, sweep, expected, tmp_path):
    out, widths = tmp_path / "out", [2, 3, 4, 5]
    command = [
        sys.executable,
        repo / "src/main.py",
        "sweep",
        write(tmp_path, widths=widths),
        "--out",
        out,
        "--workers=2",
    ]
    with psutil.Popen(command, stderr=subprocess.DEVNULL) as process:
        while not stamps(out):
            assert process.poll() is None
            time.sleep(0.02)
        workers = process.children(recursive=True)
        process.kill()
    _, alive = psutil.wait_procs(workers, timeout=10)
    assert len(workers) >= 2 and all(worker.status() == psutil.STATUS_ZOMBIE for worker in alive)
    before = stamps(out)
    found = sweep(widths=widths)
    assert len(before) < len(found) == len(stamps(out)) == 18 and before.items() <= stamps(out).items()
    assert len(found[SCORES].merge(expected)) == len(expected)


def test_a_point_that_kills_its_worker_fails_alone(repo, tmp_path):
    (tmp_path / "crash.py").write_text(
        "import os, lightning\nclass Crash(lightning.Callback):\n def on_train_start(*_): os._exit(9)"
    )
    models = {"kan": {"set": {"trainer.callbacks": [{"class_path": "crash.Crash"}]}}, "trivial": None}
    script = "from kanbench.cli import main; main()"
    command = [
        sys.executable,
        "-c",
        script,
        "sweep",
        write(tmp_path, models=models, grid={}),
        "--out=out",
        "--workers=2",
    ]
    assert subprocess.run(command, cwd=tmp_path, capture_output=True).returncode == 1
    assert "worker process died" in (tmp_path / "out/report.html").read_text() and len(stamps(tmp_path / "out")) == 1


def test_a_dask_cluster_gives_the_same_numbers(sweep, expected, tmp_path):
    distributed = pytest.importorskip("distributed")
    local = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "worker_dashboard_address": "127.0.0.1:0",
    }
    with distributed.LocalCluster(n_workers=1, threads_per_worker=2, processes=True, **local) as cluster:
        assert sweep("--scheduler", cluster.scheduler_address)[SCORES].equals(expected)
    assert "Dask" in json.loads((tmp_path / "out/study.json").read_text())["loads"][0]
