"""Curves: what setting a column does to a model's predictions, and to a KAN's first layer."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch

from kanbench.data.files.values import features
from kanbench.explain.inspection import Inspection

CURVE_POINTS = 60
MOST_BARS = 12
PERIODS = {"weekday": ("over a week", 1, 7), "hour": ("over a day", 1 / 24, 24)}  # title, step in days, and steps


@dataclass
class Curve:
    title: str
    at: np.ndarray  # raw values, days since 1970, or category names
    values: np.ndarray  # [len(at), series]
    data: np.ndarray  # the feature's training values, or each category's share of the rows
    is_date: bool = False
    band: np.ndarray | None = None  # [2, len(at), series] the lowest and highest of a bag's members
    blank: np.ndarray | None = None  # [series] the value where a number is missing
    blank_share: float = 0.0


def points(inspection: Inspection, feature: str) -> tuple[np.ndarray, np.ndarray]:
    """Where a feature's curve is drawn, and its `data`."""
    if feature in inspection.schema.vocabulary:
        column = inspection.data.table.features[feature].iloc[inspection.data.prepared.split.train]
        shares = column.value_counts(normalize=True)
        shares = shares[shares > 0].iloc[:MOST_BARS]
        return shares.index.to_numpy(object), shares.to_numpy()
    data = inspection.features[feature].dropna().to_numpy()
    data = data if len(data) else np.zeros(1)
    at = np.unique(data)
    if len(at) > CURVE_POINTS:
        ranks = np.quantile(data, np.linspace(0.005, 0.995, CURVE_POINTS // 2))
        at = np.unique(np.r_[ranks, np.linspace(ranks[0], ranks[-1], CURVE_POINTS // 2)])
    return at, data


def _dates(inspection: Inspection, feature: str) -> tuple[str, np.ndarray, np.ndarray]:
    """A title, real dates and `data`: across the training rows, or a week or a day from their middle."""
    column = inspection.column_of(feature)
    part = column.date_parts[column.features.index(feature)]
    at, data = points(inspection, column.features[0])
    middle = np.quantile(data, 0.5, method="lower")
    if part in PERIODS:
        title, step, steps = PERIODS[part]
        return f"{column.name}, {title}", middle + step * np.arange(steps), data[:0]
    if np.ptp(at) > CURVE_POINTS:  # whole weeks apart, or the weekday's effect would look like noise
        at = np.unique(middle + 7 * np.trunc((at - middle) / 7))
    return column.name, at, data


def _as_feature(feature: str, values: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame({feature: pd.Categorical(values) if values.dtype == object else values})


def setting(inspection: Inspection, feature: str, values: np.ndarray) -> pd.DataFrame:
    """The features of rows whose column holds these values."""
    column = inspection.column_of(feature)
    if column.kind == "date":
        dates = pd.Series(pd.to_datetime((values * 86_400).round(), unit="s", utc=True))
        return pd.DataFrame(features(column, dates))
    alone = _as_feature(feature, values)
    return pd.DataFrame(features(column, alone[feature])) if feature == column.name else alone


def _set_to(rows: pd.DataFrame, settings: pd.DataFrame) -> pd.DataFrame:
    """All the rows under the first setting, then all under the next, and so on."""
    return settings.merge(rows.drop(columns=settings.columns), how="cross")


def _mean_predictions(inspection: Inspection, rows: pd.DataFrame) -> np.ndarray:
    """`[settings, 1 + members, series]`: the whole model's, and then each member's."""
    predictions = inspection.effect_scale(inspection.predict_with_members(rows))
    return predictions.reshape(-1, len(inspection.background), *predictions.shape[1:]).mean(1)


def effect(inspection: Inspection, feature: str, given: pd.DataFrame | None = None) -> Curve:
    """How the `background` rows' mean prediction changes when the column is set to each value in all of them.

    `given` is a `setting` of another column, to one value.
    """
    is_date, rows = inspection.column_of(feature).kind == "date", inspection.background
    title, at, data = _dates(inspection, feature) if is_date else (feature, *points(inspection, feature))
    blank_share = float(inspection.features[feature].isna().mean())
    settings = setting(inspection, feature, np.r_[at, np.nan] if blank_share else at)
    changes = _mean_predictions(inspection, _set_to(rows if given is None else _set_to(rows, given), settings))
    changes -= _mean_predictions(inspection, rows)
    members = changes[: len(at), 1:]
    band = np.stack([members.min(1), members.max(1)]) if inspection.members else None
    blank = changes[-1, 0] if blank_share else None
    return Curve(title, at, changes[: len(at), 0], data, is_date, band, blank, blank_share)


@torch.no_grad()
def edge_curves(inspection: Inspection, feature: str) -> Curve:
    """What the feature adds to each node of the first layer, relative to its mean over the training rows."""
    is_behind = torch.tensor(inspection.input_features == feature)
    if feature not in inspection.features:  # the `feature` is then one of the network's inputs
        data = inspection.inputs[:, is_behind][:, 0].numpy()
        low, high = np.quantile(data, [0.005, 0.995])
        at = np.linspace(low, high, CURVE_POINTS).astype(data.dtype)
        encoded = torch.where(is_behind, torch.tensor(at[:, None]), inspection.inputs[0])
    else:
        at, data = points(inspection, feature)
        encoded = inspection.encode(_set_to(inspection.features.iloc[:1], _as_feature(feature, at)))
    as_they_are = torch.where(is_behind, inspection.inputs, encoded[0])
    nodes, usual = (inspection.kan.layers[0](inspection.kan.select(x)) for x in (encoded, as_they_are))
    return Curve(feature, at, (nodes - usual.mean(0)).numpy(), data, feature.endswith(" (day count)"))
