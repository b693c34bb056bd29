"""Sizes beyond a cache's block or a thread's share, in few enough elements to be quick."""

from ..builder import FLOAT
from ..graph import RUNS, fixed
from . import pattern
from .attention import attend
from .convolutions import conv
from .elementwise import same_shape
from .matrices import linear, swap_last

_LONG = (127, 128, 129, 200, 255, 256, 257, 384, 511, 513, 640, 1023, 1025)


def _long(g, most, least=1):
    """An axis that is long in most runs."""
    sizes = [size for size in _LONG if size <= most]
    if g.chance(0.3):
        return fixed(g.choice(sizes))
    return tuple(g.choice(sizes) if g.chance(0.7) else max(g.size(), least) for _ in range(RUNS))


@pattern(0.4)
def wide_layer(g):
    rows, depth, columns = g.choice(
        [
            (g.symbol(37), g.choice(_LONG), g.size(97)),
            (g.symbol(37), g.size(97), g.choice(_LONG)),
            (g.symbol(13), g.choice(_LONG), g.choice(_LONG[:8])),
            (_long(g, 1025), g.size(37), g.size(37)),
        ]
    )
    return same_shape(g, linear(g, g.input([rows, fixed(depth)]), columns), 1)


@pattern(0.3)
def long_product(g):
    sizes = g.sample([_long(g, 1025), g.dim(33), g.dim(33)], 3)
    a, b = g.Mul(g.input(sizes[:2]), 0.125), g.input(sizes[1:])
    return g.MatMul(a, swap_last(g, g.input(sizes[:0:-1])) if g.chance(0.5) else b)


@pattern(0.3)
def deep_product(g):
    """So few results that threads could share only the depth."""
    depth = tuple(g.choice([1025, 4099, 8191]) for _ in range(RUNS))
    return g.MatMul(g.input([g.dim(7, 1), depth]), g.input([depth, g.dim(7, 1)]))


@pattern(0.3)
def long_attention(g):
    queries, keys = g.choice([(g.symbol(13), _long(g, 1025)), (_long(g, 200), _long(g, 257))])
    depth = fixed(g.choice([8, 16, 20]))
    q, k, v = (g.input([fixed(1), length, depth]) for length in (queries, keys, keys))
    return attend(g, q, swap_last(g, k), v)


@pattern(0.4)
def long_axis(g):
    x = same_shape(g, g.input(g.sample([_long(g, 1025), g.dim(37, least=1)], 2), FLOAT), 1)
    axis = g.axis(x)
    forms = [
        lambda: g.Softmax(x, axis=axis),
        lambda: g.op(g.choice(["ReduceMax", "ReduceMean", "ReduceL2"]), x, [axis]),
        lambda: g.Sub(x, g.ReduceMean(x, g.choice([[axis], None]))),
        lambda: g.Transpose(x),
        lambda: g.Concat(x, g.Neg(x), axis=axis),
    ]
    return same_shape(g, g.choice(forms)(), 1)


@pattern(0.4)
def large_convolution(g):
    channels, filters, most = g.choice([(3, 8, 65), (16, 16, 37), (128, 96, 13), (200, 130, 9)])
    x = g.input([fixed(1), fixed(channels), g.symbol(most, 3), g.symbol(most, 3)])
    group = channels if g.chance(0.2) else 1
    kernel = [g.choice([1, 3, 3])] * 2
    return same_shape(g, conv(g, x, filters if group == 1 else channels, kernel, group), 1)
