import json

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import ensemble, tree
from sklearn.metrics import log_loss

from kanbench import fixes
from kanbench.data.base import TableModule
from kanbench.data.table import Table
from kanbench.nn import fast
from kanbench.training.baselines import Boosting, Linear, Trivial
from kanbench.training.baselines.converting import to_torch
from kanbench.training.baselines.external import CatBoost, LightGBM
from kanbench.training.saved import Predictor, load_run


def awkward(seed, classes):
    """Gaps, an empty column, more levels than trees can use, and a class too rare to reach every split."""
    generator, rows = np.random.default_rng(seed), 700
    frame = pd.DataFrame({"few": generator.choice(list("abcd"), rows), "x": 1e6 + generator.normal(size=rows)})
    frame["many"] = generator.zipf(1.2, rows).astype(str)
    signal = frame.x - 1e6 + (frame.few > "b") + 2 * frame.many.isin(["1", "3"])
    frame = frame.assign(x=frame.x.mask(generator.random(rows) < 0.1), empty=np.nan)
    target = pd.qcut(signal, classes, labels=False) if classes else 5000 + 30 * signal
    if classes > 2:
        target[0] = -1
    table = Table.build(frame, target, "classification" if classes else "regression")
    return TableModule(max_categories=300, fold=seed % 5).with_table(table)


class Forest(Linear):
    def fit(self, data, seed):
        kind = ensemble.RandomForestClassifier if data.table.classes else tree.DecisionTreeRegressor
        return kind(max_depth=9, random_state=seed).fit(*self.rows(data, "train"))


@pytest.mark.slow
@pytest.mark.parametrize(
    "baseline",
    [Boosting(max_iter=15), Linear(), Trivial(), Forest(), LightGBM(n_estimators=15), CatBoost(iterations=15)],
    ids=lambda b: type(b).__name__,
)
@settings(max_examples=6)
@given(seed=st.integers(0, 99), classes=st.sampled_from([0, 2, 4]))
def test_the_arrays_answer_as_scikit_learn_does(baseline, seed, classes):
    data = awkward(seed, classes)
    estimator, inputs = baseline.fit(data, seed), baseline.inputs(data, "test")
    arrays = baseline.to_torch(estimator, data, inputs.shape[1])
    predictor = Predictor(data.prepared.schema, data.prepared.encoder, arrays)
    expected = estimator.predict_proba(inputs) if classes else estimator.predict(inputs)[:, None]
    for kernels in (True, False):
        fast.paths_taken.clear()
        with fast.using_kernels(kernels):
            found = predictor.predict(data.table.features.iloc[data.prepared.split.test])
        np.testing.assert_allclose(found[:, estimator.classes_] if classes else found, expected, rtol=1e-5, atol=1e-5)
        assert getattr(arrays, "trees", None) is None or (fast.paths_taken == {fast.KERNEL}) == kernels


@pytest.mark.parametrize("leaf_rows", [5, 400], ids=["deep trees", "no splits"])
def test_stored_lightgbm_agrees_on_values_that_training_lacked(leaf_rows):
    generator = np.random.default_rng(0)
    x = np.c_[generator.normal(size=(600, 2)), generator.integers(70, size=600)]
    y = (x[:, 0] > -1) + (x[:, 1] > 1).astype(int) + (x[:, 2] % 3 == 0)
    x[x[:, 1] > 1.5, 1] = np.nan
    options = {"min_child_samples": leaf_rows, "min_data_per_group": 3, "cat_smooth": 1, "verbose": -1, "n_jobs": 1}
    estimator = LightGBM().library.LGBMClassifier(n_estimators=8, **options).fit(x, y, categorical_feature=[2])
    table = Table.build(pd.DataFrame(x), pd.Series(y), "classification")
    arrays = to_torch(estimator, TableModule().with_table(table).preprocessing(), inputs=3, raw=True)
    x[::3, 0], x[::4, 2], x[::5, 2] = np.nan, np.nan, 200
    np.testing.assert_allclose(arrays(torch.tensor(x)), estimator.predict(x, raw_score=True), atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["boosting", "linear", "trivial", "lightgbm", "catboost"])
def test_a_baselines_run_opens_and_scores_again(fit_table, customers, printed_score, name):
    folder = fit_table(customers, "spend", "--data.drop=[tier]", "-c", f"baselines/{name}")
    run, stored = load_run(folder), load_run(folder).predictions()
    answers = run.predictor.predict(run.data().table.features.iloc[stored.rows])
    np.testing.assert_allclose(answers, stored.answers, rtol=1e-6)
    args = ("test", "-c", folder / "config.yaml", "--ckpt_path", folder / "checkpoints/final.ckpt")
    assert printed_score("RMSE", *args) == pytest.approx(run.result["test_rmse"], rel=1e-4)


@pytest.mark.parametrize("estimator", ["neighbors.KNeighborsRegressor", "linear_model.PoissonRegressor"])
def test_a_model_that_arrays_cannot_hold_is_scored_and_says_so(fit_table, customers, own_code, estimator):
    own_code(
        "rival",
        f"""
        from sklearn import linear_model, neighbors
        from kanbench.training.baselines import Baseline
        class Rival(Baseline):
            name = "rival"
            def fit(self, data, seed):
                return {estimator}().fit(*self.rows(data, "train"))
        """,
    )
    folder = fit_table(customers, "spend", "--data.drop=[tier]", "--baseline=rival.Rival")
    assert (folder / "predictions.parquet").exists()
    with pytest.raises(ValueError, match="Regressor cannot be stored"):
        load_run(folder)


def test_without_scikit_learns_private_names_boosting_is_still_scored():
    assert fixes.boosted_trees(object()) is None


def test_any_estimator_is_scored_with_no_code(fit):
    options = {"classifier": "sklearn.ensemble.ExtraTreesClassifier", "options": {"n_estimators": 7}}
    baseline = json.dumps({"class_path": "kanbench.training.baselines.external.Estimator", "init_args": options})
    run = load_run(
        fit("-c", "breast_cancer", "--baseline", baseline, "--baseline.options.max_depth=2", "--seed_everything=3")
    )
    tensors = run.data().prepared.tensors
    expected = (
        ensemble.ExtraTreesClassifier(7, max_depth=2, random_state=3).fit(*tensors["train"]).score(*tensors["test"])
    )
    assert (run.result["model"], run.result["test_accuracy"]) == ("extratreesclassifier", expected)
    with pytest.raises(SystemExit, match="external.Estimator"):
        fit("-c", "breast_cancer", "--baseline", "sklearn.ensemble.ExtraTreesClassifier")


def test_the_linear_model_chooses_its_penalty_by_the_metric():
    data = awkward(1, classes=2)
    inputs, target = Linear().rows(data, "val")
    penalties = (1e4, 1.0, 1e-3)
    losses = [log_loss(target, Linear((penalty,)).fit(data, 0).predict_proba(inputs)) for penalty in penalties]
    assert penalties[np.argmin(losses)] == Linear(penalties, "log_loss").fit(data, 0).alpha


@pytest.mark.parametrize("name", ["boosting", "linear", "lightgbm", "catboost"])
def test_training_rows_of_one_class_are_named_as_the_cause(fit_table, tmp_path, name):
    days = np.arange(200)
    frame = pd.DataFrame({"day": days, "x": np.sin(days), "state": np.where(days > 190, "broken", "sound")})
    frame.to_csv(tmp_path / "rows.csv", index=False)
    with pytest.raises(SystemExit, match="every training row has the class 'sound'"):
        fit_table(tmp_path / "rows.csv", "state", "--data.order_by=day", "-c", f"baselines/{name}")
