"""Decides when results agree, and keeps graphs to those on which correct engines do.

A value is exact if every engine must give the same bits, and only exact values may reach a
discontinuous operator. Any other value is computed a second time with made-up rounding errors, and
is refused if those grow to a sizeable part of the tolerance.
"""

import numpy as np

from .graph import TOLERANCE, Node, Value, tensors_in

_LARGEST_DRIFT = TOLERANCE / 6

_DISCONTINUOUS = {
    *("ArgMax", "ArgMin", "Ceil", "Equal", "Floor", "Greater", "GreaterOrEqual", "Hardmax", "Less"),
    *("LessOrEqual", "Mod", "NonMaxSuppression", "NonZero", "Range", "Round", "Shrink", "Sign"),
    *("QuantizeLinear", "ThresholdedRelu", "TopK", "Unique"),
}
_NEVER_ROUND = _DISCONTINUOUS - {"Range", "Shrink"} | {
    *("Abs", "Cast", "Clip", "Compress", "Concat", "ConcatFromSequence", "ConstantOfShape"),
    *("DepthToSpace", "Expand", "Flatten", "Gather", "GatherElements", "GatherND", "Identity"),
    *("GlobalMaxPool", "Max", "MaxPool", "Min", "Neg", "OneHot", "Pad", "ReduceMax", "ReduceMin"),
    *("Relu", "Reshape", "ReverseSequence", "SequenceAt", "SequenceConstruct", "SequenceEmpty"),
    *("SequenceErase", "SequenceInsert", "Slice", "SpaceToDepth", "Split", "SplitToSequence"),
    *("Squeeze", "Tile", "Transpose", "Trilu", "Unsqueeze", "Where", "DequantizeLinear"),
    *("CastLike", "CenterCropPad", "Dropout", "EyeLike"),
}
_EXACT_ON_SHORT_NUMBERS = {"Add", "CumSum", "MatMul", "Mul", "Range", "ReduceSum", "Sub", "Sum"}

# These add many terms, so their errors follow the largest results and not each element's own size.
_ERRORS_OF_SUMS = {
    "Conv": 5e-6,  # Winograd's transforms lose a few bits.
    **dict.fromkeys(("GRU", "If", "LSTM", "Loop", "RNN", "Scan"), 3e-6),
    **dict.fromkeys(("ConvTranspose", "CumSum", "Gemm", "MatMul", "ReduceSum", "Resize"), 1e-6),
    **dict.fromkeys(("Attention", "MatMulNBits", "MultiHeadAttention", "STFT"), 2e-6),
    **dict.fromkeys(("Col2Im", "DFT", "Det", "Einsum", "GridSample", "RoiAlign"), 2e-6),
}
_ERROR = 1e-6


def difference(got, want, tolerance: float = TOLERANCE) -> str:
    """Says how a tensor or a list of them differs from `want`, or returns "" if they agree."""
    if isinstance(want, list):
        if not isinstance(got, list) or len(got) != len(want):
            return f"length: expected a list of {len(want)}"
        found = (difference(a, b, tolerance) for a, b in zip(got, want, strict=True))
        return next(filter(None, found), "")
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return f"type: {got.dtype}{list(got.shape)}, expected {want.dtype}{list(want.shape)}"
    wrong = got != want
    if want.dtype.kind == "f" and wrong.any():
        with np.errstate(invalid="ignore"):
            wrong &= ~(np.abs(got - want) <= tolerance * scale(want))
        wrong &= ~(np.isnan(got) & np.isnan(want))
    if not wrong.any():
        return ""
    at = tuple(np.argwhere(wrong)[0].tolist())
    return (
        f"values: {wrong.sum()} of {list(want.shape)} differ, "
        f"first at {list(at)}: {got[at]}, expected {want[at]}"
    )


def needs_exact_operands(node: Node) -> bool:
    return node.op in _DISCONTINUOUS


def never_rounds(node: Node) -> bool:
    return node.op in _NEVER_ROUND


def rounds(node: Node, result: Value) -> bool:
    """Whether engines may differ in `result` even if they agree on the operands."""
    if result.dtype.kind != "f" or never_rounds(node):
        return False
    values = [*filter(None, node.inputs), result]
    return node.op not in _EXACT_ON_SHORT_NUMBERS or not all(map(_is_short, values))


def shake(node: Node, sample, rng: np.random.Generator):
    """Adds errors somewhat larger than those that a good implementation of `node` makes."""
    if not isinstance(sample, np.ndarray):
        return sample and [shake(node, tensor, rng) for tensor in sample]
    if error := _ERRORS_OF_SUMS.get(node.op.rpartition(".")[2]):
        size = error * scale(sample)
    else:
        size = _ERROR * np.maximum(np.abs(np.where(np.isfinite(sample), sample, 0)), 1)
    signs = rng.integers(2, size=sample.shape, dtype=np.int8) * 2 - 1
    with np.errstate(over="ignore"):
        return np.asarray(sample + signs * np.float32(1) * size, sample.dtype)


def is_stable(value: Value) -> bool:
    """NaN counts as unstable, since ONNX leaves open what most operators make of it."""
    if value.dtype.kind != "f":
        return True
    if any(np.isnan(tensor).any() for sample in value.samples for tensor in tensors_in(sample)):
        return False
    return value.is_exact or not any(
        difference(shaken, sample, _LARGEST_DRIFT)
        for shaken, sample in zip(value.shaken, value.samples, strict=True)
        if sample is not None
    )


def scale(tensor: np.ndarray) -> float:
    return float(np.abs(tensor[np.isfinite(tensor)]).max(initial=1))


def _is_short(value: Value) -> bool:
    """Whether it has so few bits that float32 holds its sums and products in any order."""
    return all(
        (np.abs(tensor) <= 32).all() and (np.rint(tensor * 32) == tensor * 32).all()
        for sample in value.samples
        for tensor in tensors_in(sample)
        if tensor.dtype.kind == "f"
    )
