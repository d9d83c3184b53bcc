"""How the target goes on where a number leaves its training range.

Trees and splines level off there. Where the training rows show a steady slope up to that end, the model is asked about
the end of the range, and the slope supplies the rest.
"""

import numpy as np

MOST_ROWS = 50_000
FEWEST_ROWS = 20  # in a half of the range
FEWEST_VALUES = 10
SURE = 5  # standard errors


def _slope(x: np.ndarray, y: np.ndarray) -> float:
    """0 unless it is clear."""
    if len(x) < FEWEST_ROWS or not np.ptp(x):
        return 0.0
    x, y = x - x.mean(), y - y.mean()
    slope = x @ y / (x @ x)
    error = np.sqrt(np.square(x * (y - slope * x)).sum()) / (x @ x)  # which allows for noise that grows with x
    return float(slope) if abs(slope) > SURE * error else 0.0


def end_slopes(numbers: np.ndarray, others: np.ndarray, target: np.ndarray) -> np.ndarray:
    """`[2, numbers]`: at each one's low end and at its high end, with the `others`, such as one-hot inputs, held."""
    from sklearn.linear_model import Ridge
    from sklearn.preprocessing import StandardScaler

    scaler = StandardScaler().fit(numbers)
    design = np.c_[scaler.transform(numbers), others]
    linear = Ridge(0.1).fit(design, target)
    residuals = target - linear.predict(design)
    slopes = np.zeros((2, numbers.shape[1]))
    for column, (x, overall) in enumerate(zip(numbers.T, linear.coef_[: numbers.shape[1]] / scaler.scale_)):
        partial = residuals + overall * x
        if len(np.unique(x)) < FEWEST_VALUES or not _slope(x, partial):
            continue
        middle = (x.min() + x.max()) / 2
        for end, half in enumerate((x <= middle, x >= middle)):
            slope = _slope(x[half], partial[half])
            slopes[end, column] = slope if slope * overall > 0 else 0.0
    return slopes
