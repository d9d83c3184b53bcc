"""Generated inputs find what is there and nothing else, and leak no row's target."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from kanbench.data.base import TableModule
from kanbench.data.generated import UNUSED
from kanbench.data.table import Table
from kanbench.explain.inspection import Inspection
from kanbench.explain.page import explain
from kanbench.training.saved import load_run

RANDOM = np.random.default_rng


def table(seed=0, rows=1500):
    generator = RANDOM(seed)
    frame = pd.DataFrame(np.exp(generator.normal(size=(rows, 4))), columns=list("abcd"))
    return frame.assign(**{name: generator.choice(list("pqrstu"), rows) for name in ("day", "shop", "till")})


def prepared(frame, target, **options):
    rows = Table.build(frame, pd.Series(target), "classification" if target.dtype == bool else "regression")
    return TableModule(**{"generated_inputs": True} | options).with_table(rows).prepared


def generated(found):
    return [name for name in found.encoder.input_names(found.schema) if " " in name]


def cell_effects(frame):
    return RANDOM(5).normal(size=36)[pd.factorize(frame.day + frame.shop)[0]]


def test_a_ratio_a_difference_and_a_cross_are_found():
    frame = table()
    assert generated(prepared(frame, (frame.a / frame.c).between(0.7, 1.4)))[0] == "a / c"
    assert generated(prepared(frame, abs(frame.b - frame.d) < 0.3))[0] == "b − d"
    found = prepared(frame, cell_effects(frame))
    position = found.encoder.input_names(found.schema).index("day × shop")
    inputs, target = found.tensors["test"]
    assert np.corrcoef(inputs[:, position], target.flatten())[0, 1] > 0.98


@settings(max_examples=10)
@given(seed=st.integers(0, 10_000), copies=st.sampled_from([1, 4]))
def test_noise_generates_nothing(seed, copies):
    frame = table(seed, 400).assign(y=RANDOM(seed + 1).normal(size=400))
    frame = frame.loc[frame.index.repeat(copies)].reset_index(drop=True)
    assert not generated(prepared(frame.drop(columns="y"), frame.y))


def test_a_members_inputs_do_not_depend_on_its_validation_targets():
    frame = table()
    target = cell_effects(frame) + np.log(frame.a / frame.b).abs().to_numpy()
    before = prepared(frame, target, members=3)
    target[before.members[0].val] = 0
    after = prepared(frame, target, members=3)
    own = [found.member(0).tensors["val"][0] for found in (before, after)]
    assert generated(before) and torch.equal(*(inputs[:, inputs.any(0)] for inputs in own))


def test_a_very_wide_table_keeps_the_numbers_that_matter():
    frame = pd.DataFrame(RANDOM(0).normal(size=(200, 500))).add_prefix("x")
    options = {"generated_inputs": False, "scaling": "bounded", "members": 2}
    found = prepared(frame, frame.x7 + frame.x9**2, select_numbers=True, **options)
    names = set(found.encoder.input_names(found.schema)) - {UNUSED}
    assert {"x7", "x9"} <= names and len(names) < 12
    assert prepared(frame, frame.x7, **options).encoder.width == 1000


def test_binned_means_follow_a_fast_wave():
    x = RANDOM(0).random(3000)
    target, frame = np.sin(80 * np.pi * x), pd.DataFrame({"x": x})
    inputs, scaled = prepared(frame, target, target_means="binned").tensors["test"]
    assert np.corrcoef(inputs[:, 1], scaled.flatten())[0, 1] > 0.95
    assert prepared(frame, target, target_means="cross_fitted").encoder.width == 1


def test_bounded_scaling_levels_off():
    x = RANDOM(0).normal(size=300)
    encoder = prepared(pd.DataFrame({"x": x}), x, scaling="bounded").encoder
    far, farther = encoder.encode(np.array([[30.0], [3000.0]]), np.zeros((2, 0), int))
    assert torch.allclose(far, farther)


@pytest.mark.slow
def test_they_are_stored_exported_and_named(fit, cli, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    frame = table()
    frame.assign(y=cell_effects(frame) + 2 * np.log(frame.a / frame.b).abs()).to_csv(tmp_path / "t.csv", index=False)
    options = "--data.members=2", "--trainer.max_epochs=3", "--data.target=y", "--data.path", tmp_path / "t.csv"
    run = load_run(fit("-c", "table", "-c", "recipes/bagged", *options))
    assert {"a / b", "day × shop"} <= set(Inspection(run).generated.index)
    assert "combinations of columns" in explain(run).read_text()
    numbers, codes = run.predictor.schema.arrays(run.data().table.features)
    stored = run.predictions()
    np.testing.assert_allclose(run.predictor.predict_arrays(numbers, codes)[stored.rows], stored.answers, atol=1e-4)
    cli("export", run.folder, "--out", tmp_path / "model.onnx")
    numbers[0], numbers[1, 0], codes[2] = 0, np.nan, -1
    (found,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"numbers": numbers, "codes": codes})
    np.testing.assert_allclose(found, run.predictor.predict_arrays(numbers, codes), atol=1e-3)
