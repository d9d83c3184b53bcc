"""`predict` encodes new rows with the stored encoder. This checks that a run's scores came from the same inputs."""

import numpy as np
import torch
from torch import Tensor

from kanbench.data.base import EVALUATION_BATCH
from kanbench.training.module import TabularModule

CHECKED_ROWS = 256


def got_encoded_inputs(module: TabularModule, stage: str) -> bool:
    """False if the DataModule, a loader or a batch hook changed the inputs that were last scored."""
    table, prepared = module.data.table, module.data.prepared
    part = stage if stage != "fit" else "val" if module.held_out else "train"
    if part != "train" or not any(block.uses_target for block in prepared.encoder.blocks):  # those are cross-fitted
        features = table.features.iloc[prepared.rows(part)[:CHECKED_ROWS]]
        expected = prepared.encoder.encode(*prepared.schema.arrays(features))
        tensor = prepared.tensors[part][0][:CHECKED_ROWS]
        if tensor.shape != expected.shape or not torch.allclose(tensor.float(), expected, rtol=1e-3, atol=1e-3):
            return False
    if (seen := module.sample_inputs) is None:
        return True
    # A loader of the user's own may give other rows, in any order.
    unmatched = None
    for inputs, *_ in prepared.batches(part, EVALUATION_BATCH):
        inputs = inputs.to(seen.dtype)
        if inputs.equal(seen.cpu()):
            return True
        unmatched = (_rows(seen) if unmatched is None else unmatched) - _rows(inputs)
    return not unmatched


def _rows(inputs: Tensor) -> set[bytes]:
    return set(map(np.ndarray.tobytes, inputs.detach().cpu().double().reshape(-1, inputs.shape[-1]).numpy()))
