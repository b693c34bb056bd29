"""The types of values."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from supple import _arguments, _types
from supple._core import Error, IrDim, IrType
from supple._ir import dims
from supple._ir.dims import Size


class Type:
    """The type of a value. `ir.tensor`, `ir.sequence` and `ir.DataType` make one, and a Python
    tuple of types stands for a tuple's. It prints as in the IR's text form."""

    def __init__(self, core: IrType, parts: Iterable["Type"] = ()) -> None:
        if not isinstance(core, IrType):
            raise Error("a type comes from `ir.tensor`, `ir.sequence` or `ir.DataType`")
        self._core = core
        self._parts = tuple(parts)

    @property
    def dtype(self) -> np.dtype[Any] | None:
        """None, unless it is a tensor's."""
        return self._core.dtype()

    @property
    def shape(self) -> tuple[Size | None, ...] | None:
        """None, unless it is a tensor's of one rank. A size that only the value knows is None."""
        shape = self._core.shape()
        if shape is None:
            return None
        return tuple(None if dim.is_same(IrDim.unknown()) else dims.from_core(dim) for dim in shape)

    @property
    def fields(self) -> tuple["Type", ...] | None:
        """None, unless it is a tuple's."""
        fields = self._core.fields()
        return None if fields is None else tuple(map(Type, fields))

    def _declared(self) -> IrType:
        """Adds the data types that it mentions to the module that is being built."""
        for part in self._parts:
            part._declared()
        return self._core

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Type) and self._core.is_same(other._core)

    def __hash__(self) -> int:
        return hash(repr(self))

    def __repr__(self) -> str:
        return self._core.text()


TypeLike: TypeAlias = Type | tuple["TypeLike", ...]


def tensor(dtype: DTypeLike, shape: Sequence[Size | None]) -> Type:
    """Such as `tensor("float32", [n, 4])`. None stands for a size that only the value knows."""
    return Type(IrType.tensor(dtype_name(dtype), dims.to_shape("shape", shape)))


def sequence(element: TypeLike) -> Type:
    """An immutable list of any length."""
    held = to_type("element", element)
    return Type(IrType.sequence(held._core), [held])


def to_type(name: str, given: object) -> Type:
    """`name` is that of the argument."""
    if isinstance(given, Type):
        return given
    if not isinstance(given, tuple):
        raise _arguments.refusal(name, "a type, such as ir.tensor('float32', [n, 4])", given)
    fields = [to_type(name, field) for field in given]
    return Type(IrType.tuple([field._core for field in fields]), fields)


def dtype_name(dtype: Any) -> str:
    """A name is left to the compiler, which knows NumPy's and the text form's."""
    if isinstance(dtype, str):
        return _arguments.text("dtype", dtype)
    try:
        if dtype is not None:
            return _types.name_of(np.dtype(dtype))
    except (TypeError, ValueError):
        pass
    raise _arguments.refusal("dtype", "an element type, such as 'float32'", dtype)
