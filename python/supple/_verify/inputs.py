"""Makes up inputs from what a report says about a model."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, product
from typing import Any

import numpy as np

from supple._core import Error
from supple._executable import Port
from supple._report.formulas import Formulas
from supple._report.sizes import choose_sizes, input_dims, is_batch

_CASES = ((1, 7), (2, 34), (3, 97))
"""The sizes to aim for: of a batch, and of the first other dim."""
_MARGINS = (0, 12, 28, 60, 124, 252)
"""What may be added to those other dims."""
_SMALL = 4
_RANGES = ((0.1, 0.9), (1.1, 2.0), (-0.9, -0.1), (0.001, 0.01), (10.0, 100.0), (-100.0, -10.0))
"""For floats, where normal ones leave the domain of a root, a logarithm or the like."""


AxisSizes = Mapping[tuple[str, int], int]
"""By the input's name and the axis."""


def sizes_to_try(
    report: Mapping[str, Any], fixed: AxisSizes, steps: AxisSizes
) -> list[dict[str, int]]:
    """Small to large, and then the preferred ones, which have code of their own.

    `fixed` has the axes that the reference takes at one size only, and `steps` those that it takes
    at multiples of one.
    """

    def near(batch: int, length: int, preferred: Mapping[str, int]) -> dict[str, int] | None:
        wishes: dict[str, int] = {}
        by_name: dict[str, int] = {}
        for position, dim in enumerate(input_dims(report)):
            # Dims differ from each other, so that mixing two up shows.
            wish = batch if is_batch(report, dim) else length + 3 * (position % 4)
            for axis in dim["axes"]:
                place = axis["input"], axis["axis"]
                if axis["name"] and _names_one_size(report, axis["name"]):
                    wish = by_name.setdefault(axis["name"], wish)
                wish = batch * steps[place] if place in steps else wish
                wish = preferred.get(axis["name"], wish)
                wish = preferred.get(f"{axis['input']}:{axis['axis']}", wish)
                wish = wish if place in steps else fixed.get(place, wish)
            wishes[dim["name"]] = wish
        return choose_sizes(report, wishes)

    # Strides leave nothing of a small image, and engines differ in what they make of that.
    start = next(
        (more for more in _MARGINS if _fills_all(report, near(1, _CASES[0][1] + more, {}))), 0
    )
    cases = [(case, {}) for case in _CASES] + [(_CASES[0], each) for each in report["preferred"]]
    found: list[dict[str, int]] = []
    for (batch, length), preferred in cases:
        sizes = near(batch, start + length, preferred)
        if sizes is not None and sizes not in found:
            found.append(sizes)
    return found


def _names_one_size(report: Mapping[str, Any], name: str) -> bool:
    """A name that one input uses twice only says "dynamic"."""
    axes = [axis for dim in input_dims(report) for axis in dim["axes"] if axis["name"] == name]
    return len({axis["input"] for axis in axes}) == len(axes)


def _fills_all(report: Mapping[str, Any], sizes: Mapping[str, int] | None) -> bool:
    """Whether no kernel has an empty result, as far as the inputs' sizes tell."""
    formulas = Formulas(report)
    types = {step["type"] for step in report["graph"] if step["kind"] == "kernel"}
    for size in {size for each in types for size in formulas.shape_in(each)}:
        with suppress(KeyError):
            if sizes is None or (formulas.dims_in(size) and formulas.value(size, sizes) == 0):
                return False
    return True


def related_sizes(report: Mapping[str, Any], sizes: dict[str, int]) -> Iterator[dict[str, int]]:
    """`sizes`, and then those in which a dim that shapes no output has the size of an output.

    No check on shapes says that a decoder's mask is as long as its new cache.
    """
    yield sizes
    formulas = Formulas(report)
    shown = {size for port in report["outputs"] for size in port["shape"] or () if size}
    unused = sizes.keys() - {name for size in shown for name in formulas.dims_in(size)}
    known = [
        size for size in shown if formulas.dims_in(size) and formulas.dims_in(size) <= {*sizes}
    ]
    for value in sorted({formulas.value(size, sizes) for size in known}, reverse=True):
        for name in sorted(unused):
            if related := choose_sizes(report, sizes | {name: value}):
                yield related


def candidates(
    report: Mapping[str, Any],
    ports: Sequence[Port],
    sizes: Mapping[str, int],
    random: np.random.Generator,
) -> Iterator[dict[str, np.ndarray]]:
    """Inputs of these sizes, the most telling first.

    An integer input of one value for each row is most often a length. Which dim it measures, no
    shape says, so each is offered in turn.
    """
    formulas = Formulas(report)
    lengths = [*sorted({*sizes.values(), _SMALL}, reverse=True), 1, 0]
    for length in lengths:
        inputs = {}
        for port, described in zip(ports, report["inputs"], strict=True):
            if not port.required:
                continue
            if port.dtype is None or described["shape"] is None:
                raise Error(f"cannot make up input '{port.name}' ({port.type}): give some inputs")
            shape = [formulas.value(size, sizes) for size in described["shape"]]
            limits = []
            for size in described["indexes"]:
                with suppress(KeyError):  # An axis whose size the run learns.
                    limits.append(formulas.value(size, sizes))
            inputs[port.name] = _values(port.dtype, shape, limits, length, random)
        yield inputs


def with_other_floats(
    inputs: Mapping[str, np.ndarray], random: np.random.Generator
) -> Iterator[tuple[str, dict[str, np.ndarray]]]:
    """`inputs` with all floats in one range, and then with a range for each. Each has a label."""
    names = [name for name, array in inputs.items() if array.dtype.kind not in "iub"]
    alike = ([each] * len(names) for each in _RANGES if names)
    mixed = (each for each in product(_RANGES[:3], repeat=len(names)) if len({*each}) > 1)
    for ranges in chain(alike, mixed):
        drawn = {
            name: np.asarray(random.uniform(*each, inputs[name].shape)).astype(inputs[name].dtype)
            for name, each in zip(names, ranges, strict=True)
        }
        words = [f"from {least:g} to {most:g}" for least, most in dict.fromkeys(ranges)]
        yield f"floats {' or '.join(words)}", {**inputs, **drawn}


def _values(
    dtype: np.dtype[Any],
    shape: Sequence[int],
    limits: Sequence[int],
    length: int,
    random: np.random.Generator,
) -> np.ndarray:
    if dtype.kind not in "iub":
        return np.asarray(random.standard_normal(shape)).astype(dtype)
    if dtype.kind == "b" or (len(shape) > 1 and dtype.itemsize > 1 and not limits):
        # A mask. Each row starts with a 1, so that it leaves something.
        values = np.asarray(random.random(shape) < 0.8)
        if shape:
            values[..., :1] = True
        return values.astype(dtype) * (length > 0)
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    if limits:
        least, most = 0, min(most, max(min(limits) - 1, 0), length if length <= _SMALL else most)
    elif len(shape) <= 1:
        least, most = min((length + 1) // 2, most), min(length, most)
    values = np.asarray(random.integers(least, most, shape, dtype, endpoint=True))
    values.flat[:1] = most
    return values
