"""The single operators and short chains that `operators` times, each at a realistic size."""

import numpy as np
import onnx

from .operator_models import (
    Case,
    Tensor,
    boxes,
    const,
    floats,
    mask,
    overridable,
    real,
    weight,
    whole,
)

CASES: list[Case] = []


def case(name: str, nodes: str, tolerance: float = 1e-3, /, **tensors: Tensor) -> None:
    opset = 23 if "= Attention" in nodes else 21
    CASES.append(Case(name, nodes, tensors, tolerance, opset))


# fmt: off
IMAGE = real("n:1 64 h:112 w:112")
PHOTO = real("n:1 3 h:480 w:640")
VOLUME = real("n:1 16 d:32 h:48 w:48")
CUBE = real("a:64 b:128 c:256")
TOKENS = real("n:4 t:256 768")
MILLION = real("n:1000 m:1000")

for name, attributes, image, weights in [
    ("1d k3",               "pads=[1,1]",                           "n:1 256 t:1500",           "256 256 3"),
    ("1d k11 dilated",      "pads=[25,25], dilations=[5]",          "n:1 32 t:20000",           "32 32 11"),
    ("1d stem k10 s5",      "strides=[5]",                          "n:1 1 t:48000",            "512 1 10"),
    ("1d to one channel",   "pads=[3,3]",                           "n:1 32 t:100000",          "1 32 7"),
    ("1d FIR k255",         "pads=[127,127]",                       "n:1 1 t:100000",           "1 1 255"),
    ("1d as STFT",          "strides=[160]",                        "n:1 1 t:160000",           "402 1 400"),
    ("1d depthwise k31",    "pads=[15,15], group=256",              "n:1 256 t:1000",           "256 1 31"),
    ("1d 16 groups k128",   "pads=[64,64], group=16",               "n:1 768 t:200",            "768 48 128"),
    ("2d 3x3",              "pads=[1,1,1,1]",                       "n:1 64 h:56 w:56",         "64 64 3 3"),
    ("2d 3x3 at 7x7",       "pads=[1,1,1,1]",                       "n:1 512 h:7 w:7",          "512 512 3 3"),
    ("2d 3x3 s2",           "pads=[1,1,1,1], strides=[2,2]",        "n:1 64 h:112 w:112",       "128 64 3 3"),
    ("2d 3x3 dilated 12",   "pads=[12,12,12,12], dilations=[12,12]", "n:1 256 h:33 w:33",       "128 256 3 3"),
    ("2d 1x1",              "group=1",                              "n:1 64 h:112 w:112",       "64 64 1 1"),
    ("2d stem 7x7 s2",      "pads=[3,3,3,3], strides=[2,2]",        "n:1 3 h:224 w:224",        "64 3 7 7"),
    ("2d patches 16x16",    "strides=[16,16]",                      "n:1 3 h:224 w:224",        "768 3 16 16"),
    ("2d 3x3 to RGB",       "pads=[1,1,1,1]",                       "n:1 64 h:192 w:192",       "3 64 3 3"),
    ("2d 3x3 8 channels",   "pads=[1,1,1,1]",                       "n:1 8 h:256 w:256",        "8 8 3 3"),
    ("2d Sobel",            "pads=[1,1,1,1]",                       "n:1 1 h:720 w:1280",       "2 1 3 3"),
    ("2d blur RGB 11x11",   "pads=[5,5,5,5], group=3",              "n:1 3 h:256 w:256",        "3 1 11 11"),
    ("2d depthwise 3x3",    "pads=[1,1,1,1], group=96",             "n:1 96 h:112 w:112",       "96 1 3 3"),
    ("2d depthwise 31x31",  "pads=[15,15,15,15], group=128",        "n:1 128 h:28 w:28",        "128 1 31 31"),
    ("2d depthwise x2",     "pads=[1,1,1,1], group=32",             "n:1 32 h:112 w:112",       "64 1 3 3"),
    ("2d groups of 4",      "pads=[1,1,1,1], group=32",             "n:1 128 h:56 w:56",        "128 4 3 3"),
    ("2d groups of 8",      "pads=[1,1,1,1], group=32",             "n:1 256 h:28 w:28",        "256 8 3 3"),
    ("2d groups of 24",     "pads=[1,1,1,1], group=7",              "n:1 168 h:28 w:28",        "168 24 3 3"),
    ("3d 3x3x3",            "pads=[1,1,1,1,1,1]",                   "n:1 32 d:16 h:32 w:32",    "32 32 3 3 3"),
    ("3d stem",             "pads=[1,1,1,1,1,1]",                   "n:1 1 d:48 h:48 w:48",     "16 1 3 3 3"),
    ("3d depthwise",        "pads=[1,1,1,1,1,1], group=48",         "n:1 48 d:8 h:28 w:28",     "48 1 3 3 3"),
]:
    case(f"Conv {name}", f"y = Conv<{attributes}>(x, w)", x=real(image), w=weight(weights))
case("Conv weights as input", "y = Conv<pads=[1,1,1,1]>(x, w)", x=real("n:1 256 h:16 w:16"), w=real("256 256 3 3"))
case("Conv overridable weights", "y = Conv<pads=[1,1,1,1]>(x, w)", x=real("n:1 512 h:7 w:7"), w=overridable("512 512 3 3"))
case("Conv float16", "y = Conv<pads=[1,1,1,1]>(x, w)", 1e-2, x=real("n:1 64 h:56 w:56", dtype=np.float16), w=weight("64 64 3 3", np.float16))

for name, attributes, image, weights in [
    ("1d k16 s8",           "strides=[8], pads=[4,4]",              "n:1 256 t:400",            "256 128 16"),
    ("1d as inverse STFT",  "strides=[256]",                        "n:1 1026 t:200",           "1026 1 1024"),
    ("1d depthwise",        "strides=[2], group=64",                "n:1 64 t:8000",            "64 1 12"),
    ("2d k2 s2",            "strides=[2,2]",                        "n:1 128 h:64 w:64",        "128 64 2 2"),
    ("2d k3 s2",            "strides=[2,2], pads=[1,1,1,1]",        "n:1 128 h:48 w:48",        "128 64 3 3"),
    ("2d k4 s2",            "strides=[2,2], pads=[1,1,1,1]",        "n:1 128 h:32 w:32",        "128 64 4 4"),
    ("2d k4 s2 to RGB",     "strides=[2,2], pads=[1,1,1,1]",        "n:1 64 h:128 w:128",       "64 3 4 4"),
    ("2d k4 from 1x1",      "strides=[1,1]",                        "n:16 100 h:1 w:1",         "100 512 4 4"),
    ("2d k3 dilated 4",     "dilations=[4,4], pads=[4,4,4,4]",      "n:1 32 h:64 w:64",         "32 32 3 3"),
    ("2d depthwise k4 s2",  "strides=[2,2], pads=[1,1,1,1], group=64", "n:1 64 h:64 w:64",      "64 1 4 4"),
    ("3d k2 s2",            "strides=[2,2,2]",                      "n:1 64 d:16 h:16 w:16",    "64 32 2 2 2"),
]:
    case(f"ConvTranspose {name}", f"y = ConvTranspose<{attributes}>(x, w)", x=real(image), w=weight(weights))

case("MaxPool 3x3 s2", "y = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(x)", x=IMAGE)
case("MaxPool 2x2 with indices", "y, yi = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x)", x=IMAGE)
case("MaxPool 13x13", "y = MaxPool<kernel_shape=[13,13], pads=[6,6,6,6]>(x)", x=real("n:1 256 h:20 w:20"))
case("MaxPool 9x9 one channel", "y = MaxPool<kernel_shape=[9,9], pads=[4,4,4,4]>(x)", x=real("n:1 1 h:480 w:640"))
case("MaxPool 1d", "y = MaxPool<kernel_shape=[3], strides=[3]>(x)", x=real("n:1 80 t:16000"))
case("MaxPool 3d", "y = MaxPool<kernel_shape=[2,2,2], strides=[2,2,2]>(x)", x=VOLUME)
case("AveragePool 3x3", "y = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(x)", x=IMAGE)
case("AveragePool 2x2 RGB", "y = AveragePool<kernel_shape=[2,2], strides=[2,2]>(x)", x=PHOTO)
case("AveragePool 1d k25", "y = AveragePool<kernel_shape=[25]>(x)", x=real("n:32 7 t:720"))
case("GlobalAveragePool", "y = GlobalAveragePool(x)", x=IMAGE)
case("GlobalAveragePool 7x7", "y = GlobalAveragePool(x)", x=real("n:8 2048 h:7 w:7"))
case("GlobalMaxPool", "y = GlobalMaxPool(x)", x=IMAGE)

# Alone, these pay for changes of layout at both ends. Here they lie inside a network.
for name, middle, tensors in [
    ("Conv 1x1",            "b = Conv(a, k)",                                                   {"k": weight("64 64 1 1")}),
    ("depthwise",           "b = Conv<pads=[1,1,1,1], group=64>(a, k)",                         {"k": weight("64 1 3 3")}),
    ("ConvTranspose k2",    "b = ConvTranspose<strides=[2,2]>(a, k)",                           {"k": weight("64 64 2 2")}),
    ("ConvTranspose k3",    "b = ConvTranspose<strides=[2,2], pads=[1,1,1,1]>(a, k)",           {"k": weight("64 64 3 3")}),
    ("MaxPool",             "b = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(a)", {}),
    ("AveragePool",         "b = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(a)",           {}),
    ("Pad reflect",         'b = Pad<mode="reflect">(a, p)',                                    {"p": const([0, 0, 1, 1, 0, 0, 1, 1])}),
    ("InstanceNorm",        "b = InstanceNormalization(a, s, s)",                               {"s": weight("64")}),
    ("exported GroupNorm",  "g = Reshape(a, t) i = InstanceNormalization(g, s, s) z = Shape(a) b = Reshape(i, z)", {"s": weight("32"), "t": const([0, 32, -1])}),
]:
    case(f"in a network: {name}", f"c = Conv(x, u) a = Relu(c) {middle} r = Relu(b) y = Conv(r, v)",
         x=real("n:1 8 h:96 w:96"), u=weight("64 8 1 1"), v=weight("8 64 1 1"), **tensors)
case("in a network: wav2vec2's stem", "c = Conv<strides=[5]>(x, u) i = InstanceNormalization(c, s, s) g = Gelu(i) y = Conv<strides=[2]>(g, v)",
     x=real("n:1 1 t:16000"), u=weight("512 1 10"), s=weight("512"), v=weight("512 512 3"))

for name, attributes, x, scale in [
    ("nearest x2",          'mode="nearest"',                       IMAGE, 2),
    ("nearest x1.7",        'mode="nearest"',                       PHOTO, 1.7),
    ("linear x2",           'mode="linear"',                        IMAGE, 2),
    ("linear x8 corners",   'mode="linear", coordinate_transformation_mode="align_corners"', real("n:1 21 h:64 w:64"), 8),
    ("linear x0.45",        'mode="linear"',                        PHOTO, 0.45),
    ("linear antialias",    'mode="linear", antialias=1',           PHOTO, 0.4),
    ("cubic x2",            'mode="cubic"',                         real("n:1 3 h:240 w:320"), 2),
    ("cubic antialias",     'mode="cubic", antialias=1',            PHOTO, 0.4),
]:
    case(f"Resize {name}", f'y = Resize<{attributes}>(x, "", s)', x=x, s=floats([1, 1, scale, scale]))
case("Resize trilinear", 'y = Resize<mode="linear">(x, "", s)', x=real("n:1 8 d:24 h:32 w:32"), s=floats([1, 1, 2, 2, 2]))
case("Resize uint8 NHWC", 'y = Resize<mode="linear">(x, "", "", s)', 1e-2, x=whole("n:1 h:720 w:1280 3", 256, dtype=np.uint8), s=const([1, 640, 640, 3]))
case("GridSample", "y = GridSample(x, g)", x=real("n:1 32 h:96 w:96"), g=real("n:1 a:96 b:96 2"))
case("RoiAlign", "y = RoiAlign<output_height=7, output_width=7, sampling_ratio=2, spatial_scale=0.0625>(x, r, i)",
     x=real("n:1 256 h:50 w:50"), r=boxes("k:100 4"), i=whole("k:100", 1))
case("RoiAlign adaptive, mixed sizes", "y = RoiAlign<output_height=7, output_width=7>(x, r, i)", x=real("n:1 64 h:100 w:100"),
     r=Tensor("k:100 4", lambda r, s: np.array([[0, 0, 99, 99]] + 99 * [[10, 10, 20, 20]], np.float32)), i=whole("k:100", 1))
case("DepthToSpace", 'y = DepthToSpace<blocksize=2, mode="CRD">(x)', x=IMAGE)
case("SpaceToDepth", "y = SpaceToDepth<blocksize=2>(x)", x=PHOTO)
case("Col2Im", "y = Col2Im<pads=[1,1,1,1]>(x, s, b)", x=real("n:1 288 l:4096"), s=const([64, 64]), b=const([3, 3]))

for name, order, x in [
    ("1000x1000",           [1, 0],             MILLION),
    ("2048x2048",           [1, 0],             real("n:2048 m:2048")),
    ("NCHW to NHWC",        [0, 2, 3, 1],       IMAGE),
    ("NHWC to NCHW",        [0, 3, 1, 2],       real("n:1 h:112 w:112 64")),
    ("RGB to planes",       [0, 3, 1, 2],       real("n:1 h:480 w:640 3")),
    ("planes to RGB",       [0, 2, 3, 1],       PHOTO),
    ("uint8 RGB to planes", [0, 3, 1, 2],       whole("n:1 h:720 w:1280 3", 256, dtype=np.uint8)),
    ("heads",               [0, 2, 1, 3],       real("n:4 t:256 12 64")),
    ("keys",                [0, 2, 3, 1],       real("n:4 t:256 12 64")),
    ("reversed",            [2, 1, 0],          CUBE),
    ("windows",             [0, 1, 3, 2, 4, 5], real("n:4 a:8 7 b:8 7 96")),
]:
    case(f"Transpose {name}", f"y = Transpose<perm={order}>(x)", x=x)

for axis in range(3):
    for operator in ["ReduceSum", "ReduceMax"]:
        case(f"{operator} axis {axis}", f"y = {operator}(x, a)", x=CUBE, a=const([axis]))
    for operator in ["ArgMax", "Softmax"]:
        case(f"{operator} axis {axis}", f"y = {operator}<axis={axis}>(x)", x=CUBE)
    case(f"CumSum axis {axis}", "y = CumSum(x, a)", x=CUBE, a=const(axis))
case("ReduceSum all", "y = ReduceSum(x)", x=real("a:64 b:128 c:256", 0, 1))
case("ReduceSum tall axis 0", "y = ReduceSum(x, a)", x=real("n:20000 256"), a=const([0]))
case("ReduceSum rows of 3", "y = ReduceSum(x, a)", x=real("n:500000 3"), a=const([1]))
case("ReduceMean axes 0 2 3", "y = ReduceMean(x, a)", x=real("n:8 64 h:56 w:56"), a=const([0, 2, 3]))
case("ReduceMean tokens", "y = ReduceMean(x, a)", x=TOKENS, a=const([1]))
case("ReduceMax points", "y = ReduceMax(x, a)", x=real("n:1 p:4096 1024"), a=const([1]))
case("ReduceLogSumExp", "y = ReduceLogSumExp(x, a)", x=MILLION, a=const([1]))
case("ArgMax vocabulary", "y = ArgMax<axis=-1>(x)", x=real("n:8 150000"))
case("ArgMax classes of pixels", "y = ArgMax<axis=1>(x)", x=real("n:1 21 h:256 w:256"))
case("Softmax vocabulary", "y = Softmax(x)", x=real("n:8 150000"))
case("Softmax rows of 2", "y = Softmax(x)", x=real("n:200000 2"))
case("Softmax classes of pixels", "y = Softmax<axis=1>(x)", x=real("n:1 21 h:256 w:256"))
case("LogSoftmax", "y = LogSoftmax(x)", x=MILLION)

case("LayerNormalization", "y = LayerNormalization(x, s, b)", x=TOKENS, s=weight("768"), b=weight("768"))
case("LayerNorm over channels", "m = ReduceMean(x, a) d = Sub(x, m) q = Mul(d, d) v = ReduceMean(q, a) s = Sqrt(v) y = Div(d, s)", x=IMAGE, a=const([1]))
case("InstanceNormalization", "y = InstanceNormalization(x, s, b)", x=IMAGE, s=weight("64"), b=weight("64"))
case("GroupNormalization", "y = GroupNormalization<num_groups=32>(x, s, s)", x=real("n:1 320 h:64 w:64"), s=weight("320"))
case("LRN", "y = LRN<size=5>(x)", x=real("n:1 96 h:55 w:55"))
case("LpNormalization channels", "y = LpNormalization<axis=1>(x)", x=real("n:1 256 h:60 w:80"))

for name, x, k, axis in [
    ("1 of 1000",           MILLION,                    1,      -1),
    ("50 of 150000",        real("n:4 m:150000"),       50,     -1),
    ("2 of 8",              real("n:50000 8"),          2,      -1),
    ("1000 of 200000",      real("n:1 m:200000"),       1000,   -1),
    ("whole sort",          real("n:1 m:50000"),        50000,  -1),
    ("axis 0",              MILLION,                    10,     0),
]:
    case(f"TopK {name}", f"y, i = TopK<axis={axis}>(x, k)", x=x, k=const([k]))
for name, count, classes, limit, least in [("10000 boxes", 10000, 1, 10000, 0.0), ("80 classes", 8400, 80, 100, 0.99)]:
    case(f"NonMaxSuppression {name}", "y = NonMaxSuppression(b, s, k, o, t)", b=boxes(f"n:1 m:{count} 4"),
         s=real(f"n:1 {classes} m:{count}", 0, 1), k=const([limit]), o=floats([0.5]), t=floats([least]))
case("NonZero dense", "y = NonZero(x)", x=mask("a:16 b:256 c:256"))
case("NonZero sparse", "y = NonZero(x)", x=mask("n:2000 m:2000", 0.001))
case("Compress", "y = Compress<axis=0>(x, c)", x=real("n:100000 16"), c=mask("n:100000"))
case("Unique many", "y, yi, yj, yc = Unique(x)", x=whole("n:50000", 10**6))
case("Unique few", "y = Unique(x)", x=whole("n:500000", 20))

case("Gather rows", "y = Gather(w, i)", w=weight("30000 256"), i=whole("n:16 t:256", 30000))
case("Gather last axis", "y = Gather<axis=1>(x, i)", x=MILLION, i=whole("k:500", 1000))
case("Gather one column", "y = Gather<axis=1>(x, i)", x=real("n:500000 4"), i=const(2))
case("GatherElements", "y = GatherElements<axis=1>(x, i)", x=MILLION, i=whole("n:1000 k:500", 1000))
case("GatherND", "y = GatherND(x, i)", x=CUBE, i=whole("k:4000 2", 64))
case("ScatterND rows", 'y = ScatterND<reduction="add">(x, i, u)', x=real("n:10000 64"), i=whole("k:30000 1", 10000), u=real("k:30000 64"))
case("ScatterND few into many", "y = ScatterND(x, i, u)", x=CUBE, i=const([[3], [7]]), u=real("2 b:128 c:256"))
case("ScatterElements add", 'y = ScatterElements<reduction="add">(x, i, u)', x=real("n:10000 64"), i=whole("k:10000 64", 10000), u=real("k:10000 64"))
case("OneHot", "y = OneHot(i, d, v)", i=whole("n:4000", 500), d=const(500), v=floats([0, 1]))

for name, a, b in [
    ("512 cubed",           real("m:512 k:512"),                    real("k:512 n:512")),
    ("row by matrix",       real("m:1 k:2048"),                     real("k:2048 n:2048")),
    ("row by 2000x2000",    real("m:1 k:2000"),                     real("k:2000 n:2000")),
    ("row by overridable",  real("m:1 768"),                        overridable("768 3072")),
    ("matrix by vector",    real("m:20000 k:384"),                  real("k:384")),
    ("matrix by column",    real("m:20000 k:384"),                  real("k:384 n:1")),
    ("weights by column",   weight("2048 2048"),                    real("2048 n:1")),
    ("weights on the left", weight("1024 1024"),                    real("b:4 1024 n:16")),
    ("to one output",       real("m:20000 256"),                    weight("256 1")),
    ("overridable weights", real("m:8 2048"),                       overridable("2048 2048")),
    ("dot product",         real("k:1000000", 0, 1),                real("k:1000000", 0, 1)),
    ("deep Gram",           real("m:16 k:50000"),                   real("k:50000 n:16")),
    ("outer product",       real("m:1000 k:1"),                     real("k:1 n:1000")),
    ("many 3x3",            real("b:50000 3 3"),                    real("b:50000 3 3")),
    ("many 4x4 by 4x1",     real("b:50000 4 4"),                    real("b:50000 4 1")),
    ("many 16x16",          real("b:2000 m:16 k:16"),               real("b:2000 k:16 n:16")),
    ("points by 3x3",       real("m:500000 3"),                     real("3 3")),
    ("float64",             real("m:384 k:384", dtype=np.float64),  real("k:384 n:384", dtype=np.float64)),
    ("int32",               whole("m:256 k:256", 99, dtype=np.int32), whole("k:256 n:256", 99, dtype=np.int32)),
    ("int64",               whole("m:256 k:256", 99),               whole("k:256 n:256", 99)),
]:
    case(f"MatMul {name}", "y = MatMul(a, b)", a=a, b=b)
case("Gemm transA", "y = Gemm<transA=1>(a, b)", a=real("k:512 m:512"), b=real("k:512 n:512"))
case("Gemm transB", "y = Gemm<transB=1>(a, b)", a=real("m:512 k:512"), b=real("n:512 k:512"))
case("Gemm query by corpus", "y = Gemm<transB=1>(a, b)", a=real("m:1 384"), b=real("n:20000 384"))
case("Gemm 8 queries by corpus", "y = Gemm<transB=1>(a, b)", a=real("m:8 384"), b=real("n:20000 384"))
case("Gemm overridable weights", "y = Gemm<transB=1>(a, b)", a=real("m:8 2048"), b=overridable("2048 2048"))
case("MatMulInteger two inputs", "y = MatMulInteger(a, b)", a=whole("m:256 k:512", 99, dtype=np.uint8), b=whole("k:512 n:512", 50, -50, np.int8))
for equation, left, right in [
    ("bhqd,bhkd->bhqk",     "b:2 h:8 q:256 64",         "b:2 h:8 k:256 64"),
    ("bqc,bchw->bqhw",      "b:1 q:100 256",            "b:1 256 h:64 w:64"),
    ("nd,nd->n",            "n:10000 256",              "n:10000 256"),
    ("bi,bj->bij",          "b:256 i:64",               "b:256 j:64"),
    ("nctv,vw->nctw",       "n:2 64 t:150 25",          "25 25"),
    ("bixy,ioxy->boxy",     "b:4 32 x:16 y:16",         "32 32 x:16 y:16"),
]:
    case(f"Einsum {equation}", f'y = Einsum<equation="{equation}">(a, b)', a=real(left), b=real(right))
case("pairwise distances", "p = Unsqueeze(a, one) d = Sub(p, b) q = Mul(d, d) y = ReduceSum(q, two)",
     a=real("n:1000 3"), b=real("m:1000 3"), one=const([1]), two=const([2]))
case("Det 3x3", "y = Det(x)", x=real("n:20000 3 3"))

for name, operator, gates, attributes, steps, batch, hidden in [
    ("batch 1",         "LSTM", 4, "",                              200,  1,  256),
    ("batch 32",        "LSTM", 4, "",                              30,   32, 256),
    ("hidden 16",       "LSTM", 4, "",                              2000, 1,  16),
    ("bidirectional",   "LSTM", 4, ', direction="bidirectional"',   100,  4,  128),
    ("batch 1",         "GRU",  3, ", linear_before_reset=1",       200,  1,  256),
    ("batch 32",        "GRU",  3, "",                              30,   32, 256),
]:
    ways = 2 if "bidirectional" in attributes else 1
    matrix = weight(f"{ways} {gates * hidden} {hidden}")
    case(f"{operator} {name}", f"y = {operator}<hidden_size={hidden}{attributes}>(x, w, r)", x=real(f"t:{steps} n:{batch} {hidden}"), w=matrix, r=matrix)

for length in [400, 512]:
    case(f"STFT {length}", "y = STFT(x, s, w)", x=real("n:1 t:48000 1"), s=const(160), w=weight(f"{length}"))
case("DFT 1024", "y = DFT(x)", x=real("n:128 t:1024 2"))
case("DFT 65536 real", "y = DFT<onesided=1>(x)", x=real("n:1 t:65536 1"))

for mode in ["constant", "reflect", "edge"]:
    case(f"Pad {mode}", f'y = Pad<mode="{mode}">(x, p)', x=IMAGE, p=const([0, 0, 3, 3, 0, 0, 3, 3]))
case("Pad reflect audio", 'y = Pad<mode="reflect">(x, p)', x=real("n:1 t:480000"), p=const([0, 200, 0, 200]))
case("Tile rows", "y = Tile(x, r)", x=real("n:100 m:1000"), r=const([10, 1]))
case("Tile last axis", "y = Tile(x, r)", x=real("n:1000 m:100"), r=const([1, 10]))
case("Expand", "y = Expand(x, s)", x=real("n:1000 1"), s=const([1, 1000]))
case("Concat columns", "y = Concat<axis=1>(a, b, a, b)", a=real("n:250000 1"), b=real("n:250000 1"))
case("Concat cache", "y = Concat<axis=2>(a, b)", a=real("n:1 12 t:2000 64"), b=real("n:1 12 s:1 64"))
case("Split", "y0, y1, y2 = Split<axis=2, num_outputs=3>(x)", x=TOKENS)
case("Slice step 2", "y = Slice(x, b, e, a, s)", x=IMAGE, b=const([0, 0]), e=const([9999, 9999]), a=const([2, 3]), s=const([2, 2]))
case("Slice reversed", "y = Slice(x, b, e, b, b)", x=MILLION, b=const([-1]), e=const([-9999]))
case("Trilu", "y = Trilu(x)", x=MILLION)
case("ReverseSequence", "y = ReverseSequence(x, l)", x=real("t:200 n:16 256"), l=whole("n:16", 200, 1))
case("Where", "y = Where(c, a, b)", c=mask("n:1000 m:1000"), a=MILLION, b=MILLION)
case("Add two inputs", "y = Add(a, b)", a=MILLION, b=MILLION)
case("Add broadcast at run time", "y = Add(a, b)", a=MILLION, b=real("p:1000 q:1"))
case("Mul rows of 3", "y = Mul(x, s)", x=real("n:1 h:480 w:640 3"), s=weight("3"))

for source, x, target in [
    ("float", MILLION, "FLOAT16"), ("float", MILLION, "BFLOAT16"), ("float", real("n:1000000", 0, 255), "UINT8"),
    ("float", real("n:1000000", -99, 99), "INT64"), ("float", real("n:1000000", -99, 99), "INT32"),
    ("int64", whole("n:1000000", 999), "FLOAT"), ("uint8", whole("n:1000000", 256, dtype=np.uint8), "FLOAT"),
]:
    back = " y = Cast<to=1>(c)" if target == "BFLOAT16" else " y = Identity(c)"  # NumPy lacks it.
    case(f"Cast {source} to {target.lower()}", f"c = Cast<to={getattr(onnx.TensorProto, target)}>(x){back}", 1e-2, x=x)
case("QuantizeLinear", "y = QuantizeLinear(x, s, z)", 1e-2, x=MILLION, s=floats(0.01), z=const(128, np.uint8))
case("DynamicQuantizeLinear", "y, ys, yz = DynamicQuantizeLinear(x)", 1e-2, x=MILLION)
for operator in ["Exp", "Log", "Erf", "Tanh", "Sin", "Tan", "Atan", "Asin", "Acos", "Sinh", "Asinh", "Softplus", "Mish"]:
    case(operator, f"y = {operator}(x)", x=real("n:250000", 0.01, 0.99))
for operator in ["Exp", "Log", "Tanh", "Sigmoid", "Sin"]:
    case(f"{operator} float64", f"y = {operator}(x)", x=real("n:250000", 0.01, 0.99, np.float64))
case("Pow 2.2", "y = Pow(x, p)", x=real("n:250000", 0, 1), p=floats(2.2))
case("Mod float", "y = Mod<fmod=1>(x, p)", x=real("n:250000", 0, 99), p=floats(6.28))
case("Div int64", "y = Div(a, b)", a=whole("n:250000", 10**6), b=whole("n:250000", 99, 1))
case("RandomNormalLike", "r = RandomNormalLike(x) q = Mul(r, r) y = ReduceMean(q)", 2e-2, x=real("n:250000"))

HEADS = real("n:1 2 t:4096 64")
ATTEND = "kt = Transpose<perm=[0,1,3,2]>(k) s = MatMul(q, kt) p = Softmax(s) y = MatMul(p, v)"
case("attention 4096 tokens", ATTEND, q=HEADS, k=HEADS, v=HEADS)
case("attention 49 tokens", ATTEND, **dict.fromkeys("qkv", real("n:64 3 t:49 32")))
case("attention 1 of 4096", ATTEND, q=real("n:1 8 s:1 64"), **dict.fromkeys("kv", real("n:1 8 t:4096 64")))
case("Attention 4096 causal", "y = Attention<is_causal=1>(q, k, v)", q=HEADS, k=HEADS, v=HEADS)
case("Attention 1 of 4096, shared", "y = Attention(q, k, v)", q=real("n:1 32 s:1 64"), **dict.fromkeys("kv", real("n:1 4 t:4096 64")))
case("MultiHeadAttention 4096", "y = com.microsoft.MultiHeadAttention<num_heads=2>(q, k, v)", **dict.fromkeys("qkv", real("n:1 t:4096 128")))
GROUPED = "y, yk, yv = com.microsoft.GroupQueryAttention<num_heads={}, kv_num_heads={}>(q, k, v, {}, l, t)"
case("GroupQueryAttention 4096", GROUPED.format(2, 1, '"", ""'), q=real("n:1 s:4096 128"), **dict.fromkeys("kv", real("n:1 s:4096 64")),
     l=whole("n:1", 4096, 4095, np.int32), t=whole("", 4097, 4096, np.int32))
case("GroupQueryAttention 1 of 4096", GROUPED.format(32, 8, "pk, pv"), q=real("n:1 s:1 2048"), **dict.fromkeys("kv", real("n:1 s:1 512")),
     **dict.fromkeys(["pk", "pv"], real("n:1 8 p:4095 64")), l=whole("n:1", 4096, 4095, np.int32), t=whole("", 4097, 4096, np.int32))

case("call of one Relu", "y = Relu(x)", x=real("n:1 4"))
case("call of a small perceptron", "a = MatMul(x, w) b = Relu(a) y = MatMul(b, w)", x=real("n:1 32"), w=weight("32 32"))
case("call with 50 inputs and outputs", " ".join(f"y{i} = Neg(x{i})" for i in range(50)), **{f"x{i}": real("n:1 4") for i in range(50)})
# fmt: on
