"""Quantized products and convolutions, and what only resembles them.

Scales are powers of two, so that every engine rounds alike. Weights have seven bits, since ONNX
Runtime's products saturate beyond that on some processors.
"""

import math

import numpy as np
from onnx import TensorProto

from ..graph import fixed, is_static
from . import pattern
from .convolutions import image, window
from .elementwise import same_shape

_BYTES = (np.uint8, np.int8)


def _zero(g, dtype, *shape):
    """Near the middle of the type's range."""
    offsets = g.numbers.integers(-9, 10, shape) * g.choice([0, 1])
    return (offsets + (128 if dtype == np.uint8 else 0)).astype(dtype)


def _scale(g, exponent, *shape):
    return np.float32(2.0 ** (exponent - g.numbers.integers(0, 2, shape)))


def _quantized(g, x):
    """The values, the scale and the zero point."""
    scale, zero = _scale(g, -4), _zero(g, g.choice(_BYTES))
    if g.chance(0.3):
        zero = g.drawn(lambda run: _zero(g, zero.dtype), zero.dtype)
    return g.QuantizeLinear(x, scale, zero), scale, zero


def _weights(g, shape, axis, dtype=np.int8):
    columns = g.choice([(), (shape[axis],)])
    values = g.numbers.integers(-63, 64, shape) + (128 if dtype == np.uint8 else 0)
    depth = math.prod(shape) // shape[axis]
    scale = _scale(g, -6 - depth.bit_length() // 2, *columns)
    return g.constant(values, dtype), scale, _zero(g, dtype, *columns)


def _rows(g):
    found = g.find(lambda x: x.dtype.kind == "f" and x.rank > 1 and is_static(x.shape[-1]))
    if found and found.is_exact and found.shape[-1][0] and g.chance(0.6):
        return found
    return g.input([*[g.dim(3)] * g.randint(0, 1), g.symbol(37), fixed(g.size(97))])


def _disturbed(g, x):
    """Mostly `x`, or else something that is no longer a scaled integer."""
    changes = [lambda: g.Add(x, 0.25), lambda: g.Relu(x), lambda: g.Mul(x, g.partner(x))]
    return g.choice(changes)() if g.chance(0.2) else x


def _result(g, dtype):
    return _scale(g, -4), _zero(g, dtype)


@pattern()
def quantized_product(g):
    x = _rows(g)
    a, scale, zero = _quantized(g, x)
    dtype = g.choice(_BYTES) if a.dtype == np.uint8 else np.int8
    w, w_scale, w_zero = _weights(g, [x.shape[-1][0], g.size(97)], 1, dtype)
    form = g.choice(["qdq", "qdq", "integer", "linear"])
    if form == "integer":
        return g.Mul(
            g.Cast(g.MatMulInteger(a, w, zero, w_zero), to=TensorProto.FLOAT), w_scale / 16
        )
    if form == "linear":
        result = _result(g, a.dtype)
        y = g.QLinearMatMul(a, scale, zero, w, w_scale, w_zero, *result)
        return g.DequantizeLinear(y, *result)
    left = _disturbed(g, g.DequantizeLinear(a, scale, zero))
    right = _disturbed(g, g.DequantizeLinear(w, w_scale, w_zero, axis=1))
    return same_shape(g, g.MatMul(left, right))


@pattern()
def quantized_convolution(g):
    x = image(g)
    a, scale, zero = _quantized(g, x)
    channels = x.shape[1][0]
    group = g.choice([1, 1, channels, math.gcd(channels, 2)])
    kernel = [g.choice([1, 2, 3, 3])] * (x.rank - 2)
    filters = group * (g.size(37) if group < 3 else 1)
    w, w_scale, w_zero = _weights(g, [filters, channels // group, *kernel], 0)
    attributes = window(g, x, kernel, [g.choice([1, 1, 2])] * len(kernel)) | {"group": group}
    if g.chance(0.5):
        weights = g.DequantizeLinear(w, w_scale, w_zero, axis=0)
        left = _disturbed(g, g.DequantizeLinear(a, scale, zero))
        return same_shape(g, g.Conv(left, weights, g.weights(filters), **attributes))
    # ONNX Runtime wants one zero point for all the filters.
    w_zero = np.full_like(w_zero, w_zero.flat[0])
    bias, result = g.numbers.integers(-999, 999, filters, np.int32), _result(g, a.dtype)
    y = g.QLinearConv(a, scale, zero, w, w_scale, w_zero, *result, bias, **attributes)
    y = g.DequantizeLinear(y, *result)
    if g.chance(0.5):
        return y
    return g.MaxPool(y, kernel_shape=kernel, **window(g, y, kernel, [1] * len(kernel)))


@pattern(0.7)
def quantized_tiles(g):
    """Large enough for Winograd's algorithm in integers."""
    x = g.input([fixed(1), fixed(g.choice([32, 34, 64])), g.dim(25, 12), g.dim(25, 12)])
    a, _, zero = _quantized(g, x)
    kernel = [g.choice([3, 3, 5])] * 2
    w, _, _ = _weights(g, [g.choice([48, 64, 70]), x.shape[1][0], *kernel], 0)
    total = g.ConvInteger(a, w, zero, **window(g, x, kernel, [1, 1]))
    return g.Mul(g.Cast(total, to=TensorProto.FLOAT), 2.0**-12)


@pattern(0.7)
def quantized_activation(g):
    """A formula of one byte, which becomes a table if it is long enough."""
    x = _rows(g)
    for _ in range(3):
        result = _result(g, g.choice(_BYTES))
        x = g.DequantizeLinear(g.QuantizeLinear(x, *result), *result)
        for step in range(g.choice([1, 4, 8])):
            x = g.Neg(g.Clip(x, step / 8 - 2, 3))
    return x


@pattern()
def narrow_weights(g):
    """Weights that are widened, and perhaps rearranged, on their way to a float product."""
    x = same_shape(g, _rows(g), 1)
    depth, columns, is_flipped = x.shape[-1][0], g.size(97), g.chance(0.3)
    shape = [columns, depth] if is_flipped else [depth, columns]
    axis, dtype = g.randint(0, 1), g.choice(_BYTES)
    w, scale, zero = _weights(g, shape, axis, dtype)
    if g.chance(0.25):
        values = g.numbers.standard_normal(shape) / math.sqrt(depth)
        wide = g.Cast(g.constant(values, np.float16), to=TensorProto.FLOAT)
    elif g.chance(0.5):
        block, blocks = g.choice([4, 8, 16, 20]), list(shape)
        blocks[axis] = -(-shape[axis] // block)
        scale, zero = _scale(g, -8, *blocks), _zero(g, dtype, *blocks)
        wide = g.DequantizeLinear(w, scale, zero, axis=axis, block_size=block)
    else:
        wide = g.DequantizeLinear(w, scale, zero, axis=axis)
    if is_flipped:
        wide = g.Transpose(wide)
    if g.chance(0.3):
        wide = g.Slice(wide, [g.randrange(columns)], [columns], [1], [g.choice([1, 2])])
    return same_shape(g, g.MatMul(x, _disturbed(g, wide)))


@pattern()
def requantized(g):
    """Layers between quantizers. All terms are multiples of one power of two, so sums are exact."""
    is_product = g.chance(0.4)
    x = _rows(g) if is_product else image(g, channels=(4, 16, 17, 32), ranks=(4,))
    x = g.DequantizeLinear(*_quantized(g, x))
    channels = x.shape[-1 if is_product else 1][0]
    for _ in range(g.randint(1, 2)):
        if is_product:
            y = g.MatMul(x, g.DequantizeLinear(*_weights(g, [channels] * 2, 1), axis=1))
        else:
            # Winograd's algorithm, which rounds, is left to the other patterns.
            group, taps = g.choice([(1, 1), (channels, 3), (channels, 5)])
            w = _weights(g, [channels, channels // group, taps, taps], 0)
            bias = np.float32(g.numbers.integers(-16, 17, channels) / 16)
            y = g.Conv(x, g.DequantizeLinear(*w, axis=0), bias, group=group, pads=[taps // 2] * 4)
        y = g.choice([lambda y: y, g.Relu, lambda y, x=x: g.Add(y, x)])(y)
        y.shaken = None
        x = g.DequantizeLinear(*_quantized(g, y))
    return x
