import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import log_loss
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

from kanbench import UserError
from kanbench.training.losses import training_loss
from kanbench.training.saved import load_run


@pytest.mark.parametrize(
    "loss", [None, nn.CrossEntropyLoss(), nn.NLLLoss(), nn.BCEWithLogitsLoss(), nn.SoftMarginLoss(), nn.BCELoss()]
)
@pytest.mark.parametrize("weighted", [False, True])
def test_each_form_of_cross_entropy_is_the_log_loss(loss, weighted):
    outputs, target = torch.randn(50, 2), torch.randint(2, [50])
    weights = 50 * torch.rand(50).softmax(0) if weighted else None
    expected = log_loss(target.numpy(), outputs.double().softmax(1).numpy(), sample_weight=weights)
    assert training_loss(loss, outputs, target, weights).item() == pytest.approx(expected, rel=1e-5)


def test_a_weight_of_two_is_a_repeated_row():
    outputs, target = torch.randn(3, 1), torch.randn(3)
    weighted = training_loss(nn.HuberLoss(), outputs, target, torch.tensor([2.0, 0, 1]))
    assert_close(weighted, F.huber_loss(outputs[[0, 0, 2], 0], target[[0, 0, 2]]))


def test_a_loss_that_would_mean_nothing_is_refused():
    with pytest.raises(UserError, match="needs classes"):
        training_loss(nn.CrossEntropyLoss(), torch.randn(4, 1), torch.randn(4))
    with pytest.raises(UserError, match="needs two classes"):
        training_loss(nn.BCEWithLogitsLoss(), torch.randn(4, 3), torch.arange(4) % 3)


@pytest.fixture(scope="module")
def noise(tmp_path_factory):
    """Nothing can be learned, so a model should answer with each target's weighted mean, or median."""
    generator, rows = np.random.default_rng(0), 3000
    frame = pd.DataFrame({"x": generator.normal(size=rows).round(3), "rare": generator.random(rows) < 0.1})
    frame["amount"] = 100 * frame.rare + generator.normal(size=rows).round(3)
    frame["importance"] = np.where(frame.rare, 9, 1)
    path = tmp_path_factory.mktemp("noise") / "noise.csv"
    frame.to_csv(path, index=False)
    return path


CHANCE = ("rare", "--data.drop=[amount, importance]")
AMOUNT = ("amount", "--data.drop=[rare, importance]")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("args", "expected"),
    [
        (CHANCE, 0.1),
        ((*CHANCE, "--data.class_weight=balanced"), 0.5),
        ((*CHANCE, "--data.class_weight={'True': 27}"), 0.75),
        ((*CHANCE, "--data.weight_by=importance"), 0.5),
        ((*CHANCE, "--model.loss=CrossEntropyLoss", "--model.loss.weight=[1, 9]"), 0.5),
        ((*CHANCE, "--model.loss=BCEWithLogitsLoss", "--model.loss.pos_weight=9"), 0.5),
        *(
            ((*CHANCE, "--data.class_weight=balanced", "-c", f"baselines/{name}"), 0.5)
            for name in ("linear", "trivial")
        ),
        (AMOUNT, 10),
        ((*AMOUNT, "--model.loss=L1Loss"), 0),
        ((*AMOUNT, "--data.weight_by=importance"), 50),
        ((*AMOUNT, "--data.weight_by=importance", "-c", "baselines/boosting"), 50),
    ],
    ids=lambda value: " ".join(value[2:]) if isinstance(value, tuple) else "",
)
def test_losses_and_weights_move_the_answer(fit_table, noise, args, expected):
    run = load_run(fit_table(noise, *args, "--trainer.callbacks=null"))
    found = run.predictions("val")
    assert run.predictor.schema.numbers == ["x"]
    assert found.answers[:, -1].mean() == pytest.approx(expected, abs=0.05 if args[0] == "rare" else 5)
    if args[0] == "rare" and not run.config["baseline"]:  # whatever the training loss
        assert run.result["val_loss"] == pytest.approx(log_loss(found.target, found.answers), rel=1e-3)
