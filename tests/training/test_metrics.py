import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as reference

from kanbench.scores import best, format_scores, score_for
from kanbench.training.metrics import score


@pytest.mark.filterwarnings("ignore")
@given(st.integers(2, 6), st.integers(1, 6), st.integers(1, 60), st.integers(0, 99), st.booleans())
def test_classification_agrees_with_scikit_learn(classes, occurring, rows, seed, with_ties):
    generator = np.random.default_rng(seed)
    target = generator.choice(generator.permutation(classes)[:occurring], rows)
    probabilities = generator.dirichlet(np.ones(classes), rows)
    if with_ties:
        probabilities = generator.choice([*probabilities[:3], np.eye(classes)[0]], rows)
    predicted, present = probabilities.argmax(1), np.unique(target)

    def three(prefix, **options):
        values = reference.precision_recall_fscore_support(target, predicted, zero_division=0, **options)
        return {prefix + name: value for name, value in zip(["precision", "recall", "f1"], values)}

    areas = [reference.roc_auc_score(target == c, probabilities[:, c]) for c in present] if len(present) > 1 else None
    expected = {
        "accuracy": reference.accuracy_score(target, predicted),
        "balanced_accuracy": reference.balanced_accuracy_score(target, predicted),
        **three("", average="macro" if classes == 2 else "weighted"),
        "auroc": areas and np.mean(areas[-1:] if classes == 2 else areas),
        "log_loss": reference.log_loss(target, probabilities, labels=range(classes)),
    }
    if classes == 2:
        expected |= {
            name: value if 1 in target else None for name, value in three("positive_", average="binary").items()
        }
        expected["fpr"] = predicted[target == 0].mean() if 0 in target else None
        expected["fnr"] = 1 - predicted[target == 1].mean() if 1 in target else None
    assert score(probabilities, target) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(("offset", "scale"), [(0, 1), (1e9, 1), (0, 1e-7)])
def test_regression_agrees_with_scikit_learn(offset, scale):
    noise = np.random.default_rng(0).normal(size=(2, 50))
    target = offset + scale * noise[0]
    values = target + scale * noise[1] / 2
    functions = {
        "rmse": reference.root_mean_squared_error,
        "mae": reference.mean_absolute_error,
        "r2": reference.r2_score,
    }
    assert score(values[:, None], target) == pytest.approx({k: f(target, values) for k, f in functions.items()})


def test_the_defaults():
    assert [score_for(None, outputs).name for outputs in (1, 2, 3)] == ["rmse", "auroc", "log_loss"]
    assert [score_for("fnr", outputs).name for outputs in (1, 2, 3)] == ["rmse", "fnr", "log_loss"]
    assert best([np.nan, 0.3, 0.1 + 0.2, 0.4]) == 1


def test_the_two_recalls_are_told_apart():
    scores = score(np.eye(2)[[0] * 19 + [1]], np.repeat([0, 1], 10))
    lines = {
        line[:25].strip(): line.split()[-1]
        for line in format_scores({f"test_{k}": v for k, v in scores.items()}).splitlines()
    }
    assert (lines["averaged recall"], lines["positive-class recall"]) == ("0.5500", "0.1000") and "recall" not in lines
