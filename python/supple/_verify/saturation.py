"""Makes ONNX Runtime's 8-bit products exact.

On x86 without VNNI it adds pairs of products of uint8 and int8 in 16 bits, which saturate. With
unsigned weights it does not.
"""

import numpy as np
import onnx
from onnx.helper import make_node

from supple._verify.variants import constant, with_operands

_WEIGHTS = {
    "ConvInteger": (1, 3),
    "DynamicQuantizeMatMul": (1, 3),
    "MatMulInteger": (1, 3),
    "MatMulIntegerToFloat": (1, 5),
    "QAttention": (1, 7),
    "QGemm": (3, 5),
    "QLinearConv": (3, 5),
    "QLinearMatMul": (3, 5),
}
"""The operands that are the weights and their zero point."""


def weights_of(node: onnx.NodeProto) -> str | None:
    """None unless it is an 8-bit product."""
    return node.input[_WEIGHTS[node.op_type][0]] if node.op_type in _WEIGHTS else None


def with_unsigned_weights(node: onnx.NodeProto) -> list[onnx.NodeProto]:
    """The same product of int8 weights, with 128 added to them and to their zero point."""
    stem = f"{node.output[0]}#unsigned"
    nodes = [constant(stem, np.int32(128))]
    operands = {}
    for position in _WEIGHTS[node.op_type]:
        name = operands[position] = f"{stem}{position}"
        shifted = stem
        if any(node.input[position : position + 1]):
            shifted = f"{name}.shifted"
            wide = onnx.TensorProto.INT32
            nodes.append(make_node("Cast", [node.input[position]], [f"{name}.wide"], to=wide))
            nodes.append(make_node("Add", [f"{name}.wide", stem], [shifted]))
        nodes.append(make_node("Cast", [shifted], [name], to=onnx.TensorProto.UINT8))
    return [*nodes, with_operands(node, operands)]
