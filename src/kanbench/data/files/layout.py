"""Finds the table within a file's first rows: its separator, where it starts, and its column names."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from itertools import islice

from kanbench import UserError
from kanbench.data import limits
from kanbench.data.files.options import ReadOptions

SAMPLE_ROWS = 200
MOST_HEADERS = 3
MISSING = [
    *("", "?", "-", "--", "–", "—", ".", "na", "n/a", "n.a.", "nan", "nat", "null", "none", "<na>", "\\n"),
    *("inf", "-inf", "#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"),
]
_NUMERIC = re.compile(r"[-+−($€£\s]*[.,]?\d[\d.,:/\-\s]*([eE][-+]?\d+)?[%)$€£\s]*")


def name_key(name: str) -> str:
    """Equal for spellings that differ only in case, spacing or Unicode form."""
    return " ".join(unicodedata.normalize("NFC", name).replace("\N{ZERO WIDTH SPACE}", "").split()).casefold()


def used_width(row: list[str]) -> int:
    return max((position + 1 for position, cell in enumerate(row) if cell.strip()), default=0)


def guess_separator(sample: str) -> str:
    """The one that splits the most rows alike. Commas come last, since they also mark decimals."""

    def agreement(separator: str) -> int:
        rows = islice(csv.reader(io.StringIO(sample, newline=""), delimiter=separator), SAMPLE_ROWS)
        return max(Counter(len(row) for row in rows if len(row) > 1).values(), default=0)

    best = max("\t;|,", key=agreement)
    return best if agreement(best) else ","


@dataclass
class Layout:
    names: list[str]
    first_row: int  # rows above this one are titles or the header
    notes: list[str]


def _is_data(row: list[str], below: list[list[str]]) -> bool:
    """Whether a row looks like those below it, as a header does not."""
    cells = [cell.strip() for cell in row[: used_width(row)]]
    if len(cells) > 2 and cells in ([str(n + first) for n in range(len(cells))] for first in (0, 1)):
        return False
    numeric, recurring = [], []
    for position, cell in enumerate(cells):
        column = [text for other in below if position < len(other) and (text := other[position].strip())]
        if cell and 2 * sum(bool(_NUMERIC.fullmatch(text)) for text in column) > len(column):
            numeric.append(bool(_NUMERIC.fullmatch(cell)))
        elif cell:
            recurring.append(cell in column if below else bool(_NUMERIC.fullmatch(cell)))
    votes = numeric or recurring
    return 2 * sum(votes) > len(votes)


def _find_start(rows: list[list[str]], expected: Collection[str]) -> tuple[int, bool]:
    """The table's first row, and whether it is a header."""
    filled = [number for number, row in enumerate(rows) if used_width(row)]
    if not filled:
        raise UserError("the file has no rows.")
    width = Counter(used_width(rows[number]) for number in reversed(filled)).most_common(1)[0][0]
    full = [number for number in filled if 2 * sum(bool(cell.strip()) for cell in rows[number]) > width]
    wanted = {name_key(name) for name in expected if not name.isdigit()}
    for number in full:
        if wanted & set(map(name_key, rows[number])):
            return number, True
    for number in filled:
        row = rows[number]
        is_data = _is_data(row, [rows[later] for later in filled if later > number][:50])
        if len(row) >= width and (is_data or number in full):
            return number, not is_data
    return filled[0], True


def _continues_header(rows: list[list[str]]) -> bool:
    """Whether the first of these rows, such as a survey's "Response" or a row of units, is unlike the data below."""
    if len(rows) < 4:
        return False
    if re.fullmatch(r"[^\w?]+", "".join(rows[0])) and any(map(_NUMERIC.fullmatch, rows[1])):  # such as $, % and -
        return True
    odd = 0
    for cell, _, *below in zip(*rows):  # the next row may be part of the header too
        filled = [text for text in below if text]
        levels = set(filled)
        if len(levels) < 2 or cell.lower() in MISSING:
            continue
        is_numeric = all(map(_NUMERIC.fullmatch, filled))
        if cell in levels or (is_numeric and _NUMERIC.fullmatch(cell)):
            return False
        odd += is_numeric or len(levels) <= len(filled) / 3
    return odd >= 2


def _spanned(top: list[str], second: list[str]) -> list[str]:
    """A question that spans several columns is written over the first, and the second row tells them apart."""
    names, question = [], ""
    for name, following, part in zip(top, [*top[1:], "end"], second):
        question = name or question
        is_alone = name and following
        names.append(name if is_alone or not part else f"{question}: {part}".removeprefix(": "))
    return names


def check_names(names: list[str]) -> None:
    limits.check("columns", len(names))
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise UserError(f"the column name {repeated[0]!r} is repeated. Give each column its own name.")


def find_layout(rows: list[list[str]], options: ReadOptions, expected: Collection[str]) -> Layout:
    """`expected` holds names that the header should have."""
    limits.check("columns", max(map(used_width, rows), default=0))
    skipped = max(0, options.skip_rows or 0)
    start, header = _find_start(rows[skipped:], expected)
    if options.skip_rows is not None:
        start = next(number for number, row in enumerate(rows[skipped:]) if used_width(row))
    start += skipped
    titles = sum(bool(used_width(row)) for row in rows[:start])
    notes = [f"Skipped {titles} row(s) above the table."] if titles else []
    width = max(map(used_width, rows[start:]))
    if not (header if options.header is None else options.header):
        notes.append(f"There is no header, so the columns are named 1 to {width}.")
        return Layout([str(number + 1) for number in range(width)], start, notes)
    table = [[" ".join(cell.split()) for cell in row[:width]] + [""] * (width - len(row)) for row in rows[start:]]
    width = min(width, len(rows[start]))
    headers = 1
    while options.header is None and headers < MOST_HEADERS and _continues_header(table[headers:]):
        headers += 1
    names = table[0][:width] if headers == 1 else _spanned(table[0][:width], table[1])
    if headers > 1:
        notes.append(f"Read the first {headers} rows as the header. If only one is, add --header.")
    names = [name or f"column {number + 1}" for number, name in enumerate(names)]
    check_names(names)
    return Layout(names, start + headers, notes)
