"""Decides what each column of a file holds, and reads it. Training and prediction both come through here."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from kanbench import UserError
from kanbench.data.files import values
from kanbench.data.files.cells import Cells
from kanbench.data.files.layout import name_key
from kanbench.data.files.options import ReadOptions
from kanbench.data.table import BLANK, Column


class ColumnReader:
    def __init__(self, cells: Cells, options: ReadOptions) -> None:
        self.frame, self.options, self.point_is_decimal = cells.frame, options, cells.point_is_decimal
        self.typed_categories = cells.categories

    def find(self, name: str) -> str:
        """The file's own spelling of a column name."""
        matches = [name] if name in self.frame else [c for c in self.frame if name_key(c) == name_key(name)]
        if len(matches) != 1:
            names = ", ".join(self.frame.columns[:30]) + (", ..." if self.frame.shape[1] > 30 else "")
            raise UserError(f"there is no {'single ' * bool(matches)}column {name!r}. The columns are: {names}.")
        return matches[0]

    def present(self, name: str) -> pd.Series:
        return values.present(self.frame[name], self.options.missing)

    @cached_property
    def _file_marks(self) -> set[str]:
        """The decimal marks that the file's columns clearly use."""
        marks = set()
        for _, cells in self.frame.select_dtypes(exclude=float).items():
            text = values.spread(cells)
            votes = values.decimal_votes(text)
            if values.bare_number(text).str.contains(r"\pL{3}").mean() < 0.5:
                marks |= {mark for mark in votes if votes[mark] > sum(votes.values()) / 2}
        return marks

    def _decimal(self, text: pd.Series, trained: str | None) -> str:
        """From the option, the column's own cells, the other columns, or the training file, in that order."""
        if self.options.decimal:
            return self.options.decimal
        for part in (text.iloc[:200], text):
            votes = values.decimal_votes(part)
            if any(votes.values()):
                return max(votes, key=votes.__getitem__)
            if part is not text and not text.str.contains("[.,]").any():
                return trained or "."
        marked = values.bare_number(text).str.fullmatch(r"[-+]?\d+[.,]\d{3}")
        if not marked.any():
            return trained or "."
        if len(self._file_marks) == 1:
            return min(self._file_marks)
        example = text[marked.idxmax()]
        if self.point_is_decimal and "." in example:
            return "."
        if trained:
            return trained
        raise UserError(
            f"column {text.name!r}: in {example!r} the mark could set off decimals or thousands. "
            "Name the decimal mark with --decimal . or --decimal ,"
        )

    def _plain_numbers(self, cells: pd.Series, trained: str | None) -> np.ndarray | None:
        """The quick way, for a column that needs no cleaning."""
        if self.options.missing or self.options.decimal == "," or (numbers := values.plain_numbers(cells)) is None:
            return None
        is_clear = values.shows_decimal_point(cells) or not values.anywhere(cells, r"\.")
        return numbers if is_clear or self._decimal(cells, trained) == "." else None

    def _without_unit(self, text: pd.Series, column: Column, trained: Column | None) -> pd.Series:
        """Notes the column's unit. A cell in any other keeps it, and so is no number."""
        if trained:
            column.unit = trained.unit
        elif (units := values.split_units(values.spread(text))[1]).ne("").mean() > 0.5:
            column.unit = units[units != ""].mode().iloc[0]
        if not column.unit:
            return text
        bare, units = values.split_units(text)
        same = [unit for unit in units.unique() if values.unit_key(unit) == values.unit_key(column.unit)]
        return bare.where(units.isin(same), text)

    def numbers(self, name: str, trained: Column | None = None) -> tuple[Column, pd.Series]:
        cells, column = self.frame[name], Column(name, "number")
        numbers: Any
        if cells.dtype == float:
            numbers = cells.to_numpy()
        elif (numbers := self._plain_numbers(cells, trained.decimal if trained else None)) is None:
            text = self.present(name)
            if trained.notation == "clock" if trained else _is_clock(values.spread(text)):
                column.notation, numbers = "clock", values.parse_clock(text)
            else:
                bare = self._without_unit(text, column, trained)
                column.decimal = self._decimal(bare, trained.decimal if trained else None)
                numbers = values.parse_numbers(bare, column.decimal)
            if numbers.isna().any():
                wanted = (
                    "a time" if column.notation == "clock" else "a number" + f" in {column.unit}" * bool(column.unit)
                )
                advice = "Correct it, or declare it with --missing TEXT"
                advice += "." if trained else ", or read the column with --categorical."
                raise values.bad_cell(text, numbers.isna(), wanted, advice)
            if text.str.contains("%", regex=False).any():
                column.notation = "percent"
            numbers = numbers.reindex(cells.index).to_numpy()
        numbers = np.where(np.isfinite(numbers), numbers, np.nan)
        if column.notation == "plain" and not (abs(numbers) > 1).any() and (numbers % 1 > 0).any():
            column.notation = "fraction"
        if trained and {trained.notation, column.notation} == {"percent", "fraction"}:
            raise UserError(
                f"column {name!r} was written as a {trained.notation} in training and as a {column.notation} here. "
                "12% reads as 12, not 0.12: write it as in training."
            )
        return column, pd.Series(numbers, cells.index, name=name, copy=False)

    def _date_format(self, text: pd.Series) -> str | None:
        distinct = text.drop_duplicates()
        given = self.options.date_format
        if given and values.parse_dates(values.spread(distinct), given).notna().mean() > 0.5:
            return given
        if text.empty or values.spread(text).str.fullmatch(values.DATE_SHAPE).mean() < 0.8:
            return None
        parsed = {"ISO8601": values.parse_dates(distinct, "ISO8601")}
        unread = distinct[parsed["ISO8601"].isna()]
        if unread.empty:
            return "ISO8601"
        parsed |= {form: values.parse_dates(distinct, form) for form in values.possible_date_formats(unread)}
        best, *others = sorted(parsed, key=lambda form: -parsed[form].count())
        if parsed[best].count() < len(distinct) / 2:
            return None
        for other in others:
            if parsed[other].count() == parsed[best].count() and not parsed[other].equals(parsed[best]):
                raise UserError(
                    f"column {text.name!r}: in {distinct.iloc[0]!r} the day and the month are ambiguous. "
                    f"Settle it with --date-format '{best}' or --date-format '{other}'."
                )
        return best

    def dates(self, name: str, date_format: str | None = None) -> tuple[Column, pd.Series]:
        text = self.present(name).astype("str")
        # A spreadsheet may have rewritten all the dates. If only some fail, they are errors.
        if not date_format or values.parse_dates(values.spread(text), date_format).isna().all():
            date_format = self._date_format(text) or date_format or self.options.date_format or "ISO8601"
        dates = values.parse_dates(text, date_format)
        if dates.isna().any():
            advice = "Correct it, or give the format with --date-format."
            raise values.bad_cell(text, dates.isna(), f"a date in the format {date_format}", advice)
        parts = [part for part, extract in values.DATE_PARTS.items() if extract(dates).nunique() > 1]
        return Column(name, "date", date_format=date_format, date_parts=parts), dates.reindex(self.frame.index)

    def categories(self, name: str, known: Sequence[str] = ()) -> tuple[Column, pd.Series]:
        return Column(name, "category"), values.parse_categories(self.frame[name], known, self.options.missing)

    def flags(self, name: str) -> tuple[Column, pd.Series]:
        filled = self.frame.index.isin(self.present(name).index)
        flags = pd.Categorical.from_codes(filled.astype(int), [BLANK, "filled"])
        return Column(name, "flag"), pd.Series(flags, self.frame.index, name=name)

    def guess_kind(self, name: str) -> str:
        """From how the cells are written."""
        if name in self.typed_categories:
            return "category"
        if (cells := self.frame[name]).dtype == float:
            return "number"
        # The two commonest cases are settled first, since a table may have thousands of columns.
        numbers = None if self.options.missing else values.plain_numbers(cells)
        if numbers is not None and np.isfinite(numbers).any():
            has_fractions = (np.floor(numbers) < numbers).any()
            if has_fractions or not values.anywhere(cells, r"^0\d+$"):
                return "number"
        if not values.anywhere(cells, "[0-9]|[^[:ascii:]]") or (text := self.present(name)).empty:
            return "category"
        sample = values.spread(text)
        if _is_numeric(sample):
            is_code = values.anywhere(text, r"^0\d+$") and not values.anywhere(sample, "[.,]")
            return "category" if is_code else "number"
        if _is_clock(sample):
            return "number"
        if self._date_format(text):
            return "date"
        bare, units = values.split_units(sample)
        # In a few levels, units that differ are part of a name, as in "1st" and "2nd". In many, they are a flaw.
        commonest = units[units != ""].map(values.unit_key).value_counts().to_numpy()
        is_one_unit = len(commonest) == 1 or (bare.nunique() > 20 and commonest[:1].sum() > 0.6 * len(sample))
        return "number" if is_one_unit and _is_numeric(bare) and not bare.str.match(r"0\d").any() else "category"

    def read(self, name: str, kind: str) -> tuple[Column, pd.Series]:
        readers = {"number": self.numbers, "date": self.dates, "category": self.categories, "flag": self.flags}
        return readers[kind](name)  # type: ignore[operator]

    def read_as(self, column: Column, known: Sequence[str] = ()) -> pd.Series:
        """As training settled it. `known` are its categories."""
        name = self.find(column.name)
        if column.kind == "date":
            return self.dates(name, self.options.date_format or column.date_format)[1]
        if column.kind == "number":
            return self.numbers(name, column)[1]
        return self.flags(name)[1] if column.kind == "flag" else self.categories(name, known)[1]


def _is_numeric(sample: pd.Series) -> bool:
    bare = values.bare_number(sample)
    is_number = bare.str.fullmatch(values.NUMBER["."]) | bare.str.fullmatch(values.NUMBER[","])
    share, numbers, others = is_number.mean(), sample[is_number].nunique(), sample[~is_number]
    # A few levels such as 0, 1, 2 and "3+" are categories. Anything more is a number column with flaws.
    flawed = numbers > 20 and (share >= 0.8 or others.nunique() <= 5)
    return bool(share >= 0.95 or flawed or (share >= 0.75 and len(others) == 1))


def _is_clock(sample: pd.Series) -> bool:
    return bool(
        sample.str.contains(":", regex=False).mean() >= 0.8 and values.parse_clock(sample).notna().mean() >= 0.8
    )
