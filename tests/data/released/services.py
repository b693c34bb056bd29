"""How services.supple was made. It has the section services, and its product meets at counters."""

import onnx.parser

import supple

MODEL = """<ir_version: 10, opset_import: ["": 21]>
g (float[5, k] a, float[k, 16] b) => (float[5, 16] y) { y = MatMul(a, b) }"""

exe = supple.compile(onnx.parser.parse_model(MODEL), target="cpu:x86-64+cuda:sm_80")
exe.save("services.supple")
