import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from kanbench.data.datasets import Gamma
from kanbench.paths import CONFIGS
from kanbench.results import KEYS
from kanbench.training import metrics, run
from kanbench.training.saved import load_run


def result(folder):
    return json.loads((folder / "result.json").read_text())


def scores(folder):
    return {key: value for key, value in result(folder).items() if key.startswith(("val_", "test_"))}


def test_a_run_leaves_its_files(gamma_run):
    found = result(gamma_run)
    assert set(KEYS) <= set(found) and found["test_accuracy"] > 0.84 and found["parameters"] == 1200
    assert found["epoch_seconds"] > 0 and found["torch_version"] and found["test_rmse"] is None
    assert found["papi_flops_per_row"] != 0 and bool(found["papi_flops_per_row"]) != bool(found["papi_unavailable"])
    for path in (gamma_run / "checkpoints").iterdir():
        assert "hyper_parameters" not in torch.load(path, weights_only=True)  # LightningCLI would import from them
    assert (found["compute_path"], found["plain_because"]) == ("kernel", None)
    events = EventAccumulator(str(gamma_run)).Reload()
    assert len(events.Scalars("train_loss")) == 10 and "confusion_matrix/text_summary" in events.Tags()["tensors"]
    assert events.Scalars("final/test_accuracy")[0].value == pytest.approx(found["test_accuracy"])
    assert events.PluginTagToContent("hparams")


@pytest.mark.slow
def test_the_script_prints_a_table_and_no_warning(repo, tmp_path):
    command = [
        sys.executable,
        repo / "src/main.py",
        "fit",
        "--config",
        "configs/breast_cancer.yaml",
        "-c",
        "recipes/strong",
    ]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert (
        done.stderr == "" and "accuracy" in done.stdout and (tmp_path / "lightning_logs/version_0/result.json").exists()
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "path", [*CONFIGS.glob("backbones/*"), *CONFIGS.glob("baselines/*")], ids=lambda path: path.stem
)
def test_every_model_config_learns(fit, path):
    accuracy = result(fit("-c", "breast_cancer", "-c", path, "--data.batch_size=64"))["test_accuracy"]
    assert accuracy == pytest.approx(0.63, abs=0.01) if path.stem == "trivial" else accuracy > 0.88


@pytest.mark.slow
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


@pytest.mark.slow
@pytest.mark.parametrize("extra", [["-c", "backbones/paper_mlp"], ["-c", "recipes/strong"]])
def test_runs_repeat_and_resume_exactly(fit, extra):
    every_epoch = ("--trainer.callbacks=ModelCheckpoint", "--trainer.callbacks.save_top_k=-1")
    whole = fit("-c", "breast_cancer", *extra, "--data.batch_size=64", "--trainer.max_epochs=4", *every_epoch)
    assert scores(fit("-c", whole / "config.yaml")) == scores(whole)
    resumed = fit("-c", whole / "config.yaml", "--ckpt_path", next(whole.glob("checkpoints/epoch=1*")))
    assert scores(resumed) == scores(whole)


def test_the_optimiser_is_replaceable(fit):
    folder = fit(
        "-c",
        "breast_cancer",
        "--model.optimizer=torch.optim.SGD",
        "--model.optimizer.lr=0.3",
        "--model.lr_scheduler=null",
    )
    group = torch.load(folder / "checkpoints/final.ckpt")["optimizer_states"][0]["param_groups"][0]
    assert group["lr"] == 0.3 and "nesterov" in group


def test_test_repeats_the_scores_and_refuses_another_split(cli, gamma_run, printed_score):
    args = ("-c", gamma_run / "config.yaml", "--ckpt_path", gamma_run / "checkpoints/final.ckpt")
    for command, key in (("test", "test_auroc"), ("validate", "val_auroc")):
        assert printed_score("AUROC", command, *args) == round(result(gamma_run)[key], 4)
    with pytest.raises(SystemExit, match="another split"):
        cli("test", *args, "--data.fold=1")


def test_dry_bean_trains_on_the_kernel_path(fit, real_data):
    real_data("dry_bean.csv.gz")
    found = result(fit("--config", "configs/dry_bean.yaml"))
    assert found["compute_path"] == "kernel" and found["test_accuracy"] > 0.92


@pytest.mark.slow
def test_the_function_and_the_command_make_the_same_run(gamma_run, tmp_path):
    folder = run.fit("gamma", {"trainer": {"default_root_dir": tmp_path}})
    assert scores(folder) == scores(gamma_run) == scores(run.fit(folder / "config.yaml"))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["version_0", "version_1"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "callback",
    [
        "StochasticWeightAveraging, init_args: {swa_lrs: 0.01}",
        "ModelPruning, init_args: {pruning_fn: l1_unstructured, parameter_names: [weight]}",
    ],
)
def test_a_config_with_awkward_values_can_be_run_again(fit, callback):
    first = fit("-c", "breast_cancer", "-c", "backbones/mlp", f"--trainer.callbacks={{class_path: {callback}}}")
    assert scores(fit("-c", first / "config.yaml")) == scores(first)


def test_a_smoke_test_leaves_nothing(tmp_path):
    assert run.fit("spam", {"trainer.fast_dev_run": True, "trainer.default_root_dir": tmp_path}) is None
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["gamma_run", "spend_run", "tier_run"])
def test_stored_predictions_give_the_scores_again(name, request):
    stored = load_run(request.getfixturevalue(name))
    data = stored.data()
    for part in ("val", "test"):
        found = stored.predictions(part)
        assert found.rows.tolist() == sorted(getattr(data.prepared.split, part))
        assert (found.target == data.table.target[found.rows]).all()
        live = stored.predictor.predict(data.table.features.iloc[found.rows])
        np.testing.assert_allclose(found.answers, live, atol=1e-3)
        for metric, value in metrics.score(found.answers, found.target).items():
            assert value == pytest.approx(stored.result[f"{part}_{metric}"], rel=1e-3)


def test_predictions_are_compact(gamma_run):
    rows = result(gamma_run)["rows_val"] + result(gamma_run)["rows_test"]
    assert (gamma_run / "predictions.parquet").stat().st_size < 4 * rows


def test_loading_a_checkpoint_leaves_the_datamodule_alone(gamma_run):
    data = Gamma(scaling="quantile")
    prepared = data.prepared
    other = data.with_preprocessing(load_run(gamma_run).preprocessing)
    assert data.prepared is prepared and other.prepared.tensors["test"][0].abs().max() > 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["-c", "iris"], "no config file iris.*dry_bean"),
        (["--data", "Tulips"], "Tulips"),
        ([], "data"),
        (["-c", "spam", "--model.depth=3"], "model.depth"),
        (["-c", "spam", "--data.fold=9"], "fold must be from 0 to 4"),
        (["-c", "spam", "--data.fold=x"], "fold"),
        (["-c", "spam", "--model.backbone.degree=9"], "degree 1 to 5"),
        (["-c", "spam", "--model.optimizer.lr=-1"], "learning rate"),
        (["-c", "spam", "--data.drop=[nothing]"], "no column 'nothing'"),
        (["-c", "spam", "--ckpt_path", __file__], "damaged"),
        (["-c", __file__], "parsing config.*line"),
        (["-c", "spam", "--model=kanbench.nn.KAN"], "not a subclass of TabularModule"),
        (["-c", "spam", "--data.class_weight={maybe: 2}"], "classes are: 0, 1"),
        (["-c", "spam", "--model.loss=CrossEntropyLoss", "--model.loss.weight=[1, 2, 3]"], "does not suit"),
        (["-c", "spam", "--threads=0"], "at least 1"),
        (["-c", "dry_bean"], "could not download"),
        (["-c", "breast_cancer", "--model.optimizer.lr=1e30"], "not finite"),
    ],
)
def test_a_mistake_gets_a_short_message(fit, args, message):
    with pytest.raises(SystemExit, match=message) as caught:
        fit(*args)
    assert len(str(caught.value).splitlines()) <= 2
