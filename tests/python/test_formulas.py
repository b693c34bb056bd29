"""The map schedule's blocks, interiors and streams, at the sizes where each starts and ends."""

import itertools

import numpy as np
import pytest

import supple
from onnx_text import parse
from test_schedules import TARGETS, normal

SIZES = [1, 3, 16, 17, 63, 64, 65, 130]
KINDS = {
    "uint8": np.uint8,
    "float16": np.float16,
    "float": np.float32,
    "int64": np.int64,
    "bool": bool,
}


def runner(inputs, nodes, target="cpu", **constants):
    made = parse(f"g ({inputs}) => (y) {{ {nodes} }}", **constants)
    vm = supple.VM(supple.compile(made, target=target), 2, checked=True)
    return lambda *arrays: vm.run(dict(zip("xzu", arrays, strict=False)))["y"]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("kind", KINDS)
def test_transposes(target, kind):
    run = runner(f"{kind}[a, b, c] x", "y = Transpose<perm=[2,1,0]>(x)", target)
    for rows, columns in itertools.product(SIZES, repeat=2):
        x = np.random.default_rng(0).integers(0, 200, (rows, 2, columns)).astype(KINDS[kind])
        np.testing.assert_array_equal(run(x), x.T)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("channels", [2, 3, 4])
def test_planes_are_interleaved(target, channels):
    run = runner(f"float[{channels}, n] x", "y = Transpose(x)", target)
    for length in [*SIZES, 4099]:
        x = normal(channels, length)
        np.testing.assert_array_equal(run(x), x.T)


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
@pytest.mark.parametrize("pads", [(1, 3, 2, 4), (0, 5, 7, 40)])
def test_pads(mode, pads):
    run = runner("float[h, w] x", f'y = Pad<mode="{mode}">(x, pads)', pads=np.array(pads))
    for shape in itertools.product([1, 2, 8], [*SIZES, 2047, 4100]):
        x = normal(*shape)
        np.testing.assert_array_equal(run(x), np.pad(x, [pads[::2], pads[1::2]], mode))


@pytest.mark.parametrize(("taps", "stride"), [(2, 2), (3, 1), (3, 2), (7, 1)])
def test_pools_of_planes(taps, stride):
    window = f"kernel_shape={[taps] * 2}, strides={[stride] * 2}, pads={[taps // 2] * 4}"
    run = runner("float[n, c, h, w] x", f"y = MaxPool<{window}>(x)")
    for width in SIZES:
        x = normal(2, 3, 9, width)
        x[0, 0, 4, -1] = np.nan
        padded = np.pad(x, [(0, 0)] * 2 + [(taps // 2,) * 2] * 2, constant_values=-np.inf)
        windows = np.lib.stride_tricks.sliding_window_view(padded, (taps, taps), (2, 3))
        np.testing.assert_array_equal(run(x), windows[:, :, ::stride, ::stride].max((4, 5)))


@pytest.mark.parametrize(
    ("node", "reference"),
    [
        ("ReduceSum(x, axes)", lambda x: x.sum(1, keepdims=True)),
        ("ReduceMax(x, axes)", lambda x: x.max(1, keepdims=True)),
        ("CumSum(x, axis)", lambda x: x.cumsum(1)),
    ],
)
def test_outer_axes(node, reference):
    run = runner("float[a, b, c] x", f"y = {node}", axes=np.array([1]), axis=np.array(1))
    for rows, columns in itertools.product([1, 8, 9, 35], [3, 4, 65, 2049, 4097]):
        x = np.round(normal(2, rows, columns) * 99)
        np.testing.assert_array_equal(run(x), reference(x))


def test_a_row_has_the_same_bits_alone():
    run = runner("float[m, k] x, float[k, n] z", "y = MatMul(x, z)")
    for depth, columns in itertools.product([1, 3, 4, 300], [1, 5, 2049]):
        x, z = normal(9, depth), normal(depth, columns)
        np.testing.assert_allclose(run(x, z), x @ z, atol=1e-4)
        np.testing.assert_array_equal(run(x[:1], z), run(x, z)[:1])


def test_rows_are_scattered_in_order():
    run = runner(
        "float[n, c] x, int64[k, 1] z, float[k, c] u", 'y = ScatterND<reduction="add">(x, z, u)'
    )
    for width in SIZES:
        x, rows, updates = normal(5, width), np.array([4, -1, 0, 4]), normal(4, width)
        got = run(x, rows[:, None], updates)
        np.add.at(x, rows, updates)
        np.testing.assert_array_equal(got, x)
    with pytest.raises(supple.Error, match="index 5 is out of range"):
        run(x, rows[:, None] + 1, updates)


def test_many_values_are_sorted():
    run = runner("float[n] x", "v, y = Unique(x)")
    x = np.round(normal(5000) * 300) / 7
    np.testing.assert_array_equal(run(x), np.unique(x, return_index=True)[1])


UNITS = {
    "Tan": 6,
    "Asin": 3,
    "Acos": 3,
    "Atan": 3,
    "Sinh": 8,
    "Cosh": 8,
    "Asinh": 4,
    "Acosh": 4,
    "Atanh": 4,
}


def some_floats(dtype):
    size = np.dtype(dtype).itemsize
    anything = np.frombuffer(np.random.default_rng(0).bytes(200_000 * size), dtype)
    special = np.array([0, 0.5, 1, 40, 88.8, 89.4, 709.7, 740, 2**30, np.inf, np.nan], dtype)
    near = [np.nextafter(special, dtype(side)) for side in (0, np.inf)]
    x = np.concatenate(
        [anything, special, *near, np.linspace(0, 4, 100_000), np.linspace(0, 750, 100_000)],
        dtype=dtype,
    )
    return np.concatenate([x, -x])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("target", ["cpu", "cpu:x86-64"])
@pytest.mark.parametrize(
    ("name", "kind", "units"),
    [
        *((name, "float", units) for name, units in UNITS.items()),
        ("Exp", "double", 1),
        *((name, "double", 4) for name in ("Tanh", "Sin", "Cos")),
    ],
)
def test_functions_keep_their_digits(target, name, kind, units):
    dtype = np.float32 if kind == "float" else np.float64
    x = some_floats(dtype)
    exact = getattr(np, name.lower().replace("a", "arc", name[0] == "A"))(x.astype(np.longdouble))
    got, want = runner(f"{kind}[n] x", f"y = {name}(x)", target)(x), exact.astype(dtype)
    plain = np.isfinite(want) & (want != 0)
    np.testing.assert_array_equal(got[~plain], want[~plain])
    np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))
    assert (np.abs(got - exact)[plain] / np.spacing(np.abs(want[plain]))).max() <= units


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_remainders_are_exact():
    x = some_floats(np.float32)
    run = runner("float[n] x, float[n] z", "y = Mod<fmod=1>(x, z)")
    for z in (np.random.default_rng(0).permutation(x), x / 3, np.full_like(x, np.inf), x * 0):
        np.testing.assert_array_equal(run(x, z), np.fmod(x, z))
