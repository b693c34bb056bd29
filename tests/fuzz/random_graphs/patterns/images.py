"""Pooling, resizing and the other operators that stand between convolutions."""

import numpy as np

from ..evaluate import require
from . import pattern
from .convolutions import image, window
from .elementwise import same_shape


@pattern(2.5)
def pool(g):
    x = same_shape(g, image(g), 1)
    kernel = [g.choice([2, 3, 3]) if g.chance(0.8) else g.randint(1, 5) for _ in x.shape[2:]]
    attributes = window(g, x, kernel, [1] * len(kernel))
    # A window that holds only padding has no defined result.
    require(all(pad < taps for pad, taps in zip(attributes["pads"], kernel * 2, strict=True)))
    attributes |= {"kernel_shape": kernel, "ceil_mode": int(g.chance(0.3))}
    if g.chance(0.5):
        return same_shape(g, g.MaxPool(x, **attributes), 1)
    # To count padding, ONNX Runtime reads the pads as if they came in pairs for each axis.
    pads = attributes["pads"]
    counts_padding = pads[1::2] == pads[len(kernel) :] and g.chance(0.7)
    return same_shape(g, g.AveragePool(x, count_include_pad=int(counts_padding), **attributes), 1)


@pattern(0.5)
def pool_beyond_the_image(g):
    """In some runs the window is larger than the image, by less than its stride."""
    x = image(g, ranks=(3, 4))
    strides = [g.randint(2, 4) for _ in x.shape[2:]]
    kernel = [min(dim) + g.randrange(s) for dim, s in zip(x.shape[2:], strides, strict=True)]
    return g.op(g.choice(["AveragePool", "MaxPool"]), x, kernel_shape=kernel, strides=strides)


@pattern(0.7)
def global_pool(g):
    pooled = g.op(g.choice(["GlobalAveragePool", "GlobalMaxPool"]), image(g))
    return g.Flatten(pooled) if g.chance(0.5) else pooled


@pattern()
def resize_nearest(g):
    """Scales are powers of two, so that no coordinate is rounded before it picks a pixel."""
    x = image(g, ranks=(4,))
    scales = [g.choice([1, 2, 2, 4] + [0.5] * (min(dim) > 1)) for dim in x.shape[2:]]
    return g.Resize(
        x,
        None,
        np.float32([1, 1, *scales]),
        coordinate_transformation_mode=g.choice(["asymmetric", "half_pixel"]),
        nearest_mode=g.choice(["ceil", "floor", "round_prefer_ceil", "round_prefer_floor"]),
    )


@pattern()
def resize_smoothly(g):
    x = image(g, ranks=(4,))
    modes = ["align_corners", "asymmetric", "half_pixel", "pytorch_half_pixel"]
    attributes = {
        "mode": g.choice(["linear", "linear", "linear", "cubic"]),
        "coordinate_transformation_mode": g.choice(modes),
    }
    if g.chance(0.4):
        scales = np.float32([1, 1, g.randint(1, 3), g.randint(1, 3)])
        return g.Resize(x, None, scales, **attributes)
    require(min(x.shape[0]) > 0)
    sizes = g.drawn(lambda _: [max(g.size(17), 2), max(g.size(17), 2)])
    return g.Resize(x, None, None, g.Concat(g.Shape(x, end=2), sizes, axis=0), **attributes)


@pattern(0.5)
def pixel_shuffle(g):
    x = image(g, channels=(4, 8, 16, 32), ranks=(4,))
    require(x.shape[1][0] % 4 == 0)
    x = g.DepthToSpace(x, blocksize=2, mode=g.choice(["CRD", "DCR"]))
    return g.SpaceToDepth(g.Relu(x), blocksize=2) if g.chance(0.4) else x


@pattern(0.7)
def channels_last(g):
    x = g.Transpose(image(g, ranks=(4,)), perm=[0, 2, 3, 1])
    x = same_shape(g, g.Softmax(x, axis=-1) if g.chance(0.3) else x)
    return g.Transpose(x, perm=[0, 3, 1, 2]) if g.chance(0.6) else x
