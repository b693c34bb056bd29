"""How levels.supple was made. It has five levels, which share one packed matrix."""

import sys

import numpy as np
from onnx import numpy_helper, parser

import supple

model = parser.parse_model("""
<ir_version: 10, opset_import: ["": 21]>
g (uint8[n, 7] x) => (int32[n, 40] y) { y = MatMulInteger(x, w) }""")
weights = np.int8(np.arange(7 * 40).reshape(7, 40) % 251 - 125)
model.graph.initializer.append(numpy_helper.from_array(weights, "w"))
supple.compile(model, target="cpu:x86-64-any").save(sys.argv[1])
