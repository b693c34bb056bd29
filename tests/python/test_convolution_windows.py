"""A convolution's result depends on its own window alone, whichever algorithm computes it."""

import itertools

import numpy as np
import pytest

import supple
from onnx_text import parse
from test_schedules import TARGETS, normal, whole

CHANNELS = 20
LEARNED = normal(70, CHANNELS, 3, 3) / 13


def model(k, dilation=1, pads=1):
    kind = "float16" if k.dtype == np.float16 else "float"
    return parse(
        f"""g ({kind}[n, {k.shape[1]}, h, w] x) => ({kind}[n, {len(k)}, ?, ?] y) {{
          y = Conv<pads={[pads] * 4}, dilations={[dilation] * 2}>(x, k) }}""",
        k=k,
    )


def runner(made, **options):
    vm = supple.VM(supple.compile(made, **options), 3, checked=True)
    return lambda x: vm.run({"x": x})["y"]


def exact(x, k, dilation=1, pads=1):
    padded = np.pad(x.astype(np.float64), [(0, 0), (0, 0), (pads, pads), (pads, pads)])
    reach = 2 * dilation + 1
    windows = np.lib.stride_tricks.sliding_window_view(padded, (reach, reach), (2, 3))
    with np.errstate(invalid="ignore"):
        return np.einsum("nchwij,ocij->nohw", windows[..., ::dilation, ::dilation], k)


def assert_within_own_terms(got, x, k, share=2e-5, **window):
    want = exact(x, k, **window)
    finite = np.isfinite(want)
    np.testing.assert_array_equal(got[~finite], want[~finite])
    terms = exact(np.abs(x), np.abs(k), **window)
    assert (np.abs(got[finite] - want[finite]) <= share * terms[finite]).all()


def uneven_images():
    """Each disturbance lies at every position of a tile, and at the edges."""
    plain = normal(1, CHANNELS, 29, 30)
    for value in (np.nan, np.inf, -np.inf, -9999, 300, 1e8, 3e37):
        for channels in (slice(None), 0, CHANNELS - 1):
            x = plain.copy()
            x[0, channels, ::7, ::7] = x[0, channels, -1, -1] = value
            yield x
    for level in (0, 1e-6):
        for side in (3, 4, 11):
            x = plain.copy()
            x[:, :, 2 : 2 + side, 5 : 5 + side] *= level
            x[:, :, -side:, -side:] *= level
            yield x
            yield x * np.float32(1e-25)
    yield plain * np.logspace(-20, 20, 30, dtype=np.float32)
    yield plain * np.float32(1e37)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("dilation", "pads"), [(1, 1), (2, 0), (1, 4)])
def test_uneven_data_stays_in_its_windows(target, dilation, pads):
    run = runner(model(LEARNED, dilation, pads), target=target)
    for x in itertools.islice(uneven_images(), None, None, 1 if target == "cpu" else 5):
        assert_within_own_terms(run(x), x, LEARNED, dilation=dilation, pads=pads)


def test_a_channel_counts_as_much_as_its_weights():
    """Large numbers that the filters scale down do not hide an outlier in another channel."""
    k, x = LEARNED.copy(), normal(1, CHANNELS, 24, 24)
    k[:, 3] *= 1e-6
    x[:, 3] = 1e6
    x[0, 4, 9, 9] = 1e6
    assert_within_own_terms(runner(model(k))(x), x, k)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_only_the_uneven_tiles_leave_winograds_algorithm(dtype):
    made = model(LEARNED.astype(dtype))
    x = np.maximum(normal(1, CHANNELS, 30, 29), 0).astype(dtype)
    x[0, 0, 9, 13] = 30_000
    differs = (runner(made)(x) != runner(made, winograd=False)(x)).any(axis=(0, 1))
    by_tile = np.pad(differs, [(0, 2), (0, 3)]).reshape(8, 4, 8, 4).any(axis=(1, 3))
    assert not by_tile[2, 3]
    # Rounding to float16 hides most differences.
    assert by_tile.sum() == 63 if dtype == np.float32 else by_tile.any()


def designed_weights():
    shape = (16, 16, 3, 3)
    learned = normal(*shape)
    one_stencil = learned.copy()
    one_stencil[5] = np.outer([1, 2, 1], [1, 0, -1]) / 3
    return {
        "constant": np.full(shape, 1 / 9),
        "whole": np.round(learned * 3000),
        "fixed point": np.round(learned * 100) / 256,
        "binary": np.sign(learned) * normal(16, 1, 1, 1),
        "blur": np.broadcast_to(np.outer([0.27, 0.46, 0.27], [0.27, 0.46, 0.27]), shape),
        "diagonal": learned * np.eye(16)[:, :, None, None],
        "masked": learned * (np.arange(9) < 5).reshape(3, 3),
        "one stencil among learned filters": one_stencil,
    }


@pytest.mark.parametrize("kind", designed_weights())
def test_designed_weights_are_multiplied_directly(kind):
    made = model(designed_weights()[kind].astype(np.float32))
    x = normal(2, 16, 20, 20)
    np.testing.assert_array_equal(runner(made)(x), runner(made, winograd=False)(x))


def test_sums_of_whole_numbers_are_whole():
    k, x = np.round(LEARNED * 500), whole(1, CHANNELS, 20, 20) * 40
    np.testing.assert_array_equal(runner(model(k))(x), exact(x, k))


def transposed(x, k, strides, dilations, groups):
    sizes = [
        (n - 1) * s + (t - 1) * d + 1
        for n, t, s, d in zip(x.shape[2:], k.shape[2:], strides, dilations, strict=True)
    ]
    y = np.zeros((len(x), groups, k.shape[1], *sizes))
    x = x.reshape(len(x), groups, -1, *x.shape[2:])
    k = k.reshape(groups, -1, *k.shape[1:])
    for tap in np.ndindex(k.shape[3:]):
        places = [
            slice(t * d, t * d + (n - 1) * s + 1, s)
            for n, t, s, d in zip(x.shape[3:], tap, strides, dilations, strict=True)
        ]
        with np.errstate(invalid="ignore"):
            y[..., *places] += np.einsum("ngi...,gio->ngo...", x, k[..., *tap])
    return y.reshape(len(y), -1, *sizes)


@pytest.mark.parametrize("weights", ["constant", "input"])
@pytest.mark.parametrize(
    ("taps", "strides", "dilations", "groups"),
    [
        ([3, 3], [2, 2], [1, 1], 1),
        ([1, 5], [2, 3], [1, 1], 2),
        ([3, 2], [1, 2], [2, 2], 4),
        ([7], [4], [6], 1),
        ([2], [5], [3], 1),
        ([4, 1, 3], [2, 1, 2], [3, 1, 1], 1),
    ],
)
def test_a_transposed_convolution_reaches_only_its_taps(taps, strides, dilations, groups, weights):
    count = len(taps)
    k, x = normal(4, 3, *taps), normal(2, 4, *[6] * count)
    x[0, 1, *[2] * count] = np.nan
    x[1, 2, *[4] * count] = np.inf
    any_dims = ", ".join("?" * (count + 2))
    given = {"k": k} if weights == "input" else {}
    made = parse(
        f"""g (float[{any_dims}] x {f", float[{any_dims}] k" * len(given)}) => (float[] y) {{
          y = ConvTranspose<strides={strides}, dilations={dilations}, group={groups},
                            pads={[1] * count + [0] * count},
                            output_padding={[s - 1 for s in strides]}>(x, k) }}""",
        **({} if given else {"k": k}),
    )
    want = transposed(x, k, strides, dilations, groups)
    want = np.pad(want, [(0, 0), (0, 0), *[(0, s - 1) for s in strides]])
    got = supple.VM(supple.compile(made), 2, checked=True).run({"x": x} | given)["y"]
    np.testing.assert_allclose(got, want[..., *[slice(1, None)] * count], atol=1e-5)
