"""Matrix products, and the operators that are built from them."""

import functools
import operator

import numpy as np

from ..ball import Ball, contraction
from . import rule
from .elementwise import apply, real
from .reductions import softmax


def product(a, b, bias=None):
    return contraction(np.matmul, a, b, a.shape[-1], bias)


def swapped(x):
    return x.moved(lambda array: np.swapaxes(array, -1, -2))


@rule("MatMul")
def matmul(_, a, b):
    return product(a, b)


@rule("Gemm")
def gemm(node, a, b, c=None):
    a = swapped(a) if node.attributes["transA"] else a
    b = swapped(b) if node.attributes["transB"] else b
    y = product(a, b) * real(node, "alpha", 1)
    return y if c is None else y + c * real(node, "beta", 1)


@rule("Einsum")
def einsum(node, *operands):
    terms, kept = node.attributes["equation"].split("->")
    letters = kept + "".join(sorted(set(terms) - set(kept + ",")))

    def aligned(term, x):
        order = "".join(letter for letter in letters if letter in term)
        missing = [axis for axis, letter in enumerate(letters) if letter not in term]
        return x.moved(lambda a: np.expand_dims(np.einsum(f"{term}->{order}", a), missing))

    factors = map(aligned, terms.split(","), (x.finite() for x in operands))
    summed = tuple(range(len(kept), len(letters)))
    total = functools.reduce(operator.mul, factors).sum(summed)
    return total.moved(lambda array: np.squeeze(array, summed))


@rule("com.microsoft.MatMulNBits")
def four_bit_product(node, x, packed, scales, zeros=None):
    def unpacked(array):
        return np.stack([array & 15, array >> 4], -1).reshape(*array.shape[:-1], -1) * 1.0

    columns, blocks, _ = packed.shape
    zeros = 8 if zeros is None else unpacked(zeros.reshape(columns, -1))[:, :blocks, None]
    weights = Ball.of(unpacked(packed) - zeros).typed(x.dtype) * scales.reshape(columns, blocks, 1)
    return product(x, weights.moved(lambda w: w.reshape(columns, -1)[:, : node.attributes["K"]].T))


@rule("Attention")
def attention(node, q, k, v, mask=None, _past_key=None, _past_value=None, filled=None):
    """An engine may skip a masked key, so what NaN and infinities do there is open."""
    repeats = q.shape[1] // k.shape[1]
    k, v = (x.finite().moved(lambda array: np.repeat(array, repeats, 1)) for x in (k, v))
    # Each operand may be scaled by the root of the scale.
    q = q.finite().widened(4 * q.unit * q.size)
    scores = product(q, swapped(k)) * real(node, "scale", q.shape[-1] ** -0.5)
    if cap := real(node, "softcap", 0):
        scores = apply("Tanh", scores / cap) * cap

    is_seen = np.broadcast_to(_visible(node, q.shape[2], k.shape[2], filled), scores.shape)
    if isinstance(mask, Ball):
        scores = scores + mask.finite()
    elif mask is not None:
        is_seen = is_seen & mask
    sees_any = is_seen.any(-1, keepdims=True)
    scores = scores + Ball.of(np.where(is_seen | ~sees_any, 0, -np.inf))
    return product(softmax(scores, (-1,)) * Ball.of(sees_any * 1.0), v)


def _visible(node, queries, keys, filled):
    key, position = np.arange(keys), np.arange(queries)[:, None]
    is_seen = np.ones((queries, keys), bool)
    if filled is not None:
        filled = filled.reshape(-1, 1, 1, 1)
        position, is_seen = position + filled - queries, key < filled
    if node.attributes.get("is_causal"):
        is_seen = is_seen & (key <= position)
    for side, distance in ("left", position - key), ("right", key - position):
        if (size := node.attributes.get(f"{side}_window_size", -1)) >= 0:
            is_seen = is_seen & (distance <= size)
    return is_seen
