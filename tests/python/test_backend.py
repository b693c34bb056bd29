"""The `onnx.backend` interface."""

import numpy as np
import onnx.parser
import pytest
from onnx.helper import make_node

import supple
from supple import backend

MODEL = onnx.parser.parse_model("""
<ir_version: 10, opset_import: ["": 21]>
g (float[n] x, float[1] bias = {10}, float[n] y) => (float[n] sum, float[n] "0") {
    partial = Add(x, y)
    sum = Add(partial, bias)
    "0" = Neg(x)
}""")
X, Y, BIAS = np.float32([1, 2]), np.float32([3, 5]), np.float32([100])


@pytest.fixture(scope="module")
def prepared():
    return backend.prepare(MODEL, threads=1, rtol=1e-3)


@pytest.mark.parametrize(
    ("inputs", "expected"),
    [([X, Y], [14, 17]), ((X, BIAS, Y), [104, 107]), ({"y": Y, "x": X}, [14, 17])],
)
def test_inputs_go_by_position_or_by_name(prepared, inputs, expected):
    assert prepared.run(inputs)[0].tolist() == expected


def test_outputs_go_by_position_or_by_name(prepared):
    outputs = prepared.run([X, Y])
    assert outputs["0"] is outputs[1]
    assert outputs.sum is outputs[0]


@pytest.mark.parametrize(
    ("inputs", "message"), [(X, "input 'y' is missing"), ([X] * 4, "4 inputs are given")]
)
def test_a_wrong_number_of_inputs_is_refused(prepared, inputs, message):
    with pytest.raises(supple.Error, match=message):
        prepared.run(inputs)


def test_run_model_passes_options_to_the_compiler():
    assert backend.run_model(MODEL, [X, Y], dims={"n": 2})[0].tolist() == [14, 17]
    with pytest.raises(supple.Error, match="must have size 3"):
        backend.run_model(MODEL, [X, Y], dims={"n": 3})


def test_run_node_passes_over_omitted_inputs():
    (clipped,) = backend.run_node(make_node("Clip", ["x", "", "top"], ["y"]), [Y, np.float32(4)])
    assert clipped.tolist() == [3, 4]


def test_run_node_follows_the_opset_version():
    node = make_node("Softmax", ["x"], ["y"])
    ones = np.ones((1, 2, 2), np.float32)
    assert backend.run_node(node, [ones])[0].max() == pytest.approx(0.5)
    assert backend.run_node(node, [ones], opset_version=11)[0].max() == pytest.approx(0.25)


def test_only_the_processor_is_a_device():
    assert backend.supports_device("CPU")
    assert not backend.is_compatible(MODEL, "CUDA:0")
    with pytest.raises(supple.Error, match="expected 'CPU', got 'CUDA'"):
        backend.prepare(MODEL, "CUDA")
