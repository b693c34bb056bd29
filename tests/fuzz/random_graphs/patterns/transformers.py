"""Encoders over padded batches, and decoders' caches.

Most encoders leave their padded tokens unread. In the near misses a padded row reaches an output.
"""

import numpy as np

from ..builder import BOOL
from ..graph import RUNS, fixed
from . import pattern
from .attention import attend, hidden
from .matrices import linear, swap_last
from .shapes import lengths, vector

_VOCABULARY = 11


def _mask(g, batch, length):
    """Padding on the right, on the left, in holes, or none. A sequence may be all padding."""

    def draw(run):
        position = np.arange(length[run])
        counts = g.numbers.integers(min(least, length[run]), length[run] + 1, (batch[run], 1))
        holes = g.numbers.random((batch[run], length[run])) < 0.6
        right = position < counts
        return g.choice([right, right, right[:, ::-1], holes | (position < least), holes | True])

    least = g.choice([0, 1, 1])
    return g.drawn(draw)


def _positions(g, x):
    return g.Range(np.int64(0), g.Squeeze(g.length(x, 1), [0]), np.int64(1))


def _layer(g, x, keep, heads: int, depth: int):
    outer = lengths(g, x, [0, 1])

    def project():
        parts = g.Reshape(linear(g, x, heads * depth), vector(g, *outer, heads, depth), allowzero=1)
        return g.Transpose(parts, perm=[0, 2, 1, 3])

    scores = g.Mul(g.MatMul(project(), swap_last(g, project())), 0.25 / depth)
    weights = g.Softmax(hidden(g, scores, keep), axis=-1)
    if g.chance(0.3):
        weights = g.Where(g.IsNaN(weights), np.float32(0), weights)
    mixed = g.Transpose(g.MatMul(weights, project()), perm=[0, 2, 1, 3])
    merged = g.Reshape(mixed, vector(g, *outer, heads * depth), allowzero=1)
    width = x.shape[-1][0]
    if g.chance(0.2):
        rows = g.Reshape(merged, vector(g, g.Mul(*outer), heads * depth), allowzero=1)
        y = g.Reshape(linear(g, rows, width), vector(g, *outer, width), allowzero=1)
    else:
        y = linear(g, merged, width)
    return g.Tanh(g.Add(x, y)), weights


def _read(g, x, mask):
    """What an encoder's head makes of its tokens."""
    share = g.Cast(g.Unsqueeze(mask, [2]), to=1)
    batch, length, _ = x.shape

    def picked():
        place = g.drawn(lambda run: g.numbers.integers(-length[run], length[run], (batch[run], 1)))
        return g.GatherND(x, place, batch_dims=1)

    unread = [
        lambda: g.Gather(x, g.choice([np.int64(0), np.int64(0), np.int64(-1)]), axis=1),
        lambda: g.Slice(x, [0], [2], [1]),
        picked,
        lambda: g.ReduceSum(g.Mul(x, share), [1]),
        lambda: g.ReduceMax(g.Where(g.Cast(share, to=9), x, np.float32(-2)), [1]),
        lambda: g.MatMul(swap_last(g, share), x),
        lambda: g.Mul(x, share),
    ]
    misses = [
        lambda: x,
        lambda: g.ReduceSum(x, [1]),
        lambda: g.ReduceSum(g.Mul(x, g.Sub(1, share)), [1]),
        lambda: g.ReduceSum(g.Mul(x, g.Add(share, 0.25)), [1]),
        lambda: g.ReduceSum(g.Mul(x, g.Cast(g.Unsqueeze(_mask(g, batch, length), [2]), to=1)), [1]),
        lambda: g.Mul(g.CumSum(x, np.int64(g.choice([0, 1])), reverse=1), share),
        lambda: g.Mul(g.Slice(x, [-1], [-(2**63)], [g.choice([0, 1])], [-1]), share),
        lambda: g.ReduceSum(g.Where(g.Cast(share, to=9), np.float32(0), x), [1]),
    ]
    return g.choice(unread if g.chance(0.7) else misses)()


@pattern(2)
def padded_encoder(g):
    batch, length, width = g.dim(4, least=1), g.dim(65, least=1), g.choice([4, 9, 16])
    ids = g.drawn(lambda run: g.numbers.integers(0, _VOCABULARY, (batch[run], length[run])))
    mask = _mask(g, batch, length)
    x = g.Gather(g.weights(_VOCABULARY, width), ids)
    if g.chance(0.5):
        x = g.Add(x, g.Gather(g.weights(max(length), width), _positions(g, ids)))
    keep = g.Unsqueeze(g.Cast(mask, to=9), [1, 2])
    if g.chance(0.3):
        key = _positions(g, ids)
        behind = g.Sub(g.Unsqueeze(key, [1]), key)
        near = g.Less(g.Abs(behind), g.size(9)) if g.chance(0.5) else g.Not(g.Less(behind, 0))
        keep = g.And(keep, near)

    escaping = []
    for _ in range(g.choice([1, 2, 2])):
        own = keep
        if g.chance(0.1):
            own = g.shaped([batch, fixed(1), g.choice([fixed(1), length]), length], BOOL)
        x, weights = _layer(g, x, own, g.randint(1, 3), g.choice([4, 8, 16]))
        if g.chance(0.05):
            escaping.append(g.Neg(weights))
    return [*escaping, *(g.Neg(_read(g, x, mask)) for _ in range(g.choice([1, 1, 2])))]


@pattern(1)
def cache(g):
    """A present that extends its past or overwrites part of it, and attention over that."""
    batch, heads, depth, count = g.dim(3), g.dim(3, least=1), fixed(g.size(17)), g.symbol(5)
    room = g.symbol(65)
    is_written = g.opset >= 24 and g.chance(0.7)
    if is_written:
        room = tuple(room[run] + count[run] for run in range(RUNS))
        starts = g.drawn(lambda run: g.numbers.integers(0, room[run] - count[run] + 1, batch[run]))

    def present():
        past, new = g.input([batch, heads, room, depth]), g.shaped([batch, heads, count, depth])
        g.pool.remove(past)
        if not is_written:
            return g.Concat(past, new, axis=2)
        if g.chance(0.3) and min(room) > 0:
            return g.TensorScatter(past, new, g.Add(starts, g.size(97)), mode="circular")
        return g.TensorScatter(past, new, starts)

    keys, values = present(), present()
    queries = g.shaped([batch, heads, count, depth])
    return [g.Identity(keys), g.Identity(values), *attend(g, queries, swap_last(g, keys), values)]
