"""Operators whose result's shape depends on values, and what models do with their results."""

import numpy as np

from ..builder import BOOL, FLOAT, INT
from ..graph import fixed
from . import pattern
from .elementwise import condition, unary
from .integers import cast


@pattern(1.5)
def non_zero(g):
    x = g.pick(1, 3)
    found = g.NonZero(condition(g, x))
    if g.chance(0.2):
        return found
    places = g.Transpose(found)
    picked = unary(g, g.GatherND(x, places))
    return g.ScatterND(x, places, picked) if g.chance(0.5) else picked


@pattern(1.5)
def compress(g):
    x = g.pick(1, dtype=None)
    if g.chance(0.3):
        return g.Compress(x, g.Reshape(condition(g, x), [-1]))
    axis = g.axis(x)
    return g.Compress(x, g.shaped([x.shape[axis]], BOOL), axis=axis)


@pattern(1.5)
def top_k(g):
    x = g.pick(1, exact=True)
    axis = g.axis(x)
    if g.chance(0.5):
        k = g.Min(g.length(x, axis), [g.size(17)])
    else:
        k = g.drawn(lambda run: [g.randint(0, x.shape[axis][run])])
    values, indices = g.TopK(x, k, axis=axis, largest=g.randint(0, 1), outputs=2)
    if g.chance(0.5):
        return [indices, values]
    return g.Add(values, g.GatherElements(unary(g, x), indices, axis=axis))


@pattern()
def unique(g):
    x = g.pick(1, 2, dtype=g.choice([FLOAT, INT]), exact=True)
    axis = g.axis(x) if all(map(min, x.shape)) and g.chance(0.3) else None
    results = g.Unique(x, axis=axis, sorted=g.randint(0, 1), outputs=4)
    return g.sample(results, g.randint(1, 4))


@pattern()
def suppression(g):
    """Boxes have whole coordinates, so no overlap comes within rounding of the threshold."""
    batch, classes, count = g.dim(2, least=1), g.dim(3, least=1), g.symbol(37)

    def draw(run):
        corners = g.numbers.integers(0, 6, [batch[run], count[run], 2])
        return np.concatenate([corners, corners + g.numbers.integers(1, 6, corners.shape)], 2)

    boxes, shape = g.drawn(draw, FLOAT), [batch, classes, count]
    sizes = list(zip(*shape, strict=True))
    scores = g.given([g.numbers.permutation(np.prod(s)).reshape(s) / 64 for s in sizes], FLOAT)
    limit = g.drawn(lambda _: [g.choice([0, 1, 3, 100])]) if g.chance(0.5) else [20]
    least = np.float32([0.2]) if g.chance(0.5) else None
    kept = g.NonMaxSuppression(boxes, scores, limit, np.float32([0.3141]), least)
    return [g.GatherND(scores, kept), g.GatherND(boxes, g.Gather(kept, [0, 2], axis=1))]


@pattern()
def length_mask(g):
    """The length of an axis comes from values, as in a speech encoder."""
    batch = g.dim(5, least=1)
    lengths = g.drawn(lambda run: g.numbers.integers(0, g.size(33) + 1, batch[run]))
    longest = g.op(g.choice(["ReduceMax", "ReduceSum"]), lengths, keepdims=0)
    steps = g.Range(np.int64(0), longest, np.int64(1))
    mask = cast(g, g.Less(steps, g.Unsqueeze(lengths, [1])), FLOAT)
    return g.Mul(mask, g.shaped([batch, fixed(1)]))


@pattern(0.4)
def float_range(g):
    start, limit = (g.drawn(lambda _: g.randint(-8, 24) / 4, FLOAT) for _ in range(2))
    return g.Range(start, limit, g.choice([0.25, 0.75, -0.5]))
