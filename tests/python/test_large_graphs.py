"""Graphs that are long or wide enough for the compiler to treat them otherwise than small ones."""

import numpy as np
import onnxruntime
import pytest

import supple
from apps.benchmark.scaling import KINDS, model_of
from onnx_text import parse
from single_node import assert_agrees, floats

# Where none is listed, a few layers will do.
NODES = {"long skips": 1000, "slices": 400, "branches": 1000, "fan-out and fan-in": 300}


def compiled(graph):
    return supple.VM(supple.compile(parse(graph)), checked=True)


@pytest.mark.parametrize("kind", KINDS)
def test_the_graphs_of_the_scaling_benchmark(kind):
    model = model_of(kind, NODES.get(kind, 40))
    vm = supple.VM(supple.compile(model), checked=True)
    peer = onnxruntime.InferenceSession(model.SerializeToString())
    for size in (1, 7):
        inputs = {
            port.name: floats(*(size if isinstance(dim, str) else dim for dim in port.shape))
            for port in peer.get_inputs()
        }
        (got,), (want,) = vm.run(inputs).values(), peer.run(None, inputs)
        np.testing.assert_allclose(got, want, rtol=1e-3, atol=1e-4, strict=True)


def test_a_sum_of_many_inputs_that_may_each_be_broadcast():
    sets = [[(3, 5)] * 20, [(3, 5), (1, 5), (3, 1), (1, 1)] * 5, [(1, 1)] * 18 + [(3, 1), (1, 5)]]
    assert_agrees("Sum", [[floats(*shape) for shape in shapes] for shapes in sets])


def test_a_concatenation_of_many_narrow_parts():
    parts = [f"p{i}" for i in range(150)]
    nodes = " ".join(f"p{i + 1} = Neg(p{i})" for i in range(149))
    vm = compiled(
        f"g (float[n, 1] p0) => (y) {{ {nodes} y = Concat<axis = 1>({','.join(parts)}) }}"
    )
    x = floats(9, 1)
    np.testing.assert_array_equal(vm.run({"p0": x})["y"], np.tile(np.hstack([x, -x]), 75))


def test_each_of_many_checks_names_its_own_node():
    count = 300
    inputs = ", ".join(f"float[n{i}] x{i}" for i in range(count))
    nodes = " ".join(f"[s{i}] y{i} = Squeeze(x{i}, zero)" for i in range(count))
    outputs = ", ".join(f"y{i}" for i in range(count))
    vm = compiled(f"g ({inputs}) => ({outputs}) <int64[1] zero = {{0}}> {{ {nodes} }}")
    good = {f"x{i}": np.float32([i + 2]) for i in range(count)}
    assert vm.run(good)["y0"] == 2
    for i in (0, 255, 256, 299):
        with pytest.raises(supple.Error, match=rf"node 's{i}' \(Squeeze\): .* of \[3\]"):
            vm.run(good | {f"x{i}": floats(3)})


def test_a_formula_that_nests_too_deeply():
    nodes = " ".join(f"x{i + 1} = Slice(x{i}, zero, last)" for i in range(1100))
    ends = "<int64[1] zero = {0}, int64[1] last = {-1}>"
    with pytest.raises(supple.Error, match=r"\(Slice\): .* limit of 2000 nested steps"):
        compiled(f"g (float[n] x0) => (x1100) {ends} {{ {nodes} }}")
