"""Integer contractions and narrow weights, at sizes that reach each variant, on each target."""

import re
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest

import supple
from onnx_text import parse
from single_node import fixed, floats, integers, model_of
from test_schedules import kernels, normal

# The processor's own dot product, if it has one; 16-bit pairs at two widths; the portable form.
TARGETS = ["cpu", "cpu:x86-64", "cpu:x86-64-v3", "cpu,lanes=2"]
AVX_VNNI = ["cpu:x86-64-v3,avxvnni"] * ("avx_vnni" in Path("/proc/cpuinfo").read_text())
ROWS = (0, 1, 2, 3, 5, 6, 7, 151)


def open_checked(made, **options):
    exe = supple.compile(made, **options)
    vm = supple.VM(exe, 2, checked=True)
    return exe, lambda **inputs: next(iter(vm.run(inputs).values()))


def workloads(exe, **inputs):
    return [call.workload for call in kernels(exe, inputs) if call.workload]


def wide(x):
    return np.asarray(x).astype(np.int64)


def convolve(x, w, pads, stride=1, groups=1):
    x = np.pad(x, [(0, 0), (0, 0), pads[::2], pads[1::2]])
    windows = np.lib.stride_tricks.sliding_window_view(x, w.shape[2:], (2, 3))
    parts = np.split(windows[:, :, ::stride, ::stride], groups, 1), np.split(w, groups)
    return np.hstack([np.einsum("nchwij,ocij->nohw", *pair) for pair in zip(*parts, strict=True)])


@pytest.mark.parametrize("target", TARGETS + AVX_VNNI)
@pytest.mark.parametrize(
    ("left", "right", "depth"), [("uint8", "int8", 1100), ("int8", "uint8", 37)]
)
def test_integer_products_are_exact(target, left, right, depth):
    w, zeros = integers(right, depth, 150), integers(right, 150)
    zero = integers(left, 1)[0]
    made = model_of("MatMulInteger", [integers(left, 1, depth), fixed(w), zero, fixed(zeros)])
    exe, run = open_checked(made, target=target)
    for rows in ROWS:
        a = integers(left, rows, depth)
        want = (wide(a) - zero) @ (wide(w) - zeros)
        np.testing.assert_array_equal(run(x0=a, x2=zero), want.astype(np.int32), strict=True)
    assert workloads(exe, x0=a, x2=zero) == [f"dense i32 {depth}x150"]


@pytest.mark.parametrize("target", TARGETS + AVX_VNNI)
def test_the_largest_products_do_not_saturate(target):
    w = np.tile(np.int8([-128, 127]), (64, 20))
    a = np.full((9, 64), 255, np.uint8)
    _, run = open_checked(model_of("MatMulInteger", [a, fixed(w)]), target=target)
    np.testing.assert_array_equal(run(x0=a), wide(a) @ wide(w))


def test_both_operands_may_be_inputs_with_a_zero_point_for_each_row():
    operands = [integers("uint8", 3, 5, 9), integers("int8", 1, 9, 4), integers("uint8", 3, 5, 1)]
    _, run = open_checked(model_of("MatMulInteger", operands))
    for rows, depth, columns in [(5, 9, 4), (2, 0, 3), (13, 66, 70)]:
        a, b = integers("uint8", 3, rows, depth), integers("int8", 1, depth, columns)
        zero = integers("uint8", 3, rows, 1)
        np.testing.assert_array_equal(run(x0=a, x1=b, x2=zero), (wide(a) - zero) @ wide(b))


@pytest.mark.parametrize("target", TARGETS[:3])
@pytest.mark.parametrize(
    ("dtype", "shape", "groups", "weight_zero"),
    [
        ("uint8", (40, 3, 7, 7), 1, 0),
        ("int8", (20, 70, 3, 3), 1, 5),
        ("int8", (36, 5, 2, 3), 2, 0),
        ("uint8", (36, 5, 2, 3), 2, 9),
        ("uint8", (48, 1, 3, 3), 48, -3),
    ],
)
def test_integer_convolutions_pad_with_the_zero_point(target, dtype, shape, groups, weight_zero):
    w, zero, pads = integers("int8", *shape), np.array(77, dtype), [3, 1, 2, 3]
    images = [integers(dtype, n, shape[1] * groups, h, 9) for n, h in [(1, 2), (2, 13)]]
    operands = [images[0], fixed(w), zero, fixed(np.int8(weight_zero))]
    made = model_of("ConvInteger", operands, pads=pads, strides=[2, 2], group=groups)
    _, run = open_checked(made, target=target)
    for x in images:
        want = convolve(wide(x) - zero, wide(w) - weight_zero, pads, 2, groups)
        np.testing.assert_array_equal(run(x0=x, x2=zero), want)


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_a_qdq_graph_runs_on_integers(dtype, tmp_path):
    """The scales are powers of two, so that the float graph is exact too."""
    made = parse(
        """g (float[n, 24, h, w] x) => (float[n, 24, ?, ?] y) {
          xq = QuantizeLinear(x, s, z)            xd = DequantizeLinear(xq, s, z)
          k1 = DequantizeLinear<axis=0>(w1, s1)   k2 = DequantizeLinear(w2, s2)
          c = Conv<pads=[1, 1, 1, 1]>(xd, k1, b)
          cq = QuantizeLinear(c, s, z)            cd = DequantizeLinear(cq, s, z)
          d = Conv(cd, k2)                        sum = Add(d, xd)
          sq = QuantizeLinear(sum, s, z)          sd = DequantizeLinear(sq, s, z)
          y = MaxPool<kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1]>(sd)
        }""",
        s=np.float32(2**-5),
        z=np.array(100 if dtype == "uint8" else -28, dtype),
        w1=integers("int8", 40, 24, 3, 3),
        s1=np.tile(np.float32([2**-10, 2**-11]), 20),
        b=np.round(normal(40) * 8) / 8,
        w2=integers("int8", 24, 40, 1, 1),
        s2=np.float32(2**-9),
    )
    exe, run = open_checked(made, dump=tmp_path)
    _, plain = open_checked(made, optimize=False)
    for x in (normal(1, 24, 1, 1), normal(2, 24, 9, 14)):
        np.testing.assert_array_equal(run(x=x), plain(x=x))
    fused = next(tmp_path.glob("*fuse.sir")).read_text()
    assert re.findall(r"(\w+)\[[^=\n]*\] = (?:conv|matmul)", fused) == ["i32", "i32"]
    calls = [set(call.nodes) for call in kernels(exe, {"x": x})]
    for conv, then in [("c", "cq"), ("d", "sq")]:
        assert any({f"node '{conv}' (Conv)", f"node '{then}' (QuantizeLinear)"} <= c for c in calls)


@pytest.mark.parametrize(
    "between",
    ["l = Sub(af, half)", "l = Mul(af, ramp)", "m = Mul(af, half)  l = Sub(m, one)"],
    ids=["fractional zero point", "scale along the depth", "offset after the scale"],
)
def test_what_only_resembles_a_quantized_operand_stays_in_floats(between):
    w, ramp = integers("int8", 40, 33), np.arange(40, dtype=np.float32)
    made = parse(
        f"""g (uint8[m, 40] a) => (float[m, 33] y) {{
          af = Cast<to=1>(a)  {between}  wf = Cast<to=1>(w)  y = MatMul(l, wf) }}""",
        w=w,
        ramp=ramp,
        half=np.float32(0.5),
        one=np.float32(1),
    )
    a = integers("uint8", 7, 40)
    exe, run = open_checked(made)
    np.testing.assert_allclose(run(a=a), open_checked(made, optimize=False)[1](a=a), 1e-5, 1)
    assert workloads(exe, a=a) == ["dense f32 40x33 bits=8"]


def test_executables_without_integer_products_do_not_need_their_instructions():
    for name, operands in [
        ("MatMul", [floats(1, 40), fixed(floats(40, 40))]),
        ("MatMulInteger", [integers("uint8", 1, 40), fixed(integers("int8", 40, 40))]),
    ]:
        exe = supple.compile(model_of(name, operands), target="cpu:x86-64-v4,avx512vnni")
        assert ("+avx512vnni" in exe.disassemble()) == (name == "MatMulInteger")


@pytest.mark.parametrize(
    ("target", "instruction"),
    [
        ("cpu:x86-64-v4,avx512vnni", r"vpdpbusd\s.*zmm"),
        ("cpu:x86-64-v3,avxvnni", r"\{vex\}\s+vpdpbusd"),
        ("cpu:x86-64-v3", r"vpmaddwd"),
        ("cpu:aarch64,dotprod", r"sdot"),
    ],
)
def test_each_target_uses_its_dot_product(target, instruction, tmp_path):
    made = model_of("MatMulInteger", [integers("uint8", 1, 40), fixed(integers("int8", 40, 40))])
    supple.compile(made, target=target, dump=tmp_path)
    assembly = next(tmp_path.glob("*assembly.s")).read_text()
    assert re.search(instruction, assembly)
    assert "vpmaddubsw" not in assembly


def assert_multiplies(run, w, dtype=np.float32, tolerance=1e-5):
    for rows in ROWS:
        x = normal(rows, len(w)).astype(dtype)
        want = x.astype(np.float64) @ w
        assert np.linalg.norm(run(x=x) - want) <= tolerance * np.linalg.norm(want)


@pytest.mark.parametrize("target", TARGETS[:3])
@pytest.mark.parametrize(
    ("dtype", "block", "has_zeros"),
    [("int8", 0, False), ("uint8", 0, True), ("uint4", 32, True), ("int4", 50, False)],
)
def test_quantized_weights_stay_narrow(target, dtype, block, has_zeros, tmp_path):
    depth, columns, limits = 530, 150, ml_dtypes.iinfo(dtype)
    shape = (-(-depth // block), columns) if block else (columns,)

    def draw(*shape):
        return np.random.default_rng(1).integers(limits.min, limits.max + 1, shape).astype(dtype)

    w, zero, scale = draw(depth, columns), draw(*shape)[::-1], normal(*shape)
    made = parse(
        f"""g (float[m, {depth}] x) => (float[m, {columns}] y) {{
          k = DequantizeLinear<axis={0 if block else 1}, block_size={block}>(w, scale
              {", zero" * has_zeros})
          y = MatMul(x, k) }}""",
        w=w,
        zero=zero,
        scale=scale,
    )
    if block:
        zero, scale = (np.repeat(each, block, 0)[:depth] for each in (zero, scale))
    exe, run = open_checked(made, target=target)
    assert_multiplies(run, (wide(w) - wide(zero) * has_zeros) * scale.astype(np.float64))
    (call,) = kernels(exe, {"x": normal(1, depth)})
    assert call.bytes < w.size * (limits.bits / 8 + 0.35)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_weights_that_a_model_widens_stay_narrow(dtype):
    w = normal(96, 300).astype(dtype)
    made = parse(
        """g (float[m, 300] x) => (float[m, 96] y) {
          k = Cast<to=1>(w)  y = Gemm<transB=1>(x, k) }""",
        w=w,
    )
    exe, run = open_checked(made)
    assert_multiplies(run, w.T.astype(np.float64))
    assert sum(call.bytes for call in kernels(exe, {"x": normal(1, 300)})) < 1.1 * w.nbytes


def test_a_float16_convolution_takes_winograd_too():
    k, x = normal(20, 16, 3, 3).astype(np.float16), normal(2, 16, 21, 30).astype(np.float16)
    made = parse("g (float16[n, 16, h, w] x) => (float16[n, 20, ?, ?] y) { y = Conv(x, k) }", k=k)
    want = convolve(x.astype(np.float64), k.astype(np.float64), [0] * 4)
    np.testing.assert_allclose(open_checked(made)[1](x=x), want, rtol=1e-3, atol=1e-3)


def dense(w):
    text = f"g (float[m, {len(w)}] x) => (float[m, ?] y) {{ y = MatMul(x, w) }}"
    return parse(text, w=w)


@pytest.mark.parametrize(
    ("weights", "tolerance", "size"), [("float16", 4e-4, 2), ("int8", 1e-2, 1), ("int4", 0.1, 0.6)]
)
def test_the_weights_option(weights, tolerance, size):
    w = normal(333, 256)
    w[5], w[:, 7] = 0, 0
    exe, run = open_checked(dense(w), weights=weights)
    assert_multiplies(run, w.astype(np.float64), tolerance=tolerance)
    assert sum(call.bytes for call in kernels(exe, {"x": normal(1, 333)})) < 1.15 * size * w.size


@pytest.mark.parametrize(("weights", "tolerance"), [("int8", 0.02), ("int4", 0.15)])
def test_a_huge_input_that_serves_as_a_bias_does_not_swamp_the_others(weights, tolerance):
    w, x = normal(128, 200), normal(4, 128)
    w[3], x[:, 3] = 2 + w[3] / 1000, 500
    want = x.astype(np.float64) @ w
    error = open_checked(dense(w), weights=weights)[1](x=x) - want
    assert error.std() < tolerance * want.std(axis=1).mean()


@pytest.mark.parametrize("weights", ["float16", "int8"])
@pytest.mark.parametrize("spoil", [lambda w: w * 1e6, lambda w: w * 1e-9, lambda w: w / (w < 3)])
@pytest.mark.filterwarnings("ignore:divide by zero")
def test_weights_that_float16_cannot_hold_stay_as_they_are(weights, spoil):
    made, x = dense(spoil(normal(100, 90)).astype(np.float32)), normal(3, 100)
    np.testing.assert_array_equal(
        open_checked(made, weights=weights)[1](x=x), open_checked(made)[1](x=x)
    )


def test_embedding_tables_become_float16():
    table = normal(500, 64)
    made = parse("g (int64[n] i) => (float[n, 64] y) { y = Gather(table, i) }", table=table)
    i = np.array([499, 0, -2])
    want = table.astype(np.float16).astype(np.float32)[i]
    np.testing.assert_array_equal(open_checked(made, weights="int4")[1](i=i), want, strict=True)


def test_the_weights_option_names_its_choices():
    made = onnx.ModelProto.SerializeToString(dense(normal(4, 4)))
    with pytest.raises(supple.Error, match="weights.*'int3'.*float16, int8 or int4"):
        supple.compile(made, weights="int3")
    with pytest.raises(supple.Error, match="weights.*GPU"):
        supple.compile(made, weights="int8", target="cuda")
