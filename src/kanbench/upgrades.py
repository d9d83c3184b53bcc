"""Everything that kanbench knows of its earlier formats. Each loader calls `upgrade` on what it has just read.

To change a format, raise `FORMAT_VERSION`, and add a function to `UPGRADES`. Imports are local, since a study is read
without torch.
"""

from collections.abc import Callable
from typing import Any

from kanbench import UserError

Stored = dict[str, Any]
FORMAT_VERSION = 3
MOVED_CLASSES = {
    "kanbench.training.rivals.CatBoost": "kanbench.training.baselines.external.CatBoost",
    "kanbench.training.rivals.Estimator": "kanbench.training.baselines.external.Estimator",
    "kanbench.training.rivals.LightGBM": "kanbench.training.baselines.external.LightGBM",
}


def upgrade(kind: str, stored: Stored, version: int, source: object) -> Stored:
    """Bring a `config`, `checkpoint`, `study` or `findings` of some version up to date, in place."""
    if version > FORMAT_VERSION:
        raise UserError(f"{source} has format version {version}, which needs a newer kanbench.")
    for last_version, step in UPGRADES[kind]:
        if version <= last_version:
            step(stored)
    return stored


# Configs carry no version. A run's config.yaml lists every option, so the options that it lacks tell its age.


def _move_classes(config: Any) -> None:
    for key, value in config.items() if isinstance(config, dict) else enumerate(config):
        if isinstance(value, (dict, list)):
            _move_classes(value)
        elif isinstance(value, str):
            config[key] = MOVED_CLASSES.get(value, value)


def _keep_inputs_and_split(config: Stored) -> None:
    data = config.get("data")
    options = (data.get("init_args") or {}) if isinstance(data, dict) else {}
    if {"scale_only", "split_seed", "min_batches"} <= options.keys():
        options.setdefault("legacy_split", True)
        # In format 1, quantile scaling included the target's means.
        options.setdefault("target_means", "in_sample" if options.get("scaling") == "quantile" else "none")


def duplicate_groups(table: Any) -> Any:
    """For `legacy_split`: formats 1 and 2 grouped the rows that agree in every feature and the target."""
    import numpy as np
    import pandas as pd

    from kanbench.data.splits import FEW_DISTINCT, allows_few_rows

    groups, distinct = pd.factorize(table.row_hashes)
    is_natural = len(distinct) <= len(groups) / 2 and (len(distinct) < FEW_DISTINCT or allows_few_rows(table.features))
    return np.arange(len(groups)) if is_natural else groups


# Checkpoints


def _complete_checkpoint(checkpoint: Stored) -> None:
    """Format 1 had no bags, and fewer kinds of input."""
    import torch

    encoder = checkpoint["kanbench"]["encoder"]
    encoder["owner"] = torch.full([len(encoder["source"])], -1)
    encoder["owner"][len(encoder["fill"]) :] = 0
    encoder["ends"] = torch.tensor([[-torch.inf], [torch.inf]]).double().repeat(1, len(encoder["fill"]))
    absent = ("lookup_column", "lookup_start", "lookup_values", "straight", "slopes", "target_range", "class_shares")
    encoder |= dict.fromkeys(absent, torch.zeros(0, dtype=torch.int64))
    for state in checkpoint.get("callbacks", {}).values():
        if state.keys() == {"loss", "epoch", "weights"}:  # KeepBest's
            state["module"] = {f"network.{name}": value for name, value in state.pop("weights").items()}
            state |= {"losses": state["loss"], "epochs": state["epoch"]}


def _encoder_as_blocks(checkpoint: Stored) -> None:
    """Format 2's encoder was one set of tensors. `owner` gave each input's member, or -1 for all."""
    from torch import nn

    from kanbench.data.encoder import Encoder
    from kanbench.data.serialization import to_plain
    from kanbench.data.trends import Trend
    from kanbench.training.bags.encoder import BagEncoder

    stored = checkpoint["kanbench"]
    stored["widths"] = stored.pop("ends", None)
    if (old := stored.get("encoder")) is None:
        return
    members, classes = stored.pop("members", 0), len(stored["schema"]["classes"] or ())
    encoder = BagEncoder([], [], members) if members else Encoder([])
    encoder.keep_blocks([block for block in _blocks(old, members) if len(block.columns)])
    encoder.fill, encoder.range = nn.Buffer(old["fill"]), nn.Buffer(old["ends"])
    encoder.trend = Trend(old["ends"], old["slopes"]) if len(old["slopes"]) else None
    encoder.target.mean, encoder.target.scale = nn.Buffer(old["target_mean"]), nn.Buffer(old["target_scale"])
    encoder.target.range = tuple(old["target_range"].tolist() or [-float("inf"), float("inf")])
    encoder.target.class_shares = old["class_shares"].tolist() or [1.0] * classes or None
    stored["encoder"] = to_plain(encoder)


def _blocks(old: Stored, members: int) -> list[Any]:
    from kanbench.data.categories import CategoryCounts, TargetEncoding
    from kanbench.data.encoder import MissingIndicator, OneHot, Standardize
    from kanbench.data.scaling import Quantiles, RobustStandardize
    from kanbench.data.target_means import TargetMeans
    from kanbench.training.bags.encoder import PerMember

    def filled(block: Any, **buffers: Any) -> Any:
        for name, value in buffers.items():
            block.register_buffer(name, value)
        return block

    def maps(block: Any, owner: int) -> Any:
        chosen = old["owner"][: len(old["source"])] == owner
        return filled(block, columns=old["source"][chosen], knots=old["knots"][chosen], levels=old["levels"][chosen])

    def lookups(block: Any, owner: int) -> Any:
        chosen = old["owner"][len(old["source"]) :][: len(old["lookup_column"])] == owner
        starts = old["lookup_start"].tolist()
        stops = [*starts[1:], len(old["lookup_values"]) + 1]
        block.sizes = {column: b - a - 1 for column, a, b in zip(old["lookup_column"].tolist(), starts, stops)}
        columns, values = old["lookup_column"][chosen], old["lookup_values"]
        return filled(block, columns=columns, starts=old["lookup_start"][chosen], values=values)

    def per_member(make: Callable[[int], Any]) -> Any:
        return PerMember([make(member) for member in range(members)]) if members else make(0)

    moments = {"mean": old["mean"], "scale": old["scale"]}
    return [
        maps(Quantiles(), -1) if old["knots"].shape[1] else filled(Standardize([]), columns=old["source"], **moments),
        per_member(lambda member: maps(TargetMeans(), member)),
        lookups(CategoryCounts([]), -1),
        per_member(lambda member: lookups(TargetEncoding([]), member)),
        filled(RobustStandardize(), columns=old["straight"], **moments),
        filled(MissingIndicator(), columns=old["flagged"]),
        filled(OneHot([]), columns=old["hot_column"], codes=old["hot_code"]),
    ]


# Studies


def _judge_by_accuracy(about: Stored) -> None:
    """Format 1 judged classes by accuracy alone, and tested differences in points, never ratios."""
    about |= {"metric": "accuracy", "default_metric": "accuracy", "accuracy_in_points": True}


def _keep_default_metric(about: Stored) -> None:
    if about.pop("began_in_format", None) == 1:
        about["default_metric"] = "accuracy"


def _facts_from_notes(findings: Stored) -> None:
    """Format 2 kept these only as the lines that `compare` printed, which arrive here as `summary`."""
    lines = findings["summary"]
    findings["notes"] = [line for line in lines if not line.startswith(("Task:", "Rows:", "Columns:", " "))]
    findings["left_out"] = dict(line.strip().split(": left out, ", 1) for line in lines if ": left out, " in line)


# Each step, with the last format that needs it.
UPGRADES: dict[str, list[tuple[int, Callable[[Stored], None]]]] = {
    "config": [(2, _move_classes), (2, _keep_inputs_and_split)],
    "checkpoint": [(1, _complete_checkpoint), (2, _encoder_as_blocks)],
    "study": [(1, _judge_by_accuracy), (2, _keep_default_metric)],
    "findings": [(2, _facts_from_notes)],
}
