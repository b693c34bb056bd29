"""ONNX's Attention: windows, caches and masks, each at several shapes from one build."""

import numpy as np
import pytest

import supple
from onnx_text import parse
from single_node import RANDOM, assert_agrees, floats, open_supple

# Batch, new positions, and past positions.
SIZES = [(2, 5, 3), (1, 1, 40), (3, 17, 1)]
WINDOWS = [
    {"is_causal": 1},
    {"is_causal": 1, "left_window_size": 2, "right_window_size": 3},
    {"left_window_size": 0},
    {"right_window_size": 1},
    {"left_window_size": 3, "right_window_size": 0},
]


def test_shared_heads_and_a_past():
    sets = [
        [floats(b, s, 32), *floats(2, b, s, 16), floats(s, s + p), *floats(2, b, 2, p, 8)]
        for b, s, p in SIZES
    ]
    assert_agrees(
        "Attention", sets, outputs=3, opset=23, q_num_heads=4, kv_num_heads=2, is_causal=1
    )


@pytest.mark.parametrize("window", WINDOWS, ids=str)
@pytest.mark.parametrize("cache", [None, "past", "static"])
def test_a_window_counts_from_each_query_s_own_position(cache, window):
    def inputs(batch, new, past):
        query, mask = floats(batch, 4, new, 8), RANDOM.random((new, new + past)) < 0.8
        if cache == "past":
            return [query, *floats(2, batch, 2, new, 8), mask, *floats(2, batch, 2, past, 8)]
        filled = [None, None, RANDOM.integers(0, new + past + 1, batch)] if cache else []
        return [query, *floats(2, batch, 2, new + past, 8), mask, *filled]

    sets = [inputs(*size) for size in SIZES]
    assert_agrees("Attention", sets, outputs=3 if cache == "past" else 1, opset=25, **window)


def test_the_widest_window_hides_nothing():
    inputs = list(floats(3, 1, 1, 5, 4))
    widest = {"left_window_size": 2**63 - 1, "right_window_size": 2**63 - 1}
    plain = open_supple("Attention", inputs, opset=25)
    assert_agrees("Attention", [inputs], lambda *xs: plain(xs)[0], opset=25, **widest)


def test_decoding_on_a_static_cache_gives_the_rows_of_the_whole_prompt():
    graph = """
    g (float[1, 2, s, 4] q, float[1, 2, s, 4] k, float[1, 2, s, 4] v, float[1, 2, 12, 4] keys,
       float[1, 2, 12, 4] values, int64[1] start) => (y, new_keys, new_values) {
        new_keys = TensorScatter(keys, k, start)
        new_values = TensorScatter(values, v, start)
        count = Shape<start = 2, end = 3>(q)
        filled = Add(start, count)
        y = Attention<is_causal = 1>(q, new_keys, new_values, , , , filled)
    }"""
    vm = supple.VM(supple.compile(parse(graph, {"": 24})), checked=True)
    whole = floats(3, 1, 2, 9, 4)
    scores = np.where(np.tri(9), np.exp(whole[0] @ whole[1].swapaxes(2, 3) / 2), 0)
    expected = scores / scores.sum(-1, keepdims=True) @ whole[2]

    keys, values = floats(2, 1, 2, 12, 4)
    for start, end in [(0, 4), (4, 5), (5, 8), (8, 9)]:
        step = dict(zip("qkv", whole[..., start:end, :], strict=True))
        outputs = vm.run({**step, "keys": keys, "values": values, "start": np.int64([start])})
        y, keys, values = outputs.values()
        np.testing.assert_allclose(y, expected[:, :, start:end], atol=1e-5)


def weights_of(mask, dtype=np.float32, **options):
    """For two queries and three keys, whose own scores do not count."""
    inputs = [floats(1, 1, 2, 4), floats(1, 1, 3, 4), np.eye(3)[None, None]]
    inputs = [*(x.astype(dtype) for x in inputs), mask]
    return open_supple("Attention", inputs, scale=0.0, **options)(inputs)[0][0, 0]


def test_a_query_that_sees_no_key_gives_zeros():
    mask = np.bool_([[0, 0, 0], [1, 0, 1]])
    np.testing.assert_array_equal(weights_of(mask, opset=23), [[0, 0, 0], [0.5, 0, 0.5]])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_finite_mask_hides_nothing(dtype):
    mask = np.full((2, 3), np.finfo(dtype).min)
    np.testing.assert_allclose(weights_of(mask, dtype, opset=23), 1 / 3, rtol=1e-6)


def test_a_mask_of_one_key_broadcasts_until_version_24_pads_it():
    mask = np.bool_([[1], [0]])
    np.testing.assert_allclose(weights_of(mask, opset=23), [[1 / 3] * 3, [0] * 3], rtol=1e-6)
    np.testing.assert_array_equal(weights_of(mask, opset=24), [[1, 0, 0], [0] * 3])


@pytest.mark.parametrize(
    ("rest", "attributes", "words"),
    [
        ([], {"left_window_size": -2}, "left_window_size is -2"),
        ([], {"q_num_heads": 3}, "q_num_heads is 3, but there are 2 heads"),
        ([None, None, None, np.int64([4])], {}, "nonpad_kv_seqlen must be from 0 to 3"),
        ([None, *floats(2, 1, 2, 1, 4), np.int64([4])], {}, "both a past and nonpad_kv_seqlen"),
    ],
)
def test_what_cannot_be_meant_is_refused(rest, attributes, words):
    inputs = [*floats(3, 1, 2, 3, 4), *rest]
    with pytest.raises(supple.Error, match=words):
        open_supple("Attention", inputs, opset=25, **attributes)(inputs)
