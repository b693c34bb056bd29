"""Attention skips the keys that its masks hide, and only those."""

import numpy as np
import pytest

import supple
from onnx_text import parse
from single_node import floats

TARGETS = ["cpu", "cpu:x86-64", "cpu,lanes=16"]
LOWEST = np.finfo(np.float32).min
SPELLED = """g (float[1, 2, s, 24] q, float[1, 2, t, 24] k, float[1, 2, t, 20] v, float[s, t] bias)
  => (float[] y) {
  kt = Transpose<perm=[0, 1, 3, 2]>(k)  raw = MatMul(q, kt)  scores = Add(raw, bias)
  p = Softmax(scores)  y = MatMul(p, v) }"""


def attention(q, k, v, bias):
    k, v = (np.repeat(x, q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = np.float64(np.float32(np.float64(q) @ k.swapaxes(2, 3)) + np.float32(bias))
    with np.errstate(invalid="ignore"):
        weights = np.exp(scores - scores.max(3, keepdims=True))
        return weights / weights.sum(3, keepdims=True) @ v


def operands(rows, keys, heads=2, shared=2):
    sizes = {"q": (heads, rows, 24), "k": (shared, keys, 24), "v": (shared, keys, 20)}
    return {name: floats(1, *shape) / 2 for name, shape in sizes.items()}


def band(rows, keys, width):
    """The queries are the last of the keys, and each sees `width` of them."""
    behind = np.arange(keys - rows, keys)[:, None] - np.arange(keys)
    return (behind >= 0) & (behind < width)


@pytest.mark.parametrize("target", TARGETS)
def test_a_window_reads_no_key_outside_it(target):
    made = parse(
        """g (float[1, 6, s, 24] q, float[1, 2, t, 24] k, float[1, 2, t, 20] v, int64[1] filled)
           => (float[] y) {
          y = Attention<scale=1.0, is_causal=1, left_window_size=69>(q, k, v, , , , filled) }""",
        {"": 25},
    )
    exe = supple.compile(made, target=target)
    vms = [supple.VM(exe, threads, checked=True) for threads in (1, 3)]
    for rows, filled in [(1, 5), (1, 700), (2, 129), (5, 256), (100, 500), (330, 330)]:
        inputs = operands(rows, 800, heads=6)
        seen = {name: value[:, :, :filled] for name, value in inputs.items()}
        want = attention(**seen, bias=np.where(band(rows, filled, 70), 0, -np.inf))
        inputs["v"][:, :, filled:] = inputs["v"][:, :, : max(filled - rows - 70 - 64, 0)] = np.nan
        one, other = (vm.run(inputs | {"filled": np.int64([filled])})["y"] for vm in vms)
        np.testing.assert_allclose(one, want, atol=2e-5)
        np.testing.assert_array_equal(one, other)


def test_a_mask_that_must_be_read_is_skipped_at_both_ends():
    made = parse(
        """g (float[1, 2, s, 24] q, float[1, 2, t, 24] k, float[1, 2, t, 20] v, bool[s, t] seen)
           => (float[] y) { y = Attention<scale=1.0>(q, k, v, seen) }""",
        {"": 23},
    )
    inputs, seen = operands(60, 900), np.zeros((60, 900), bool)
    seen[:, :500] = band(60, 500, 40)
    want = attention(**inputs, bias=np.where(seen, 0, -np.inf))
    inputs["v"][:, :, :300] = inputs["v"][:, :, 600:] = np.nan
    got = supple.VM(supple.compile(made)).run(inputs | {"seen": seen})["y"]
    np.testing.assert_allclose(got, want, atol=2e-5)


@pytest.fixture(scope="module")
def operator():
    made = parse(
        """g (float[1, 2, s, 24] q, float[1, 1, t, 24] k, float[1, 1, t, 20] v, float[s, t] bias)
           => (float[] y) { y = Attention<scale=1.0>(q, k, v, bias) }""",
        {"": 23},
    )
    exe = supple.compile(made)
    return [supple.VM(exe, threads, checked=True) for threads in (1, 3)]


@pytest.mark.parametrize("penalty", [-np.inf, LOWEST, -1e4])
@pytest.mark.parametrize("name", ["k", "v"])
@pytest.mark.parametrize("rows", [9, 70])
def test_whether_a_nan_reaches_a_row_does_not_depend_on_the_others(operator, rows, name, penalty):
    inputs = operands(rows, 400, shared=1)
    seen = np.abs(np.arange(400) - np.linspace(0, 300, rows)[:, None]) < 20
    inputs["bias"] = np.float32(np.where(seen, 0, penalty))
    for key in (150, 399):
        poisoned = inputs | {name: inputs[name].copy()}
        poisoned[name][0, 0, key, 2] = np.nan
        alone = [
            operator[0].run(poisoned | {"q": inputs["q"][:, :, [row]], "bias": bias[None]})["y"]
            for row, bias in enumerate(inputs["bias"])
        ]
        for vm in operator:
            got = vm.run(poisoned)["y"]
            np.testing.assert_array_equal(got, np.concatenate(alone, 2))
            assert np.isnan(got[:, :, seen[:, key]]).any(3).all()


def test_a_row_with_only_penalties_reads_no_key_that_is_hidden(operator):
    inputs, bias = operands(5, 400, shared=1), np.full((5, 400), -np.inf, np.float32)
    bias[:, :128] = LOWEST
    want = attention(**inputs, bias=bias)
    inputs["v"][:, :, 128:] = np.nan
    for vm in operator:
        np.testing.assert_allclose(vm.run(inputs | {"bias": bias})["y"], want, atol=2e-5)


@pytest.fixture(scope="module")
def spelled():
    return supple.VM(supple.compile(parse(SPELLED)), 2, checked=True)


@pytest.mark.parametrize("penalty", [-np.inf, LOWEST, -1e9, -1e4, -20])
@pytest.mark.parametrize("rows", [1, 7, 200])
def test_skipping_changes_no_bit_and_a_masked_row_keeps_its_meaning(spelled, penalty, rows):
    inputs, seen = operands(rows, 400), band(rows, 400, 50)
    bias = np.float32(np.where(seen, 0, penalty))
    skipping = spelled.run(inputs | {"bias": bias})["y"]
    np.testing.assert_allclose(skipping, attention(**inputs, bias=bias), atol=2e-5)

    bias[::20] = penalty
    got = spelled.run(inputs | {"bias": bias})["y"]
    np.testing.assert_allclose(got, attention(**inputs, bias=bias), atol=1e-3)
    others = np.arange(rows) % 20 != 0
    np.testing.assert_array_equal(got[:, :, others], skipping[:, :, others])


@pytest.mark.parametrize("rows", [1, 200])
def test_a_key_that_outscores_its_penalty_counts(spelled, rows):
    inputs, bias = operands(rows, 400), np.float32(np.where(band(rows, 400, 50), 0, -1e4))
    inputs["q"][..., 0], inputs["k"][:, :, 3, 0] = 1, 2e4
    got = spelled.run(inputs | {"bias": bias})["y"]
    np.testing.assert_allclose(got, np.repeat(inputs["v"][:, :, 3:4], rows, 2), atol=1e-6)


@pytest.mark.parametrize("name", ["k", "v"])
def test_nan_behind_a_spelled_out_mask_spreads_as_the_graph_says(spelled, name):
    inputs, bias = operands(3, 400), np.float32(np.where(band(3, 400, 50), 0, -np.inf))
    inputs[name][0, 1, 7, 2] = np.nan
    want = attention(**inputs, bias=bias)
    assert np.isnan(want).any()
    np.testing.assert_allclose(spelled.run(inputs | {"bias": bias})["y"], want, atol=2e-5)


@pytest.mark.parametrize("shared", ["1", "c"])
def test_beams_that_share_their_keys_have_their_own_masks(shared):
    text = SPELLED.replace("[1, 2, s", "[b, 2, s").replace("[s, t]", "[b, 1, 1, t]")
    made = parse(text.replace("[1, 2, t", f"[{shared}, 2, t"))
    vm = supple.VM(supple.compile(made), 2, checked=True)
    for beams, rows in [(5, 1), (3, 30), (1, 2)]:
        inputs = operands(rows, 300) | {"q": floats(beams, 2, rows, 24) / 2}
        ends = np.linspace(10, 300, beams).reshape(-1, 1, 1, 1)
        bias = np.float32(np.where(np.arange(300) < ends, 0, LOWEST))
        got = vm.run(inputs | {"bias": bias})["y"]
        np.testing.assert_allclose(got, attention(**inputs, bias=bias), atol=2e-5)


def test_a_long_context_needs_no_row_of_scores():
    vm = supple.VM(supple.compile(parse(SPELLED)), 1, memory_limit=1 << 19)
    inputs = operands(30, 40_000) | {"bias": np.zeros((30, 40_000), np.float32)}
    inputs["bias"] += np.linspace(0, 30, 40_000, dtype=np.float32)
    np.testing.assert_allclose(vm.run(inputs)["y"], attention(**inputs), atol=2e-5)
