import json
import os
import subprocess
import sys

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from kanbench.paths import CONFIGS
from kanbench.reporting.results import KEYS


def result(run):
    return json.loads((run / "result.json").read_text())


def scores(run):
    return {key: value for key, value in result(run).items() if key.startswith(("val_", "test_"))}


def test_a_run_leaves_its_files(gamma_run):
    found = result(gamma_run)
    assert set(KEYS) <= set(found) and found["test_accuracy"] > 0.84 and found["parameters"] == 1200
    assert found["epoch_seconds"] > 0 and found["torch_version"] and found["test_rmse"] is None
    assert found["papi_flops_per_row"] != 0 and bool(found["papi_flops_per_row"]) != bool(found["papi_unavailable"])
    for path in (gamma_run / "checkpoints").iterdir():
        assert "kanbench." not in repr(torch.load(path, weights_only=True))
    events = EventAccumulator(str(gamma_run)).Reload()
    assert len(events.Scalars("train_loss")) == 10 and "confusion_matrix" in events.Tags()["images"]
    assert events.Scalars("final/test_accuracy")[0].value == pytest.approx(found["test_accuracy"])
    assert events.PluginTagToContent("hparams")


def test_the_script_prints_a_table_and_no_warning(repo, tmp_path):
    command = [sys.executable, repo / "src/main.py", "fit", "--config", "configs/breast_cancer.yaml"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert (
        done.stderr == "" and "accuracy" in done.stdout and (tmp_path / "lightning_logs/version_0/result.json").exists()
    )


@pytest.mark.parametrize(
    "path", [*CONFIGS.glob("backbones/*"), *CONFIGS.glob("baselines/*")], ids=lambda path: path.stem
)
def test_every_model_config_learns(fit, path):
    accuracy = result(fit("-c", "breast_cancer", "-c", path, "--data.batch_size=64"))["test_accuracy"]
    assert accuracy == pytest.approx(0.63, abs=0.01) if path.stem == "trivial" else accuracy > 0.88


@pytest.mark.parametrize("name", ["spam", "adult", "shuttle", "poker_dealt", "musk", "dry_bean", "diabetes"])
@pytest.mark.parametrize("backbone", ["kan", "mlp"])
def test_every_data_config_runs(fit, real_data, name, backbone):
    if name in ("musk", "dry_bean", "diabetes"):
        real_data(f"{name}.csv.gz")
    options = ["--data.hands=3000"] if name == "poker_dealt" else []
    found = result(fit("-c", name, "-c", f"backbones/{backbone}", "--trainer.max_steps=3", *options))
    assert (found["dataset"], found["model"]) == (name, backbone) and 0 < found["test_accuracy"] <= 1


def test_regression_is_reported_in_the_users_units(spend_run):
    found = result(spend_run)
    assert 15 < found["test_rmse"] < 60 and found["test_r2"] > 0.97 and found["test_accuracy"] is None


@pytest.mark.parametrize("extra", [["-c", "backbones/paper_mlp"], ["-c", "recipes/strong"]])
def test_runs_repeat_and_resume_exactly(fit, extra):
    options = ("-c", "breast_cancer", *extra, "--data.batch_size=64")
    whole, half = fit(*options, "--trainer.max_epochs=4"), fit(*options, "--trainer.max_epochs=2")
    assert scores(fit("-c", whole / "config.yaml")) == scores(whole)
    resumed = fit("-c", whole / "config.yaml", "--ckpt_path", next(half.glob("checkpoints/epoch*")))
    assert scores(resumed) == scores(whole)


def test_the_optimiser_is_replaceable(fit):
    run = fit(
        "-c",
        "breast_cancer",
        "--model.optimizer=torch.optim.SGD",
        "--model.optimizer.lr=0.3",
        "--model.lr_scheduler=null",
    )
    group = torch.load(run / "checkpoints/final.ckpt")["optimizer_states"][0]["param_groups"][0]
    assert group["lr"] == 0.3 and "nesterov" in group


def test_test_repeats_the_scores_and_refuses_another_split(cli, gamma_run, capsys):
    args = ("-c", gamma_run / "config.yaml", "--ckpt_path", gamma_run / "checkpoints/final.ckpt")
    for command, key in (("test", "test_auroc"), ("validate", "val_auroc")):
        cli(command, *args)
        assert f"{result(gamma_run)[key]:.4f}" in capsys.readouterr().out
    with pytest.raises(SystemExit, match="another split"):
        cli("test", *args, "--data.fold=1")


def test_two_processes_count_each_test_row_once(repo, cli, tmp_path, capsys):
    args = [
        "fit",
        "-c",
        "breast_cancer",
        "--data.fold=4",
        "--data.batch_size=50",
        "--trainer.accelerator=cpu",
    ]
    args += ["--trainer.devices=2", "--trainer.strategy=ddp"]
    environment = os.environ | {
        "MASTER_ADDR": "127.0.0.1",
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    }
    subprocess.run(
        [sys.executable, repo / "src/main.py", *args], cwd=tmp_path, env=environment, check=True, timeout=120
    )
    (run,) = (tmp_path / "lightning_logs").iterdir()
    found = result(run)
    assert found["rows_test"] % 2 == 1 and torch.load(run / "checkpoints/final.ckpt")["global_step"] == 40
    alone = ("--trainer.devices=1", "--trainer.strategy=auto", "--trainer.default_root_dir", tmp_path)
    cli("test", "-c", run / "config.yaml", "--ckpt_path", run / "checkpoints/final.ckpt", *alone)
    printed = capsys.readouterr().out
    assert all(f"{found[key]:.4f}" in printed for key in ("test_accuracy", "test_f1", "test_auroc"))


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["-c", "iris"], "no config file iris.*dry_bean"),
        (["--data", "Iris"], "Iris"),
        ([], "data"),
        (["-c", "spam", "--model.depth=3"], "model.depth"),
        (["-c", "spam", "--data.fold=9"], "fold must be from 0 to 4"),
        (["-c", "spam", "--data.fold=x"], "fold"),
        (["-c", "spam", "--model.backbone.degree=9"], "degree 1 to 5"),
        (["-c", "spam", "--model.optimizer.lr=-1"], "learning rate"),
        (["-c", "spam", "--data.drop=[nothing]"], "no column 'nothing'"),
        (["-c", "spam", "--ckpt_path", __file__], "damaged"),
        (["-c", __file__], "parsing config.*line"),
        (["-c", "dry_bean"], "could not download"),
        (["-c", "breast_cancer", "--model.optimizer.lr=1e30"], "not finite"),
    ],
)
def test_a_mistake_gets_a_short_message(fit, args, message):
    with pytest.raises(SystemExit, match=message) as caught:
        fit(*args)
    assert len(str(caught.value).splitlines()) <= 2
