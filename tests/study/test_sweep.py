import json
import os
import shutil
import subprocess
import sys
import time

import pandas as pd
import psutil
import pytest
import yaml

from kanbench import UserError
from kanbench.paths import CONFIGS
from kanbench.study import pools
from kanbench.study.plan import plan_dataset
from kanbench.study.progress import progress
from kanbench.study.spec import read_sweep

SMALL = {
    "set": {"trainer.max_epochs": 2},
    "grid": {"data.fold": [0, 1]},
    "widths": [2],
    "datasets": ["breast_cancer"],
    "models": {"kan": None, "mlp": {"match": "parameters"}, "linear": None},
}
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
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


@pytest.mark.slow
def test_written_configs_give_the_same_numbers(cli, expected, tmp_path, capsys):
    cli("sweep", write(tmp_path), "--out", tmp_path / "out", "--write-configs", tmp_path / "jobs")
    cli("report", tmp_path / "out")
    assert "6 missing" in capsys.readouterr().out
    for number in range(6):
        cli("fit", "--config", tmp_path / f"jobs/{number}.yaml")
    cli("report", tmp_path / "out")
    assert pd.read_csv(tmp_path / "out/results.csv")[SCORES].equals(expected)


@pytest.mark.slow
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
        {"models": {"kan": {"skip": ["wdths"]}}},
    ],
)
def test_a_wrong_key_stops_the_sweep_before_it_starts(sweep, tmp_path, changes):
    with pytest.raises(SystemExit, match="wdths"):
        sweep(**changes)
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("match", "column", "step"), [("parameters", "parameters", 33), ("flops", "flops_per_row", 69)]
)
def test_matching_finds_the_nearest_size(sweep, match, column, step):
    kan, mlp = sweep(models={"kan": None, "mlp": {"match": match}}, grid={})[column]
    assert abs(kan - mlp) <= step / 2


@pytest.mark.slow
def test_matching_takes_the_references_own_widths(sweep):
    models = {"kan": {"set": {"model.hidden": [12, 2]}}, "mlp": {"match": "parameters"}}
    kan, mlp = sweep(models=models, grid={}, widths=[]).parameters
    assert kan == 10 * (30 * 12 + 12 * 2 + 2 * 2) and abs(kan - mlp) <= 33 / 2


def test_the_time_left_waits_for_evidence_and_leaves_out_compiling():
    with progress(100) as bar:
        bar.start_t -= 60
        bar.n, bar.busy, bar.compiling = 5, 120, 100
        assert "left" not in str(bar)
        bar.n = 50
        assert "about 00:10 left" in str(bar)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "points"), [("paper", 100), ("fair", 345), ("quick", 6), ("strong", 40), ("backbones", 165)]
)
def test_shipped_sweeps_plan(name, points):
    planned = plan_dataset(read_sweep(CONFIGS / f"sweeps/{name}.yaml"), "gamma")
    assert len({point.folder for point in planned}) == points


@pytest.mark.parametrize("name", ["equal_size", "overturn"])
def test_the_studys_checks_have_its_tables_and_splits(name):
    study, check = (yaml.safe_load((CONFIGS / f"sweeps/{own}.yaml").read_bytes()) for own in ("kan_or_mlp", name))
    assert check["set"] == study["set"]
    for dataset, section in check["datasets"].items():
        assert (section or {}) | {"subgroups": None} == study["datasets"][dataset] | {"subgroups": None}


def test_poker_dealt_takes_pokers_widths_only_when_asked():
    path = CONFIGS / "sweeps/paper.yaml"
    assert len(read_sweep(path).datasets) == 9
    assert read_sweep(path, ["poker_dealt"]).datasets["poker_dealt"].widths == list(range(10, 101, 10))


@pytest.mark.slow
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


@pytest.fixture
def deadly_sweep(cli, own_code, tmp_path):
    """Runs a sweep of two points, one of which ends its worker's process. Returns the page, and how many finished."""
    own_code(
        "deadly",
        f"""
        import os, lightning
        class Crash(lightning.Callback):
            def on_train_start(*_):
                assert os.getpid() != {os.getpid()}
                os._exit(9)
        """,
    )
    models = {"kan": {"set": {"trainer.callbacks": [{"class_path": "deadly.Crash"}]}}, "trivial": None}

    def run(*args):
        with pytest.raises(SystemExit, match="1 run.s. failed"):
            cli("sweep", write(tmp_path, models=models, grid={}), "--out", tmp_path / "out", *args)
        return (tmp_path / "out/report.html").read_text(), len(stamps(tmp_path / "out"))

    return run


@pytest.mark.slow
def test_a_point_that_kills_its_worker_fails_alone(deadly_sweep):
    page, finished = deadly_sweep("--workers=2")
    assert "worker process died" in page and finished == 1


@pytest.mark.slow
def test_a_dask_cluster_gives_the_same_numbers(sweep, expected, tmp_path):
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(
        n_workers=1, threads_per_worker=2, processes=False, protocol="tcp", **LOOPBACK
    ) as cluster:
        assert sweep("--scheduler", cluster.scheduler_address)[SCORES].equals(expected)
    assert "Dask" in json.loads((tmp_path / "out/study.json").read_text())["loads"][0]


def planned(tmp_path, **changes):
    """Each model's configs."""
    points = plan_dataset(read_sweep(write(tmp_path, **{"grid": {}} | changes)), "breast_cancer")
    return {model: [point.config for point in points if point.model == model] for model in {p.model for p in points}}


@pytest.mark.parametrize("section", [{"set": {"trainer.gradient_clip_val": 100}}, {"configs": ["recipes/strong"]}])
def test_a_model_with_options_is_still_the_model_of_its_name(tmp_path, section):
    found = planned(tmp_path, models={"mlp": section, "boosting": section})
    assert found["mlp"][0]["model"]["backbone"]["class_path"] == "kanbench.nn.MLP"
    assert found["boosting"][0]["baseline"]["class_path"].endswith("Boosting")


def test_a_model_is_not_run_on_the_data_sets_that_it_skips(tmp_path):
    models = {"kan": {"skip": ["spam"]}, "linear": {"skip": ["breast_cancer"]}}
    assert list(planned(tmp_path, datasets=["breast_cancer", "spam"], models=models)) == ["kan"]


def test_a_skip_may_name_a_member_of_an_optional_group_but_not_the_group(tmp_path):
    datasets = {"absent": {"folder": "nowhere", "optional": True}, "spam": None}
    assert list(read_sweep(write(tmp_path, datasets=datasets, models={"kan": {"skip": ["spam"]}})).datasets) == ["spam"]
    datasets = {"tabarena": {"optional": True}, "spam": None}
    assert read_sweep(write(tmp_path, datasets=datasets, models={"kan": {"skip": ["MIC"]}})).models["kan"].skip
    with pytest.raises(UserError, match="`skip` names 'tabarena'"):
        read_sweep(write(tmp_path, datasets=datasets, models={"kan": {"skip": ["tabarena"]}}))


def test_a_kan_is_not_trained_under_a_name_like_an_mlps(tmp_path):
    deep = {"set": {"model.hidden": [8, 8]}}
    assert len(planned(tmp_path, models={"deep": deep})["deep"][0]["model"]["hidden"]) == 2
    with pytest.raises(UserError, match="mlp_deep would be a KAN.*backbones/mlp.yaml"):
        planned(tmp_path, models={"mlp_deep": deep})


def test_the_narrowest_section_wins(tmp_path):
    (tmp_path / "brief.yaml").write_text("trainer: {max_epochs: 3}")
    found = planned(
        tmp_path,
        configs=["recipes/strong"],
        set={"threads": 2},
        grid={"model.optimizer.lr": [0.1, 0.2]},
        datasets={"breast_cancer": {"configs": ["brief.yaml"]}},
        models={"kan": None, "mlp": {"set": {"model.optimizer.init_args.lr": 0.5}}},
    )
    rates = {model: [c["model"]["optimizer"]["init_args"]["lr"] for c in configs] for model, configs in found.items()}
    assert rates == {"kan": [0.1, 0.2], "mlp": [0.5]}
    assert (found["kan"][0]["trainer"]["max_epochs"], found["kan"][0]["threads"]) == (3, 2)


def test_a_grid_of_classes_keeps_a_grid_of_their_options(tmp_path):
    grid = {"model.optimizer.lr": [0.1, 0.2], "model.optimizer": ["torch.optim.SGD", "torch.optim.Adam"]}
    found = [config["model"]["optimizer"] for config in planned(tmp_path, grid=grid, models=["kan"])["kan"]]
    assert len({(optimizer["class_path"], optimizer["init_args"]["lr"]) for optimizer in found}) == 4


def test_a_grid_of_callbacks_keeps_the_recipes(tmp_path):
    grid = {"trainer.callbacks": [[], [{"class_path": "EMAWeightAveraging"}]]}
    found = planned(tmp_path, configs=["recipes/strong"], grid=grid, models=["kan"])["kan"]
    names = [[callback["class_path"].split(".")[-1] for callback in config["trainer"]["callbacks"]] for config in found]
    assert names == [["KeepBest"], ["KeepBest", "EMAWeightAveraging"]]


BACKBONE = """
import torch, helper
class Net(torch.nn.Linear):
    def __init__(self, widths: list[int]):
        super().__init__(widths[0], widths[-1])
    def forward(self, x):
        return helper.SIGN * super().forward(x)
"""


@pytest.mark.slow
def test_an_edit_to_the_users_code_runs_its_points_again(sweep, own_code, capsys):
    def run(helper, restart=True):
        own_code("helper", helper)
        for name in ("helper", "backbone") if restart else ():
            sys.modules.pop(name, None)
        runs = sweep(models={"mine": {"set": {"model.backbone": "backbone.Net"}}, "trivial": None})
        return runs.test_auroc[runs.model == "mine"].tolist(), capsys.readouterr().out

    own_code("backbone", BACKBONE)
    first, printed = run("SIGN = 1")
    assert "Reused 0 of 4 runs.\n" in printed and "In 2 run(s), plain torch ran" in printed
    assert "Reused 4 of 4 runs.\n" in run('"""A docstring."""\nSIGN = (1)  # a comment')[1]
    second, printed = run("SIGN = -1")
    assert "Reused 2 of 4 runs. The code of 2 has changed" in printed and second != first
    with pytest.raises(SystemExit, match="helper.py has changed since this process imported it"):
        run("SIGN = 2", restart=False)


@pytest.mark.slow
def test_kanbenchs_training_code_is_in_the_fingerprint_and_its_reports_are_not(repo, tmp_path):
    shutil.copytree(repo / "src", tmp_path / "src", ignore=shutil.ignore_patterns("__pycache__", "shipped"))
    script = """
from pathlib import Path
from kanbench.study import code
after = code.fingerprint(frozenset(), on_disk=True)
for name in ("reporting/figures", "explain/page", "nn/edges", "nn/fast/lanes", "data/splits", "training/optim"):
    path = Path(f"kanbench/{name}.py")
    path.write_text(path.read_text("utf-8") + "EDITED = True", "utf-8")
    code._first_seen.clear()
    before, after = after, code.fingerprint(frozenset(), on_disk=True)
    print(after != before)
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path / "src", capture_output=True, text=True)
    assert done.stdout.split() == ["False"] * 2 + ["True"] * 4, done.stderr


@pytest.mark.slow
def test_on_a_cluster_of_one_thread_a_deadly_point_fails_alone(deadly_sweep):
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(n_workers=1, threads_per_worker=1, processes=True, **LOOPBACK) as cluster:
        page, finished = deadly_sweep("--scheduler", cluster.scheduler_address)
    assert "worker process died" in page and finished == 1


@pytest.mark.slow
def test_a_cluster_that_has_lost_its_workers_ends_the_sweep(monkeypatch):
    distributed = pytest.importorskip("distributed")
    monkeypatch.setattr(pools, "EMPTY_CLUSTER_SECONDS", 1)
    with (
        distributed.LocalCluster(n_workers=1, threads_per_worker=1, processes=True, **LOOPBACK) as cluster,
        pools.open_pool(None, cluster.scheduler_address) as pool,
    ):
        assert list(pool.run([os.getpid])) != [os.getpid()]
        cluster.scale(0)
        while pool.client.nthreads():
            time.sleep(0.05)
        with pytest.raises(UserError, match="no workers left"):
            list(pool.run([os.getpid]))
