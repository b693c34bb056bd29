"""Ball arithmetic on tensors, with the rounding errors of the type that an engine computes in.

A radius of 0 demands that very value, be it a number, an infinity or NaN. An infinite radius leaves
the element open: the specification does not define it, or an intermediate result may overflow.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

_FUNCTION_ROUNDINGS = 32
"""The error of a transcendental function, which is 16 to 32 units in the last place."""
_SINGLE_RANGE, _DOUBLE_RANGE = (1e-37, 3e35), (2e-307, 1e305)
"""Nearer to the ends of a type, another order of the same operations may underflow or overflow."""
_HALF = np.finfo(np.float16)


class Undecided(Exception):
    """There is no bound for this operator on these operands."""


@dataclass(frozen=True, eq=False)
class Ball:
    mid: np.ndarray
    radius: np.ndarray
    dtype: np.dtype

    @staticmethod
    def of(array: np.ndarray, radius: float = 0) -> Ball:
        return Ball(array.astype(np.float64), np.full(array.shape, radius, np.float64), array.dtype)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.mid.shape

    @property
    def unit(self) -> float:
        """The relative error of one rounding. For float64 it covers that of the midpoint too."""
        return 2.0**-50 if self.dtype == np.float64 else 2.0**-24

    @functools.cached_property
    def size(self) -> np.ndarray:
        """The magnitude of each finite element, and 0 for the others."""
        return _size(self.mid)

    @functools.cached_property
    def is_exact(self) -> bool:
        return not self.radius.any()

    @functools.cached_property
    def grain(self) -> float:
        """The largest power of two that divides every element, or 0 if there is none to rely on."""
        if not self.is_exact:
            return 0
        scaled = self.size * 2.0**16
        if (np.rint(scaled) != scaled).any():
            return 0
        bits = int(np.bitwise_or.reduce(np.minimum(scaled, 2.0**52).astype(np.int64), axis=None))
        return (bits & -bits or 2**52) / 2.0**16

    def moved(self, move: Callable[[np.ndarray], np.ndarray]) -> Ball:
        return Ball(move(self.mid), move(self.radius), self.dtype)

    def reshape(self, *shape: int) -> Ball:
        return self.moved(lambda array: array.reshape(shape))

    def opened(self, where: np.ndarray) -> Ball:
        if not where.any():
            return self
        return Ball(np.where(where, 0, self.mid), np.where(where, np.inf, self.radius), self.dtype)

    def finite(self) -> Ball:
        """For a formula that has several spellings, which differ on NaN and infinities."""
        return self.opened(~np.isfinite(self.mid))

    def result(self, mid: np.ndarray, radius: np.ndarray, terms: np.ndarray | None = None) -> Ball:
        """A computed value of this type, whose intermediate results reach `terms` in size."""
        tiny, huge = _DOUBLE_RANGE if self.dtype == np.float64 else _SINGLE_RANGE
        size = np.abs(mid)
        # Functions give zero in place of a subnormal number.
        radius = radius + tiny * ((radius > 0) | ((size > 0) & (size < tiny)))
        ball = Ball(np.asarray(mid), np.asarray(radius), self.dtype)
        if ((size if terms is None else size + terms) + radius < huge).all():
            return ball
        is_open = ~((ball.size if terms is None else terms) + radius < huge)
        return Ball(ball.mid, np.where(np.isfinite(mid), radius, 0), self.dtype).opened(is_open)

    def like(self, number: Ball | float) -> Ball:
        if isinstance(number, Ball):
            return number
        error = 0 if float(np.float32(number)) == number else self.unit * abs(number)
        return Ball(np.array(number, np.float64), np.array(error, np.float64), self.dtype)

    def _rounded(self, mid: np.ndarray, inherited: np.ndarray, terms: np.ndarray) -> Ball:
        """IEEE 754 does not round a result that the type can hold."""
        is_exact = (inherited == 0) & (mid.astype(np.float32) == mid)
        return self.result(mid, inherited + np.where(is_exact, 0, 2 * self.unit * terms))

    def __neg__(self) -> Ball:
        return Ball(-self.mid, self.radius, self.dtype)

    def __abs__(self) -> Ball:
        return Ball(np.abs(self.mid), self.radius, self.dtype)

    def __add__(self, other: Ball | float) -> Ball:
        other = self.like(other)
        inherited = self.radius + other.radius
        return self._rounded(self.mid + other.mid, inherited, self.size + other.size + inherited)

    def __sub__(self, other: Ball | float) -> Ball:
        return self + -other

    def __mul__(self, other: Ball | float) -> Ball:
        other = self.like(other)
        inherited = self.radius * (other.size + other.radius) + self.size * other.radius
        product = self._rounded(self.mid * other.mid, inherited, self.size * other.size + inherited)
        for a, b in (self, other), (other, self):
            if (is_infinite := np.isinf(a.mid)).any():
                product = product.opened(is_infinite & b.may_be_zero())
        return product

    def __truediv__(self, other: Ball | float) -> Ball:
        other = self.like(other)
        mid = self.mid / other.mid
        size = _size(mid)
        least = np.where(np.isfinite(other.mid), other.size - other.radius, np.inf)
        inherited = (self.radius + size * other.radius) / least
        # The sign of a zero is not followed, so that of the infinity which it gives is open.
        return self._rounded(mid, inherited, size + inherited).opened(
            np.broadcast_to(least <= 0, mid.shape)
        )

    def may_be_zero(self) -> np.ndarray:
        """Where an engine may have zero or the other sign, though the midpoint may not."""
        return (self.radius > 0) & (self.radius >= self.size)

    def through(self, function: Callable, roundings: float = _FUNCTION_ROUNDINGS) -> Ball:
        """`function` must stray furthest at the ends of each ball, as a monotonic one does."""
        mid, spread = function(self.mid), np.zeros(self.shape)
        if not self.is_exact:
            for end in function(self.mid - self.radius), function(self.mid + self.radius):
                spread = np.maximum(spread, _distance(end, mid))
            spread = np.where(np.isinf(self.radius), np.inf, spread)
        return self.mapped(mid, spread, roundings)

    def mapped(self, mid, spread, roundings: float = _FUNCTION_ROUNDINGS) -> Ball:
        """The values of a function, which the radius of its argument moves by `spread` at most."""
        size = _size(mid)
        return self.result(mid, spread + roundings * self.unit * (size + spread))

    def widened(self, radius: np.ndarray) -> Ball:
        return self.result(self.mid, self.radius + radius)

    def largest(self, pick: Callable[[np.ndarray], np.ndarray]) -> Ball:
        """`pick` takes maxima. ONNX does not say what they make of NaN."""
        x = self.opened(np.isnan(self.mid))
        mid = pick(x.mid)
        if x.is_exact:
            return Ball.of(np.asarray(mid)).typed(self.dtype)
        high, low = pick(x.mid + x.radius), pick(x.mid - x.radius)
        radius = np.maximum(_distance(high, mid), _distance(low, mid))
        is_open = pick(np.where(np.isinf(x.radius), 1.0, 0)) > 0
        return Ball(np.asarray(mid), radius, self.dtype).opened(is_open)

    def summed(self, add: Callable[[np.ndarray], np.ndarray], count: int) -> Ball:
        """`add` takes sums of up to `count` elements."""
        inherited, terms = add(self.radius), add(self.size)
        rounding = error_of_sum(terms + inherited, count, self.grain, self.unit)
        return self.result(add(self.mid), inherited + rounding, terms)

    def sum(self, axes: tuple[int, ...]) -> Ball:
        count = math.prod(self.shape[axis] for axis in axes)
        return self.summed(lambda array: np.sum(array, axes, keepdims=True), count)

    def mean(self, axes: tuple[int, ...]) -> Ball:
        return self.sum(axes).share(math.prod(self.shape[axis] for axis in axes))

    def share(self, count: np.ndarray | int) -> Ball:
        """Divides by `count`, or multiplies by its reciprocal."""
        return self.mapped(self.mid / count, self.radius / count, 3)

    def typed(self, dtype: np.dtype) -> Ball:
        return Ball(self.mid, self.radius, np.dtype(dtype))

    def cast(self, dtype: np.dtype) -> Ball:
        """Rounds to `dtype`. That is monotonic, so the ends of a ball go to the ends."""
        if dtype == np.float64:
            return self.typed(dtype)

        def rounded(array):
            return array.astype(dtype).astype(np.float64)

        ends = rounded(self.mid - self.radius), rounded(self.mid + self.radius)
        mid = rounded(self.mid)
        return Ball(mid, np.maximum(*(_distance(end, mid) for end in ends)), np.dtype(dtype))

    def perhaps_half(self) -> Ball:
        """A result of type float16 may be rounded to that or kept wide, but must not overflow."""
        is_exact = (self.radius == 0) & (self.mid.astype(np.float16) == self.mid)
        rounding = 2.0**-11 * (self.size + self.radius) + float(_HALF.smallest_subnormal)
        return self.widened(np.where(is_exact, 0, rounding))

    def stored(self) -> Ball:
        """Where a chain of float16 operators ends, a value beyond that type may overflow."""
        if self.dtype != np.float16:
            return self
        return self.opened(self.size + self.radius > float(_HALF.max))


def _size(array: np.ndarray) -> np.ndarray:
    is_finite = np.isfinite(array)
    return np.abs(array) if is_finite.all() else np.where(is_finite, np.abs(array), 0)


def _distance(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """0 between equal infinities and between NaNs, and infinite from one of them to all else."""
    gap = np.abs(a - b)
    if np.isfinite(gap).all():
        return gap
    is_same = (a == b) | (np.isnan(a) & np.isnan(b))
    return np.where(is_same, 0, np.where(np.isnan(gap), np.inf, gap))


def error_of_sum(terms: np.ndarray, count: int, grain: float, unit: float) -> np.ndarray:
    """For any order of addition. Multiples of `grain` add exactly while float32 holds them."""
    return np.where(terms <= grain * 2**24, 0, (count + 2) * unit * terms)


def select(condition: np.ndarray, a: Ball, b: Ball) -> Ball:
    return Ball(np.where(condition, a.mid, b.mid), np.where(condition, a.radius, b.radius), a.dtype)


def stack(parts, axis: int):
    if not isinstance(parts[0], Ball):
        return np.stack(parts, axis)
    mid, radius = np.stack([x.mid for x in parts], axis), np.stack([x.radius for x in parts], axis)
    return Ball(mid, radius, parts[0].dtype)


def maximum(*operands: Ball) -> Ball:
    parts = [[x.mid for x in operands], [x.radius for x in operands]]
    mid, radius = (np.stack(np.broadcast_arrays(*arrays)) for arrays in parts)
    return Ball(mid, radius, operands[0].dtype).largest(lambda array: array.max(0))


def minimum(*operands: Ball) -> Ball:
    return -maximum(*(-x for x in operands))


def contraction(product: Callable, a: Ball, b: Ball, depth: int, bias: Ball | None = None) -> Ball:
    """`product` gives sums of up to `depth` products of an element of `a` and one of `b`."""
    mid, terms, inherited = product(a.mid, b.mid), product(a.size, b.size), 0
    if not a.is_exact:
        inherited = product(a.radius, b.size + b.radius)
    if not b.is_exact:
        inherited = inherited + product(a.size, b.radius)
    grain = a.grain and a.grain * b.grain
    if bias is not None:
        mid, terms, inherited = mid + bias.mid, terms + bias.size, inherited + bias.radius
        grain = grain and min(grain, bias.grain)
    rounding = error_of_sum(terms + inherited, depth + 2, grain, a.unit)
    result = a.result(mid, inherited + rounding, terms)
    if np.isinf(a.mid).any():
        result = result.opened(product(np.isinf(a.mid) * 1.0, b.may_be_zero() * 1.0) > 0)
    if np.isinf(b.mid).any():
        result = result.opened(product(a.may_be_zero() * 1.0, np.isinf(b.mid) * 1.0) > 0)
    return result


def violation(got, want) -> str:
    """Says how a tensor or a list of them lies outside of `want`, or returns "" if it does not."""
    if isinstance(want, list):
        if not isinstance(got, list) or len(got) != len(want):
            return f"length: expected a list of {len(want)}"
        return next(filter(None, map(violation, got, want)), "")
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return f"type: {got.dtype}{list(got.shape)}, expected {want.dtype}{list(want.shape)}"
    if isinstance(want, Ball):
        with np.errstate(all="ignore"):
            if want.dtype == np.float16:
                want = want.cast(want.dtype)
            wrong = _distance(got.astype(np.float64), want.mid) > want.radius
    else:
        wrong = got != want
    if not wrong.any():
        return ""
    at = tuple(np.argwhere(wrong)[0].tolist())
    expected = f"{want.mid[at]:.9g} ± {want.radius[at]:.2g}" if isinstance(want, Ball) else want[at]
    return (
        f"values: {wrong.sum()} of {list(want.shape)} differ, "
        f"first at {list(at)}: {got[at]!s}, expected {expected}"
    )
