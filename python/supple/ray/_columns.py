"""Arrow columns as arrays, and back. A column's rows are an array's first axis."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow
import pyarrow.compute
from numpy.typing import NDArray

from supple import _json_values
from supple._executable import Port

_LISTS = (pyarrow.ListType, pyarrow.LargeListType, pyarrow.FixedSizeListType)
_STRINGS = (pyarrow.string(), pyarrow.large_string())


def to_array(column: pyarrow.Array) -> NDArray[Any] | None:
    """None if the rows differ in shape, or if a value is missing."""
    shape = [len(column)]
    while isinstance(column.type, _LISTS) and not column.null_count:
        lengths = pyarrow.compute.unique(column.value_lengths()).to_pylist()
        if len(lengths) > 1:
            return None
        shape += lengths or [0]
        column = column.flatten()
    if column.null_count:
        return None
    is_tensor = hasattr(column, "to_numpy_ndarray")  # Arrow's tensor type, or Ray's
    values = column.to_numpy_ndarray() if is_tensor else column.to_numpy(zero_copy_only=False)
    if values.dtype == object and column.type not in _STRINGS:
        return None
    return np.reshape(values, (*shape, *values.shape[1:]))


def to_input(port: Port, value: Any) -> Any:
    """From what `to_array` gives, or nested lists. Only a float is ever rounded to fit."""
    if isinstance(value, np.ndarray) and port.dtype is not None and value.dtype != object:
        if value.dtype == port.dtype:
            return value
        if "float" in port.dtype.name and value.dtype.kind in "biuf":
            with np.errstate(over="ignore"):
                return value.astype(port.dtype)
        with np.errstate(invalid="ignore"):
            fits = value.dtype.kind in "biuf" and port.dtype != object
            if fits and np.array_equal(converted := value.astype(port.dtype), value):
                return converted
    return _json_values.to_input(port, value)


def to_column(arrays: Sequence[Any]) -> pyarrow.Array:
    """Nested lists, which any Parquet reader knows, and whose type is the same at every shape.

    Lists of dicts become a column of maps.
    """
    if isinstance(arrays[0], list):
        rows = [row for each in arrays for row in each]
        keys = pyarrow.array([*rows[0]]).type
        return pyarrow.array(rows, pyarrow.map_(keys, pyarrow.float32()))
    values = np.concatenate([array.ravel() for array in arrays])
    is_narrow = values.dtype.type.__module__ == "ml_dtypes"  # Arrow has none of those types.
    column = pyarrow.array(np.float32(values) if is_narrow else values)
    shapes = np.array([array.shape for array in arrays], np.int64)
    for axis in reversed(range(1, shapes.shape[1])):
        lengths = np.repeat(shapes[:, axis], shapes[:, :axis].prod(axis=1))
        column = pyarrow.LargeListArray.from_arrays(np.append(0, lengths.cumsum()), column)
    return column
