"""Reductions, softmax and the normalizations, as operators and spelled out."""

import numpy as np

from ..evaluate import require
from ..graph import fixed, is_static
from . import pattern
from .elementwise import same_shape

_DEFINED_ON_NOTHING = ["ReduceL1", "ReduceMax", "ReduceMin", "ReduceSum", "ReduceSumSquare"]
_EPSILON = 0.01


def _axis(g, x, least=0):
    return -1 if min(x.shape[-1]) >= least and g.chance(0.5) else g.axis(x, least)


@pattern(4)
def reduce(g):
    x = same_shape(g, g.pick(1), 1)
    axes = g.sample(range(x.rank), g.randint(1, x.rank)) if g.chance(0.5) else [_axis(g, x)]
    ops = [*_DEFINED_ON_NOTHING, "ReduceSum", "ReduceL2", "ReduceProd"]
    if all(min(x.shape[axis]) > 0 for axis in axes):
        ops += ["ReduceLogSumExp", "ReduceMean", "ReduceMean"]
    op = g.choice(ops)
    if op == "ReduceProd":
        x = g.Cos(x)
    if len(axes) == x.rank and g.chance(0.5):
        axes = None
    return g.op(op, x, axes, keepdims=g.randint(0, 1))


@pattern(0.4)
def reduce_given_axis(g):
    x = g.pick(1, 3)
    return g.ReduceSum(x, g.drawn(lambda _: [g.axis(x)]), keepdims=g.randint(0, 1))


@pattern(2)
def reduce_and_broadcast(g):
    """The results go back along the reduced axis or, as a near miss, along another."""
    x = g.pick(1)
    for _ in range(g.randint(1, 2)):
        axis = _axis(g, x, least=1)
        total = g.op(g.choice(["ReduceMax", "ReduceMean", "ReduceSum"]), x, [axis])
        if x.rank == 2 and g.chance(0.2):
            return g.Add(total, g.Transpose(total))
        x = g.op(g.choice(["Add", "Mul", "Sub"]), x, same_shape(g, total, 1))
    return x


@pattern(2)
def softmax(g):
    x = same_shape(g, g.pick(1), 1)
    if g.chance(0.7):
        return g.op(g.choice(["LogSoftmax", "Softmax", "Softmax"]), x, axis=_axis(g, x))
    axes = [_axis(g, x, least=1)]
    powers = g.Exp(g.Sub(x, g.ReduceMax(x, axes)))
    return g.Div(powers, g.ReduceSum(powers, axes))


@pattern(1.5)
def layer_norm(g):
    x = g.pick(1)
    axis = g.choice([-1, -1, -min(x.rank, 2)])
    require(all(map(min, x.shape[axis:])))
    if g.chance(0.3):
        x = g.input(x.shape)
    bias = g.shaped(x.shape[axis:]) if g.chance(0.7) else None
    return g.LayerNormalization(x, g.shaped(x.shape[axis:]), bias, axis=axis, epsilon=_EPSILON)


@pattern(1.5)
def spelled_norm(g):
    x = g.pick(1)
    axes = [_axis(g, x, least=1)]
    if g.chance(0.6):
        x = g.Sub(x, g.ReduceMean(x, axes if g.chance(0.8) else [g.axis(x, least=1)]))
    variance = g.ReduceMean(g.Pow(x, 2) if g.chance(0.5) else g.Mul(x, x), axes)
    return same_shape(g, g.Div(x, g.Sqrt(g.Add(variance, _EPSILON))))


def channel_norm(g, x):
    require(is_static(x.shape[1]) and all(map(min, x.shape[1:])))
    channels = x.shape[1][0]
    scale, bias = g.weights(channels), g.weights(channels)
    if g.chance(0.6):
        variance = g.constant(g.numbers.uniform(0.5, 2, channels))
        return g.BatchNormalization(x, scale, bias, g.weights(channels), variance)
    if g.chance(0.5):
        return g.InstanceNormalization(x, scale, bias, epsilon=_EPSILON)
    groups = g.choice([n for n in range(1, 5) if channels % n == 0])
    return g.GroupNormalization(x, scale, bias, num_groups=groups, epsilon=_EPSILON)


@pattern()
def channels(g):
    x = g.pick(3, 4)
    if not is_static(x.shape[1]):
        x = g.input([g.dim(3), fixed(g.size(17)), g.dim(37, least=1)])
    return channel_norm(g, x)


@pattern()
def extreme_index(g):
    x = g.pick(1, exact=True)
    axis = _axis(g, x, least=1)
    if g.chance(0.2):
        return g.Hardmax(x, axis=axis)
    flags = {"keepdims": g.randint(0, 1), "select_last_index": g.randint(0, 1)}
    return g.op(g.choice(["ArgMax", "ArgMin"]), x, axis=axis, **flags)


@pattern(0.7)
def running_sum(g):
    x = g.pick(1)
    return g.CumSum(x, np.int64(g.axis(x)), exclusive=g.randint(0, 1), reverse=g.randint(0, 1))
