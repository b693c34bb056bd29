"""A mistake in building a module is an error at the line that made it, and nothing crashes."""

import random
import re
import traceback

import numpy as np
import pytest

import supple
from supple import ir
from supple.ir import op

n, k = ir.Dim("n"), ir.Dim("k")
ROWS = ir.tensor("float32", [n, 4])
Tree = ir.DataType("Tree")
Leaf = Tree.constructor("Leaf", ir.tensor("float32", [2]))


@ir.function(ROWS)
def double(x):
    return x + x


@ir.function(ROWS)
def endless(x):
    return endless(x)


def from_an_arm(x):
    kept = []
    ir.if_else(n > 1, lambda: kept.append(x + 1) or x, lambda: x)
    return kept[0]


def nested(x, depth):
    for _ in range(depth):
        x = (x,)
    return x


def vector(size):
    return ir.tensor("float32", [size])


def foreign_type():
    return ir.build(ir.function(Tree)(lambda x: x)).functions["main"].parameters[0].type


def holder_of(field):
    holder = ir.DataType("Holder")
    holder.constructor("Hold", field)
    return holder


def run(module, **inputs):
    return supple.VM(supple.compile(module), checked=True).run(inputs)["output0"]


MISTAKES = {
    "cannot multiply [n, 4] by [5, 3]": lambda x: x @ np.ones((5, 3), np.float32),
    "cannot combine float32 with float64": lambda x: x + np.ones(4),
    "cannot broadcast [n, 4] with [3]": lambda x: x * np.ones(3, np.float32),
    "0.5 is not a value of type int32": lambda x: x.astype("int32") * 0.5,
    "300 is not a value of type uint8": lambda x: x.astype("uint8") + 300,
    "`/` takes floats": lambda x: x.astype("int32") / 2,
    "expected an ir.Value, an array, a number or a dim, got [1, 2]": lambda x: x + [1, 2],
    "cannot reshape [4] to [5]": lambda x: x[0].reshape(5),
    "no axis can have the size -2": lambda x: x.reshape(-2, 2),
    "axis: expected an integer from -2 to 1, got 2": lambda x: x.sum(2),
    "reduce: attribute 'by' is missing": lambda x: op.reduce(x, axes=[0]),
    "tanh: there is no attribute 'axis'": lambda x: op.tanh(x, axis=0),
    "add: expected 2 operands, but got 1": lambda x: op.add(x),
    "does not have 9 elements": lambda x: op.slice(x[0], starts=[0], steps=[1], shape=[9]),
    "one for a tensor of rank 2": lambda x: x[0, 0, 0],
    "index 4 is out of range": lambda x: x[:, 4],
    "a step must not be 0": lambda x: x[::0],
    "an index must hold integers": lambda x: x[x[0]],
    "only a tuple can be unpacked": lambda x: tuple(x),
    "only a run knows a value": lambda x: x if x.sum() > 0 else -x,
    "only a run knows `n >= 3`": lambda x: x if n > 2 else -x,
    "the dim k is not bound here": lambda x: x.reshape(k, 2),
    "a condition must be one bool": lambda x: ir.if_else(x > 0, lambda: x, lambda: x),
    "the branches have different types": lambda x: ir.if_else(n > 2, lambda: x, lambda: x > 0),
    "a branch that has ended": lambda x: from_an_arm(x) + 1,
    "cannot match f32[n]": lambda x: ir.match_shape(x, [n]),
    "axis 1 of the value must be 5, but is 4": lambda x: ir.match_shape(x, [k, 5]),
    "expected a fixed number of integers": lambda x: ir.match_values(x),
    "double takes (f32[n, 4],), not (f32[4],)": lambda x: double(x[0]),
    "too many positional arguments": lambda x: double(x, x),
    "Leaf must be 2, but is 4": lambda x: Leaf(x[0]),
    "Tree needs the cases Leaf, not Node": lambda x: ir.match(Leaf(x[0, :2]), Node=lambda: x),
    "cannot match on a value of type f32[n, 4]": lambda x: ir.match(x, Leaf=lambda y: y),
    "a type may be nested 100 deep": lambda x: ir.constant(op.sequence_make(nested(x, 200))),
    "shift_left: it does not take bool": lambda x: op.shift_left(x > 0, x > 1),
    "only a constant has elements": lambda x: x.numpy(),
    "join conditions, not `n` and `1`": lambda x: x[: n & 1],
    "`n` is a dim, which goes with integers": lambda x: x if n == 3.0 else -x,
    "for floats or arrays, make it a value": lambda x: np.ones(2) * n,
    "1.7 is not a value of type int32": lambda x: ir.constant([1, 1.7], "int32"),
    "256 is not a value of type uint8": lambda x: ir.constant(np.int64([256]), "uint8"),
    "-1 is not a value of type uint64": lambda x: x.astype("uint64") + -1,
    "10000000000.0 is not a value of type float16": lambda x: x.astype("float16") * 1e10,
    "9223372036854775808 is not a value of type int64": lambda x: x[2**63],
    "no block can have the size": lambda x: op.repeat(x, axis=1, block=2**62, length=1),
    "dim k is not bound": lambda x: ir.match_shape(x, [2 * k, 4]),
}


@pytest.mark.parametrize("words", MISTAKES)
def test_the_error_is_raised_at_the_line(words):
    mistake = MISTAKES[words]
    with pytest.raises(supple.Error, match=re.escape(words)) as caught:
        ir.build(ir.function(ROWS)(mistake))
    lines = [f.lineno for f in traceback.extract_tb(caught.tb) if f.filename == __file__]
    assert lines[-1] == mistake.__code__.co_firstlineno


@pytest.mark.parametrize(
    ("words", "deed"),
    [
        ("endless is recursive, so it must declare", lambda: ir.build(endless)),
        ("only within an `ir.function`", lambda: op.tanh(np.float32(1))),
        ("a function under `@ir.function", lambda: ir.build(lambda x: x)),
        ("needs a type for each parameter", lambda: ir.function(ROWS)(lambda x, y: x)),
        ("expected a type", lambda: ir.function(lambda x: x)),
        ("returns nothing", lambda: ir.build(ir.function(ROWS)(lambda x: None))),
        ("input 'x' cannot be a dim", lambda: ir.build(ir.function(n)(lambda x: x))),
        ("no tensor can hold real", lambda: ir.tensor("real", [])),
        ("no axis can have the size -1", lambda: ir.tensor("float32", [-1])),
        (
            "output 'output0' must be Tree",
            lambda: ir.build(ir.function(ROWS, returns=Tree)(lambda x: x)),
        ),
        ("starts with a capital", lambda: ir.build(ir.function(ir.DataType("if"))(lambda x: x))),
        ("has no constructor", lambda: ir.build(ir.function(ir.DataType("None"))(lambda x: x))),
        ("dim k is not bound", lambda: ir.build(ir.function(ROWS, returns=vector(k))(lambda x: x))),
        ("dim n is not bound", lambda: ir.build(ir.function(vector(n + 1))(lambda x: x))),
        ("there is no type Tree", lambda: ir.build(ir.function(foreign_type())(lambda x: x))),
        (
            "there is no type Tree",
            lambda: ir.build(ir.function(ir.sequence((foreign_type(),)))(lambda x: x)),
        ),
        (
            "there is no type Tree",
            lambda: ir.build(ir.function(holder_of(foreign_type()))(lambda x: x)),
        ),
        ("a type comes from", lambda: ir.Type("f32[2]")),
        ("must be a value or None", lambda: ir.rewrite(lambda value: False)(ir.build(double))),
        ("use `is`", lambda: next(ir.build(double).walk()) in list(ir.build(double).walk())),
    ],
)
def test_a_mistake_around_a_function(words, deed):
    with pytest.raises(supple.Error, match=re.escape(words)):
        deed()


def test_a_value_of_one_function_cannot_be_used_in_another():
    @ir.function(ROWS)
    def outer(x):
        return ir.function(ROWS)(lambda y: x + y)(x)

    with pytest.raises(supple.Error, match="belongs to another function"):
        ir.build(outer)


def test_a_misspelt_operator_gets_a_hint():
    with pytest.raises(AttributeError, match="did you mean 'sigmoid'"):
        _ = op.sigmod
    assert "and_" in dir(op) and "matmul_packed" not in dir(op)


def test_a_caught_mistake_leaves_no_check_behind():
    takes_three = ir.function(ir.tensor("float32", [3, 5]))(lambda y: y)
    tries = [
        lambda x: x + np.ones((3, 5), np.float32),
        lambda x: ir.match_shape(x, [3, 5]),
        lambda x: x.T[9, 7],
        takes_three,
    ]

    @ir.function(ROWS)
    def main(x):
        for each in tries:
            with pytest.raises(supple.Error):
                each(x)
        return x + 1

    assert run(ir.build(main), x=np.ones((2, 4), np.float32)).sum() == 16


def test_a_rule_that_declines_leaves_no_check_behind():
    @ir.rewrite
    def picky(value):
        if value.op == "tanh":
            return value.operands[0]
        value.reshape(3, 4)

    module = picky(ir.build(ir.function(ROWS)(lambda x: op.tanh(x + 1))))
    assert run(module, x=np.ones((2, 4), np.float32)).sum() == 16


def test_a_dim_must_fit_the_integers_beside_it():
    module = ir.build(ir.function(ir.tensor("int8", [n]))(lambda x: x + n))
    assert run(module, x=np.zeros(127, np.int8))[0] == 127
    with pytest.raises(supple.Error, match="128 is not a value of type int8"):
        run(module, x=np.zeros(128, np.int8))


def test_a_formula_may_use_the_dim_of_a_later_input():
    module = ir.build(ir.function(vector(n + 1), vector(n))(lambda x, y: op.where(n > 1, x[1:], y)))
    assert list(run(module, x=np.float32([1, 2, 3]), y=np.float32([4, 5]))) == [2, 3]
    assert list(run(module, x=np.float32([1, 2]), y=np.float32([4]))) == [4]
    with pytest.raises(supple.Error, match="axis 0 of input 'x' must be 3, but is 2"):
        run(module, x=np.float32([1, 2]), y=np.float32([4, 5]))


def test_no_kernel_relies_on_a_check_that_follows_a_bounded_result():
    @ir.function(ROWS)
    def main(x):
        doubled, found = x * 2, op.nonzero(x[0] > 0)
        ir.require(n == 100_000, "too few rows")
        return doubled, found + 1

    vm = supple.VM(supple.compile(ir.build(main)), checked=True)
    with pytest.raises(supple.Error, match="too few rows"):
        vm.run({"x": np.ones((2, 4), np.float32)})


def test_checks_that_no_size_passes_are_an_error_of_the_run():
    @ir.function(ir.tensor("float32", [n, 4, 2]))
    def main(x):
        product = x @ np.ones((2, 2, 3), np.float32)
        ir.require(n == 0)
        return product

    vm = supple.VM(supple.compile(ir.build(main)), checked=True)
    with pytest.raises(supple.Error, match="no sizes pass both .* cannot broadcast"):
        vm.run({"x": np.ones((2, 4, 2), np.float32)})


INPUTS = {
    "x": (ROWS, np.float32([[1, -2, 3, 0], [5, 0.5, -1, 2]])),
    "image": (
        ir.tensor("float32", [1, n, 4, 2]),
        np.arange(16, dtype=np.float32).reshape(1, 2, 4, 2),
    ),
    "i": (ir.tensor("int64", [n]), np.int64([1, 0])),
    "b": (ir.tensor(bool, [4]), np.array([True, False, True, True])),
    "half": (ir.tensor("float16", [2, 2]), np.float16([[1, 2], [3, 4]])),
    "words": (ir.tensor(str, [n]), np.array(["1", "a b"])),
}
STRUCTURAL = [
    "broadcast",
    "cast",
    "bitcast",
    "concat",
    "conv",
    "cumulate",
    "extend",
    "fourier",
    "from_dims",
    "gather",
    "iota",
    "matmul",
    "nonzero",
    "overwrite",
    "pad",
    "pool",
    "reduce",
    "repeat",
    "reshape",
    "scatter",
    "slice",
    "split_strings",
    "top_k",
    "transpose",
]
WORDS = {
    "by": ["add", "max", "mul", "or"],
    "dtype": ["float32", "float64", "int64", "int32", "uint8", "int4", "bool", "float16", "string"],
    "mode": ["wrap", "edge", "reflect"],
}


def attempt(chance, operator, operands):
    """Guesses attributes until the operator takes them, or gives up. Most guesses are mistakes."""
    shape = operands[0].type.shape or () if operands and isinstance(operands[0], ir.Value) else ()
    given = {}
    for _ in range(40):
        try:
            return operator(*operands, **given)
        except supple.Error as error:
            assert not isinstance(error, supple.InternalError), (operator, operands, given)
            named = re.search(r"attribute '(\w+)'", str(error))
        if not named and not given:
            return None
        name = named[1] if named else chance.choice(list(given))
        sizes = [0, 1, 1, 1, 2, -1, n, *filter(lambda size: size is not None, shape)]
        if chance.random() < 0.2:
            sizes = [3, -3, 2**40, 2**62, -(2**63), 2**63 - 1, n - 1, n - 3, 2 * n, k]
        count = chance.choice([1, 1, len(shape), len(shape), max(len(shape) - 2, 0), 0, 3])
        given[name] = (
            chance.choice(WORDS[name]) if name in WORDS else chance.choices(sizes, k=count)
        )
    return None


def scribble(chance, *inputs):
    values = [*inputs, np.ones((1, 2, 2, 3), np.float32), np.int64([0]), np.float32(2), 1]
    start = len(values)
    while len(values) < start + 5:
        operator = getattr(op, chance.choice(chance.choice([dir(op), STRUCTURAL, STRUCTURAL])))
        for count in chance.sample([0, 1, 1, 2, 2, 2, 2, 3, 3, 4], 10):
            if isinstance(
                made := attempt(chance, operator, chance.choices(values, k=count)), ir.Value
            ):
                values.append(made)
                break
    return tuple(values[start:])


def scribbled(seed):
    def main(x, image, i, b, half, words):
        return scribble(random.Random(seed), x, image, i, b, half, words)

    return ir.build(ir.function(*(type for type, _ in INPUTS.values()))(main))


def outcome(module, optimize):
    try:
        vm = supple.VM(
            supple.compile(module, optimize=optimize), 1, checked=True, memory_limit=2**28
        )
        return [
            np.shape(x)
            for x in vm.run({key: x for key, (_, x) in INPUTS.items()}).values()
            if isinstance(x, np.ndarray)
        ]
    except supple.Error as error:
        assert not isinstance(error, supple.InternalError), module
        return None


@pytest.mark.parametrize(
    "seed", [*range(20), *(pytest.param(i, marks=pytest.mark.deep) for i in range(20, 1000))]
)
def test_whatever_is_accepted_runs_or_is_refused(seed):
    module = scribbled(seed)
    plain, optimized = outcome(module, False), outcome(module, True)
    assert plain is None or optimized is None or plain == optimized
