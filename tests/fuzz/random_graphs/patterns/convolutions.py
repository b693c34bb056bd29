"""Convolutions of every kind that has a schedule of its own, and the blocks built from them."""

import math

from ..builder import FLOAT
from ..graph import fixed, is_static
from . import pattern
from .elementwise import same_shape, unary
from .reductions import channel_norm


def image(g, channels=(1, 3, 4, 8, 15, 16, 17, 32, 33), ranks=(4, 4, 4, 4, 4, 3, 5)):
    """A batch of images that are never empty, with a fixed number of channels."""
    found = g.find(
        lambda x: (
            x.dtype == FLOAT
            and x.rank in ranks
            and is_static(x.shape[1])
            and min(channels) <= x.shape[1][0] <= 65
            and all(map(min, x.shape[1:]))
        )
    )
    if found and g.chance(0.85):
        return found
    limits = {3: [65], 4: [13, 25], 5: [4, 5, 9]}[g.choice(ranks)]
    least = g.choice([1, 1, 3, 5])
    sizes = [g.dim(most, least) for most in g.sample(limits, len(limits))]
    return g.input([g.dim(2), fixed(g.choice(channels)), *sizes])


def window(g, x, kernel, dilations):
    """Pads and strides, with enough padding for the window to fit in every run."""
    before, after = [], []
    for dim, taps, dilation in zip(x.shape[2:], kernel, dilations, strict=True):
        span = (taps - 1) * dilation + 1
        pads = [span // 2] * 2 if g.chance(0.6) else [g.randrange(taps) for _ in range(2)]
        missing = max(span - min(dim) - sum(pads), 0)
        before.append(pads[0] + missing // 2)
        after.append(pads[1] + missing - missing // 2)
    strides = [g.choice([1, 1, 2])] * len(kernel)
    if g.chance(0.2):
        strides = [g.randint(1, 3) for _ in kernel]
    return {"pads": before + after, "strides": strides, "dilations": dilations}


def conv(g, x, filters, kernel, group=1, **overrides):
    dilations = [g.choice([1, 1, 1, 2]) if max(kernel) > 1 else 1] * len(kernel)
    attributes = window(g, x, kernel, dilations) | overrides
    if max(dilations) == 1 and not overrides and g.chance(0.15):
        attributes |= {"pads": None, "auto_pad": g.choice(["SAME_LOWER", "SAME_UPPER"])}
    shape = [filters, x.shape[1][0] // group, *kernel]
    fan_in = math.prod(shape[1:])
    if g.chance(0.9):
        weights = g.filters(*shape, fan_in=fan_in)
    else:
        weights = g.Mul(g.input([fixed(size) for size in shape]), fan_in**-0.5)
    bias = g.choice([g.weights, g.weights, g.filters])(filters) if g.chance(0.6) else None
    return g.Conv(x, weights, bias, group=group, **attributes)


def _kernel(g, x):
    if g.chance(0.7):
        return [g.choice([3, 3, 3, 2, 5])] * (x.rank - 2)
    return [g.choice([1, 2, 3, 7]) for _ in range(x.rank - 2)]


def _epilogue(g, x):
    return same_shape(g, channel_norm(g, x) if g.chance(0.2) else x)


def _same_size(g, x, filters, taps, group=1):
    ones = [1] * (x.rank - 2)
    pads = [taps // 2] * (2 * len(ones))
    return conv(g, x, filters, [taps] * len(ones), group, pads=pads, strides=ones, dilations=ones)


@pattern(2)
def dense(g):
    x = same_shape(g, image(g), 1)
    return _epilogue(g, conv(g, x, g.size(37), _kernel(g, x)))


@pattern(1.5)
def pointwise(g):
    x = same_shape(g, image(g), 1)
    return _epilogue(g, conv(g, x, g.size(65), [1] * (x.rank - 2)))


@pattern(1.5)
def depthwise(g):
    x = same_shape(g, image(g), 1)
    channels = x.shape[1][0]
    return _epilogue(g, conv(g, x, channels * g.choice([1, 1, 1, 2]), _kernel(g, x), channels))


@pattern()
def grouped(g):
    x = image(g, channels=(4, 6, 12, 16, 32, 34))
    group = g.choice([n for n in range(1, 5) if x.shape[1][0] % n == 0][-2:])
    kernel = g.choice([_kernel(g, x), [1] * (x.rank - 2)])
    return _epilogue(g, conv(g, x, group * g.size(17), kernel, group))


@pattern()
def narrow_groups(g):
    """Whole groups fit in a vector."""
    x = image(g, channels=(16, 32, 48))
    inputs = g.choice([1, 2, 4, 8, 16])
    group = x.shape[1][0] // inputs
    return _epilogue(g, conv(g, x, group * inputs * g.choice([1, 1, 2]), _kernel(g, x), group))


@pattern(1.5)
def winograd(g):
    x = same_shape(g, image(g, channels=(16, 17, 24, 32, 33), ranks=(4,)), 1)
    return _epilogue(g, conv(g, x, g.choice([16, 17, 31, 32, 33, 48]), [3, 3], strides=[1, 1]))


@pattern(1.5)
def many_tiles(g):
    """Large enough for Winograd's algorithm in every run, and with nothing to tame its input."""
    x = g.input([fixed(1), fixed(g.choice([16, 17, 32])), g.dim(17, 9), g.dim(25, 9)])
    return same_shape(g, conv(g, x, g.choice([16, 17, 32]), [3, 3], strides=[1, 1]), 1)


@pattern(1.5)
def other_windows(g):
    """Winograd's other forms, on either side of the sizes from which they pay."""
    kernel = g.choice(
        [[3], [7], [11], [2, 2], [3, 3], [5, 5], [1, 7], [7, 1], [4, 3], [3, 3, 3], [3, 1, 1]]
    )
    most = {1: 90, 2: 31, 3: 9}[len(kernel)]
    group = g.choice([1, 1, 1, 2])
    x = g.input(
        [
            g.dim(2),
            fixed(group * g.choice([7, 16, 24, 40])),
            *(g.dim(most, most // 3) for _ in kernel),
        ]
    )
    return same_shape(g, conv(g, x, group * g.choice([8, 16, 48, 65]), kernel, group), 1)


@pattern(0.7)
def filter_bank(g):
    """It becomes a product if it has four outputs for each term, and at most 16 terms."""
    kernel = g.choice([[1], [5], [8], [17], [2, 2], [3, 3]])
    x = g.input([g.dim(2), fixed(g.randint(1, 2)), *(g.dim(60) for _ in kernel)])
    return unary(g, conv(g, x, g.choice([20, 36, 70]), kernel))


@pattern(0.5)
def large_layer(g):
    """Its weights are transformed as they are used."""
    x = g.input([fixed(1), fixed(g.choice([250, 290])), g.dim(13, 7), g.dim(17, 9)])
    return conv(g, x, g.choice([256, 300]), [3, 3], strides=[1, 1])


@pattern(1.2)
def chain(g):
    """What lies between its layers may outgrow the cache, for a batch or for one image."""
    sizes = g.choice(
        [
            [g.dim(3), g.dim(70, 20), g.dim(70, 20)],
            [g.dim(60), g.dim(9), g.dim(9)],
            [g.dim(2), g.dim(4000, 9)],
        ]
    )
    x = g.input([sizes[0], fixed(g.choice([3, 8])), *sizes[1:]])
    wide, ones = g.choice([72, 96]), [1] * (x.rank - 2)
    x = g.Relu(conv(g, x, wide, g.choice([ones, [3] * len(ones)])))
    if g.chance(0.7):
        x = unary(g, conv(g, x, wide, _kernel(g, x), wide))
    else:
        x = g.MaxPool(x, kernel_shape=[3] * len(ones), pads=2 * ones, strides=[2] * len(ones))
    return conv(g, x, g.size(17), ones)


@pattern(1.2)
def padded_first(g):
    """Only a pad of the spatial axes with zeros may merge into the convolution."""
    x = image(g, ranks=(4,))
    if g.chance(0.7):
        x = conv(g, x, g.size(17), [1, 1])
    before, after = ([0, g.chance(0.1), g.randint(0, 2), g.randint(0, 2)] for _ in range(2))
    x = g.Pad(
        x, before + after, g.choice([None, 0, 0, 1]), mode=g.choice(["constant"] * 5 + ["edge"])
    )
    return conv(g, x, g.size(17), _kernel(g, x))


@pattern()
def residual(g):
    x = image(g)
    inner = unary(g, _same_size(g, x, g.size(33), g.choice([1, 3])))
    return g.Relu(g.Add(x, _same_size(g, inner, x.shape[1][0], g.choice([1, 3]))))


@pattern()
def dense_block(g):
    x = image(g, channels=(8, 16, 17))
    for _ in range(g.randint(1, 3)):
        grown = _same_size(g, same_shape(g, x, 1), g.choice([4, 8, 16]), g.choice([1, 3]))
        x = g.Concat(x, grown, axis=1)
    return x


@pattern(0.7)
def squeeze_and_excite(g):
    x = image(g)
    channels = x.shape[1][0]
    x = _same_size(g, x, channels, 3, group=channels)
    return g.Mul(x, g.Sigmoid(_same_size(g, g.GlobalAveragePool(x), channels, 1)))


@pattern(1.5)
def transposed(g):
    x = image(g, ranks=(3, 4, 4))
    channels, spatial = x.shape[1][0], range(x.rank - 2)
    group = g.choice([1, 1, channels, math.gcd(channels, 2)])
    filters = g.size(17) if group < 3 else 1
    kernel, strides = ([g.randint(1, most) for _ in spatial] for most in (4, 3))
    if g.chance(0.3):
        kernel, strides = ([size for _ in spatial] for size in (g.choice([2, 2, 3, 5]), 2))
    result = g.ConvTranspose(
        x,
        g.filters(channels, filters, *kernel, fan_in=channels // group * math.prod(kernel)),
        g.weights(filters * group) if g.chance(0.5) else None,
        group=group,
        strides=strides,
        dilations=[g.choice([1, 1, 1, 2]) for _ in spatial],
        pads=[g.randint(0, (taps - 1) // 2) for taps in kernel * 2],
        output_padding=[g.randrange(stride) for stride in strides],
    )
    return same_shape(g, result, 1)
