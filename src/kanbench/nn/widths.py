"""What a backbone is built from."""

from collections.abc import Iterable, Sequence
from typing import Self


class Widths(list[int]):
    """The list of widths, inputs first, with a few facts about the table for a backbone that wants them.

    Args:
        linear_inputs: How many of the inputs, at the end, need no curve: one-hot inputs and flags, for instance.
        class_shares: Each class's share of the training rows.
        positive_range: For a target that is never negative: zero and the highest target, standardised.
    """

    def __init__(
        self,
        widths: Iterable[int] = (),
        linear_inputs: int = 0,
        class_shares: Sequence[float] | None = None,
        positive_range: tuple[float, float] | None = None,
    ) -> None:
        super().__init__(widths)
        self.linear_inputs = linear_inputs
        self.class_shares = class_shares
        self.positive_range = positive_range

    @classmethod
    def of(cls, widths: Sequence[int]) -> Self:
        return widths if isinstance(widths, cls) else cls(widths)
