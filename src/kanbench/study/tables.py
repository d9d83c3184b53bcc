"""The tables that this process has loaded, so that a sweep reads each once, and encodes each split once."""

import copy
import json
from functools import lru_cache
from typing import Any

from kanbench import UserError
from kanbench.data.base import TableModule
from kanbench.data.table import Table
from kanbench.training.run import ScriptedCLI

_AFTER_LOADING = (
    *("fold", "split_seed", "members", "batch_size", "min_batches"),
    *("scaling", "scale_only", "max_categories", "extrapolate", "transforms"),
    *("target_means", "target_encoding", "category_counts"),
)
_by_fingerprint: dict[str, Table] = {}


def source_of(section: dict[str, Any]) -> str:
    """The same for all `data` sections that differ only in how they split, encode and batch one table."""
    options = {key: value for key, value in section["init_args"].items() if key not in _AFTER_LOADING}
    return json.dumps([section["class_path"], options])


def build(section: dict[str, Any], seed: int | bool = False) -> TableModule:
    """The DataModule of a config's `data` section, which has yet to read its table."""
    return ScriptedCLI({"data": section, "seed_everything": seed}).datamodule


def load(section: dict[str, Any]) -> TableModule:
    """With its table read afresh."""
    data = build(section)
    _by_fingerprint[data.table.fingerprint] = data.table
    return data


def table(section: dict[str, Any], fingerprint: str) -> Table:
    """The one that was planned for, which is read only if this process has not yet done so."""
    if fingerprint not in _by_fingerprint and load(section).table.fingerprint != fingerprint:
        raise UserError("the data changed while the sweep was running.")
    return _by_fingerprint[fingerprint]


@lru_cache(maxsize=1)  # encoded tables are large
def _prepared(section: str, seed: int | bool, fingerprint: str, code: str) -> TableModule:
    options = json.loads(section)
    loaded = table(options, fingerprint)
    data = build(options, seed).with_table(loaded)
    data.preprocessing()
    return data


def prepared(config: dict[str, Any], fingerprint: str, code: str) -> TableModule:
    """A config's DataModule, split and encoded by this code, if its table is still the one that was planned for."""
    seed = config["seed_everything"] if config["data"]["init_args"]["transforms"] else False  # they may draw from it
    return copy.copy(_prepared(json.dumps(config["data"]), seed, fingerprint, code))
