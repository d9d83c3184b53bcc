"""The index.csv of a folder of tables."""

import re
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
    """A small table as text, with names such as `categorical_columns` however its header spells them."""
    from kanbench.data.files.cells import read_cells  # which a sweep with no index need not wait for
    from kanbench.data.files.options import ReadOptions

    frame = read_cells(path, ReadOptions(), list(needed)).frame
    frame = frame.rename(columns=lambda name: "_".join(re.findall("[a-z]+", name.lower())))
    if absent := [name for name in needed if name not in frame]:
        raise UserError(f"{path} has no column {absent[0]!r}.")
    return frame.fillna("").astype(str).to_dict("records")


def read_index(folder: Path) -> dict[str, Entry]:
    path = folder / "index.csv"
    entries = {}
    for row in read_rows(path, "name", "target", "task"):
        name, task, rows = row["name"], row["task"].lower(), row.get("rows", "")
        if task not in ("classification", "regression"):
            raise UserError(f"{path}: the task of {name!r} must be classification or regression, not {task!r}.")
        if name in entries:
            raise UserError(f"{path} lists {name!r} twice.")
        if not re.fullmatch(r"\d*(\.0)?", rows):
            raise UserError(f"{path}: the rows of {name!r} must be a whole number in digits, not {rows!r}.")
        categorical = [column.strip() for column in row.get("categorical_columns", "").split("|") if column]
        count = int(float(rows)) if rows else None
        entries[name] = Entry(row["target"], task, categorical, count)  # type: ignore[arg-type]
    return entries
