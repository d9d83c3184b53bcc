"""Runs in processes of their own: DDP, SLURM, signals and locales."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time

import pandas as pd
import pytest
import torch

from kanbench.training.run import evaluate
from kanbench.training.saved import load_run

LOOPBACK = {"MASTER_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}


@pytest.mark.slow
@pytest.mark.parametrize("strategy", ["ddp", "ddp_spawn", "ddp_fork"])
def test_two_processes_train_one_run(command, tmp_path, strategy):
    args = ["fit", "-c", "breast_cancer", "-c", "recipes/strong", "--data.fold=4", "--data.min_batches=8"]
    args += ["--trainer.max_epochs=5", "--trainer.devices=2", f"--trainer.strategy={strategy}"]
    args += ["--trainer.callbacks=LearningRateMonitor"]
    done = subprocess.run([*command, *args], cwd=tmp_path, env=os.environ | LOOPBACK, timeout=200, capture_output=True)
    assert done.returncode == 0 and done.stdout.count(b"Saved in") == 1, done.stderr.decode()
    (folder,) = (tmp_path / "lightning_logs").iterdir()
    found, checkpoint = load_run(folder).result, folder / "checkpoints/final.ckpt"
    assert torch.load(checkpoint)["global_step"] == 5 * 4 and found["test_accuracy"] > 0.9
    assert found["compute_path"] == "kernel" and found["epoch_seconds"] > 0 and found["best_epoch"] is not None
    again = evaluate("test", folder / "config.yaml", {"ckpt_path": checkpoint})
    assert again == {key: pytest.approx(found[key]) for key in again}


@pytest.mark.slow
def test_inside_a_slurm_job(command, gamma_run, tmp_path):
    (tmp_path / "lightning_logs").mkdir()
    stale = torch.load(gamma_run / "checkpoints/final.ckpt")
    stale["state_dict"]["network.layers.0.base_weight"].zero_()
    torch.save(stale, tmp_path / "lightning_logs/hpc_ckpt_1.ckpt")
    job = {"SLURM_NTASKS": "8", "SLURM_JOB_ID": "7", "SLURM_JOB_NAME": "job", "SLURM_PROCID": "3", "SLURM_LOCALID": "3"}
    subprocess.run([*command, "fit", "-c", "gamma"], cwd=tmp_path, env=os.environ | job, check=True)
    folder = tmp_path / "lightning_logs/version_0"
    assert load_run(folder).result["test_loss"] == load_run(gamma_run).result["test_loss"] and any(
        folder.glob("events*")
    )


@pytest.mark.slow
@pytest.mark.parametrize(("sent", "word"), [(signal.SIGTERM, "terminated"), (signal.SIGINT, "interrupted")])
def test_a_run_that_is_cut_short_says_so(command, tmp_path, sent, word):
    args = ["fit", "-c", "spam", "--trainer.max_epochs=100000", "--trainer.enable_progress_bar=false"]
    options = {"stderr": subprocess.PIPE, "text": True, "preexec_fn": lambda: signal.signal(sent, signal.SIG_DFL)}
    with subprocess.Popen([*command, *args], cwd=tmp_path, **options) as process:
        while not any(tmp_path.glob("**/epoch*.ckpt")):
            assert process.poll() is None
            time.sleep(0.05)
        process.send_signal(sent)
        assert word in process.communicate(timeout=60)[1]
    assert process.returncode == 128 + sent and not any(tmp_path.glob("**/result.json"))


@pytest.mark.slow
def test_an_interrupt_ends_a_run_whose_shutdown_hangs(own_code, tmp_path):
    own_code(
        "stuck",
        """
        import signal, time, lightning
        class Stuck(lightning.Callback):
            def on_train_start(self, *_):
                signal.raise_signal(signal.SIGINT)
            def on_exception(self, *_):
                time.sleep(50)
        """,
    )
    script = "import signal, kanbench.cli as c; signal.signal(2, signal.default_int_handler)\n"
    script += "c.SHUTDOWN_SECONDS = 1; c.main()"
    args = ["fit", "-c", "spam", "--trainer.callbacks=stuck.Stuck"]
    done = subprocess.run([sys.executable, "-c", script, *args], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 130 and "did not shut down in time" in done.stderr


@pytest.mark.slow
def test_a_locale_that_is_not_utf_8(repo, tmp_path):
    shutil.copy(repo / "tests/stored/e2f9382/rows.csv", tmp_path)
    (tmp_path / "mine.yaml").write_text("data: {init_args: {path: rows.csv, target: Δt}}", "utf-8")
    legacy = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0", "PYTHONIOENCODING": "cp1252"}
    script = """
import sys, kanbench.cli
for line in sys.argv[1:]:
    sys.argv[1:] = line.split()
    kanbench.cli.main()
"""
    lines = [
        "fit -c table -c mine.yaml --trainer.max_epochs=1",
        "fit -c lightning_logs/version_0/config.yaml",
        "compare rows.csv --target y --dry-run",
    ]
    printed = subprocess.check_output([sys.executable, "-c", script, *lines], cwd=tmp_path, env=legacy)
    first, second = (json.loads(path.read_bytes()) for path in tmp_path.glob("lightning_logs/*/result.json"))
    assert first["test_rmse"] == second["test_rmse"] and "Δt" in pd.read_csv(tmp_path / "rows.csv")
    assert b"\\u0394t: number" in printed
