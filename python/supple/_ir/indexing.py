"""NumPy's indexing, as slices and gathers."""

from typing import Any

from supple import _arguments
from supple._core import Error, IrDim, IrValue
from supple._ir import building, dims, operands
from supple._ir.dims import LARGEST


def index(x: IrValue, key: Any) -> IrValue:
    parts = _spelled_out(key, len(operands.shape_of(x)))
    picks = [part for part in parts if part is not None and not isinstance(part, slice)]
    if len(picks) > 1 and not all(map(dims.is_size, picks)):
        raise Error(
            "beside a tensor, an index can have only slices; index twice, or use `op.gather`"
        )
    x = _sliced(x, [p if isinstance(p, slice) else slice(None) for p in parts if p is not None])
    axis = len(operands.shape_of(x))
    for part in reversed(parts):
        if part is None:
            shape = operands.shape_of(x)
            x = operands.apply("reshape", [x], {"shape": [*shape[:axis], 1, *shape[axis:]]})
            continue
        axis -= 1
        if not isinstance(part, slice):
            x = building.author().take(x, axis, _positions(part, operands.shape_of(x)[axis]))
    return x


def _spelled_out(key: Any, rank: int) -> list[Any]:
    """The key with a part for each axis, and None for each new one."""
    parts = list(key) if isinstance(key, tuple) else [key]
    gaps = [i for i, part in enumerate(parts) if part is Ellipsis]
    missing = rank - sum(part is not None and part is not Ellipsis for part in parts)
    if missing < 0 or len(gaps) > 1 or any(isinstance(part, bool) for part in parts):
        raise _arguments.refusal("index", f"one for a tensor of rank {rank}", key)
    gap = gaps[0] if gaps else len(parts)
    return [*parts[:gap], *[slice(None)] * missing, *parts[gap + 1 :]]


def _sliced(x: IrValue, parts: list[slice]) -> IrValue:
    """An axis with a negative step is reversed first, so that its ends clamp as Python's do."""
    steps = [1 if part.step is None else _step(part.step) for part in parts]
    if any(step < 0 for step in steps):
        flips = [(-1, -LARGEST, -1) if step < 0 else (0, LARGEST, 1) for step in steps]
        x = _strided(x, flips)

    def end(given: Any, otherwise: int, step: int) -> Any:
        if given is None:
            return otherwise
        size = dims.from_core(dims.to_core("a slice's end", given))
        return dims.combine("-", -1, size) if step < 0 else size

    pairs = zip(parts, steps, strict=True)
    return _strided(x, [(end(p.start, 0, s), end(p.stop, LARGEST, s), abs(s)) for p, s in pairs])


def _step(step: object) -> int:
    return _arguments.integer("a slice's step", step, -LARGEST, LARGEST)


def _strided(x: IrValue, ranges: list[tuple[Any, Any, int]]) -> IrValue:
    starts, ends, steps = ([dims.to_core("a slice", each[i]) for each in ranges] for i in range(3))
    return building.author().strided_slice(x, starts, ends, steps)


def _positions(part: object, length: Any) -> IrValue:
    """A vector of bools stands for the positions at which it is true."""
    given = operands.to_tensor(part)
    if given.type().dtype() != "bool":
        return given
    shape = operands.shape_of(given)
    if len(shape) != 1:
        raise Error(f"a mask must be a vector, but is {given.type().text()}")
    size, wanted = dims.to_core("mask", shape[0]), dims.to_core("axis", length)
    message: list[str | IrDim] = ["a mask of ", size, " elements cannot index an axis of ", wanted]
    building.author().require(size.combine("==", wanted), message)
    return operands.apply("nonzero", [given], {})
