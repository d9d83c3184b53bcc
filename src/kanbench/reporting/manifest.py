"""A study's folder: the points that were planned, and what each has left behind."""

import copy
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kanbench import outputs
from kanbench.upgrades import FORMAT_VERSION, upgrade

ERROR_FILE = "error.txt"
COPIED = ("printed", "published")  # keys of a sweep that name a CSV file, which its study keeps under that name


@dataclass
class Point:
    folder: str  # within the study's folder; it ends in a hash of the config, the data and the code
    dataset: str
    model: str
    variant: str  # grid settings other than the seed and the split, as JSON
    config: dict[str, Any] = field(default_factory=dict)
    table: str = ""  # the data's fingerprint
    code: str = ""  # the fingerprint of the code that the config names
    trial: int | None = None  # 0 is the default; None where the model is not tuned
    metrics: dict[str, Any] = field(default_factory=dict)  # the config's own, and which way each is better
    rows: int = 0
    error: str = ""  # why the data could not be loaded

    @property
    def digest(self) -> str:
        return self.folder.rpartition("-")[2]

    @property
    def description(self) -> str:
        """Which point this is, for the top of its config."""
        trial = "" if self.trial is None else f", trial {self.trial}"
        data = self.config["data"]["init_args"]
        repeat = f"seed {self.config['seed_everything']}, split seed {data['split_seed']}, fold {data['fold']}"
        return f"Sweep point {self.folder}\n{self.model} on {self.dataset}{trial}, {repeat} {self.variant}".strip()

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


def has_runs(folder: Path) -> bool:
    """False for a published study, whose results.csv is all that is left of its runs."""
    return (folder / "points.json").exists() and any(folder.glob("runs/*/*"))


def _read(path: Path, kind: type) -> Any:
    """Empty if the file is missing or is not ours, which a claim on it then finds."""
    try:
        content = json.loads(path.read_bytes())
    except OSError, ValueError:
        return kind()
    return content if isinstance(content, kind) else kind()


def read_about(out: Path) -> dict[str, Any]:
    about = _read(out / "study.json", dict)
    return upgrade("study", about, about.get("format_version", FORMAT_VERSION), out)


def read_points(out: Path) -> list[dict[str, str]]:
    return _read(out / "points.json", list)


def write_manifest(out: Path, about: dict[str, Any], points: list[Point], load: str | None) -> None:
    """study.json describes the study, and points.json lists its runs. Loads add up as a sweep is resumed."""
    loads = read_about(out).get("loads", [])
    if load and load not in loads:
        loads.append(load)
    keys = ("folder", "dataset", "model", "variant", "trial", "code")
    listed = [{key: getattr(point, key) for key in keys} for point in points]
    description = {"format_version": FORMAT_VERSION, **about, "loads": loads}
    outputs.write_text(out / "study.json", json.dumps(description, indent=1) + "\n", about["job"])
    outputs.write_text(out / "points.json", json.dumps(listed), about["job"])
