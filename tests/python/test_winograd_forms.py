"""Winograd's algorithm for each kind of window, in floats and in integers, and how it is stored."""

import itertools

import numpy as np
import pytest

import supple
from onnx_text import parse
from test_schedules import TARGETS, normal

# The input without its batch, the weights without their input channels, and the attributes.
FORMS = {
    "1-D": ((40, 131), (48, 3), {}),
    "1-D of 11, dilated": ((24, 131), (40, 11), {"dilations": [3]}),
    "2x2": ((36, 29, 31), (70, 2, 2), {}),
    "4x4": ((20, 29, 31), (33, 4, 4), {}),
    "5x5": ((20, 29, 31), (33, 5, 5), {}),
    "1x7": ((36, 9, 41), (50, 1, 7), {}),
    "7x1": ((36, 41, 9), (50, 7, 1), {}),
    "3x3 by 2": ((48, 59, 60), (96, 3, 3), {"strides": [2, 2]}),
    "7x7 by 2": ((20, 59, 60), (48, 7, 7), {"strides": [2, 2]}),
    "3x5 by 1 and 2": ((20, 29, 60), (48, 3, 5), {"strides": [1, 2]}),
    "3x3x3": ((20, 3, 16, 19), (33, 3, 3, 3), {}),
    "3x1x1": ((48, 16, 3, 7), (64, 3, 1, 1), {}),
    "groups": ((96, 29, 31), (72, 3, 3), {"group": 3}),
}


def exact(x, k, pads, strides=None, dilations=None, group=1):
    axes = x.ndim - 2
    x = np.pad(x.astype(np.float64), [(0, 0), (0, 0), *zip(pads, pads[axes:], strict=False)])
    steps = list(zip(strides or [1] * axes, dilations or [1] * axes, strict=True))
    sizes = [
        (n - (taps - 1) * d - 1) // s + 1
        for n, taps, (s, d) in zip(x.shape[2:], k.shape[2:], steps, strict=True)
    ]
    total = 0
    with np.errstate(invalid="ignore"):
        for tap in itertools.product(*map(range, k.shape[2:])):
            at = zip(tap, steps, sizes, strict=True)
            under = x[(..., *(slice(t * d, t * d + n * s, s) for t, (s, d), n in at))]
            matrices = k[(..., *tap)].reshape(group, -1, k.shape[1])
            total = total + matrices @ under.reshape(len(x), group, k.shape[1], -1)
    return total.reshape(len(x), -1, *sizes)


def layer(form):
    image, (filters, *taps), attributes = FORMS[form]
    pads = [t // 2 for t in taps] + [(t - 1) // 2 for t in taps]
    shape = (filters, image[0] // attributes.get("group", 1), *taps)
    return (2, *image), shape, attributes | {"pads": pads}


def model(image, window, node="Conv", kind="float", **constants):
    axes = ", ".join("dhw"[: len(image) - 2])
    attributes = ", ".join(f"{name}={value}" for name, value in window.items())
    return parse(
        f"""g ({kind}[n, {image[1]}, {axes}] x) => (y) {{
          y = {node}<{attributes}>(x, {", ".join(constants)}) }}""",
        **constants,
    )


def runner(made, **options):
    vm = supple.VM(supple.compile(made, **options), 3, checked=True)
    return lambda x: vm.run({"x": x})["y"]


def assert_within_own_terms(got, x, k, window):
    want = exact(x, k, **window)
    finite = np.isfinite(want)
    np.testing.assert_array_equal(got[~finite], want[~finite])
    terms = exact(np.abs(x), np.abs(k), **window)
    assert (np.abs(got[finite] - want[finite]) <= 2e-5 * terms[finite]).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("form", FORMS)
def test_each_form_keeps_uneven_data_in_its_windows(form, dtype):
    """Narrow weights are transformed as they are used, whatever their size."""
    image, shape, window = layer(form)
    k = (normal(*shape) / 13).astype(dtype).astype(np.float32)
    made = model(image, window, k=k)
    run = runner(made)
    x = normal(*image)
    assert (run(x) != runner(made, winograd=False)(x)).mean() > 0.5
    assert_within_own_terms(run(x), x, k, window)
    scattered = (0, -1, *[slice(None, None, 7)] * (x.ndim - 2))
    for value in (np.nan, -np.inf, -9999, 1e8):
        uneven = x.copy()
        uneven[scattered] = value
        assert_within_own_terms(run(uneven), uneven, k, window)
    x[:, : image[1] // 3, ..., 2:7] *= 1e-6
    x[(1, slice(None), *[slice(1, 12)] * (x.ndim - 2))] = 0
    assert_within_own_terms(run(x), x, k, window)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("channels", "taps", "stride"), [(270, 3, 1), (150, 3, 2), (140, 5, 1)])
def test_large_weights_are_transformed_as_they_are_used(target, channels, taps, stride):
    window = {"pads": [1] * 4, "strides": [stride] * 2}
    x, k = normal(1, channels, 30 * stride, 40), normal(300, channels, taps, taps) / 50
    assert_within_own_terms(runner(model(x.shape, window, k=k), target=target)(x), x, k, window)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize(
    ("form", "most"), [("5x5", 127), ("3x3x3", 64), ("3x3 by 2", 64), ("1x7", 127)]
)
def test_integers_stay_exact(target, dtype, form, most):
    image, shape, window = layer(form)
    numbers, limits = np.random.default_rng(0), np.iinfo(dtype)
    x = numbers.choice([limits.min, limits.max, 3], image).astype(dtype)
    k = numbers.choice([-most, most, 1], shape).astype(np.int8)
    made = model(image, window, "ConvInteger", dtype.__name__, k=k, zero=dtype(7))
    np.testing.assert_array_equal(runner(made, target=target)(x), exact(x - 7.0, k, **window))


@pytest.mark.parametrize("channels", [112, 116])
def test_the_largest_integer_sums_stay_exact(channels):
    """With more than 114 channels, these outgrow the 26 bits that the transforms leave."""
    x, k = (
        np.full((1, channels, 24, 24), 255, np.uint8),
        np.full((64, channels, 3, 3), 127, np.int8),
    )
    got = runner(model(x.shape, {"group": 1}, "ConvInteger", "uint8", k=k))(x)
    assert (got == 255 * 127 * 9 * channels).all()


def test_a_file_holds_each_weight_once(tmp_path):
    image, shape, window = layer("5x5")
    k, x = normal(64, 128, *shape[2:]), normal(1, 128, *image[2:])
    made = supple.compile(model(x.shape, window, k=k))
    made.save(first := tmp_path / "first.supple")
    assert first.stat().st_size < k.nbytes + 200_000
    loaded = supple.load(first)
    loaded.save(second := tmp_path / "second.supple")
    assert second.read_bytes() == first.read_bytes()
    np.testing.assert_array_equal(*(supple.VM(each).run({"x": x})["y"] for each in (made, loaded)))
