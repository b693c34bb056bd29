"""Integer arithmetic, and casts among the element types."""

import platform

import numpy as np
from onnx.helper import np_dtype_to_tensor_dtype

from ..builder import BOOL, FLOAT, INT
from ..evaluate import require
from . import pattern
from .elementwise import COMPARISONS

INTEGERS = [np.int8, np.int16, np.int32, np.int32, np.int64, np.int64]
INTEGERS += [np.uint8, np.uint16, np.uint32, np.uint64]


def cast(g, x, dtype):
    return g.Cast(x, to=np_dtype_to_tensor_dtype(np.dtype(dtype)))


def _integers(g):
    found = g.find(lambda x: x.dtype.kind in "iu")
    return found if found and g.chance(0.7) else g.pick(dtype=g.choice(INTEGERS))


def _divisor(g, x):
    if g.chance(0.5):
        return g.choice([1, 2, 3, 7] if x.dtype.kind == "u" else [1, 2, 3, 8, -2, -3])
    # Setting the lowest bit rules out 0, and the next one's being clear rules out -1.
    return g.BitwiseOr(g.Mul(g.partner(x), 4), 1)


@pattern(2)
def arithmetic(g):
    x = _integers(g)
    for _ in range(g.randint(1, 3)):
        kind = g.random()
        if kind < 0.5:
            ops = ["Add", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "Mul", "Sub"]
            x = g.op(g.choice(ops + ["Max", "Min"] * (x.dtype.itemsize != 2)), x, g.partner(x))
        elif kind < 0.8:
            x = g.op(g.choice(["Div", "Mod"]), x, _divisor(g, x))
        elif x.dtype.kind == "u":
            x = g.BitShift(x, g.randint(0, 3), direction=g.choice(["LEFT", "RIGHT"]))
        else:
            x = g.op(g.choice(["Abs", "BitwiseNot", "Neg", "Sign"]), x)
    return x


@pattern(0.5)
def compared(g):
    x = g.pick(dtype=g.choice([np.int32, INT]))
    return g.Where(g.op(g.choice(COMPARISONS), x, g.partner(x)), x, g.partner(x))


@pattern(0.5)
def reduced(g):
    x = g.pick(1, dtype=g.choice([np.int32, INT]))
    op = g.choice(["ReduceMax", "ReduceMin", "ReduceSum"])
    return g.op(op, x, [g.axis(x, least=op != "ReduceSum")], keepdims=g.randint(0, 1))


@pattern(2)
def to_float(g):
    found = g.find(lambda x: x.dtype != FLOAT)
    return cast(g, found or g.pick(dtype=g.choice([BOOL, *INTEGERS])), FLOAT)


@pattern()
def casts(g):
    x = g.pick(dtype=None, exact=True)
    for _ in range(g.randint(1, 3)):
        dtype = np.dtype(g.choice([BOOL, FLOAT, *INTEGERS]))
        if x.dtype.kind == "f" and dtype.kind in "iu":
            # Floats outside the integer's range have a pattern of their own.
            x = g.Clip(x, 0 if dtype.kind == "u" else -100, 100)
        x = cast(g, x, dtype)
    return x


@pattern(0.5)
def cast_out_of_range(g):
    """ONNX leaves these open, so ONNX Runtime on x86 is the measure."""
    require(platform.machine() == "x86_64")
    dtype, shape = np.dtype(g.choice(INTEGERS)), g.pick(1, 3).shape
    values = [0.5, -1, 127.5, 128, -129, 255, 256, 300.75, -200, 32768, 65536, 7e4, -7e4, 2e9, -2e9]
    # To uint32, its vector code and its scalar code part ways beyond int32.
    if dtype != np.uint32:
        values += [2**31, 3e9, -3e9, 5e9, 1e19, -1e19, 1e30, np.inf, -np.inf, np.nan]
    x = g.drawn(lambda run: g.numbers.choice(values, [dim[run] for dim in shape]), FLOAT)
    return cast(g, x, dtype)


@pattern(0.5)
def mean(g):
    """The sum of a row may be beyond the type. ONNX Runtime adds in float64."""
    dtype, shape = g.choice([np.int32, INT]), g.pick(1, 3).shape
    base = g.choice([0, 2**31 - 100, -(2**31) + 100, 1_700_000_000])
    x = g.drawn(lambda run: base + g.numbers.integers(-99, 100, [dim[run] for dim in shape]), dtype)
    return g.ReduceMean(x, [g.axis(x, least=1)], keepdims=g.randint(0, 1))


@pattern(0.5)
def doubles(g):
    x = cast(g, g.pick(), np.float64)
    x = g.op(g.choice(["Add", "Max", "Mul", "Sub"]), x, g.partner(x))
    return cast(g, g.op(g.choice(["Abs", "Neg", "Sigmoid", "Sin", "Tanh"]), x), FLOAT)


@pattern(0.5)
def halves(g):
    """ONNX Runtime skips roundings to float16, so these are small integers that need none."""
    x = cast(g, g.Round(g.Clip(g.pick(1, exact=True), -5, 5)), np.float16)
    x = g.op(g.choice(["Add", "Max", "Mul"]), x, g.choice([x, 2]))
    return cast(g, g.Transpose(x) if g.chance(0.5) else x, FLOAT)
