"""The tables that this process has loaded, so that a sweep reads each once, and encodes each split once."""

import copy
import json
from dataclasses import fields
from functools import lru_cache
from typing import Any

from kanbench import UserError
from kanbench.data.base import TableModule
from kanbench.data.fitting import Encoding
from kanbench.data.table import Table
from kanbench.training.config import parse_section

_AFTER_LOADING = (
    *("fold", "split_seed", "members", "batch_size", "min_batches"),
    *(option.name for option in fields(Encoding)),
)
_by_fingerprint: dict[str, Table] = {}


def source_of(section: dict[str, Any]) -> str:
    """The same for all `data` sections that differ only in how they split, encode and batch one table."""
    options = {key: value for key, value in section["init_args"].items() if key not in _AFTER_LOADING}
    return json.dumps([section["class_path"], options])


def build(section: dict[str, Any]) -> TableModule:
    """The DataModule of a config's `data` section, which has yet to read its table."""
    return parse_section("data", {"data": section}).build().data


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
def _prepared(section: str, fingerprint: str, code: str) -> TableModule:
    options = json.loads(section)
    data = build(options).with_table(table(options, fingerprint))
    data.preprocessing()
    return data


def prepared(section: dict[str, Any], fingerprint: str, code: str) -> TableModule:
    """The DataModule, split and encoded by this code, if its table is still the one that was planned for."""
    return copy.copy(_prepared(json.dumps(section), fingerprint, code))
