"""Reads a fitted scikit-learn model into the arrays of an `ArrayModel`. The baseline then checks that they agree."""

from itertools import pairwise
from typing import Any

import numpy as np
import torch

from kanbench import fixes
from kanbench.data.encoder import Preprocessing
from kanbench.training.baselines.arrays import ArrayModel

Arrays = dict[str, np.ndarray]
NEVER = -1e4  # the logit of a class that the training rows lacked


def _depth(roots: np.ndarray, branches: np.ndarray) -> int:
    nodes, depth = roots, 0
    while len(splits := nodes[branches[nodes, 0] != nodes]):
        nodes, depth = branches[splits].ravel(), depth + 1
    return depth


def _joined(trees: list[Arrays], left_codes: list[np.ndarray]) -> Arrays:
    """Number all the trees' nodes together."""
    roots = np.cumsum([0, *(len(tree["value"]) for tree in trees[:-1])])
    for tree, root in zip(trees, roots):
        own = np.arange(len(tree["value"]))[:, None]
        is_leaf = tree.pop("is_leaf")
        tree["branches"] = root + np.where(is_leaf[:, None], own, tree["branches"])
        tree["feature"] = np.where(is_leaf, 0, tree["feature"])
    arrays = {name: np.concatenate([tree[name] for tree in trees]) for name in trees[0]}
    arrays |= {name: arrays[name].astype(np.int32) for name in ("feature", "split_set", "branches")}  # to save disk
    sets = [np.zeros(1, bool), *left_codes]
    codes = max(map(len, sets))
    padded = np.array([np.pad(goes_left, (0, codes - len(goes_left)), mode="edge") for goes_left in sets])
    arrays |= {"roots": roots, "depth": np.array(_depth(roots, arrays["branches"])), "left_codes": padded}
    return {f"trees.{name}": values for name, values in arrays.items()}


def _boosting(estimator: Any) -> Arrays | None:
    if (found := fixes.boosted_trees(estimator)) is None:
        return None
    fitted, first_guess, levels = found
    # scikit-learn moves the categories to the front, and numbers the levels that it saw.
    is_category = np.zeros(estimator.n_features_in_, bool) if not levels else estimator.is_categorical_
    columns = np.r_[np.flatnonzero(is_category), np.flatnonzero(~is_category)]
    trees, left_codes = [], []
    for nodes, bits in fitted:
        split_set = np.zeros(len(nodes), np.int64)
        for index in np.flatnonzero(nodes["is_categorical"] & ~nodes["is_leaf"]):
            node = nodes[index]
            seen = levels[node["feature_idx"]]
            seen = seen[~np.isnan(seen)].astype(int)
            goes_left = np.full(seen.max(initial=0) + 2, bool(node["missing_go_to_left"]))
            goes_left[seen] = np.unpackbits(bits[node["bitset_idx"]].view(np.uint8), bitorder="little")[: len(seen)]
            left_codes.append(goes_left)
            split_set[index] = len(left_codes)
        trees.append(
            {
                "is_leaf": nodes["is_leaf"].astype(bool),
                "feature": columns[nodes["feature_idx"]],
                "threshold": nodes["num_threshold"],
                "missing_left": nodes["missing_go_to_left"].astype(bool),
                "split_set": split_set,
                "branches": np.stack([nodes["left"], nodes["right"]], 1),
                "value": nodes["value"][:, None],
            }
        )
    return _joined(trees, left_codes) | {"weight": np.eye(len(first_guess)), "bias": first_guess}


def _lightgbm_tree(text: str, left_codes: list[np.ndarray]) -> Arrays:
    """One tree of LightGBM's model file, with its leaves after its splits. Its sets join `left_codes`."""
    fields = dict(line.split("=") for line in text.splitlines()[1:] if line)

    def read(name: str, dtype: Any = int) -> np.ndarray:
        return np.fromstring(fields.get(name, ""), dtype, sep=" ")

    threshold, leaf_values = read("threshold", float), read("leaf_value", float)
    children = np.stack([read("left_child"), read("right_child")], 1)  # leaf k is written as ~k
    flags = read("decision_type")
    is_category, default_left, had_gaps = (flags & bit > 0 for bit in (1, 2, 8))
    # In a column that had no gaps in training, a gap counts as 0.
    missing_left = np.where(had_gaps, default_left, threshold >= 0) & ~is_category
    split_set = np.where(is_category, len(left_codes) + 1 + threshold, 0)  # there, the threshold numbers a bit set
    words = read("cat_threshold", np.uint32)
    for start, stop in pairwise(read("cat_boundaries")):
        goes_left = np.unpackbits(words[start:stop].view(np.uint8), bitorder="little")
        left_codes.append(np.append(np.trim_zeros(goes_left, "b"), 0).astype(bool))
    splits = {
        "feature": read("split_feature"),
        "threshold": threshold,
        "missing_left": missing_left,
        "split_set": split_set,
        "branches": np.where(children < 0, len(children) + ~children, children),
    }
    tree = {name: np.r_[own, np.zeros((len(leaf_values), *own.shape[1:]), own.dtype)] for name, own in splits.items()}
    values = np.r_[np.zeros(len(children)), leaf_values]
    return tree | {"is_leaf": np.arange(len(values)) >= len(children), "value": values[:, None]}


def _lightgbm(booster: Any) -> Arrays:
    """From the text of its model file. `dump_model` takes several times as long."""
    left_codes: list[np.ndarray] = []
    _, *texts = booster.model_to_string().partition("\nend of trees")[0].split("\nTree=")
    trees = [_lightgbm_tree(text, left_codes) for text in texts]
    terms = booster.num_model_per_iteration()
    return _joined(trees, left_codes) | {"weight": np.eye(terms), "bias": np.zeros(terms)}


def _forest(fitted: list[Any], classify: bool) -> Arrays:
    trees = [
        {
            "is_leaf": tree.children_left < 0,
            "feature": tree.feature,
            "threshold": tree.threshold,
            "missing_left": tree.missing_go_to_left.astype(bool),
            "split_set": np.zeros(tree.node_count, np.int64),
            "branches": np.stack([tree.children_left, tree.children_right], 1),
            "value": tree.value[:, 0],
        }
        for tree in fitted
    ]
    terms = fitted[0].value.shape[-1]
    mean = {"weight": np.eye(terms) / len(fitted), "bias": np.zeros(terms)}
    arrays = _joined(trees, []) | mean
    return arrays | {"probabilities": np.array(True)} if classify else arrays


def _arrays(estimator: Any, inputs: int) -> Arrays | None:
    """With outputs as scikit-learn has them."""
    from sklearn import dummy, ensemble

    if isinstance(estimator, dummy.DummyClassifier):
        prior = estimator.class_prior_
        return {"weight": np.zeros((len(prior), inputs)), "bias": prior, "probabilities": np.array(True)}
    if isinstance(estimator, dummy.DummyRegressor):
        return {"weight": np.zeros((1, inputs)), "bias": estimator.constant_.ravel()}
    if isinstance(estimator, (ensemble.HistGradientBoostingClassifier, ensemble.HistGradientBoostingRegressor)):
        return _boosting(estimator)
    if hasattr(estimator, "booster_"):
        return _lightgbm(estimator.booster_)
    if hasattr(estimator, "coef_") and hasattr(estimator, "intercept_"):
        return {"weight": np.atleast_2d(estimator.coef_), "bias": np.atleast_1d(estimator.intercept_)}
    members = getattr(estimator, "estimators_", [estimator])
    if all(hasattr(member, "tree_") for member in members):
        return _forest([member.tree_ for member in members], hasattr(estimator, "classes_"))
    return None


def to_torch(estimator: Any, preprocessing: Preprocessing, inputs: int, raw: bool) -> ArrayModel | None:
    """For linear models, trees, forests, histogram boosting and LightGBM. None for any other kind."""
    if (arrays := _arrays(estimator, inputs)) is None:
        return None
    weight, bias = arrays["weight"].astype(float), arrays["bias"].astype(float)
    if preprocessing.schema.classes:
        # A row for every class. With two classes, scikit-learn has only the later one's logit.
        seen = estimator.classes_
        arrays["weight"] = np.zeros((preprocessing.schema.outputs, weight.shape[1]))
        arrays["bias"] = np.full(preprocessing.schema.outputs, 0.0 if "probabilities" in arrays else NEVER)
        arrays["bias"][seen] = 0
        arrays["weight"][seen[-len(bias) :]] = weight
        arrays["bias"][seen[-len(bias) :]] = bias
    else:
        mean, scale = float(preprocessing.encoder.target.mean), float(preprocessing.encoder.target.scale)
        arrays["weight"] = weight / scale
        arrays["bias"] = (bias - mean) / scale
    if raw:
        arrays["raw"] = np.array(True)
    return ArrayModel({name: torch.tensor(values) for name, values in arrays.items()})
