"""Results that a rewrite could change without changing any shape."""

import numpy as np
import onnxruntime
import pytest

import supple
from onnx_text import parse
from test_schedules import normal


def assert_equal(text, input_sets):
    made = parse(text)
    reference = onnxruntime.InferenceSession(made.SerializeToString())
    vm = supple.VM(supple.compile(made), checked=True)
    for inputs in input_sets:
        for got, want in zip(vm.run(inputs).values(), reference.run(None, inputs), strict=True):
            np.testing.assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize(
    ("kind", "number", "operator", "operand"),
    [
        ("int64", 7, "Mul", 6364136223846793005),
        ("int64", 7, "Add", 2**63 - 2),
        ("int32", 6, "Mul", 1103515245),
    ],
)
def test_arithmetic_on_a_size_wraps_around(kind, number, operator, operand):
    text = f"""g (float[n] x) => ({kind}[1] rest, bool[1] is_less)
        <{kind}[1] k = {{{operand}}}, {kind}[1] seven = {{7}}> {{
      shape = Shape(x)
      size = Cast<to={number}>(shape)
      hashed = {operator}(size, k)
      rest = Mod(hashed, seven)
      is_less = Less(hashed, seven)
    }}"""
    assert_equal(text, [{"x": normal(n)} for n in (0, 1, 2, 5)])


@pytest.mark.parametrize(
    ("kind", "number", "factor"), [("int32", 6, 1103515245), ("int64", 7, 2**62)]
)
def test_a_fused_index_wraps_around(kind, number, factor):
    text = f"""g (float[n] x) => (float[n] y) <int64 zero = {{0}}, int64 one = {{1}},
        {kind} k = {{{factor}}}, {kind} seven = {{7}}, float[7] table = {{0, 1, 2, 3, 4, 5, 6}}> {{
      size = Size(x)
      positions = Range(zero, size, one)
      narrow = Cast<to={number}>(positions)
      hashed = Mul(narrow, k)
      rest = Mod(hashed, seven)
      y = Gather(table, rest)
    }}"""
    assert_equal(text, [{"x": normal(n)} for n in (1, 5, 40)])


def test_a_size_is_compared_with_the_ends_of_int64():
    text = f"""g (float[n] x) => (bool[1] y)
        <int64[1] two = {{2}}, int64[1] high = {{{2**63 - 1}}}, int64[1] low = {{{1 - 2**63}}}> {{
      size = Shape(x)
      is_long = Greater(size, two)
      end = Where(is_long, high, low)
      y = Less(end, size)
    }}"""
    assert_equal(text, [{"x": normal(n)} for n in (0, 2, 3)])


@pytest.mark.parametrize(
    ("node", "reference"),
    [
        ("Min(a, b)", np.minimum),
        ("Max(a, b)", np.maximum),
        ("Clip(a, one)", lambda a, b: np.maximum(a, 1)),
        ("Sign(a)", lambda a, b: np.sign(a)),
        ("ReduceMin<keepdims = 0>(pairs, last)", np.minimum),
        ("ReduceMax<keepdims = 0>(pairs, last)", np.maximum),
    ],
)
def test_int64_is_ordered_by_all_its_bits(node, reference):
    """The low half must not be taken for a signed number."""
    text = f"""g (int64[n] a, int64[n] b, int64[n, m] pairs) => (int64[n] y)
        <int64 one = {{1}}, int64[1] last = {{-1}}> {{ y = {node} }}"""
    numbers = [0, 1, -1, 2**31, 2**32 - 1, 2**32, -(2**31) - 1, -(2**32), 2**63 - 1, -(2**63)]
    a, b = (grid.ravel() for grid in np.meshgrid(numbers, numbers))
    pairs = np.tile(np.stack([a, b], axis=1), 19)
    vm = supple.VM(supple.compile(parse(text)), checked=True)
    got = vm.run({"a": a, "b": b, "pairs": pairs})["y"]
    np.testing.assert_array_equal(got, reference(a, b), strict=True)


def test_an_old_clip_has_finite_defaults():
    made = parse("g (float[n] x) => (float[n] y) { y = Clip<min=0.0>(x) }")
    made.opset_import[0].version = 10
    y = supple.VM(supple.compile(made)).run({"x": np.array([np.inf, -1], np.float32)})["y"]
    assert y.tolist() == [np.finfo(np.float32).max, 0]


def test_a_region_of_a_negative_image_is_refused():
    text = """g (float[n, 1, 4, 4] x, float[1, 4] r, int64[1] i) => (float[] y) {
      y = RoiAlign(x, r, i)
    }"""
    inputs = {"x": normal(2, 1, 4, 4), "r": np.array([[0, 0, 2, 2]], np.float32)}
    with pytest.raises(supple.Error, match=r"\(RoiAlign\).*out of range"):
        supple.VM(supple.compile(parse(text))).run({**inputs, "i": np.array([-1])})


def test_a_closure_captures_a_random_key_and_does_not_draw_it_again():
    text = """def @main(%x: u64[]) -> (key: u64[], first: u64[], second: u64[]) {
      %key = random_key(i64[] {1}, seeded=1)
      %f = fn(%y: u64[]) -> u64[] { add(%y, %key) }
      (%key, %f(%x), %f(%x))
    }"""
    outputs = supple.VM(supple.compile(text)).run({"x": np.uint64(0)})
    assert outputs["first"] == outputs["second"] == outputs["key"]


@pytest.mark.parametrize("kind", ["float16", "float", "double"])
@pytest.mark.parametrize("bounds", ["", ", one", ", , one"])
def test_a_bound_that_clip_lacks_is_the_end_of_the_finite_range(kind, bounds):
    text = f"g ({kind}[n] x, {kind} one) => ({kind}[n] y) {{ y = Clip(x{bounds}) }}"
    dtype = np.dtype({"float": "float32"}.get(kind, kind))
    ends = np.finfo(dtype)
    low, high = {"": (ends.min, ends.max), ", one": (1, ends.max), ", , one": (ends.min, 1)}[bounds]
    x = np.array([np.inf, -np.inf, np.nan, ends.max, ends.min, 0, 2], dtype)
    got = supple.VM(supple.compile(parse(text))).run({"x": x, "one": np.ones((), dtype)})["y"]
    np.testing.assert_array_equal(got, np.clip(x, low, high), strict=True)
