import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.compose import make_column_transformer
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from kanbench.data.base import TableModule
from kanbench.data.batches import Batches
from kanbench.data.scaling import quantile_map
from kanbench.data.table import Table
from kanbench.data.target_means import mean_target_map


def module(frame, **options):
    class InMemory(TableModule):
        name, label = "memory", "y"

        def read(self):
            return frame

    return InMemory(**options)


def sample(rows=400, seed=0):
    generator = np.random.default_rng(seed)
    frame = pd.DataFrame({"a": generator.normal(1e9, 1, rows), "b": generator.exponential(size=rows)})
    frame.loc[::7, "b"] = np.nan
    return frame.assign(c=generator.choice(list("pqr"), rows), y=generator.choice(3, rows, p=[0.7, 0.2, 0.1]))


@given(st.integers(0, 1000), st.integers(0, 300))
def test_folds_partition_the_rows_and_keep_duplicates_together(seed, copies):
    frame = sample(seed=seed)
    frame = pd.concat([frame, frame.sample(copies, replace=True, random_state=seed)], ignore_index=True)
    splits = [module(frame, fold=fold, split_seed=seed).split_rows() for fold in range(5)]
    assert sorted(np.concatenate([split.test for split in splits])) == list(range(len(frame)))
    for split in splits:
        assert sorted(np.concatenate(split)) == list(range(len(frame)))
        assert sum(frame.a[rows].nunique() for rows in split) == 400
        assert len(split.val) == pytest.approx(len(frame) / 10, rel=0.3)
        assert (frame.y[split.test] == 0).mean() == pytest.approx((frame.y == 0).mean(), abs=0.1)


def test_natural_repeats_are_split_by_row_but_copied_tables_are_not():
    frame = sample()[["c", "y"]]
    assert len(module(frame).split_rows().test) == 80
    frame = pd.concat([sample()] * 10, ignore_index=True)
    assert sum(frame.a[rows].nunique() for rows in module(frame).split_rows()) == 400


def test_groups_and_times_are_respected():
    frame = sample().assign(shop=np.arange(400) % 37, day=np.arange(400) * 7 % 90)
    grouped = module(frame, group_by="shop")
    assert (
        sum(frame.shop[rows].nunique() for rows in grouped.split_rows()) == 37 and "shop" not in grouped.table.features
    )
    for fold in range(5):
        train, val, test = (frame.day[rows] for rows in module(frame, order_by="day", fold=fold).split_rows())
        assert train.max() < val.min() and val.max() < test.min()


def test_the_papers_split():
    split = module(sample(), split="rows", split_seed=42, val_fraction=0).split_rows()
    assert [split.train.tolist(), split.test.tolist()] == train_test_split(
        list(range(400)), test_size=0.2, random_state=42
    )


def test_the_encoder_agrees_with_scikit_learn():
    frame = sample()
    prepared = module(frame).prepared
    reference = make_column_transformer(
        (make_pipeline(SimpleImputer(strategy="median"), StandardScaler()), ["a", "b"]),
        (MissingIndicator(), ["b"]),
        (OneHotEncoder(), ["c"]),
    ).fit(frame.iloc[prepared.split.train])
    np.testing.assert_allclose(
        prepared.tensors["test"][0], reference.transform(frame.iloc[prepared.split.test]), atol=1e-5
    )


@pytest.mark.parametrize("scaling", ["standard", "quantile"])
def test_held_out_rows_do_not_shape_the_encoder(scaling):
    frame = sample()
    before = module(frame, scaling=scaling).prepared
    frame.loc[np.r_[before.split.val, before.split.test], ["b", "c"]] = [1e6, "new"]
    after = module(frame, scaling=scaling).prepared
    assert after.schema == before.schema
    torch.testing.assert_close(after.encoder.state_dict(), before.encoder.state_dict(), rtol=0, atol=0)


def test_quantile_inputs_interpolate_the_fitted_map():
    frame = sample()
    prepared = module(frame, scaling="quantile").prepared
    knots, levels = quantile_map(frame.a.to_numpy()[prepared.split.train])
    assert (np.diff(levels) >= 0).all() and (levels[0], levels[-1]) == (-1, 1)
    np.testing.assert_allclose(
        prepared.tensors["test"][0][:, 0], np.interp(frame.a[prepared.split.test], knots, levels), atol=1e-6
    )


def test_only_erratic_values_get_a_lookup():
    generator = np.random.default_rng(0)
    column, effects, noise = (
        generator.integers(50, size=5000),
        generator.normal(size=50),
        generator.normal(size=5000),
    )
    assert mean_target_map(column, np.sin(column / 8) + noise) is None
    assert np.corrcoef(mean_target_map(column, effects[column] + noise)[1][:50], effects)[0, 1] > 0.98


def test_many_categories_cost_few_inputs():
    frame = pd.DataFrame({"c": np.arange(150_000) % 50_000, "y": np.arange(150_000) % 7 % 2}).astype({"c": "category"})
    assert module(frame).prepared.encoder.width == 100


@given(st.integers(4, 200), st.integers(1, 50), st.integers(1, 4), st.integers(0, 9))
def test_processes_get_disjoint_rows_and_equal_steps(rows, size, world, seed):
    ids = torch.arange(rows)
    shares = [list(Batches((ids, ids), size, seed, rank=rank, world=world)) for rank in range(world)]
    seen = torch.cat([inputs for share in shares for inputs, _ in share]).tolist()
    assert len({len(share) for share in shares}) == 1
    assert len(seen) == len(set(seen)) == rows - rows % world


@pytest.mark.parametrize("scaling", ["standard", "quantile"])
def test_target_means_are_an_option_and_hold_no_rows_own_target(scaling):
    generator = np.random.default_rng(0)
    codes = generator.integers(100, size=2000)
    target = generator.normal(size=100)[codes] + generator.normal(size=2000)

    def prepared(target_means, target=target):
        table = Table.build(pd.DataFrame({"code": codes}), pd.Series(target, name="y"), "regression")
        return TableModule(scaling=scaling, target_means=target_means).with_table(table).prepared

    plain, crossed, in_sample = map(prepared, ["none", "cross_fitted", "in_sample"])
    assert (plain.encoder.width, crossed.encoder.width) == (1, 2)
    np.testing.assert_allclose(crossed.tensors["test"][0][:, :1], plain.tensors["test"][0], atol=1e-6)
    assert crossed.tensors["test"][0].equal(in_sample.tensors["test"][0])
    changed = target + 5 * (np.arange(2000) == crossed.split.train[0])
    for name, before, follows in (("in_sample", in_sample, True), ("cross_fitted", crossed, False)):
        move = prepared(name, changed).tensors["train"][0][0, 1] - before.tensors["train"][0][0, 1]
        assert (move.abs() > 0.01) == follows


def test_copied_rows_are_no_evidence_for_target_means():
    generator = np.random.default_rng(0)
    rows = pd.DataFrame({"a": generator.normal(size=250), "y": generator.integers(2, size=250)})
    copied = rows.loc[rows.index.repeat(12)]
    assert module(copied, target_means="cross_fitted").prepared.encoder.width == 1
