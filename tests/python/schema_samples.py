"""Nodes for test_schemas.py, with the attributes, inputs and outputs that ONNX's own tests lack."""

from collections import defaultdict

import numpy as np
from onnx import helper

from onnx_text import parse
from single_node import fixed, model_of

SAMPLES = defaultdict(list)


def sample(operator, *inputs, **options):
    constants = [None if x is None else fixed(x) for x in inputs]
    SAMPLES[operator].append(model_of(operator, constants, **options))


def microsoft(name, *inputs, **options):
    sample(f"com.microsoft.{name}", *inputs, **options)


def written(inputs, node, opset=21, domain=""):
    """A sample in ONNX's text form, whose output is y."""
    model = parse(f"g ({inputs}) => (y) {{ {node} }}", {domain: opset})
    operator = f"{domain}.{model.graph.node[0].op_type}".lstrip(".")
    SAMPLES[operator].append(model.SerializeToString())


def f(*shape):
    return np.ones(shape, np.float32)


def u(*shape):
    return np.ones(shape, np.uint8)


def i(*shape):
    return np.ones(shape, np.int32)


IMAGE = f(1, 1, 3, 3)
SCALED = [f(), u()]  # A scale and a zero point.
WINDOW = {"kernel_shape": [2, 2], "strides": [1, 1], "pads": [0] * 4}
FILTER = {**WINDOW, "dilations": [1, 1]}
CELL = {"hidden_size": 1, "clip": 1.0, "activation_alpha": [1.0], "activation_beta": [1.0]}
HEADS = {"num_heads": 1, "scale": 1.0, "mask_filter_value": -9.0}
UNUSED = {"do_rotary": 0, "past_present_share_buffer": 0}


def recurrent_inputs(gates):
    return [f(2, 1, 1), f(1, gates, 1), f(1, gates, 1), f(1, 2 * gates), i(1), f(1, 1, 1)]


sample("RNN", *recurrent_inputs(1), outputs=2, activations=["Tanh"], **CELL)
sample("GRU", *recurrent_inputs(3), outputs=2, activations=["Tanh"] * 2, **CELL)
sample(
    "LSTM", *recurrent_inputs(4), f(1, 1, 1), f(1, 3), outputs=3, activations=["Tanh"] * 3, **CELL
)
sample("BatchNormalization", IMAGE, *f(4, 1), outputs=5, opset=9)
sample("Constant", sparse_value=helper.make_sparse_tensor(fixed(f(1)), fixed([0]), [2]))
for name, value in {"int": 1, "ints": [1], "float": 1.0, "floats": [1.0]}.items():
    sample("Constant", **{f"value_{name}": value})
for name in ("Conv", "ConvTranspose"):
    sample(name, IMAGE, f(1, 1, 2, 2), f(1), **FILTER)
sample("ConvInteger", u(1, 1, 3, 3), u(1, 1, 2, 2), **FILTER)
sample("QLinearConv", u(1, 1, 3, 3), *SCALED, u(1, 1, 2, 2), *SCALED, *SCALED, i(1), **FILTER)
sample("DeformConv", IMAGE, f(1, 1, 2, 2), f(1, 8, 2, 2), **FILTER)
sample("DepthToSpace", IMAGE, blocksize=1)
sample("DFT", f(1, 2, 1), np.int64(2))
sample("Dropout", f(2), outputs=2)
sample("GroupNormalization", IMAGE, f(1), f(1), num_groups=1)
sample("MaxRoiPool", IMAGE, 0 * f(1, 5), pooled_shape=[1, 1])
sample("MaxUnpool", IMAGE, np.int64(IMAGE), **WINDOW)
sample("Multinomial", f(1, 2), seed=1.0)
for name in ("RandomNormal", "RandomUniform"):
    sample(name, shape=[2], seed=1.0)
    sample(f"{name}Like", f(2), dtype=1, seed=1.0)
sample("RoiAlign", IMAGE, f(1, 4), np.int64([0]))
sample("TopK", f(2), outputs=2, opset=9, k=1)

SEQUENCE = "seq(float[2]) s, int64 i"
written(SEQUENCE, "y = ConcatFromSequence<axis = 0>(s)")
written(SEQUENCE, "y = SequenceAt(s, i)")
written(SEQUENCE, "y = SequenceErase(s, i)")
written(SEQUENCE, "y = SequenceLength(s)")
written("float x", "y = SequenceConstruct(x)")
written("", "y = SequenceEmpty<dtype = 1>()")
written("float x", "y = Optional<type: type_proto = float>(x)")
written(
    "float[1, 1, 1, 2] x",
    "y = ai.onnx.preview.FlexAttention<softmax_precision = 1>(x, x, x)",
    1,
    "ai.onnx.preview",
)
written(
    "int64 n, bool c, float x",
    "y = Loop<body = b (int64 i, bool go, float u) => (bool go, float v) { v = Neg(u) }>(n, c, x)",
)
SCAN = "Scan<num_scan_inputs = 1, body = b (float u) => (float v) { v = Neg(u) }"
written("int64[1] n, float[1, 2] x", f"y = {SCAN}, directions = [1]>(n, x)", opset=8)
written(
    "float[2] x",
    f"""y = {SCAN}, scan_input_axes = [0], scan_input_directions = [1], scan_output_axes = [0],
                 scan_output_directions = [1]>(x)""",
)

sample("SimplifiedLayerNormalization", f(2), f(2), outputs=2)

for name in ("Affine", "ParametricSoftplus", "ScaledTanh"):
    sample(name, f(2), alpha=1.0, beta=1.0)
for name in ("MemcpyFromHost", "MemcpyToHost", "Scale"):
    sample(name, f(2))
sample("Crop", IMAGE, border=[0] * 4, scale=[1, 1])
sample("DynamicSlice", f(2), *np.int64([[0], [1], [0]]))
sample("ImageScaler", IMAGE, bias=[1.0])
sample("MeanVarianceNormalization", IMAGE, opset=7)

microsoft("CDist", *f(2, 1, 1))
microsoft(
    "ConvTransposeWithDynamicPads",
    IMAGE,
    f(1, 1, 2, 2),
    np.int64([0] * 4),
    f(1),
    kernel_shape=[2, 2],
    strides=[1, 1],
    dilations=[1, 1],
    output_padding=[0, 0],
)
microsoft("CropAndResize", IMAGE, f(1, 4), 0 * i(1), i(2))
microsoft("ExpandDims", f(2), i())
microsoft("GatherND", f(2), i(1))
microsoft("GridSample", IMAGE, f(1, 1, 1, 2))
microsoft("MatMulInteger16", *np.int16(i(2, 1, 1)))
microsoft("MaxpoolWithMask", IMAGE, i(1, 1, 3, 3), **WINDOW)
microsoft("NhwcMaxPool", u(1, 3, 3, 1), **FILTER)
microsoft("Pad", f(2), np.int64([1, 1]), f(1))
microsoft(
    "QLinearConv",
    u(1, 1, 3, 3),
    *SCALED,
    u(1, 1, 2, 2),
    *SCALED,
    *SCALED,
    i(1),
    channels_last=0,
    **FILTER,
)
microsoft("Range", *f(3))
microsoft("TransposeMatMul", *f(2, 1, 1))
microsoft("Trilu", f(2, 2), np.int64(0))
microsoft("UnfoldTensor", f(2), size=1)
microsoft("Unique", f(2), outputs=3)
microsoft("BranchwiseRMSNorm", f(1, 2), f(2), num_branches=1)
microsoft("EngramGate", *f(2, 1, 1, 1, 2), f(1, 1, 2), *f(3, 1, 2), outputs=2)
microsoft("GatedAdd", f(2), f(2), f(1))
microsoft("GatedRMSNorm", *f(3, 2))
microsoft("HyperConnectionPostMix", f(1, 2), f(2), f(1), f(1, 1), num_branches=0)
microsoft("HyperConnectionPreMix", f(1, 2), f(1), num_branches=0)
microsoft("LinearAttentionGate", *f(4, 2), outputs=2)
microsoft("ScaledSiLU", f(2), f())
microsoft("CausalConvWithState", *f(2, 1, 1, 2), f(1), f(1, 1, 1), outputs=2)
microsoft(
    "LinearAttention",
    *f(3, 1, 1, 1),
    f(1, 1, 1, 1),
    *f(2, 1, 1, 1),
    outputs=2,
    q_num_heads=1,
    kv_num_heads=1,
)
microsoft(
    "MRotaryEmbedding",
    f(1, 1, 2),
    np.zeros((3, 1, 1), np.int64),
    *f(2, 1, 1),
    mrope_section=[1, 0, 0],
    num_heads=1,
    scale=1.0,
    **dict.fromkeys(["interleaved", "is_packed_batching", "mrope_layout"], 0),
    rotary_embedding_dim=0,
)
GATED = {"activation_type": "swiglu", "swiglu_limit": 1.0}
microsoft("MoE", f(1, 2), f(1, 1), *[f(1, 2, 2), f(1, 2)] * 3, **GATED)
microsoft(
    "QMoE",
    f(1, 2),
    f(1, 1),
    *[u(1, 2, 1), f(1, 2), f(1, 2)] * 3,
    *u(3, 1, 1),
    f(1, 1),
    block_size=0,
    **{f"fc{number}_expert_weight_bits": 4 for number in (1, 2, 3)},
    **GATED,
)

for name in ("BiasGelu", "FastGelu"):
    microsoft(name, f(2), f(2))
for name in ("Gelu", "QuickGelu", "Inverse"):
    microsoft(name, f(1, 1))
microsoft(
    "FusedConv",
    IMAGE,
    f(1, 1, 2, 2),
    f(1),
    f(1, 1, 2, 2),
    activation="LeakyRelu",
    activation_params=[0.1],
    **FILTER,
)
microsoft(
    "FusedGemm",
    *f(3, 1, 1),
    activation="Selu",
    activation_alpha=1.0,
    activation_beta=1.0,
    activation_gamma=1.0,
)
microsoft("FusedMatMul", f(2), f(2, 2))
microsoft("SkipLayerNormalization", *f(2, 1, 1, 2), *f(3, 2), outputs=4)
microsoft("SkipSimplifiedLayerNormalization", *f(2, 1, 1, 2), *f(2, 2), outputs=4)
microsoft(
    "EmbedLayerNormalization",
    *i(2, 1, 1),
    *f(3, 2, 2),
    *f(2, 2),
    *i(2, 1, 1),
    outputs=3,
    mask_index_type=1,
)

microsoft(
    "Attention",
    f(1, 1, 2),
    f(2, 6),
    f(6),
    i(1),
    f(2, 1, 1, 1, 2),
    f(1, 1, 1, 2),
    outputs=2,
    qkv_hidden_sizes=[2] * 3,
    rotary_embedding_dim=32,
    **HEADS,
    **UNUSED,
)
microsoft(
    "MultiHeadAttention",
    *f(3, 1, 1, 2),
    f(6),
    i(1),
    f(1, 1, 1, 2),
    *f(2, 1, 1, 1, 2),
    outputs=3,
    **HEADS,
)
microsoft(
    "GroupQueryAttention",
    *f(3, 1, 1, 2),
    *f(2, 1, 1, 1, 2),
    i(1),
    2 * i(),
    *f(2, 2, 1),
    np.int64([[1]]),
    f(1, 1, 1, 2),
    *f(3, 1),
    *f(2, 2),
    i(1),
    outputs=3,
    num_heads=1,
    kv_num_heads=1,
    scale=1.0,
    softcap=1.0,
    do_rotary=1,
    rotary_interleaved=1,
    q_norm_epsilon=1.0,
    k_norm_epsilon=1.0,
    kv_cache_bit_width=8,
)
microsoft(
    "RotaryEmbedding",
    f(1, 1, 2),
    np.int64([[0]]),
    *f(2, 1, 1),
    num_heads=1,
    rotary_embedding_dim=2,
    interleaved=1,
    is_packed_batching=0,
    scale=1.0,
)

microsoft("QuantizeLinear", f(2), *SCALED, axis=0)
microsoft("DequantizeLinear", u(2), *SCALED, axis=0)
microsoft("DynamicQuantizeMatMul", f(1, 1), u(1, 1), *SCALED, f(1))
microsoft("MatMulIntegerToFloat", *u(2, 1, 1), f(), f(), u(), u(), f(1))
microsoft("QGemm", u(1, 1), *SCALED, u(1, 1), *SCALED, i(1), *SCALED)
microsoft(
    "MatMulNBits", f(1, 16), u(1, 1, 8), f(1), u(1), 0 * i(16), f(1), K=16, N=1, block_size=16
)
microsoft("GatherBlockQuantized", u(2, 64), i(1), f(2, 1), u(2, 1))
for name in ("QLinearAdd", "QLinearMul"):
    microsoft(name, u(2), *SCALED, u(2), *SCALED, *SCALED)
for name in ("QLinearSigmoid", "QLinearLeakyRelu", "QLinearGlobalAveragePool"):
    microsoft(name, u(1, 1, 3, 3), *SCALED, *SCALED)
microsoft("QLinearAveragePool", u(1, 1, 3, 3), *SCALED, *SCALED, **WINDOW)
microsoft("QLinearSoftmax", u(2), *SCALED, *SCALED, opset_=13)
microsoft("QLinearConcat", *SCALED, u(2), *SCALED, axis=0)
microsoft("QLinearWhere", np.True_, u(2), *SCALED, u(2), *SCALED, *SCALED)
microsoft(
    "QAttention",
    u(1, 1, 2),
    u(2, 6),
    f(6),
    f(),
    f(),
    i(1),
    u(),
    u(),
    f(2, 1, 1, 1, 2),
    outputs=2,
    **HEADS,
    **UNUSED,
)
microsoft(
    "QEmbedLayerNormalization", *i(2, 1, 1), *u(3, 2, 2), *u(2, 2), i(1, 1), *f(5), *u(5), outputs=2
)
microsoft(
    "DynamicQuantizeLSTM",
    f(2, 1, 1),
    *u(2, 1, 1, 4),
    f(1, 8),
    i(1),
    *f(2, 1, 1, 1),
    f(1, 3),
    *[f(1), u(1)] * 2,
    outputs=3,
    activations=["Tanh"] * 3,
    **CELL,
)

written("", 'y = Constant<value_string = "a">()')
written("", 'y = Constant<value_strings = ["a"]>()')
WORDS = np.array(["a"], object)
sample("StringNormalizer", WORDS, locale="C.UTF-8", stopwords=["a"], case_change_action="LOWER")
GRAMS = {"min_gram_length": 1, "max_gram_length": 1, "max_skip_count": 0, "mode": "IDF"}
sample(
    "TfIdfVectorizer",
    WORDS,
    pool_strings=["a"],
    ngram_counts=[0],
    ngram_indexes=[0],
    weights=[1.0],
    **GRAMS,
)


def classical(name, *inputs, **options):
    sample(f"ai.onnx.ml.{name}", *inputs, **options)


def of_map(name, kind, attributes):
    written(f"map({kind}, float) x", f"y = ai.onnx.ml.{name}<{attributes}>(x)", 1, "ai.onnx.ml")


of_map("CastMap", "int64", 'cast_to = "TO_FLOAT"')
of_map("DictVectorizer", "int64", "int64_vocabulary = [1]")
of_map("DictVectorizer", "string", 'string_vocabulary = ["a"]')
classical("CategoryMapper", WORDS, cats_strings=["a"], cats_int64s=[1])
classical("FeatureVectorizer", f(1, 1), inputdimensions=[1])
classical("Imputer", f(1), imputed_value_floats=[1.0])
classical("Imputer", i(1), imputed_value_int64s=[1])
classical("LabelEncoder", WORDS, classes_strings=["a"], ml_opset=1)
classical("LabelEncoder", WORDS, keys_strings=["a"], values_int64s=[1])
classical("LabelEncoder", f(1), keys_floats=[1.0], values_strings=["a"])
classical("LabelEncoder", np.int64([1]), keys_int64s=[1], values_floats=[1.0])
classical("LinearRegressor", f(1, 1), coefficients=[1.0], intercepts=[1.0])
classical("Normalizer", f(1, 1))
classical("OneHotEncoder", WORDS, cats_strings=["a"])
classical("OneHotEncoder", i(1), cats_int64s=[1])
classical("Scaler", f(1), offset=[1.0], scale=[1.0])
KERNEL = {
    "kernel_type": "RBF",
    "kernel_params": [1.0] * 3,
    "support_vectors": [1.0] * 2,
    "coefficients": [1.0] * 2,
    "rho": [1.0],
}
classical("SVMRegressor", f(1, 1), n_supports=2, **KERNEL)


def leaf_only(prefix, are_tensors):
    """A tree of one node."""
    nodes = [
        "treeids",
        "nodeids",
        "featureids",
        "truenodeids",
        "falsenodeids",
        "missing_value_tracks_true",
    ]
    lists = {f"nodes_{name}": [0] for name in nodes} | {"nodes_modes": ["LEAF"]}
    lists |= {f"{prefix}_{name}": [0] for name in ("treeids", "nodeids", "ids")}
    for name in ("nodes_values", "nodes_hitrates", "base_values", f"{prefix}_weights"):
        lists |= {f"{name}_as_tensor": fixed(f(1))} if are_tensors else {name: [1.0]}
    return lists


for kind, labels in {"strings": ["a", "b"], "int64s": [0, 1]}.items():
    named = {f"classlabels_{kind}": labels}
    classical("ZipMap", f(1, 2), **named)
    for are_tensors in (False, True):
        classical("TreeEnsembleRegressor", f(1, 1), n_targets=1, **leaf_only("target", are_tensors))
        classical(
            "TreeEnsembleClassifier", f(1, 1), outputs=2, **named, **leaf_only("class", are_tensors)
        )
    named = {f"classlabels_{kind.replace('int64s', 'ints')}": labels}
    classical("LinearClassifier", f(1, 1), outputs=2, coefficients=[1.0], intercepts=[1.0], **named)
    classical(
        "SVMClassifier",
        f(1, 1),
        outputs=2,
        vectors_per_class=[1, 1],
        prob_a=[1.0],
        prob_b=[1.0],
        **KERNEL,
        **named,
    )
classical(
    "TreeEnsemble",
    f(1, 1),
    ml_opset=5,
    n_targets=1,
    tree_roots=[0],
    nodes_modes=fixed(u(1)),
    nodes_splits=fixed(f(1)),
    nodes_hitrates=fixed(f(1)),
    leaf_weights=fixed(f(1)),
    leaf_targetids=[0],
    **{f"nodes_{name}": [0] for name in ("featureids", "truenodeids", "falsenodeids")},
    **{f"nodes_{name}": [1] for name in ("trueleafs", "falseleafs", "missing_value_tracks_true")},
)
