"""Means and norms of data that a plain sum would get wrong."""

from fractions import Fraction

import numpy as np
import pytest

import supple
from onnx_text import parse
from single_node import fixed, integers, open_supple

EPSILON = float(np.float32(1e-5))
WIDTH = 768
WRITTEN_OUT = """c = Sub(x, m)  s = Mul(c, c)  v = ReduceMean(s, last)
    e = Add(v, epsilon)  d = Sqrt(e)  y = Div(c, d)"""
NORMS = {
    "layer": "y = LayerNormalization(x, ones)",
    "instance": "y = InstanceNormalization(x, one, zero)",
    "group": "y = GroupNormalization<num_groups = 1>(x, one, zero)",
    "skip": "y = com.microsoft.SkipLayerNormalization<epsilon = 1e-5>(x, zero, ones)",
    "embed": """table = Squeeze(x, second)  count = Shape<end = 1>(x)  n = Squeeze(count)
        flat = Range(start, n, step)  ids = Unsqueeze(flat, second)
        y, lengths = com.microsoft.EmbedLayerNormalization<epsilon = 1e-5>(
            ids, "", table, nowhere, "", ones, zero)""",
    "written out": "m = ReduceMean(x, last)" + WRITTEN_OUT,
    "unsqueezed": "r = ReduceMean<keepdims = 0>(x, last)  m = Unsqueeze(r, last)" + WRITTEN_OUT,
    "mean variance": "y = MeanVarianceNormalization<axes = [-1]>(x)",
}


def norm(nodes):
    return parse(
        f"g (float[n, 1, {WIDTH}] x) => (float[n, 1, {WIDTH}] y) {{ {nodes} }}",
        {"com.microsoft": 1},
        ones=np.ones(WIDTH, np.float32),
        one=np.float32([1]),
        zero=np.float32([0]),
        nowhere=np.zeros((1, WIDTH), np.float32),
        epsilon=np.float32(EPSILON),
        last=[2],
        second=[1],
        start=0,
        step=1,
    )


def assert_normalizes(vm, adds_to_variance=True):
    random = np.random.default_rng(0)
    levels = (random.standard_normal((60, 1, 1)) * np.logspace(0, 30, 60)[:, None, None]).astype(
        "f"
    )
    np.testing.assert_array_equal(vm.run({"x": levels.repeat(WIDTH, 2)})["y"], 0)

    x = (np.logspace(0, 6, 13)[:, None, None] + random.standard_normal((13, 1, WIDTH))).astype("f")
    centered = x - x.mean(2, np.float64, keepdims=True)
    variance = (centered**2).mean(2, keepdims=True) + EPSILON * adds_to_variance
    np.testing.assert_allclose(vm.run({"x": x})["y"], centered / np.sqrt(variance), 2e-6, 1e-7)


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("name", NORMS)
def test_flat_rows_and_large_offsets(name, optimize):
    vm = supple.VM(supple.compile(norm(NORMS[name]), optimize=optimize), checked=True)
    assert_normalizes(vm, name != "mean variance")


def test_only_a_tensor_s_own_mean_is_taken_exactly():
    made = parse(
        """g (float[3, 3] x) => (float[3, 3] third, float[3, 3] across, float[3, 3] own) {
          total = ReduceSum(x, last)  part = Div(total, four)  third = Sub(x, part)
          means = ReduceMean<keepdims = 0>(x, last)  across = Sub(x, means)
          mean = ReduceMean(x, last)  own = Sub(x, mean) }""",
        last=[1],
        four=np.float32(4),
    )
    x = np.float32([[1, 2, 6], [0, 3, 9], [np.inf, 1, 2]])
    with np.errstate(invalid="ignore"):
        wanted = x - x.sum(1, keepdims=True) / 4, x - x.mean(1), x - x.mean(1, keepdims=True)
    for got, want in zip(
        supple.VM(supple.compile(made)).run({"x": x}).values(), wanted, strict=True
    ):
        np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize(
    ("options", "rank", "axes"),
    [
        ({"opset": 8, "across_channels": 1}, 4, (0, 1, 2, 3)),
        ({"opset": 8, "normalize_variance": 0}, 4, (0, 2, 3)),
        ({"opset": 9}, 4, (0, 2, 3)),
        ({"opset": 13}, 3, (0, 2)),
        ({"opset": 18, "axes": [-1, 1]}, 4, (1, 3)),
        ({"opset": 29, "epsilon": 0.5}, 4, (0, 2, 3)),
    ],
)
def test_mean_variance_normalization(options, rank, axes, dtype):
    x = (1000 + 9 * np.random.default_rng(0).standard_normal((2, 3, 4, 5)[:rank])).astype(dtype)
    want = x - x.mean(axes, np.float64, keepdims=True)
    if options.get("normalize_variance", 1):
        want /= want.std(axes, keepdims=True) + options.get("epsilon", 1e-9)
    (got,) = open_supple("MeanVarianceNormalization", [x], **options)([x])
    assert got.dtype == dtype
    np.testing.assert_allclose(got, want, 4 * np.finfo(dtype).eps, 1e-12)


@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64", "uint64"])
def test_integer_means_are_exact(dtype):
    limits = np.iinfo(dtype)
    inputs = [integers(dtype, 1, 1), fixed([1])]
    run = open_supple("ReduceMean", inputs, keepdims=0)
    for count in (1, 2, 3, 7, 1000):
        ends = np.array([[limits.min], [limits.max]], dtype).repeat(count, 1)
        large = integers(dtype, 40, count)
        x = np.concatenate([ends, large, large // (limits.max // 9)])
        want = [int(Fraction(sum(row), count)) for row in x.tolist()]
        assert run([x])[0].tolist() == want
