"""Symbolic integers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from supple import _arguments
from supple._core import Error, IrDim
from supple._ir import building

LARGEST = 2**63 - 1
_CONDITIONS = {"==", "!=", "<", "<=", ">", ">=", "and", "or"}


def _binary(operation: str, *, swaps: bool = False) -> Callable[[Dim, Size], Any]:
    def method(self: Dim, other: Size) -> Any:
        if isinstance(other, float | np.floating | np.ndarray):
            raise Error(
                f"`{self}` is a dim, which goes with integers and dims; for floats or arrays, make "
                "it a value with `ir.constant`"
            )
        if not is_size(other):
            return NotImplemented
        return combine(operation, other, self) if swaps else combine(operation, self, other)

    return method


class Dim:
    """A size that only a run knows, or a formula or a condition made of such sizes.

    `Dim("n")` is a new symbol. Dims take `+`, `-`, `*`, `//`, `%`, comparisons, `&` and `|`. A
    result that is known comes out as an `int` or a `bool`.
    """

    __slots__ = ("_core",)
    __array_ufunc__ = None

    def __init__(self, name: str) -> None:
        if not _arguments.text("name", name):
            raise _arguments.refusal("name", "a name for the dim", name)
        self._core = IrDim.symbol(name)

    def evaluate(self, **sizes: int) -> int:
        """Its value when the symbols of these names have these sizes."""
        given = {name: _integer(name, size) for name, size in sizes.items()}
        value = self._core.with_sizes(given)
        if (number := value.constant()) is None:
            raise Error(f"the size of {value.symbols()[0].text()} is missing")
        return number

    __add__, __radd__ = _binary("+"), _binary("+", swaps=True)
    __sub__, __rsub__ = _binary("-"), _binary("-", swaps=True)
    __mul__, __rmul__ = _binary("*"), _binary("*", swaps=True)
    __floordiv__, __rfloordiv__ = _binary("//"), _binary("//", swaps=True)
    __mod__, __rmod__ = _binary("%"), _binary("%", swaps=True)
    __and__, __rand__ = _binary("and"), _binary("and", swaps=True)
    __or__, __ror__ = _binary("or"), _binary("or", swaps=True)
    __lt__, __le__, __gt__, __ge__ = _binary("<"), _binary("<="), _binary(">"), _binary(">=")
    __eq__, __ne__ = _binary("=="), _binary("!=")  # type: ignore[assignment]

    def __neg__(self) -> Size:
        return combine("-", 0, self)

    def __bool__(self) -> bool:
        if work := building.current():
            for answer in (True, False):
                if work.author.knows(self._core.combine("!=" if answer else "==", IrDim(0))):
                    return answer
        raise Error(
            f"only a run knows `{self}`, so Python cannot branch on it: use `ir.if_else` to branch "
            "in the model, or `ir.knows` to ask whether it is proved"
        )

    def __hash__(self) -> int:
        return self._core.hash()

    def __repr__(self) -> str:
        return self._core.text()


Size: TypeAlias = int | Dim


def is_size(value: object) -> bool:
    return isinstance(value, Dim | int | np.integer | np.bool_)


def to_core(name: str, size: object) -> IrDim:
    """`name` is that of the argument."""
    if isinstance(size, Dim):
        return size._core
    if not is_size(size):
        raise _arguments.refusal(name, "an integer or an ir.Dim", size)
    return IrDim(_integer(name, int(size)))  # type: ignore[call-overload]


def to_condition(name: str, condition: object) -> IrDim:
    dim = to_core(name, condition)
    return dim if _is_condition(dim) else dim.combine("!=", IrDim(0))


def _is_condition(dim: IrDim) -> bool:
    least, most = dim.range()
    return least >= 0 and most <= 1


def to_shape(name: str, shape: object) -> list[IrDim]:
    """None stands for a size that only the value knows."""
    if not isinstance(shape, list | tuple):
        raise _arguments.refusal(name, "a list of sizes", shape)
    return [IrDim.unknown() if size is None else to_core(name, size) for size in shape]


def from_core(core: IrDim) -> Size:
    if (number := core.constant()) is not None:
        return number
    dim = object.__new__(Dim)
    dim._core = core
    return dim


def combine(operation: str, a: Size, b: Size) -> Size:
    left, right = to_core("a dim", a), to_core("a dim", b)
    if operation in ("and", "or") and not (_is_condition(left) and _is_condition(right)):
        raise Error(
            f"`&` and `|` join conditions, not `{a}` and `{b}`; put each comparison in parentheses"
        )
    result = from_core(left.combine(operation, right))
    return bool(result) if operation in _CONDITIONS and isinstance(result, int) else result


def _integer(name: str, value: object) -> int:
    return _arguments.integer(name, value, -LARGEST - 1, LARGEST)
