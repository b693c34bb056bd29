"""The heavy operators on other types than float32, and integers at the ends of their ranges."""

import numpy as np

from ..builder import FLOAT, INT
from ..evaluate import require
from ..graph import RUNS, is_static
from . import pattern
from .elementwise import COMPARISONS
from .integers import INTEGERS, cast

_NUMBERS = [np.float64, np.float64, np.float16, np.int32, np.int64, np.int8, np.uint8]
_HALF_TOLERANCE = 5e-3
"""Engines differ in which of half a dozen results they round to float16."""


def _whole(g, shape, dtype):
    """Numbers so small that float16 holds their products and sums."""
    samples = [g.numbers.integers(0, 3, [dim[run] for dim in shape]) for run in range(RUNS)]
    return g.given(samples, dtype)


@pattern(0.7)
def product(g):
    dtype = g.choice([np.float64, np.float16, np.int32, np.int64, np.uint32])
    rows, depth, columns = g.dim(37), g.dim(37, least=1), g.dim(37)
    a = _whole(g, [*[g.dim(3)] * g.randint(0, 1), rows, depth], dtype)
    b = _whole(g, [depth, columns], dtype)
    if all(map(is_static, b.shape)) and g.chance(0.7):
        b = g.constant(b.samples[0], dtype)
    return cast(g, g.MatMul(a, b), FLOAT)


@pattern()
def along_an_axis(g):
    x = _whole(g, g.pick(1, 3).shape, g.choice(_NUMBERS))
    require(all(map(min, x.shape)))
    axis = g.axis(x)
    forms = [
        lambda: g.op(g.choice(["ReduceMax", "ReduceMin", "ReduceSum", "ReduceL1"]), x, [axis]),
        lambda: g.op(g.choice(["ArgMax", "ArgMin"]), x, axis=axis),
        lambda: g.CumSum(x, np.int64(axis), reverse=g.randint(0, 1)),
        lambda: g.TopK(x, [1], axis=axis, outputs=2),
        lambda: g.NonZero(x),
        lambda: g.Pad(x, [1, 0] * x.rank, mode=g.choice(["constant", "edge"])),
        lambda: g.Clip(x, 1, 1),
        lambda: g.Where(g.Equal(x, g.partner(x, exact=True)), x, 2),
    ]
    return g.choice(forms)()


@pattern(0.4)
def double_rows(g):
    x = cast(g, g.pick(1), np.float64)
    axis = g.axis(x, least=1)
    forms = [
        lambda: g.Softmax(x, axis=axis),
        lambda: g.Sub(x, g.ReduceMean(x, [axis])),
        lambda: g.op(g.choice(["Log", "Sqrt", "Reciprocal"]), g.Add(g.Abs(x), 1)),
        lambda: g.Pow(g.Exp(g.Min(x, 1)), 1.5),
    ]
    return cast(g, g.choice(forms)(), FLOAT)


@pattern()
def half_norm(g):
    """Written out, as exporters do. The squares of wild data are beyond float16."""
    x = g.input([g.dim(9), g.dim(65, least=8)], np.float16)
    if g.chance(0.6):
        x = g.Sub(x, g.ReduceMean(x, [-1]))
    variance = g.ReduceMean(g.Pow(x, 2) if g.chance(0.5) else g.Mul(x, x), [-1])
    deviation = g.Sqrt(g.Add(variance, 0.01))
    y = g.Div(x, deviation) if g.chance(0.5) else g.Mul(x, g.Reciprocal(deviation))
    if g.chance(0.5):
        y = g.Mul(y, g.shaped(y.shape[-1:], np.float16))
    y.tolerance = _HALF_TOLERANCE
    return y


@pattern()
def extremes(g):
    """Sums and products wrap around."""
    dtype, shape = np.dtype(g.choice(INTEGERS)), g.pick(0, 3).shape
    limits = np.iinfo(dtype)
    ends = np.array([limits.min, limits.min + 1, limits.max // 2 + 1, limits.max, 0, 1, 7], dtype)

    def operand():
        return g.drawn(lambda run: g.numbers.choice(ends, [dim[run] for dim in shape]), dtype)

    forms = [
        lambda x: g.op(g.choice(["Add", "Sub", "Mul", "Max", "Min"]), x, operand()),
        lambda x: g.op(g.choice(["Div", "Mod"]), x, g.choice([2, 3, 7, 64])),
        lambda x: g.Add(x, g.choice(ends)),
        lambda x: cast(g, cast(g, x, g.choice(INTEGERS)), dtype),
    ]
    x = g.choice(forms)(g.choice(forms)(operand()))
    return g.op(g.choice(COMPARISONS), x, operand()) if g.chance(0.3) else x


@pattern(0.3)
def integer_powers(g):
    x = g.Clip(g.pick(dtype=g.choice([np.int32, INT])), -9, 9)
    return g.Pow(x, g.choice([0, 2, 5, g.Abs(g.Clip(g.partner(x), -4, 4))]))
