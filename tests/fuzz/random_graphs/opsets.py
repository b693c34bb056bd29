"""Spells a node of the newest opset as an older one does, where that is simple."""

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
