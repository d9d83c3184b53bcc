import pickle
import random

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from kanbench import estimators
from kanbench.estimators import KANClassifier, KANRegressor


@pytest.mark.slow
@parametrize_with_checks([KANClassifier((6,), members=2, epochs=6), KANRegressor((6,), members=2, epochs=6)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.fixture
def frame(customers):
    return pd.read_csv(customers, parse_dates=["joined"]).drop(columns="id")


@pytest.mark.slow
def test_mixed_frames_in_a_search(frame):
    features = frame.drop(columns=["spend", "tier"])
    features.loc[::9, "plan"] = None
    search = GridSearchCV(make_pipeline(KANClassifier(epochs=5)), {"kanclassifier__hidden": [(), (4,)]}, cv=2)
    best = search.fit(features, frame.tier).best_estimator_
    assert search.best_score_ > 0.88
    unseen = features.assign(plan="new", age=None)
    assert (pickle.loads(pickle.dumps(best)).predict_proba(unseen) == best.predict_proba(unseen)).all()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", [0, None])
def test_fitting_leaves_no_trace(frame, tmp_path, monkeypatch, capfd, seed):
    def states():
        return pickle.dumps((random.getstate(), np.random.get_state(), torch.get_rng_state().tolist()))

    monkeypatch.chdir(tmp_path)
    before, rows = states(), frame[["age", "plan"]].to_numpy()
    assert KANRegressor(epochs=5, random_state=seed).fit(rows, frame.spend).score(rows, frame.spend) > 0.95
    assert states() == before and not list(tmp_path.iterdir()) and capfd.readouterr() == ("", "")


def test_the_recipe_is_the_configs(frame, tmp_path, monkeypatch):
    rows = frame[["age", "plan"]]
    edited = estimators.RECIPE.read_text().replace("scaling: bounded", "scaling: standard")
    (tmp_path / "recipe.yaml").write_text(edited.replace("products: 0.5", "products: 0.25"))
    monkeypatch.setattr(estimators, "RECIPE", tmp_path / "recipe.yaml")
    predictor = KANRegressor(epochs=1).fit(rows, frame.spend).predictor_
    assert predictor.network.member(0).layers[1].sizes == [12, 12, 24]
    assert type(predictor.encoder.blocks[0]).__name__ == "Standardize"


@pytest.mark.parametrize(
    "options", [{"epochs": 0}, {"hidden": [0]}, {"learning_rate": 0}, {"validation_fraction": 0.9}]
)
def test_a_bad_option_is_named(frame, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        KANRegressor(**options).fit(frame[["age"]], frame.spend)


@pytest.mark.slow
def test_weights_decide_between_rows_that_disagree():
    generator = np.random.default_rng(0)
    x, is_high = generator.normal(size=(600, 2)), generator.random(600) < 0.2
    options = {"hidden": (4,), "members": 2, "epochs": 12}
    weights = np.where(is_high, 12.0, 1.0)
    expected = np.average(is_high, weights=weights)
    assert KANRegressor(**options).fit(x, is_high, weights).predict(x).mean() == pytest.approx(expected, abs=0.08)
    labels = np.where(is_high, "high", "low")
    for class_weight, share in ((None, is_high.mean()), ("balanced", 0.5), ({"high": 12}, expected)):
        chances = KANClassifier(class_weight=class_weight, **options).fit(x, labels).predict_proba(x)
        assert chances[:, 0].mean() == pytest.approx(share, abs=0.08)


def test_ambiguous_text_stays_a_category_and_true_is_one(frame):
    rows = pd.DataFrame({"day": ["01/02/2024", "03/04/2024"] * 300, "plus": frame.plan == "Plus"})
    model = KANRegressor((4,), members=1, epochs=2).fit(rows, frame.spend)
    assert list(model.predictor_.schema.vocabulary) == ["day", "plus"]
    assert (model.predict(rows.astype({"plus": float})) == model.predict(rows)).all()


@pytest.mark.slow
def test_a_few_rows_do_not_make_it_overconfident():
    generator = np.random.default_rng(0)
    x = generator.normal(size=(2060, 5))
    y = generator.logistic(size=2060) < 1.5 * (x[:, 0] - x[:, 1])
    chances = KANClassifier().fit(x[:60], y[:60]).predict_proba(x[60:])
    assert -np.log(chances[np.arange(2000), y[60:].astype(int)]).mean() < np.log(2)
