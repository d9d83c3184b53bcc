"""Sizes that bound a table's encoding, and those past which it is refused, before it can exhaust memory."""

from kanbench import UserError

KEPT_CATEGORIES = 100  # one-hot inputs for each column, unless a config says otherwise
FEW_LEVELS = 10  # one-hot inputs alone serve a column with no more
ENCODED_CLASSES = 10  # in target encoding, so many of the commonest classes get an input each
LIMITS = {
    "columns": 5_000,
    "classes": 1_000,
    "categories": 1_000_000,  # distinct values in one column
    "inputs after encoding": 20_000,
    "cells": 200_000_000,
    "cells after encoding": 1_000_000_000,
    "unpacked bytes": 2**31,
}


def check(what: str, count: int, where: str = "") -> None:
    if count > LIMITS[what]:
        raise UserError(f"too many {what}{where}: found {count:,}, and the limit is {LIMITS[what]:,}.")
