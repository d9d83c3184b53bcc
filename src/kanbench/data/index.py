"""The index.csv of a folder of tables."""

import csv
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from kanbench import UserError


@dataclass
class Entry:
    target: str
    task: Literal["classification", "regression"]
    categorical: list[str]  # columns to read as text, whatever they look like
    rows: int | None


def read_rows(path: Path, *needed: str) -> list[dict[str, str]]:
    try:
        with path.open(encoding="utf-8-sig", newline="") as stream:
            reader = csv.DictReader(stream, restval="", skipinitialspace=True)
            rows = [row for row in reader if any(row.values())]
    except (OSError, UnicodeDecodeError, csv.Error) as error:
        raise UserError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from error
    if absent := [name for name in needed if name not in (reader.fieldnames or ())]:
        raise UserError(f"{path} must be comma-separated, with a header that has the column {absent[0]!r}.")
    return [{name: cell.strip() for name, cell in row.items() if name} for row in rows]


def read_index(folder: Path) -> dict[str, Entry]:
    path = folder / "index.csv"
    entries = {}
    for row in read_rows(path, "name", "target", "task"):
        name, task, rows = row["name"], row["task"].lower(), row.get("rows", "")
        if task not in ("classification", "regression"):
            raise UserError(f"{path}: the task of {name!r} must be classification or regression, not {task!r}.")
        if name in entries or not (rows.isdecimal() or not rows):
            raise UserError(f"{path}: {name!r} is listed twice, or its `rows` is not a whole number.")
        categorical = [column for column in row.get("categorical_columns", "").split("|") if column]
        entries[name] = Entry(row["target"], task, categorical, int(rows) if rows else None)  # type: ignore[arg-type]
    return entries
