"""How caches.supple was made. It has the section caches, and the builtin write_cache."""

import onnx.parser

import supple

MODEL = """<ir_version: 10, opset_import: ["": 24]>
g (float[1, p, 2] past, float[1, n, 2] new, int64[1] at) => (float[1, p, 2] present, float total) {
  present = TensorScatter(past, new, at)  total = ReduceSum<keepdims=0>(present) }"""

supple.compile(onnx.parser.parse_model(MODEL), target="cpu:x86-64").save("caches.supple")
