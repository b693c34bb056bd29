"""Operators that only move elements, with operands that are constant or come at run time."""

import math

from ..graph import RUNS, fixed
from . import pattern
from .elementwise import same_shape, unary

_INT_MAX, _INT_MIN = 2**63 - 1, -(2**63)


def _operand(g, draw):
    """The same list in every run, or a new one in each."""
    return g.drawn(lambda _: draw()) if g.chance(0.4) else draw()


def _with_axis(x, axis, dim):
    shape = x.shape
    shape[axis] = dim
    return shape


@pattern(3)
def transpose(g):
    x = g.pick(2, dtype=None)
    return g.Transpose(x, perm=g.sample(range(x.rank), x.rank))


@pattern(3)
def strided_slice(g):
    x = g.pick(1, dtype=None)
    for _ in range(g.choice([1, 1, 2])):
        axes = g.sample(range(x.rank), g.randint(1, min(x.rank, 2)))
        steps = [g.choice([1, 1, 1, 2, 3, -1, -2]) for _ in axes]

        def bounds(forward, backward, steps=steps):
            return _operand(g, lambda: [g.choice(forward if s > 0 else backward) for s in steps])

        starts = bounds([0, 0, 1, 2, -3, -9, _INT_MIN], [-1, -1, 4, _INT_MAX])
        ends = bounds([_INT_MAX, _INT_MAX, -1, 5, 16, 1000], [_INT_MIN, _INT_MIN, 0, -6])
        x = g.Slice(x, starts, ends, axes, steps)
    return x


@pattern(2)
def concat(g):
    x = g.pick(1, dtype=None)
    axis = g.axis(x)
    others = [g.shaped(_with_axis(x, axis, g.dim(17)), x.dtype) for _ in range(g.randint(1, 3))]
    parts = g.sample([x, x, *others], len(others) + 1)
    joined = g.Concat(*parts, axis=axis)
    if g.chance(0.2):
        return g.Slice(joined, [0], g.length(parts[0], axis), [axis])
    return joined


@pattern(1.5)
def concat_chain(g):
    """Each link extends the one before, as in a DenseNet, and some have other users too."""
    x = g.pick(2) if g.chance(0.5) else g.input([g.dim(5), g.dim(37), fixed(g.choice([8, 16, 33]))])
    axis = g.choice([-1, g.axis(x)])
    x, links = same_shape(g, x, 1), []
    lists_all, parts = g.chance(0.4), [x]
    for _ in range(g.randint(2, 3)):
        part = g.Slice(x, [0], [g.choice([8, 9, 16])], [axis]) if g.chance(0.7) else x
        parts = [*(parts if lists_all else [x]), unary(g, part)]
        x = g.Concat(*(parts if g.chance(0.8) else parts[::-1]), axis=axis)
        links.append(x)
    return [*(g.Neg(link) for link in links if g.chance(0.3)), x]


@pattern(1.5)
def split(g):
    x = g.pick(1)
    axis = g.axis(x)
    if g.chance(0.4):
        left, right = g.Split(
            g.Concat(x, unary(g, x), axis=axis), axis=axis, num_outputs=2, outputs=2
        )
        return g.Mul(left, g.Sigmoid(right))
    cuts = [g.randint(0, size) for size in x.shape[axis]]
    if g.chance(0.5):
        cuts = [min(cuts)] * RUNS
    sizes = g.drawn(lambda run: [cuts[run], x.shape[axis][run] - cuts[run]])
    parts = g.Split(x, sizes, axis=axis, outputs=2)
    return parts if g.chance(0.5) else g.Concat(unary(g, parts[1]), parts[0], axis=axis)


@pattern(2)
def pad(g):
    x = g.pick(1)
    mode = g.choice(["constant", "constant", "edge", "reflect", "wrap"])
    axis = g.axis(x, least=mode != "constant")
    shortest = min(x.shape[axis])
    most = {"reflect": shortest - 1, "wrap": shortest}.get(mode, 4)
    least = -(shortest // 3) if mode == "constant" else 0
    pads = _operand(g, lambda: [g.randint(least, min(most, 4)) for _ in range(2)])
    value = g.choice([None, 1.5]) if mode == "constant" else None
    return g.Pad(x, pads, value, [axis], mode=mode)


@pattern()
def tile(g):
    x = g.pick(1, 3, dtype=None)
    return g.Tile(x, _operand(g, lambda: g.choices([0, 1, 2, 3], [1, 20, 8, 4], k=x.rank)))


@pattern()
def reshape_to_input(g):
    x = g.pick(dtype=None)
    rank = g.randint(1, 3)

    def factors(run):
        left, shape = x.samples[run].size, []
        for _ in range(rank - 1):
            shape.append(math.gcd(left, g.choice([2, 3, 4, 6, 16, 35])))
            left //= shape[-1]
        return g.sample([*shape, g.choice([left, -1])], rank)

    return g.Reshape(x, g.drawn(factors), allowzero=1)


@pattern(0.5)
def triangle(g):
    diagonal = g.drawn(lambda _: g.randint(-3, 3)) if g.chance(0.5) else None
    return g.Trilu(g.pick(2), diagonal, upper=g.randint(0, 1))
