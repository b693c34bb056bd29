"""Convolutions and pools."""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from ..ball import Undecided, contraction
from . import rule

# Winograd's transforms mix the inputs of a tile, so its error follows the largest of them. That may
# be so many times the largest in an element's own window.
_WINOGRAD_ERROR = 5e-6
_MOST_UNEVEN = 32
_FEWEST_LEARNED_VALUES = 100
_LEAST_WINOGRAD_DEPTH = 64


@dataclass
class _Window:
    kernel: list[int]
    strides: list[int]
    dilations: list[int]
    before: list[int]
    after: list[int]

    @property
    def spans(self):
        return [(k - 1) * d + 1 for k, d in zip(self.kernel, self.dilations, strict=True)]

    def taps(self, counts):
        """Each tap, and the index of what it meets at so many positions of a padded image."""
        for tap in itertools.product(*map(range, self.kernel)):
            axes = zip(tap, self.dilations, self.strides, counts, strict=True)
            yield (..., *tap), (..., *(slice(t * d, t * d + n * s, s) for t, d, s, n in axes))

    def counts(self, sizes, is_ceiled=False):
        """ONNX Runtime rounds toward zero, so a pool that is larger than its image has a result."""
        counts = []
        axes = zip(sizes, self.spans, self.strides, self.before, self.after, strict=True)
        for size, span, stride, before, after in axes:
            last = (math.ceil if is_ceiled else math.trunc)((size + before + after - span) / stride)
            counts.append(last + 1 - (is_ceiled and last * stride >= size + before))
        return counts

    def padded(self, array, counts, fill=0.0):
        axes = zip(array.shape[2:], counts, self.spans, self.strides, self.before, strict=True)
        pads = [(b, max((n - 1) * s + span - size - b, 0)) for size, n, span, s, b in axes]
        return np.pad(array, [(0, 0), (0, 0), *pads], constant_values=fill)

    def pool(self, combine, array, counts, fill):
        padded = self.padded(array, counts, fill)
        return combine.reduce([padded[at] for _, at in self.taps(counts)])


def _window(node, x, kernel) -> _Window:
    rank, attributes = len(kernel), node.attributes
    strides, dilations = (attributes.get(name, [1] * rank) for name in ("strides", "dilations"))
    pads = attributes.get("pads", [0] * 2 * rank)
    window = _Window(list(kernel), strides, dilations, pads[:rank], pads[rank:])
    if (mode := attributes.get("auto_pad", "")).startswith("SAME"):
        for axis, (size, span, s) in enumerate(
            zip(x.shape[2:], window.spans, strides, strict=True)
        ):
            total = span - (s if node.op == "ConvTranspose" else (size - 1) % s + 1)
            if total < 0 and node.op != "Conv":
                raise Undecided
            window.before[axis] = (max(total, 0) + (mode == "SAME_LOWER")) // 2
            window.after[axis] = max(total, 0) - window.before[axis]
    return window


def _per_filter(bias, x):
    return bias and bias.reshape(-1, *[1] * (len(x.shape) - 2))


@rule("Conv")
def conv(node, x, w, bias=None):
    """An engine may skip the padding, so what it gives with an infinite weight is open."""
    window, groups = _window(node, x, w.shape[2:]), node.attributes.get("group", 1)
    counts, depth = window.counts(x.shape[2:]), math.prod(w.shape[1:])

    def product(image, filters):
        padded = window.padded(image, counts)
        patches = np.stack([padded[at] for _, at in window.taps(counts)], 2)
        patches = patches.reshape(len(image), groups, depth, math.prod(counts))
        return (filters.reshape(groups, -1, depth) @ patches).reshape(len(image), -1, *counts)

    y = contraction(product, x, w.finite(), depth, _per_filter(bias, x))
    suits_winograd = depth >= _LEAST_WINOGRAD_DEPTH and 1 < w.shape[1] < depth
    if not suits_winograd or len(np.unique(w.mid)) < _FEWEST_LEARNED_VALUES:
        return y
    sizes = (x.size + x.radius).max(1, keepdims=True)
    largest = np.minimum(_MOST_UNEVEN * window.pool(np.maximum, sizes, counts, 0), sizes.max())
    return y.widened(
        _WINOGRAD_ERROR * largest * w.size.reshape(len(w.size), -1, *[1] * len(counts)).sum(1)
    )


@rule("ConvTranspose")
def transposed(node, x, w, bias=None):
    window, groups = _window(node, x, w.shape[2:]), node.attributes.get("group", 1)
    batch, channels, *counts = x.shape
    extra = node.attributes.get("output_padding", [0] * len(counts))
    axes = zip(counts, window.strides, window.spans, extra, strict=True)
    sizes = [(n - 1) * stride + span + more for n, stride, span, more in axes]
    kept = [slice(b, n - a) for b, n, a in zip(window.before, sizes, window.after, strict=True)]

    def product(image, filters):
        result = np.zeros((batch, groups * w.shape[1], *sizes))
        image = image.reshape(batch, groups, channels // groups, -1)
        for tap, at in window.taps(counts):
            matrices = filters[tap].reshape(groups, channels // groups, -1).swapaxes(1, 2)
            result[at] += (matrices @ image).reshape(batch, -1, *counts)
        return result[(..., *kept)]

    depth = channels // groups * math.prod(window.kernel)
    return contraction(product, x, w.finite(), depth, _per_filter(bias, x))


@rule("AveragePool", "MaxPool")
def pool(node, x):
    if len(node.output_names) > 1:
        raise Undecided
    window = _window(node, x, node.attributes["kernel_shape"])
    counts = window.counts(x.shape[2:], bool(node.attributes.get("ceil_mode")))
    if node.op == "MaxPool":
        return x.largest(lambda array: window.pool(np.maximum, array, counts, -np.inf))

    total = x.summed(lambda array: window.pool(np.add, array, counts, 0), math.prod(window.kernel))
    counted = np.ones((1, 1, *x.shape[2:]))
    if node.attributes.get("count_include_pad"):
        pads = [(0, 0), (0, 0), *zip(window.before, window.after, strict=True)]
        counted, window.before = np.pad(counted, pads, constant_values=1), [0] * len(counts)
    return total.share(window.pool(np.add, counted, counts, 0))
