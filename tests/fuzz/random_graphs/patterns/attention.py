"""Attention as models spell it, and near misses that must not be fused as if they were."""

import numpy as np

from ..builder import BOOL
from ..graph import fixed
from . import pattern
from .elementwise import same_shape, unary
from .matrices import linear, swap_last
from .shapes import lengths, vector


def _masked(g, scores):
    *batch, queries, keys = scores.shape
    kind = g.choice(["none", "added", "padding", "causal", "window"])
    if kind == "added":
        return g.Add(scores, g.partner(scores))
    if kind == "padding":
        keep = g.shaped([*batch[:1], *[fixed(1)] * max(len(batch), 1), keys], BOOL)
        return g.Where(keep, scores, np.float32(-1e4))
    if kind in ("causal", "window"):
        row, column = (
            g.Range(np.int64(0), g.Squeeze(n, [0]), np.int64(1))
            for n in lengths(g, scores, [-2, -1])
        )
        last = g.Add(g.Unsqueeze(row, [1]), g.choice([0, 0, 1, 20]))
        keep = g.LessOrEqual(column, last)
        if kind == "window":
            keep = g.And(keep, g.Greater(column, g.Sub(last, g.size(25))))
        return hidden(g, scores, keep)
    return scores


def hidden(g, scores, keep):
    """`scores` under one of the exporters' masks. The weakest penalty leaves keys some weight."""
    penalty = np.float32(g.choice([-np.inf, -np.inf, np.finfo(np.float32).min, -1e9, -1e4, -3]))
    forms = [
        lambda: g.Where(keep, scores, penalty),
        lambda: g.Where(g.Not(keep), penalty, scores),
        lambda: g.Add(scores, g.Where(keep, np.float32(0), penalty)),
    ]
    if np.isfinite(penalty):
        forms.append(lambda: g.Add(scores, g.Mul(g.Sub(1, g.Cast(keep, to=1)), penalty)))
    return g.choice(forms)()


def attend(g, q, k, v):
    """The result, and before it whichever intermediate values escape."""
    scores = g.op(g.choice(["Div", "Mul"]), g.MatMul(q, k), 1 if g.chance(0.1) else 0.5)
    if g.chance(0.7):
        return [g.MatMul(g.Softmax(_masked(g, g.Mul(scores, 0.25)), axis=-1), v)]
    scores = g.Mul(scores, 0.125)
    misses = [
        lambda: g.Softmax(scores, axis=-2),
        lambda: g.LogSoftmax(scores, axis=-1),
        lambda: unary(g, scores),
        lambda: same_shape(g, g.Softmax(scores, axis=-1)),
        lambda: g.Softmax(g.Softmax(scores, axis=-1), axis=-1),
        lambda: g.Sub(scores, g.ReduceSum(g.Softmax(scores, axis=-1), [g.axis(scores)])),
        lambda: g.Slice(g.Softmax(scores, axis=-1), [-1], [-(2**63)], [g.choice([-1, -2])], [-1]),
        lambda: swap_last(g, g.Softmax(swap_last(g, scores), axis=-1)),
        lambda: g.Softmax(scores, axis=-1),
    ]
    weights = g.choice(misses)()
    escaping = [g.Neg(x) for x in (scores, weights) if g.chance(0.3)]
    return [*escaping, g.MatMul(weights, v)]


@pattern(2)
def separate_operands(g):
    batch = g.choice([[], [g.dim(3)], [g.dim(3), g.dim(4)]])
    queries, depth = g.symbol(37), g.dim(33)
    keys = g.choice([queries, g.symbol(65)])
    shared = [*batch[:-1], fixed(1)] if batch and g.chance(0.2) else batch
    q, v = g.shaped([*batch, queries, depth]), g.shaped([*shared, keys, g.dim(33)])
    if g.chance(0.3):
        return attend(g, q, g.shaped([*shared, depth, keys]), v)
    return attend(g, q, swap_last(g, g.shaped([*shared, keys, depth])), v)


@pattern(0.5)
def heads_in_the_batch(g):
    """The scores are split into samples and heads for their mask, and merged again."""
    samples, heads = g.randint(1, 3), g.randint(1, 3)
    batch, queries, keys, depth = fixed(samples * heads), g.symbol(37), g.symbol(65), g.dim(33)
    scores = g.MatMul(g.shaped([batch, queries, depth]), g.shaped([batch, depth, keys]))
    scores = g.Mul(scores, 0.125) if g.chance(0.2) else scores
    sizes = lengths(g, scores, [1, 2])
    split = g.Reshape(scores, vector(g, samples, heads, *sizes), allowzero=1)
    masked = g.Add(split, g.partner(split))
    masked = g.Max(masked, np.float32(-2)) if g.chance(0.3) else masked
    merged = g.Reshape(masked, vector(g, samples * heads, *sizes), allowzero=1)
    return g.MatMul(g.Softmax(merged, axis=-1), g.shaped([batch, keys, g.dim(33)]))


@pattern(1.5)
def multi_head(g):
    x = g.input([g.dim(3), g.symbol(37), fixed(g.size(33))])
    heads, depth = g.randint(1, 3), g.choice([4, 7, 8, 16, 17])
    outer = lengths(g, x, [0, 1])
    split = vector(g, *outer, heads, depth)

    def project():
        parts = g.Reshape(linear(g, x, heads * depth), split, allowzero=1)
        return g.Transpose(parts, perm=[0, 2, 1, 3])

    q, k, v = project(), project(), project()
    cache = []
    if g.chance(0.4):
        past = [x.shape[0], fixed(heads), g.symbol(17), fixed(depth)]
        cache = k, v = [g.Concat(g.input(past), new, axis=2) for new in (k, v)]
    *escaping, result = attend(g, q, swap_last(g, k), v)
    merged = vector(g, *outer, heads * depth)
    result = g.Reshape(g.Transpose(result, perm=[0, 2, 1, 3]), merged, allowzero=1)
    return [*map(g.Identity, cache), *escaping, result]
