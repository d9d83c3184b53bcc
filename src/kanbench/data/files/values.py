"""Turns a column of text into numbers, dates or categories."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from kanbench import UserError
from kanbench.data import limits
from kanbench.data.files.layout import MISSING, name_key
from kanbench.data.table import BLANK, Column, as_text

SAMPLE = 2_000
_MISSING = pa.array(MISSING)
THOUSANDS = {".": "[, ']", ",": "[. ']"}  # what may set them off, by the decimal mark
NUMBER = {
    mark: rf"[-+]?(([1-9]\d{{0,2}}({gap}\d{{2,3}})*{gap}\d{{3}}|\d+)([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?"
    for mark, gap in THOUSANDS.items()
}
_DAYS = [
    *(f"{a}{s}{b}{s}{year}" for year in ("%Y", "%y") for s in "/.-" for a, b in (("%d", "%m"), ("%m", "%d"))),
    *("%Y/%m/%d", "%Y.%m.%d", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%B %d, %Y"),
]
_TIMES = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
_DATE_FORMATS = [day + time for day in _DAYS for time in _TIMES]
DATE_SHAPE = r"(\d{1,4}[-/. ]\w{1,9}[-/. ]\d{1,4}|\d{4}-\d\d$|[A-Za-z]{3,9} \d\d?, \d{4}).*"
CLOCK = r"(?i)^(?P<hours>[0-9]{1,3}):(?P<minutes>[0-5][0-9])"
CLOCK += r"(?::(?P<seconds>[0-5][0-9](?:\.[0-9]+)?))? ?(?P<half>[ap]\.?m\.?)?$"
_DURATION = r"P(\d+[WD])*(\d+[WD]|T([\d.]+[HMS])+)|-?(\d+(\.\d+)? ?[A-Za-z]+,? ?)+[\d:.]*"
_SPELLINGS_FOR_PANDAS = ((r"(?i)(hr|min|sec)s", r"\1"), (r"(?i)w(ee)?ks?", "W"), (r"(\dh ?\d\d)$", r"\1m"))
# Before a number, only a currency is a unit: "S009" and "Shop 5" are names.
_CURRENCIES = r"USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|SEK|NOK|DKK|PLN|BRL|R\$|US\$|Rs\.?"
_WITH_UNIT = re.compile(rf"({_CURRENCIES})?\s?([-+−(]?[\d.,'’\s]*\d\)?)\s?((?:[^\W\d_]|°)[^\d,;]{{0,14}}[23]?)?")
CYCLE_DAYS = {"month": 365, "weekday": 7, "hour": 1}
DATE_PARTS = {
    "day count": lambda dates: (dates - pd.Timestamp(0, tz="UTC").as_unit("s")) / pd.Timedelta(days=1).as_unit("s"),
    "month": lambda dates: dates.dt.month,
    "weekday": lambda dates: dates.dt.day_of_week,
    "hour": lambda dates: dates.dt.hour,
}


def spread(cells: pd.Series) -> pd.Series:
    """A sample, evenly spaced over the column."""
    return cells.iloc[:: len(cells) // SAMPLE + 1]


def present(cells: pd.Series, missing: Sequence[str]) -> pd.Series:
    """The cells that are not a spelling of "missing"."""
    if cells.dtype == float:
        return cells[np.isfinite(cells)]
    return cells[~cells.str.lower().isin([*MISSING, *(text.lower() for text in missing)])]


def anywhere(text: pd.Series, pattern: str) -> bool:
    """Whether any cell contains a match. On a short column, pandas' own way takes several times as long."""
    return bool(pc.any(pc.match_substring_regex(pa.array(text.array), pattern)).as_py())


def bad_cell(cells: pd.Series, bad: pd.Series, wanted: str, advice: str) -> UserError:
    row = bad.idxmax()
    return UserError(f"column {cells.name!r}, data row {row}: {cells[row][:60]!r} is not {wanted}. {advice}")


def plain_digits(text: pd.Series) -> pd.Series:
    """With full-width and other scripts' digits as 0 to 9."""
    odd = text[~text.str.isascii()]
    if odd.empty:
        return text
    marks = {"．": ".", "，": ",", "－": "-", "＋": "+", "％": "%", "：": ":"}
    digits = {sign: str(unicodedata.decimal(sign)) for sign in set("".join(odd.unique())) if sign.isdecimal()}
    return text.mask(~text.str.isascii(), odd.str.translate(str.maketrans(marks | digits)))


def unit_key(unit: str) -> str:
    """The same for "1 year" and "2 Years". A short one keeps its s, as "ms" must."""
    unit = unit.strip().removesuffix(".")
    return unit.lower().removesuffix("s") if len(unit) > 3 else re.sub("^(lb|hr|yr|kg|km)s$", r"\1", unit.lower())


def split_units(text: pd.Series) -> tuple[pd.Series, ...]:
    """Each cell without its unit, and the unit, which is empty where there is none."""
    codes, levels = pd.factorize(text)
    found = [_WITH_UNIT.fullmatch(level) for level in levels]
    bare = [match[2].strip() if match else level for match, level in zip(found, levels)]
    units = [((match[1] or "") + (match[3] or "")).strip() if match else "" for match in found]
    return tuple(pd.Series(np.array(part, object)[codes], text.index, "str", text.name) for part in (bare, units))


def parse_clock(text: pd.Series) -> pd.Series:
    """In hours, or NaN where a cell is no time of day or duration."""
    codes, levels = pd.factorize(text)
    parts = pd.Series(levels).str.extract(CLOCK)
    hours, minutes, seconds = (pd.to_numeric(parts[name]) for name in ("hours", "minutes", "seconds"))
    half = parts.half.fillna("").str[:1].str.lower()
    hours = hours.where(~half.isin(["a", "p"]), hours % 12 + 12 * (half == "p"))
    return pd.Series((hours + minutes / 60 + seconds.fillna(0) / 3600).to_numpy(float)[codes], text.index)


def parse_durations(text: pd.Series) -> pd.Series:
    """In seconds, or NaN where a cell is not one such as `2h 50m`, `3 days` or `PT45M`."""
    codes, levels = pd.factorize(text)
    spans = pd.Series(levels, dtype="str").where(lambda own: own.str.fullmatch(_DURATION))
    for pattern, spelling in _SPELLINGS_FOR_PANDAS:
        spans = spans.str.replace(pattern, spelling, regex=True)
    return pd.Series(pd.to_timedelta(spans, errors="coerce").dt.total_seconds().to_numpy()[codes], text.index)


def embedded_numbers(categories: pd.Series, decimal: str) -> pd.Series:
    """Each category as a number or else the first in it: 700 for `00700`, 3 for `3+`, 66 for `Route 66`."""
    levels = pd.Series(categories.cat.categories, dtype="str")
    first = levels.str.extract(r"((?:^-)?[0-9]+(?:[.,][0-9]+)*)")[0].fillna("")
    numbers = parse_numbers(levels, decimal).fillna(parse_numbers(first, decimal))
    return pd.Series(numbers.where(np.isfinite(numbers)).to_numpy()[categories.cat.codes], categories.index)


def bare_number(text: pd.Series) -> pd.Series:
    """Without currency and percent signs, and with plain minus signs and spaces."""
    if not anywhere(text, r"[^\w.,+\-]|[^[:ascii:]]|-$"):
        return text
    text = plain_digits(text)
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


def _cast(cells: pa.Array) -> np.ndarray | None:
    try:
        pc.cast(cells[:20], pa.float64())  # Arrow is slow to fail on many cells
        return pc.cast(cells, pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None


def plain_numbers(text: pd.Series) -> np.ndarray | None:
    """The quick way, for a column that needs no cleaning. What is missing becomes NaN."""
    if (numbers := _cast(cells := pa.array(text.array))) is not None:
        return numbers
    return _cast(pc.if_else(pc.is_in(pc.ascii_lower(cells), _MISSING), None, cells))


def decimal_votes(text: pd.Series) -> dict[str, int]:
    """How many cells are numbers under one decimal mark only."""
    bare = bare_number(text)
    point, comma = (bare.str.fullmatch(NUMBER[mark]) for mark in ".,")
    return {".": int((point & ~comma).sum()), ",": int((comma & ~point).sum())}


def parse_numbers(text: pd.Series, decimal: str) -> pd.Series:
    """NaN where a cell is no number."""
    if decimal == "." and (numbers := plain_numbers(text)) is not None:
        return pd.Series(numbers, text.index)
    bare = bare_number(text)
    bare = bare.where(bare.str.fullmatch(NUMBER[decimal]))
    digits = bare.str.replace(THOUSANDS[decimal], "", regex=True).str.replace(",", ".")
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


def possible_date_formats(text: pd.Series) -> list[str]:
    """Those, other than ISO's, that fit any of the first few cells."""
    head = text.iloc[:20].to_numpy()
    return [form for form in _DATE_FORMATS if pd.to_datetime(head, format=form, errors="coerce").notna().any()]


def keep_repeating_parts(column: Column, dates: pd.Series) -> None:
    """For the date that orders a table. Until it has come round twice, a model would take the month for the trend."""
    if column.kind == "date":
        days = (dates.max() - dates.min()) / pd.Timedelta(days=1)
        column.date_parts = [part for part in column.date_parts if days >= 1.9 * CYCLE_DAYS.get(part, 0)]


def features(column: Column, cells: pd.Series) -> dict[str, pd.Series]:
    """What a model gets of a parsed column."""
    if column.kind == "date":
        return {name: DATE_PARTS[part](cells).astype(float) for name, part in zip(column.features, column.date_parts)}
    parts = [cells, embedded_numbers(cells, column.decimal)] if column.kind == "code" else [cells]
    return dict(zip(column.features, parts))


def _category_key(text: str) -> str:
    key = re.sub(r"^(-?)0*(\d+)(\.0*)?$", r"\1\2", name_key(text))
    return {"true": "1", "false": "0"}.get(key, key)


def parse_categories(cells: pd.Series, known: Sequence[str], missing: Sequence[str]) -> pd.Series:
    """Known spellings stay. Others that differ only in case, spacing or zeros become a known one, or the commonest."""
    codes, levels = pd.factorize(cells, use_na_sentinel=False)
    limits.check("categories", len(levels), f" in {cells.name!r}")
    texts = ["" if pd.isna(level) else as_text(level) for level in levels.tolist()]
    blanks = {_category_key(text): BLANK for text in ("", *missing)}
    spelling = {_category_key(text): text for text in reversed(known)} | blanks
    exact = set(known)
    for position in np.argsort(-np.bincount(codes), kind="stable"):
        key = _category_key(texts[position])
        if key in blanks or texts[position] not in exact:
            texts[position] = spelling.setdefault(key, texts[position])
    names = sorted(sorted(set(texts)), key=name_key)
    merged = pd.Index(names).get_indexer(texts)
    return pd.Series(pd.Categorical.from_codes(merged[codes], names), cells.index, name=cells.name)
