"""The options that override each guess about a file."""

from dataclasses import dataclass
from typing import Literal


@dataclass(kw_only=True, eq=False)
class ReadOptions:
    """None means that kanbench works it out.

    Args:
        task: Whether the target is a class or a number.
        positive: The positive class of a binary target, by default one such as `yes` or 1, or else the rarer.
        numeric: Columns to read as numbers.
        categorical: Columns to read as categories.
        dates: Columns to read as dates.
        missing: Further spellings of a missing value.
        decimal: The decimal mark.
        date_format: A strptime format for the dates.
        separator: The character between cells.
        encoding: The text encoding.
        header: Whether the table's first row holds names.
        skip_rows: The rows above the table.
        sheet: The sheet of a workbook.
    """

    task: Literal["classification", "regression"] | None = None
    positive: str | None = None
    numeric: list[str] | None = None
    categorical: list[str] | None = None
    dates: list[str] | None = None
    missing: list[str | float] | None = None
    decimal: Literal[".", ","] | None = None
    date_format: str | None = None
    separator: str | None = None
    encoding: str | None = None
    header: bool | None = None
    skip_rows: int | None = None
    sheet: str | None = None
