"""Tables between quantized layers, products of seven-bit weights, and the precision bfloat16."""

import ml_dtypes
import numpy as np
import pytest

import supple
from onnx_text import parse
from test_schedules import TARGETS, normal


def run(made, inputs, **options):
    return supple.VM(supple.compile(made, **options), 2, checked=True).run(inputs)["y"]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("width", [5, 256, "w"])
def test_a_table_gives_what_its_formula_does(target, dtype, width, tmp_path):
    made = parse(
        f"""g ({dtype.__name__}[n, {width}] x) => (y) {{
          a = DequantizeLinear(x, step, zero)
          b = Sigmoid(a)
          c = QuantizeLinear(b, fine, zero)
          d = DequantizeLinear(c, fine, zero)
          e = Mul(a, d)
          f = QuantizeLinear(e, step, zero)
          g = DequantizeLinear(f, step, zero)
          h = Concat<axis=0>(g, a)
          y = QuantizeLinear(h, coarse, zero) }}""",
        step=np.float32(0.047),
        fine=np.float32(0.009),
        coarse=np.float32(0.061),
        zero=dtype(11),
    )
    x = np.arange(256 * 5 * 77).astype(dtype).reshape(-1, 77 if width == "w" else width)
    got = run(made, {"x": x}, target=target, dump=tmp_path)
    np.testing.assert_array_equal(got, run(made, {"x": x}, optimize=False))
    (fused,) = (path.read_text() for path in tmp_path.glob("*fuse.sir"))
    assert "lookup(" in fused
    assert "sigmoid(" not in fused


@pytest.mark.parametrize(
    ("dtype", "values", "kernel"),
    [
        (np.int8, [-64, 64], "dot_quads"),
        (np.int8, [-65, 64], "dot_pairs"),
        (np.int8, [-64, 65], "dot_pairs"),
        (np.uint8, [0, 127], "dot_quads"),
        (np.uint8, [100, 228], "dot_quads"),
        (np.uint8, [100, 229], "dot_pairs"),
    ],
)
def test_bytes_are_multiplied_in_pairs_only_where_none_saturates(dtype, values, kernel, tmp_path):
    numbers = np.random.default_rng(0)
    w, x = numbers.choice(values, (70, 50)).astype(dtype), numbers.choice([255, 255, 0], (13, 70))
    made = parse("g (uint8[n, 70] x) => (y) { y = MatMulInteger(x, w) }", w=w)
    got = run(made, {"x": x.astype(np.uint8)}, target="cpu:x86-64-v3", dump=tmp_path)
    np.testing.assert_array_equal(got, x @ w)
    assert f"kernel={kernel}" in next(tmp_path.glob("*fuse.sir")).read_text()


@pytest.mark.parametrize("depth", [32, 45])
@pytest.mark.parametrize("taps", [1, 3])
def test_bfloat16_rounds_the_operands_and_nothing_else(depth, taps):
    made = parse(
        f"g (float[n, {depth}, t] x) => (y) {{ y = Conv<pads=[{taps // 2}, {taps // 2}]>(x, w) }}",
        w=(w := normal(50, depth, taps)),
    )
    x = normal(2, depth, 21)
    exe = supple.compile(made, precision="bfloat16")
    got = supple.VM(exe, 2, checked=True).run({"x": x})["y"]
    if "avx512bf16" in exe.disassemble():
        x, w = (each.astype(ml_dtypes.bfloat16).astype(np.float32) for each in (x, w))
    padded = np.pad(x, [(0, 0), (0, 0), (taps // 2,) * 2])
    windows = np.lib.stride_tricks.sliding_window_view(padded, taps, 2)
    np.testing.assert_allclose(got, np.einsum("nctk,ock->not", windows, w), atol=1e-4)


def test_bfloat16_needs_its_instructions_only_where_it_uses_them():
    made = parse("g (float[n, 32] x) => (y) { y = MatMul(x, w) }", w=normal(32, 32))

    def needs_them(target, precision):
        return (
            "avx512bf16" in supple.compile(made, target=target, precision=precision).disassemble()
        )

    assert needs_them("cpu:x86-64-v4,avx512bf16", "bfloat16")
    assert not needs_them("cpu:x86-64-v4,avx512bf16", "float32")
    assert not needs_them("cpu:x86-64-v3", "bfloat16")
    with pytest.raises(supple.Error, match="needs a CPU target"):
        supple.compile(made, target="cuda", precision="bfloat16")
