"""Kernels at sizes that reach each of their variants, on each kind of target."""

import itertools
import re

import numpy as np
import onnxruntime
import pytest

import supple
from onnx_text import parse

TARGETS = ["cpu", "cpu:x86-64", "cpu,lanes=8", "cpu,lanes=16"]


def normal(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, np.float32)


def whole(*shape):
    """Small integers, whose sums are exact in any order."""
    return np.random.default_rng(sum(shape)).integers(-3, 4, shape).astype(np.float32)


def assert_agrees(made, input_sets, **options):
    reference = onnxruntime.InferenceSession(made.SerializeToString())
    exe = supple.compile(made, **options)
    for vm in (supple.VM(exe, 2, checked=True), supple.VM(exe, 3)):
        for inputs in input_sets:
            for got, want in zip(vm.run(inputs).values(), reference.run(None, inputs), strict=True):
                tolerance = 1e-4 * np.abs(want).max(initial=1)
                np.testing.assert_allclose(got, want, rtol=0, atol=tolerance, strict=True)
    return exe


def assert_gives(made, cases, rtol=0.0, atol=0.0, **options):
    """Each case is the inputs and then the outputs. Five threads split work unevenly."""
    exe = supple.compile(made, **options)
    vms = [supple.VM(exe, threads, checked=True, memory_limit=1 << 28) for threads in (1, 5)]
    for inputs, *outputs in cases:
        for vm in vms:
            for got, want in zip(vm.run(inputs).values(), outputs, strict=True):
                np.testing.assert_allclose(got, want, rtol, atol)


def kernels(exe, inputs):
    vm = supple.VM(exe, profile=True)
    vm.run(inputs)
    return vm.profile().calls


@pytest.mark.parametrize("target", TARGETS)
def test_large_products_in_blocks_and_chunks(target):
    made = parse(
        "g (float[m, 777] x) => (float[m, 600] y) { p = MatMul(x, w)  y = Relu(p) }",
        w=normal(777, 600),
    )
    assert_agrees(made, [{"x": normal(m, 777)} for m in (1, 2, 3, 5, 149, 307)], target=target)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dilation", [1, 2])
def test_winograd_and_direct_convolution(target, dilation):
    made = parse(
        f"""g (float[n, 20, h, w] x) => (float[n, 70, ?, ?] y) {{
          y = Conv<pads=[1, 2, 1, 0], dilations=[{dilation}, {dilation}]>(x, k, b) }}""",
        k=normal(70, 20, 3, 3),
        b=normal(70),
    )
    sizes = [(1, 3, 3), (1, 9, 14), (3, 37, 41)]
    assert_agrees(made, [{"x": normal(n, 20, h, w)} for n, h, w in sizes], target=target)


@pytest.mark.parametrize("target", TARGETS)
def test_attention_is_one_kernel_and_keeps_its_guard(target):
    made = parse("""
      g (float[2, l, 64] q, float[2, t, 64] k, float[l, t] mask) => (float[2, l, 64] y) {
        kt = Transpose<perm=[0, 2, 1]>(k)
        scores = MatMul(q, kt)
        masked = Add(scores, mask)
        p = Softmax(masked)
        nan = IsNaN(p)
        zero = Constant<value_float=0.0>()
        guarded = Where(nan, zero, p)
        y = MatMul(guarded, k)
      }""")
    input_sets = []
    for rows, keys in [(1, 200), (2, 33), (4, 7), (5, 64), (131, 70)]:
        mask = np.zeros((rows, keys), np.float32)
        mask[1:2] = mask[:, 3] = -np.inf
        input_sets.append({"q": normal(2, rows, 64) / 8, "k": normal(2, keys, 64), "mask": mask})
    exe = assert_agrees(made, input_sets, target=target)
    assert [call.workload for call in kernels(exe, input_sets[0])] == ["attention f32 ?x64"]


def test_a_cache_is_copied_once():
    made = parse("""
      g (float[1, 4, p, 16] past, float[1, l, 4, 16] new) => (float[1, 4, ?, 16] present) {
        heads = Transpose<perm=[0, 2, 1, 3]>(new)
        present = Concat<axis=2>(past, heads)
      }""")
    inputs = {"past": normal(1, 4, 99, 16), "new": normal(1, 1, 4, 16)}
    exe = assert_agrees(made, [inputs])
    # The VM copies the past, so kernels move only the new positions and where they start.
    assert exe.disassemble().count("write_cache") == 1
    assert sum(call.bytes for call in kernels(exe, inputs)) == 2 * inputs["new"].nbytes + 8


def test_a_dense_block_copies_each_part_once():
    made = parse("""
      g (float[n, 32] a) => (float[n, 256] y) {
        b = Exp(a)   ab = Concat<axis=1>(a, b)
        c = Sin(ab)  abc = Concat<axis=1>(a, b, c)
        d = Cos(abc) y = Concat<axis=1>(a, b, c, d)
      }""")
    inputs = {"a": normal(50, 32)}
    assert len(kernels(assert_agrees(made, [inputs]), inputs)) == 4


@pytest.mark.parametrize("direction", [0, 1])
def test_a_recurrence_projects_its_inputs_in_blocks(direction):
    made = parse(
        f"""g (float[t, n, 24] x, float[n, 40] h) => (float[n, 40] last, float[t, n, 40] all) {{
          last, all = Scan<num_scan_inputs=1, scan_input_directions=[{direction}], body=
            step (float[n, 40] state, float[n, 24] row) => (float[n, 40] next, float[n, 40] out) {{
              projected = MatMul(row, w)
              sum = Add(projected, state)
              next = Tanh(sum)
              out = Neg(next)
            }}>(h, x) }}""",
        w=normal(24, 40) / 4,
    )
    sizes = [(1, 1), (96, 1), (97, 1), (9, 50), (200, 3)]
    input_sets = [{"x": normal(t, n, 24), "h": normal(n, 40)} for t, n in sizes]
    calls = kernels(assert_agrees(made, input_sets), input_sets[2])
    assert [call.rows for call in calls if call.workload] == [96, 1]


def test_a_product_of_two_vectors_takes_an_epilogue():
    made = parse(
        "g (float[11] x, float b) => (float y) { p = MatMul(x, w)  y = Add(p, b) }", w=normal(11)
    )
    assert_agrees(made, [{"x": normal(11), "b": np.array(2, np.float32)}])


def test_a_sequence_of_unknown_rank_is_joined():
    made = parse("""
      g (float[a] x, float[b] z) => (float[?] y) {
        squeezed = Squeeze(x)
        parts = SequenceConstruct(squeezed, z)
        y = ConcatFromSequence<axis=0>(parts)
      }""")
    vm = supple.VM(assert_agrees(made, [{"x": normal(3), "z": normal(2)}]))
    with pytest.raises(supple.Error, match="ConcatFromSequence"):
        vm.run({"x": normal(1), "z": normal(2)})


@pytest.mark.parametrize("target", ["cpu:x86-64-v3", "cpu:x86-64-v4"])
def test_micro_kernels_keep_their_vectors_in_registers(target, tmp_path):
    made = parse("g (float[m, 64] x) => (float[m, 64] y) { y = MatMul(x, w) }", w=normal(64, 64))
    supple.compile(made, target=target, dump=tmp_path)
    assembly = next(tmp_path.glob("*assembly.s")).read_text()
    tiles = re.findall(r"^helper\.(tile_\w+):(.*?)\.Lfunc_end", assembly, re.M | re.S)
    assert len(tiles) >= 12
    assert [name for name, code in tiles if re.search(r"%[yz]mm.*%rsp|%rsp.*%[yz]mm", code)] == []


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("inputs", "outputs"), [(1, 2), (2, 4), (4, 4), (16, 16), (8, 4), (3, 5)])
def test_grouped_convolution(target, inputs, outputs):
    made = parse(
        f"""g (float[n, {8 * inputs}, h, w] x) => (float[n, {8 * outputs}, ?, ?] y) {{
          y = Conv<pads=[1, 1, 1, 1], strides=[1, 2], group=8>(x, k) }}""",
        k=normal(8 * outputs, inputs, 3, 3),
    )
    sizes = [(1, 1, 1), (2, 5, 41)]
    assert_agrees(made, [{"x": normal(n, 8 * inputs, h, w)} for n, h, w in sizes], target=target)


@pytest.mark.parametrize("target", TARGETS[:2])
def test_a_computed_right_operand_is_read_in_place_or_packed(target):
    made = parse("""
      g (float[b, m, k] x, float[b, k, n] w, float[b, n, k] t) => (float[b, m, n] y,
                                                                   float[b, m, n] z) {
        y = MatMul(x, w)  turned = Transpose<perm=[0, 2, 1]>(t)  z = MatMul(x, turned) }""")
    few_rows = [(2, m, 70, 65) for m in range(2, 6)]
    chunks = [(1, 7, k, 33) for k in (0, 128, 129, 256, 257)]
    beyond_the_cache = [(1, 145, 400, 700), (3, 289, 5, 257), (1, 730, 9, 40)]

    def case(b, m, k, n):
        x, w = whole(b, m, k), whole(b, k, n)
        return {"x": x, "w": w, "t": w.swapaxes(1, 2)}, x @ w, x @ w

    assert_gives(made, (case(*s) for s in few_rows + chunks + beyond_the_cache), target=target)


def test_attention_over_more_keys_than_the_cache_holds():
    made = parse("""
      g (float[1, l, 16] q, float[1, 16, t] k, float[1, t, 16] v) => (float[1, l, 16] y) {
        scores = MatMul(q, k)  p = Softmax(scores)  y = MatMul(p, v) }""")

    def case(rows, keys):
        q, k, v = normal(1, rows, 16), normal(1, 16, keys), normal(1, keys, 16)
        weights = np.exp(q.astype(np.float64) @ k)
        return {"q": q, "k": k, "v": v}, weights / weights.sum(2, keepdims=True) @ v

    assert_gives(made, [case(1, 9001), case(49, 9001), case(300, 129)], atol=1e-4)


def test_winograd_shares_its_panels_where_tiles_are_few():
    made = parse(
        "g (float[1, 65, h, w] x) => (float[1, 200, ?, ?] y) { y = Conv(x, k) }",
        k=normal(200, 65, 3, 3),
    )
    assert_agrees(made, [{"x": normal(1, 65, h, w)} for h, w in [(14, 14), (30, 30), (30, 70)]])


@pytest.mark.parametrize("taps", [64, 65])
def test_a_depthwise_convolution_with_many_taps(taps):
    made = parse(
        """g (float[1, 19, l] x) => (float[1, 19, ?] y) {
          y = Conv<pads=[40, 30], group=19>(x, k) }""",
        k=normal(19, 1, taps),
    )
    assert_agrees(made, [{"x": normal(1, 19, length)} for length in (1, 150)])


def test_long_rows_are_cut_into_pieces():
    made = parse(
        """g (float[m, n] x, float[m, 1] s) => (float[m, n] y, float[1, n] largest) {
          back = Slice(x, last, before, last, last)
          y = Mul(back, s)  largest = ReduceMax(x, first) }""",
        last=np.int64([-1]),
        before=np.int64([-(2**62)]),
        first=np.int64([0]),
    )
    operands = [(whole(3, n), normal(3, 1)) for n in (2047, 2048, 2049, 40_961)]
    assert_gives(made, [({"x": x, "s": s}, x[:, ::-1] * s, x.max(0)[None]) for x, s in operands])


@pytest.mark.parametrize(
    ("dims", "axes", "shapes"),
    [
        ("m, n", [1], [(2, 100), (2, 1 << 21)]),
        ("m, n", [0], [(16_384, 3), (16_385, 3), (1 << 19, 3)]),
        ("h, w, 3", [0, 1, 2], [(128, 128, 3), (128, 129, 3), (600, 800, 3)]),
        ("500000, 1", [0], [(500_000, 1)]),
    ],
)
def test_a_long_sum_keeps_its_digits(dims, axes, shapes):
    """Equal terms are all rounded the same way, so their errors add up."""
    made = parse(
        f"g (float[{dims}] x) => (float[{', '.join('?' * len(shapes[0]))}] y) {{"
        "  y = ReduceMean(x, axes) }",
        axes=np.int64(axes),
    )
    cases = [({"x": np.full(shape, 0.7, np.float32)}, 0.7) for shape in shapes]
    assert_gives(made, cases, rtol=2e-4)


def test_a_long_softmax_adds_up_to_one():
    made = parse("g (float[n] x) => (float[n] y) { y = Softmax(x) }")
    x = np.full(1 << 21, -0.357, np.float32)
    x[0] = 0
    weights = np.exp(x, dtype=np.float64)
    assert_gives(made, [({"x": x}, weights / weights.sum())], rtol=1e-5)


@pytest.mark.parametrize("dims", ["m, n", "2, 37"])
@pytest.mark.parametrize("far", [2**31 - 20, 2**32 - 20, 2**32])
def test_positions_beyond_32_bits_in_a_tensor_that_is_never_stored(dims, far):
    made = parse(
        f"""g (float[{dims}] x) => (float[2, ?] near, float[2, ?] sparse) {{
          wide = Pad(x, pads)   near = Slice(wide, begin, end, axis)
          again = Pad(x, more)  sparse = Slice(again, axis, last, axis, step) }}""",
        pads=np.int64([0, far, 0, far]),
        more=np.int64([0, far, 0, 2 * far]),
        begin=np.int64([far - 9]),
        end=np.int64([far + 46]),
        axis=np.int64([1]),
        last=np.int64([2**62]),
        step=np.int64([far]),
    )
    x = normal(2, 37)
    want = np.pad(x, [(0, 0), (9, 9)]), np.pad(x[:, 1:2], [(0, 0), (1, 2)])
    assert_gives(made, [({"x": x}, *want)])


@pytest.mark.parametrize("target", TARGETS[:2])
def test_few_rows_pack_a_large_operand_in_pieces(target):
    made = parse("""
      g (float[m, k] x, float[k, n] w, float[n, k] t) => (float[m, n] y, float[m, n] z) {
        y = MatMul(x, w)  z = Gemm<transB=1>(x, t) }""")

    def case(m, k, n):
        x, w = whole(m, k), whole(k, n)
        return {"x": x, "w": w, "t": np.ascontiguousarray(w.T)}, x @ w, x @ w

    sizes = [(1, 1031, 1001), (3, 1031, 1001), (144, 513, 2050), (145, 513, 2050), (7, 9, 150_001)]
    assert_gives(made, (case(*size) for size in sizes), target=target)


@pytest.mark.parametrize("target", TARGETS)
def test_a_shallow_product_stores_only_its_own_columns(target):
    made = parse("""
      g (float[m, k] x, float[k, n] w) => (float[m, ?] y) {
        p = MatMul(x, w)  y = Concat<axis=1>(x, p, x) }""")

    def case(m, k, n):
        x, w = whole(m, k), whole(k, n)
        return {"x": x, "w": w}, np.hstack([x, x @ w, x])

    sizes = itertools.product([1, 2, 7, 50], [0, 1, 16, 17], [1, 8, 24, 63, 64, 1000])
    assert_gives(made, (case(*size) for size in sizes), target=target)


@pytest.mark.parametrize(
    ("weights", "window"),
    [
        ([40, 1, 10], "strides=[5]"),
        ([64, 2, 8], "dilations=[3], pads=[30, 1]"),
        ([50, 3, 2, 2], "strides=[3, 1], pads=[0, 1, 4, 0]"),
    ],
)
def test_a_filter_bank_stays_channels_first(weights, window):
    made = parse(
        f"""g (float[n, {weights[1]}{", ?" * (len(weights) - 2)}] x) => (float[] y) {{
          c = Conv<{window}>(x, w, b)  y = Relu(c) }}""",
        w=normal(*weights),
        b=normal(weights[0]),
    )
    sets = [{"x": normal(2, weights[1], *[n] * (len(weights) - 2))} for n in (10, 14, 131)]
    names = [call.kernel for call in kernels(assert_agrees(made, sets), sets[0])]
    assert not any(name.startswith("conv") for name in names)


@pytest.mark.parametrize("hidden", [32, 33])
@pytest.mark.parametrize("cell", ["LSTM", "GRU"])
def test_a_small_recurrence_takes_several_steps_in_a_trip(cell, hidden):
    rows = hidden * (4 if cell == "LSTM" else 3)
    made = parse(
        f"""g (float[t, n, 5] x, int32[n] lengths) => (float[] y, float[] last) {{
          y, last = {cell}<hidden_size={hidden}, direction="bidirectional">(
            x, w, r, "", lengths) }}""",
        w=normal(2, rows, 5) / 3,
        r=normal(2, rows, hidden) / 9,
    )
    sets = [{"x": normal(t, 3, 5), "lengths": np.int32([t, 1, t // 2])} for t in (1, 7, 8, 9, 27)]
    assert_agrees(made, sets)


def test_an_instance_norm_does_not_store_its_centered_input():
    made = parse(
        "g (float[n, 3, h, w] x) => (float[] y) { y = InstanceNormalization(x, s, s) }", s=normal(3)
    )
    inputs = {"x": normal(2, 3, 40, 50) + 9}
    vm = supple.VM(assert_agrees(made, [inputs]), profile=True)
    vm.run(inputs)
    assert vm.profile().peak_bytes < 1.5 * inputs["x"].nbytes


def test_regions_of_different_sizes_take_only_their_own_samples():
    made = parse("""
      g (float[n, 19, h, w] x, float[k, 4] boxes, int64[k] images) => (float[] y) {
        y = RoiAlign<output_height=2, output_width=3>(x, boxes, images) }""")
    boxes = np.float32([[0, 0, 29, 29], [3, 4, 5, 6], [10, 2, 12, 25]])
    assert_agrees(
        made, [{"x": normal(2, 19, 30, 30), "boxes": boxes, "images": np.int64([0, 1, 1])}]
    )


@pytest.mark.parametrize("image", [(1, 1), (2, 5), (9, 4)])
def test_a_transposed_convolution_grows_a_few_pixels(image):
    made = parse(
        "g (float[n, 7, ?, ?] x) => (float[] y) { y = ConvTranspose(x, w) }", w=normal(7, 19, 4, 4)
    )
    assert_agrees(made, [{"x": normal(3, 7, *image)}])


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("columns", [3, 8, 16, 33, 100])
def test_every_number_of_rows(target, columns):
    w = whole(20, columns)
    made = parse("g (float[m, 20] x) => (float[] y) { y = MatMul(x, w) }", w=w)
    assert_gives(made, (({"x": whole(m, 20)}, whole(m, 20) @ w) for m in range(42)), target=target)
