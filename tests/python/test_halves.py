"""Where a float16 or bfloat16 model is rounded, and where it stays in float32."""

import ml_dtypes
import numpy as np
import onnxruntime
import pytest

import supple
from onnx_text import parse
from single_node import floats
from test_schedules import kernels

X = np.float16([[300, 1.001], [-700, 0.0001]])
CONSTANTS = {
    "identity": np.eye(2, dtype=np.float16),
    "tap": np.ones((1, 1, 1, 1), np.float16),
    "order": [0, 1],
    "front": [0],
    "two": [2],
    "pads": [0, 0, 1, 0],
}
# Ways from the square `a`, which float16 cannot hold, to an equal `b`.
WAYS = {
    "direct": "b = Identity(a)",
    "reshape": "f = Flatten<axis = 0>(a)  s = Shape(x)  b = Reshape(f, s)",
    "transpose": "t = Transpose(a)  u = Abs(t)  b = Transpose(u)",
    "where": "c = Equal(x, x)  b = Where(c, a, x)",
    "concat": "c = Concat<axis = 0>(a, x)  b = Slice(c, front, two)",
    "pad": "p = Pad(a, pads)  b = Gather(p, order)",
    "reduce": """u = Unsqueeze(a, two)  c = Concat<axis = 2>(u, u)
                 b = ReduceMean<keepdims = 0>(c, two)""",
    "cumulate": "u = Unsqueeze(a, two)  c = CumSum(u, two)  b = Squeeze(c, two)",
    "activation": "r = Relu(a)  b = Softplus(r)",
    "product": "b = MatMul(a, identity)",
    "convolution": "u = Unsqueeze(a, order)  c = Conv(u, tap)  b = Squeeze(c, order)",
    "float32 island": "w = Cast<to = 1>(a)  m = Abs(w)  b = Cast<to = 10>(m)",
}


def run(made, optimize=True, **inputs):
    vm = supple.VM(supple.compile(made, optimize=optimize), checked=True)
    return list(vm.run(inputs).values())


def peer(made, **inputs):
    settings = onnxruntime.SessionOptions()
    settings.log_severity_level = 3
    return onnxruntime.InferenceSession(made.SerializeToString(), settings).run(None, inputs)


@pytest.mark.parametrize("way", WAYS)
def test_a_chain_stays_in_float32(way):
    nodes = f"a = Mul(x, x)  {WAYS[way]}  y = Sqrt(b)"
    squares = X.astype(np.float64) ** 2
    want = np.sqrt(np.logaddexp(0, squares) if way == "activation" else squares).astype(np.float16)
    fed = parse(f"g (float16[n, 2] x) => (float16[n, 2] y) {{ {nodes} }}", **CONSTANTS)
    results = run(fed, x=X) + run(fed, False, x=X)
    if "Cast" not in nodes:  # A cast of constants rounds.
        results += run(parse(f"g () => (float16[n, 2] y) {{ {nodes} }}", x=X, **CONSTANTS))
    for got in results:
        np.testing.assert_array_equal(got, want, strict=True)


def test_large_constants_fold_in_float32():
    x = np.tile(X, (500, 1))
    made = parse("g () => (float16[n, 2] y) { a = Mul(x, x)  y = Sqrt(a) }", x=x)
    np.testing.assert_array_equal(run(made)[0], abs(x))


@pytest.mark.parametrize("optimize", [True, False])
def test_bfloat16_keeps_the_digits_of_float32(optimize):
    made = parse(
        """g (bfloat16[n] x, bfloat16[n] large) => (bfloat16[n] y) {
          total = Add(x, large)  y = Sub(total, large) }"""
    )
    x = np.array([1, 3, -5], ml_dtypes.bfloat16)
    np.testing.assert_array_equal(run(made, optimize, x=x, large=np.full_like(x, 4096))[0], x)


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize(
    ("outputs", "nodes"),
    [
        ("float[n, 2] y", "h = Cast<to = 10>(x)  y = Cast<to = 1>(h)"),
        ("float[2, n] y", "h = Cast<to = 10>(x)  t = Transpose(h)  y = Cast<to = 1>(t)"),
        ("float[n, 2] y", "h = Cast<to = 10>(x)  r = Sqrt(h)  y = Cast<to = 1>(r)"),
        ("float16[n, 2] a, float16[n, 2] y", "h = Cast<to = 10>(x)  a = Mul(h, h)  y = Div(a, h)"),
        ("bool[n, 2] y", "h = Cast<to = 10>(x)  a = Mul(h, h)  y = IsInf(a)"),
    ],
    ids=["round trip", "moved", "chain", "output that is read", "overflow guard"],
)
def test_casts_round_where_they_do_in_onnx_runtime(outputs, nodes, optimize):
    made = parse(f"g (float[n, 2] x) => ({outputs}) {{ {nodes} }}")
    x = np.float32([[70000, 1.0001], [300, 2.9999]])
    for got, want in zip(run(made, optimize, x=x), peer(made, x=x), strict=True):
        np.testing.assert_allclose(got, want, 2e-7, strict=True)


def test_a_cast_that_is_compared_rounds_for_all_its_readers():
    made = parse(
        """g (float[n] x, float16[n] near) => (bool[n] same, float16[n] rest) {
          h = Cast<to = 10>(x)  same = Equal(h, near)  rest = Sub(h, near) }"""
    )
    x = np.float32([2.9999, 1.0001])
    same, rest = run(made, x=x, near=x.astype(np.float16))
    assert same.all()
    assert not rest.any()


def test_a_division_of_stated_precision_rounds():
    made = parse(
        "g (float[n] x) => (uint8[n] y) { y = QuantizeLinear<precision = 10>(x, one) }",
        {"": 23},
        one=np.float32(1),
    )
    assert run(made, x=np.float32([100.51]))[0] == 100


@pytest.mark.parametrize(
    "nodes",
    [
        "y = MatMul(x, w)",
        "y = Gemm<transB = 1, alpha = 0.5>(x, w)",
        "t = Transpose(x)  y = MatMul(w, t)",
        "a = Mul(x, w)  y = ReduceMax(a, front)",
        "a = MatMul(x, w)  i = ArgMax<axis = 1, keepdims = 0>(a)  y = Gather(w, i)",
    ],
)
def test_weights_stay_narrow(nodes, tmp_path):
    w, x = floats(512, 512).astype(np.float16), floats(1, 512).astype(np.float16)
    made = parse(f"g (float16[n, 512] x) => (float16[?, ?] y) {{ {nodes} }}", w=w, front=[0])
    exe = supple.compile(made)
    exe.save(tmp_path / "model.supple")
    copies = nodes.count(" w)") + nodes.count("(w,")  # One for each layout.
    assert (tmp_path / "model.supple").stat().st_size < (copies + 0.3) * w.nbytes
    np.testing.assert_allclose(supple.VM(exe).run({"x": x})["y"], peer(made, x=x)[0], 2e-3, 1e-3)


def test_a_cache_is_read_where_it_lies():
    made = parse(
        """g (float16[t, 64] past, float16[1, 64] x) => (float16[u, 64] present, float16[1, u] y) {
          key = Tanh(x)  present = Concat<axis = 0>(past, key)
          turned = Transpose(present)  y = MatMul(x, turned) }"""
    )
    inputs = {"past": floats(1000, 64).astype(np.float16), "x": floats(1, 64).astype(np.float16)}
    moved = sum(call.bytes for call in kernels(supple.compile(made), inputs))
    assert moved < 3.1 * inputs["past"].nbytes
    for got, want in zip(run(made, **inputs), peer(made, **inputs), strict=True):
        np.testing.assert_allclose(got, want, 2e-3, 1e-2)
