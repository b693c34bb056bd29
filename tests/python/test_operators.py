"""What ONNX's own tests leave out: several shapes from one build, edge cases and older versions."""

import numpy as np
import onnx.parser
import pytest
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator

import supple
from apps.benchmark.engines import open_onnxruntime
from onnx_text import parse
from single_node import RANDOM, assert_agrees, feeds, fixed, floats, integers, model_of, open_supple


@pytest.mark.parametrize(
    "equation",
    [
        "bhqd,bhkd->bhqk",
        "b h q d, k d -> k b q",
        "...qd,...dk",
        "b...d,...d->...b",
        "qd,dk,kh,h->q",
        "bqq,k->kqb",
        "q,k",
        "kB",
        "qq",
        "qd,->",
    ],
)
def test_einsum(equation):
    terms = equation.split("->")[0].replace(" ", "").replace("...", "h").split(",")
    sizes = [dict(zip("bhqkdB", size, strict=True)) for size in RANDOM.integers(1, 7, (4, 6))]
    sets = [[floats(*map(size.get, term)) for term in terms] for size in sizes]
    assert_agrees("Einsum", sets, lambda *xs: np.einsum(equation, *xs), equation=equation)


def test_einsum_broadcasts():
    sets = [[floats(1, 3, 4), floats(5, 2, 4, 6)], [floats(2, 3, 4), floats(1, 1, 4, 6)]]
    assert_agrees("Einsum", sets, np.matmul, equation="...ij,...jk->...ik")


def as_pairs(x):
    return np.stack([x.real, x.imag], -1).astype(np.float32)


@pytest.mark.parametrize(
    ("inverse", "onesided", "parts", "transform"),
    [
        (0, 0, 2, np.fft.fft),
        (0, 1, 1, np.fft.rfft),
        (1, 0, 2, np.fft.ifft),
        (1, 1, 2, np.fft.irfft),
    ],
)
def test_dft_of_any_length(inverse, onesided, parts, transform):
    def reference(x, length):
        signal = x[..., 0] + 1j * x[..., 1] if parts == 2 else x[..., 0].astype(float)
        return as_pairs(transform(signal, length))[..., : 1 if inverse and onesided else 2]

    sizes = [(3, 1, 1), (2, 8, 5), (0, 4, 4), (70, 300, 400), (2, 37, 37), (1, 100003, 100003)]
    sets = [[floats(batch, n, parts), np.int64(length)] for batch, n, length in sizes]
    assert_agrees("DFT", sets, reference, inverse=inverse, onesided=onesided)


@pytest.mark.parametrize(("length", "side"), [(20, 1), (400, 1), (16, 0)])
def test_a_negative_mean_has_onnx_runtimes_side_of_the_branch_cut(length, side):
    graph = "g (float[1, n] x) => (float[1, ?, ?, 2] y) { y = STFT(x, step, , length) }"
    model = parse(graph, step=np.int64(5), length=np.int64(length)).SerializeToString()
    inputs = {"x": floats(1, 900) / 10 - 1}
    for run in (supple.VM(supple.compile(model)).run, open_onnxruntime(model, 1)):
        assert (np.sign(run(inputs)["y"][0, :, 0, 1]) == side).all()
        flat, silent = (run({"x": np.full((1, 900), x, np.float32)})["y"] for x in (0.25, 0))
        assert not silent.any()
        assert flat.any(axis=-1).all() or not side


def test_stft():
    sizes = [(1, 400, 400, 160), (2, 1000, 64, 7)]
    sets = [[floats(b, n, 1), np.int64(step), floats(frame)] for b, n, frame, step in sizes]
    assert_agrees("STFT", sets, atol=2e-3)
    with pytest.raises(supple.Error, match="a signal of 9 is shorter than a frame of 400"):
        open_supple("STFT", sets[0])([floats(1, 9, 1), *sets[0][1:]])


def test_mel_weight_matrix():
    sizes = [(80, 400, 16000, 0, 8000), (20, 1024, 22050, 50, 7600)]
    assert_agrees("MelWeightMatrix", [[*np.int64(s[:3]), *np.float32(s[3:])] for s in sizes])


def test_det():
    sets = [floats(3, 1, 1), floats(2, 7, 7), np.ones((1, 3, 3), "f"), floats(2, 0, 0)]
    assert_agrees("Det", [[x] for x in sets], np.linalg.det)


def test_max_roi_pool():
    def regions(count):
        return np.float32(np.c_[RANDOM.integers(0, 2, count), RANDOM.integers(-4, 30, (count, 4))])

    sets = [[floats(2, 3, 9, 12), regions(20)], [floats(2, 1, 14, 5), regions(3)]]
    assert_agrees("MaxRoiPool", sets, pooled_shape=[2, 3], spatial_scale=0.5)


def test_max_unpool_counts_positions_in_the_output_shape():
    inputs = [floats(1, 2, 2, 2), RANDOM.permutation(50)[:8].reshape(1, 2, 2, 2)]
    sets = [[*inputs, np.int64([1, 2, 5, width])] for width in (5, 6)]
    assert_agrees("MaxUnpool", sets, kernel_shape=[2, 2], strides=[2, 2])


def test_col2im():
    sets = [
        [floats(2, 3 * 6, (h // 2 + 1) * (w - 3)), np.int64([h, w]), fixed([2, 3])]
        for h, w in [(4, 5), (7, 9)]
    ]
    assert_agrees("Col2Im", sets, strides=[2, 1], dilations=[1, 2], pads=[1, 0, 1, 1])


def test_deform_conv_with_groups():
    attributes = {"group": 2, "offset_group": 3, "strides": [2, 1], "dilations": [1, 2]}
    attributes["pads"] = [1, 0, 1, 0]
    sets = [
        [floats(b, 6, h, w), floats(4, 3, 3, 2), floats(b, 36, (h + 1) // 2, w - 2), floats(4)]
        + [floats(b, 18, (h + 1) // 2, w - 2)]
        for b, h, w in [(2, 3, 4), (1, 4, 5)]
    ]
    judge = ReferenceEvaluator(model_of("DeformConv", sets[0], **attributes))
    assert_agrees("DeformConv", sets, lambda *xs: judge.run(None, feeds(xs))[0], **attributes)


@pytest.mark.parametrize("weights", [np.asarray, fixed])
def test_integer_products_are_exact(weights):
    b, zeros = integers(np.int8, 3000, 19), integers(np.int8, 19)
    b[:, 0], zeros[0] = -128, 127
    sets = [np.full((1, 3000), 255, np.uint8), integers(np.uint8, 13, 3000)]
    assert_agrees(
        "MatMulInteger",
        [[a, weights(b), np.uint8(2), zeros] for a in sets],
        lambda a, *_: (np.int32(a) - 2) @ (np.int32(b) - zeros),
    )


@pytest.mark.parametrize("group", [1, 2, 4])
def test_quantized_convolutions(group):
    weights, zero = fixed(integers(np.uint8, 4, 4 // group, 3, 3)), fixed(np.uint8(131))
    images = [integers(np.uint8, 2, 4, 5, 9), integers(np.uint8, 1, 4, 12, 3)]
    options = {"group": group, "pads": [1] * 4}
    assert_agrees("ConvInteger", [[x, weights, np.uint8(99), zero] for x in images], **options)
    rest = [np.float32(0.02), np.uint8(99), weights, abs(floats(4)) / 99, zero, np.float32(0.113)]
    rest += [np.uint8(120), np.int32(integers(np.int8, 4))]
    assert_agrees("QLinearConv", [[x, *rest] for x in images], **options)


def test_qlinear_matmul_saturates():
    one, zero = np.float32(1), np.int8(0)
    inputs = [np.int8([[100], [-100]]), one, zero, np.int8([[2]]), one, zero, one, zero]
    assert open_supple("QLinearMatMul", inputs)(inputs)[0].tolist() == [[127], [-128]]


@pytest.mark.parametrize("opset", [10, 13, 21])
def test_one_scale_may_be_a_vector(opset):
    parameters = [np.float32([0.03]), np.int8([5])]
    for shape in [(7,), (2, 3, 4)]:
        assert_agrees("QuantizeLinear", [[floats(*shape), *parameters]], opset=opset)
        assert_agrees("DequantizeLinear", [[integers(np.int8, *shape), *parameters]], opset=opset)


def test_dynamic_quantization_of_zeros_and_of_one_sign():
    sets = [floats(3, 50), abs(floats(2, 9)), -abs(floats(2, 9)), np.zeros((1, 4), "f")]
    assert_agrees("DynamicQuantizeLinear", [[x] for x in sets], outputs=3)


def draw(operator, inputs=(), **attributes):
    return open_supple(operator, inputs, seed=1.0, **attributes)(inputs)[0]


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16])
def test_distributions(dtype):
    like = [np.zeros((400, 500), dtype)]
    normal = draw("RandomNormalLike", like, mean=1.0, scale=2.0)
    uniform = draw("RandomUniformLike", like, low=-1.0, high=3.0)
    assert normal.dtype == uniform.dtype == dtype
    quantiles = np.quantile(np.float64(normal), [0.02275, 0.1587, 0.5, 0.8413, 0.97725])
    np.testing.assert_allclose(quantiles, [-3, -1, 1, 3, 5], atol=0.05)
    quantiles = np.quantile(np.float64(uniform), [0, 0.25, 0.5, 0.75, 1])
    np.testing.assert_allclose(quantiles, [-1, 0, 1, 2, 3], atol=0.02)
    assert abs(np.corrcoef(uniform.flat[1:], uniform.flat[:-1])[0, 1]) < 0.01


def test_discrete_distributions():
    p = np.float32([0, 0.2, 0.8, 1])
    np.testing.assert_allclose(draw("Bernoulli", [np.tile(p, (20000, 1))]).mean(0), p, atol=0.01)
    logits = np.float32([[-np.inf, 500, 500 + np.log(3), -np.inf]])
    samples = draw("Multinomial", [logits], sample_size=20000)
    assert samples.dtype == np.int32
    np.testing.assert_allclose(np.bincount(samples[0]) / 20000, [0, 0.25, 0.75], atol=0.01)


def test_dropout_in_training_mode():
    inputs = [floats(20000), np.float32(0.75), np.True_]
    run = open_supple("Dropout", inputs, outputs=2, seed=1)
    y, mask = run(inputs)
    np.testing.assert_array_equal(y, 4 * inputs[0] * mask)
    assert mask.mean() == pytest.approx(0.25, abs=0.01)
    np.testing.assert_array_equal(run([*inputs[:2], np.False_])[0], inputs[0])


@pytest.mark.parametrize("seed", ["", ", seed = 5.0"])
def test_each_node_trip_and_run_draws_anew(seed):
    model = onnx.parser.parse_model(f"""
    <ir_version: 10, opset_import: ["": 21]>
    g (int64 trips) => (double[2] a, double[2] b, double[n, 2] c) {{
        a = RandomUniform<shape = [2], dtype = 11{seed}>()
        b = RandomUniform<shape = [2], dtype = 11{seed}>()
        c = Loop(trips, "") <body = step (int64 i, bool go) => (bool on, double[2] r) {{
            on = Identity(go)
            r = RandomNormal<shape = [2], dtype = 11{seed}>()
        }}>
    }}""")
    executable = supple.compile(model)

    def series(threads):
        vm = supple.VM(executable, threads=threads)
        runs = [vm.run({"trips": np.array(4)}) for _ in range(2)]
        return [value for run in runs for output in run.values() for value in output.flat]

    first = series(1)
    assert len(set(first)) == len(first)
    assert (series(2) == first) == bool(seed)


@pytest.mark.parametrize("aligns", [0, 1])
@pytest.mark.parametrize(
    "sizes", [[(1, 3, 4, 7), (3, 1, 2, 1)], [(1, 2, 3, 4, 5), (2, 2, 1, 2, 3)]]
)
def test_affine_grid_with_a_batch_of_one(sizes, aligns):
    sets = [[floats(size[0], len(size) - 2, len(size) - 1), np.int64(size)] for size in sizes]
    assert_agrees("AffineGrid", sets, align_corners=aligns)


def test_what_onnx_saves_by_default():
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n"]) for name in "xy")
    model = helper.make_model(helper.make_graph([helper.make_node("Neg", "x", "y")], "g", [x], [y]))
    assert supple.VM(supple.compile(model)).run({"x": np.float32([2])})["y"] == -2


def assert_agrees_with_onnx(operator, input_sets, **options):
    """ONNX's reference is the judge of opset 29, which ONNX Runtime does not read."""
    judge = ReferenceEvaluator(model_of(operator, input_sets[0], opset=29, **options))
    run = open_supple(operator, input_sets[0], opset=29, **options)
    for inputs in input_sets:
        for got, want in zip(run(inputs), judge.run(None, feeds(inputs)), strict=True):
            assert (got.dtype, got.shape) == (want.dtype, want.shape)
            if got.dtype.kind == "f":
                np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5)
            else:
                np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int8, np.int64, np.uint64])
def test_scatter_takes_means_without_overflow(dtype):
    def values(*shape):
        if np.issubdtype(dtype, np.integer):
            return integers(dtype, *shape)
        return (RANDOM.uniform(0.5, 1, shape) * np.finfo(dtype).max).astype(dtype)

    sizes = [(3, 4, 20), (9, 1, 2), (2, 2, 0)]
    sets = [[values(m, n), RANDOM.integers(-m, m, (k, n)), values(k, n)] for m, n, k in sizes]
    assert_agrees_with_onnx("ScatterElements", sets, reduction="mean")
    sets = [[x, np.int32(indices[:, :1]), updates] for x, indices, updates in sets]
    assert_agrees_with_onnx("ScatterND", sets, reduction="mean")


@pytest.mark.parametrize("weights", [np.asarray, fixed])
def test_a_dilated_causal_convolution(weights):
    taps = weights(floats(3, 1, 4))
    sets = [[floats(b, 3, n), taps, floats(3), floats(b, 3, 6)] for b, n in [(2, 9), (1, 1)]]
    assert_agrees_with_onnx("CausalConvWithState", sets, outputs=2, dilation=2)


# The elements and the bytes in a block.
PACKED_FORMATS = {
    "q1_0": (128, 18), "q2_0": (64, 18), "q4_0": (32, 18), "q4_1": (32, 20), "q5_0": (32, 22),
    "q5_1": (32, 24), "q8_0": (32, 34), "q8_1": (32, 36), "q2_k": (256, 84), "q3_k": (256, 110),
    "q4_k": (256, 144), "q5_k": (256, 176), "q6_k": (256, 210), "q8_k": (256, 292),
    "iq4_nl": (32, 18), "iq4_xs": (256, 136), "tq1_0": (256, 54), "tq2_0": (256, 66),
    "mxfp4": (32, 17), "nvfp4": (64, 36),
}  # fmt: skip


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", PACKED_FORMATS)
def test_dequantize_packed(name):
    elements, size = PACKED_FORMATS[name]
    blocks = integers(np.uint8, 256, size)
    blocks[:, 0] = np.arange(256)
    options = {"opset": 29, "format": f"gguf:{name}", "shape": [128, 2 * elements]}
    inputs = [blocks.ravel()]
    judge = ReferenceEvaluator(model_of("DequantizePacked", inputs, **options))
    [got] = open_supple("DequantizePacked", inputs, **options)(inputs)
    np.testing.assert_array_equal(got, judge.run(None, feeds(inputs))[0], strict=True)


@pytest.mark.parametrize(
    ("name", "shape", "words"),
    [
        ("iq2_xs", [256], "the format 'gguf:iq2_xs' is not supported"),
        ("q4_0", [2, 16], "does not end in whole blocks of 32"),
        ("q4_0", [2, 32], r"must have shape \[36\], but has \[18\]"),
    ],
)
def test_dequantize_packed_refuses(name, shape, words):
    inputs = [fixed(integers(np.uint8, 18))]
    with pytest.raises(supple.Error, match=words):
        open_supple("DequantizePacked", inputs, opset=29, format=f"gguf:{name}", shape=shape)


def test_pad_may_crop_more_than_an_axis_has():
    sets = [[floats(3), np.int64(pads)] for pads in ([-4, 3], [5, -4], [-1, -2])]
    assert_agrees("Pad", sets)
