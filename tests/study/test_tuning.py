import json
import os
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata

from kanbench import UserError
from kanbench.paths import CONFIGS
from kanbench.reporting.study import load_study
from kanbench.results import read_predictions
from kanbench.study import worker
from kanbench.study.plan import plan_dataset
from kanbench.study.pools import open_pool
from kanbench.study.spec import read_sweep
from kanbench.study.trials import draw

SMALL = {
    "set": {"trainer.max_epochs": 2, "data.batch_size": 64},
    "trials": 3,
    "datasets": ["breast_cancer"],
    "models": {"kan": None, "boosting": {"set": {"baseline.max_iter": 5}}, "trivial": None},
}


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(**changes):
    Path("sweep.yaml").write_text(yaml.safe_dump(SMALL | changes, sort_keys=False))
    return Path("sweep.yaml")


@pytest.fixture
def sweep(cli):
    def run(**changes):
        cli("sweep", write(**changes), "--out", "out", "--workers=1")
        return load_study("out")

    return run


def planned(**changes):
    return plan_dataset(read_sweep(write(**changes)), "breast_cancer")


@pytest.mark.slow
@given(st.integers(2, 40), st.integers(1, 30), st.integers(0, 9))
def test_more_trials_begin_with_the_same_ones_and_stay_in_range(trials, more, seed):
    space = {"rate": {"log": ["1e-4", 1]}, "leaves": {"range": [2, 4]}, "share": {"range": [0, 1]}, "kind": ["a", None]}
    few, many = (draw(space, count, seed, {"share": 0.0}) for count in (trials, trials + more))
    assert few == many[:trials] and few[0] == {} and few != draw(space, trials, seed + 1, {"share": 0.0})
    for settings in many[1:]:
        assert 1e-4 <= settings["rate"] <= 1 and settings["leaves"] in (2, 3, 4) and type(settings["share"]) is float


def test_trials_cover_a_range_evenly():
    drawn = pd.DataFrame(draw({"rate": {"log": [1e-4, 1]}, "depth": {"range": [1, 3]}}, 121, 0, {})[1:])
    assert np.histogram(np.log10(drawn.rate), 4, (-4, 0))[0] == pytest.approx(30, abs=2)
    assert drawn.depth.value_counts().to_numpy() == pytest.approx(40, abs=2)


@pytest.mark.slow
def test_the_shipped_study_gives_each_tuned_model_the_same_budget():
    points = pd.DataFrame(map(vars, plan_dataset(read_sweep(CONFIGS / "sweeps/tuned.yaml"), "breast_cancer")))
    assert points.model.value_counts().to_dict() == {"kan": 60, "mlp": 60, "boosting": 60, "linear": 5, "trivial": 5}
    for model in ("kan", "mlp"):
        configs = points.config[points.model == model]
        assert {config["data"]["init_args"]["scaling"] for config in configs} == {"standard", "quantile"}
        assert len({len(config["model"]["hidden"]) for config in configs}) >= 3


@pytest.mark.parametrize("name", ["lightgbm", "catboost"])
def test_the_rivals_spaces_plan(name):
    assert len({point.folder for point in planned(models=[name])}) == 3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"space": {"model.optimizer.lr": {"log": [0, 1]}}}, "from above 0"),
        ({"space": {"model.optimizer.lr": 0.1}}, "needs a list"),
        ({"space": {"model.optimizer.rate": [0.1]}}, "rate"),
        ({"space": {"baseline.leaves": [4]}}, "leaves"),
        ({"space": {"data.fold": [0, 1]}}, "cannot be tuned"),
        ({"widths": [2, 4]}, "add to its budget"),
        ({"set": {"data.val_fraction": 0}}, "needs validation rows"),
        ({"trials": 1, "set": {"data.val_fraction": 0}, "grid": {"model.optimizer.lr": [0.1, 1]}}, "validation rows"),
        ({"trials": None, "space": {"width": [4]}}, "needs a number of `trials`"),
        ({"metric": "mse"}, "no metric 'mse'"),
        ({"reference": "mlp"}, "not one of its models"),
    ],
)
def test_a_bad_plan_is_refused(changes, message):
    with pytest.raises(UserError, match=message):
        planned(**changes)


@pytest.mark.slow
def test_raising_trials_reuses_runs_and_a_blend_is_its_members_average(sweep, capsys):
    default = sweep(trials=1).runs
    study = sweep(trials=3)
    assert "Reused 3 of 7 runs" in capsys.readouterr().out and set(default.run) < set(study.runs.run)
    kans = study.runs[study.runs.model == "kan"].set_index("trial")
    blend = study.blends[study.blends.model == "kan"].iloc[0]
    weights = json.loads(blend.weights)
    members = [read_predictions(f"out/{kans.run[int(trial)]}") for trial in weights]
    average = np.average([member.answers for member in members], axis=0, weights=list(weights.values()))
    assert blend.test_auroc == pytest.approx(roc_auc_score(members[0].target, average[:, 1]), abs=1e-3)
    assert blend.val_auroc >= kans.val_auroc.max() - 1e-3 and (study.runs.cpu_seconds > 0).all()
    assert "Blended" in Path("out/report.html").read_text()


@pytest.mark.slow
def test_a_trial_that_diverges_is_a_result(sweep, cli, capsys):
    models = {"kan": {"space": {"model.optimizer.lr": [1e30]}}}
    for _ in range(2):
        study = sweep(models=models)
    assert study.runs.diverged.notna().tolist() == [False, True, True] and study.chosen.trial.tolist() == [0]
    assert "Reused 3 of 3" in capsys.readouterr().out and not study.failures


@pytest.mark.slow
def test_a_job_array_gives_the_same_blends(sweep, cli):
    expected = sweep().blends
    cli("sweep", write(), "--out", "array", "--write-configs", "jobs")
    for path in Path("jobs").glob("*.yaml"):
        cli("fit", "--config", path)
    cli("report", "array")
    pd.testing.assert_frame_equal(load_study("array").blends, expected)


@pytest.mark.slow
def test_a_users_metric_chooses_and_blends(sweep, own_code, cli, capsys):
    own_code(
        "contrary",
        """
        from kanbench.reporting.metrics import Metric
        from kanbench.training.metrics import score
        class Contrary(Metric):
            name, higher_is_better = "contrary", True
            def compute(self, answers, target):
                return score(answers, target)["log_loss"]
        """,
    )
    study = sweep(metric="contrary", set=SMALL["set"] | {"metrics": ["contrary.Contrary"]})
    worst = study.runs.groupby("model").val_log_loss.max()
    assert study.chosen.set_index("model").val_contrary.to_dict() == worst.to_dict()
    assert study.blends.set_index("model").val_contrary["kan"] == pytest.approx(worst["kan"], rel=1e-3)
    capsys.readouterr()
    cli("report", "out")
    printed = capsys.readouterr().out
    assert "test contrary" in printed and "could not be made" not in printed


@pytest.mark.slow
def test_tensorboard_shows_every_run_with_its_settings(sweep):
    runs = sweep(grid={"data.fold": [1]}).runs
    assert runs.run[0].startswith("runs/breast_cancer/kan-trial0-fold1-")
    for run in runs.itertuples():
        events = EventAccumulator(f"out/{run.run}").Reload()
        content = events.PluginTagToContent("hparams")
        settings = metadata.parse_session_start_info_plugin_data(content[metadata.SESSION_START_INFO_TAG]).hparams
        assert metadata.EXPERIMENT_TAG not in content  # which would fix the columns for all runs
        assert settings["model"].string_value == run.model and events.Scalars("final/test_auroc")
        for key, value in json.loads(run.variant or "{}").items():
            key = key.replace("baseline", "model.options")
            assert key == "depth" or value in (settings[key].number_value, settings[key].string_value)


@pytest.mark.slow
def test_the_verdict_says_whose_budget_was_smaller(sweep, capsys):
    sweep(models={"kan": None, "mine": {"configs": ["backbones/rbf"]}, "trivial": None})
    assert "The budgets of trials were not equal: mine had 1." in capsys.readouterr().out


@pytest.mark.parametrize("bounds", [{"log": [0.01, 100]}, {"range": [0, 1]}])
def test_a_float_option_whose_default_is_written_whole_draws_floats(own_code, bounds):
    own_code(
        "net",
        """
        from kanbench.nn import MLP
        class Net(MLP):
            def __init__(self, widths: list[int], gain: float = 1):
                super().__init__(widths)
        """,
    )
    model = {"set": {"model.backbone": "net.Net"}, "space": {"model.backbone.gain": bounds}}
    gains = [point.config["model"]["backbone"]["init_args"]["gain"] for point in planned(trials=9, models={"a": model})]
    assert len(set(gains)) == 9 and min(gains) > 0


def test_a_new_release_of_a_baselines_library_runs_its_points_alone_again(monkeypatch):
    import lightgbm

    before = planned(trials=1, models=["kan", "lightgbm"])
    monkeypatch.setattr(lightgbm, "__version__", "99")
    after = planned(trials=1, models=["kan", "lightgbm"])
    assert [one.digest == other.digest for one, other in zip(before, after)] == [True, False]


@pytest.mark.slow
def test_workers_that_each_ask_for_one_gpu_take_different_ones(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    with open_pool(3, None) as pool:
        numbers = {int(each) for each in pool.run([partial(os.getenv, worker.WORKER_NUMBER)] * 30)}
    taken = []
    for number in range(3):
        monkeypatch.setenv(worker.WORKER_NUMBER, str(number))
        taken += worker.own_gpu({"accelerator": "gpu", "devices": 1})["devices"]
    assert numbers == {0, 1, 2} and taken == [0, 1, 0]
    assert worker.own_gpu({"accelerator": "gpu", "devices": [1]}) == {}


def test_a_portfolios_trials_come_after_the_default_and_before_any_draw():
    portfolio = [{"model.hidden": [3]}, {"data.scaling": "quantile"}]
    settings = draw({"portfolio": portfolio, "width": [7]}, 5, 0, {})
    assert settings == [{}, *portfolio, {"width": 7}, {"width": 7}]
    assert draw({"portfolio": portfolio}, 2, 0, {}) == [{}, portfolio[0]]
