"""The nodes at which two right engines may part, and how far they may.

A result of such a node jumps, where its operands move by as little as their last bit.
"""

import copy
from collections.abc import Sequence
from enum import Enum
from typing import Any

import numpy as np
import onnx

from supple._verify.compare import tolerance_for
from supple._verify.variants import subgraphs

SLACK = 0.1
"""The share of the tolerance by which a value may be off before it is rounded or compared."""

_GAP = 30
"""Values beyond a gap of this ratio are fillers, such as a mask's -10000."""
_STANDARD_ERRORS = 6
_SHORT_RUN = 16


class Choice(Enum):
    ROUNDING = "rounding of quantized values"
    TIE = "near ties"
    SATURATION = "8-bit sums that saturate in ONNX Runtime"
    CHANCE = "random numbers"


RESULT_SCALES = {
    "QGemm": 7,
    "QLinearAdd": 6,
    "QLinearAveragePool": 3,
    "QLinearConcat": 0,
    "QLinearConv": 6,
    "QLinearGlobalAveragePool": 3,
    "QLinearLeakyRelu": 3,
    "QLinearMatMul": 6,
    "QLinearMul": 6,
    "QLinearReduceMean": 3,
    "QLinearSigmoid": 3,
    "QLinearSoftmax": 3,
    "QLinearWhere": 7,
}
"""For operators from integers to integers, the operand that is their result's scale."""

QUANTIZERS = {"QuantizeLinear", "DynamicQuantizeLinear"}
RANDOM = {
    *("Bernoulli", "Multinomial"),
    *("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"),
}
CLASSIFIERS = {"LinearClassifier", "SVMClassifier", "TreeEnsembleClassifier"}
_DECIDERS = {
    *("ArgMax", "ArgMin", "Hardmax", "NonMaxSuppression", "TopK"),
    *("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"),
    *("Ceil", "Floor", "Round", "Sign"),
    *("Binarizer", "Imputer", "LabelEncoder", "OneHotEncoder"),
    *("TreeEnsemble", "TreeEnsembleRegressor", *CLASSIFIERS),
}
_DISCRETE_TYPES = {
    number
    for name, number in onnx.TensorProto.DataType.items()
    if name.startswith(("INT", "UINT", "BOOL", "STRING"))
}


def choice_of(node: onnx.NodeProto) -> Choice | None:
    scale = RESULT_SCALES.get(node.op_type)
    if node.op_type in QUANTIZERS or (scale is not None and any(node.input[scale : scale + 1])):
        return Choice.ROUNDING
    if rounds_its_operand(node):
        return Choice.ROUNDING
    if node.op_type in _DECIDERS or (
        node.op_type == "Cast" and _attribute(node, "to", 0) in _DISCRETE_TYPES
    ):
        return Choice.TIE
    if any(choice_of(inner) == Choice.TIE for graph in subgraphs(node) for inner in graph.node):
        return Choice.TIE  # A branch or a loop decides as a whole, from all that it reads.
    return Choice.CHANCE if node.op_type in RANDOM else None


def rounds_its_operand(node: onnx.NodeProto) -> bool:
    """Whether it rounds its first operand to 8 bits, where no value of the model shows them."""
    if node.op_type == "MatMulNBits":
        return _attribute(node, "accuracy_level", 0) == 4
    return node.op_type == "DynamicQuantizeMatMul"


def rounded_in_runs(node: onnx.NodeProto, operand: np.ndarray) -> np.ndarray:
    """The activations of a MatMulNBits, at the nearest 8-bit steps that Supple takes.

    No value of the model shows these, so the reference cannot take them over in any other way.
    """
    block = _attribute(node, "block_size", 0)
    if block % _SHORT_RUN or not operand.size:
        return operand
    run = min(block, 2 * _SHORT_RUN)
    depth = operand.shape[-1]
    rows = np.pad(operand.reshape(-1, depth).astype(np.float32), ((0, 0), (0, -depth % run)))
    runs = rows.reshape(len(rows), -1, run)
    peaks = np.maximum(np.abs(runs).max(-1, keepdims=True), np.float32(2**-120))
    with np.errstate(all="ignore"):
        steps = np.rint(runs.astype(np.float64) * (np.float32(127) / peaks)) * peaks / 127
    return np.asarray(steps.reshape(rows.shape)[:, :depth].reshape(operand.shape), operand.dtype)


def without_rounding(node: onnx.NodeProto) -> onnx.NodeProto:
    """A MatMulNBits that multiplies its activations as they are. Other nodes stay the same."""
    changed = copy.deepcopy(node)
    for attribute in changed.attribute:
        if attribute.name == "accuracy_level":
            attribute.i = 0
    return changed


def too_far(got: np.ndarray, want: np.ndarray, tolerance: float | None) -> np.ndarray:
    """Where a float operand is off by more than rounding explains."""
    finite = np.isfinite(got) & np.isfinite(want)
    sizes = np.abs(want.astype(np.float64))
    allowed = SLACK * tolerance_for(want, tolerance) * np.maximum(sizes, _usual_peak(sizes))
    with np.errstate(all="ignore"):
        far = np.abs(got.astype(np.float64) - want) > allowed
    return np.asarray(np.where(finite, far, (got != want) & ~(np.isnan(got) & np.isnan(want))))


def _usual_peak(sizes: np.ndarray) -> float:
    """The largest magnitude but for fillers, beside which any fault would look small."""
    ordered = np.unique(sizes[np.isfinite(sizes) & (sizes > 0)])
    # Below the least few magnitudes, a gap is chance.
    skipped = min(2, ordered.size // 4)
    gaps = np.flatnonzero(ordered[skipped + 1 :] > _GAP * ordered[skipped:-1])
    return float(ordered[skipped + gaps[0]] if gaps.size else ordered.max(initial=0))


def misrounded(
    node: onnx.NodeProto,
    got: np.ndarray,
    operands: Sequence[np.ndarray],
    tolerance: float | None,
) -> np.ndarray:
    """Where `got` is no nearest step, of the value, the scale and any zero point in `operands`."""
    value, scale, *zero = (each.astype(np.float64) for each in operands)
    offset = _spread(node, zero[0], value) if zero else 0.0
    limits = np.iinfo(got.dtype)
    with np.errstate(all="ignore"):
        exact = np.clip(value / _spread(node, scale, value) + offset, limits.min, limits.max)
    peak = np.abs(exact - offset)[np.isfinite(exact)].max(initial=0)
    slack = SLACK * tolerance_for(operands[0], tolerance) * peak
    return np.asarray(~(np.abs(got - exact) <= 0.5 + slack))


def _spread(node: onnx.NodeProto, parameter: np.ndarray, value: np.ndarray) -> np.ndarray:
    """A scale or a zero point, such that it broadcasts to `value`."""
    if parameter.size == 1:
        return parameter.reshape(())
    axis = _attribute(node, "axis", 1) % value.ndim
    if block := _attribute(node, "block_size", 0):
        return np.take(parameter, np.arange(value.shape[axis]) // block, axis)
    return parameter.reshape(-1, *[1] * (value.ndim - axis - 1))


def drawn_alike(got: np.ndarray, want: np.ndarray) -> bool:
    """Whether two samples' means and mean squares are as close as chance leaves them."""
    both = np.stack([got.ravel(), want.ravel()]).astype(np.float64)
    if not both.size:
        return True
    for samples in (both, (both - both.mean()) ** 2):
        error = samples.std() * np.sqrt(2 / got.size)
        if not abs(samples[0].mean() - samples[1].mean()) <= _STANDARD_ERRORS * error + 1e-12:
            return False
    return True


def _attribute(node: onnx.NodeProto, name: str, default: int) -> int:
    found: Any = next((each.i for each in node.attribute if each.name == name), default)
    return int(found)
