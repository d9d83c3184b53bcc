"""Writes a trained model as ONNX."""

import copy
import json
import logging
import warnings
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path

import torch

from kanbench import UserError
from kanbench.nn.trees import Trees
from kanbench.training.baselines.arrays import ArrayModel, CatBoostModel
from kanbench.training.decision import Decision
from kanbench.training.saved import Predictor

CELLS_PER_CHUNK = 100_000  # in ONNX each takes tens of temporaries, or hundreds in a quantile map


def export_onnx(predictor: Predictor, out: Path, decision: Decision | None = None) -> None:
    """Inputs are `numbers` (float64, NaN if missing) and `codes` (int64, -1 if unknown), where the model has any."""
    predictor.require_usable()
    if not (find_spec("onnx") and find_spec("onnxscript")):
        raise UserError("export needs the onnx extra: pip install '.[onnx]'")
    if any(isinstance(part, CatBoostModel) for part in predictor.modules()):
        raise UserError(
            "a CatBoost model cannot be exported, since only CatBoost can apply its encoding of categories."
        )
    import onnx

    from kanbench.training import onnx_graphs

    chunk = max(1, CELLS_PER_CHUNK // predictor.cells_per_row)
    predictor, trees = copy.deepcopy(predictor), list[Trees]()
    for part in list(predictor.modules()):
        if isinstance(part, ArrayModel) and part.trees is not None:
            trees.append(part.trees)
            part.trees = onnx_graphs.TreeEnsemble(len(trees) - 1)  # type: ignore[assignment]
    schema, rows = predictor.schema, torch.export.Dim("chunk")
    example = torch.zeros(3, len(schema.numbers)).double(), torch.zeros(3, len(schema.vocabulary)).long()
    for name in ("torch.onnx", "onnxscript"):  # they announce each absent library, and each step that they skip
        logging.getLogger(name).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            predictor,
            example,
            input_names=["numbers_chunk", "codes_chunk"],
            output_names=["probabilities_chunk" if schema.classes else "prediction_chunk"],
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
    model = program.model_proto
    onnx_graphs.fill_in_trees(model.graph, trees)
    model.graph.CopyFrom(onnx_graphs.in_chunks(model.graph, chunk))
    onnx.save(model, out, format="protobuf")
