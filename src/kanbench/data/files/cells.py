"""Reads a file into named columns of trimmed text, or of numbers where the file itself has types."""

import csv
import gzip
import io
import re
import zipfile
import zlib
from collections.abc import Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import chardet
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet
from python_calamine import CalamineError, CalamineWorkbook

from kanbench import UserError
from kanbench.data import limits
from kanbench.data.files.layout import SAMPLE_ROWS, check_names, find_layout, guess_separator, used_width
from kanbench.data.files.options import ReadOptions
from kanbench.data.files.totals import ends_in_totals
from kanbench.data.table import as_text

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "cp1252"]


@dataclass
class Cells:
    frame: pd.DataFrame  # indexed by data row, from 1
    notes: list[str]
    point_is_decimal: bool  # whether this kind of file reads 2.500 as two and a half


def _from_rows(rows: Iterable[list[str]], names: list[str], first_line: int) -> pa.Table:
    kept = []
    for line, row in enumerate(rows, first_line):
        if len(row) == len(names) or (len(row) > len(names) and used_width(row) <= len(names)):
            kept.append(row[: len(names)])
        elif used_width(row):
            raise UserError(f"line {line} is ragged: it has {len(row)} cells, but the table has {len(names)} columns.")
    columns = zip(*kept) if kept else [[] for _ in names]
    return pa.table([pa.array(column, pa.string()) for column in columns], names=names)


def _read_text(raw: bytes, options: ReadOptions, expected: Collection[str]) -> tuple[pa.Table, list[str], bool]:
    encoding = options.encoding or chardet.detect(raw, max_bytes=len(raw) + 1, include_encodings=ENCODINGS)["encoding"]
    if encoding is None:
        raise UserError("it is not a text, Parquet or xlsx file.")
    text, separator = raw.decode(encoding), options.separator
    if declared := re.match(r'"?sep=(.)"?[,;\t]*\r?\n', text):
        text, separator = text[declared.end() :], separator or declared[1]
    sample = text[:1_000_000]
    separator = {"\\t": "\t", "tab": "\t"}.get(separator or "", separator) or guess_separator(sample)
    if len(separator) != 1:
        raise UserError(f"the separator must be one character, not {separator!r}.")
    reader = csv.reader(io.StringIO(sample, newline=""), delimiter=separator, skipinitialspace=True)
    head, lines = [], [0]
    for row in islice(reader, SAMPLE_ROWS):
        head.append(row)
        lines.append(reader.line_num)
    layout = find_layout(head, options, expected)
    width, skip = len(layout.names), lines[layout.first_row]
    limits.check("cells", width * text.count("\n"))
    body = text[sum(map(len, islice(io.StringIO(sample, newline=""), skip))) :]
    # Arrow is several times faster, but knows neither stray trailing separators nor a space before a quote.
    if '"' not in body or (f'{separator} "' not in body and body.count('"') % 2 == 0):
        try:
            table = pyarrow.csv.read_csv(
                io.BytesIO(body.encode()),
                pyarrow.csv.ReadOptions(column_names=layout.names),
                pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values='"' in body),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(layout.names, pa.string())),
            )
            return table, layout.notes, separator == ","
        except pa.ArrowInvalid:
            pass
    rows = csv.reader(io.StringIO(body, newline=""), delimiter=separator, skipinitialspace=True)
    table = _from_rows(rows, layout.names, skip + 1 + bool(declared))
    if body.count('"') % 2 and len(table) and "\n" in table[-1][-1].as_py():
        raise UserError(f"a quote in data row {len(table)} is never closed.")
    return table, layout.notes, separator == ","


def _check_workbook_size(raw: bytes) -> None:
    with zipfile.ZipFile(io.BytesIO(raw)) as archive:
        limits.check("unpacked bytes", sum(member.file_size for member in archive.infolist()))
        # A sheet is unpacked as a full rectangle, however few of its cells hold a value.
        for name in archive.namelist():
            if "worksheets/" in name and (found := re.findall(rb'c r="([A-Z]+)(\d+)"[^>/]*>', archive.read(name))):
                letters = max({column for column, _ in found}, key=lambda column: (len(column), column))
                width = sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters)))
                limits.check("cells", width * max(int(row) for _, row in found))


def _read_workbook(raw: bytes, options: ReadOptions, expected: Collection[str]) -> tuple[pa.Table, list[str], bool]:
    _check_workbook_size(raw)
    book = CalamineWorkbook.from_filelike(io.BytesIO(raw))
    sheet, sheets = options.sheet or book.sheet_names[0], ", ".join(book.sheet_names)
    if sheet not in book.sheet_names:
        raise UserError(f"there is no sheet {sheet!r}. The sheets are: {sheets}.")
    rows = (list(map(as_text, row)) for row in book.get_sheet_by_name(sheet, load_merged_cells=False).to_python())
    head = list(islice(rows, SAMPLE_ROWS))
    layout = find_layout(head, options, expected)
    if len(book.sheet_names) > 1:
        layout.notes.append(f"Read the sheet {sheet!r} of: {sheets}. --sheet picks another.")
    return (
        _from_rows(chain(head[layout.first_row :], rows), layout.names, layout.first_row + 1),
        layout.notes,
        True,
    )


def _read_parquet(raw: bytes) -> tuple[pa.Table, list[str], bool]:
    file = pyarrow.parquet.ParquetFile(io.BytesIO(raw))
    size = file.metadata
    names = [" ".join(name.split()) for name in file.schema_arrow.names]
    check_names(names)
    limits.check("cells", size.num_rows * size.num_columns)
    limits.check("unpacked bytes", sum(size.row_group(n).total_byte_size for n in range(size.num_row_groups)))
    columns = {}
    for name, column in zip(names, file.read().columns):
        if pa.types.is_floating(column.type) or pa.types.is_decimal(column.type):
            columns[name] = column.cast(pa.float64())
        elif pa.types.is_nested(column.type):
            raise UserError(f"the column {name!r} holds lists or records, not plain values.")
        elif pa.types.is_boolean(column.type):
            columns[name] = pc.if_else(column, "True", "False").fill_null("")
        elif not name.startswith("__index_level_"):
            columns[name] = column.cast(pa.string()).fill_null("")
    return pa.table(columns), [], True


def _read_bytes(path: Path) -> bytes:
    if not path.is_file():
        raise UserError("there is no such file.")
    limits.check("unpacked bytes", path.stat().st_size)
    raw = path.read_bytes()
    if not raw.startswith(b"\x1f\x8b"):
        return raw
    with gzip.open(io.BytesIO(raw)) as stream:
        size = 0
        while block := stream.read(2**24):  # measured first, so that a bomb is never held in memory
            size += len(block)
            limits.check("unpacked bytes", size)
    return gzip.decompress(raw)


def _trim(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Text comes back in the type that pandas keeps it in."""
    return pc.utf8_trim_whitespace(cells).cast(pa.large_string()) if cells.type == pa.string() else cells


def read_cells(path: Path, options: ReadOptions, expected: Collection[str]) -> Cells:
    """`expected` holds column names that help to find the header."""
    try:
        raw = _read_bytes(path)
        if raw.startswith(b"PAR1"):
            table, notes, point = _read_parquet(raw)
        elif raw.startswith(b"PK\x03\x04"):
            table, notes, point = _read_workbook(raw, options, expected)
        else:
            table, notes, point = _read_text(raw, options, expected)
    except (UnicodeError, LookupError) as error:
        raise UserError(f"cannot read {path}: {error}. Name its encoding with --encoding.") from error
    except (OSError, ValueError, EOFError, zlib.error, csv.Error, zipfile.BadZipFile, CalamineError) as error:
        raise UserError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from error
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        frame = pa.table(list(pool.map(_trim, table.columns)), names=table.column_names).to_pandas()
    frame.index += 1
    blank = frame.index
    for name in frame:
        cells = frame[name].loc[blank] if len(blank) < len(frame) else frame[name]
        blank = blank[cells.isna() if cells.dtype == float else cells == ""]
    if len(blank) == len(frame):
        raise UserError(f"{path} has a header but no rows.")
    if raw.startswith(b"PAR1"):  # a typed file has no decorative rows: there, an empty row is a row
        return Cells(frame, notes, point)
    frame = frame if blank.empty else frame.drop(blank)
    if ends_in_totals(frame):
        frame = frame.iloc[:-1]
        notes.append("Left out the last row, which holds the columns' totals.")
    return Cells(frame, notes, point)
