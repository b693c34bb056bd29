"""Values: what one says about itself, and Python's operators on it."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import DTypeLike

from supple import _arguments
from supple._core import Error, IrDim, IrValue
from supple._ir import building, dims, indexing, operands
from supple._ir.dims import Dim, Size
from supple._ir.types import Type

Operand: TypeAlias = "Value | Dim | np.ndarray[Any, Any] | np.generic | float"
Axes: TypeAlias = int | Sequence[int] | None


def _binary(name: str, *, swaps: bool = False) -> Callable[["Value", Operand], "Value"]:
    def method(self: "Value", other: Operand) -> "Value":
        if name == "div" and not operands.is_float(self.dtype):
            raise Error(f"`/` takes floats, not {self.type}: cast it, or truncate with `op.div`")
        return apply(name, other, self) if swaps else apply(name, self, other)

    return method


class Value(operands.Held):
    """A parameter, a constant, or the result of an operation on other values. It is immutable.

    Within an `ir.function` or an `ir.rewrite`, Python's operators and indexing make new values, as
    NumPy's make arrays. So `==` compares elements, and `is` tells whether two values are the same.
    """

    __array_ufunc__ = None

    def __init__(self) -> None:
        raise Error("a value comes from a module, from `ir.constant`, or from other values")

    @property
    def type(self) -> Type:
        return Type(self._core.type())

    @property
    def dtype(self) -> np.dtype[Any]:
        if (dtype := self.type.dtype) is None:
            raise Error(f"expected a tensor, but got {self.type}")
        return dtype

    @property
    def shape(self) -> tuple[Any, ...]:
        """Each size is an `int` or an `ir.Dim`. One that the type leaves open gets a symbol where
        the value is being built, and is None elsewhere."""
        work = building.current()
        if work and work.author.is_in_scope(self._core):
            return operands.shape_of(self._core)
        if (shape := self.type.shape) is None:
            raise Error(f"expected a tensor of one rank, but got {self.type}")
        return shape

    @property
    def op(self) -> str:
        """Its operator, such as "matmul", or another form: "constant", "call", "if" and so on."""
        return self._core.describe()[0]

    @property
    def operands(self) -> tuple["Value", ...]:
        return tuple(map(wrap, self._core.describe()[1]))

    @property
    def attributes(self) -> dict[str, Any]:
        """Each is a size, a tuple of sizes or a word."""
        return {name: _attribute(held) for name, held in self._core.describe()[2].items()}

    @property
    def blocks(self) -> tuple["Block", ...]:
        """The arms of an "if" or a "match"."""
        return tuple(block_of(*each) for each in self._core.describe()[3])

    @property
    def origins(self) -> tuple[str, ...]:
        """The ONNX nodes or the lines that it came from, as errors name them."""
        return tuple(self._core.origins())

    def numpy(self) -> np.ndarray[Any, Any]:
        """A copy of a constant's elements."""
        return self._core.elements().copy()

    def astype(self, dtype: DTypeLike) -> "Value":
        return apply("cast", self, dtype=dtype)

    def reshape(self, *shape: Size | Sequence[Size]) -> "Value":
        """One size may be -1, for what is left."""
        sizes = [dims.from_core(dims.to_core("shape", size)) for size in _spread(shape)]
        open_axes = [i for i, size in enumerate(sizes) if isinstance(size, int) and size == -1]
        if len(open_axes) == 1:
            others = -math.prod(sizes)
            sizes[open_axes[0]] = dims.combine("/", math.prod(self.shape), others)
        return apply("reshape", self, shape=sizes)

    def transpose(self, *axes: int | Sequence[int]) -> "Value":
        """Without axes, it reverses them all."""
        rank = len(self.shape)
        order = [_axis(axis, rank) for axis in _spread(axes)] if axes else range(rank)[::-1]
        return apply("transpose", self, permutation=list(order))

    @property
    def T(self) -> "Value":
        return self.transpose()

    def sum(self, axis: Axes = None, *, keepdims: bool = False) -> "Value":
        """As in NumPy, bools and narrow integers are counted in 64 bits."""
        kind = self.dtype.kind
        wide = self.astype("uint64" if kind == "u" else "int64") if kind in "biu" else self
        return wide._reduce("add", axis, keepdims)

    def min(self, axis: Axes = None, *, keepdims: bool = False) -> "Value":
        return self._reduce("min", axis, keepdims)

    def max(self, axis: Axes = None, *, keepdims: bool = False) -> "Value":
        return self._reduce("max", axis, keepdims)

    def mean(self, axis: Axes = None, *, keepdims: bool = False) -> "Value":
        if not operands.is_float(self.dtype):
            raise Error(f"`mean` takes floats, not {self.type}")
        wide = self.astype("float32") if self.dtype.itemsize < 4 else self
        count: Size = math.prod(self.shape[each] for each in self._axes(axis))
        return (wide.sum(axis, keepdims=keepdims) / count).astype(self.dtype)

    def _axes(self, axis: Axes) -> list[int]:
        rank = len(self.shape)
        return sorted(range(rank) if axis is None else (_axis(i, rank) for i in _spread([axis])))

    def _reduce(self, by: str, axis: Axes, keepdims: bool) -> "Value":
        axes = self._axes(axis)
        kept = apply("reduce", self, by=by, axes=axes)
        if _arguments.flag("keepdims", keepdims):
            return kept
        return kept.reshape([size for i, size in enumerate(kept.shape) if i not in axes])

    __add__, __radd__ = _binary("add"), _binary("add", swaps=True)
    __sub__, __rsub__ = _binary("sub"), _binary("sub", swaps=True)
    __mul__, __rmul__ = _binary("mul"), _binary("mul", swaps=True)
    __truediv__, __rtruediv__ = _binary("div"), _binary("div", swaps=True)
    __pow__, __rpow__ = _binary("pow"), _binary("pow", swaps=True)
    __matmul__, __rmatmul__ = _binary("matmul"), _binary("matmul", swaps=True)
    __and__, __rand__ = _binary("and"), _binary("and", swaps=True)
    __or__, __ror__ = _binary("or"), _binary("or", swaps=True)
    __xor__, __rxor__ = _binary("xor"), _binary("xor", swaps=True)
    __lt__, __gt__ = _binary("less"), _binary("less", swaps=True)
    __le__, __ge__ = _binary("less_equal"), _binary("less_equal", swaps=True)

    def __eq__(self, other: Operand) -> "Value":  # type: ignore[override]
        if building.current() is None:
            raise Error("`==` and `in` compare elements; use `is`, or a set, to find a value")
        return apply("equal", self, other)

    def __ne__(self, other: Operand) -> "Value":  # type: ignore[override]
        return ~(self == other)

    __hash__ = object.__hash__

    def __neg__(self) -> "Value":
        return apply("neg", self)

    def __abs__(self) -> "Value":
        return apply("abs", self)

    def __invert__(self) -> "Value":
        return apply("not", self)

    def __getitem__(self, key: Any) -> "Value":
        """A field of a tuple, or part of a tensor."""
        if (fields := self.type.fields) is None:
            return wrap(building.atomically(lambda: indexing.index(self._core, key)))
        position = _arguments.integer("a tuple's index", key, -len(fields), len(fields) - 1)
        return wrap(building.author().field(self._core, position % len(fields)))

    def __iter__(self) -> Iterator["Value"]:
        if (fields := self.type.fields) is None:
            raise Error(f"only a tuple can be unpacked, not {self.type}")
        return iter([self[i] for i in range(len(fields))])

    def __bool__(self) -> bool:
        raise Error(
            "only a run knows a value, so Python cannot branch on it: use `ir.if_else` or "
            "`op.where` in the model, or `is` to compare values themselves"
        )

    def __repr__(self) -> str:
        origin = f" from {self.origins[-1]}" if self.origins else ""
        return f"<{self.op}: {self.type}{origin}>"


@dataclass(frozen=True, eq=False)
class Block:
    """Values in the order in which they are computed, and a result. Constants are not listed."""

    values: tuple[Value, ...]
    result: Value

    def walk(self) -> Iterator[Value]:
        """Its values and those of the blocks in it, in program order."""
        for value in self.values:
            yield value
            for block in value.blocks:
                yield from block.walk()


_by_address: WeakValueDictionary[int, Value] = WeakValueDictionary()


def wrap(core: IrValue) -> Value:
    """There is one object for each value, so that `is` works."""
    made = object.__new__(Value)
    made._core = core
    return _by_address.setdefault(core.address(), made)


def block_of(values: list[IrValue], result: IrValue) -> Block:
    return Block(tuple(map(wrap, values)), wrap(result))


def apply(name: str, /, *given: object, **attributes: object) -> Value:
    return wrap(building.atomically(lambda: operands.apply(name, given, attributes)))


def constant(elements: Any, dtype: DTypeLike | None = None) -> Value:
    """A copy of an array as a value, or a number or a dim as a scalar.

    An operator takes those as they are, so this is needed only where no operand is a value yet.
    """
    if dtype is None:
        return wrap(operands.to_value(elements))
    wanted = operands.numpy_dtype(dtype)
    if isinstance(elements, list | np.ndarray):
        elements = operands.converted(elements, wanted)
    return wrap(operands.to_tensor(elements, wanted)).astype(wanted)


def _attribute(held: IrDim | list[IrDim] | str) -> object:
    if isinstance(held, list):
        return tuple(map(dims.from_core, held))
    return held if isinstance(held, str) else dims.from_core(held)


def _spread(arguments: Sequence[Any]) -> Sequence[Any]:
    """Takes `f(a, b)` and `f([a, b])` alike."""
    is_packed = len(arguments) == 1 and isinstance(arguments[0], list | tuple)
    return arguments[0] if is_packed else arguments


def _axis(axis: object, rank: int) -> int:
    return _arguments.integer("axis", axis, -rank, rank - 1) % rank
