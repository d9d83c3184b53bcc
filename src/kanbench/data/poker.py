"""Deals and labels poker hands, in the columns of UCI's Poker Hand."""

import numpy as np
import pandas as pd

COLUMNS = [f"{part}{card}" for card in range(1, 6) for part in "SC"]


def label_hands(hands: np.ndarray) -> np.ndarray:
    """Classes 0 (nothing) to 9 (royal flush) for rows of five (suit 1..4, rank 1..13) pairs. The ace is 1."""
    suits, ranks = hands[:, 0::2], np.sort(hands[:, 1::2], axis=1)
    # Pairs of cards with equal ranks: 1 for a pair, 2 for two, 3 for three of a kind, 4 for a full house, 6 for four.
    matches = sum((ranks[:, gap:] == ranks[:, :-gap]).sum(1) for gap in range(1, 5))
    flush = (suits == suits[:, :1]).all(1)
    ace_high = (ranks == [1, 10, 11, 12, 13]).all(1)
    straight = ace_high | ((matches == 0) & (ranks[:, 4] - ranks[:, 0] == 4))
    kinds = [flush & ace_high, flush & straight, matches == 6, matches == 4, flush, straight]
    return np.select(kinds, [9, 8, 7, 6, 5, 4], default=matches)


def deal(hands: int, seed: int) -> pd.DataFrame:
    generator = np.random.default_rng(seed)
    cards = np.empty((hands, 5), np.int8)
    redo = np.arange(hands)
    while len(redo):  # a hand that repeats a card is dealt again
        cards[redo] = generator.integers(52, size=(len(redo), 5))
        redo = redo[(np.diff(np.sort(cards[redo])) == 0).any(1)]
    values = np.stack([cards // 13 + 1, cards % 13 + 1], axis=2).reshape(hands, 10)
    return pd.DataFrame(values, columns=COLUMNS).assign(CLASS=label_hands(values))
