"""How derived.supple was made. It has a derived constant, a chain, and the routine `spectrum`."""

import sys

import numpy as np
from onnx import numpy_helper, parser

import supple

model = parser.parse_model("""
<ir_version: 10, opset_import: ["": 21]>
g (float[n, 16, h, w] x, float[1, 4, 1] signal) => (y, bins) {
  a = Conv(x, k)
  y = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(a)
  bins = DFT<onesided=1>(signal)
}""")
weights = np.sin(np.arange(16 * 16 * 9)).astype(np.float32).reshape(16, 16, 3, 3)
model.graph.initializer.append(numpy_helper.from_array(weights, "k"))
supple.compile(model, target="cpu:x86-64").save(sys.argv[1])
