"""Chains of element-wise operators on floats, with broadcasting."""

import numpy as np

from ..builder import BOOL
from . import pattern

_PLAIN = [
    *("Abs", "Atan", "Cos", "Elu", "Erf", "HardSigmoid", "HardSwish", "Identity", "Mish", "Neg"),
    *("Relu", "Relu", "Selu", "Sigmoid", "Sin", "Softplus", "Softsign", "Tanh"),
]
COMPARISONS = ["Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"]


def positive(g, x):
    return g.Add(g.Abs(x), 0.5)


def unary(g, x):
    forms = [
        lambda: g.LeakyRelu(x, alpha=0.125),
        lambda: g.Gelu(x, approximate=g.choice(["none", "tanh"])),
        lambda: g.Clip(x, g.choice([None, -1, 0]), g.choice([None, 0.5, 6])),
        lambda: g.Exp(g.Min(x, 2)),
        lambda: g.op(g.choice(["Log", "Reciprocal", "Sqrt"]), positive(g, x)),
        lambda: g.Pow(x, g.choice([1, 2, 3])),
        lambda: g.Pow(positive(g, x), g.choice([-1, 0.5, 1.5])),
        lambda: g.Mul(x, g.Sigmoid(x)),
        lambda: g.op(g.choice(["Add", "Div", "Mul", "Sub"]), x, g.choice([1, -1, 0.5, 2, 3])),
        lambda: g.op(g.choice(["Add", "Mul", "Sub"]), np.float32(g.choice([0, 1, -0.5])), x),
    ]
    return g.op(g.choice(_PLAIN), x) if g.chance(0.5) else g.choice(forms)()


def binary(g, x):
    operands = [x, g.partner(x)]
    g.shuffle(operands)
    forms = [
        lambda: g.op(g.choice(["Add", "Add", "Max", "Min", "Mul", "Mul", "Sub"]), *operands),
        lambda: g.Div(operands[0], positive(g, operands[1])),
        lambda: g.Where(g.partner(x, BOOL), *operands),
        lambda: g.op(g.choice(["Max", "Mean", "Min", "Sum"]), *operands, x),
    ]
    return g.choices(forms, [8, 1, 2, 1])[0]()


def same_shape(g, x, most: int = 2):
    """A few operators that keep the shape of `x`, as a producer or an epilogue to fuse."""
    for _ in range(g.randint(0, most)):
        if g.chance(0.6):
            x = unary(g, x)
        else:
            other = g.shaped(x.shape[g.choice([0, -1]) :])
            x = g.op(g.choice(["Add", "Mul", "Sub"]), x, other)
    return x


def condition(g, x):
    """Booleans in the shape of `x`."""
    if x.is_exact and x.dtype != BOOL and g.chance(0.7):
        return g.op(g.choice(COMPARISONS), x, g.choice([0, 1]))
    return g.shaped(x.shape, BOOL)


@pattern(6)
def chain(g):
    x = g.pick()
    for _ in range(g.choice([1, 2, 3, 5, 8])):
        x = g.choice([unary, binary])(g, x)
    return x


@pattern(2)
def diamond(g):
    x = unary(g, g.pick())
    return g.op(g.choice(["Add", "Max", "Mul", "Sub"]), unary(g, x), binary(g, x))


@pattern(1.5)
def tails(g):
    """A function straight on an input. The logarithm shows whether a tiny result has its digits."""
    x = g.input(g.pick(1, 3).shape)
    if g.chance(0.5):
        return g.op(g.choice([*_PLAIN, "Asinh", "Cosh", "Exp", "Gelu", "Sinh", "Swish"]), x)
    if g.chance(0.3):
        return g.Mish(x)
    y = g.op(g.choice(["Sigmoid", "Softplus", "Softplus"]), x)
    return g.Log(y) if g.chance(0.5) else y


@pattern()
def steps(g):
    x = g.pick(exact=True)
    if g.chance(0.2):
        return g.Mod(x, g.choice([0.75, -2]), fmod=1)
    return g.op(g.choice(["Ceil", "Floor", "Round", "Shrink", "Sign", "ThresholdedRelu"]), x)


@pattern(2)
def masked(g):
    x = g.pick(exact=True)
    mask = g.op(g.choice(COMPARISONS), x, g.partner(x, exact=True))
    if g.chance(0.5):
        mask = g.op(g.choice(["And", "Or", "Xor"]), g.Not(mask), g.partner(mask))
    if g.chance(0.2):
        return mask
    return g.Where(mask, unary(g, x), g.choice([x, np.float32(0)]))


@pattern(0.3)
def constant_condition(g):
    x = g.pick()
    return g.Where(np.bool_(g.chance(0.5)), x, g.partner(x))


@pattern(0.5)
def constant_subgraph(g):
    """Work on constants alone, small enough to interpret or large enough to be compiled."""
    rows, columns = g.size(97), g.size(97)
    table = unary(g, g.Transpose(g.weights(columns, rows)))
    return g.Add(table, g.partner(table))
