"""What each release stored still opens, resumes and predicts the same. make.sh beside it says how it was made."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
import sklearn

from kanbench.reporting.study import load_study
from kanbench.training.module import TabularModule
from kanbench.training.run import evaluate, fit
from kanbench.training.saved import load_run

NETWORKS = ["recipe", "mlp", "pruned"]
FORMAT_2_NETWORKS = ["bag", "rbf_bag", "means"]


@pytest.fixture(autouse=True)
def stored(repo, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(repo / "tests/stored/e2f9382", tmp_path / "stored"))


def assert_scores(found, path):
    expected = json.loads(Path(path).read_bytes())
    keys = [key for key in found if key.startswith(("val_", "test_")) and expected.get(key) is not None]
    assert keys and {key: found[key] for key in keys} == {key: pytest.approx(expected[key], rel=1e-4) for key in keys}


@pytest.mark.parametrize("name", NETWORKS)
def test_a_run_predicts_and_scores(cli, name):
    cli("predict", name, "rows.csv", "--out", "out.csv")
    pd.testing.assert_frame_equal(pd.read_csv("out.csv"), pd.read_csv(f"{name}/expected.csv"), atol=1e-5)
    checkpoint = f"{name}/checkpoints/final.ckpt"
    assert_scores(evaluate("test", f"{name}/config.yaml", {"ckpt_path": checkpoint}), f"{name}/result.json")
    inputs = load_run(name).data().prepared.tensors["test"][0]
    assert TabularModule.load_from_checkpoint(checkpoint).eval()(inputs).equal(load_run(name).predictor.network(inputs))


@pytest.mark.parametrize("name", NETWORKS)
def test_a_run_resumes(name):
    checkpoint = next(Path(name).glob("checkpoints/epoch*"))
    folder = fit(f"{name}/config.yaml", {"ckpt_path": checkpoint, "trainer.max_epochs": 4})
    assert_scores(load_run(folder).result, f"{name}/resumed.json")


@pytest.mark.parametrize("name", [*NETWORKS, "boosting"])
def test_a_config_trains_the_same_model(name):
    if name == "boosting" and not sklearn.__version__.startswith("1.9."):
        pytest.skip("other releases of scikit-learn grow other trees")
    assert_scores(load_run(fit(f"{name}/config.yaml")).result, f"{name}/result.json")


def test_a_baseline_that_was_not_stored_says_how_to_get_it(cli):
    with pytest.raises(SystemExit, match="kanbench fit --config boosting/config.yaml"):
        cli("predict", "boosting", "rows.csv", "--out", "out.csv")


@pytest.mark.slow
def test_a_study_opens_and_resumes(cli, capsys):
    columns = ["model", "fold", "val_auroc", "test_auroc", "test_accuracy"]
    before, files = pd.read_csv("study/results.csv"), set(Path("study").rglob("*"))
    cli("report", "study")
    pd.testing.assert_frame_equal(pd.read_csv("study/results.csv")[before.columns], before)
    cli("sweep", "sweep.yaml", "--out", "study", "--workers=1")
    assert "The code of 4 has changed" in capsys.readouterr().out and files < set(Path("study").rglob("*"))
    assert load_study("study").metric == "accuracy"
    pd.testing.assert_frame_equal(load_study("study").runs[columns], before[columns], atol=1e-5)


def test_the_smallest_stored_run_predicts(repo, cli):
    folder = repo / "tests/stored/v1"
    cli("predict", folder, folder / "rows.csv", "--out", "out.csv")
    pd.testing.assert_frame_equal(pd.read_csv("out.csv"), pd.read_csv(folder / "predictions.csv"), atol=1e-5)


@pytest.fixture
def format_2(repo, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(repo / "tests/stored/39516cc", tmp_path / "format_2"))


def assert_predicts(cli, run, expected):
    cli("predict", run, "new.csv", "--out", f"{Path(run).name}_now.csv")
    pd.testing.assert_frame_equal(pd.read_csv(f"{Path(run).name}_now.csv"), pd.read_csv(expected), atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [*FORMAT_2_NETWORKS, "trivial", "linear", "boosting", "lightgbm", "catboost", "forest"]
)
def test_a_run_of_format_2_predicts_scores_and_trains_the_same(format_2, cli, name):
    assert_predicts(cli, name, f"{name}/expected.csv")
    checkpoint = {"ckpt_path": f"{name}/checkpoints/final.ckpt"}
    for part in ("val", "test"):
        assert_scores(evaluate(part, f"{name}/config.yaml", checkpoint), f"{name}/result.json")
    if name not in ("boosting", "lightgbm", "catboost", "forest"):  # other releases of those grow other trees
        assert_scores(load_run(fit(f"{name}/config.yaml")).result, f"{name}/result.json")


@pytest.mark.parametrize("name", FORMAT_2_NETWORKS)
def test_a_run_of_format_2_resumes(format_2, name):
    checkpoint = next(Path(name).glob("checkpoints/epoch*"))
    folder = fit(f"{name}/config.yaml", {"ckpt_path": checkpoint, "trainer.max_epochs": 4})
    assert_scores(load_run(folder).result, f"{name}/resumed.json")


def test_a_stored_config_keeps_its_split_until_told_otherwise(format_2):
    stored = load_run("trivial").result["split_hash"]
    kept, mended = (load_run(fit("trivial/config.yaml", options)) for options in ({}, {"data.legacy_split": False}))
    assert stored == kept.result["split_hash"] != mended.result["split_hash"]


@pytest.mark.slow
def test_a_tuned_study_of_format_2_opens_and_resumes(format_2, cli, capsys):
    results, blends = (pd.read_csv(f"study/{name}.csv") for name in ("results", "blends"))
    Path("study/blends.csv").unlink()
    cli("report", "study")
    pd.testing.assert_frame_equal(pd.read_csv("study/results.csv")[results.columns], results)
    pd.testing.assert_frame_equal(pd.read_csv("study/blends.csv"), blends)
    files = set(Path("study").rglob("*"))
    cli("sweep", "sweep.yaml", "--out", "study", "--workers=1")
    assert files < set(Path("study").rglob("*")) and len(load_study("study").runs) == len(results)


def test_a_comparison_of_format_2_predicts_and_draws_its_page(format_2, cli):
    for model in ("best", "kan"):
        assert_predicts(cli, f"compared/{model}", f"expected_{model}.csv")
    cli("report", "compared")
    assert "columns are not used to predict. label:" in Path("compared/report.html").read_text("utf-8")


def test_a_study_without_its_page_gets_one(cli):
    Path("study/report.html").unlink()
    cli("report", "study")
    assert Path("study/report.html").exists()
