"""Each function of floats against a wider type, from the least subnormal number to infinity."""

import functools
import math

import numpy as np
import pytest

import supple
from onnx_text import parse

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

TYPES = {"float": np.float32, "double": np.float64}
SELU = (1.05070102214813232421875, 1.67326319217681884765625)


def in_double(function):
    return lambda x: np.vectorize(function)(x.astype(np.float64))


def sigmoid(x):
    return np.exp(np.minimum(x, 0)) / (1 + np.exp(-abs(x)))


def softplus(x):
    return np.maximum(x, 0) + np.log1p(np.exp(-abs(x)))


def elu(x, alpha=1):
    return np.where(x < 0, alpha * np.expm1(x), x)


def tanh_gelu(x):
    return x * sigmoid(2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))


FUNCTIONS = {
    "Abs": np.abs,
    "Acos": np.arccos,
    "Acosh": np.arccosh,
    "Asin": np.arcsin,
    "Asinh": np.arcsinh,
    "Atan": np.arctan,
    "Atanh": np.arctanh,
    "Ceil": np.ceil,
    "Celu<alpha = 0.5>": lambda x: np.where(x < 0, np.expm1(2 * x) / 2, x),
    "Cos": np.cos,
    "Cosh": np.cosh,
    "Elu": elu,
    "Erf": in_double(math.erf),
    "Exp": np.exp,
    "Expm1": np.expm1,
    "Floor": np.floor,
    "Gelu": lambda x: x * in_double(math.erfc)(-x / np.sqrt(x.dtype.type(2))) / 2,
    'Gelu<approximate = "tanh">': tanh_gelu,
    "HardSigmoid<alpha = 0.25>": lambda x: np.clip(x / 4 + 0.5, 0, 1),
    "HardSwish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    "LeakyRelu<alpha = 0.25>": lambda x: np.where(x < 0, x / 4, x),
    "Log": np.log,
    "Log1p": np.log1p,
    "Mish": lambda x: x * np.tanh(softplus(x)),
    "Neg": np.negative,
    "Reciprocal": np.reciprocal,
    "Relu": lambda x: np.maximum(x, 0),
    "Round": np.rint,
    "Selu": lambda x: SELU[0] * elu(x, SELU[1]),
    "Shrink<bias = 0.25>": lambda x: np.where(abs(x) > 0.5, x - np.sign(x) / 4, 0),
    "Sigmoid": sigmoid,
    "Sign": np.sign,
    "Sin": np.sin,
    "Sinh": np.sinh,
    "Softplus": softplus,
    "Softsign": lambda x: x / (1 + abs(x)),
    "Sqrt": np.sqrt,
    "Swish": lambda x: x * sigmoid(x),
    "Tan": np.tan,
    "Tanh": np.tanh,
    "ThresholdedRelu": lambda x: np.where(x > 1, x, 0),
}
# These are a maximum with 0, or a choice of it, so their zeros may have either sign.
ANY_ZERO = ("Celu", "Relu", "Sign")


def samples(dtype):
    limits = np.finfo(dtype)
    random = np.random.default_rng(0)
    exponents = random.uniform(limits.minexp - limits.nmant, limits.maxexp, 4000)
    steps = 2.0 ** -np.arange(limits.nmant + 1)
    sizes = [
        2.0**exponents,
        *(random.uniform(0, end, 2000) for end in (1, 15, 110, 760)),
        *(1 + steps, 1 - steps, np.arange(100) * math.pi / 2, np.arange(20) / 2),
        [limits.smallest_subnormal, limits.tiny, limits.max, np.inf, np.nan],
    ]
    x = np.concatenate(sizes).astype(dtype)
    return np.concatenate([x, -x])


@functools.cache
def results(name):
    outputs = ", ".join(f"{name}[n] y{i}" for i in range(len(FUNCTIONS)))
    nodes = "\n".join(f"y{i} = {node}(x)" for i, node in enumerate(FUNCTIONS))
    vm = supple.VM(supple.compile(parse(f"g ({name}[n] x) => ({outputs}) {{ {nodes} }}", {"": 29})))
    return dict(zip(FUNCTIONS, vm.run({"x": samples(TYPES[name])}).values(), strict=True))


def assert_near(got, exact, allowed, arguments):
    same = (got == exact.astype(got.dtype)) | (np.isnan(got) & np.isnan(exact))
    wrong = np.flatnonzero(~(same | (abs(got - exact) <= allowed)))[:5]
    assert not wrong.size, f"at {arguments[wrong]}: {got[wrong]} for {exact[wrong]}"


def assert_same_zeros(got, exact):
    np.testing.assert_array_equal(np.signbit(got[exact == 0]), np.signbit(exact[exact == 0]))


def allowed_error(node, x, exact, limits):
    size = abs(np.nan_to_num(exact, posinf=0, neginf=0))
    allowed = 8 * limits.eps * size + 2 * np.longdouble(limits.smallest_subnormal)
    near = np.minimum(abs(x), 800)
    is_single = limits.bits == 32
    if node.startswith(("Gelu", "Mish", "Swish", "Sigmoid")):
        # A factor that is subnormal has few digits, and in float32 it may be 0.
        allowed += np.maximum(near, 1) * (2e-38 if is_single else limits.smallest_subnormal)
    if node == "Gelu" and is_single:
        allowed += near * np.minimum(3e-7, 3e-3 * size / near)
    elif node == "Gelu":
        allowed += 1e-11 * size
    elif node.startswith("Gelu"):
        # The rounding of an exponent moves the power by that much of itself.
        allowed += limits.eps * size * np.where(x < 0, near**3 / 4, 0)
    elif node == "HardSwish":
        allowed += limits.eps * (abs(x + 3) < 2)  # Its sum cancels at -3.
    return allowed


@pytest.mark.parametrize("name", TYPES)
@pytest.mark.parametrize("node", FUNCTIONS)
def test_functions(node, name):
    x = samples(TYPES[name]).astype(np.longdouble)
    got, exact = results(name)[node], FUNCTIONS[node](x).astype(np.longdouble)
    assert_near(got, exact, allowed_error(node, x, exact, np.finfo(got.dtype)), x)
    if not node.startswith(ANY_ZERO):
        assert_same_zeros(got[x == 0], exact[x == 0])


def run(graph, **inputs):
    return list(supple.VM(supple.compile(parse(graph, {"": 29}))).run(inputs).values())


@pytest.mark.parametrize("name", TYPES)
def test_powers_and_remainders(name):
    limits = np.finfo(TYPES[name])
    edges = [0, limits.smallest_subnormal, 1e-30, 0.5, 1, 2, 3, 7.5, 1e30, limits.max, np.inf]
    edges = np.array([*edges, *np.negative(edges), np.nan], TYPES[name])
    edges[len(edges) // 2] = -0.0
    x, random = samples(TYPES[name]), np.random.default_rng(0)
    a = np.concatenate([np.repeat(edges, len(edges)), x])
    b = np.concatenate([np.tile(edges, len(edges)), random.permutation(x)])
    powers, truncated, floored = run(
        f"""g ({name}[n] a, {name}[n] b) => ({name}[n] p, {name}[n] t, {name}[n] f) {{
          p = Pow(a, b)  t = Mod<fmod = 1>(a, b)  f = Mod(a, b) }}""",
        a=a,
        b=b,
    )
    pairs = np.stack([a, b], 1)
    exact = np.power(a.astype(np.longdouble), b)
    assert_near(powers, exact, allowed_error("Pow", a, exact, limits), pairs)
    for got, want in [(powers, exact), (truncated, np.fmod(a, b)), (floored, np.mod(a, b))]:
        assert_same_zeros(got, want)
    np.testing.assert_array_equal(truncated, np.fmod(a, b))
    np.testing.assert_array_equal(floored, np.mod(a, b))


def test_constant_exponents():
    exponents = [0, 1, 2, 3, -1, -2, 0.5, -0.5, 1.5]
    outputs = ", ".join(f"float[n] y{i}" for i in range(len(exponents)))
    nodes = "\n".join(
        f"e{i} = Constant<value = float {{{e}}}>()  y{i} = Pow(x, e{i})"
        for i, e in enumerate(exponents)
    )
    x = samples(np.float32)
    powers = run(f"g (float[n] x) => ({outputs}) {{ {nodes} }}", x=x)
    for got, exponent in zip(powers, exponents, strict=True):
        exact = np.power(x.astype(np.longdouble), np.full(x.shape, exponent))
        assert_near(got, exact, allowed_error("Pow", x, exact, np.finfo(np.float32)), x)
        assert_same_zeros(got, exact)


def test_a_long_odd_exponent_keeps_the_sign():
    (y,) = run(
        "g (float[n] x, int64[n] e) => (float[n] y) { y = Pow(x, e) }",
        x=np.float32([-1, -1, -2, 1]),
        e=np.array([2**24 + 1, 2**24 + 2, 3, 2**24 + 1]),
    )
    np.testing.assert_array_equal(y, [-1, 1, -8, 1])


@pytest.mark.parametrize("name", TYPES)
def test_softmax_and_its_logarithms(name):
    rows = [[0, -30, -80], [1e4, 1e4 - 1, -1e4], [-1e30, -1e30, -np.inf], [-200, -201, -900]]
    x = np.array(rows, TYPES[name])
    shares, logarithms, totals = run(
        f"""g ({name}[m, n] x) => ({name}[m, n] s, {name}[m, n] l, {name}[m, 1] t)
          <int64[1] last = {{1}}> {{
          s = Softmax(x)  l = LogSoftmax(x)  t = ReduceLogSumExp(x, last) }}""",
        x=x,
    )
    peak = x.max(1, keepdims=True).astype(np.longdouble)
    rest = np.log(np.exp(x - peak).sum(1, keepdims=True))
    limits = np.finfo(x.dtype)
    np.testing.assert_allclose(shares, np.exp(x - peak - rest), 8 * limits.eps, limits.tiny)
    np.testing.assert_allclose(logarithms, x - peak - rest, 8 * limits.eps, limits.eps)
    np.testing.assert_allclose(totals, peak + rest, 8 * limits.eps, limits.eps)
