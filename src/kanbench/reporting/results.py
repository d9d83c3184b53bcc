"""The format of result.json and results.csv."""

import json
import math
import re
from pathlib import Path
from typing import Any

from kanbench import UserError
from kanbench.paths import write_text
from kanbench.reporting.metrics import METRICS

FORMAT_VERSION = 2
KEYS = (
    *("format_version", "dataset", "model", "width", "seed", "fold", "split_seed"),
    *("parameters", "flops_per_row", "epoch_seconds", "train_seconds", "cpu_seconds"),
    *(f"{part}_{metric}" for part in ("val", "test") for metric in METRICS),
)


def check_version(version: int, what: str) -> None:
    if version > FORMAT_VERSION:
        raise UserError(f"{what} has format version {version}, which needs a newer kanbench.")


def complete(fields: dict[str, Any]) -> dict[str, Any]:
    """A result with every fixed key, None where one does not apply."""
    return dict.fromkeys(KEYS) | fields | {"format_version": FORMAT_VERSION}


def write_result(folder: Path, result: dict[str, Any]) -> None:
    write_text(folder / "result.json", json.dumps(result, indent=1, allow_nan=False) + "\n")


def number(value: float, digits: int = 4) -> str:
    """As people write it: 292,500, and never 2.925e+05."""
    if not math.isfinite(value):
        return ""
    places = digits - 1 - math.floor(math.log10(abs(value))) if value else 0
    text = f"{round(value, places):,.{min(max(places, 0), 12)}f}"
    return text.rstrip("0").rstrip(".") if "." in text else text


def format_scores(result: dict[str, Any]) -> str:
    def cell(part: str, name: str) -> str:
        value = result.get(f"{part}_{name}")
        if not isinstance(value, float):
            return ""
        return f"{value:.4f}" if name in METRICS and METRICS[name].task != "values" else f"{value:.5g}"

    found = [key.partition("_")[2] for key in result if key.startswith(("val_", "test_"))]
    names = dict.fromkeys(name for name in (*METRICS, *found) if name != "loss")
    rows = [(METRICS[name].label if name in METRICS else name, cell("val", name), cell("test", name)) for name in names]
    shown = [("", "validation", "test"), *(row for row in rows if any(row[1:]))]
    return "\n".join(f"{name:<25}{val:>11}{test:>11}" for name, val, test in shown)


def spreadsheet_text(value: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    risky = isinstance(value, str) and re.match(r"\s*[=+\-@]|[\t\r]", value)
    return f"'{value}" if risky and not re.fullmatch(r"[-+]?[\d.]+(e[-+]?\d+)?", value) else value
