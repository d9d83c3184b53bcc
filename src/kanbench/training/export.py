"""Writes a trained model as ONNX."""

import json
import logging
import warnings
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path

import torch

from kanbench import UserError
from kanbench.training.baselines.arrays import CatBoostModel
from kanbench.training.decision import Decision
from kanbench.training.saved import Predictor


def export_onnx(predictor: Predictor, out: Path, decision: Decision | None = None) -> None:
    """Inputs are `numbers` (float64, NaN if missing) and `codes` (int64, -1 if unknown), where the model has any."""
    predictor.require_usable()
    if not (find_spec("onnx") and find_spec("onnxscript")):
        raise UserError("export needs the onnx extra: pip install '.[onnx]'")
    if any(isinstance(part, CatBoostModel) for part in predictor.modules()):
        raise UserError(
            "a CatBoost model cannot be exported, since only CatBoost can apply its encoding of categories."
        )
    schema, rows = predictor.schema, torch.export.Dim("rows")
    example = torch.zeros(3, len(schema.numbers)).double(), torch.zeros(3, len(schema.vocabulary)).long()
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it announces each library that is not installed
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            predictor,
            example,
            input_names=["numbers", "codes"],
            output_names=["probabilities" if schema.classes else "prediction"],
            dynamic_shapes=[{0: rows}, {0: rows}],
            verbose=False,
        )
    assert program is not None
    graph = program.model.graph
    for value, sample in zip(list(graph.inputs), example):
        if not sample.numel() and not value.uses():
            graph.inputs.remove(value)
    for node in graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with the paths of this computer
    program.model.metadata_props.update({key: json.dumps(value) for key, value in asdict(schema).items()})
    if decision:
        program.model.metadata_props["decision"] = decision.as_json()
    program.save(out, external_data=False)
