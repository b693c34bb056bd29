"""As small_models, for integer contractions and narrow weights. The results are all exact."""

import ml_dtypes
import numpy as np

from onnx_text import parse
from single_node import RANDOM, integers
from small_models import parsed

ROWS = (1, 2, 3, 5, 6, 7, 29)


def products():
    """Each pair of signs, a depth of several blocks, and the largest products that there are."""
    model = parsed(
        """net (uint8[M,1100] deep, int8[M,37] a, uint8[M,37] b, uint8 zero, int8[37,N] given)
            => (int32[M,?] us, int32[M,?] su, int32[M,?] ss, int32[M,?] uu, int32[M,N] both) {
          us = MatMulInteger(deep, tall, zero, zeros)
          su = MatMulInteger(a, unsigned)
          ss = MatMulInteger(a, signed)
          uu = MatMulInteger(b, unsigned, zero, zero)
          both = MatMulInteger(b, given, zero)
        }""",
        tall=np.hstack([integers("int8", 1100, 19), np.tile(np.int8([-128, 127]), (1100, 1))]),
        zeros=integers("int8", 21),
        unsigned=integers("uint8", 37, 50),
        signed=integers("int8", 37, 35),
    )

    def operands(rows):
        deep, a = integers("uint8", rows, 1100), integers("int8", rows, 37)
        deep[0], a[0] = 255, -128
        b, given = integers("uint8", rows, 37), integers("int8", 37, rows + 8)
        return {"deep": deep, "a": a, "b": b, "zero": np.array(rows, np.uint8), "given": given}

    return model, [operands(rows) for rows in ROWS]


def convolutions():
    """A plain, a grouped and a depthwise one, which pad with the zero point."""
    model = parsed(
        """net (uint8[N,18,H,W] x, int8[N,18,H,W] s) => (int32[?,?,?,?] plain,
                int32[?,?,?,?] grouped, int32[?,?,?,?] depthwise)
        <uint8 zero = {77}, int8 negative = {-5}> {
          plain = ConvInteger<pads = [1, 1, 1, 1]>(x, full, zero)
          grouped = ConvInteger<group = 2, strides = [2, 2], pads = [1, 2, 1, 0]>
                               (s, halves, negative, negative)
          depthwise = ConvInteger<group = 18, pads = [1, 1, 1, 1]>(x, single, zero, negative)
        }""",
        full=integers("int8", 20, 18, 3, 3),
        halves=integers("int8", 12, 9, 2, 3),
        single=integers("int8", 18, 1, 3, 3),
    )
    shapes = [(1, 18, 1, 2), (2, 18, 5, 7)]
    return model, [{"x": integers("uint8", *s), "s": integers("int8", *s)} for s in shapes]


def qdq():
    """Requantization, with ties and saturation. Scales are powers of two, so floats are exact."""
    model = parsed(
        """net (float[N,8,H,W] x) => (float[N,8,?,?] y)
        <float s = {0.03125}, uint8 z = {100}, float second_scale = {0.001953125}> {
          xq = QuantizeLinear(x, s, z)                       xd = DequantizeLinear(xq, s, z)
          k1 = DequantizeLinear<axis = 0>(first, scales)
          k2 = DequantizeLinear(second, second_scale)
          c = Conv<pads = [1, 1, 1, 1]>(xd, k1)
          cq = QuantizeLinear(c, s, z)                       cd = DequantizeLinear(cq, s, z)
          d = Conv(cd, k2)                                   sum = Add(d, xd)
          sq = QuantizeLinear(sum, s, z)                     y = DequantizeLinear(sq, s, z)
        }""",
        first=integers("int8", 20, 8, 3, 3),
        scales=np.tile(np.float32([2**-10, 2**-11]), 10),
        second=integers("int8", 8, 20, 1, 1),
    )
    shapes = [(1, 8, 1, 1), (2, 8, 6, 9)]
    return model, [{"x": np.float32(RANDOM.integers(-300, 400, s) / 64)} for s in shapes]


def narrow_weights():
    """Weights of 4, 8 and 16 bits, which a float product widens as it reads them."""
    model = parsed(
        """net (float[M,80] x) => (float[M,?] four, float[M,?] eight, float[M,?] sixteen) {
          k4 = DequantizeLinear<axis = 0, block_size = 32>(nibbles, block_scales, block_zeros)
          k8 = DequantizeLinear<axis = 1>(bytes, scales)
          k16 = Cast<to = 1>(halves)
          four = MatMul(x, k4)  eight = MatMul(x, k8)  sixteen = MatMul(x, k16)
        }""",
        nibbles=RANDOM.integers(0, 16, (80, 70)).astype(ml_dtypes.uint4),
        block_scales=np.float32(2.0 ** RANDOM.integers(-3, 1, (3, 70))),
        block_zeros=RANDOM.integers(0, 16, (3, 70)).astype(ml_dtypes.uint4),
        bytes=integers("int8", 80, 60),
        scales=np.float32(2.0 ** RANDOM.integers(-3, 1, 60)),
        halves=np.float16(integers("int8", 80, 65) / 8),
    )
    return model, [{"x": np.float32(integers("int8", rows, 80))} for rows in ROWS]


def block_product(bits, block, depth, columns, zeros=None, level=0, fill=None):
    """A MatMulNBits, and its weights in float64. Its `zeros` are None, "whole" or "real"."""
    blocks, each = -(-depth // block), 8 // bits

    def fields(count):
        packed = RANDOM.integers(0, 256, (columns, -(-count // each)), np.uint8)
        packed[:] = packed if fill is None or count < depth else fill
        values = packed[..., None] >> np.uint8(bits * np.arange(each)) & 2**bits - 1
        return packed, np.float64(values.reshape(columns, -1)[:, :count])

    packed, values = fields(blocks * block)
    stored, zero = fields(blocks)
    if zeros != "whole":
        zero = np.float32(zero + 0.25 if zeros else 0 * zero + 2 ** (bits - 1))
        stored = zero
    scales = np.float32(RANDOM.uniform(0.5, 1, (columns, blocks)) / 2**bits)
    model = parse(
        f"""g (float[n, {depth}] x) => (float[n, {columns}] y) {{
          y = com.microsoft.MatMulNBits<K={depth}, N={columns}, bits={bits}, block_size={block},
            accuracy_level={level}>(x, packed, scales{", zeros" if zeros else ""}) }}""",
        {"com.microsoft": 1},
        packed=packed.reshape(columns, blocks, -1),
        scales=scales.ravel(),
        **({"zeros": stored.ravel()} if zeros else {}),
    )
    weights = (values - np.repeat(zero, block, 1)) * np.repeat(scales, block, 1)
    return model, weights[:, :depth].T


def whole_runs(rows, depth):
    """Activations that rounding to 8 bits leaves as they are."""
    x = RANDOM.integers(-127, 128, (rows, depth))
    x[:, ::16] = 127
    return x
