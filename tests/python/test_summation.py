"""The order in which products add their terms: the same everywhere, and accurate at any depth."""

import numpy as np
import pytest

import supple
from onnx_text import parse
from test_schedules import TARGETS, normal

ROWS = (1, 2, 3, 4, 5, 7, 13, 50)


def assert_rows_keep_their_bits(exe, x, others):
    """`x` has its rows on the axis before the last."""
    want = supple.VM(exe, 1).run({"x": x} | others)
    for threads in (1, 2, 5):
        vm = supple.VM(exe, threads, checked=True)
        for rows in ROWS:
            got = vm.run({"x": x[..., -rows:, :]} | others)
            for name, value in got.items():
                np.testing.assert_array_equal(value, want[name][..., -rows:, :])
    return want


@pytest.mark.parametrize(
    "options",
    [{"target": target} for target in TARGETS]
    + [{"weights": form} for form in ("float16", "int8", "int4")]
    + [{"residue_variants": 1}],
    ids=str,
)
def test_a_row_times_weights_does_not_depend_on_the_batch_or_the_threads(options):
    made = parse(
        "g (float[m, 1500] x) => (float[m, 150] y) { y = MatMul(x, w) }", w=normal(1500, 150)
    )
    assert_rows_keep_their_bits(supple.compile(made, **options), normal(50, 1500), {})


@pytest.mark.parametrize(
    ("target", "kind"), [(target, "float") for target in TARGETS] + [("cpu", "double")]
)
def test_nor_does_a_row_times_an_input(target, kind):
    made = parse(f"""
      g ({kind}[m, k] x, {kind}[k, n] w, {kind}[n, k] t) => ({kind}[m, n] y, {kind}[m, n] z) {{
        y = MatMul(x, w)  z = Gemm<transB=1>(x, t) }}""")
    exe = supple.compile(made, target=target)
    dtype = np.float32 if kind == "float" else np.float64
    for depth, columns in [
        (1, 9),
        (37, 1),
        (64, 4),
        (64, 5),
        (700, 70),
        (300_000, 3),
        (140_001, 7),
    ]:
        x, w = normal(50, depth).astype(dtype), normal(depth, columns).astype(dtype)
        got = assert_rows_keep_their_bits(exe, x, {"w": w, "t": np.ascontiguousarray(w.T)})
        for value in got.values():
            np.testing.assert_allclose(value, x.astype(np.float64) @ w, atol=1e-5 * depth**0.5)


def test_nor_does_a_query():
    made = parse("""
      g (float[2, l, 48] x, float[2, t, 48] k) => (float[2, l, 48] y) {
        kt = Transpose<perm=[0, 2, 1]>(k)  s = MatMul(x, kt)  p = Softmax(s)  y = MatMul(p, k) }""")
    exe = supple.compile(made)
    for keys in (3, 33, 600):
        assert_rows_keep_their_bits(exe, normal(2, 50, 48) / 8, {"k": normal(2, keys, 48)})


def test_a_convolution_does_not_depend_on_the_threads():
    made = parse(
        "g (float[1, 300, h, w] x) => (float[1, 40, ?, ?] y) { y = Conv(x, k) }",
        k=normal(40, 300, 3, 3),
    )
    exe = supple.compile(made)
    for size in [(3, 9), (5, 5), (18, 22), (30, 30)]:
        one, *more = (supple.VM(exe, n).run({"x": normal(1, 300, *size)}) for n in (1, 2, 3, 7))
        for got in more:
            np.testing.assert_array_equal(got["y"], one["y"])


@pytest.mark.parametrize(
    ("node", "x", "w", "is_constant"),
    [
        ("MatMul", [5_000_000], [5_000_000], False),
        ("MatMul", [2, 2_000_000], [2_000_000, 2], False),
        ("Gemm<transB=1>", [1, 1_000_000], [5, 1_000_000], False),
        ("MatMul", [25, 300_000], [300_000, 3], True),
        ("MatMul", [3, 70_000], [70_000, 270], True),
        ("Conv", [1, 2, 300_001], [3, 2, 300_000], True),
        ("Conv", [1, 1, 1_000_001], [1, 1, 1_000_000], True),
    ],
)
def test_a_deep_product_keeps_its_digits(node, x, w, is_constant):
    """Equal terms are all rounded the same way, so their errors add up."""
    depth = np.prod(w[1:]) if node == "Conv" else x[-1]
    weights = {"w": np.full(w, 0.3, np.float32)}
    made = parse(
        f"g (float{x} x {'' if is_constant else f', float{w} w'}) => (float[] y) {{"
        f"  y = {node}(x, w) }}",
        **(weights if is_constant else {}),
    )
    inputs = {"x": np.full(x, 0.7, np.float32)} | ({} if is_constant else weights)
    got = supple.VM(supple.compile(made), 2).run(inputs)["y"]
    np.testing.assert_allclose(got, 0.21 * depth, rtol=2e-5)


def test_attention_over_millions_of_keys_averages_their_values():
    made = parse("""
      g (float[1, 1, 1] q, float[1, 1, t] k, float[1, t, 2] v) => (float[1, 1, 2] y) {
        s = MatMul(q, k)  p = Softmax(s)  y = MatMul(p, v) }""")
    k = np.full((1, 1, 3_000_000), -0.357, np.float32)
    k[..., 0] = 0
    v = np.full((1, k.size, 2), 0.7, np.float32)
    got = supple.VM(supple.compile(made)).run({"q": np.ones((1, 1, 1), np.float32), "k": k, "v": v})
    np.testing.assert_allclose(got["y"], 0.7, rtol=2e-5)


def test_a_long_cumulative_sum_keeps_its_digits():
    made = parse("g (float[n] x) => (float[n] y) { y = CumSum(x, axis) }", axis=np.int64(0))
    x = np.full(3_000_000, 0.7, np.float32)
    got = supple.VM(supple.compile(made)).run({"x": x})["y"]
    np.testing.assert_allclose(got, np.cumsum(x, dtype=np.float64), rtol=1e-6)
