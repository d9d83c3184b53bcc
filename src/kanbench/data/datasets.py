"""The study's data sets."""

from dataclasses import dataclass
from typing import ClassVar

import pandas as pd

from kanbench import UserError
from kanbench.data import poker, sources
from kanbench.data.base import TableModule


class StudySet(TableModule):
    """A UCI data set of known shape, kept as `<name>.csv.gz`."""

    is_typed = True
    uci_id: ClassVar[int]
    shape: ClassVar[tuple[int, int]]
    identifiers: ClassVar[tuple[str, ...]] = ()
    text: ClassVar[tuple[str, ...]] = ()  # the other columns hold numbers

    def read(self) -> pd.DataFrame:
        path = sources.find(self.name) or sources.download(self.name, self.uci_id, self.shape[0], lambda f, _: f)
        frame = self.tidy(sources.read_stored(path, *self.shape)).drop(columns=list(self.identifiers), errors="ignore")
        if broken := set(frame.select_dtypes(exclude="number")) - set(self.text):
            raise UserError(f"{path} is damaged: {min(broken)!r} holds text. Replace it or delete it.")
        return frame

    def tidy(self, frame: pd.DataFrame) -> pd.DataFrame:
        return frame


class BreastCancer(StudySet):
    name, uci_id, shape, label = "breast_cancer", 17, (569, 32), "Diagnosis"
    identifiers, text = ("ID",), ("Diagnosis",)

    def read(self) -> pd.DataFrame:
        if sources.find(self.name):
            return super().read()
        from sklearn.datasets import load_breast_cancer

        features, benign = load_breast_cancer(return_X_y=True)
        measures = "radius texture perimeter area smoothness compactness concavity concave_points symmetry"
        names = [f"{measure}{view}" for view in "123" for measure in (*measures.split(), "fractal_dimension")]
        return pd.DataFrame(features, columns=names).assign(Diagnosis=["MB"[flag] for flag in benign])


class Spam(StudySet):
    name, uci_id, shape, label = "spam", 94, (4_601, 58), "Class"


@dataclass(kw_only=True, eq=False)
class Musk(StudySet):
    """Rows are conformations of 102 molecules, whose names give the label away."""

    name, uci_id, shape, label = "musk", 75, (6_598, 169), "class"
    identifiers, text = ("conformation_name",), ("molecule_name",)
    group_by: str | None = "molecule_name"

    def read(self) -> pd.DataFrame:
        return super().read().drop(columns=[] if self.group_by == "molecule_name" else ["molecule_name"])


class DryBean(StudySet):
    name, uci_id, shape, label = "dry_bean", 602, (13_611, 17), "Class"
    text = ("Class",)


class Gamma(StudySet):
    name, uci_id, shape, label = "gamma", 159, (19_020, 11), "class"
    text = ("class",)


class Adult(StudySet):
    name, uci_id, shape, label = "adult", 2, (48_842, 15), "income"
    text = (
        *("workclass", "education", "marital-status", "occupation", "relationship"),
        *("race", "sex", "native-country", "income"),
    )

    def tidy(self, frame: pd.DataFrame) -> pd.DataFrame:
        return frame.replace({"income": {"<=50K.": "<=50K", ">50K.": ">50K"}})


class Shuttle(StudySet):
    name, uci_id, shape, label = "shuttle", 148, (58_000, 10), "class"


class Diabetes(StudySet):
    name, uci_id, shape, label = "diabetes", 891, (253_680, 23), "Diabetes_binary"
    identifiers = ("ID",)


class Poker(StudySet):
    name, uci_id, shape, label = "poker", 158, (1_025_010, 11), "CLASS"

    def tidy(self, frame: pd.DataFrame) -> pd.DataFrame:
        return frame.set_axis([*poker.COLUMNS, self.label], axis=1)


@dataclass(kw_only=True, eq=False)
class PokerDealt(TableModule):
    """Randomly dealt hands, labelled by the rules. A stand-in for Poker, not the real rows.

    Args:
        hands: How many to deal.
        deal_seed: Seeds the dealer.
    """

    name, label = "poker_dealt", "CLASS"
    is_typed = True
    hands: int = 1_025_010
    deal_seed: int = 0

    def read(self) -> pd.DataFrame:
        if self.hands < 1 or self.deal_seed < 0:
            raise UserError("hands must be positive, and deal_seed not negative.")
        return poker.deal(self.hands, self.deal_seed)
