"""Spells a node of the newest opset as an older one does, where that is simple."""

from contextlib import suppress
from functools import cache

import onnx.parser

from . import engines
from .evaluate import require
from .graph import Node

CHOICES = (9, 11, 12, 13, 17, 18, 21, 21, 21, 23, 23, 24, 25, 26, 27, 28)

# The inputs after the first were these attributes before this opset.
_ATTRIBUTES = {
    **dict.fromkeys(("ReduceSum", "Squeeze", "Unsqueeze"), (13, ["axes"])),
    "Clip": (11, ["min", "max"]),
    "Pad": (11, ["pads", "value"]),
    "Slice": (10, ["starts", "ends", "axes"]),
    "Split": (13, ["split"]),
}


@cache
def newest() -> int:
    """Of those that the installed ONNX Runtime takes."""
    for opset in reversed(CHOICES[1:]):
        header = f'<ir_version: 10, opset_import: ["": {opset}]>'
        model = onnx.parser.parse_model(header + "g (float x) => (float y) { y = Neg(x) }")
        with suppress(Exception):
            engines.onnx_runtime(model)
            return opset
    return CHOICES[0]


def respell(node: Node) -> None:
    """What has no such spelling is left for ONNX Runtime to refuse."""
    since, names = _ATTRIBUTES.get(node.op, (18 if node.op.startswith("Reduce") else 0, ["axes"]))
    if node.opset < since:
        for name, value in zip(names, node.inputs[1:], strict=False):
            if value:
                require(value.is_constant)
                node.attributes[name] = value.samples[0].tolist()
        require(len(node.inputs) <= len(names) + 1)
        del node.inputs[1:]
    if node.opset < 14 and node.attributes.pop("allowzero", 0):
        require(all(sample is None or sample.all() for sample in node.inputs[1].samples))
    if node.opset < 18:
        node.attributes.pop("num_outputs", None)
