"""Arithmetic, functions and activations."""

import functools
import math
import operator

import numpy as np
from onnx.helper import tensor_dtype_to_np_dtype

from ..ball import Undecided, maximum, minimum
from . import rule

_OPERATORS = {"Add": operator.add, "Div": operator.truediv, "Mul": operator.mul}
_OPERATORS |= {"Abs": abs, "Neg": operator.neg, "Sub": operator.sub}
_FUNCTIONS = {
    "Acos": np.arccos,
    "Acosh": np.arccosh,
    "Asin": np.arcsin,
    "Asinh": np.arcsinh,
    "Atan": np.arctan,
    "Atanh": np.arctanh,
    "Cosh": np.cosh,
    "Erf": np.vectorize(math.erf, otypes=[np.float64]),
    "Exp": np.exp,
    "Log": np.log,
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Sinh": np.sinh,
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Tan": np.tan,
    "Tanh": np.tanh,
}


def apply(name, x):
    return x.through(_FUNCTIONS[name])


def square(x):
    return x.through(np.square, 2)


def root(x):
    return x.through(np.sqrt, 4)


def clip(x, low, high):
    x = x if low is None else maximum(x, x.like(low))
    return x if high is None else minimum(x, x.like(high))


def real(node, name, default):
    """ONNX holds an attribute in float32."""
    return float(np.float32(node.attributes.get(name, default)))


@rule(*_OPERATORS)
def arithmetic(node, *operands):
    return _OPERATORS[node.op](*operands)


@rule(*_FUNCTIONS)
def function(node, x):
    return apply(node.op, x)


@rule("Sin", "Cos")
def wave(node, x):
    return x.mapped((np.sin if node.op == "Sin" else np.cos)(x.mid), x.radius)


@rule("Sqrt")
def square_root(_, x):
    return root(x)


@rule("Reciprocal")
def reciprocal(_, x):
    return x.like(1) / x


@rule("Pow")
def power(_, x, y):
    if y.shape or not y.is_exact:
        raise Undecided
    if y.mid < 0:
        x = x.opened(x.may_be_zero())
    return x.through(lambda base: np.power(base, y.mid), 8)


@rule("Sum", "Mean")
def several(node, *operands):
    terms = sum(x.size for x in operands)
    total = functools.reduce(operator.add, operands).widened(2 * operands[0].unit * terms)
    return total.share(len(operands)) if node.op == "Mean" else total


@rule("Max", "Min")
def extreme(node, *operands):
    return (maximum if node.op == "Max" else minimum)(*operands)


@rule("Clip")
def clipped(node, x, low=None, high=None):
    """A bound that is left out is the end of the type's finite range."""
    y = clip(x, node.attributes.get("min", low), node.attributes.get("max", high))
    ends = np.finfo(y.dtype)
    finite = np.nan_to_num(y.mid, nan=np.nan, posinf=ends.max, neginf=ends.min)
    return y.result(finite, y.radius)


@rule("Cast")
def cast(node, x):
    return x.stored().cast(tensor_dtype_to_np_dtype(node.attributes["to"]))


@rule("Relu")
def relu(_, x):
    return clip(x, 0, None)


@rule("LeakyRelu", "PRelu")
def leaky_relu(node, x, slope=None):
    slope = real(node, "alpha", 0.01) if slope is None else slope.finite()
    return clip(x, 0, None) + clip(x, None, 0) * slope


@rule("Celu", "Elu", "Selu")
def exponential_unit(node, x):
    is_scaled, below = node.op == "Selu", clip(x, None, 0)
    alpha = real(node, "alpha", 1.67326319217681884765625 if is_scaled else 1)
    below = apply("Exp", below / alpha if node.op == "Celu" else below) - 1
    y = clip(x, 0, None) + (below * alpha).moved(lambda a: np.where(x.mid > x.radius, 0, a))
    return y * real(node, "gamma", 1.05070102214813232421875) if is_scaled else y


@rule("HardSigmoid")
def hard_sigmoid(node, x):
    return clip(x * real(node, "alpha", 0.2) + real(node, "beta", 0.5), 0, 1)


@rule("HardSwish")
def hard_swish(_, x):
    return x.finite() * clip(x * (1 / 6) + 0.5, 0, 1)


@rule("Softsign")
def softsign(_, x):
    return x.finite().through(lambda x: x / (1 + np.abs(x)), 4)


@rule("Mish")
def mish(_, x):
    return x.finite() * apply("Tanh", apply("Softplus", x))


@rule("Swish", "com.microsoft.QuickGelu")
def swish(node, x):
    return x.finite() * apply("Sigmoid", x * real(node, "alpha", 1))


@rule("Gelu", "com.microsoft.BiasGelu", "com.microsoft.FastGelu")
def gelu(node, x, bias=None):
    x = (x if bias is None else x + bias).finite()
    if node.op.endswith("FastGelu") or node.attributes.get("approximate") == "tanh":
        step = apply("Tanh", (x + x * x * x * 0.044715) * math.sqrt(2 / math.pi))
    else:
        step = apply("Erf", x * math.sqrt(0.5))
    # The sum may be one function, whose error near 0 is that of a result near 1.
    return x * 0.5 * (step + 1).widened(16 * x.unit)
