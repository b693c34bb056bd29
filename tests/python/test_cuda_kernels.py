"""The GPU's kernels on the stand-in driver, at ragged sizes that reach each of their variants."""

import platform
import re
import shutil
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import stand_in
import supple
from apps.benchmark.assemble import assemble
from gpu_kernels import PRECISIONS, Compiled, model, normal, whole
from onnx_text import parse

TENSOR_CORES = {"float32": set(), "tf32": {"tf32"}, "float16": {"f16"}}
LARGEST = {"float32": "tall", "tf32": "large", "float16": "large"}
TOLERANCE = {"float32": 1e-5, "tf32": 3e-3, "float16": 3e-3}


def dense(depth, columns):
    return model(
        f"""g (float[n, m, {depth}] x) => (float[n, m, {columns}] y) {{
          a = Bounded(x)  p = MatMul(a, w)  q = Add(p, b)  y = Relu(q) }}""",
        w=whole(depth, columns),
        b=whole(columns),
    )


def convolution(weights, attributes):
    return model(
        f"""g (float[n, c, h, w] x) => (float[n, ?, ?, ?] y) {{
          a = Bounded(x)  p = Conv<{attributes}>(a, k, b)  y = Relu(p) }}""",
        k=whole(*weights),
        b=whole(weights[0]),
    )


def attention(depth, width, weigh="p = Softmax(masked)"):
    return model(
        f"""g (float[n, l, {depth}] q, float[n, t, {depth}] k, float[n, t, {width}] v,
               float[l, t] mask) => (float[n, l, {width}] y) {{
          a = Bounded(q)  b = Bounded(k)  c = Bounded(v)
          scaled = Mul(a, scale)
          keys = Transpose<perm=[0, 2, 1]>(b)
          scores = MatMul(scaled, keys)
          masked = Add(scores, mask)
          {weigh}
          y = MatMul(p, c) }}""",
        scale=np.float32(depth**-0.5),
    )


def attended(batch, rows, keys, depth, width):
    mask = np.zeros((rows, keys), np.float32)
    # Whole tiles of keys are masked before the first that counts.
    mask[::2, : keys * 3 // 4] = -np.inf
    mask[1::2, 1::3] = -3e38
    return {
        "q": normal(batch, rows, depth),
        "k": normal(batch, keys, depth),
        "v": normal(batch, keys, width)[:, ::-1],
        "mask": mask,
    }


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize(("depth", "columns"), [(72, 248), (37, 251)])
def test_a_product_picks_its_tiles_by_its_rows(precision, depth, columns):
    gpu = Compiled(dense(depth, columns), precision=precision)
    assert gpu.tensor_cores == TENSOR_CORES[precision]
    for rows, role in [(1, "one_row"), (2, "one_row"), (13, "few_rows"), (67, "medium")]:
        gpu.check(x=whole(1, rows, depth), runs=role)
    gpu.check(x=whole(3, 301, depth), runs=LARGEST[precision])
    gpu.check(x=whole(3, 0, depth))


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize(("columns", "rows", "role"), [(56, 1925, "tall"), (19, 131, "narrow")])
def test_products_with_few_columns(precision, columns, rows, role):
    Compiled(dense(24, columns), precision=precision).check(x=whole(1, rows, 24), runs=role)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_deep_product_is_split_among_blocks(precision):
    """It takes one launch, which leaves its counters ready for the next."""
    gpu = Compiled(dense(1064, 70), precision=precision)
    for rows, role in [(7, "few_rows"), (21, "medium"), (67, "medium"), (16, "few_rows")]:
        gpu.check(x=whole(1, rows, 1064), runs=role)
    gpu.check(x=whole(1, 1, 1064), runs="one_row")
    before = gpu.launches(), gpu.blocks()
    gpu.check(x=whole(1, 21, 1064))
    assert gpu.launches() - before[0] == {"medium": 1}
    assert (gpu.blocks() - before[1])["medium"] == 2 * 4


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the file holds x86-64 code")
def test_a_released_executable_splits_its_product():
    vm = supple.VM(supple.load(Path(__file__).parents[1] / "data/released/services.supple"))
    for depth in (30, 1100, 700):
        a, b = whole(5, depth), whole(depth, 16)
        np.testing.assert_array_equal(vm.run({"a": a, "b": b})["y"], a @ b)


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("transposed", ["a", "b"])
def test_batched_products_of_any_size(precision, transposed):
    operands = "t, b" if transposed == "a" else "a, t"
    gpu = Compiled(
        model(f"""g (float[?, ?, ?] x, float[?, ?, ?] z) => (float[?, ?, ?] y) {{
          a = Bounded(x)  b = Bounded(z)
          t = Transpose<perm=[0, 2, 1]>({transposed})
          y = MatMul({operands}) }}"""),
        precision=precision,
    )
    for batches, m, k, n, role in [
        ((2, 2), 1, 50, 35, "one_row" if transposed == "a" else "few_rows"),
        ((1, 3), 9, 570, 5, "few_rows"),
        ((2, 1), 70, 19, 66, "medium"),
        ((8, 8), 129, 9, 70, LARGEST[precision]),
    ]:
        left, right = ((k, m), (k, n)) if transposed == "a" else ((m, k), (n, k))
        gpu.check(x=whole(batches[0], *left), z=whole(batches[1], *right), runs=role)
    # ONNX Runtime leaves these sums of nothing uninitialized.
    left, right = ((0, 20), (0, 3)) if transposed == "a" else ((20, 0), (3, 0))
    y = gpu.vm.run({"x": whole(2, *left), "z": whole(2, *right)})["y"]
    np.testing.assert_array_equal(y, np.zeros((2, 20, 3), np.float32), strict=True)


def test_gathered_rows_are_copied_in_the_background_and_checked():
    made = model(
        """g (float[n, 40] table, int64[m] picks) => (float[m, 72] y) {
          rows = Gather(table, picks)  y = MatMul(rows, w) }""",
        w=whole(40, 72),
    )
    gpu, table = Compiled(made), whole(9, 40)
    (medium,) = gpu.entries("medium")
    assert not re.search(r"ld\.global\S*\.[bf]32", medium)
    for rows, role in [(5, "few_rows"), (70, "medium")]:
        gpu.check(table=table, picks=whole(rows).astype(np.int64), runs=role)
    for few in (table[:4], table[:0]):
        with pytest.raises(supple.Error, match="Gather.*out of range"):
            gpu.vm.run({"table": few, "picks": np.arange(30) % 5})


@pytest.mark.parametrize("dtype", ["double", "int32", "int64", "float16"])
def test_products_of_other_types(dtype):
    kind = np.dtype(dtype)
    made = model(
        f"g ({dtype}[m, 48] x) => ({dtype}[m, 70] y) {{ y = MatMul(x, w) }}",
        w=whole(48, 70).astype(kind),
    )
    gpu = Compiled(made)
    for rows, role in [(1, "one_row"), (9, "few_rows"), (70, "medium")]:
        gpu.check(x=whole(rows, 48).astype(kind), runs=role)


def test_products_of_bfloat16_use_tensor_cores():
    weights, x = whole(40, 24), whole(21, 40)
    made = model(
        "g (bfloat16[m, 40] x) => (bfloat16[m, 24] y) { y = MatMul(x, w) }",
        w=weights.astype(ml_dtypes.bfloat16),
    )
    gpu = Compiled(made)
    assert gpu.tensor_cores == {"bf16"}
    y = gpu.vm.run({"x": x.astype(ml_dtypes.bfloat16)})["y"]
    np.testing.assert_array_equal(y, (x @ weights).astype(ml_dtypes.bfloat16))


def narrow_product(dtype, depth, columns, bits, block, zeros):
    random, blocks = np.random.default_rng(depth), -(-depth // block)
    weights = {
        "w": random.integers(0, 256, (columns, blocks, block * bits // 8), np.uint8),
        "scales": np.exp2(random.integers(-7, -4, (columns, blocks))).astype(dtype),
    }
    if zeros:
        weights["zeros"] = random.integers(0, 256, (columns, -(-blocks * bits // 8)), np.uint8)
    name = "float" if dtype == np.float32 else "float16"
    return parse(
        f"""g ({name}[m, {depth}] x) => ({name}[m, {columns}] y) {{
          a = Clip(x, low, high)
          y = com.microsoft.MatMulNBits<K={depth}, N={columns}, bits={bits}, block_size={block}>
              (a, {", ".join(weights)}) }}""",
        {"com.microsoft": 1},
        low=dtype(-8),
        high=dtype(8),
        **weights,
    )


@pytest.mark.parametrize(
    ("dtype", "precision"),
    [(np.float32, "float32"), (np.float32, "float16"), (np.float16, "float32")],
)
@pytest.mark.parametrize(
    ("depth", "columns", "bits", "block", "zeros"),
    [(128, 256, 4, 32, False), (611, 70, 4, 16, True), (90, 67, 8, 32, True)],
)
def test_quantized_weights_are_widened_by_each_tile(
    dtype, precision, depth, columns, bits, block, zeros
):
    gpu = Compiled(narrow_product(dtype, depth, columns, bits, block, zeros), precision=precision)
    is_half = dtype == np.float16 or precision == "float16"
    assert gpu.tensor_cores == ({"f16"} if is_half else set())
    cases = [(1, "one_row"), (9, "few_rows"), (70, "medium")]
    if columns == 256:
        cases.append((1030, "large" if is_half else "tall"))
    for rows, role in cases:
        gpu.check(1e-3 * (dtype == np.float16), x=whole(rows, depth).astype(dtype), runs=role)


@pytest.mark.parametrize(
    ("attributes", "scales"), [("axis=1", (21,)), ("axis=0, block_size=10", (4, 21))]
)
def test_a_scale_may_end_within_a_word_of_weights(attributes, scales):
    made = model(
        f"""g (float[m, 31] x) => (float[m, 21] y) {{
          w = DequantizeLinear<{attributes}>(q, scales, zeros)  y = MatMul(x, w) }}""",
        q=(whole(31, 21) * 31).astype(np.int8),
        scales=np.exp2(whole(*scales)),
        zeros=whole(*scales).astype(np.int8),
    )
    gpu = Compiled(made)
    for rows in (1, 20):
        x = whole(rows, 31)
        np.testing.assert_array_equal(
            gpu.vm.run({"x": x})["y"], ReferenceEvaluator(made).run(None, {"x": x})[0]
        )


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_quantized_weights_stay_narrow(dtype, bits, tmp_path):
    made = narrow_product(dtype, 1024, 2048, bits, 32, False)
    supple.compile(made, target=stand_in.TARGET).save(tmp_path / "model.supple")
    assert (tmp_path / "model.supple").stat().st_size < made.ByteSize() + (400 << 10)


def test_quantized_products_are_exact():
    made = model(
        """g (uint8[m, 50] x, uint8[1, 6, h, w] image) => (int32[m, 21] y, int32[1, 10, ?, ?] z) {
          y = MatMulInteger(x, w, zero)
          z = ConvInteger<pads=[1, 1, 1, 1]>(image, k, zero) }""",
        w=(whole(50, 21) * 15).astype(np.int8),
        k=(whole(10, 6, 3, 3) + 9).astype(np.uint8),
        zero=np.uint8(120),
    )
    x, image = whole(19, 50) * 30 + 128, whole(1, 6, 7, 5) * 30 + 128
    Compiled(made).check(x=x.astype(np.uint8), image=image.astype(np.uint8), runs="narrow")


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize(
    ("weights", "attributes", "groups", "size", "role"),
    [
        ((120, 8, 3, 3), "pads=[1, 2, 1, 0]", 1, (2, 31, 33), None),
        ((43, 3, 5, 5), "pads=[2, 2, 2, 2], strides=[2, 2]", 1, (1, 19, 14), "medium"),
        ((24, 1, 3, 4), "dilations=[2, 1]", 1, (2, 11, 9), "narrow"),
        ((40, 46, 3, 3), "pads=[1, 1, 1, 1]", 1, (1, 3, 5), "medium"),
        ((30, 12, 1, 1), "group=2, strides=[2, 1]", 2, (1, 9, 5), "narrow"),
        ((24, 1, 3, 3), "group=24, pads=[1, 1, 1, 1]", 24, (2, 5, 7), "map"),
    ],
)
def test_convolutions(precision, weights, attributes, groups, size, role):
    gpu = Compiled(convolution(weights, attributes), precision=precision)
    gpu.check(x=whole(size[0], weights[1] * groups, *size[1:]), runs=role or LARGEST[precision])


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize(("depth", "width"), [(64, 64), (20, 30), (128, 128), (136, 130)])
def test_attention(precision, depth, width):
    gpu = Compiled(attention(depth, width), precision=precision)
    assert gpu.tensor_cores == TENSOR_CORES[precision]
    for batch, rows, keys, role in [
        (2, 3, 5, "attend_few"),
        (1, 18, 70, "attend_few"),
        (2, 2, 450, "attend_few"),
        (4, 67, 101, "attend"),
    ]:
        gpu.check(TOLERANCE[precision], **attended(batch, rows, keys, depth, width), runs=role)
    assert not gpu.vm.run(attended(1, 3, 0, depth, width))["y"].any()


@pytest.mark.parametrize("guard", ["Identity(s)", "Where(nan, zero, s)"])
def test_attention_to_no_key_is_nan_unless_guarded(guard):
    weigh = f"s = Softmax(masked) nan = IsNaN(s) zero = Constant<value_float=0.0>() p = {guard}"
    gpu = Compiled(attention(16, 16, weigh))
    for batch, rows, keys in [(1, 3, 9), (1, 3, 300), (8, 40, 40)]:
        inputs = attended(batch, rows, keys, 16, 16)
        inputs["mask"][1] = -np.inf
        gpu.check(1e-5, **inputs)


@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_attention_with_other_weights_than_a_softmax(precision):
    weigh = """last = Constant<value_ints=[-1]>()
      positive = Sigmoid(masked)  total = ReduceSum(positive, last)  p = Div(positive, total)"""
    gpu = Compiled(attention(24, 40, weigh), precision=precision)
    for rows, keys, role in [(5, 133, "attend_few"), (70, 45, "attend")]:
        gpu.check(TOLERANCE[precision], **attended(4, rows, keys, 24, 40), runs=role)


def test_attention_that_reduces_a_row_of_another_length():
    made = model(
        """g (float[2, l, 16] q, float[2, 16, t] k, float[2, t, 16] v, float[2, l, u] other)
          => (float[2, l, 16] y) {
          scores = MatMul(q, k)
          heat = ReduceMax(other, last)
          scaled = Div(scores, heat)
          p = Softmax(scaled)
          y = MatMul(p, v) }""",
        last=np.array([-1]),
    )
    inputs = {"q": normal(2, 5, 16), "k": normal(2, 16, 3), "v": normal(2, 3, 16)}
    Compiled(made).check(1e-5, **inputs, other=normal(2, 5, 200), runs="attend_few")


@pytest.mark.parametrize("length", ["t", 12, 768])
def test_rows(length):
    gpu = Compiled(
        model(f"""g (float[n, {length}] x, float[{length}] scale) => (float[n, {length}] y) {{
          normed = LayerNormalization(x, scale)
          y = Softmax(normed) }}""")
    )
    for columns in [1, 33, 515] if length == "t" else [length]:
        gpu.check(1e-5, x=normal(11, columns), scale=normal(columns), runs="rows")


@pytest.mark.parametrize(
    ("axis", "shape", "roles"),
    [
        (1, (2, 16391), "parts rows map"),
        (0, (301, 7), "parts rows map"),
        (0, (9, 301), "map"),
        (1, (3, 0), "rows"),
    ],
)
def test_few_long_sums_are_spread_over_the_grid(axis, shape, roles):
    made = model(
        "g (float[m, n] x) => (float[?, ?] y) { y = ReduceSum(x, axes) }", axes=np.array([axis])
    )
    Compiled(made).check(x=whole(*shape), runs=roles)


@pytest.mark.parametrize("dtype", ["float", "float16", "int64"])
def test_element_wise_work_moves_vectors(dtype):
    gpu = Compiled(
        model(f"g ({dtype}[m, n] x) => ({dtype}[m, n] y) {{ a = Abs(x) y = Add(a, x) }}")
    )
    assert "ld.global.v" in gpu.ptx
    for shape in [(1, 3), (7, 301)]:
        x = whole(*shape).astype("float32" if dtype == "float" else dtype)
        gpu.check(x=x, runs="map")


@pytest.mark.parametrize("divisor", [3, 255, 2**0.5, 0.0123, 2 - 2**-23, 0.25, -7, 1e30])
def test_division_by_a_constant_rounds_correctly(divisor):
    divisor = np.float32(divisor)
    gpu = Compiled(model("g (float[n] x) => (float[n] y) { y = Div(x, c) }", c=divisor))
    special = np.array([0, -0.0, np.inf, -np.inf, 3.4e38, -3.4e38], np.float32)
    x = np.concatenate([special, normal(20_000) * 1000, np.arange(999, dtype=np.float32) * divisor])
    with np.errstate(over="ignore"):
        want = x / divisor
    np.testing.assert_array_equal(gpu.vm.run({"x": x})["y"].view(np.int32), want.view(np.int32))


@pytest.mark.parametrize("function", ["Erf", "Tanh", "Sigmoid"])
def test_functions_agree_with_the_cpu_to_their_limits(function):
    made = model(f"g (float[n] x) => (float[n] y) {{ y = {function}(x) }}")
    limits = np.array([0, -0.0, np.inf, -np.inf, 100, -100, np.nan], np.float32)
    inputs = {"x": np.concatenate([limits, normal(5000) * 4])}
    got, want = (vm.run(inputs)["y"] for vm in (Compiled(made).vm, supple.VM(supple.compile(made))))
    np.testing.assert_array_equal(got[:6].view(np.int32), want[:6].view(np.int32))
    np.testing.assert_allclose(got, want, rtol=3e-7)


def test_the_parts_of_a_concatenation_share_a_launch_unless_a_product_makes_them():
    made = model(
        """g (float[n, 16] x, int64[n] picks) => (float[n, 88] y) {
          a = Neg(x)  b = Gather(w, picks)  p = MatMul(x, w)  c = Relu(p)
          y = Concat<axis=1>(a, b, x, c, x) }""",
        w=whole(16, 20),
    )
    gpu = Compiled(made)
    before = gpu.launches()
    gpu.check(x=whole(30, 16), picks=whole(30).astype(np.int64))
    assert gpu.launches() - before == {"map": 2, "narrow": 1}


def test_three_elements_are_not_loaded_as_four():
    made = model("g (float[n, 3] x, float[3] w) => (float[n] y) { y = MatMul(x, w) }")
    Compiled(made).check(x=whole(300, 3), w=whole(3), runs="map")


def test_a_transpose_goes_through_shared_memory():
    made = model("""g (float[a, b, c] x, float[a] bias) => (float[c, b, a] y) {
      t = Transpose<perm=[2, 1, 0]>(x)  y = Add(t, bias) }""")
    gpu = Compiled(made)
    for shape in [(33, 2, 70), (1, 1, 1)]:
        gpu.check(x=whole(*shape), bias=whole(shape[0]), runs="turn")


def test_pooling_resizing_and_gathering():
    made = model(
        """g (float[n, 12, h, w] x, int64[k] picks) => (float[?, 12, ?, ?] y) {
          most = MaxPool<kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1]>(x)
          mean = AveragePool<kernel_shape=[2, 3], pads=[1, 1, 0, 1]>(most)
          larger = Resize<mode="linear">(mean, , scales)
          y = Gather(larger, picks) }""",
        scales=np.array([1, 1, 2, 1.5], np.float32),
    )
    Compiled(made).check(1e-5, x=normal(3, 12, 9, 12), picks=np.array([2, -3, 2, 1]), runs="map")


@pytest.mark.parametrize(("count", "roles"), [(5, "scatter"), (300, "claim scatter")])
def test_the_last_update_of_a_scatter_wins(count, roles):
    made = model("""g (float[n, 3] x, int64[k, 1] at, float[k, 3] new) => (float[n, 3] y) {
      y = ScatterND(x, at, new) }""")
    at = whole(count, 1).astype(np.int64)
    Compiled(made).check(x=normal(9, 3), at=at, new=normal(count, 3), runs=roles)


@pytest.mark.parametrize("axis", [0, 1])
def test_running_sums(axis):
    made = model(
        "g (float[m, n] x) => (float[m, n] y) { y = CumSum(x, axis) }", axis=np.int64(axis)
    )
    gpu = Compiled(made)
    for shape in [(3, 5), (2, 1301), (600, 2)]:
        gpu.check(x=whole(*shape), runs="stretches" if shape[axis] > 5 else "cumulate")


@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_a_product_that_must_run_on_the_host_takes_the_same_weights(precision):
    for columns in (16, 13):
        made = model(
            "g (float[m, 24] x) => (float[m, ?] y) { a = Bounded(x) p = MatMul(a, w) y = Atan(p) }",
            w=whole(24, columns),
        )
        Compiled(made, precision=precision).check(1e-6, x=whole(9, 24))


def test_a_product_on_the_host_takes_the_same_quantized_weights():
    made = narrow_product(np.float32, 64, 20, 4, 32, True)
    made.graph.node[-1].output[0] = "product"
    made.graph.node.append(onnx.helper.make_node("Atan", ["product"], ["y"]))
    Compiled(made).check(1e-6, x=whole(9, 64))


def test_two_large_tiles_fit_a_multiprocessor():
    text = "g (float16[m, 72] x) => (float16[m, 248] y) { y = MatMul(x, w) }"
    (large,) = Compiled(model(text, w=np.float16(whole(72, 248)))).entries("large")
    assert ".minnctapersm 2" in large


@pytest.mark.skipif(not shutil.which("ptxas"), reason="it needs the CUDA Toolkit")
@pytest.mark.parametrize(
    ("target", "precision"), [("cuda:sm_80", "float32"), ("cpu:aarch64+cuda:sm_87", "float16")]
)
def test_ptxas_assembles_products_and_attention_without_spills(target, precision):
    for made in (convolution((128, 16, 3, 3), "pads=[1, 1, 1, 1]"), attention(64, 64)):
        entries = assemble(made.SerializeToString(), target, precision)
        assert any(entry.multiplies for entry in entries)
        assert [entry.name for entry in entries if entry.spilled_bytes] == []
