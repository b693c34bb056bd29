"""Layers that are chained in the cache give the very bits that they give one after another."""

import numpy as np
import pytest

import supple
from onnx_text import parse
from test_schedules import TARGETS, normal

EXPAND = "a = Conv(x, wide) b = Relu(a)"
CHAINS = {
    "bottleneck": f"""{EXPAND} c = Conv<group=96, pads=[1,1,1,1]>(b, each)
        d = Sigmoid(c) e = Conv(d, narrow) y = Add(e, x)""",
    "strides": f"""{EXPAND} c = Conv<group=96, pads=[0,0,3,1], strides=[2,2]>(b, each)
        d = Conv<group=96, pads=[2,2,2,2], dilations=[2,2]>(c, each)
        e = MaxPool<kernel_shape=[2,1], strides=[3,1], ceil_mode=1>(d) y = Conv(e, narrow)""",
    "pooled": """a = Conv<pads=[1,1,1,1]>(x, square) b = Relu(a)
        c = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(b) y = Conv(c, narrow)""",
    "far pads": f"""{EXPAND} c = Conv<group=96, pads=[40,0,40,0]>(b, each) y = Conv(c, narrow)""",
}


def compiled(nodes, axes, stored, **options):
    """With `stored`, each value is an output too, so nothing is chained."""
    names = [word for word in "abcde" if stored and f"{word} = " in nodes]
    taps = (3,) * len(axes)
    ones = (1,) * len(axes)
    made = parse(
        f"g (float[n, 16, {', '.join(axes)}] x) => ({', '.join(['y', *names])}) {{ {nodes} }}",
        wide=np.random.default_rng(1).normal(size=(96, 16, *ones)).astype(np.float32),
        each=np.random.default_rng(2).normal(size=(96, 1, *taps)).astype(np.float32),
        narrow=np.random.default_rng(3).normal(size=(16, 96, *ones)).astype(np.float32),
        square=np.random.default_rng(4).normal(size=(96, 16, *taps)).astype(np.float32),
    )
    return supple.compile(made, **options)


def assert_same_bits(nodes, axes, shapes, **options):
    chained, apart = (compiled(nodes, axes, stored, **options) for stored in (False, True))
    profiled = supple.VM(chained, profile=True)
    profiled.run({"x": normal(*shapes[0])})
    assert len(profiled.profile().calls) <= 3
    for shape in shapes:
        x = normal(*shape)
        want = supple.VM(apart).run({"x": x})["y"]
        for threads in (1, 2, 5):
            got = supple.VM(chained, threads, checked=True).run({"x": x})["y"]
            np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", CHAINS)
def test_whole_batches_images_and_bands_agree(name, target):
    shapes = [
        (1, 16, 5, 6),
        (0, 16, 5, 6),
        (701, 16, 4, 5),
        (2, 16, 83, 101),
        (1, 16, 7, 3001),
        (1, 16, 2999, 3),
    ]
    assert_same_bits(CHAINS[name], "hw", shapes, target=target)


@pytest.mark.parametrize(("axes", "large"), [("t", (30011,)), ("dhw", (23, 30, 31))])
def test_signals_and_volumes(axes, large):
    window = f"pads={[1] * 2 * len(axes)}, strides={[2] * len(axes)}"
    nodes = f"{EXPAND} c = Conv<group=96, {window}>(b, each) y = Conv(c, narrow)"
    assert_same_bits(nodes, axes, [(2, 16, *[5] * len(axes)), (1, 16, *large), (3, 16, *large)])
