"""Operators that stand for a whole pattern: ONNX's newer ones, and ONNX Runtime's own."""

import numpy as np

from ..builder import BOOL
from ..evaluate import require
from ..graph import fixed
from . import pattern
from .elementwise import same_shape

_MICROSOFT = "com.microsoft."


def _tokens(g, width):
    return g.shaped([g.dim(3, least=1), g.symbol(25, least=1), fixed(width)])


@pattern(3)
def attention(g):
    require(g.opset >= 23)
    shared, depth = g.randint(1, 2), fixed(g.choice([4, 8, 17]))
    batch, queries, keys = g.dim(3, least=1), g.symbol(17, g.randint(1, 2)), g.symbol(33, least=1)
    q = g.shaped([batch, fixed(shared * g.randint(1, 3)), queries, depth])
    k, v = (g.shaped([batch, fixed(shared), keys, depth]) for _ in range(2))
    mask = g.choice([None, g.input([queries, keys])])
    if g.chance(0.3):
        mask = g.input([queries, keys], BOOL)
    options = {"is_causal": g.randint(0, 1), "softcap": g.choice([None, None, 2.0]), "scale": 0.125}
    filled = None
    if g.opset >= 24 and g.chance(0.5):
        filled = g.drawn(lambda run: g.numbers.integers(0, keys[run], batch[run]) + 1)
    if g.opset >= 25:
        options["left_window_size"] = g.choice([None, -1, 0, 2, 9])
        options["right_window_size"] = g.choice([None, 0] + [1, 5] * (not options["is_causal"]))
    return g.Attention(q, k, v, mask, None, None, filled, **options)


@pattern(0.6)
def rotary(g):
    require(g.opset >= 23)
    heads, pairs = g.randint(1, 3), g.choice([2, 3, 8])
    x = _tokens(g, heads * (2 * pairs + g.choice([0, 0, 4])))
    ids = g.drawn(lambda run: g.numbers.integers(0, 40, x.samples[run].shape[:2]))
    tables = g.weights(40, pairs), g.weights(40, pairs)
    options = {"num_heads": heads, "rotary_embedding_dim": 2 * pairs}
    return g.RotaryEmbedding(x, *tables, ids, interleaved=g.randint(0, 1), **options)


@pattern()
def norms(g):
    width = g.size(65)
    x, scale = same_shape(g, _tokens(g, width), 1), g.weights(width)
    if g.opset >= 23 and g.chance(0.5):
        return g.RMSNormalization(x, scale, epsilon=0.01)
    op = g.choice(["SkipLayerNormalization", "SkipSimplifiedLayerNormalization"])
    bias = g.choice([None, g.weights(width)])
    return g.op(_MICROSOFT + op, x, g.shaped(x.shape), scale, bias, epsilon=0.01)


@pattern(0.6)
def activations(g):
    width = g.size(65)
    x = _tokens(g, width)
    if g.chance(0.3):
        return g.op(_MICROSOFT + "QuickGelu", x, alpha=1.5)
    return g.op(_MICROSOFT + g.choice(["BiasGelu", "FastGelu"]), x, g.weights(width))


@pattern(0.7)
def packed_attention(g):
    heads, depth = g.randint(1, 3), g.choice([4, 8, 17])
    width = heads * depth
    x = _tokens(g, width)
    batch, length, _ = x.shape
    ends = g.drawn(lambda run: g.numbers.integers(0, length[run], batch[run]) + 1, np.int32)
    mask, bias = g.choice([None, ends]), g.weights(3 * width, fan_in=9)
    options = {"num_heads": heads, "unidirectional": g.randint(0, 1), "scale": 0.125}
    if g.chance(0.5):
        weights = g.weights(width, 3 * width, fan_in=width)
        return g.op(_MICROSOFT + "Attention", x, weights, bias, mask, **options)
    k, v = g.shaped(x.shape), g.shaped(x.shape)
    return g.op(_MICROSOFT + "MultiHeadAttention", x, k, v, bias, mask, **options)


@pattern(0.7)
def four_bit_product(g):
    depth, columns, block = g.size(97), g.size(97), g.choice([16, 32])
    blocks = -(-depth // block)
    operands = [
        same_shape(g, _tokens(g, depth), 1),
        g.numbers.integers(0, 256, (columns, blocks, block // 2), np.uint8),
        np.float32(g.numbers.uniform(0.01, 0.04, columns * blocks)),
        g.choice([None, g.numbers.integers(0, 256, columns * -(-blocks // 2), np.uint8)]),
    ]
    y = g.op(_MICROSOFT + "MatMulNBits", *operands, K=depth, N=columns, bits=4, block_size=block)
    return same_shape(g, y, 1)
