"""The commands `fit`, `validate` and `test`."""

import json
from pathlib import Path
from typing import Any

from kanbench.reporting.results import format_scores
from kanbench.training import run
from kanbench.training.config import parse_command_line
from kanbench.training.trainer import is_first_process


class KanbenchCLI:
    """Parses the arguments on construction. `execute` then runs the command."""

    def __init__(self, command: str, args: list[str]) -> None:
        self.command = command
        self.parsed = parse_command_line(args)
        self.folder: Path | None = None
        self.result: dict[str, Any] = {}

    def execute(self) -> None:
        if self.command != "fit":
            self.result = run.evaluate("val" if self.command == "validate" else "test", self.parsed)
            return
        self.folder = run.fit(self.parsed)
        if self.folder:
            self.result = json.loads((self.folder / "result.json").read_bytes())

    def summary(self) -> str:
        if not is_first_process(self.parsed.config["trainer"]):
            return ""
        if not self.result:
            return "The run finished. Nothing was scored or saved."
        if self.command != "fit":
            return format_scores(self.result)
        title = f"{self.result['model']} on {self.result['dataset']}"
        if self.result["parameters"]:
            title += f", {self.result['parameters']:,} parameters"
        lines = [title, format_scores(self.result), f"Saved in {self.folder}", self.result.get("not_stored")]
        return "\n".join(filter(None, lines))
