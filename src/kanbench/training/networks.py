"""Builds the network for a table: a backbone, or a bag of them. Needs torch, but not Lightning."""

from collections.abc import Sequence

from torch import nn

from kanbench.data.encoder import Preprocessing
from kanbench.nn.bags import bag_of
from kanbench.nn.widths import Widths

FAR_FROM_ZERO = 20  # deviations: a logarithm is then as good as straight, and float32 would lose the detail


def widths_for(preprocessing: Preprocessing, hidden: Sequence[int]) -> Widths:
    encoder = preprocessing.encoder
    inputs = encoder.width if encoder.member_inputs is None else encoder.member_inputs.shape[1]
    widths = Widths([inputs, *hidden, preprocessing.schema.outputs], encoder.linear_inputs)
    widths.class_shares = encoder.class_shares.tolist() or None
    if len(encoder.target_range) and encoder.target_range[0] >= 0:
        zero, highest = encoder.scale_target(encoder.target_range * encoder.target_range.new_tensor([0, 1])).tolist()
        widths.positive_range = (zero, highest) if -FAR_FROM_ZERO < zero < 0 else None
    return widths


def network_of(backbones: Sequence[nn.Module], inputs: int, preprocessing: Preprocessing | None) -> nn.Module:
    """A bag of them or, if the data has no members, the one."""
    if preprocessing is None or not preprocessing.members:
        return backbones[0]
    return bag_of(backbones, inputs, preprocessing.encoder.member_inputs)
