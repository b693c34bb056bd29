"""Python's numbers, arrays and tuples as the operands and the attributes of operators."""

import reprlib
from collections.abc import Mapping, Sequence
from typing import Any

import ml_dtypes
import numpy as np

from supple import _arguments, _types
from supple._core import Error, IrDim, IrType, IrValue
from supple._ir import building, dims, types
from supple._ir.dims import Dim

_NUMBERS = (int, float, np.bool_, np.integer, np.floating)


class Held:
    """What `Value` is to this file."""

    _core: IrValue


def numpy_dtype(dtype: Any) -> np.dtype[Any]:
    found = types.tensor(dtype, []).dtype
    assert found is not None
    return found


def is_float(dtype: np.dtype[Any]) -> bool:
    return "float" in dtype.name


def shape_of(value: IrValue) -> tuple[Any, ...]:
    author = building.author()
    shape = author.with_known_shape(value).type().shape() or []
    return tuple(dims.from_core(author.resolve(dim)) for dim in shape)


def to_value(given: object, expected: IrType | None = None) -> IrValue:
    """A Python tuple becomes a tuple. A number takes its element type from `expected`."""
    if not isinstance(given, tuple):
        return to_tensor(given, expected.dtype() if expected else None)
    fields = (expected.fields() if expected else None) or []
    made = [to_value(x, fields[i] if i < len(fields) else None) for i, x in enumerate(given)]
    return building.author().tuple(made)


def to_tensor(given: object, dtype: np.dtype[Any] | None = None) -> IrValue:
    """`dtype` is for a number or a dim. Values and arrays keep their own."""
    if isinstance(given, IrValue):
        return given
    if isinstance(given, Held):
        return given._core
    if isinstance(given, Dim):
        return _from_dim(given, np.dtype(np.int64) if dtype is None else dtype)
    if isinstance(given, _NUMBERS):
        given = _scalar(given, dtype)
    elif isinstance(given, str):
        given = np.array(given, object)
    elif not isinstance(given, np.ndarray | np.generic) and not hasattr(given, "__dlpack__"):
        raise _arguments.refusal("a value", "an ir.Value, an array, a number or a dim", given)
    author = building.author()
    try:
        return author.constant(given)
    except Error as error:
        raise Error(f"cannot make a constant: {error}") from None


def apply(name: str, given: Sequence[object], attributes: Mapping[str, object]) -> IrValue:
    """A number or a dim takes the element type of the first tensor beside it."""
    values = {i: to_value(x) for i, x in enumerate(given) if not isinstance(x, (*_NUMBERS, Dim))}
    first = 1 if name == "where" else 0
    dtype = next((x.type().dtype() for i, x in values.items() if i >= first), None)
    if dtype is None and any(isinstance(x, float) for x in given[first:]):
        dtype = np.dtype(np.float32)
    made = [
        values.get(i) or to_tensor(x, dtype if i >= first else np.dtype(bool))
        for i, x in enumerate(given)
    ]
    return building.author().apply(name, made, to_attributes(attributes))


def to_attributes(given: Mapping[str, object]) -> dict[str, str | list[IrDim]]:
    return {_arguments.text("attribute", key): _attribute(key, x) for key, x in given.items()}


def _attribute(name: str, value: object) -> str | list[IrDim]:
    if name == "dtype":
        return repr(types.tensor(value, [])).removesuffix("[]")  # type: ignore[arg-type]
    if isinstance(value, str):
        return _arguments.text(name, value)
    listed = value if isinstance(value, list | tuple | range) else [value]
    return [dims.to_core(name, each) for each in listed]


def _limits(dtype: np.dtype[Any]) -> tuple[int, int]:
    if dtype.kind == "b":
        return 0, 1
    limits = ml_dtypes.iinfo(dtype)  # type: ignore[no-untyped-call]
    return limits.min, limits.max


def _from_dim(dim: Dim, dtype: np.dtype[Any]) -> IrValue:
    if dtype.kind == "b" or "int" in dtype.name:
        (least, most), reach = _limits(dtype), dim._core.range()
        message: list[str | IrDim] = [dim._core, f" is not a value of type {_types.name_of(dtype)}"]
        if reach[0] < least:
            building.author().require(dim._core.combine(">=", IrDim(least)), message)
        if reach[1] > most:
            building.author().require(dim._core.combine("<=", IrDim(most)), message)
    return apply("from_dims", (), {"values": [dim], "shape": [], "dtype": dtype})


def _scalar(number: Any, dtype: np.dtype[Any] | None) -> np.ndarray[Any, Any]:
    if dtype is None and isinstance(number, np.generic):
        return np.array(number)
    plain = np.float32 if isinstance(number, float) else bool if isinstance(number, bool) else int
    return converted(number, np.dtype(plain) if dtype is None else dtype)


def converted(elements: Any, dtype: np.dtype[Any]) -> np.ndarray[Any, Any]:
    """Floats may be rounded, but must stay finite. Any other type must hold each element."""
    try:
        given = np.asarray(elements)
        if _types.holds_strings(dtype) and _types.holds_strings(given.dtype):
            return given
        with np.errstate(all="ignore"):
            made = given.astype(dtype)
        if is_float(dtype):
            kept = np.isfinite(made) | ~np.isfinite(given.astype(np.float64))
        else:
            kept = (made.astype(object) == given.astype(object)) & (dtype.kind != "O")
    except (OverflowError, TypeError, ValueError):
        wrong = reprlib.repr(elements)
    else:
        if np.all(kept):
            return made
        wrong = given[~np.asarray(kept)][0]
    raise Error(f"{wrong} is not a value of type {_types.name_of(dtype)}")
