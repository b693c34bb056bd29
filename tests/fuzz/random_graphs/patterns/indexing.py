"""Gathers and scatters. Indices are in range, and collide only where the order cannot matter."""

import numpy as np

from ..builder import INT
from ..evaluate import require
from ..graph import fixed
from . import pattern


def _indices(g, length, shape, dtype=INT):
    """Indices into an axis of `length`, from either end."""
    sizes = list(zip(length, *shape, strict=True))
    require(all(n > 0 or 0 in rest for n, *rest in sizes))
    return g.given([g.numbers.integers(-n, max(n, 1), rest) for n, *rest in sizes], dtype)


@pattern(2)
def gather(g):
    x = g.pick(1, 4, dtype=None)
    axis = g.axis(x, least=1)
    if g.chance(0.3):
        return g.Gather(x, np.int64(g.choice([0, -1])), axis=axis)
    shape = [g.dim(most) for most in g.choice([[], [17], [17], [3, 7]])]
    return g.Gather(x, _indices(g, x.shape[axis], shape, g.choice([INT, np.int32])), axis=axis)


@pattern()
def embedding(g):
    rows = g.size(65)
    ids = g.Mod(g.pick(1, 2, dtype=INT), rows)
    return g.Gather(g.weights(rows, g.size(65)), ids)


@pattern()
def gather_elements(g):
    x = g.pick(1, dtype=None)
    axis, shape = g.axis(x, least=1), x.shape
    shape[axis] = g.dim(9)
    return g.GatherElements(x, _indices(g, x.shape[axis], shape), axis=axis)


@pattern(0.7)
def gather_nd(g):
    x = g.pick(2, dtype=None)
    batch = g.randint(0, 1)
    depth, count = g.randint(1, x.rank - batch), g.dim(13)
    require(all(min(dim) > 0 for dim in x.shape[: batch + depth]))

    def draw(run):
        sizes = x.samples[run].shape
        return g.numbers.integers(sizes[batch:][:depth], size=[*sizes[:batch], count[run], depth])

    return g.GatherND(x, g.drawn(draw), batch_dims=batch)


@pattern()
def scatter_elements(g):
    x = g.pick(1, 3)
    axis, shape = g.axis(x, least=1), x.shape
    reduction = g.choice(["none", "add", "max", "min"])
    shape[axis] = fixed(1) if reduction == "none" else g.dim(9)
    indices = _indices(g, x.shape[axis], shape)
    return g.ScatterElements(x, indices, g.shaped(shape), axis=axis, reduction=reduction)


@pattern()
def scatter_rows(g):
    x = g.pick(1, 4)
    count = tuple(g.randint(0, rows) for rows in x.shape[0])
    indices = g.drawn(lambda run: g.numbers.permutation(x.shape[0][run])[: count[run], None])
    updates = g.shaped([count, *x.shape[1:]])
    result = g.ScatterND(x, indices, updates, reduction=g.choice(["none", "add", "mul"]))
    # A later use of the original shows a scatter that wrongly works in place.
    return g.Sub(result, x) if g.chance(0.3) else result


@pattern(0.4)
def one_hot(g):
    ids, depth = g.pick(1, 2, dtype=INT), g.size(17)
    return g.OneHot(g.Mod(ids, depth), depth, np.float32([0, 1]), axis=g.randint(-1, ids.rank))


@pattern(0.3)
def reverse_sequence(g):
    x = g.pick(2)
    require(min(x.shape[1]) > 0)
    lengths = g.drawn(lambda run: g.numbers.integers(x.shape[1][run], size=x.shape[0][run]) + 1)
    return g.ReverseSequence(x, lengths, batch_axis=0, time_axis=1)
