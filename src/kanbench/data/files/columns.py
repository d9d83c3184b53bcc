"""Decides what each column of a file holds, and reads it. Training and prediction both come through here."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from kanbench import UserError
from kanbench.data.files import values
from kanbench.data.files.cells import Cells
from kanbench.data.files.layout import name_key
from kanbench.data.files.options import ReadOptions
from kanbench.data.table import BLANK, Column, as_text

FEW_LEVELS = 20


class ColumnReader:
    def __init__(self, cells: Cells, options: ReadOptions) -> None:
        self.frame, self.options, self.point_is_decimal = cells.frame, options, cells.point_is_decimal
        self.typed_categories = cells.categories
        self.missing = [as_text(marker) for marker in options.missing or ()]
        self.strays: dict[str, pd.Series] = {}  # the cells of each column that could not be read, and are missing

    def find(self, name: str) -> str:
        """The file's own spelling of a column name."""
        matches = [name] if name in self.frame else [c for c in self.frame if name_key(c) == name_key(name)]
        if len(matches) != 1:
            names = ", ".join(self.frame.columns[:30]) + (", ..." if self.frame.shape[1] > 30 else "")
            raise UserError(f"there is no {'single ' * bool(matches)}column {name!r}. The columns are: {names}.")
        return matches[0]

    def present(self, name: str) -> pd.Series:
        return values.present(self.frame[name], self.missing)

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
        if self.missing or self.options.decimal == "," or (numbers := values.plain_numbers(cells)) is None:
            return None
        # Only a point before exactly three digits could set off thousands.
        is_clear = values.anywhere(cells.iloc[:20], r"^-?0\.|\.(\d\d?|\d{4,})$") or not values.anywhere(cells, r"\.")
        return numbers if is_clear or self._decimal(cells, trained) == "." else None

    def _quantities(self, text: pd.Series, column: Column, trained: Column | None) -> pd.Series:
        """Settles the column's unit. Durations are converted to it, and a cell in any other is no number."""
        column.unit = trained.unit if trained else _unit(values.spread(text))
        bare = text
        if column.unit:
            bare, units = values.split_units(text)
            same = [unit for unit in units.unique() if values.unit_key(unit) == values.unit_key(column.unit)]
            bare = bare.where(units.isin(same), text)
        elif trained:  # format 2 read a typed duration as a count of its own unit
            bare = text.str.replace(r"^(-?[\d.]+) [num]?s$", r"\1", regex=True)
        column.decimal = self._decimal(bare, trained.decimal if trained else None)
        numbers = values.parse_numbers(bare, column.decimal)
        seconds_in_unit = values.parse_durations(pd.Series([f"1 {column.unit}"])).item()
        return numbers.fillna(values.parse_durations(text[numbers.isna()]) / seconds_in_unit)

    def _note_strays(self, text: pd.Series, failed: pd.Series, wanted: str) -> None:
        """Cells that cannot be read are missing, unless the column as a whole is written in another way."""
        is_foreign = failed & text.str.contains("[0-9]")
        if is_foreign.mean() > 0.5 or (failed.all() and text.nunique() > 2):
            advice = "Correct it, or declare it with --missing TEXT."
            raise values.bad_cell(text, is_foreign if is_foreign.any() else failed, wanted, advice)
        if failed.any():
            self.strays[str(text.name)] = text[failed]

    def stray_notes(self, names: Sequence[str]) -> list[str]:
        notes = []
        for name in filter(self.strays.__contains__, names):
            cells = self.strays[name]
            examples = ", ".join(f"{text[:30]!r} (data row {row})" for row, text in cells.drop_duplicates()[:3].items())
            notes.append(f"{name}: {len(cells):,} cell(s) could not be read, and count as missing, such as {examples}.")
        return notes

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
                numbers = self._quantities(text, column, trained)
            wanted = "a time" if column.notation == "clock" else "a number" + f" in {column.unit}" * bool(column.unit)
            self._note_strays(text, numbers.isna(), wanted)
            if text[numbers.notna()].str.contains("%", regex=False).any():
                column.notation = "percent"
            numbers = numbers.reindex(cells.index).to_numpy()
        numbers = np.where(np.isfinite(numbers), numbers, np.nan)
        if markers := [text for text in self.missing if not text.startswith("00")]:  # -999 also stands for -999.0
            numbers[np.isin(numbers, values.parse_numbers(pd.Series(markers), column.decimal))] = np.nan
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
        if text.empty or values.spread(text).str.fullmatch(values.DATE_SHAPE).mean() <= 0.5:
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
        wanted = f"a date in the format {date_format}"
        # Such a cell may have its day and month swapped, and then so may others that were read.
        if (misfits := text[dates.isna()].str.fullmatch(values.DATE_SHAPE)).any():
            raise values.bad_cell(text, misfits, wanted, "Correct it, or give the format with --date-format.")
        self._note_strays(text, dates.isna(), wanted)
        parts = [part for part, extract in values.DATE_PARTS.items() if extract(dates).nunique() > 1]
        return Column(name, "date", date_format=date_format, date_parts=parts), dates.reindex(self.frame.index)

    def categories(self, name: str, known: Sequence[str] = ()) -> tuple[Column, pd.Series]:
        return Column(name, "category"), values.parse_categories(self.frame[name], known, self.missing)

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
        numbers = None if self.missing else values.plain_numbers(cells)
        if numbers is not None and np.isfinite(numbers).any():
            has_fractions = (np.floor(numbers) < numbers).any()
            if has_fractions or not values.anywhere(cells, r"^0\d+$"):
                return "number"
        if not values.anywhere(cells, "[0-9]|[^[:ascii:]]") or (text := self.present(name)).empty:
            return "category"
        sample = values.spread(text)
        if _is_numeric(sample):
            return "code" if _is_padded(text) and not values.anywhere(sample, r"[.,]\d*[1-9]") else "number"
        if _is_clock(sample):
            return "number"
        if self._date_format(text):
            return "date"
        bare, units = values.split_units(sample)
        # In a few levels, units that differ are part of a name, as in "1st" and "2nd". In many, they are a flaw.
        commonest = units[units != ""].map(values.unit_key).value_counts().to_numpy()
        is_one_unit = len(commonest) == 1 or (bare.nunique() > FEW_LEVELS and commonest[:1].sum() > len(sample) / 2)
        if _is_duration(sample) or (is_one_unit and _is_numeric(bare) and not _is_padded(bare)):
            return "number"
        has_order = sample.str.match(r"[-<>≤≥~(\[$€£ ]*[0-9]")  # as bands such as "10-19" and "60+" have
        return "code" if has_order.mean() > 0.5 and sample[has_order].nunique() > 2 else "category"

    def read(self, name: str, kind: str) -> tuple[Column, pd.Series]:
        readers = {"number": self.numbers, "date": self.dates, "flag": self.flags}
        column, cells = readers.get(kind, self.categories)(name)  # type: ignore[operator]
        return replace(column, kind=kind), cells

    def read_as(self, column: Column, known: Sequence[str] = ()) -> pd.Series:
        """As training settled it. `known` are its categories."""
        name = self.find(column.name)
        if column.kind == "date":
            return self.dates(name, self.options.date_format or column.date_format)[1]
        if column.notation == "embedded":
            return values.embedded_numbers(self.categories(name)[1], column.decimal)
        if column.kind == "number":
            return self.numbers(name, column)[1]
        return self.flags(name)[1] if column.kind == "flag" else self.categories(name, known)[1]


def _is_numeric(sample: pd.Series) -> bool:
    bare = values.bare_number(sample)
    is_number = bare.str.fullmatch(values.NUMBER["."]) | bare.str.fullmatch(values.NUMBER[","])
    numbers, others = sample[is_number], sample[~is_number]
    if numbers.nunique() > FEW_LEVELS:
        return len(numbers) > len(others) or numbers.nunique() > 2 * others.nunique()
    # Among a few levels, a common one such as "3+" is a category.
    return len(numbers) > len(others) and len(others) <= max(1, len(sample) / 20)


def _is_padded(text: pd.Series) -> bool:
    """With zeros, as postcodes are."""
    return bool(text.str.fullmatch(r"0+[1-9]\d*").sum() > max(1, len(text) / 50))


def _is_clock(sample: pd.Series) -> bool:
    return bool(sample.str.contains(":", regex=False).mean() > 0.5 and values.parse_clock(sample).notna().mean() > 0.5)


def _is_duration(sample: pd.Series) -> bool:
    return bool(values.parse_durations(sample).notna().mean() > 0.5)


def _unit(sample: pd.Series) -> str:
    """The commonest, if most cells have one. Durations in several, such as `2h 50m`, are counted in hours."""
    units = values.split_units(sample)[1]
    commonest = units[units != ""].mode().iloc[0] if units.ne("").mean() > 0.5 else ""
    return "h" if units.eq(commonest or None).mean() < 0.8 and _is_duration(sample) else commonest
