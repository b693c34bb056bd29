"""Inputs that declare no shape work at every rank, without a kernel for each combination."""

import itertools

import numpy as np
import pytest

import supple
from onnx_text import parse
from single_node import RANDOM, floats

SHAPES = [(), (3,), (2, 1), (2, 2, 3), (2, 1, 1, 3), (1, 2, 1, 2, 1), (2, 1, 2, 1, 1, 3)]


def compiled(inputs, nodes, most_kernels, tmp_path, **weights):
    """`inputs` are floats unless they name a type. Gives a function of them in that order."""
    typed = [each.split() if " " in each else ["float", each] for each in inputs]
    declared = ", ".join(f"{kind}[] {name}" for kind, name in typed)
    model = parse(f"g ({declared}) => (float[] y) {{ {nodes} }}", **weights)
    vm = supple.VM(supple.compile(model, dump=tmp_path), checked=True)
    fused = next(tmp_path.glob("*fuse*")).read_text()
    assert 0 < fused.count("kernel @") <= most_kernels
    names = [name for _, name in typed]
    return lambda *values: vm.run(dict(zip(names, map(np.asarray, values), strict=True)))["y"]


def assert_close(got, want):
    np.testing.assert_allclose(got, np.asarray(want, np.float32), 1e-5, 1e-5, strict=True)


def random_operands(count):
    """Any ranks up to each highest one."""
    for highest in [*range(len(SHAPES))] * 3:
        yield [floats(*SHAPES[i]) for i in RANDOM.integers(0, highest + 1, count)]


def test_a_sum_of_ten(tmp_path):
    names = [f"x{i}" for i in range(10)]
    run = compiled(names, f"y = Sum({', '.join(names)})", 1, tmp_path)
    for operands in random_operands(10):
        assert_close(run(*operands), sum(operands))
    with pytest.raises(supple.Error, match=r"\(Sum\): cannot broadcast"):
        run(floats(2), *[floats(3)] * 9)
    with pytest.raises(supple.Error, match=r"\(Sum\): the rank of input 9 cannot be 7"):
        run(*[floats(3)] * 9, floats(*[1] * 7))


def test_a_chain_is_fused(tmp_path):
    nodes = """p = Mul(a, b) q = Tanh(p) m = Less(q, c) r = Where(m, a, d) s = Add(r, w)
               t = Clip(s, low, high) y = Max(t, q)"""
    w = floats(3)
    run = compiled([*"abcd", "low", "high"], nodes, 2, tmp_path, w=w)
    for a, b, c, d in random_operands(4):
        q = np.tanh(a * b)
        want = np.maximum(np.clip(np.where(q < c, a, d) + w, -1, 1), q)
        assert_close(run(a, b, c, d, np.float32(-1), np.float32([1])), want)


def test_a_product_at_every_pair_of_ranks(tmp_path):
    run = compiled(["a", "b"], "y = MatMul(a, b)", 1, tmp_path)
    for first, second in itertools.product(range(1, 7), repeat=2):
        a, b = floats(*(2, 1, 3, 2, 5, 4)[-first:]), floats(*(1, 2, 3, 1, 4, 6)[-second:])
        b = b if second > 1 else floats(4)
        assert_close(run(a, b), a @ b)
    with pytest.raises(supple.Error, match=r"\(MatMul\): input 1 must have rank 1 or more"):
        run(floats(1), floats())


def test_a_chain_of_products(tmp_path):
    w, v = floats(4, 4), floats(4)
    nodes = "p = MatMul(a, w) q = Relu(p) r = MatMul(q, b) s = Add(r, c) y = MatMul(s, v)"
    run = compiled(["a", "b", "c"], nodes, 5, tmp_path, w=w, v=v)
    for shapes in [(4,), (4, 4), ()], [(3, 4), (2, 4, 4), (4,)], [(2, 4, 4), (4,), (3, 1, 1)]:
        a, b, c = (floats(*shape) for shape in shapes)
        assert_close(run(a, b, c), (np.maximum(a @ w, 0) @ b + c) @ v)


def test_a_concatenation(tmp_path):
    names = [f"x{i}" for i in range(6)]
    run = compiled(names, f"y = Concat<axis = -1>({', '.join(names)})", 18, tmp_path)
    for shape in SHAPES[1:]:
        parts = [floats(*shape[:-1], length) for length in range(6)]
        assert_close(run(*parts), np.concatenate(parts, -1))
    with pytest.raises(supple.Error, match="input 5 must have rank 1, but has rank 2"):
        run(*[floats(2)] * 5, floats(1, 2))


def test_parameters_that_broadcast_to_the_input(tmp_path):
    run = compiled(["x", "scale", "shift"], "y = LayerNormalization(x, scale, shift)", 12, tmp_path)
    for shape in (5,), (2, 5), (3, 1, 2, 5):
        x, scale, shift = floats(*shape), floats(5), floats(*shape[-2:])
        centered = x - x.mean(-1, keepdims=True)
        want = centered / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * scale + shift
        assert_close(run(x, scale, shift), want)


def test_a_loop_is_imported_once(tmp_path):
    nodes = """y = Loop(n, go, a) <body = trip (int64 i, bool c, float[] v) => (bool c, float[] w) {
        w = If(go) <then_branch = yes () => (float[] p) { p = Add(v, b) },
                    else_branch = no () => (float[] v) {}> }>"""
    run = compiled(["int64 n", "bool go", "a", "b"], nodes, 2, tmp_path)
    for a, b in random_operands(2):
        assert_close(run([2], True, a, b), a + b + b)
        assert_close(run(2, [[False]], a, b), a)


def test_a_scan(tmp_path):
    nodes = """y = Scan(a, b, c) <num_scan_inputs = 3, scan_input_axes = [0, -1, 0],
        body = step (float[] p, float[] q, float[] r) => (float[] s) { s = Sum(p, q, r) }>"""
    run = compiled(["a", "b", "c"], nodes, 40, tmp_path)
    a, b, c = floats(4), floats(3, 4), floats(4, 2, 1)
    assert_close(run(a, b, c), a[:, None, None] + b.T[:, None] + c)
    with pytest.raises(supple.Error, match="differ in length: 4 and 2"):
        run(a, b, floats(2))


def small_integers(*shape):
    return RANDOM.integers(0, 20, shape, np.uint8)


def test_a_product_of_integers(tmp_path):
    inputs = [f"uint8 {name}" for name in ("a", "b", "a0", "b0")]
    run = compiled(inputs, "p = MatMulInteger(a, b, a0, b0) y = Cast<to = 1>(p)", 4, tmp_path)
    for shapes in [
        [(3, 4), (4, 5), (), (5,)],
        [(2, 3, 4), (2, 4, 5), (2, 3, 1), (2, 1, 5)],
        [(4,), (2, 4, 5), (1,), ()],
        [(2, 1, 3, 4), (4,), (), (1,)],
    ]:
        a, b, a0, b0 = (small_integers(*shape) for shape in shapes)
        assert_close(run(a, b, a0, b0), (a.astype(int) - a0) @ (b.astype(int) - b0))
    a, b, rows = small_integers(3, 4), small_integers(4, 3), small_integers(3)
    assert_close(run(a, b, rows, np.uint8(0)), (a.astype(int) - rows[:, None]) @ b)
    with pytest.raises(supple.Error, match=r"\(MatMulInteger\): cannot broadcast"):
        run(a, b, small_integers(2), np.uint8(0))


def test_a_scale_for_the_tensor_or_for_each_channel(tmp_path):
    run = compiled(["uint8 x", "s", "uint8 z"], "y = DequantizeLinear(x, s, z)", 7, tmp_path)
    for shape in SHAPES:
        x, scale, zero = small_integers(*shape), floats(), small_integers(1)
        assert_close(run(x, scale, zero), (x.astype(int) - zero[0]) * scale)
    x, scale, zero = small_integers(2, 3, 4), floats(3), small_integers(3)
    assert_close(run(x, scale, zero), (x.astype(int) - zero[:, None]) * scale[:, None])


def test_indices_of_every_rank(tmp_path):
    run = compiled(["x", "int64 i"], "y = Gather<axis = -1>(x, i)", 6, tmp_path)
    for data, listed in itertools.product(SHAPES[1:], SHAPES):
        x, indices = floats(*data), RANDOM.integers(-data[-1], data[-1], listed)
        assert_close(run(x, indices), np.take(x, indices, -1))


def test_ranks_that_an_operator_does_not_take_fail_only_when_they_are_given():
    text = "g (float[] a, float[] b) => (float[] y) { y = com.microsoft.CDist(a, b) }"
    vm = supple.VM(supple.compile(parse(text, {"com.microsoft": 1})))
    a, b = floats(2, 3), floats(4, 3)
    assert_close(vm.run({"a": a, "b": b})["y"], np.square(a[:, None] - b).sum(-1))
    with pytest.raises(supple.Error, match=r"input 1 \('b'\) must have rank 2"):
        vm.run({"a": a, "b": np.asarray(floats())})
