"""The com.microsoft operators agree with ONNX Runtime at several shapes, from one build."""

from functools import partial

import numpy as np
import pytest

import single_node
import supple
from single_node import RANDOM, fixed, floats, integers

# Batch, new positions, and past positions.
SIZES = [(2, 5, 3), (1, 1, 6), (3, 9, 1)]
POOL = {"kernel_shape": [3, 2], "pads": [1, 1, 1, 0]}


def agrees(name, input_sets, **options):
    single_node.assert_agrees(f"com.microsoft.{name}", input_sets, **options)


def small(dtype, *shape):
    """Without VNNI, ONNX Runtime's products of uint8 and int8 saturate beyond seven bits."""
    return integers(dtype, *shape) // dtype(2)


def key_mask(kind, batch, new, total):
    if kind in ("ends", "spans"):
        ends = RANDOM.integers(total // 2 + 1, total + 1, batch, np.int32)
        return ends if kind == "ends" else np.concatenate([ends, ends // 3])
    mask = RANDOM.integers(0, 2, (batch, new, total), np.int32)
    mask[..., 0] = 1
    return {"keys": mask[:, 0], "pairs": mask, None: None}[kind]


@pytest.mark.parametrize("mask", [None, "ends", "spans", "keys", "pairs"])
def test_attention_with_each_kind_of_mask(mask):
    weights, bias = fixed(floats(8, 28)), fixed(floats(28))
    sets = [
        [floats(b, s, 8), weights, bias, key_mask(mask, b, s, s), None, floats(1, 2, s, s)]
        for b, s, _ in SIZES
    ]
    agrees("Attention", sets, num_heads=2, qkv_hidden_sizes=[8, 8, 12], scale=0.2)


def test_attention_with_a_past():
    sets = [
        [floats(b, s, 6), floats(6, 24), floats(24), key_mask("keys", b, s, s + p)]
        + [floats(2, b, 2, p, 4)]
        for b, s, p in SIZES
    ]
    agrees("Attention", sets, outputs=2, num_heads=2, unidirectional=1)


@pytest.mark.parametrize("mask", [None, "ends", "keys"])
def test_multi_head_attention_across_sequences(mask):
    sets = [
        [floats(b, s, 8), floats(b, p, 8), floats(b, p, 12), floats(28), key_mask(mask, b, s, p)]
        + [floats(b, 1, s, p)]
        for b, s, p in SIZES
    ]
    agrees("MultiHeadAttention", sets, num_heads=2)


def test_multi_head_attention_with_split_keys():
    sets = [
        [floats(b, s, 8), floats(b, 2, p, 4), floats(b, 2, p, 4), floats(24)] for b, s, p in SIZES
    ]
    agrees("MultiHeadAttention", sets, num_heads=2)


def test_multi_head_attention_with_a_past():
    sets = [[*floats(3, b, s, 8), None, None, None, *floats(2, b, 2, p, 4)] for b, s, p in SIZES]
    agrees("MultiHeadAttention", sets, outputs=3, num_heads=2, unidirectional=1)


@pytest.mark.parametrize(
    ("form", "attributes"),
    [
        ("", {}),
        ("packed", {"do_rotary": 1, "softcap": 2.0, "smooth_softmax": 1}),
        ("positions", {"do_rotary": 1, "rotary_interleaved": 1, "scale": 0.1}),
        ("sink", {"local_window_size": 3}),
        ("bias", {"softcap": 2.0}),
        ("", {"causal": 0}),
    ],
)
def test_group_query_attention(form, attributes):
    def inputs(new, held, lengths):
        batch, total = len(lengths), max(lengths)
        parts = [floats(batch, new, 32 * heads) for heads in (4, 2, 2)]
        return [
            *([np.concatenate(parts, 2), None, None] if form == "packed" else parts),
            *floats(2, batch, 2, held, 32),
            np.int32(lengths) - 1,
            np.int32(total),
            *(floats(2, 20, 8) if "do_rotary" in attributes else [None, None]),
            RANDOM.integers(0, 9, (batch, new)) if form == "positions" else None,
            floats(batch, 1, new, total) if form == "bias" else None,
            floats(4) if form == "sink" else None,
        ]

    # A prompt, a step, a step of unequal samples, a second prompt, and a cache with room to spare.
    sizes = [(6, 0, [6, 6]), (1, 6, [7]), (1, 6, [7, 3]), (3, 4, [7]), (1, 12, [5, 8])]
    sets = [inputs(*each) for each in sizes]
    agrees("GroupQueryAttention", sets, outputs=3, num_heads=4, kv_num_heads=2, **attributes)


@pytest.mark.parametrize("has_positions", [False, True])
def test_group_query_attention_with_padded_chunks(has_positions):
    def inputs(new, lengths, counts, total):
        batch = len(lengths)
        return [
            *(floats(batch, new, 32 * heads) for heads in (4, 2, 2)),
            *floats(2, batch, 2, 12, 32),
            np.int32(lengths) - 1,
            np.int32(total),
            *floats(2, 12, 8),
            RANDOM.integers(0, 6, (batch, new)) if has_positions else None,
            *[None] * 6,
            np.int32(counts),
        ]

    sizes = [(4, [4, 2], [4, 2], 4), (4, [7, 5, 3], [3, 1, 0], 12), (1, [6, 9], [1, 0], 9)]
    sets = [inputs(*each) for each in sizes]
    options = {"outputs": 3, "num_heads": 4, "kv_num_heads": 2, "do_rotary": 1}
    run, peer = (
        opened("com.microsoft.GroupQueryAttention", sets[0], local_window_size=5, **options)
        for opened in (single_node.open_supple, single_node.open_peer)
    )
    for each, (_, lengths, counts, _) in zip(sets, sizes, strict=True):
        (y, *cache), (expected, *expected_cache) = run(each), peer(each)
        # What lies in the padding is not specified.
        for b, (length, count) in enumerate(zip(lengths, counts, strict=True)):
            np.testing.assert_allclose(y[b, :count], expected[b, :count], atol=1e-4)
            for got, want in zip(cache, expected_cache, strict=True):
                np.testing.assert_allclose(got[b, :, :length], want[b, :, :length], atol=1e-4)


def test_group_query_attention_normalizes_heads_before_it_rotates_them():
    """ONNX Runtime does that only on a GPU, so it is given heads that are normalized already."""
    name = "com.microsoft.GroupQueryAttention"
    options = {"outputs": 3, "num_heads": 2, "kv_num_heads": 1, "do_rotary": 1}
    query, key, weights = floats(1, 3, 64), floats(1, 3, 32), floats(2, 32)
    rest = [floats(1, 3, 32), *floats(2, 1, 1, 2, 32), np.int32([4]), np.int32(5), *floats(2, 9, 8)]

    def normalized(x, weight, epsilon):
        heads = x.reshape(-1, 32)
        return (heads / np.sqrt((heads**2).mean(1, keepdims=True) + epsilon) * weight).reshape(
            x.shape
        )

    plain = [normalized(query, weights[0], 0.5), normalized(key, weights[1], 2), *rest]
    inputs = [query, key, *rest, *[None] * 5, *weights]
    run = single_node.open_supple(name, inputs, qk_norm_epsilon=0.5, k_norm_epsilon=2.0, **options)
    expected = single_node.open_peer(name, plain, **options)(plain)
    for got, want in zip(run(inputs), expected, strict=True):
        np.testing.assert_allclose(got, want, atol=1e-4)


@pytest.mark.parametrize(
    "attributes", [{}, {"interleaved": 1}, {"num_heads": 2, "rotary_embedding_dim": 4}]
)
@pytest.mark.parametrize("is_split", [False, True])
def test_rotary_embedding(attributes, is_split):
    sets = [
        [
            floats(b, 2, s, 8) if is_split else floats(b, s, 16),
            np.int64([p]) if is_split else RANDOM.integers(0, 20, (b, s)),
            *floats(2, 20, attributes.get("rotary_embedding_dim", 8) // 2),
        ]
        for b, s, p in SIZES
    ]
    agrees("RotaryEmbedding", sets, **attributes)


@pytest.mark.parametrize(
    ("name", "count"),
    [("Gelu", 1), ("FastGelu", 1), ("FastGelu", 2), ("BiasGelu", 2), ("QuickGelu", 1)],
)
def test_gelus(name, count):
    agrees(name, [[floats(*shape), floats(shape[-1])][:count] for shape in SIZES])


@pytest.mark.parametrize(
    ("name", "vectors"),
    [
        ("SkipLayerNormalization", 1),
        ("SkipLayerNormalization", 3),
        ("SkipSimplifiedLayerNormalization", 2),
    ],
)
def test_normalizations_of_a_sum(name, vectors):
    sets = [
        [floats(b, s, 8 * p), floats(1, s, 8 * p), *floats(vectors, 8 * p)] for b, s, p in SIZES
    ]
    agrees(name, sets, outputs=[True, False, False, True], epsilon=1e-5)


def test_simplified_layer_normalization():
    sets = [[floats(*shape), floats(shape[-1])] for shape in SIZES]
    single_node.assert_agrees("SimplifiedLayerNormalization", sets, outputs=2)


@pytest.mark.parametrize("has_all", [False, True])
def test_embed_layer_normalization(has_all):
    weights = [fixed(x) for x in (floats(11, 8), floats(9, 8), floats(2, 8), *floats(2, 8))]

    def inputs(batch, length):
        ids = partial(RANDOM.integers, 0, size=(batch, length), dtype=np.int32)
        mask = np.int32(np.arange(length) < ids(length + 1)[:, :1])
        every = [ids(11), ids(2), *weights, mask, ids(9)]
        return [x if has_all or i not in (1, 4, 7, 8) else None for i, x in enumerate(every)]

    agrees("EmbedLayerNormalization", [inputs(b, s) for b, s, _ in SIZES], outputs=3)


@pytest.mark.parametrize(
    ("a", "b", "attributes"),
    [
        ("bmk", "kn", {"alpha": 0.5}),
        ("bkm", "bnk", {"transA": 1, "transB": 1}),
        ("mbk", "nbk", {"transBatchA": 1, "transBatchB": 1, "transB": 1}),
    ],
)
def test_fused_matmul(a, b, attributes):
    sizes = [dict(zip("bmkn", (*size, 7), strict=True)) for size in SIZES]
    sets = [[floats(*map(size.get, axes)) for axes in (a, b)] for size in sizes]
    agrees("FusedMatMul", sets, **attributes)


@pytest.mark.parametrize(
    ("activation", "parameters"),
    [
        ("Relu", None),
        ("Clip", [0.0, 2.0]),
        ("LeakyRelu", [0.1]),
        ("HardSigmoid", [0.2, 0.4]),
        ("HardSwish", None),
    ],
)
def test_fused_conv(activation, parameters):
    weights = fixed(floats(4, 3, 3, 3))
    sets = [[floats(b, 3, h, w), weights, floats(4), floats(b, 4, h, w)] for b, h, w in SIZES]
    agrees("FusedConv", sets, pads=[1] * 4, activation=activation, activation_params=parameters)


@pytest.mark.parametrize(
    ("activation", "parameters"),
    [(name, {}) for name in ("Sigmoid", "Tanh", "Softplus", "Softsign")]
    + [(name, {"activation_alpha": 0.3}) for name in ("Elu", "LeakyRelu", "ThresholdedRelu")]
    + [("Selu", {"activation_alpha": 0.3, "activation_gamma": 2.0})],
)
def test_fused_gemm(activation, parameters):
    sets = [[floats(m, k), floats(n, k), floats(n)] for m, k, n in SIZES]
    agrees("FusedGemm", sets, transB=1, alpha=0.5, activation=activation, **parameters)


def test_inverse():
    agrees("Inverse", [[floats(b, n, n) + 4 * np.eye(n, dtype="f")[::-1]] for b, n, _ in SIZES])


@pytest.mark.parametrize(
    ("bits", "zero"),
    [(4, None), (4, "packed"), (4, "float"), (4, "order"), (8, "packed"), (2, None)],
)
def test_matmul_n_bits(bits, zero):
    k, n, blocks = 80, 6, 3
    packed = fixed(integers(np.uint8, n, -(-blocks * bits // 8)))
    weights = [
        fixed(integers(np.uint8, n, blocks, 32 * bits // 8)),
        fixed(floats(n, blocks) / 2**bits),
        {"packed": packed, "float": fixed(floats(n, blocks))}.get(zero),
        fixed(RANDOM.integers(0, blocks, 96, np.int32)) if zero == "order" else None,
        fixed(floats(n)),
    ]
    sets = [[floats(b, s, k), *weights] for b, s, _ in SIZES]
    agrees("MatMulNBits", sets, K=k, N=n, bits=bits, block_size=32)


def test_products_of_integers_that_give_floats():
    b, scales, zeros, bias = small(np.int8, 9, 4), floats(4) / 50, small(np.int8, 4), floats(4)
    sets = [[floats(m, s, 9), fixed(b), scales, zeros, bias] for m, s, _ in SIZES]
    agrees("DynamicQuantizeMatMul", sets)
    rest = [fixed(b), np.float32(0.1), scales, np.uint8(100), zeros, bias]
    agrees("MatMulIntegerToFloat", [[integers(np.uint8, m, s, 9), *rest] for m, s, _ in SIZES])


@pytest.mark.parametrize("result", [[], [np.float32(0.37), np.uint8(120)]])
def test_qgemm(result):
    sets = [
        [integers(np.uint8, m, k), np.float32(0.1), np.uint8(100), small(np.int8, n, k)]
        + [floats(n) / 20, small(np.int8, n), np.int32(integers(np.int8, n)), *result]
        for m, k, n in SIZES
    ]
    agrees("QGemm", sets, transB=1, alpha=0.5)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize(
    ("name", "operands", "attributes"),
    [
        ("QLinearAdd", 2, {}),
        ("QLinearMul", 2, {}),
        ("QLinearSigmoid", 1, {}),
        ("QLinearLeakyRelu", 1, {"alpha": 0.3}),
        ("QLinearAveragePool", 1, {**POOL, "channels_last": 0}),
        ("QLinearAveragePool", 1, {**POOL, "channels_last": 1}),
        ("QLinearGlobalAveragePool", 1, {"channels_last": 0}),
        ("QLinearGlobalAveragePool", 1, {"channels_last": 1}),
    ],
)
def test_quantized_formulas(name, operands, attributes, dtype):
    def inputs(shape):
        first = [integers(dtype, *shape), np.float32(0.0213), dtype(20)]
        second = [integers(dtype, shape[-1]), np.float32(0.0171), dtype(90)]
        return [*first, *second * (operands - 1), np.float32(0.0317), dtype(50)]

    agrees(name, [inputs((*shape, 4)) for shape in SIZES], **attributes)


@pytest.mark.parametrize(("opset", "axis"), [(11, 1), (13, 1), (13, -1)])
def test_quantized_softmax(opset, axis):
    scales = [np.float32(0.03), np.uint8(9), np.float32(1 / 256), np.uint8(0)]
    # On an axis of one element, ONNX Runtime overflows to 0.
    sets = [[integers(np.uint8, b, s + 2, p + 2), *map(fixed, scales)] for b, s, p in SIZES]
    agrees("QLinearSoftmax", sets, atol=1, axis=axis, opset_=opset)


def test_quantized_concat_and_where():
    def quantized(*shape):
        return [integers(np.uint8, *shape), np.float32(0.0137 * shape[-1]), np.uint8(3 * shape[0])]

    result = [np.float32(0.0531), np.uint8(40)]
    sets = [[*result, *quantized(b, s), *quantized(b, p), *quantized(b, 2)] for b, s, p in SIZES]
    agrees("QLinearConcat", sets, axis=-1)
    sets = [[floats(b, 1) > 0, *quantized(b, s), *quantized(s), *result] for b, s, _ in SIZES]
    agrees("QLinearWhere", sets)


@pytest.mark.parametrize("columns", [(), (24,)])
def test_quantized_attention(columns):
    weights = [fixed(small(np.int8, 8, 24)), fixed(floats(24))]
    scale, zero = fixed(abs(floats(*columns)) / 100), fixed(small(np.int8, *columns))
    sets = [
        [integers(np.uint8, b, s, 8), *weights, np.float32(0.01), scale]
        + [key_mask("keys", b, s, s + p), np.uint8(120), zero, floats(2, b, 2, p, 4)]
        for b, s, p in SIZES
    ]
    agrees("QAttention", sets, outputs=2, num_heads=2, unidirectional=1)


def test_quantized_embed_layer_normalization():
    shapes = [(11, 8), (9, 8), (2, 8), (8,), (8,)]
    tables = [fixed(integers(np.uint8, *shape)) for shape in shapes]
    parameters = [np.float32(0.01 + i / 100) for i in range(5)] + list(integers(np.uint8, 5))
    ids = partial(RANDOM.integers, 0, dtype=np.int32)
    sets = [
        [ids(11, (b, s)), ids(2, (b, s)), *tables, np.ones((b, s), np.int32), *parameters]
        for b, s, _ in SIZES
    ]
    agrees("QEmbedLayerNormalization", sets, outputs=2, epsilon=1e-5)


@pytest.mark.parametrize("columns", [(), (20,)])
def test_dynamically_quantized_lstm(columns):
    """ONNX Runtime also rounds the activations."""
    weights = [fixed(small(np.int8, 2, depth, 20)) for depth in (6, 5)]
    scales = [np.abs(floats(2, *columns)) / 200, np.zeros((2, *columns), np.int8)] * 2
    sets = [
        [floats(s, b, 6), *weights, floats(2, 40), None, floats(2, b, 5), None, None, *scales]
        for b, s, _ in SIZES
    ]
    options = {"hidden_size": 5, "direction": "bidirectional"}
    agrees("DynamicQuantizeLSTM", sets, atol=0.03, outputs=3, **options)


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize(
    ("dtype", "bits", "gather_axis", "quantize_axis"),
    [("uint8", 4, 0, 1), ("uint8", 8, 0, 1), ("int4", 4, 0, 1), ("uint4", 4, 1, 0)]
    + [("int4", 4, 0, 0)],
)
def test_gather_block_quantized(dtype, bits, gather_axis, quantize_axis, has_zeros):
    def stored(rows, columns):
        width = columns * bits // 8 if dtype == "uint8" else columns
        return fixed(integers(np.uint8, rows, width).astype(dtype))

    blocks = (40, 4) if quantize_axis else (3, 56)
    constants = [stored(40, 56), fixed(floats(*blocks)), stored(*blocks) if has_zeros else None]
    sets = [[constants[0], RANDOM.integers(-40, 40, (b, s)), *constants[1:]] for b, s, _ in SIZES]
    options = {"gather_axis": gather_axis, "quantize_axis": quantize_axis}
    agrees("GatherBlockQuantized", sets, bits=bits, block_size=16, **options)


def test_quantize_and_dequantize():
    parameters = [np.float32(0.001), np.int16(7)]
    agrees("QuantizeLinear", [[floats(*shape), *parameters] for shape in SIZES])
    agrees("DequantizeLinear", [[integers(np.int16, *shape), *parameters] for shape in SIZES])


@pytest.mark.parametrize(
    ("name", "count", "attributes", "named"),
    [
        ("Gelu", 1, {"novelty": 1}, "the attribute 'novelty'"),
        ("Gelu", 2, {}, r"input 1 \('x1'\)"),
        ("Attention", 2, {"num_heads": 1, "do_rotary": 1}, "the attribute 'do_rotary'"),
        ("GroupQueryAttention", 1, {"qk_output": 1}, "'qk_output'"),
        ("GroupQueryAttention", 1, {"k_quant_type": "PER_TENSOR"}, "'k_quant_type'"),
        ("MatMulNBits", 1, {"weight_prepacked": 1}, "'weight_prepacked'"),
        ("MultiHeadAttention", 1, {"num_heads": 1}, "packed"),
        ("FusedConv", 2, {"activation": "Novel"}, "the activation 'Novel'"),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(name, count, attributes, named):
    with pytest.raises(supple.Error, match=f"{named}.* not supported"):
        single_node.open_supple(f"com.microsoft.{name}", [floats(1, 1, 1)] * count, **attributes)
