"""ONNX's experimental operators and ONNX Runtime's small ones, against ONNX Runtime."""

import numpy as np
import pytest

import supple
from single_node import RANDOM, assert_agrees, fixed, floats, integers, open_supple

IMAGES = [[floats(2, 3, 5, 6)], [floats(1, 3, 8, 4)]]


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("Affine", {"alpha": 0.5, "beta": -2.0}),
        ("Crop", {"border": [1, 2, 0, 1]}),
        ("Crop", {"border": [1, 2, 0, 0], "scale": [3, 2]}),
        ("ImageScaler", {"scale": 0.5, "bias": [1.0, 2.0, 3.0]}),
        ("MeanVarianceNormalization", {}),
        ("MeanVarianceNormalization", {"across_channels": 1}),
        ("MeanVarianceNormalization", {"normalize_variance": 0}),
        ("MemcpyToHost", {}),
        ("ParametricSoftplus", {"alpha": 0.5, "beta": 40.0}),
        ("Scale", {"scale": 3.0}),
        ("ScaledTanh", {"alpha": 1.5, "beta": 0.5}),
        ("ThresholdedRelu", {"alpha": 0.25}),
    ],
)
def test_an_experimental_operator(op, attributes):
    assert_agrees(op, IMAGES, opset=8, **attributes)


def test_operators_from_before_their_opset():
    lists = [np.int64(each) for each in ([1, -3], [99, -1], [1, 0])]
    assert_agrees("DynamicSlice", [[floats(4, 5), *lists]], opset=9)
    assert_agrees("DynamicSlice", [[floats(5, 4), *lists[:2]]], opset=9)
    assert_agrees("LayerNormalization", [[floats(2, 5), floats(5), floats(5)]], opset=11)


def mask(*image):
    return (RANDOM.random((1, 1, *image)) < 0.7).astype(np.int32)


def quantized_conv(*shape):
    scale, zero = fixed(np.float32(0.25)), fixed(np.uint8(3))
    x, w = integers(np.uint8, *shape) // 32, fixed(integers(np.uint8, 2, 3, 2, 2) // 32)
    return [
        x,
        scale,
        zero,
        w,
        scale,
        fixed(np.uint8(3)),
        fixed(np.float32(0.3)),
        fixed(np.uint8(99)),
    ]


BOXES = np.float32([[0, 0, 1, 1], [0.7, 0.9, 0.1, 0.2], [-0.3, 0.25, 0.5, 1.4], [np.nan, 0, 1, 1]])
CROPS = [
    [floats(2, 3, 5, 7), BOXES, np.int32([1, 0, 1, 0]), np.int32(size)]
    for size in ([3, 4], [1, 9], [7, 1])
]
POOL = {"kernel_shape": [3, 3], "strides": [2, 1], "pads": [1, 1, 0, 1]}
ENGRAM = [floats(2, 3, 2, 5), floats(2, 3, 2, 5), floats(2, 3, 5), floats(2, 5), floats(2, 5)]


@pytest.mark.parametrize(
    ("op", "input_sets", "attributes"),
    [
        ("BranchwiseRMSNorm", [[floats(2, 3, 4)]], {}),
        ("BranchwiseRMSNorm", [[floats(2, 3, 4), floats(3, 4)]], {"epsilon": 0.1}),
        ("BranchwiseRMSNorm", [[floats(2, 12), floats(n)] for n in (4, 12)], {"num_branches": 3}),
        ("CDist", [[floats(3, 4), floats(5, 4)]], {"metric": "sqeuclidean"}),
        ("CDist", [[floats(3, 4), floats(5, 4)]], {"metric": "euclidean"}),
        (
            "ConvTransposeWithDynamicPads",
            [
                [
                    floats(1, 2, 4, 3),
                    fixed(np.float32(np.arange(54).reshape(2, 3, 3, 3))),
                    pads,
                    bias,
                ]
                for pads, bias in [
                    (np.int64([1, 0, 2, 1]), floats(3)),
                    (np.int64([0] * 4), floats(3)),
                ]
            ],
            {"strides": [2, 1], "output_padding": [1, 0]},
        ),
        ("CropAndResize", CROPS, {"extrapolation_value": 7.0}),
        ("CropAndResize", CROPS, {"mode": "nearest"}),
        ("EngramGate", [ENGRAM], {}),
        ("EngramGate", [[*ENGRAM, floats(2, 5)]], {"outputs": 2}),
        ("ExpandDims", [[floats(2, 3), np.int32(axis)] for axis in range(-3, 3)], {}),
        ("GatedAdd", [[floats(2, 3, 4), floats(2, 3, 4), floats(2, 3, 1)]], {}),
        ("GatedRMSNorm", [[floats(2, 8), floats(n), floats(2, 8)] for n in (4, 8)], {}),
        ("GatedRMSNorm", [[floats(2, 8), floats(4), floats(2, 8)]], {"activation": "sigmoid"}),
        ("GatherND", [[floats(3, 4, 2), np.int32([[0, 1], [2, 3]])]], {}),
        ("GridSample", [[floats(1, 2, 4, 5), floats(1, 3, 3, 2)]], {"mode": "bicubic"}),
        ("HyperConnectionPostMix", [[floats(2, 3, 4), floats(2, 4), floats(2, 3)]], {}),
        (
            "HyperConnectionPostMix",
            [[floats(2, 12), floats(2, 4), floats(2, 3, n), floats(2, 3, 3)] for n in (1, 4)],
            {"num_branches": 3},
        ),
        ("HyperConnectionPreMix", [[floats(2, 3, 4), floats(2, 3, 1)]], {"reduction_scale": 0.5}),
        (
            "HyperConnectionPreMix",
            [[floats(2, 12), floats(2, n)] for n in (3, 12)],
            {"num_branches": 3},
        ),
        (
            "LinearAttentionGate",
            [[floats(2, 3, 4), floats(4), floats(4), floats(2, 3, 4)]],
            {"outputs": 2},
        ),
        ("MatMulInteger16", [[integers(np.int16, 3, 2), integers(np.int16, 2, 5)]], {}),
        ("MaxpoolWithMask", [[floats(2, 3, 6, 7), mask(6, 7)] for _ in range(6)], POOL),
        ("MaxpoolWithMask", [[floats(2, 3, 9), mask(9)] for _ in range(6)], {"kernel_shape": [3]}),
        ("NhwcMaxPool", [[integers(np.int8, 2, 5, 6, 3)]], POOL),
        ("Pad", [[floats(2, 3), np.int64([1, 0, 0, 2]), np.float32([5])]], {}),
        ("Pad", [[floats(2, 3), np.int64([[1, 0, 0, 2]])]], {"mode": "reflect"}),
        ("QLinearConv", [quantized_conv(1, 3, 4, 5)], {}),
        ("QLinearConv", [quantized_conv(1, 4, 5, 3)], {"channels_last": 1}),
        ("Range", [[np.int32(2), np.int32(7)]], {}),
        ("Range", [[np.float32(2), np.float32(-1), np.float32(-0.5)]], {}),
        ("ScaledSiLU", [[floats(2, 3)]], {"alpha": 2.0}),
        ("ScaledSiLU", [[floats(2, 3), np.float32(3)]], {"alpha": 2.0}),
        ("TransposeMatMul", [[floats(2, 4, 3), floats(4, 5)]], {"transA": 1, "alpha": 0.5}),
        ("Trilu", [[floats(3, 4), np.int64(1)]], {"upper": 0}),
        ("UnfoldTensor", [[floats(2, n, 3)] for n in (3, 8)], {"dim": 1, "size": 3, "step": 2}),
        ("Unique", [[np.float32([4, 1, 1, 3, 9, 3, 4, 4])]], {"outputs": 3}),
    ],
)
def test_a_small_operator_of_onnx_runtime(op, input_sets, attributes):
    assert_agrees("com.microsoft." + op, input_sets, **attributes)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "words"),
    [
        ("ImageScaler", IMAGES[0], {"bias": [1.0, 2.0]}, "3 channels, but the bias has 2"),
        ("Crop", IMAGES[0], {"border": [0, 3, 0, 3]}, "cannot crop"),
        ("Crop", IMAGES[0], {"border": [0, 3, 0, 0], "scale": [3, 1]}, "cannot crop"),
        ("com.microsoft.UnfoldTensor", [floats(2)], {"size": 3}, "does not fit"),
        (
            "com.microsoft.CropAndResize",
            [floats(2, 1, 3, 3), BOXES[:1], np.int32([-1]), np.int32([2, 2])],
            {},
            "out of range",
        ),
    ],
)
def test_inputs_that_do_not_suit(op, inputs, attributes, words):
    with pytest.raises(supple.Error, match=words):
        open_supple(op, inputs, opset=8, **attributes)(inputs)
