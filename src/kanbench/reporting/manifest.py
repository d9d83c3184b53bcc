"""A study's folder: the points that were planned, and what each has left behind."""

import copy
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kanbench.paths import write_text
from kanbench.reporting.results import FORMAT_VERSION

ERROR_FILE = "error.txt"


@dataclass
class Point:
    folder: str  # within the study's folder; it ends in a hash of the config and the data
    dataset: str
    model: str
    variant: str  # grid settings other than the seed and the split, as JSON
    config: dict[str, Any] = field(default_factory=dict)
    table: str = ""  # the data's fingerprint
    rows: int = 0
    error: str = ""  # why the data could not be loaded

    def config_in(self, folder: Path) -> dict[str, Any]:
        config = copy.deepcopy(self.config)
        config["trainer"]["default_root_dir"] = str(folder)
        return config


def find_result(folder: Path) -> tuple[Path, dict[str, Any]] | None:
    """The first finished run under a point's folder, and its result."""
    for path in sorted(folder.glob("**/result.json")):
        try:
            return path.parent, json.loads(path.read_bytes())
        except ValueError:  # a power cut can empty a file that was whole
            continue
    return None


def write_manifest(out: Path, about: dict[str, Any], points: list[Point], load: str | None) -> None:
    """study.json describes the study, and points.json lists its runs. Loads add up as a sweep is resumed."""
    path = out / "study.json"
    loads = json.loads(path.read_bytes()).get("loads", []) if path.exists() else []
    loads += [load] if load and load not in loads else []
    listed = [{key: getattr(point, key) for key in ("folder", "dataset", "model", "variant")} for point in points]
    write_text(out / "points.json", json.dumps(listed))
    write_text(path, json.dumps({"format_version": FORMAT_VERSION, **about, "loads": loads}, indent=1) + "\n")
