"""Recognises the row of sums that a spreadsheet puts under a table."""

import numpy as np
import pandas as pd

from kanbench.data.files.values import parse_numbers

FEWEST_TERMS = 5  # with fewer, a row could equal the sum by chance
_LABEL = r"(?i)(grand )?(totals?|totale|sum|summe|gesamt|suma|somme)\W*"


def _is_sum(cells: pd.Series, decimal: str) -> bool:
    numbers = parse_numbers(cells, decimal)
    above, last = numbers.iloc[:-1].dropna(), numbers.iloc[-1]
    is_close = np.isclose(above.sum(), last, rtol=1e-3, atol=0)  # the cells above may be shown rounded
    return bool(is_close and (above != 0).sum() >= FEWEST_TERMS and abs(last) > above.abs().max())


def ends_in_totals(text: pd.DataFrame) -> bool:
    """Whether most numbers in the last row are their columns' sums, or one is and the row is labelled so."""
    last, others = text.iloc[-1], [row for _, row in text.iloc[:-1].iloc[:: len(text) // 8 + 1].iterrows()]
    for mark in ".,":
        sizes = parse_numbers(last, mark).abs()
        needed = 1 if last.str.fullmatch(_LABEL).any() else sizes.count() // 2 + 1
        for row in others:  # a few rows rule most columns out, since a sum is larger than its terms
            sizes = sizes.mask(parse_numbers(row, mark).abs() >= sizes)
        if sizes.count() >= needed and sum(_is_sum(text[name], mark) for name in sizes.dropna().index) >= needed:
            return True
    return False
