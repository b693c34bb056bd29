"""Supple does as ONNX Runtime where the specification is silent, or where leniency is harmless."""

import numpy as np
import onnx.parser
import pytest
from onnx import TensorProto, helper
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, RuntimeException

import supple
from onnx_text import parse
from single_node import assert_agrees, fixed, floats, open_peer, open_supple

INTEGERS = ["INT8", "UINT8", "INT16", "UINT16", "INT32", "UINT32", "INT64", "UINT64"]
EDGES = [2.0**bits for bits in (7, 8, 15, 16, 31, 32, 63, 64)]
SIZES = [0.4, 0.5, 1.5, 2.5, 300.2, 7e4, 3e9, 5e9, 1e19, 1e30, np.inf, *EDGES]
HOSTILE = [np.nan, *SIZES, *(-size for size in SIZES), *(size - 0.5 for size in EDGES)]


def run(model, **inputs):
    return supple.VM(supple.compile(model), checked=True).run(inputs)


def as_on_x86(value, name):
    """The conversion instructions give the lowest value for whatever does not fit."""

    def truncated(x, bits):
        return int(x) if abs(x) < 2 ** (bits - 1) else -(2 ** (bits - 1))

    if name == "UINT64" and value >= 2**63:
        return truncated(value - 2**63, 64) + 2**63
    limits = np.iinfo(name.lower())
    whole = truncated(value, 64 if limits.max >= 2**31 else 32)
    return (whole - limits.min) % 2**limits.bits + limits.min


@pytest.mark.parametrize("source", ["float16", "float", "double"])
@pytest.mark.parametrize("form", ["input", "interpreted", "compiled"])
def test_floats_beyond_an_integer_type(source, form):
    dtype = helper.tensor_dtype_to_np_dtype(getattr(TensorProto, source.upper()))
    with np.errstate(over="ignore"):
        x = np.array(HOSTILE * (1 if form == "interpreted" else 9)).astype(dtype)
    outputs = ", ".join(f"{name.lower()}[n] {name}" for name in INTEGERS)
    casts = " ".join(f"{name} = Cast<to = {getattr(TensorProto, name)}>(x)" for name in INTEGERS)
    if form == "input":
        got = run(parse(f"g ({source}[n] x) => ({outputs}) {{ {casts} }}"), x=x)
    else:
        got = run(parse(f"g () => ({outputs}) {{ {casts} }}", x=x))
    for name in INTEGERS:
        assert got[name].tolist() == [as_on_x86(value, name) for value in x.tolist()], name


def test_floats_round_to_the_types_under_a_byte():
    model = parse("g (float[n] x) => (int8[n] y) { a = Cast<to = 22>(x) y = Cast<to = 3>(a) }")
    x = np.float32([0.4, 0.49999997, 0.5, 2.5, -0.6, -2.5, 9, 300.2, np.nan, np.inf, -3e9])
    assert run(model, x=x)["y"].tolist() == [0, 0, 1, 3, -1, -3, -7, -4, 0, 0, 0]


def test_quantization_still_saturates():
    inputs = [np.float32([300, -300, 1e10, -np.inf, 5]), fixed(np.float32(1)), fixed(np.int8(0))]
    assert open_supple("QuantizeLinear", inputs)(inputs)[0].tolist() == [127, -128, 127, -128, 5]


@pytest.mark.parametrize(
    ("op", "opset", "more"),
    [
        ("MaxPool", 12, {"outputs": 2}),
        ("MaxPool", 12, {"ceil_mode": 1}),
        ("MaxPool", 12, {"auto_pad": "VALID", "dilations": [2, 1]}),
        ("AveragePool", 11, {"pads": [1, 0, 1, 1]}),
        ("AveragePool", 11, {"pads": [1, 0, 1, 1], "count_include_pad": 1}),
        ("AveragePool", 19, {"pads": [1, 0, 1, 1], "count_include_pad": 1}),
        ("AveragePool", 11, {"ceil_mode": 1, "count_include_pad": 1}),
        ("AveragePool", 19, {"dilations": [1, 2]}),
        ("LpPool", 18, {"pads": [0, 1, 1, 0]}),
    ],
)
def test_a_pooling_window_that_is_larger_than_its_image(op, opset, more):
    options = {"opset": opset, "kernel_shape": [7, 3], "strides": [3, 2], **more}
    ours, peer = (open_(op, [floats(1, 1, 1, 1)], **options) for open_ in (open_supple, open_peer))
    for x in (floats(2, 3, height, width) for height in range(1, 15) for width in (1, 2, 4, 5)):
        try:
            expected = peer([x])
        except (Fail, InvalidArgument, RuntimeException):
            with pytest.raises(supple.Error, match="does not fit an image"):
                ours([x])
            continue
        for got, want in zip(ours([x]), expected, strict=True):
            np.testing.assert_allclose(got, want, 1e-5, 1e-6, strict=True)


def test_a_scalar_input_may_have_any_shape_of_one_element():
    model = parse("g (float[n] x, int64 i) => (float y, int64 j) { y = Gather(x, i) j = Neg(i) }")
    vm, x = supple.VM(supple.compile(model)), floats(3)
    for shape in (), (1,), (1, 1):
        y, j = vm.run({"x": x, "i": np.full(shape, 2)}).values()
        assert (y.tolist(), j.tolist()) == (x[2], -2)
    for shape in (0,), (2,), (1, 2):
        with pytest.raises(supple.Error, match="input 'i'.* the rank must be 0"):
            vm.run({"x": x, "i": np.full(shape, 2)})


@pytest.mark.parametrize(
    ("op", "inputs"),
    [
        ("Range", [np.int64([1]), np.int64([8]), np.int64([3])]),
        ("Clip", [floats(9), np.float32([-0.5]), np.float32([0.5])]),
        ("CumSum", [floats(2, 3), np.int64([1])]),
        ("Trilu", [floats(3, 3), np.int64([1])]),
        ("Pad", [floats(3), np.int64([1, 2]), np.float32([7])]),
        ("OneHot", [np.int64([0, 2]), np.int64([3]), np.float32([0, 1])]),
        ("QuantizeLinear", [floats(2, 3), np.float32([0.1]), np.uint8([9])]),
        ("DequantizeLinear", [np.uint8([[1, 200]]), np.float32([0.1]), np.uint8([9])]),
        ("Unsqueeze", [floats(3), np.array(0)]),
    ],
)
def test_a_scalar_operand_and_a_list_of_one_stand_for_each_other(op, inputs):
    assert_agrees(op, [inputs])


def test_a_domain_that_is_not_imported():
    x = floats(4)
    model = parse("""g (float[n] x) => (float[n] y) { y = own.F(x) }
        <domain: "own", opset_import: ["": 21]>
        F (a) => (b) { b = com.microsoft.QuickGelu<alpha = 1.0>(a) }""")
    np.testing.assert_allclose(run(model, x=x)["y"], x / (1 + np.exp(-x)), 1e-5)
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["com.microsoft": 1]>
        g (float[n] x) => (float[n] y) { y = Neg(x) }""")
    np.testing.assert_array_equal(run(model, x=x)["y"], -x)


def test_subgraphs_that_list_their_initializers_as_inputs():
    model = onnx.parser.parse_model("""<ir_version: 3, opset_import: ["": 9]>
    g (float[n] x, int64 trips, bool c) => (float[n] a, float[n] b, float total) {
        a = If(c) <then_branch = yes (float k = {2}) => (float[n] p) { p = Mul(x, k) },
                   else_branch = no (float k = {3}, string s = {"unused"}) => (float[n] q) {
                       q = Add(x, k) }>
        b = Loop(trips, c, x) <body = trip (float[1] k = {2}, int64 i, bool go, float[n] v)
            => (bool go, float[n] w) { w = Mul(v, k) }>
        zero = Constant<value = float {0}>()
        total = Scan(zero, x) <num_scan_inputs = 1, body = step (float s, float k = {10}, float e)
            => (float t) { m = Mul(e, k) t = Add(s, m) }>
    }""")
    vm = supple.VM(supple.compile(model))
    for c, expected in (True, [[2, 4], [8, 16], 30]), (False, [[4, 5], [1, 2], 30]):
        got = vm.run({"x": np.float32([1, 2]), "trips": np.array(3), "c": np.array(c)})
        assert [y.tolist() for y in got.values()] == expected


DEAD = """label = Constant<value_string = "a">() text = Cast<to = 8>(x)
    both = StringConcat(label, text)
    odd = nobody.Knows(x, words) then = Neg(odd)"""


@pytest.mark.parametrize(
    "nodes",
    [
        f"{DEAD} y = Neg(x)",
        "y = own.Untidy(x) z = own.Unsupported(x)",
        f"""y = If(yes) <then_branch = a () => (float[n] p) {{ {DEAD} p = Neg(x) }},
            else_branch = b () => (float[n] q) <string[1] own = {{"b"}}> {{ q = Abs(x) }}>""",
        """s, y = If(yes) <then_branch = a () => (string[1] r, float[n] p) {
                r = Identity(words) p = Neg(x) },
            else_branch = b () => (string[n] t, float[n] q) { t = Cast<to = 8>(x) q = Abs(x) }>""",
    ],
    ids=["graph", "functions", "subgraph", "output of a branch"],
)
def test_what_no_output_depends_on_need_not_be_supported(nodes):
    model = parse(
        f"""g (float[n] x, string[1] note = {{"a"}}, float spare = {{1}}) => (float[n] y)
        <string[1] words = {{"a"}}, bool yes = {{1}}> {{ {nodes} }}
        <domain: "own"> Untidy (x) => (y) {{ {DEAD} y = Neg(x) }}
        <domain: "own"> Unsupported (x) => (y) {{ y = Constant<value = string {{"a"}}>() }}"""
    )
    x = floats(3)
    np.testing.assert_array_equal(run(model, x=x, spare=floats())["y"], -x)


def test_what_a_subgraph_reads_is_not_dead():
    model = parse("""g (float[n] x, bool c) => (float[n] y) { odd = nobody.Knows(x)
        y = If(c) <then_branch = a () => (float[n] odd) {},
                   else_branch = b () => (float[n] q) { q = Abs(x) }> }""")
    with pytest.raises(supple.Error, match="the operator nobody.Knows"):
        supple.compile(model)
