"""What patterns build graphs with."""

import contextlib
import functools
import itertools
import math
import random
from collections.abc import Callable, Sequence

import numpy as np

from . import opsets
from .evaluate import MOST_ELEMENTS, Rejected, evaluate, require
from .graph import RUNS, TOLERANCE, Dim, Node, Scope, Value, fixed, is_static

FLOAT, INT, BOOL = np.dtype(np.float32), np.dtype(np.int64), np.dtype(np.bool_)

# Either side of the tiles of 6 and 12 rows, vectors of 4, 8 and 16 lanes, and panels of 16 and 32.
SIZES = (1, 2, 3, 4, 5, 6, 7, 8, 9, 11, 12, 13, 15, 16, 17, 23, 24, 25, 31, 32, 33, 37, 64, 65, 97)
_OTHER_TYPES = (BOOL, INT, np.float16, np.float64, np.int8, np.int16, np.int32, np.uint8)
_LARGEST_OPERAND = 100


class Builder(random.Random):
    """A graph under construction, and the source of its random choices.

    `g.Add(x, 1)` adds a node. A number becomes a constant with the type of the first operand, a
    list one of int64, and an array one of its own type. Any step may raise `Rejected`.
    """

    def __init__(self, seed: str):
        super().__init__(seed)
        self.numbers = np.random.default_rng(self.getrandbits(64))
        self.opset = min(self.choice(opsets.CHOICES), opsets.newest())
        self.values: list[Value] = []
        self.pool: list[Value] = []
        """The results of patterns, and the inputs, that are in scope."""
        self.scope: Scope = ()
        self._runs: Sequence[int] = range(RUNS)
        self._ids = itertools.count()
        self._dims: list[Dim] = []
        self._zero_chance = self.choice([0, 0.3, 0.6])

    def __getattr__(self, op: str):
        if not op[0].isupper():
            raise AttributeError(op)
        return functools.partial(self.op, op)

    def op(self, op: str, *operands, outputs: int = 1, **attributes):
        """Attributes that are None are left out."""
        dtype = next((x.dtype for x in operands if isinstance(x, Value)), INT)
        inputs = [self._operand(x, dtype) for x in operands]
        while inputs and inputs[-1] is None:
            inputs.pop()
        attributes = {name: value for name, value in attributes.items() if value is not None}
        names = [self._name("v") for _ in range(outputs)]
        node = Node(op, inputs, attributes, self.scope, names, self.opset)
        opsets.respell(node)
        results = evaluate(node, self._runs, self.numbers)
        self.values += results
        return results[0] if outputs == 1 else results

    def _operand(self, x, dtype) -> Value | None:
        if x is None or isinstance(x, Value):
            return x
        if isinstance(x, np.ndarray | np.generic):
            return self.constant(x, x.dtype)
        return self.constant(x, INT if isinstance(x, list) else dtype)

    def _name(self, prefix: str) -> str:
        return f"{prefix}{next(self._ids)}"

    # Choices.

    def chance(self, probability: float) -> bool:
        return self.random() < probability

    def size(self, most: int = 33) -> int:
        return self.choice([size for size in SIZES if size <= most])

    def symbol(self, most: int = 33, least: int = 0) -> Dim:
        """A dynamic dim. The second run favours 1, and only the last has empty tensors."""
        known = [dim for dim in self._dims if least <= min(dim) and max(dim) <= most]
        if known and self.chance(0.5):
            return self.choice(known)
        sizes = [self.size(most) for _ in range(RUNS)]
        if self.chance(0.6):
            sizes[1] = 1
        if self.chance(self._zero_chance):
            sizes[-1] = 0
        self._dims.append(tuple(max(size, least) for size in sizes))
        return self._dims[-1]

    def dim(self, most: int = 33, least: int = 0) -> Dim:
        return self.symbol(most, least) if self.chance(0.65) else fixed(max(self.size(most), least))

    def axis(self, x: Value, least: int = 0) -> int:
        """An axis that is at least so long in every run, counted from either end."""
        axes = [axis for axis, dim in enumerate(x.shape) if min(dim) >= least]
        require(axes)
        return self.choice(axes) - self.choice([0, x.rank])

    # Constants and inputs.

    def constant(self, data, dtype=FLOAT) -> Value:
        array = np.asarray(data, dtype)
        return self._add(Value(self._name("c"), array.dtype, [array] * RUNS, is_constant=True))

    def weights(self, *shape: int, fan_in: int = 1) -> Value:
        return self.constant(self.numbers.standard_normal(shape) / math.sqrt(max(fan_in, 1)))

    def filters(self, *shape: int, fan_in: int = 1) -> Value:
        """Weights that look learned, or some that a person would write down."""
        if self.chance(0.65):
            return self.weights(*shape, fan_in=fan_in)
        whole = self.numbers.integers(-2, 3, shape)
        stencil = whole - np.flip(whole, tuple(range(2, len(shape))) or 0)
        box, binary = np.ones(shape), whole > 0
        return self.constant(
            self.choice(
                [whole, stencil / 8, binary, (2 * binary - 1) / 8, box, box / max(fan_in, 1)]
            )
        )

    def given(self, samples: Sequence, dtype=INT) -> Value:
        """An input that holds these samples, or mostly a constant if they are all the same."""
        arrays = [np.asarray(sample, dtype) for sample in samples]
        if all(np.array_equal(array, arrays[0]) for array in arrays) and self.chance(0.8):
            return self.constant(arrays[0], dtype)
        return self._add(Value(self._name("x"), np.dtype(dtype), arrays))

    def drawn(self, draw: Callable[[int], object], dtype=INT) -> Value:
        """An input that holds `draw(run)`."""
        return self.given([draw(run) for run in range(RUNS)], dtype)

    def input(self, shape: Sequence[Dim], dtype=FLOAT) -> Value:
        """Half of the floats are multiples of 1/4, which gives ties, zeros and exact sums."""
        dtype, is_coarse = np.dtype(dtype), self.chance(0.5)

        def draw(run):
            sizes = [dim[run] for dim in shape]
            require(math.prod(sizes) <= MOST_ELEMENTS, "too large")
            if dtype.kind == "f" and not is_coarse:
                return self.numbers.standard_normal(sizes)
            low, high = {"b": (0, 2), "u": (0, 12)}.get(dtype.kind, (-8, 9))
            return self.numbers.integers(low, high, sizes) / (4 if dtype.kind == "f" else 1)

        samples = [np.asarray(draw(run)).astype(dtype) for run in range(RUNS)]
        value = self._add(Value(self._name("x"), dtype, samples, is_free=dtype.kind == "f"))
        self.pool.insert(0, value)
        return value

    def parameter(self, samples: Sequence, like: Value) -> Value:
        """An input of a subgraph, which is as exact as `like`."""
        samples = [s if isinstance(s, list) else np.asarray(s, like.dtype) for s in samples]
        shaken = None if like.is_exact else samples
        return self._add(Value(self._name("p"), like.dtype, samples, shaken))

    def _add(self, value: Value) -> Value:
        self.values.append(value)
        return value

    # Operands from the pool.

    def find(self, suits: Callable[[Value], bool]) -> Value | None:
        """Favours the latest values, so that chains grow long."""
        found = [value for value in self.pool if _is_operand(value) and suits(value)]
        if not found:
            return None
        return found[-1] if self.chance(0.7) else self.choice(found)

    def pick(self, least_rank: int = 0, most_rank: int = 5, dtype=FLOAT, exact=False) -> Value:
        """A value from the pool, or a new input. With `dtype` None, it may have any type."""
        found = self.find(
            lambda x: (
                least_rank <= x.rank <= most_rank
                and (dtype is None or x.dtype == dtype)
                and (x.is_exact or not exact)
            )
        )
        if found:
            return found
        rank = min(max(self.choice([1, 2, 2, 3, 3, 4]), least_rank), most_rank)
        limits = [[], [97], [37, 65], [5, 25, 33], [3, 9, 13, 17], [2, 3, 5, 7, 9]][rank]
        if self.chance(0.3):
            self.shuffle(limits)
        if dtype is None:
            dtype = self.choice(_OTHER_TYPES) if self.chance(0.4) else FLOAT
        return self.input([self.dim(most) for most in limits], dtype)

    def shaped(self, shape: Sequence[Dim], dtype=FLOAT, exact=False) -> Value:
        """A value of this shape: from the pool, a constant, or a new input."""
        shape = list(shape)
        found = self.find(
            lambda x: x.shape == shape and x.dtype == dtype and (x.is_exact or not exact)
        )
        if found and self.chance(0.6):
            return self.choice([found, found, self.input(shape, dtype)])
        value = self.input(shape, dtype)
        if all(map(is_static, shape)) and self.chance(0.6):
            self.pool.remove(value)
            return self.constant(value.samples[0], dtype)
        return value

    def partner(self, x: Value, dtype=None, exact=False) -> Value:
        """A value that broadcasts with `x`. Some of its dims are 1 only in some runs."""

        def vary(dim):
            if dim == fixed(1):
                return self.dim(5) if self.chance(0.3) else dim
            sometimes = tuple(self.choice([size, 1]) for size in dim)
            widened = tuple(self.size(5) if size == 1 else size for size in dim)
            return self.choices([dim, fixed(1), sometimes, widened], [10, 4, 2, 1])[0]

        shape = x.shape
        if self.chance(0.6):
            shape = [vary(dim) for dim in shape[self.choice([0, self.randint(0, x.rank)]) :]]
        return self.shaped(shape, x.dtype if dtype is None else dtype, exact)

    def length(self, x: Value, axis: int) -> Value:
        """The size of an axis as int64[1], in one of the ways that exporters spell it."""
        axis %= x.rank
        spellings = [
            lambda: self.Shape(x, start=axis, end=axis + 1),
            lambda: self.Unsqueeze(self.Gather(self.Shape(x), np.int64(axis)), [0]),
            lambda: self.Slice(self.Shape(x), [axis], [axis + 1]),
        ]
        return self.choice(spellings[self.opset < 15 :])()

    # Structure.

    @contextlib.contextmanager
    def subgraph(self, runs: Sequence[int] | None = None):
        """Opens a scope. If only some `runs` reach it, its values have no shape to ask for."""
        outer = self.scope, self.pool, self._runs
        self.scope, self.pool = (*self.scope, next(self._ids)), list(self.pool)
        if runs is not None:
            self._runs = runs
        try:
            yield self.scope
        finally:
            self.scope, self.pool, self._runs = outer

    def attempt(self, pattern: Callable) -> list[Value]:
        """Adds the results of a pattern to the pool. A rejected pattern leaves nothing behind."""
        count, pool = len(self.values), list(self.pool)
        try:
            results = pattern(self)
        except Rejected:
            self.values, self.pool = self.values[:count], pool
            return []
        results = [results] if isinstance(results, Value) else list(results)
        self.pool += results
        return results


@functools.cache
def _is_operand(value: Value) -> bool:
    """Large, infinite and coarsely rounded values end their chain, as outputs."""
    if not value.has_shape or value.tolerance > TOLERANCE:
        return False
    return all(
        sample.ndim <= 5 and (np.abs(sample * 1.0) <= _LARGEST_OPERAND).all()
        for sample in value.samples
    )
