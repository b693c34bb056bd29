"""Modules that are built in Python compute what NumPy does."""

import inspect
import itertools

import numpy as np
import pytest

import supple
from supple import ir
from supple.ir import op

n, m, k = ir.Dim("n"), ir.Dim("m"), ir.Dim("k")
RANDOM = np.random.default_rng(0)


def f32(*shape):
    return ir.tensor("float32", shape)


def floats(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def vm_of(entry, **options):
    return supple.VM(supple.compile(ir.build(entry), **options), 1, checked=True)


def assert_close(got, want):
    np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-5, strict=True)


W = floats(4, 3)
FORMULAS = {
    "arithmetic": lambda x: (1 - x * 2) / (abs(x) + 0.5) + (-x) ** 2 - 3 / (2 + x * x) + 2**x,
    "weights": lambda x: x @ W + W[0],
    "weights first": lambda x: W.T @ x.T,
    "numpy scalars": lambda x: np.float32(2) * x + np.float32(1),
    "comparisons": lambda x: ((x > 0) & (x <= 1)) | ((x < 0.5) ^ (x >= -1)) | ~(x < 9),
    "equality": lambda x: (x == x[:, :1]) != (x == 0),
    "dims as numbers": lambda x: x * x.shape[0] + (x.shape[0] // 2 - 1),
    "reshape": lambda x: x.reshape(-1, 2, 2).transpose(2, 0, -2).reshape([2, -1]),
    "sums": lambda x: x.sum(1, keepdims=True) + x.sum(0) + x.sum() + x.sum((-1, 0)),
    "counts": lambda x: (x > 0).sum(1),
    "extremes": lambda x: x.max(1) - x.min(-1) + x.mean(1) + x.mean(),
    "cast": lambda x: (x * 10).astype(np.int32) * 3,
    "new axes": lambda x: x[None, ..., None, 1:3],
    "positions": lambda x: x[-1, 2] + x[0] + x[:, -1][:, None],
    "rows": lambda x: x[np.array([[0, -1], [-1, 0]]), 1:],
    "mask": lambda x: x[x[:, 0] > 0] * 2,
    "half": lambda x: x[: x.shape[0] // 2],
}


@pytest.mark.parametrize("name", FORMULAS)
def test_a_formula_gives_what_it_gives_on_arrays(name):
    vm = vm_of(ir.function(f32(n, 4))(FORMULAS[name]))
    for rows in (1, 2, 7):
        x = floats(rows, 4)
        assert_close(vm.run({"x": x})["output0"], FORMULAS[name](x))


def test_slices_clamp_as_pythons_do():
    ends = (None, -9, -3, -1, 0, 2, 9)
    slices = [slice(*each) for each in itertools.product(ends, ends, (None, 2, -1, -3))]
    vm = vm_of(ir.function(f32(n))(lambda x: op.concat(*(x[each] for each in slices), axis=0)))
    for length in (0, 1, 3, 6, 12):
        x = floats(length)
        assert_close(vm.run({"x": x})["output0"], np.concatenate([x[each] for each in slices]))


def test_outputs_have_names_and_the_dims_theirs():
    @ir.function(f32(n, 4), f32(m, 4))
    def both(a, b):
        return {"joined": op.concat(a, b, axis=0), "rows": a.shape[0] + b.shape[0], "one": 1.0}

    exe = supple.compile(ir.build(both))
    assert [(each.name, each.shape) for each in exe.inputs] == [("a", ("n", 4)), ("b", ("m", 4))]
    assert exe.outputs[0].shape == ("n + m", 4)
    got = supple.VM(exe).run({"a": floats(2, 4), "b": floats(3, 4)})
    assert list(got) == ["joined", "rows", "one"]
    assert (got["rows"], got["one"].dtype) == (5, np.float32)


def test_a_dim_that_two_inputs_name_is_checked():
    vm = vm_of(ir.function(f32(n), f32(2 * n))(lambda a, b: a + b[::2]))
    assert vm.run({"a": floats(2), "b": floats(4)})["output0"].shape == (2,)
    with pytest.raises(supple.Error, match="axis 0 of input 'b' must be 4, but is 5"):
        vm.run({"a": floats(2), "b": floats(5)})


def test_a_run_time_error_names_the_line():
    @ir.function(f32(n, 2), f32(m, 2))
    def add(a, b):
        return a + b

    line = inspect.getsourcelines(add)[1] + 2
    with pytest.raises(supple.Error, match=f"test_ir_building.py, line {line}: cannot broadcast"):
        vm_of(add).run({"a": floats(2, 2), "b": floats(3, 2)})


def test_branches_on_dims_and_on_values():
    @ir.function(f32(n))
    def choose(x):
        short = ir.if_else(n > 2, lambda: x[:2], lambda: op.concat(x, x, x, axis=0))
        return ir.if_else(x.sum() > 0, lambda: (short, 1), lambda: (-short, 0))

    vm = vm_of(choose)
    for x in map(np.float32, ([1, 2, 3], [-1, -2, 0, 1], [5], [])):
        got, sign = vm.run({"x": x}), 1 if x.sum() > 0 else -1
        assert_close(got["output0"], sign * (x[:2] if len(x) > 2 else np.tile(x, 3)))
        assert got["output1"] == (sign > 0)


def test_python_may_branch_on_what_is_proved():
    @ir.function(f32(n))
    def first(x):
        assert not ir.knows(n > 0)
        ir.require(n > 0, "there are ", n, " elements")
        assert n > 0 and x.shape == (n,)
        return x[0]

    vm = vm_of(first)
    assert vm.run({"x": np.float32([4, 5])})["output0"] == 4
    with pytest.raises(supple.Error, match="there are 0 elements"):
        vm.run({"x": floats(0)})


def test_match_shape_binds_new_dims_and_checks_the_others():
    @ir.function(f32(None, None))
    def square(x):
        x = ir.match_shape(x, [k, k])
        at = ir.match_shape(op.nonzero(x[0] > 0), [m])
        return x[at].reshape(m * k), m

    vm = vm_of(square)
    x = np.float32([[1, -1, 2], [3, 4, 5], [6, 7, 8]])
    got = vm.run({"x": x})
    assert_close(got["output0"], x[[0, 2]].ravel())
    assert got["output1"] == 2
    with pytest.raises(supple.Error, match="axis 1 of the value must be 2, but is 3"):
        vm.run({"x": x[:2]})


def test_a_tail_call_runs_in_constant_stack():
    times = ir.Dim("times")

    @ir.function(f32(n), times, returns=f32(n))
    def count(x, times):
        return ir.if_else(times == 0, lambda: x, lambda: count(x + 1, times - 1))

    @ir.function(f32(n), ir.tensor("int64", []))
    def main(x, steps):
        return count(x, *ir.match_values(steps))

    exe = supple.compile(ir.build(main))
    assert "tail_call" in exe.disassemble()
    vm = supple.VM(exe)
    assert_close(
        vm.run({"x": np.float32([1]), "steps": np.int64(200_000)})["output0"], np.float32([200_001])
    )
    with pytest.raises(supple.Error, match="dim times of @count must be at least 0, but is -1"):
        vm.run({"x": np.float32([1]), "steps": np.int64(-1)})


def test_functions_take_their_dims_from_their_arguments():
    @ir.function((f32(n, k), f32(k, m)), f32())
    def product(pair, scale=2):
        a, b = pair
        return a @ b * scale / k

    @ir.function(f32(n, 4))
    def main(x):
        return product((product((x, W)), W.T), scale=3)

    x = floats(5, 4)
    assert_close(vm_of(main).run({"x": x})["output0"], (x @ W * 2 / 4) @ W.T)
    assert set(ir.build(main).functions) == {"main", "product"}


def test_two_functions_call_each_other():
    flag = ir.tensor(bool, [])

    @ir.function(k, returns=flag)
    def even(k):
        return ir.if_else(k == 0, lambda: True, lambda: odd(k - 1))

    @ir.function(k, returns=flag)
    def odd(k):
        return ir.if_else(k == 0, lambda: False, lambda: even(k - 1))

    vm = vm_of(ir.function(f32(n))(lambda x: even(n)))
    assert [bool(vm.run({"x": floats(i)})["output0"]) for i in range(4)] == [True, False] * 2


def test_data_types_go_in_and_out():
    List = ir.DataType("List")
    Nil, Cons = List.constructor("Nil"), List.constructor("Cons", f32(None), List)

    @ir.function(List, List, returns=List)
    def reverse(rest, done):
        return ir.match(rest, Nil=lambda: done, Cons=lambda x, r: reverse(r, Cons(x * 2, done)))

    given = supple.Data("Cons", floats(1), supple.Data("Cons", floats(3), supple.Data("Nil")))
    got = vm_of(ir.function(List)(lambda x: reverse(x, Nil()))).run({"x": given})["output0"]
    assert_close(got.fields[0], 2 * given.fields[1].fields[0])
    assert_close(got.fields[1].fields[0], 2 * given.fields[0])
    assert got.fields[1].fields[1].constructor == "Nil"


def test_sequences_and_strings():
    @ir.function(ir.sequence(f32(None)), ir.tensor(str, [n]))
    def main(parts, words):
        joined = op.sequence_concat(op.sequence_append(parts, W[0]), dims=[0, 0])
        return joined * 2, op.where(words == "a", np.array(["é"]), words)

    parts = [floats(2), floats(0)]
    got = vm_of(main).run({"parts": parts, "words": np.array(["b", "a"])})
    assert_close(got["output0"], 2 * np.concatenate([*parts, W[0]]))
    assert list(got["output1"]) == ["b", "é"]


def test_weights_are_copied_when_they_are_used_and_equal_ones_are_kept_once():
    buffer = floats(100)
    before = buffer.copy()

    @ir.function(f32(100))
    def main(x):
        first, again = ir.constant(buffer), ir.constant(buffer.copy())
        assert first is again
        buffer[:] = 1
        return x * first + buffer

    x = floats(100)
    assert_close(vm_of(main).run({"x": x})["output0"], x * before + 1)


def test_every_hint_applies_to_a_module():
    module = ir.build(ir.function(f32(n, 4), f32(1, 4))(lambda x, y: (x @ W, y @ W)))
    assert supple.compile(module, dims={"n": 2}).inputs[0].shape == (2, 4)
    hints = {"bounds": {"n": (1, 8), "b": (1, 4)}, "preferred": [{"n": 3}], "dynamic": {"y:0": "b"}}
    exe = supple.compile(module, **hints)
    assert supple.inspect(exe).peak_bytes is not None
    vm = supple.VM(exe, checked=True)
    for rows in (3, 4):
        x, y = floats(rows, 4), floats(rows - 1, 4)
        got = vm.run({"x": x, "y": y})
        assert_close(got["output0"], x @ W)
        assert_close(got["output1"], y @ W)
    with pytest.raises(
        supple.Error, match="is 9, but the model was compiled for a size from 1 to 8"
    ):
        vm.run({"x": floats(9, 4), "y": floats(1, 4)})
