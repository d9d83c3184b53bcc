import gzip
from collections import Counter
from itertools import combinations

import numpy as np
import pandas as pd
import pytest

from kanbench import UserError
from kanbench.data import datasets, poker


@pytest.mark.parametrize(
    ("kind", "rows", "features", "classes"),
    [
        (datasets.BreastCancer, 569, 30, ["B", "M"]),
        (datasets.Spam, 4601, 57, ["0", "1"]),
        (datasets.Gamma, 19020, 10, ["g", "h"]),
        (datasets.Adult, 48842, 14, ["<=50K", ">50K"]),
        (datasets.Shuttle, 58000, 9, list("1234567")),
    ],
)
def test_five_sets_work_offline(kind, rows, features, classes):
    table = kind().table
    assert (table.features.shape, table.classes) == ((rows, features), classes)


def test_scikit_learns_breast_cancer_is_ucis(real_data):
    offline = datasets.BreastCancer().table
    real_data("breast_cancer.csv.gz")
    assert datasets.BreastCancer().table.fingerprint == offline.fingerprint


def test_musk_is_split_by_molecule(real_data):
    molecules = pd.read_csv(real_data("musk.csv.gz")).molecule_name
    for fold in range(5):
        data = datasets.Musk(fold=fold)
        assert sum(molecules[rows].nunique() for rows in data.prepared.split) == 102
        assert data.prepared.encoder.width == 166 and len(set(data.table.target[data.prepared.split.val])) == 2


def test_the_papers_adult():
    data = datasets.Adult(split="rows", split_seed=42, val_fraction=0, drop=["education-num"], drop_incomplete=True)
    assert (len(data.table.target), data.prepared.encoder.width) == (45222, 103)


@pytest.mark.parametrize(
    "content", [b"not gzip", gzip.compress(b"a,b\n1,2\n", mtime=0), gzip.compress(b"a,b\n" * 999, mtime=0)[:30]]
)
def test_a_damaged_file_is_named(content, tmp_path, monkeypatch):
    monkeypatch.setenv("KANBENCH_DATA", str(tmp_path))
    (tmp_path / "spam.csv.gz").write_bytes(content)
    with pytest.raises(UserError, match="spam.csv.gz.*Replace it"):
        datasets.Spam().load()


def test_the_poker_rule_labels_every_real_hand(real_data):
    real = pd.read_csv(real_data("poker_first_125009.csv.gz")).to_numpy()
    assert (poker.label_hands(real[:, :10]) == real[:, 10]).all()


def test_the_poker_rule_gives_the_textbook_counts():
    cards = np.fromiter(combinations(range(52), 5), (np.int8, 5))
    hands = np.stack([cards // 13 + 1, cards % 13 + 1], 2).reshape(-1, 10)
    counts = [1302540, 1098240, 123552, 54912, 10200, 5108, 3744, 624, 36, 4]
    assert np.bincount(poker.label_hands(hands)).tolist() == counts


def test_dealt_hands_are_seeded_and_legal():
    hands = poker.deal(3000, 1)
    assert hands.equals(poker.deal(3000, 1)) and not hands.equals(poker.deal(3000, 2))
    cards = 13 * hands.to_numpy()[:, 0:10:2] + hands.to_numpy()[:, 1:10:2]
    assert all(len(set(hand)) == 5 for hand in cards) and len(Counter(cards.ravel())) == 52
