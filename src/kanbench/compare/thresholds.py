"""A rare class is seldom the likelier one, so it is predicted from a threshold on its probability."""

import numpy as np

RARE = 0.2  # of the rows


def class_in_question(target: np.ndarray) -> tuple[int, bool]:
    """Of two classes, the rare one or else the positive one, and whether it is rare."""
    shares = np.bincount(target, minlength=2) / len(target)
    return (int(shares.argmin()), True) if shares.min() < RARE else (1, False)


def best_threshold(probabilities: np.ndarray, is_case: np.ndarray) -> float:
    """The one with the highest F1, which weighs cases missed and false alarms alike. It has three digits."""
    from sklearn.metrics import precision_recall_curve

    if not is_case.any():
        return 0.5
    precision, recall, thresholds = precision_recall_curve(is_case, probabilities)
    at = int(np.argmax((precision * recall / (precision + recall).clip(min=1e-12))[:-1]))
    between = (thresholds[at] + (thresholds[at - 1] if at else 0)) / 2
    return float(f"{between:.3g}")
