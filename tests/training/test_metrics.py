import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as reference

from kanbench.training.metrics import score


@pytest.mark.filterwarnings("ignore")
@given(st.integers(2, 6), st.integers(1, 6), st.integers(1, 60), st.integers(0, 99))
def test_classification_agrees_with_scikit_learn(classes, occurring, rows, seed):
    generator = np.random.default_rng(seed)
    target = generator.choice(generator.permutation(classes)[:occurring], rows)
    chances = generator.dirichlet(np.ones(classes), rows)
    predicted, present = chances.argmax(1), np.unique(target)
    average = "macro" if classes == 2 else "weighted"
    precision, recall, f1, _ = reference.precision_recall_fscore_support(
        target, predicted, average=average, zero_division=0
    )
    expected = {
        "accuracy": reference.accuracy_score(target, predicted),
        "balanced_accuracy": reference.balanced_accuracy_score(target, predicted),
        **{"f1": f1, "precision": precision, "recall": recall},
        "fpr": predicted[target == 0].mean() if classes == 2 and 0 in target else None,
        "fnr": 1 - predicted[target == 1].mean() if classes == 2 and 1 in target else None,
        "auroc": np.mean([reference.roc_auc_score(target == c, chances[:, c]) for c in present])
        if len(present) > 1
        else None,
    }
    assert score(torch.tensor(chances), torch.tensor(target)) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(("offset", "scale"), [(0, 1), (1e9, 1), (0, 1e-7)])
def test_regression_agrees_with_scikit_learn(offset, scale):
    target = offset + scale * torch.randn(50).double()
    values = target + scale * torch.randn(50) / 2
    functions = {
        "rmse": reference.root_mean_squared_error,
        "mae": reference.mean_absolute_error,
        "r2": reference.r2_score,
    }
    assert score(values[:, None], target) == pytest.approx(
        {k: f(target, values) for k, f in functions.items()}, rel=1e-5
    )
