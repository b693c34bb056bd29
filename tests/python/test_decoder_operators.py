"""The operators of onnxruntime-genai's exports agree with ONNX Runtime, from one build each."""

import numpy as np
import pytest
from onnx.numpy_helper import to_array

import single_node
import supple
from single_node import RANDOM, fixed, floats, integers

EXPERTS, FEATURES, INNER = 5, 32, 64
SWIGLU = {"activation_type": "swiglu", "swiglu_fusion": 1}


def agrees(name, input_sets, **options):
    single_node.assert_agrees(f"com.microsoft.{name}", input_sets, **options)


def opened(name, inputs, **options):
    return single_node.open_supple(f"com.microsoft.{name}", inputs, **options)


def attention_inputs(new, caches, lengths, total, has_bias=False, counts=None):
    batch = len(lengths)
    return [
        *(floats(batch, new, 16 * heads) for heads in (4, 2, 2)),
        *caches,
        np.int32(lengths) - 1,
        np.int32(total),
        *floats(2, 40, 8),
        None,
        floats(1, 4, new, total) if has_bias else None,
        floats(4),
        *[None] * 4,
        None if counts is None else np.int32(counts),
    ]


SLIDING = {"outputs": 3, "num_heads": 4, "kv_num_heads": 2, "sliding_window_cache": 1}


@pytest.mark.parametrize("form", ["plain", "bias", "counts"])
def test_a_sliding_cache(form):
    window = 4
    # The new positions of a run, and each sample's length after it.
    runs = [(3, [3]), (11, [11]), (6, [6, 6]), (1, [4, 5]), (1, [7, 8]), (1, [20, 2]), (9, [14])]
    cases = [(*run, None) for run in runs]
    if form == "counts":
        cases = [(5, [3, 17, 9], [3, 4, 0]), (1, [8, 7], [1, 0]), (9, [12], [8])]
    options = {**SLIDING, "local_window_size": window, "do_rotary": 1, "softcap": 2.0}
    run = peer = None
    for capacity in (4, 7):
        for new, lengths, counts in cases:
            caches = floats(2, len(lengths), 2, capacity, 16)
            total = 30 if counts else max(lengths)
            inputs = attention_inputs(new, caches, lengths, total, form == "bias", counts)
            run = run or opened("GroupQueryAttention", inputs, **options)
            peer = peer or single_node.open_peer(
                "com.microsoft.GroupQueryAttention", inputs, **options
            )
            (y, *cache), (expected, *expected_cache) = run(inputs), peer(inputs)
            # Padding and the rows after the resident ones are not specified.
            for b, length in enumerate(lengths):
                count = counts[b] if counts else new
                np.testing.assert_allclose(y[b, :count], expected[b, :count], atol=1e-4)
                while length > capacity:
                    length -= capacity - window + 1
                for got, want in zip(cache, expected_cache, strict=True):
                    assert got.shape == want.shape
                    np.testing.assert_allclose(got[b, :, :length], want[b, :, :length], atol=1e-4)

    empty = [*inputs[:3], *floats(2, 1, 2, 0, 16), *inputs[5:]]
    with pytest.raises(supple.Error, match="cache of 0 positions cannot hold a window of 4"):
        run(empty)


def test_a_padded_prompt_fills_a_sliding_cache():
    """ONNX Runtime refuses that, so it is given a cache that does not slide."""
    inputs = attention_inputs(9, floats(2, 2, 2, 4, 16), [9, 6], 9)
    options = {**SLIDING, "local_window_size": 4, "do_rotary": 1}
    y, *cache = opened("GroupQueryAttention", inputs, **options)(inputs)
    inputs[3:5] = floats(2, 2, 2, 0, 16)
    options["sliding_window_cache"] = 0
    peer = single_node.open_peer("com.microsoft.GroupQueryAttention", inputs, **options)
    expected, *whole = peer(inputs)
    for b, length in enumerate([9, 6]):
        np.testing.assert_allclose(y[b, :length], expected[b, :length], atol=1e-4)
        for got, want in zip(cache, whole, strict=True):
            np.testing.assert_allclose(got[b], want[b, :, length - 4 : length], atol=1e-4)


@pytest.mark.parametrize(
    ("channels", "has_past", "attributes"),
    [
        (None, True, {"activation": "silu", "ndim": 1, "state_window": 0}),
        ((6,), False, {"channels_last": 1}),
        ((2, 3), True, {"channels_last": 1, "dilation": 2}),
    ],
)
def test_causal_conv_with_state(channels, has_past, attributes):
    def signal(batch, length):
        return floats(batch, length, *channels) if channels else floats(batch, 6, length)

    weights, bias = fixed(floats(6, 1, 3)), fixed(floats(6))
    history = 2 * attributes.get("dilation", 1)
    sets = [
        [signal(b, n), weights, bias, signal(b, history) if has_past else None]
        for b, n in [(2, 7), (1, 1)]
    ]
    agrees("CausalConvWithState", sets, outputs=2, **attributes)


@pytest.mark.parametrize(
    ("rule", "queries", "keys", "scale"),
    [
        ("gated_delta", 2, 2, 0.0),
        ("gated_delta", 8, 1, 0.5),
        ("gated", 4, 4, 0.0),
        ("delta", 1, 4, 1.0),
        ("linear", 8, 2, 0.0),
    ],
)
def test_linear_attention(rule, queries, keys, scale):
    def inputs(batch, count, size, decays, rates):
        return [
            floats(batch, count, queries * size),
            floats(batch, count, keys * size) / size,
            floats(batch, count, 4 * 6),
            None if rule == "linear" else floats(batch, 4, size, 6),
            -np.abs(floats(batch, count, decays)),
            RANDOM.random((batch, count, rates), np.float32),
        ]

    sets = [inputs(2, 7, 8, 4, 4), inputs(1, 1, 3, 12, 1), inputs(3, 4, 17, 68, 4)]
    heads = {"q_num_heads": queries, "kv_num_heads": 4}
    agrees("LinearAttention", sets, outputs=2, update_rule=rule, scale=scale, **heads)


@pytest.mark.parametrize(
    ("is_split", "attributes"),
    [
        (False, {"mrope_section": [3, 1, 4], "scale": 1.5}),
        (True, {"mrope_section": [5, 2, 1], "mrope_layout": 1, "interleaved": 1}),
        (False, {"mrope_section": [0, 1, 3], "mrope_layout": 1, "rotary_embedding_dim": 8}),
    ],
)
def test_rotary_embedding_with_three_positions(is_split, attributes):
    sets = [
        [
            floats(b, 2, s, 16) if is_split else floats(b, s, 32),
            RANDOM.integers(0, 20, (3, b, s)),
            *floats(2, 20, sum(attributes["mrope_section"])),
        ]
        for b, s in [(2, 5), (1, 1)]
    ]
    agrees("MRotaryEmbedding", sets, num_heads=2, **attributes)


def routed(*parameters):
    """Many tokens, one, and some whose scores are all equal."""
    scores = [floats(18, EXPERTS), floats(1, EXPERTS), np.ones((2, EXPERTS), np.float32)]
    shapes = [(2, 9), (1, 1), (2, 1)]
    return [
        [floats(*shape, FEATURES), each, *parameters]
        for shape, each in zip(shapes, scores, strict=True)
    ]


def plain_layer(outputs, inputs):
    return [floats(EXPERTS, outputs, inputs) / 6, floats(EXPERTS, outputs)]


@pytest.mark.parametrize(
    "attributes",
    [
        {},
        {"activation_type": "gelu", "k": EXPERTS},
        {"activation_type": "silu", "k": 2, "normalize_routing_weights": 1},
        {"activation_type": "identity", "k": 3},
        {**SWIGLU, "k": 2, "activation_alpha": 1.7, "activation_beta": 1.0, "swiglu_limit": 0.8},
    ],
)
def test_experts(attributes):
    width = INNER * (1 + attributes.get("swiglu_fusion", 0))
    parameters = [*plain_layer(width, FEATURES), *plain_layer(FEATURES, INNER)]
    agrees("MoE", routed(*map(fixed, parameters)), **attributes)


def test_experts_whose_weights_are_inputs():
    sets = routed(*plain_layer(2 * INNER, FEATURES), *plain_layer(FEATURES, INNER))
    agrees("MoE", sets, k=2, **SWIGLU)


def test_experts_of_float16():
    parameters = [*plain_layer(2 * INNER, FEATURES), *plain_layer(FEATURES, INNER)]
    sets = routed(*(fixed(np.float16(each)) for each in parameters))
    sets = [[np.float16(x), np.float16(scores), *rest] for x, scores, *rest in sets]
    agrees("MoE", sets, k=2, atol=2e-2, **SWIGLU)


def test_experts_without_tokens():
    parameters = [*plain_layer(INNER, FEATURES), *plain_layer(FEATURES, INNER)]
    inputs = [floats(0, FEATURES), floats(0, EXPERTS), *map(fixed, parameters)]
    assert opened("MoE", inputs, k=2)(inputs)[0].shape == (0, FEATURES)


def test_an_expert_sees_only_its_own_tokens():
    """One that is all NaN would spoil any token that passed through it, even with a weight of 0."""
    parameters = [*plain_layer(INNER, FEATURES), *plain_layer(FEATURES, INNER)]
    parameters[2][3] = np.nan
    inputs = routed(*map(fixed, parameters))[0]
    inputs[1][:, 3] = [9, -9] * 9
    [y] = opened("MoE", inputs, k=2)(inputs)
    assert np.isnan(y).any(2).ravel().tolist() == [True, False] * 9


def silu(x):
    return x / (1 + np.exp(-x))


def gelu(x):
    return x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3)))


@pytest.mark.parametrize(
    ("attributes", "activation"),
    [
        ({"activation_type": "relu2"}, lambda x: np.maximum(x, 0) ** 2),
        ({"activation_type": "geglu", "swiglu_fusion": 1}, lambda x: gelu(x[::2]) * x[1::2]),
        ({**SWIGLU, "swiglu_fusion": 2}, lambda x: silu(x[:INNER]) * x[INNER:]),
        (
            {**SWIGLU, "swiglu_limit": 0.5, "swiglu_limit_after_activation": 1},
            lambda x: np.minimum(silu(x[::2]), 0.5) * x[1::2].clip(-0.5, 0.5),
        ),
        ({"activation_type": "swiglu"}, lambda x, other: silu(x) * other),
        ({"activation_type": "silu"}, lambda x, other: silu(x) * other),
    ],
)
def test_experts_that_onnx_runtime_has_only_on_a_gpu(attributes, activation):
    width = INNER * (2 if "swiglu_fusion" in attributes else 1)
    first, out = plain_layer(width, FEATURES), plain_layer(FEATURES, INNER)
    third = plain_layer(INNER, FEATURES) if activation.__code__.co_argcount == 2 else []

    def reference(x, scores, *_):
        def token(row, e):
            inner = activation(*(w[e] @ row + b[e] for w, b in filter(None, [first, third])))
            return out[0][e] @ inner + out[1][e]

        rows = map(token, x.reshape(-1, FEATURES), scores.argmax(1))
        return np.float32(list(rows)).reshape(x.shape)

    sets = routed(*map(fixed, first + out + third))[:2]
    agrees("MoE", sets, reference=reference, normalize_routing_weights=1, **attributes)


def quantized_experts(widths, block, has_zeros, features=FEATURES, inner=INNER):
    """Inputs 2 to 13 of QMoE."""
    layers, zeros = [], []
    for (outputs, inputs), bits in zip(
        [(2 * inner, features), (features, inner)], widths, strict=True
    ):
        shape = (EXPERTS, outputs, inputs // block) if block else (EXPERTS, outputs)
        weights = integers(np.uint8, EXPERTS, outputs, inputs * bits // 8)
        layers += map(fixed, [weights, floats(*shape) / 2**bits / 2, floats(EXPERTS, outputs)])
        points = integers(np.uint8, *shape[:-1], -(-shape[-1] * bits // 8))
        zeros.append(fixed(points) if has_zeros else None)
    return [*layers, None, None, None, *zeros, None]


@pytest.mark.parametrize(
    ("bits", "block", "has_zeros"),
    [(4, 32, False), (4, 16, True), (4, 0, True), (8, 0, False), (2, 16, False)],
)
def test_quantized_experts(bits, block, has_zeros):
    sets = routed(*quantized_experts([bits] * 2, block, has_zeros))
    options = {"expert_weight_bits": bits} | ({"block_size": block} if block else {})
    agrees("QMoE", sets, k=2, normalize_routing_weights=1, **SWIGLU, **options)


@pytest.mark.parametrize("normalizes", [0, 1])
def test_quantized_experts_with_weights_apart_from_their_scores(normalizes):
    sets = routed(*quantized_experts([4, 4], 32, False))
    sets = [[*each, np.abs(floats(*each[1].shape))] for each in sets]
    agrees("QMoE", sets, k=3, block_size=32, normalize_routing_weights=normalizes, **SWIGLU)


def test_quantized_experts_equal_their_plain_form():
    """ONNX Runtime's QMoE always normalizes, and rounds the tokens for blocks of 8 bits."""
    parameters = quantized_experts([8, 4], 16, False)
    w1, s1, b1, w2, s2, b2 = map(to_array, parameters[:6])
    w2 = np.stack([w2 & 15, w2 >> 4], -1).reshape(EXPERTS, FEATURES, INNER)
    plain = [(np.float32(w1) - 128) * s1.repeat(16, 2), b1]
    plain += [(np.float32(w2) - 8) * s2.repeat(16, 2), b2]
    sets = routed(*parameters)
    peer = single_node.open_peer("com.microsoft.MoE", sets[0][:2] + plain, k=2, **SWIGLU)

    def reference(x, scores, *_):
        return peer([x, scores, *plain])[0]

    options = {"block_size": 16, "fc1_expert_weight_bits": 8, "weights_prepacked": 0}
    agrees("QMoE", sets, reference=reference, k=2, **SWIGLU, **options)


def test_quantized_experts_stay_narrow(tmp_path):
    features = inner = 512
    parameters = quantized_experts([4, 4], 32, False, features, inner)
    inputs = [floats(1, features), floats(1, EXPERTS), *parameters]
    model = single_node.model_of("com.microsoft.QMoE", inputs, block_size=32, **SWIGLU)
    supple.compile(model).save(tmp_path / "experts")
    assert (tmp_path / "experts").stat().st_size < 1.25 * len(model)


def small_inputs(name):
    if name in ("MoE", "QMoE"):
        plain = [*plain_layer(INNER, FEATURES), *plain_layer(FEATURES, INNER)]
        narrow = quantized_experts([4, 4], 0, False)
        return routed(*(map(fixed, plain) if name == "MoE" else narrow))[0]
    return {
        "CausalConvWithState": [floats(1, 2, 3), floats(2, 1, 2)],
        "GroupQueryAttention": attention_inputs(1, floats(2, 1, 2, 4, 16), [1], 1),
        "LinearAttention": [floats(1, 2, 6)] * 3,
        "MRotaryEmbedding": [floats(1, 1, 1, 6), np.zeros((3, 1, 1), int), *floats(2, 1, 3)],
    }[name]


ONE_HEAD = {"q_num_heads": 1, "kv_num_heads": 1}


@pytest.mark.parametrize(
    ("name", "attributes", "words"),
    [
        ("CausalConvWithState", {"ndim": 2}, "'ndim' is not supported with the value 2"),
        ("CausalConvWithState", {"state_window": 2}, "'state_window' is not supported"),
        ("GroupQueryAttention", SLIDING, "needs a positive local_window_size"),
        ("LinearAttention", {**ONE_HEAD, "state_window": 2}, "'state_window' is not supported"),
        ("LinearAttention", ONE_HEAD, "'gated_delta' needs the input decay"),
        ("LinearAttention", {"q_num_heads": 3, "kv_num_heads": 2}, "3 query heads do not suit 2"),
        ("MRotaryEmbedding", {"mrope_section": [1, 2]}, "must be three lengths"),
        ("MRotaryEmbedding", {"mrope_section": [1, 1, 2]}, "does not add up to 3"),
        ("MRotaryEmbedding", {"is_packed_batching": 1}, "'is_packed_batching' is not supported"),
        ("MoE", {"use_sparse_mixer": 1}, "'use_sparse_mixer' is not supported"),
        ("MoE", {"k": 6}, "cannot choose 6 of 5 experts"),
        ("MoE", {"activation_type": "swiglu"}, "needs a swiglu_fusion of 1 or 2, or fc3"),
        ("MoE", SWIGLU, "fc1_experts_weights"),
        ("QMoE", {"quant_type": "fp4"}, "'fp4' is not supported"),
        ("QMoE", {"expert_weight_bits": 3}, "3 bits are not supported"),
        ("QMoE", {"weights_prepacked": 1}, "'weights_prepacked' is not supported"),
    ],
)
def test_an_error_names_its_cause(name, attributes, words):
    inputs = small_inputs(name)
    with pytest.raises(supple.Error, match=words):
        opened(name, inputs, **attributes)(inputs)
