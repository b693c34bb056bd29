"""The operators that never round. ONNX Runtime evaluates them, so they need no rules."""

import functools

import numpy as np
from onnx import helper

from .. import engines
from ..evaluate import misleads_onnx_runtime
from ..graph import Node, tensors_in
from .ball import Ball, Undecided

_MOVE = {
    *("CenterCropPad", "Compress", "Concat", "ConcatFromSequence", "DepthToSpace", "Dropout"),
    *("Expand", "Flatten", "Gather", "GatherElements", "GatherND", "Identity", "MaxUnpool", "Pad"),
    *("Reshape", "ReverseSequence", "SequenceAt", "SequenceConstruct", "SequenceErase"),
    *("SequenceInsert", "SequenceLength", "Shape", "Size", "Slice", "SpaceToDepth", "Split"),
    *("SplitToSequence", "Squeeze", "Tile", "Transpose", "Trilu", "Unsqueeze", "Where"),
}
_DEFINED_BEYOND_NUMBERS = {
    *("Cast", "Ceil", "Equal", "Floor", "Greater", "GreaterOrEqual", "IsInf", "IsNaN", "Less"),
    *("LessOrEqual", "Round"),
}


def each(function, datum):
    """Maps over a tensor, or over the members of a sequence."""
    return [function(x) for x in datum] if isinstance(datum, list) else function(datum)


def enclosed(sample):
    return each(lambda x: Ball.of(x) if x.dtype.kind == "f" else x, sample)


def only_moves(node: Node) -> bool:
    if node.op in ("Resize", "Upsample"):
        return node.attributes.get("mode", "nearest") == "nearest"
    if node.op in ("ScatterElements", "ScatterND"):
        return node.attributes.get("reduction", "none") == "none"
    return node.op in _MOVE and not node.attributes.get("value")


def moved(node: Node, operands: list) -> list:
    """The node moves the positions of its floats in one table, whose first entry is zero."""
    table = [Ball.of(np.zeros(1))]

    def positions(x):
        if not isinstance(x, Ball):
            return x
        first = sum(part.mid.size for part in table)
        table.append(x)
        return np.arange(first, first + x.mid.size, dtype=np.float32).reshape(x.shape)

    count = 1 if node.op in ("Resize", "Upsample") else len(operands)
    given = [each(positions, x) for x in operands[:count]]
    results = _run(node, given + [each(_certain, x) for x in operands[count:]])
    mid = np.concatenate([x.mid.ravel() for x in table])
    radius = np.concatenate([x.radius.ravel() for x in table])

    def look_up(x):
        if x.dtype.kind != "f":
            return x
        at = x.astype(np.intp)
        return Ball(np.asarray(mid[at]), np.asarray(radius[at]), table[-1].dtype)

    return [each(look_up, result) for result in results]


def computed(node: Node, operands: list) -> list:
    """For a node that all engines agree on, if they agree on its operands."""
    arrays = [each(_certain, x) for x in operands]
    floats = [x for sample in arrays for x in tensors_in(sample) if x.dtype.kind == "f"]
    if node.op not in _DEFINED_BEYOND_NUMBERS and not all(np.isfinite(x).all() for x in floats):
        raise Undecided
    return [enclosed(result) for result in _run(node, arrays)]


def _certain(x):
    if not isinstance(x, Ball):
        return x
    if not x.is_exact:
        raise Undecided
    return x.mid.astype(x.dtype)


def _run(node: Node, arrays: list) -> list:
    feed = {f"x{i}": each(np.asarray, x) for i, x in enumerate(arrays) if x is not None}
    if misleads_onnx_runtime(node, [x for sample in feed.values() for x in tensors_in(sample)]):
        raise Undecided
    types = tuple(
        None if x is None else (isinstance(x, list), next((y.dtype for y in tensors_in(x)), "f"))
        for x in arrays
    )
    try:
        return _engine(node, types)(feed)
    except Exception as error:
        raise Undecided from error


@functools.lru_cache(256)
def _engine(node: Node, types: tuple):
    def declare(name, is_sequence, dtype):
        make = (
            helper.make_tensor_sequence_value_info if is_sequence else helper.make_tensor_value_info
        )
        return make(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), None)

    names = [f"x{i}" if kind else "" for i, kind in enumerate(types)]
    graph = helper.make_graph(
        [helper.make_node(node.op, names, node.output_names, **node.attributes)],
        "exact",
        [declare(name, *kind) for name, kind in zip(names, types, strict=True) if kind],
        [helper.make_empty_tensor_value_info(name) for name in node.output_names],
    )
    opsets = [helper.make_opsetid("", node.opset)]
    return engines.onnx_runtime(helper.make_model(graph, opset_imports=opsets, ir_version=10))
