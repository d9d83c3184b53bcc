"""What a Lightning user expects of a template: a CLI to subclass, torchmetrics, and callbacks that measure."""

import ast
import json
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from lightning.pytorch.callbacks import EarlyStopping
from lightning.pytorch.cli import LightningCLI
from sklearn.metrics import matthews_corrcoef, mean_absolute_percentage_error
from torch.utils.flop_counter import FlopCounterMode

from kanbench import UserError
from kanbench.data.base import TableModule
from kanbench.data.datasets import BreastCancer
from kanbench.training import run
from kanbench.training.callbacks import EpochTimer, FlopCounter
from kanbench.training.cli import KanbenchCLI
from kanbench.training.module import TabularModule
from kanbench.training.saved import load_run

SHORT = ["--trainer.max_epochs=2", "--trainer.enable_progress_bar=false"]


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["main.py"])


def test_a_subclass_has_its_arguments_and_hooks():
    calls = []

    class Mine(KanbenchCLI):
        def add_arguments_to_parser(self, parser):
            parser.add_argument("--rows", type=int, default=64)
            parser.link_arguments("rows", "data.init_args.batch_size")
            parser.add_lightning_class_args(EarlyStopping, "stopping")
            parser.set_defaults({"stopping.monitor": "val_loss", "stopping.min_delta": 9.0, "stopping.patience": 1})

        def before_instantiate_classes(self):
            self.config.fit.model.hidden = [3]

        def before_fit(self):
            calls.append(self.trainer.global_step)

        def after_fit(self):
            calls.append(self.trainer.global_step)

    cli = Mine(args=["fit", "-c", "breast_cancer", "--rows=100", *SHORT, "--trainer.max_epochs=9"])
    stored = load_run(cli.writer.folder)
    assert isinstance(cli, LightningCLI) and calls == [0, 2 * 4] and stored.result["width"] == 3
    assert stored.config["rows"] == 100 and stored.data().batch_size == 100
    again = Mine(args=["fit", "-c", stored.folder / "config.yaml"])
    assert load_run(again.writer.folder).result["test_loss"] == stored.result["test_loss"]
    assert {EpochTimer, FlopCounter} <= set(map(type, cli.trainer.callbacks))


def test_classes_and_options_can_be_given_in_python():
    options = {"fit": {"data": {"fold": 2}, "trainer": {"enable_progress_bar": False}}}
    cli = KanbenchCLI(TabularModule, BreastCancer, args=options, trainer_defaults={"max_epochs": 1})
    stored = load_run(cli.writer.folder)
    assert stored.data().fold == 2 and cli.trainer.current_epoch == 1


def test_without_running_it_builds_the_objects_and_writes_nothing(tmp_path):
    cli = KanbenchCLI(args=["-c", "breast_cancer", *SHORT], run=False)
    assert not list(tmp_path.iterdir())
    cli.trainer.fit(cli.model, cli.datamodule)
    (scores,) = cli.trainer.test(cli.model, cli.datamodule, verbose=False)
    result = load_run("lightning_logs/version_0").result
    assert result["test_auroc"] == pytest.approx(scores["test_auroc"]) and result["flops_per_row"] > 0


def test_lightnings_own_cli_takes_a_runs_config():
    stored = load_run(run.fit("breast_cancer", "recipes/strong", {"trainer.max_epochs": 2}))
    args = ["--config", str(stored.folder / "config.yaml")]
    cli = LightningCLI(TabularModule, TableModule, subclass_mode_data=True, args=args, run=False)
    cli.trainer.fit(cli.model, cli.datamodule)
    (scores,) = cli.trainer.test(cli.model, cli.datamodule, verbose=False)
    assert scores["test_loss"] == pytest.approx(stored.result["test_loss"])


def test_a_checkpoint_cannot_override_the_command_line(cli, own_code, gamma_run, printed_score):
    own_code("stranger", "raise SystemExit('imported')")
    checkpoint = torch.load(gamma_run / "checkpoints/final.ckpt")
    torch.save(checkpoint | {"hyper_parameters": {"backbone": {"class_path": "stranger.Net"}}}, "their.ckpt")
    found = printed_score("AUROC", "test", "-c", gamma_run / "config.yaml", "--ckpt_path=their.ckpt")
    assert found == round(load_run(gamma_run).result["test_auroc"], 4)


def optimizer_of(folder):
    return torch.load(folder / "checkpoints/final.ckpt")["optimizer_states"][0]["param_groups"][0]


def test_lightnings_options_for_the_optimiser(fit):
    scheduler = "torch.optim.lr_scheduler.ReduceLROnPlateau"
    never_better = ["--lr_scheduler.patience=0", "--lr_scheduler.threshold=0.99", "--lr_scheduler.factor=0.5"]
    options = ["--optimizer=SGD", "--optimizer.lr=0.4", f"--lr_scheduler={scheduler}", *never_better]
    group = optimizer_of(fit("-c", "breast_cancer", *options, "--trainer.max_epochs=3"))
    assert group["lr"] == 0.1 and "nesterov" in group


@pytest.mark.slow
@pytest.mark.parametrize("recipe", [[], ["-c", "recipes/strong"]])
@pytest.mark.parametrize(
    "naming",
    [
        "--model.optimizer=torch.optim.Adam",
        "--model={optimizer: {class_path: Adam, init_args: {eps: 1e-7}}}",
        "--config=adam.yaml",
    ],
)
def test_another_class_starts_from_its_own_defaults(fit, tmp_path, recipe, naming):
    (tmp_path / "adam.yaml").write_text("optimizer: {class_path: torch.optim.Adam}")
    group = optimizer_of(fit("-c", "breast_cancer", *recipe, naming, *SHORT))
    assert (group["weight_decay"], group["initial_lr"]) == (0, 0.001) and ("eps" in naming) == (group["eps"] == 1e-7)


@pytest.mark.parametrize("model", ["backbones/kan", "baselines/linear"])
def test_any_torchmetric_is_reported(model):
    per_class = {"class_path": "MulticlassRecall", "init_args": {"average": None}}
    metrics = ["torchmetrics.classification.MulticlassCalibrationError", "MatthewsCorrCoef", per_class]
    stored = load_run(run.fit("breast_cancer", model, {"metrics": [*metrics, "MeanAbsolutePercentageError"]}))
    result, test = stored.result, stored.predictions()
    assert result["test_matthews_corr_coef"] == pytest.approx(matthews_corrcoef(test.target, test.answers.argmax(1)))
    assert result["test_multiclass_recall_1"] == pytest.approx(result["test_positive_recall"])
    assert 0 < result["val_multiclass_calibration_error"] < 0.5
    assert result["test_mean_absolute_percentage_error"] is None


def test_a_torchmetric_scores_a_regression_in_its_units_and_can_be_monitored(fit_table, customers):
    name = "mean_absolute_percentage_error"
    saver = json.dumps({"class_path": "ModelCheckpoint", "init_args": {"monitor": f"val_{name}", "mode": "max"}})
    options = ["--metrics+=torchmetrics.MeanAbsolutePercentageError", f"--trainer.callbacks={saver}"]
    stored = load_run(fit_table(customers, "spend", "--data.drop=[tier]", *options))
    test = stored.predictions()
    assert stored.result[f"test_{name}"] == pytest.approx(mean_absolute_percentage_error(test.target, test.answers))
    assert stored.result["best_epoch"] < 2


@pytest.mark.parametrize(
    ("metrics", "message"),
    [(["Nothing"], "neither"), (["torch.nn.ReLU"], "neither"), (["BinaryAUROC"] * 2, "no other metric")],
)
def test_a_bad_metric_is_refused_before_a_folder_is_made(tmp_path, metrics, message):
    with pytest.raises(UserError, match=message):
        run.fit("breast_cancer", {"metrics": metrics})
    assert not list(tmp_path.iterdir())


def test_a_sweeps_point_says_which_it_is_and_runs_alone(cli, tmp_path):
    sweep = {"set": {"trainer.max_epochs": 1}, "grid": {"data.fold": [3]}, "datasets": ["breast_cancer"]}
    (tmp_path / "s.yaml").write_text(yaml.safe_dump(sweep | {"models": ["mlp"]}))
    cli("sweep", "s.yaml", "--out", "out", "--workers=1")
    (config,) = tmp_path.glob("out/**/config.yaml")
    assert "# mlp on breast_cancer, seed 0, split seed 0, fold 3" in config.read_text()
    alone = load_run(run.fit(config, {"trainer.default_root_dir": "alone"}))
    assert alone.result["test_loss"] == load_run(config.parent).result["test_loss"]


def test_a_bag_opens_under_a_global_hook():
    folder = run.fit("breast_cancer", "recipes/bagged", {"data.members": 2, "trainer.max_epochs": 1})
    features = BreastCancer().table.features[:5]
    with FlopCounterMode(display=False):
        watched = load_run(folder).predictor.predict(features)
    np.testing.assert_allclose(watched, load_run(folder).predictor.predict(features), atol=1e-5)


def table_module(frame, target="y", **options):
    class Mine(TableModule):
        label = target

        def read(self):
            return frame

    return Mine(**options)


def test_several_targets_are_refused_by_name():
    with pytest.raises(UserError, match=r"several targets, \['a', 'b'\]"):
        table_module(pd.DataFrame({"a": [0, 1], "b": [0, 1], "x": [1, 2]}), ["a", "b"]).preprocessing()


def test_dates_as_text_are_ordered_in_time():
    days = pd.date_range("2019-06-01", periods=400)
    frame = pd.DataFrame({"day": [f"{day.month}/{day.day}/{day.year}" for day in days], "y": np.arange(400) % 2})
    train, val, test = table_module(frame, order_by="day").split_rows()
    assert train.max() < val.min() and val.max() < test.min()


ADD_ONS = ("study", "reporting", "compare", "explain", "estimators", "cli", "data.files")
ADD_ONS += ("training.bags", "training.baselines", "data.benchmarks", "data.user")


@pytest.mark.slow
def test_a_plain_fit_loads_no_add_on():
    script = "import sys; from kanbench.training.run import fit; from kanbench.training.saved import load_run\n"
    script += "load_run(fit('breast_cancer', {'trainer.enable_progress_bar': False})); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "kanbench.training.cli" in loaded
    assert not [name for name in loaded if name.startswith(tuple(f"kanbench.{add_on}" for add_on in ADD_ONS))]


MAY_IMPORT = {
    "nn": set(),
    "data": {"nn"},
    "training": {"nn", "data"},
    "reporting": {"training"},
    "explain": {"nn", "data", "training", "reporting"},
    "study": {"data", "training", "reporting"},
    "compare": {"data", "training", "reporting", "study"},
}


@pytest.mark.parametrize("package", MAY_IMPORT)
def test_imports_go_one_way(repo, package):
    """At the top of a file. An import inside a function is where a config has asked for an add-on."""
    for path in (repo / "src/kanbench" / package).rglob("*.py"):
        imports = [node for node in ast.parse(path.read_bytes()).body if isinstance(node, ast.ImportFrom)]
        others = {node.module.split(".")[1] for node in imports if node.module.startswith("kanbench.")}
        assert others & {*MAY_IMPORT, "cli", "estimators"} <= {package, *MAY_IMPORT[package]}, path


def test_the_help_is_one_page_whose_options_exist(cli, capsys):
    cli("fit", "--help")
    page = capsys.readouterr().out
    examples = re.findall(r'^  (--\S+) ("\[.*\]"|[\d.]+) ', page, re.MULTILINE)
    config = KanbenchCLI(
        args=["-c", "gamma", *(word.strip('"') for pair in examples for word in pair)], run=False
    ).options
    assert len(page.splitlines()) < 40 and len(examples) > 6 and config["model"]["hidden"] == [32, 16]
    with pytest.raises(SystemExit):
        cli("fit", "--help-all")
    assert "--trainer.gradient_clip_val" in capsys.readouterr().out
