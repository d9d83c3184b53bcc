"""Fits the encoder to training rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import Any, Literal

import numpy as np
import torch
from sklearn.preprocessing import StandardScaler

from kanbench import UserError
from kanbench.data import categories, limits, target_means, trends
from kanbench.data.encoder import FAR, KNOTS, SHARED, Encoder
from kanbench.data.table import Schema, Table
from kanbench.data.target_means import TargetMeans

Scaling = Literal["standard", "quantile", "both"]
Arrays = dict[str, np.ndarray]
Map = tuple[int, np.ndarray, np.ndarray]  # a column, and the knots and levels of a piecewise linear map
Owned = tuple[int, Any]  # a member's number or SHARED, and what makes one of its inputs
WILD_SHARE = 0.02  # of a column's values at each end
# Rank among the rows, rank among the distinct values, and place in the range. A judgement, not a tuned figure: the
# ranks spread the rows evenly, and a little of the range keeps far values apart.
VIEW_WEIGHTS = (4, 4, 1)


@dataclass
class Encoding:
    """The options of a `TableModule` that decide its inputs."""

    scaling: Scaling = "standard"
    scale_only: list[str] | None = None
    target_means: TargetMeans = "none"
    target_encoding: bool = False
    category_counts: bool = False
    extrapolate: bool = False
    max_categories: int = limits.KEPT_CATEGORIES


def quantile_map(column: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Knots and levels of a rising map onto [-1, 1].

    It blends a value's rank among the rows, its rank among the distinct values, and its place in
    the range. Rank alone would squeeze a mostly-zero column, or a long tail, into one spline interval.
    """
    values, counts = np.unique(column, return_counts=True)
    if len(values) == 1:
        return np.repeat(values, KNOTS), np.zeros(KNOTS)
    views = (np.cumsum(counts) - counts / 2, np.arange(len(values)), values)
    levels = np.average([np.interp(view, view[[0, -1]], [-1, 1]) for view in views], axis=0, weights=VIEW_WEIGHTS)
    evenly_spaced = np.searchsorted(levels, np.linspace(-1, 1, KNOTS))
    kept = np.arange(KNOTS) if len(values) <= KNOTS else evenly_spaced
    kept = kept.clip(max=len(values) - 1)
    return values[kept], levels[kept]


def _standard_map(mean: float, scale: float) -> tuple[np.ndarray, np.ndarray]:
    levels = np.linspace(-FAR, FAR, KNOTS)
    return mean + scale * levels, levels


def _vocabulary(table: Table, rows: np.ndarray, most: int) -> dict[str, list[str]]:
    """Each column's categories: the `most` frequent by name, and then the others from the commonest down."""
    vocabulary = {}
    for name, values in table.features.select_dtypes("category").items():
        counts = np.bincount(values.cat.codes.to_numpy()[rows])
        commonest = np.argsort(counts, kind="stable")[::-1][: np.count_nonzero(counts)]
        vocabulary[str(name)] = values.cat.categories[np.r_[np.sort(commonest[:most]), commonest[most:]]].tolist()
    return vocabulary


def _robust_moments(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean and deviation, with its wildest values pulled in unless they are all that varies."""
    bulk = numbers.clip(*np.quantile(numbers, [WILD_SHARE, 1 - WILD_SHARE], axis=0))
    scaler = StandardScaler().fit(np.where(np.ptp(bulk, axis=0) > 0, bulk, numbers))
    return scaler.mean_, scaler.scale_


def _number_inputs(numbers: np.ndarray, names: list[str], options: Encoding, extra: list[Map]) -> Arrays:
    """`extra` are further maps, which follow those that scale the numbers."""
    mean, scale = np.zeros(len(names)), np.ones(len(names))
    source = np.arange(len(names))
    straight = source[:0]
    if names and options.scaling == "standard":
        scaler = StandardScaler().fit(numbers)
        chosen = np.isin(names, names if options.scale_only is None else options.scale_only)
        mean[chosen], scale[chosen] = scaler.mean_[chosen], scaler.scale_[chosen]
    if names and options.scaling == "both":
        mean, scale = _robust_moments(numbers)
        # A line serves a column that has nothing between its ends.
        straight, source = source, source[((numbers > numbers.min(0)) & (numbers < numbers.max(0))).any(0)]
    knots = levels = np.zeros((len(names), 0))
    if options.scaling != "standard" or extra:
        # Each input is then a piecewise linear map of some column.
        if options.scaling == "standard":
            maps = [(column, *_standard_map(mean[column], scale[column])) for column in source]
        else:
            maps = [(column, *quantile_map(numbers[:, column])) for column in source]
        source = np.array([column for column, _, _ in maps + extra], np.int64)
        knots = np.reshape([knots for _, knots, _ in maps + extra], (-1, KNOTS))
        levels = np.reshape([levels for _, _, levels in maps + extra], (-1, KNOTS))
    return {"source": source, "knots": knots, "levels": levels, "mean": mean, "scale": scale, "straight": straight}


def _target_maps(table: Table, rows: np.ndarray, numbers: np.ndarray, members: Sequence[np.ndarray]) -> list[Owned]:
    """Each member chooses its columns alone. It gets a flat map for one that only the others chose."""
    found = [target_means.lookups(table, rows[own], numbers[own]) for own in members]
    columns = sorted(set().union(*found))
    flat = np.zeros(KNOTS), np.zeros(KNOTS)
    return [(member, (column, *own.get(column, flat))) for member, own in enumerate(found) for column in columns]


def _many_levels(schema: Schema) -> dict[int, int]:
    """The number of levels, by position, of the columns that get lookups."""
    sizes = map(len, schema.vocabulary.values())
    return {column: size for column, size in enumerate(sizes) if size > categories.FEW_LEVELS}


def _category_lookups(
    table: Table, rows: np.ndarray, schema: Schema, options: Encoding, members: Sequence[np.ndarray]
) -> list[Owned]:
    if not (options.category_counts or options.target_encoding) or not (levels := _many_levels(schema)):
        return []
    columns = list(levels)
    codes = schema.arrays(table.features.iloc[rows])[1]
    found: list[Owned] = []
    if options.category_counts:
        found += [(SHARED, (column, categories.counts(codes[:, column], size))) for column, size in levels.items()]
    for member, own in enumerate(members if options.target_encoding else ()):
        encoding = categories.TargetEncoding(table, rows[own], codes[own][:, columns], list(levels.values()))
        found += [(member, lookup) for lookup in zip(cycle(columns), encoding.lookups())]
    return found


def _about_target(target: np.ndarray, classes: int) -> Arrays:
    scaler = StandardScaler().fit([[-1], [1]] if classes else target[:, None])
    counts = np.bincount(target, minlength=classes) + 1 if classes else np.zeros(0)
    return {
        "target_mean": scaler.mean_,
        "target_scale": scaler.scale_,
        "target_range": np.array([] if classes else [target.min(), target.max()], float),
        "class_shares": counts / max(counts.sum(), 1),
    }


def fit_encoder(
    table: Table, rows: np.ndarray, options: Encoding, members: Sequence[np.ndarray] | None = None
) -> tuple[Schema, Encoder]:
    """`members` has each member's training rows, as positions among the `rows`. By default, one trains on all."""
    members = members or [np.arange(len(rows))]
    names = list(table.features.select_dtypes(float))
    if unknown := set(options.scale_only or ()) - set(names):
        raise UserError(f"scale_only names {sorted(unknown)}, which are not numeric columns.")
    vocabulary = _vocabulary(table, rows, options.max_categories)
    schema = Schema(table.target_name, table.classes, table.columns, names, vocabulary)
    sizes = [min(len(known), options.max_categories) for known in vocabulary.values()]
    _check_size(table, len(names) + sum(sizes))

    train = table.features[names].iloc[rows]
    fill = train.median().fillna(0)
    numbers = train.fillna(fill).to_numpy(float)
    maps = _target_maps(table, rows, numbers, members) if options.target_means != "none" else []
    lookups = _category_lookups(table, rows, schema, options, members)
    state = _number_inputs(numbers, names, options, [found for _, found in maps]) | {
        "fill": fill.to_numpy(float),
        "ends": np.stack([numbers.min(0), numbers.max(0)]),
        "slopes": np.zeros(0),
        "lookup_column": np.array([column for _, (column, _) in lookups], np.int64),
        "lookup_start": np.cumsum([1, *(len(values) for _, (_, values) in lookups)])[:-1],
        "lookup_values": np.concatenate([[], *(values for _, (_, values) in lookups)]),
        "flagged": np.flatnonzero(train.isna().any()),
        "hot_column": np.repeat(np.arange(len(sizes)), sizes),
        "hot_code": np.array([code for size in sizes for code in range(size)], np.int64),
        **_about_target(table.target[rows], len(table.classes or ())),
    }
    before = [SHARED] * (len(state["source"]) - len(maps))
    after = [SHARED] * (len(state["straight"]) + len(state["flagged"]) + sum(sizes))
    state["owner"] = np.array(before + [owner for owner, _ in maps + lookups] + after)
    _check_size(table, len(state["owner"]))
    encoder = Encoder({name: torch.tensor(values) for name, values in state.items()})
    if options.extrapolate and names and not table.classes:
        # The members of a time-ordered bag stop at different times, so the trend takes over where the first one stops.
        known = np.arange(len(rows)) if table.times is None else min(members, key=len)
        if (slopes := _slopes(table, rows[known], schema, encoder)).any():
            encoder.slopes = torch.tensor(slopes)
            encoder.ends = torch.tensor(np.stack([numbers[known].min(0), numbers[known].max(0)]))
    return schema, encoder


def _slopes(table: Table, rows: np.ndarray, schema: Schema, encoder: Encoder) -> np.ndarray:
    rows = np.random.default_rng(0).permutation(rows)[: trends.MOST_ROWS]
    numbers, codes = schema.arrays(table.features.iloc[rows])
    hot = codes[:, encoder.hot_column.numpy()] == encoder.hot_code.numpy()
    filled = np.where(np.isnan(numbers), encoder.fill.numpy(), numbers)
    return trends.end_slopes(filled, hot, table.target[rows])


def _check_size(table: Table, inputs: int) -> None:
    limits.check("inputs after encoding", inputs)
    limits.check("cells after encoding", inputs * len(table.target))


def cross_fitted(
    table: Table, rows: np.ndarray, schema: Schema, encoder: Encoder, options: Encoding, member: int, groups: np.ndarray
) -> Iterator[tuple[int, np.ndarray]]:
    """The inputs that a member has fitted to the target, by position, for the `rows` that it trains on."""
    positions = np.flatnonzero(encoder.owner == member)
    if not len(positions):
        return
    numbers, codes = schema.arrays(table.features.iloc[rows])
    of_numbers, of_categories = np.split(positions, [np.searchsorted(positions, len(encoder.source))])
    for position in of_numbers if options.target_means == "cross_fitted" else ():
        if encoder.levels[position].any():
            index = int(encoder.source[position])
            column = np.nan_to_num(numbers[:, index], nan=float(encoder.fill[index]))
            yield position, target_means.cross_fitted(column, table.target[rows].astype(float))
    if len(of_categories):
        levels = _many_levels(schema)
        encoding = categories.TargetEncoding(table, rows, codes[:, list(levels)], list(levels.values()))
        yield from zip(of_categories, encoding.cross_fitted(groups[rows]).T, strict=True)
