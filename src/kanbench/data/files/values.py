"""Turns a column of text into numbers, dates or categories."""

import re
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from kanbench import UserError
from kanbench.data import limits
from kanbench.data.files.layout import name_key
from kanbench.data.table import BLANK, Column, as_text

SAMPLE = 2_000
MISSING = [
    *("", "?", "-", "--", "–", "—", ".", "na", "n/a", "n.a.", "nan", "nat", "null", "none", "<na>", "\\n"),
    *("inf", "-inf", "#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"),
]


def _number_pattern(decimal: str, thousands: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}({thousands}\d{{2,3}})*{thousands}\d{{3}}"
    return rf"[-+]?(({grouped}|\d+)({decimal}\d*)?|{decimal}\d+)([eE][-+]?\d+)?"


NUMBER = {".": _number_pattern(r"\.", "[, ']"), ",": _number_pattern(",", "[. ']")}

_DAYS = [
    *(f"{a}{s}{b}{s}{year}" for year in ("%Y", "%y") for s in "/.-" for a, b in (("%d", "%m"), ("%m", "%d"))),
    *("%Y/%m/%d", "%Y.%m.%d", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%B %d, %Y"),
]
_TIMES = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
DATE_FORMATS = ["ISO8601", *(day + time for day in _DAYS for time in _TIMES)]
DATE_SHAPE = r"(\d{1,4}[-/. ]\w{1,9}[-/. ]\d{1,4}|\d{4}-\d\d$|[A-Za-z]{3,9} \d\d?, \d{4}).*"
DATE_PARTS = {
    "day count": lambda dates: (dates - pd.Timestamp(0, tz="UTC").as_unit("s")) / pd.Timedelta(days=1).as_unit("s"),
    "month": lambda dates: dates.dt.month,
    "weekday": lambda dates: dates.dt.day_of_week,
    "hour": lambda dates: dates.dt.hour,
}


def spread(cells: pd.Series) -> pd.Series:
    """A sample, evenly spaced over the column."""
    return cells.iloc[:: len(cells) // SAMPLE + 1]


def present(cells: pd.Series, missing: Sequence[str] | None) -> pd.Series:
    """The cells that are not a spelling of "missing"."""
    if cells.dtype == float:
        return cells[np.isfinite(cells)]
    return cells[~cells.str.lower().isin([*MISSING, *(text.lower() for text in missing or ())])]


def bad_cell(cells: pd.Series, bad: pd.Series, wanted: str, advice: str) -> UserError:
    row = bad.idxmax()
    return UserError(f"column {cells.name!r}, data row {row}: {cells[row][:60]!r} is not {wanted}. {advice}")


def bare_number(text: pd.Series) -> pd.Series:
    """Without currency and percent signs, and with plain minus signs and spaces."""
    for pattern, replacement in (
        ("[\u00a0\u202f\u2009]", " "),
        ("’", "'"),
        ("[−–]", "-"),
        (" ?[$€£¥₹%] ?", ""),
        (r"^\((.*)\)$", r"-\1"),
        (r"^(\d.*)-$", r"-\1"),
    ):
        text = text.str.replace(pattern, replacement, regex=True)
    return text


def plain_numbers(text: pd.Series) -> pd.Series | None:
    """The quick way, for a column that needs no cleaning."""
    try:
        cells = pa.array(text)
        pc.cast(cells[:100], pa.float64())  # Arrow is slow to fail on a long column
        return pd.Series(pc.cast(cells, pa.float64()).to_numpy(zero_copy_only=False), text.index)
    except pa.ArrowInvalid:
        return None


def decimal_votes(text: pd.Series) -> dict[str, int]:
    """How many cells are numbers under one decimal mark only."""
    bare = bare_number(text)
    point, comma = (bare.str.fullmatch(NUMBER[mark]) for mark in ".,")
    return {".": int((point & ~comma).sum()), ",": int((comma & ~point).sum())}


def parse_numbers(text: pd.Series, decimal: str) -> pd.Series:
    """NaN where a cell is no number."""
    if decimal == "." and (numbers := plain_numbers(text)) is not None:
        return numbers
    bare = bare_number(text)
    bare = bare.where(bare.str.fullmatch(NUMBER[decimal]))
    digits = bare.str.replace("[, ']" if decimal == "." else "[. ']", "", regex=True).str.replace(",", ".")
    return pd.Series(pc.cast(pa.array(digits), pa.float64()).to_numpy(zero_copy_only=False), text.index)


def parse_dates(text: pd.Series, date_format: str) -> pd.Series:
    """NaT where a cell is no date. ISO dates are unambiguous, so they are always understood."""
    iso = pd.to_datetime(text.where(text.str.match(r"\d{4}-\d\d")), format="ISO8601", errors="coerce", utc=True)
    if date_format == "ISO8601":
        return iso
    try:
        return pd.to_datetime(text, format=date_format, errors="coerce", utc=True).fillna(iso)
    except (ValueError, re.error) as error:
        raise UserError(f"{date_format!r} is not a date format: {error}") from error


def date_features(dates: pd.Series, column: Column) -> dict[str, pd.Series]:
    return {name: DATE_PARTS[part](dates).astype(float) for name, part in zip(column.features, column.date_parts)}


def _category_key(text: str) -> str:
    return re.sub(r"^(-?\d+)\.0*$", r"\1", name_key(text))


def parse_categories(cells: pd.Series, known: Iterable[str] = (), missing: Sequence[str] | None = None) -> pd.Series:
    """Spellings that differ only in case or spacing become one: a known one, or else the commonest."""
    codes, levels = pd.factorize(cells, use_na_sentinel=False)
    limits.check("categories", len(levels), f" in {cells.name!r}")
    texts = ["" if pd.isna(level) else as_text(level) for level in levels.tolist()]
    keys = [_category_key(text) for text in texts]
    spelling = {_category_key(text): text for text in known} | {_category_key(t): BLANK for t in ("", *(missing or ()))}
    for position in np.argsort(-np.bincount(codes), kind="stable"):
        spelling.setdefault(keys[position], texts[position])
    names = sorted({spelling[key] for key in keys}, key=name_key)
    merged = pd.Index(names).get_indexer([spelling[key] for key in keys])
    return pd.Series(pd.Categorical.from_codes(merged[codes], names), cells.index, name=cells.name)
