"""Reductions, softmax and the normalizations."""

import math

import numpy as np

from ..ball import Ball, Undecided
from . import rule
from .elementwise import apply, real, root, square


def _from(axis, x):
    return tuple(range(axis % len(x.shape), len(x.shape)))


def _largest(x, axes):
    return x.largest(lambda array: np.max(array, axes, keepdims=True, initial=-np.inf))


def _product(x, axes):
    x = x.finite()
    count = math.prod(x.shape[axis] for axis in axes)
    mid, most = (np.prod(a, axes, keepdims=True) for a in (x.mid, x.size + x.radius))
    terms = np.prod(np.maximum(x.size + x.radius, 1), axes, keepdims=True)
    underflow = count * float(np.finfo(np.float32).tiny) * terms
    return x.result(mid, most * (1 + 2 * count * x.unit) - np.abs(mid) + underflow, terms)


def _shifted(x, axes):
    """Less the largest of each row, and that. Any number near it gives the same softmax."""
    top = np.max(x.mid, axes, keepdims=True, initial=-np.inf, where=~np.isnan(x.mid))
    top = Ball.of(top).typed(x.dtype).finite()
    doubt = np.max(x.radius, axes, keepdims=True, initial=0)
    return x.mapped(x.mid - top.mid, x.radius + top.radius + 4 * x.unit * doubt, 4), top


def _log_sum_exp(x, axes):
    shifted, top = _shifted(x.finite(), axes)
    return apply("Log", apply("Exp", shifted).sum(axes)) + top


def softmax(x, axes):
    powers = apply("Exp", _shifted(x, axes)[0])
    quotient = powers / powers.sum(axes)
    return quotient.widened(2 * x.unit * quotient.size)


_REDUCTIONS = {
    "ReduceL1": lambda x, axes: abs(x).sum(axes),
    "ReduceL2": lambda x, axes: root(square(x).sum(axes)),
    "ReduceLogSum": lambda x, axes: apply("Log", x.sum(axes)),
    "ReduceLogSumExp": _log_sum_exp,
    "ReduceMax": _largest,
    "ReduceMean": Ball.mean,
    "ReduceMin": lambda x, axes: -_largest(-x, axes),
    "ReduceProd": _product,
    "ReduceSum": Ball.sum,
    "ReduceSumSquare": lambda x, axes: square(x).sum(axes),
}


@rule(*_REDUCTIONS)
def reduce(node, x, axes=None):
    axes = node.attributes.get("axes", axes)
    axes = tuple(range(len(x.shape)) if axes is None else map(int, axes))
    y = _REDUCTIONS[node.op](x, axes)
    return y if node.attributes.get("keepdims", 1) else y.moved(lambda a: np.squeeze(a, axes))


@rule("GlobalAveragePool", "GlobalMaxPool")
def global_pool(node, x):
    return (Ball.mean if node.op == "GlobalAveragePool" else _largest)(x, _from(2, x))


@rule("CumSum")
def running_sum(node, x, axis):
    def add(array):
        array = np.moveaxis(array, axis, 0)[:: -1 if node.attributes["reverse"] else 1]
        if node.attributes.get("exclusive"):
            array = np.concatenate([np.zeros_like(array[:1]), array[:-1]])
        return np.moveaxis(np.cumsum(array, 0)[:: -1 if node.attributes["reverse"] else 1], 0, axis)

    return x.summed(add, x.shape[axis])


@rule("LogSoftmax", "Softmax")
def soft_maximum(node, x):
    axis = node.attributes.get("axis", -1 if node.opset >= 13 else 1)
    axes = (axis,) if node.opset >= 13 else _from(axis, x)
    if node.op == "Softmax":
        return softmax(x, axes)
    shifted, _ = _shifted(x, axes)
    return shifted - apply("Log", apply("Exp", shifted).sum(axes))


def _centered(x, axes):
    """The error of the mean follows the spread of a row, so a flat one becomes zeros."""
    mean = x.mean(axes)
    count = math.prod(x.shape[axis] for axis in axes)
    spread = np.ptp(x.mid, axes, keepdims=True) + 2 * x.radius.max(axes, keepdims=True)
    rounding = x.unit * ((count + 4) * spread + 4 * mean.size * (spread > 0))
    radius = np.fmin(mean.radius, x.radius.mean(axes, keepdims=True) + rounding)
    is_flat = (spread == 0) & np.isfinite(mean.radius)
    mid = np.where(is_flat, x.mid.max(axes, keepdims=True), mean.mid)
    return x - Ball(mid, np.where(np.isinf(mean.radius), np.inf, radius), x.dtype)


def _normalized(node, x, axes, scale, bias=None):
    y = x / root(square(x).mean(axes) + real(node, "epsilon", 1e-5)) * scale.finite()
    y = y.widened(4 * x.unit * y.size)
    return y if bias is None else y + bias


def _per_channel(x, *operands):
    return [operand.reshape(-1, *[1] * (len(x.shape) - 2)) for operand in operands]


@rule("LayerNormalization", "RMSNormalization")
def layer_norm(node, x, scale, bias=None):
    axes = _from(node.attributes.get("axis", -1), x)
    x = _centered(x, axes) if node.op == "LayerNormalization" else x
    return _normalized(node, x, axes, scale, bias)


@rule("com.microsoft.SkipLayerNormalization")
def skip_norm(node, x, skip, scale, shift=None):
    return _normalized(node, _centered(x + skip, (-1,)), (-1,), scale, shift)


@rule("com.microsoft.SkipSimplifiedLayerNormalization")
def simplified_skip_norm(node, x, skip, scale, bias=None):
    return _normalized(node, x + skip if bias is None else x + skip + bias, (-1,), scale)


@rule("GroupNormalization", "InstanceNormalization")
def group_norm(node, x, scale, bias):
    if scale.shape != x.shape[1:2]:
        raise Undecided
    groups = x.reshape(x.shape[0], node.attributes.get("num_groups", x.shape[1]), -1)
    y = _normalized(node, _centered(groups, (2,)), (2,), x.like(1)).reshape(*x.shape)
    scale, bias = _per_channel(x, scale, bias)
    return y * scale + bias


@rule("BatchNormalization")
def batch_norm(node, x, *statistics):
    scale, bias, mean, variance = _per_channel(x, *statistics)
    factor = scale / root(variance + real(node, "epsilon", 1e-5))
    return x * factor + (bias - mean * factor)


@rule("LpNormalization")
def unit_length(node, x):
    norm = _REDUCTIONS[f"ReduceL{node.attributes['p']}"](x, (node.attributes["axis"],))
    y = x / norm
    return y.widened(2 * x.unit * y.size)
