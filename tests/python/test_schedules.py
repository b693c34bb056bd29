"""Kernels at sizes that reach each of their variants, on each kind of target."""

import re

import numpy as np
import onnx.parser
import onnxruntime
import pytest
from onnx import numpy_helper

import supple

TARGETS = ["cpu", "cpu:x86-64", "cpu,lanes=8", "cpu,lanes=16"]


def normal(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, np.float32)


def model(text, **weights):
    made = onnx.parser.parse_model('<ir_version: 10, opset_import: ["": 21]>' + text)
    made.graph.initializer.extend(numpy_helper.from_array(w, name) for name, w in weights.items())
    return made


def assert_agrees(made, input_sets, **options):
    reference = onnxruntime.InferenceSession(made.SerializeToString())
    exe = supple.compile(made, **options)
    for vm in (supple.VM(exe, 2, checked=True), supple.VM(exe, 3)):
        for inputs in input_sets:
            for got, want in zip(vm.run(inputs).values(), reference.run(None, inputs), strict=True):
                tolerance = 1e-4 * np.abs(want).max(initial=1)
                np.testing.assert_allclose(got, want, rtol=0, atol=tolerance, strict=True)
    return exe


def kernels(exe, inputs):
    vm = supple.VM(exe, profile=True)
    vm.run(inputs)
    return vm.profile().calls


@pytest.mark.parametrize("target", TARGETS)
def test_large_products_in_blocks_and_chunks(target):
    made = model(
        "g (float[m, 777] x) => (float[m, 600] y) { p = MatMul(x, w)  y = Relu(p) }",
        w=normal(777, 600),
    )
    assert_agrees(made, [{"x": normal(m, 777)} for m in (1, 2, 3, 5, 149, 307)], target=target)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dilation", [1, 2])
def test_winograd_and_direct_convolution(target, dilation):
    made = model(
        f"""g (float[n, 20, h, w] x) => (float[n, 70, ?, ?] y) {{
          y = Conv<pads=[1, 2, 1, 0], dilations=[{dilation}, {dilation}]>(x, k, b) }}""",
        k=normal(70, 20, 3, 3),
        b=normal(70),
    )
    sizes = [(1, 3, 3), (1, 9, 14), (3, 37, 41)]
    assert_agrees(made, [{"x": normal(n, 20, h, w)} for n, h, w in sizes], target=target)


@pytest.mark.parametrize("target", TARGETS)
def test_attention_is_one_kernel_and_keeps_its_guard(target):
    made = model("""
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
    made = model("""
      g (float[1, 4, p, 16] past, float[1, l, 4, 16] new) => (float[1, 4, ?, 16] present) {
        heads = Transpose<perm=[0, 2, 1, 3]>(new)
        present = Concat<axis=2>(past, heads)
      }""")
    inputs = {"past": normal(1, 4, 99, 16), "new": normal(1, 1, 4, 16)}
    moved = sum(call.bytes for call in kernels(assert_agrees(made, [inputs]), inputs))
    assert moved == 2 * (inputs["past"].nbytes + inputs["new"].nbytes)


def test_a_dense_block_copies_each_part_once():
    made = model("""
      g (float[n, 32] a) => (float[n, 256] y) {
        b = Exp(a)   ab = Concat<axis=1>(a, b)
        c = Sin(ab)  abc = Concat<axis=1>(a, b, c)
        d = Cos(abc) y = Concat<axis=1>(a, b, c, d)
      }""")
    inputs = {"a": normal(50, 32)}
    assert len(kernels(assert_agrees(made, [inputs]), inputs)) == 4


@pytest.mark.parametrize("direction", [0, 1])
def test_a_recurrence_projects_its_inputs_in_blocks(direction):
    made = model(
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
    made = model(
        "g (float[11] x, float b) => (float y) { p = MatMul(x, w)  y = Add(p, b) }", w=normal(11)
    )
    assert_agrees(made, [{"x": normal(11), "b": np.array(2, np.float32)}])


def test_a_sequence_of_unknown_rank_is_joined():
    made = model("""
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
    made = model("g (float[m, 64] x) => (float[m, 64] y) { y = MatMul(x, w) }", w=normal(64, 64))
    supple.compile(made, target=target, dump=tmp_path)
    assembly = next(tmp_path.glob("*assembly.s")).read_text()
    tiles = re.findall(r"^helper\.(tile_\w+):(.*?)\.Lfunc_end", assembly, re.M | re.S)
    assert len(tiles) >= 12
    assert [name for name, code in tiles if re.search(r"%[yz]mm.*%rsp|%rsp.*%[yz]mm", code)] == []


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("inputs", "outputs"), [(1, 2), (2, 4), (4, 4), (16, 16), (8, 4), (3, 5)])
def test_grouped_convolution(target, inputs, outputs):
    made = model(
        f"""g (float[n, {8 * inputs}, h, w] x) => (float[n, {8 * outputs}, ?, ?] y) {{
          y = Conv<pads=[1, 1, 1, 1], strides=[1, 2], group=8>(x, k) }}""",
        k=normal(8 * outputs, inputs, 3, 3),
    )
    sizes = [(1, 1, 1), (2, 5, 41)]
    assert_agrees(made, [{"x": normal(n, 8 * inputs, h, w)} for n, h, w in sizes], target=target)
