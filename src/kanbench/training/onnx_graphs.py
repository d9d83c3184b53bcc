"""The parts of an exported model that torch's exporter does not write: trees, and a loop over chunks of rows."""

from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor, nn

from kanbench.nn.trees import Trees

AT_MOST, AMONG = 0, 6  # ONNX's BRANCH_LEQ and BRANCH_MEMBER


class TreeEnsemble(nn.Module):
    """Stands in for `Trees` while a model is traced. Its node has only a number, until `fill_in_trees`."""

    def __init__(self, number: int) -> None:
        super().__init__()
        self.number = number

    def sums(self, x: Tensor, terms: int) -> Tensor:
        attributes: dict[str, Any] = {"n_targets": terms, "number": self.number}
        shape = x.shape[0], terms
        return torch.onnx.ops.symbolic(
            "ai.onnx.ml::TreeEnsemble", [x], attributes, dtype=x.dtype, shape=shape, version=5
        )


def _attributes(trees: Trees, terms: int) -> dict[str, Any]:
    """ONNX has one value in a leaf, so trees with several are repeated. It numbers splits and leaves separately."""
    arrays = {name: buffer.numpy() for name, buffer in trees.named_buffers()}
    roots, branches, value = arrays["roots"], arrays["branches"].copy(), arrays["value"]
    nodes, values = np.arange(len(value)), np.arange(value.shape[1])
    is_leaf = branches[:, 0] == nodes
    is_split = ~is_leaf | np.isin(nodes, roots)  # a root must be one, even if both its branches are itself
    split_number, leaf_number = is_split.cumsum() - 1, is_leaf.cumsum() - 1

    # The last code serves all higher ones, so the codes that are listed are those that go the other way.
    is_set, left_codes = (arrays["split_set"] > 0) & ~is_leaf, arrays["left_codes"][arrays["split_set"]]
    is_swapped = is_set & left_codes[:, -1]
    branches[is_swapped] = branches[is_swapped, ::-1]
    listed = [np.r_[np.flatnonzero(codes != codes[-1]), -1, np.nan] for codes in left_codes[is_set]]

    def repeated(array: np.ndarray, step: Any = 0) -> np.ndarray:
        return np.concatenate([array + copy * step for copy in values])

    tree_of_leaf = np.searchsorted(roots, nodes[is_leaf], side="right") - 1
    attributes = {
        "tree_roots": repeated(split_number[roots], is_split.sum()).tolist(),
        "nodes_featureids": repeated(arrays["feature"][is_split].clip(min=0)).tolist(),
        "nodes_splits": numpy_helper.from_array(repeated(arrays["threshold"][is_split]).astype(float)),
        "nodes_modes": numpy_helper.from_array(repeated(np.where(is_set, AMONG, AT_MOST)[is_split]).astype(np.uint8)),
        "nodes_missing_value_tracks_true": repeated((arrays["missing_left"] != is_swapped)[is_split]).tolist(),
        "leaf_targetids": (repeated(tree_of_leaf * len(values), 1) % terms).tolist(),
        "leaf_weights": numpy_helper.from_array(value[is_leaf].T.astype(float).ravel()),
    }
    for side, children in zip(("true", "false"), branches[is_split].T):
        ends = is_leaf[children]
        numbers = np.where(ends, leaf_number[children], split_number[children])
        attributes[f"nodes_{side}leafs"] = repeated(ends).tolist()
        attributes[f"nodes_{side}nodeids"] = repeated(numbers, np.where(ends, is_leaf.sum(), is_split.sum())).tolist()
    if listed:
        attributes["membership_values"] = numpy_helper.from_array(repeated(np.concatenate(listed)))
    return attributes


def fill_in_trees(graph: onnx.GraphProto, trees: list[Trees]) -> None:
    for node in graph.node:
        if node.op_type == "TreeEnsemble":
            given = {attribute.name: attribute.i for attribute in node.attribute}
            attributes = _attributes(trees[given.pop("number")], given["n_targets"]) | given
            del node.attribute[:]
            node.attribute.extend(helper.make_attribute(*item) for item in attributes.items())


def in_chunks(graph: onnx.GraphProto, rows: int) -> onnx.GraphProto:
    """The same function, taking so many rows at a time, so that its memory does not grow with the batch."""
    inputs = [_renamed(value, value.name.removesuffix("_chunk")) for value in graph.input]
    output = _renamed(graph.output[0], graph.output[0].name.removesuffix("_chunk"))
    nodes = [helper.make_node("Constant", [], ["chunk_rows"], value_int=rows)]
    pieces = [f"{value.name}_chunks" for value in inputs]
    for value, name in zip(inputs, pieces):
        nodes.append(helper.make_node("SplitToSequence", [value.name, "chunk_rows"], [name]))
    nodes.append(helper.make_node("SequenceMap", pieces, ["output_chunks"], body=graph))
    nodes.append(helper.make_node("ConcatFromSequence", ["output_chunks"], [output.name], axis=0))
    return helper.make_graph(nodes, "kanbench", inputs, [output])


def _renamed(value: onnx.ValueInfoProto, name: str) -> onnx.ValueInfoProto:
    kind = value.type.tensor_type
    return helper.make_tensor_value_info(name, kind.elem_type, ["rows", kind.shape.dim[1].dim_value])
