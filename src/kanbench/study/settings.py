"""Options by dotted key, as a sweep's file names them."""

import copy
import json
import pickle
from typing import Any

from kanbench import UserError

Settings = dict[str, Any]  # keys that are joined by commas share a value
REPEATS = {"seed_everything": "seed", "data.fold": "fold", "data.split_seed": "split"}  # with their short names
_REQUIRED = object()


def dotted_keys(keys: str) -> list[str]:
    """Keys that a comma joins, without their optional `init_args`."""
    return [key.strip().replace(".init_args", "") for key in keys.split(",")]


def is_repeat(keys: str) -> bool:
    """Scores are averaged over these grid keys. Validation chooses among the others."""
    return dotted_keys(keys)[0] in REPEATS


def _options(node: Any, name: str) -> Any:
    is_inside = isinstance(node, dict) and name in (node.get("init_args") or ())
    return node["init_args"] if is_inside else node


def look_up(config: dict[str, Any], key: str, default: Any = _REQUIRED) -> Any:
    node: Any = config
    for name in key.split("."):
        options = _options(node, name)
        if not (isinstance(options, dict) and name in options):
            if default is _REQUIRED:
                raise UserError(f"the grid key {key!r} is not an option of this config.")
            return default
        node = options[name]
    return node


def applied(config: dict[str, Any], settings: Settings) -> dict[str, Any]:
    """A copy of a complete config, with values that the parser has already checked."""
    config = pickle.loads(pickle.dumps(config))  # a deep copy, ten times as fast
    values = {key: value for keys, value in settings.items() for key in dotted_keys(keys)}
    for key in sorted(values):  # a class before its options, which it would otherwise replace
        parent, _, name = key.rpartition(".")
        look_up(config, key)  # a class that has just been set may lack it
        _options(look_up(config, parent) if parent else config, name)[name] = copy.deepcopy(values[key])
    return config


def describe(settings: Settings, width: int = 0) -> str:
    """For a folder's name, which TensorBoard shows: `width8-lr=0.1`, or `fold2`."""

    def brief(value: Any) -> str:
        if isinstance(value, dict) and "class_path" in value:
            return value["class_path"].rpartition(".")[2]
        if isinstance(value, list):
            return ",".join(map(brief, value))
        return value if isinstance(value, str) else json.dumps(value)

    parts = [f"width{width}"] if width else []
    for keys, value in settings.items():
        key = dotted_keys(keys)[0]
        parts.append(f"{REPEATS[key]}{value}" if key in REPEATS else f"{key.rpartition('.')[2]}={brief(value)}")
    return "-".join(parts)
