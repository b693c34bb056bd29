"""Branches, checks, and the ways from tensors to dims."""

from collections.abc import Callable, Sequence
from typing import Any

from supple import _arguments
from supple._core import Error, IrDim
from supple._ir import building, dims, operands
from supple._ir.dims import Dim, Size
from supple._ir.values import Value, wrap


def if_else(condition: Size | Value, yes: Callable[[], Any], no: Callable[[], Any]) -> Value:
    """What `yes` returns where the condition holds, and else what `no` does. A run takes one.

    The condition is a dim, or a tensor with one bool. Sizes in which the arms differ are left open.
    """
    for name, arm in (("yes", yes), ("no", no)):
        if not callable(arm):
            raise _arguments.refusal(name, "a function without parameters", arm)
    holds = _condition(condition)
    return wrap(
        building.author().branch(
            holds, lambda: operands.to_value(yes()), lambda: operands.to_value(no())
        )
    )


def require(condition: Size | Value, *message: str | Size) -> None:
    """Makes a run fail unless the condition holds. From here on, the compiler relies on it.

    The parts of the message are joined, and a dim among them shows its size.
    """
    holds = _condition(condition)
    parts: list[str | IrDim] = [
        _arguments.text("message", part) if isinstance(part, str) else dims.to_core("message", part)
        for part in message or [f"{holds.text()} does not hold"]
    ]
    building.author().require(holds, parts)


def knows(condition: Size) -> bool:
    """Whether a condition on dims is proved. False means that it may or may not hold."""
    holds = dims.to_condition("condition", condition)
    work = building.current()
    return work.author.knows(holds) if work else holds.constant() == 1


def match_shape(value: Value, shape: Sequence[Size | None]) -> Value:
    """The value with this shape.

    A symbol that is not bound yet takes the size of its axis, from here to the end of the branch
    or the function. Any other size is checked, and None matches any.
    """
    given, sizes = operands.to_tensor(value), dims.to_shape("shape", shape)
    return wrap(building.atomically(lambda: building.author().match_shape(given, sizes)))


def match_values(value: Value) -> tuple[Size, ...]:
    """The elements of a bool or integer tensor of fixed size, as dims."""
    given = operands.to_tensor(value)
    return tuple(map(dims.from_core, building.author().match_values(given)))


def _condition(given: object) -> IrDim:
    if not isinstance(given, Value):
        return dims.to_condition("condition", given)
    if given.type.dtype != "bool" or any(isinstance(n, Dim) or n != 1 for n in given.shape):
        raise Error(f"a condition must be one bool, but is {given.type}")
    return dims.to_condition("condition", match_values(given)[0])
