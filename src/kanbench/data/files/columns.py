"""Decides what each column of a file holds, and reads it. Training and prediction both come through here."""

import re
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from kanbench import UserError
from kanbench.data.files import values
from kanbench.data.files.cells import Cells
from kanbench.data.files.layout import name_key
from kanbench.data.files.options import ReadOptions
from kanbench.data.table import Column

_ID_NAME = re.compile(r"(?i:(^|[\W_])(id([\W_]|$)|(key|no|nr|number)\.?$)|^(index|row|unnamed: 0)$)|[a-z]I[dD]$")


class ColumnReader:
    def __init__(self, cells: Cells, options: ReadOptions) -> None:
        self.frame, self.options, self.point_is_decimal = cells.frame, options, cells.point_is_decimal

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

    def numbers(self, name: str, trained: Column | None = None) -> tuple[Column, pd.Series]:
        cells, column = self.frame[name], Column(name, "number")
        if cells.dtype == float:
            numbers = cells
        else:
            plain = None if self.options.missing else values.plain_numbers(cells)
            text = cells if plain is not None else self.present(name)
            column.decimal = self._decimal(text, trained.decimal if trained else None)
            numbers = plain if plain is not None and column.decimal == "." else None
            if numbers is None:
                text = self.present(name)
                numbers = values.parse_numbers(text, column.decimal)
                if numbers.isna().any():
                    advice = "Correct it, or declare it with --missing TEXT"
                    advice += "." if trained else ", or read the column with --categorical."
                    raise values.bad_cell(text, numbers.isna(), "a number", advice)
                if text.str.contains("%", regex=False).any():
                    column.notation = "percent"
        numbers = numbers.where(np.isfinite(numbers)).reindex(cells.index)
        if column.notation == "plain" and 0 < numbers.abs().max() <= 1 and (numbers % 1 > 0).any():
            column.notation = "fraction"
        if trained and {trained.notation, column.notation} == {"percent", "fraction"}:
            raise UserError(
                f"column {name!r} was written as a {trained.notation} in training and as a {column.notation} here. "
                "12% reads as 12, not 0.12: write it as in training."
            )
        return column, numbers.rename(name)

    def _date_format(self, text: pd.Series) -> str | None:
        distinct = text.drop_duplicates()
        given = self.options.date_format
        if given and values.parse_dates(values.spread(distinct), given).notna().mean() > 0.5:
            return given
        if values.spread(text).str.fullmatch(values.DATE_SHAPE).mean() < 0.8:
            return None
        head = distinct.iloc[:20]
        likely = [form for form in values.DATE_FORMATS if values.parse_dates(head, form).notna().any()]
        if likely[:1] == ["ISO8601"] and values.parse_dates(distinct, "ISO8601").notna().all():
            return "ISO8601"
        parsed = {form: values.parse_dates(distinct, form) for form in likely}
        best, *others = sorted(parsed, key=lambda form: -parsed[form].count()) or [""]
        if not best or parsed[best].count() < len(distinct) / 2:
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

    def guess_kind(self, name: str) -> str:
        text = self.present(name)
        if text.dtype == float:
            return "number"
        if text.empty:
            return "category"
        sample = values.spread(text)
        bare = values.bare_number(sample)
        is_number = bare.str.fullmatch(values.NUMBER["."]) | bare.str.fullmatch(values.NUMBER[","])
        share, numbers, others = is_number.mean(), sample[is_number].nunique(), sample[~is_number]
        # A few levels such as 0, 1, 2 and "3+" are categories. Anything more is a number column with flaws.
        flawed = numbers > 20 and (share >= 0.8 or others.nunique() <= 5)
        if share >= 0.95 or flawed or (share >= 0.75 and len(others) == 1):
            is_code = text.str.fullmatch(r"0\d+").any() and not bare.str.contains("[.,]").any()
            return "category" if is_code else "number"
        return "date" if self._date_format(text) else "category"

    def read(self, name: str, kind: str) -> tuple[Column, pd.Series]:
        return self.numbers(name) if kind == "number" else self.dates(name) if kind == "date" else self.categories(name)


def uselessness(column: Column, cells: pd.Series) -> str | None:
    """Why a parsed column cannot help a model, if it cannot."""
    filled = cells[cells != values.BLANK] if column.kind == "category" else cells.dropna()
    distinct = filled.nunique()
    if distinct == 0:
        return "empty"
    if distinct == 1 and (len(filled) == len(cells) or column.kind == "date"):
        return "constant"
    if column.kind == "category" and distinct > max(len(filled) / 2, min(20, len(filled) - 1)):
        return "free text" if values.spread(filled).astype("str").str.count(" ").mean() >= 2 else "an identifier"
    if column.kind == "number" and distinct > max(len(cells) / 2, 5) and (filled % 1 == 0).all():
        if distinct == len(cells) and filled.max() - filled.min() < 1.05 * distinct:
            return "a row number"
        if _ID_NAME.search(column.name):
            return "an identifier"
    return None
