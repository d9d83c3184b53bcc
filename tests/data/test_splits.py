"""A split must not tell a model anything about the held-out targets, be it the truth or its opposite."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from kanbench.data.base import TableModule
from kanbench.data.table import Table
from kanbench.estimators import KANClassifier

SHAPES = st.lists(st.sampled_from([2, 3, 8, 20, 60, 500]), min_size=1, max_size=4)


def discrete(levels, rows, generator):
    """Columns with these numbers of values. Every other one is a category."""
    columns = {f"x{number}": generator.integers(count, size=rows) for number, count in enumerate(levels)}
    return pd.DataFrame(columns).astype(dict.fromkeys(list(columns)[::2], str))


def module(features, target, task="classification", **options):
    return TableModule(**options).with_table(Table.build(features, pd.Series(target, name="y"), task))


def lookup_auroc(keys, target, parts):
    """Of the model that is most exposed to a bad split: the mean target of the training rows with the same key."""
    keys, scores = pd.factorize(keys)[0], []
    for train, held_out in parts:
        totals = np.bincount(keys[train], target[train] - target[train].mean(), keys.max() + 1)
        means = totals / (np.bincount(keys[train], minlength=keys.max() + 1) + 1)
        scores.append(roc_auc_score(target[held_out], means[keys[held_out]]))
    return np.mean(scores)


def held_out_folds(features, target):
    splits = [module(features, target, fold=fold, val_fraction=0).split_rows() for fold in range(5)]
    return [(split.train, split.test) for split in splits]


@pytest.mark.slow
@given(levels=SHAPES, rows=st.sampled_from([2000, 4000]), share=st.sampled_from([0.3, 0.5]), seed=st.integers(0, 99))
def test_a_shuffled_target_scores_as_chance(levels, rows, share, seed):
    generator = np.random.default_rng(seed)
    features, target = discrete(levels, rows, generator), (generator.random(rows) < share).astype(int)
    keys = pd.MultiIndex.from_frame(features)
    members = module(features, target, split="none", members=5).prepared.members
    for parts in (held_out_folds(features, target), members):
        assert lookup_auroc(keys, target, parts) == pytest.approx(0.5, abs=0.05)


@pytest.mark.slow
@given(
    shops=st.sampled_from([30, 200, 500]),
    extra=st.lists(st.sampled_from(["town", "floor space", "plan", "weekday", "noise"]), min_size=1, unique=True),
    seed=st.integers(0, 99),
)
def test_irrelevant_columns_do_little_harm(shops, extra, seed):
    generator, rows = np.random.default_rng(seed), 3000
    shop = generator.integers(shops, size=rows)
    target = (generator.normal(size=shops)[shop] + generator.logistic(size=rows) > 0).astype(int)
    columns = {
        "town": generator.integers(100, size=shops)[shop].astype(str),
        "floor space": generator.random(shops)[shop],
        "plan": generator.choice(list("abc"), rows),
        "weekday": generator.integers(7, size=rows),
        "noise": generator.random(rows),
    }
    alone = pd.DataFrame({"shop": shop.astype(str)})
    widened = alone.assign(**{name: columns[name] for name in extra})
    scores = [lookup_auroc(shop, target, held_out_folds(features, target)) for features in (alone, widened)]
    assert scores[0] > 0.58 and scores[1] > scores[0] - 0.04


@pytest.mark.slow
@pytest.mark.parametrize("copies", [0.3, 1, 2, 9])
@pytest.mark.parametrize("kind", ["discrete", "continuous", "named"])
def test_copied_rows_stay_together(kind, copies):
    generator, rows = np.random.default_rng(0), 2000
    features = discrete([60, 8, 3], rows, generator)
    if kind != "discrete":
        features["x"] = generator.random(rows) if kind == "continuous" else np.arange(rows).astype(str)
    original = np.r_[np.arange(rows), np.arange(int(copies * rows)) % rows]
    split = module(features.iloc[original], generator.integers(2, size=rows)[original]).split_rows()
    assert sum(len(set(original[part])) for part in split) == rows


@pytest.mark.parametrize("task", ["classification", "regression"])
@pytest.mark.parametrize("levels", [[5, 6, 8], [200], [30, 20]])
def test_natural_repeats_are_tested_on_combinations_that_training_saw(levels, task):
    generator = np.random.default_rng(0)
    features = discrete(levels, 4000, generator)
    cell = pd.factorize(pd.MultiIndex.from_frame(features))[0]
    split = module(features, cell % 2 if task == "classification" else generator.random(4000), task).split_rows()
    assert np.isin(cell[split.test], cell[split.train]).mean() > 0.95


@pytest.mark.slow
def test_the_default_kan_learns_shops_whose_rows_repeat_by_chance():
    generator, rows = np.random.default_rng(0), 8000
    shop = generator.integers(500, size=rows)
    target = generator.normal(0, 0.6, 500)[shop] + generator.logistic(size=rows) > 0
    features = pd.DataFrame({"shop": shop, "plan": generator.integers(3, size=rows), "town": shop % 90})
    features = features.astype("category")
    model = KANClassifier(members=4).fit(features[:3000], target[:3000])
    means = pd.Series(target[:3000]).groupby(shop[:3000]).mean().reindex(shop[3000:]).fillna(0.5)
    found = roc_auc_score(target[3000:], model.predict_proba(features[3000:])[:, 1])
    assert found > roc_auc_score(target[3000:], means) - 0.03 > 0.52
