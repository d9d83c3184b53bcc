"""Reads a file into named columns of trimmed text, or of numbers where the file itself has types."""

import csv
import gzip
import io
import re
import zipfile
import zlib
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

import chardet
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from kanbench import UserError
from kanbench.data import limits
from kanbench.data.files.frames import frame_cells, read_parquet
from kanbench.data.files.layout import SAMPLE_ROWS, find_layout, guess_separator, name_key, used_width
from kanbench.data.files.options import ReadOptions
from kanbench.data.files.totals import ends_in_totals
from kanbench.data.table import as_text

# One for each script. Code pages of one script cannot be told apart by a few letters.
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252", "cp1251", "gb18030", "cp932", "cp949"]
GZIP, PARQUET, ZIP = b"\x1f\x8b", b"PAR1", b"PK\x03\x04"  # how such files begin
WESTERN_ODDS = 2  # its prior: chardet scores a lone é as much Cyrillic as Western, but real Cyrillic far higher
SAMPLE_BYTES = 1_000_000
BLOCK_BYTES = 2**24  # Arrow cuts every column at each block, and small pieces are slow to work on
csv.field_size_limit(2**31 - 1)


@dataclass
class Cells:
    frame: pd.DataFrame  # indexed by data row, from 1
    notes: list[str]
    point_is_decimal: bool  # whether this kind of file reads 2.500 as two and a half
    categories: Collection[str] = ()  # columns that their own type makes categories


def cells_of(frame: pd.DataFrame) -> Cells:
    """Of a DataFrame."""
    frame = frame.set_axis(pd.RangeIndex(1, len(frame) + 1)).rename(columns=str)
    cells = pd.DataFrame({name: frame_cells(values) for name, values in frame.items()})
    return Cells(cells, [], True, set(frame.select_dtypes("category")))


def _numbered_rows(text: str, separator: str, first_line: int) -> Iterator[tuple[int, list[str]]]:
    """Each row with the line on which it starts, since a quoted cell may take several."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    line = first_line
    for row in reader:
        yield line, row
        line = first_line + reader.line_num


def _from_rows(rows: Iterable[tuple[int, list[str]]], names: list[str]) -> pa.Table:
    kept = []
    for line, row in rows:
        row = row or [""] * (len(names) == 1)  # in a single column, an empty line is a blank cell
        if len(row) == len(names) or (len(row) > len(names) and used_width(row) <= len(names)):
            kept.append(row[: len(names)])
        elif used_width(row):
            raise UserError(f"line {line} is ragged: it has {len(row)} cells, but the table has {len(names)} columns.")
    columns = zip(*kept) if kept else [[] for _ in names]
    return pa.table([pa.array(column, pa.string()) for column in columns], names=names)


def _skip_if_blank(row: Any) -> str:
    return "error" if row.text.strip(" \t,;|") else "skip"


def _decoded(raw: bytes, encoding: str | None) -> tuple[str, list[str]]:
    """The text and, unless its encoding is certain, a note with a word by which to judge the guess."""
    if encoding:
        return raw.decode(encoding), []
    found = chardet.detect_all(raw, ignore_threshold=True, max_bytes=len(raw) + 1, include_encodings=ENCODINGS)
    likeliest = max(found, key=lambda one: one["confidence"] * WESTERN_ODDS ** (one["encoding"] == "Windows-1252"))
    if (guess := likeliest["encoding"]) is None:
        raise UserError("it is not a text, Parquet or xlsx file.")
    text = raw.decode(guess)
    if guess.lower().startswith("utf") or not (odd := re.search(r"[^\x00-\x7f]", text)):
        return text, []
    example = text[max(0, odd.start() - 12) : odd.start() + 12]
    return text, [f"Guessed the encoding {guess}. If {example!r} is garbled, name the right one with --encoding."]


def _read_text(raw: bytes, options: ReadOptions, expected: Collection[str]) -> tuple[pa.Table, list[str], bool]:
    (text, notes), separator = _decoded(raw, options.encoding), options.separator
    if declared := re.match(r'"?sep=(.)"?[,;\t]*\r?\n', text):
        text, separator = text[declared.end() :], separator or declared[1]
    sample = text[:SAMPLE_BYTES]
    separator = {"\\t": "\t", "tab": "\t"}.get(separator or "", separator) or guess_separator(sample)
    if len(separator) != 1:
        raise UserError(f"the separator must be one character, not {separator!r}.")
    if len(text) > len(sample) and "\n" not in sample and "\r" not in sample:
        limits.check("columns", re.split("[\r\n]", text, maxsplit=1)[0].count(separator) + 1)
    reader = csv.reader(io.StringIO(sample, newline=""), delimiter=separator, skipinitialspace=True)
    head, lines = [], [0]
    for row in islice(reader, SAMPLE_ROWS):
        head.append(row)
        lines.append(reader.line_num)
    layout = find_layout(head, options, expected)
    notes += layout.notes
    skip = lines[layout.first_row]
    limits.check("cells", len(layout.names) * text.count("\n"))
    body = text[sum(map(len, islice(io.StringIO(sample, newline=""), skip))) :]
    del text
    # Arrow is several times faster, but knows neither stray trailing separators nor a space before a quote.
    has_plain_quotes = '"' not in body or (f'{separator} "' not in body and body.count('"') % 2 == 0)
    if has_plain_quotes and separator.isascii() and len(layout.names) > 1:
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(body.encode()),
                pyarrow.csv.ReadOptions(column_names=layout.names, block_size=BLOCK_BYTES),
                pyarrow.csv.ParseOptions(
                    delimiter=separator, newlines_in_values='"' in body, invalid_row_handler=_skip_if_blank
                ),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(layout.names, pa.string())),
            )
            return table, notes, separator == ","
        except pa.ArrowInvalid:
            pass
    table = _from_rows(_numbered_rows(body.rstrip("\r\n"), separator, skip + 1 + bool(declared)), layout.names)
    if body.count('"') % 2 and len(table) and "\n" in table[-1][-1].as_py():
        raise UserError(f"a quote in data row {len(table)} is never closed.")
    return table, notes, separator == ","


def _check_workbook_size(raw: bytes) -> None:
    with zipfile.ZipFile(io.BytesIO(raw)) as archive:
        limits.check("unpacked bytes", sum(member.file_size for member in archive.infolist()))
        # A sheet is unpacked as a full rectangle, however few of its cells hold a value.
        for name in archive.namelist():
            if "worksheets/" in name and (found := re.findall(rb'c r="([A-Z]+)(\d+)"[^>/]*>', archive.read(name))):
                letters = max({column for column, _ in found}, key=lambda column: (len(column), column))
                width = sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters)))
                limits.check("cells", width * max(int(row) for _, row in found))


def _holds(rows: list[list[Any]], names: Collection[str]) -> bool:
    return bool({name_key(as_text(cell)) for row in rows for cell in row} & set(map(name_key, names)))


def _read_workbook(raw: bytes, options: ReadOptions, expected: Collection[str]) -> tuple[pa.Table, list[str], bool]:
    _check_workbook_size(raw)
    book = CalamineWorkbook.from_filelike(io.BytesIO(raw))
    visible = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
    sheet, sheets = options.sheet or (visible or book.sheet_names)[0], ", ".join(book.sheet_names)
    sheet = next((name for name in book.sheet_names if name_key(name) == name_key(sheet)), sheet)
    if sheet not in book.sheet_names:
        raise UserError(f"there is no sheet {sheet!r}. The sheets are: {sheets}.")
    cells = book.get_sheet_by_name(sheet, load_merged_cells=False)
    empty_rows, _ = cells.start or (0, 0)  # above the first cell, which calamine leaves out
    rows = (list(map(as_text, row)) for row in cells.to_python())
    head = list(islice(rows, SAMPLE_ROWS))
    if not options.sheet and not _holds(head, expected):
        for other in book.sheet_names:
            if _holds(book.get_sheet_by_name(other, load_merged_cells=False).to_python(nrows=SAMPLE_ROWS), expected):
                raise UserError(f"the sheet {sheet!r} has no column {min(expected)!r}. Try --sheet {other!r}.")
    layout = find_layout(head, options, expected)
    if len(book.sheet_names) > 1:
        layout.notes.append(f"Read the sheet {sheet!r} of: {sheets}. --sheet picks another.")
    body = chain(head[layout.first_row :], rows)
    return _from_rows(enumerate(body, empty_rows + layout.first_row + 1), layout.names), layout.notes, True


def _blocks(raw: bytes) -> Iterator[bytes]:
    with gzip.open(io.BytesIO(raw)) if raw.startswith(GZIP) else io.BytesIO(raw) as stream:
        while block := stream.read(BLOCK_BYTES):
            yield block


def _read_bytes(path: Path) -> bytes:
    if not path.is_file():
        raise UserError("there is no such file.")
    limits.check("unpacked bytes", path.stat().st_size)
    raw = path.read_bytes()
    if raw.startswith((PARQUET, ZIP)) or (len(raw) <= limits.LIMITS["cells"] and not raw.startswith(GZIP)):
        return raw
    # Measured first, so that a table past the limits is never held in memory.
    size, cells, separator = 0, 0, b""
    for block in _blocks(raw):
        separator = separator or max((b",", b";", b"\t", b"|"), key=block[:SAMPLE_BYTES].count)
        size += len(block)
        cells += block.count(separator) + block.count(b"\n")
        limits.check("unpacked bytes", size)
        limits.check("cells", cells)
    return gzip.decompress(raw) if raw.startswith(GZIP) else raw


def read_cells(path: Path, options: ReadOptions, expected: Collection[str], keep_blank: bool = False) -> Cells:
    """`expected` holds column names that help to find the header. Rows of blank cells go, unless `keep_blank`."""
    try:
        raw = _read_bytes(path)
        if raw.startswith(PARQUET):
            frame, categories = read_parquet(raw)
            if frame.empty:
                raise UserError("it has a header but no rows.")
            return Cells(frame.set_axis(frame.index + 1), [], True, categories)  # which has no titles or totals
        table, notes, point = (_read_workbook if raw.startswith(ZIP) else _read_text)(raw, options, expected)
    except (UnicodeError, LookupError) as error:
        raise UserError(f"cannot read {path}: {error}. Name its encoding with --encoding.") from error
    except (OSError, ValueError, EOFError, zlib.error, csv.Error, zipfile.BadZipFile, CalamineError) as error:
        raise UserError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from error
    frame = pa.table(list(map(pc.utf8_trim_whitespace, table.columns)), names=table.column_names).to_pandas()
    frame.index += 1
    maybe_blank = frame[frame.iloc[:, 0] == ""]
    filled = frame.drop(maybe_blank.index[(maybe_blank == "").all(axis=1)]) if len(maybe_blank) else frame
    if filled.empty:
        raise UserError(f"{path} has a header but no rows.")
    frame = frame if keep_blank else filled
    if ends_in_totals(filled):
        frame = frame.loc[: filled.index[-2]]
        notes.append("Left out the last row, which holds the columns' totals.")
    return Cells(frame, notes, point)
