"""Makes the choices of the blocks in generated.py.

To find pairs that tell more together than apart, an additive model of binned columns is fitted to each half of the
rows. A candidate is one more boosting step: it is fitted to the same half's residuals, and counts only if it lowers the
error on the other half.
"""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
from scipy import special, stats

from kanbench.data.encoder import Columns, Target
from kanbench.nn.fast.compiling import kernel

MOST_CLASSES = 4  # the commonest, each against the rest
PASSES = 4
COLUMN_BINS, CANDIDATE_BINS = 24, 16
SAMPLE = 256  # rows that place a candidate's bins
PRIOR_ROWS = 8.0  # which shrink a bin's step towards zero
SHORTLIST, MOST_CHOSEN = 40, 8
SCREENED_CELLS = 6_000_000  # rows times candidates
SCREENED_ROWS = 3_000, 30_000  # the fewest and the most, if there are that many
FALSE_DISCOVERIES = 0.2
FEWEST_DEVIATIONS = 4.5  # of a candidate's gain above zero
LEAST_GAIN = 0.005  # as a share of the error


@kernel
def binned(values: np.ndarray, count: int) -> np.ndarray:
    """Quantile bins. A value that is common enough to be an edge gets a bin of its own."""
    sample = np.sort(values[:: len(values) // SAMPLE + 1])
    bins = np.zeros(len(values), np.int64)
    for number in range(1, count):
        low = sample[number * len(sample) // count]
        is_common = low == sample[number * len(sample) // count - 1]
        for row in range(len(values)):
            bins[row] += (values[row] > low) + (is_common and values[row] >= low)
    return bins


@kernel
def _step(bins: np.ndarray, gradient: np.ndarray, hessian: np.ndarray, start: int, stop: int) -> np.ndarray:
    """Newton's, for each bin, from the rows between start and stop."""
    sums, weights = np.zeros(bins.max() + 1), np.zeros(bins.max() + 1)
    for row in range(start, stop):
        sums[bins[row]] += gradient[row]
        weights[bins[row]] += hessian[row]
    return sums / (weights + PRIOR_ROWS * weights.sum() / (stop - start) + 1e-12)


@kernel
def _held_out_gain(bins: np.ndarray, gradients: np.ndarray, hessians: np.ndarray, middle: int) -> tuple[float, float]:
    """The fall in the squared error at the best step size, and that in standard deviations."""
    agreement, size, variance = 0.0, 1e-12, 1e-12
    ends = (0, middle, len(bins))
    for half in range(2):
        for output in range(gradients.shape[1]):
            gradient, hessian = gradients[half, output], hessians[half, output]
            step = _step(bins, gradient, hessian, ends[half], ends[half + 1])
            for row in range(ends[1 - half], ends[2 - half]):
                move = step[bins[row]]
                agreement += move * gradient[row]
                size += move * move * hessian[row]
                variance += (move * gradient[row]) ** 2
    return max(agreement, 0.0) ** 2 / size, agreement / variance**0.5


class Screen:
    """`numbers` and `codes` are `[columns, rows]`, of a sample that is smaller the more candidates there are."""

    def __init__(self, x: Columns, target: Target, candidates: int) -> None:
        # A group's rows stay in one half.
        groups = pd.factorize(target.groups)[0]
        places = np.random.default_rng(0).permutation(groups.max() + 1)[groups]
        rows = np.argsort(places, kind="stable")[: np.clip(SCREENED_CELLS // candidates, *SCREENED_ROWS)]
        self.middle = max(1, int(np.searchsorted(places[rows], places[rows[len(rows) // 2]])))
        self.is_classes = target.classes > 0
        self.y = _outputs(target.values[rows], target.classes)
        mean = self.y.mean(1, keepdims=True)
        start = special.logit(mean.clip(1e-3, 1 - 1e-3)) if self.is_classes else mean
        self.scores = np.zeros((2, *self.y.shape)) + start  # [halves, outputs, rows]
        self._update()
        numbers, missing, codes = (np.ascontiguousarray(part.numpy().T) for part in x.take(rows))
        self.numbers, self.codes = numbers, codes + 1
        columns = [np.where(gaps, 0, 1 + binned(own, COLUMN_BINS)) for own, gaps in zip(numbers, missing)]
        columns += list(self.codes)
        order = np.argsort([-self.gain(bins)[0] for bins in columns], kind="stable")
        self.strongest_numbers = order[order < len(numbers)]
        self.strongest_categories = order[order >= len(numbers)] - len(numbers)
        for _ in range(PASSES):
            for position in order:
                if self.gain(columns[position])[1] > 1:
                    self.add(columns[position])

    def _update(self) -> None:
        fitted = special.expit(self.scores) if self.is_classes else self.scores
        self.gradients = self.y - fitted
        self.hessians = fitted * (1 - fitted) + 1e-3 if self.is_classes else np.ones_like(fitted)

    def gain(self, bins: np.ndarray) -> tuple[float, float]:
        return _held_out_gain(bins, self.gradients, self.hessians, self.middle)

    def add(self, bins: np.ndarray) -> None:
        for half, ends in enumerate([(0, self.middle), (self.middle, len(bins))]):
            for output, scores in enumerate(self.scores[half]):
                step = _step(bins, self.gradients[half, output], self.hessians[half, output], *ends)
                scores += 0.7 * step.clip(-2, 2)[bins]
        self._update()

    def _error(self) -> float:
        """Out of fold, in the units of `gain`: the squared error, or the deviance."""
        scores = np.c_[self.scores[1, :, : self.middle], self.scores[0, :, self.middle :]]
        if self.is_classes:
            return float(2 * (np.logaddexp(0, scores) - self.y * scores).sum())
        return float(np.square(self.y - scores).sum())

    def choose[T](self, candidates: Sequence[T], bins_of: Callable[[T], np.ndarray]) -> list[T]:
        """Greedily: each must add to those before it."""
        gains = np.array([self.gain(bins_of(candidate)) for candidate in candidates]).reshape(-1, 2)
        best = [at for at in np.argsort(-gains[:, 0], kind="stable") if gains[at, 1] > FEWEST_DEVIATIONS]
        shortlist, chosen = {at: bins_of(candidates[at]) for at in best[:SHORTLIST]}, list[T]()
        while shortlist and len(chosen) < MOST_CHOSEN:
            found = {at: self.gain(bins) for at, bins in shortlist.items()}
            at = max(found, key=lambda at: found[at][0] * (found[at][1] > FEWEST_DEVIATIONS))
            if found[at][1] <= FEWEST_DEVIATIONS or found[at][0] < LEAST_GAIN * self._error():
                break
            chosen.append(candidates[at])
            self.add(shortlist.pop(at))
        return chosen


def _outputs(values: np.ndarray, classes: int) -> np.ndarray:
    """`[outputs, rows]`: indicators of classes, or the normal scores of values, which a long tail cannot sway."""
    if not classes:
        return special.ndtri(stats.rankdata(values) / (len(values) + 1))[None]
    commonest = np.argsort(-np.bincount(values, minlength=classes), kind="stable")
    return (values == commonest[: 1 if classes == 2 else MOST_CLASSES, None]).astype(float)


def discoveries(numbers: np.ndarray, target: Target) -> np.ndarray:
    """The columns whose rank, or distance from the middle rank, goes with the target, by Benjamini and Hochberg."""
    rows = len(numbers)
    ranks = stats.rankdata(numbers, axis=0)
    terms = np.stack([ranks, abs(ranks - ranks.mean(0))])
    with np.errstate(invalid="ignore", divide="ignore"):
        terms = (terms - terms.mean(1, keepdims=True)) / terms.std(1, keepdims=True)
        y = _outputs(target.values, target.classes)
        y = (y - y.mean(1, keepdims=True)) / y.std(1, keepdims=True)
    z = np.nan_to_num(abs(y @ terms)).reshape(-1, numbers.shape[1]) / rows**0.5
    p = (2 * special.ndtr(-z.max(0)) * len(z)).clip(max=1)
    found = (stats.false_discovery_control(p) <= FALSE_DISCOVERIES).sum()
    # If none stands out, many may each matter a little.
    return np.sort(np.argsort(-z.max(0), kind="stable")[: max(1, min(found or rows, rows // 2))])
