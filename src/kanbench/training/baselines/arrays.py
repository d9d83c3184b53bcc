"""A fitted baseline as plain arrays behind a torch module, so that it saves, predicts and exports like a network."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from kanbench.nn.trees import Trees
from kanbench.training.bags.networks import Bag

LEAST_PROBABILITY = 1e-30


def raw_inputs(numbers: Tensor, codes: Tensor) -> Tensor:
    """Unscaled numbers, then category codes, in float64. NaN is a missing number or an unknown category."""
    parts = [numbers, torch.where(codes >= 0, codes.double(), torch.nan)]
    return torch.cat([part for part in parts if part.shape[1]], 1)


class ArrayModel(nn.Module):
    """A linear map, either of the inputs or of the sums of trees' leaves. Its outputs are those of a network.

    The state holds `weight` `[outputs, terms]` and `bias`, in float64, and may hold:

        trees.*          the arrays of `Trees`. Their leaves, in order, add to each of the terms in turn
        raw              present if it takes `raw_inputs`, not encoded ones
        probabilities    present if the map gives probabilities, not logits
    """

    def __init__(self, state: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.weight = nn.Parameter(state["weight"], requires_grad=False)
        self.bias = nn.Parameter(state["bias"], requires_grad=False)
        self.register_buffer("raw", state.get("raw"))
        self.register_buffer("probabilities", state.get("probabilities"))
        arrays = {name.removeprefix("trees."): value for name, value in state.items() if name.startswith("trees.")}
        self.trees = Trees(arrays) if arrays else None

    @property
    def takes_raw_inputs(self) -> bool:
        return self.raw is not None

    @property
    def own_encoder(self) -> Any:
        return raw_inputs if self.takes_raw_inputs else None

    @property
    def cells_per_row(self) -> int:
        return 0 if self.trees is None else len(self.trees.roots) * self.trees.value.shape[1]

    def forward(self, x: Tensor) -> Tensor:
        if self.trees is not None:
            x = self.trees.sums(x, terms=self.weight.shape[1])
        y = x @ self.weight.T + self.bias
        return y if self.probabilities is None else y.clamp(min=LEAST_PROBABILITY).log()


def catboost_frame(raw: np.ndarray, numbers: int) -> Any:
    """`raw_inputs` as CatBoost takes them: its categories are whole numbers, and none is missing."""
    import pandas as pd

    frame = pd.DataFrame(raw)
    return pd.concat([frame.iloc[:, :numbers], frame.iloc[:, numbers:].fillna(-1).astype(int)], axis=1)


class CatBoostModel(nn.Module):
    """CatBoost's own file, which is no pickle. Its trees test statistics of categories that only CatBoost computes."""

    takes_raw_inputs = True
    own_encoder = staticmethod(raw_inputs)
    catboost: Tensor  # the file's bytes
    sizes: Tensor  # the numbers of numeric inputs and of outputs
    classes: Tensor  # those that the training rows had

    def __init__(self, state: Mapping[str, Tensor]) -> None:
        import catboost

        super().__init__()
        for name in ("catboost", "sizes", "classes"):
            self.register_buffer(name, state[name])
        self.target_scaling = nn.Parameter(state["target_scaling"], requires_grad=False)
        self.model = catboost.CatBoost().load_model(blob=self.catboost.numpy().tobytes())

    def forward(self, x: Tensor) -> Tensor:
        numbers, outputs = self.sizes.tolist()
        kind = "Probability" if outputs > 1 else "RawFormulaVal"
        predicted = self.model.predict(catboost_frame(x.numpy(), numbers), kind, thread_count=torch.get_num_threads())
        if outputs == 1:
            mean, scale = self.target_scaling
            return (torch.from_numpy(predicted)[:, None] - mean) / scale
        probabilities = x.new_zeros(len(x), outputs).index_copy(1, self.classes, torch.from_numpy(predicted))
        return probabilities.clamp(min=LEAST_PROBABILITY).log()


def bag_of_baselines(members: Sequence[nn.Module], encoder: Any) -> Bag:
    bag = Bag(members, None if members[0].takes_raw_inputs else encoder.member_inputs)
    bag.own_encoder = members[0].own_encoder
    return bag


def load_baseline(state: Mapping[str, Tensor], encoder: Any = None) -> nn.Module:
    members: dict[str, dict[str, Tensor]] = {}
    for name, value in state.items():
        if name.startswith("members."):
            _, number, own_name = name.split(".", 2)
            members.setdefault(number, {})[own_name] = value
    if members:
        return bag_of_baselines([load_baseline(own) for own in members.values()], encoder)
    return CatBoostModel(state) if "catboost" in state else ArrayModel(state)
