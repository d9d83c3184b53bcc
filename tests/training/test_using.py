import json
import shutil

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
import yaml
from reading import read_features

from kanbench.data.files.options import ReadOptions
from kanbench.training import predict
from kanbench.training.saved import load_run
from kanbench.upgrades import FORMAT_VERSION


@pytest.fixture
def predicted(cli, tmp_path):
    def run(folder, path, *args):
        (tmp_path / "out.csv").unlink(missing_ok=True)
        cli("predict", folder, path, "--out", tmp_path / "out.csv", *args)
        return pd.read_csv(tmp_path / "out.csv")

    return run


def test_a_moved_run_predicts_without_its_training_file(fit_table, customers, predicted, tmp_path, monkeypatch):
    copied = shutil.copy(customers, tmp_path / "gone.csv")
    run = fit_table(copied, "spend", "--data.drop=[tier]")
    test_rows, frame = load_run(run).data().prepared.split.test, pd.read_csv(customers)
    copied.unlink()
    frame[frame.columns[::-1]].drop(columns="spend").to_csv(tmp_path / "new.csv", sep=";", decimal=",", index=False)
    monkeypatch.setattr(predict, "ROWS_PER_CHUNK", 77)
    errors = predicted(shutil.move(run, tmp_path / "moved"), tmp_path / "new.csv").prediction - frame.spend
    expected = json.loads((tmp_path / "moved/result.json").read_text())["test_rmse"]
    assert np.sqrt((errors[test_rows] ** 2).mean()) == pytest.approx(expected, rel=1e-4)


def test_labels_are_the_users_and_stay_text(tier_run, customers, predicted):
    found = predicted(tier_run, customers)
    assert list(found) == ["prediction", "probability_=high", "probability_low"]
    assert (found.prediction == pd.read_csv(customers).tier.replace("=high", "'=high")).mean() > 0.9
    np.testing.assert_allclose(found.iloc[:, 1:].sum(axis=1), 1, atol=1e-6)


def test_predict_never_overwrites_its_input(cli, tier_run, customers):
    with pytest.raises(SystemExit, match="overwrite"):
        cli("predict", tier_run, customers, "--out", customers)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "tier_run",
        "spend_run",
        "gamma_run",
        "boosting spend tier",
        "boosting plan id",
        "linear tier spend",
        "trivial tier spend",
    ],
)
def test_onnx_agrees_with_predict(name, request, cli, customers, predicted, fit_table, tmp_path):
    path = customers
    if name.endswith("_run"):
        run = request.getfixturevalue(name)
    else:
        model, target, other = name.split()
        run = fit_table(customers, target, f"--data.drop=[{other}]", "-c", f"baselines/{model}")
    if name == "gamma_run":
        load_run(run).data().table.features[:500].to_csv(path := tmp_path / "rows.csv", index=False)
    cli("export", run, "--out", tmp_path / "model.onnx")
    session, schema = onnxruntime.InferenceSession(tmp_path / "model.onnx"), load_run(run).predictor.schema
    assert json.loads(session.get_modelmeta().custom_metadata_map["vocabulary"]) == schema.vocabulary
    arrays = dict(zip(["numbers", "codes"], schema.arrays(read_features(path, schema, ReadOptions())[0])))
    expected = predicted(run, path).select_dtypes("number")
    for rows in (1, 500):
        (found,) = session.run(None, {item.name: arrays[item.name][:rows] for item in session.get_inputs()})
        np.testing.assert_allclose(found, expected[:rows], rtol=1e-5, atol=1e-5)
    assert b"kanbench/" not in (tmp_path / "model.onnx").read_bytes()


def with_backbone(run, folder, backbone):
    shutil.copytree(run, folder)
    config = yaml.safe_load((folder / "config.yaml").read_text())
    config["model"]["backbone"] = backbone
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    return folder


def test_outside_classes_need_trust(tier_run, customers, predicted, tmp_path, monkeypatch):
    (tmp_path / "theirs.py").write_text(
        "import kanbench.nn\nopen(__file__ + '.ran', 'w')\nclass Net(kanbench.nn.KAN): pass"
    )
    monkeypatch.syspath_prepend(tmp_path)
    nested = {"class_path": "kanbench.nn.KAN", "init_args": {"degree": {"class_path": "theirs.Net"}}}
    for number, backbone in enumerate([nested, "kanbench.cli.main", "kanbench.nn.mlp.Tensor", "theirs.Net"]):
        run = with_backbone(tier_run, tmp_path / str(number), backbone)
        with pytest.raises(SystemExit, match="trust"):
            predicted(run, customers)
    assert not (tmp_path / "theirs.py.ran").exists()
    assert predicted(run, customers, "--trust", "theirs").equals(predicted(tier_run, customers))


def test_unsafe_and_newer_checkpoints_are_refused(tier_run, customers, predicted, tmp_path):
    path = shutil.copytree(tier_run, tmp_path / "run") / "checkpoints/final.ckpt"
    checkpoint = torch.load(path)
    for change, message in (
        ({"x": print}, "more than tensors"),
        ({"kanbench": {"format_version": FORMAT_VERSION + 1}}, "newer kanbench"),
    ):
        torch.save(checkpoint | change, path)
        with pytest.raises(SystemExit, match=message):
            predicted(tmp_path / "run", customers)


@pytest.mark.slow
@pytest.mark.parametrize("estimator", ["HistGradientBoostingClassifier", "RandomForestClassifier"])
def test_exported_trees_agree_on_categories_gaps_and_several_chunks(estimator, fit_table, cli, tmp_path):
    generator = np.random.default_rng(0)
    shop, x = generator.integers(30, size=900), generator.normal(size=900)
    y = np.array(list("abc"))[(generator.integers(3, size=30)[shop] + (x > 1)) % 3]
    frame = pd.DataFrame({"shop": [f"s{n}" for n in shop], "x": np.where(shop % 7, x, np.nan), "y": y})
    frame.to_csv(tmp_path / "rows.csv", index=False)
    forest = {"class_path": "kanbench.training.baselines.external.Estimator"}
    forest["init_args"] = {"classifier": f"sklearn.ensemble.{estimator}"}
    model = ["-c", "baselines/boosting"] if "Hist" in estimator else ["--baseline", json.dumps(forest)]
    run = fit_table(tmp_path / "rows.csv", "y", *model)
    cli("export", run, "--out", tmp_path / "model.onnx")
    numbers = np.where(generator.random((3000, 1)) < 0.1, np.nan, generator.normal(size=(3000, 1)))
    codes = generator.integers(-1, 30, size=(3000, 1))
    (found,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"numbers": numbers, "codes": codes})
    np.testing.assert_allclose(found, load_run(run).predictor.predict_arrays(numbers, codes), atol=1e-6)
