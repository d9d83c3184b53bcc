"""Recognises the row of sums that a spreadsheet puts under a table."""

from itertools import product

import numpy as np
import pandas as pd

from kanbench.data.files.values import parse_numbers, spread

FEWEST_TERMS = 5  # with fewer, a row could equal the sum by chance
GLANCE = 3  # rows
_LABEL = r"(?i)(grand )?(totals?|totale|sum|summe|gesamt|suma|somme)\W*"


def _could_be_sum(numbers: pd.Series) -> bool:
    above, last = numbers.iloc[:-1].dropna(), numbers.iloc[-1]
    return bool((above != 0).sum() >= FEWEST_TERMS and abs(last) > above.abs().max())


def _is_sum(cells: pd.Series, decimal: str) -> bool:
    sample = cells.loc[spread(cells).index.union(cells.index[-1:])]
    if not _could_be_sum(parse_numbers(sample, decimal)):  # spares reading most columns whole
        return False
    numbers = parse_numbers(cells, decimal)
    # The cells above may be shown rounded.
    return bool(np.isclose(numbers.iloc[:-1].sum(), numbers.iloc[-1], rtol=1e-3, atol=0))


def ends_in_totals(text: pd.DataFrame) -> bool:
    """Whether most numbers in the last row are their columns' sums, or one is and the row is labelled so."""
    last, *first = (text.iloc[row].astype("str") for row in [-1, *range(min(len(text) - 1, GLANCE))])
    values = {mark: parse_numbers(last, mark) for mark in ".,"}
    numeric = values["."].notna() | values[","].notna()
    needed = 1 if last.str.fullmatch(_LABEL).any() else numeric.sum() // 2 + 1
    # A glance at the first rows rules most columns out, since a sum is larger than its terms.
    possible = pd.DataFrame({mark: own.notna() for mark, own in values.items()})
    for row, mark in product(first, values):
        possible[mark] &= ~(parse_numbers(row, mark).abs() >= values[mark].abs())
    names = last.index[possible.any(axis=1)]
    for position, name in enumerate(names):
        if needed > len(names) - position:
            return False
        needed -= any(possible[mark][name] and _is_sum(text[name], mark) for mark in values)
        if not needed:
            return True
    return False
