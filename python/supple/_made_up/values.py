"""Makes up the values of inputs from what a report says about a model."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, product
from math import prod
from typing import Any

import numpy as np

from supple._core import Error
from supple._executable import Port
from supple._made_up.features import Features
from supple._made_up.meanings import is_mask, usual_values
from supple._made_up.requests import MOST_ELEMENTS
from supple._made_up.uses import InputUses, Uses
from supple._report.formulas import Formulas
from supple._types import holds_strings, map_types

_SMALL = 4
_RANGES = ((0.1, 0.9), (1.1, 2.0), (-0.9, -0.1), (0.001, 0.01), (10.0, 100.0), (-100.0, -10.0))
"""For floats, where normal ones leave the domain of a root, a logarithm or the like."""


Shapes = Mapping[str, tuple[int, ...]]


class CannotMakeUp(Error):
    """No sizes would help."""


def candidates(
    report: Mapping[str, Any],
    ports: Sequence[Port],
    uses: Uses,
    sizes: Mapping[str, int],
    random: np.random.Generator,
    *,
    usual_first: bool = False,
    given: Shapes | None = None,
) -> Iterator[dict[str, Any]]:
    """Inputs of these sizes, or of the `given` shapes.

    The most telling come first, with holes in masks and rows of all lengths. Next are those that
    a program would feed, by the inputs' names. An integer input of one value for each row is most
    often a length. Which dim it measures, no shape says, so each is offered in turn. What `uses`
    says about a column overrides all that.
    """
    formulas = Formulas(report)
    needs = {}
    maps = {}
    for port, described in zip(ports, report["inputs"], strict=True):
        shape = (given or {}).get(port.name)
        if shape is None and not port.required:
            continue
        if types := map_types(port.type):
            maps[port.name] = types
            continue
        if port.dtype is None:
            raise CannotMakeUp(f"cannot make up input '{port.name}' ({port.type}): it is no tensor")
        if shape is None:
            if described["shape"] is None or None in described["shape"]:
                problem = f"cannot make up input '{port.name}' ({port.type}): its shape is unknown"
                raise CannotMakeUp(problem)
            shape = tuple(formulas.value(size, sizes) for size in described["shape"])
        if prod(max(size, 1) for size in shape) > MOST_ELEMENTS:
            raise CannotMakeUp(f"input '{port.name}' would be {list(shape)}, which is too large")
        limits = []
        for size in () if is_mask(port.name) else described.get("indexes", ()):
            with suppress(KeyError):  # An axis whose size the run learns.
                limits.append(formulas.value(size, sizes))
        needs[port.name] = port.dtype, shape, limits

    def drawn(length: int, *, is_usual: bool = False) -> dict[str, Any]:
        plain = {name: _values(*need, length, random) for name, need in needs.items()}
        if is_usual:
            plain = usual_values(report, sizes, plain, random)
        features = Features(random, are_usual=usual_first, numerals=length <= 1)
        known = {name: uses.get(name, InputUses()) for name in (*plain, *maps)}
        tensors = {name: features.tensor(array, known[name]) for name, array in plain.items()}
        return tensors | {name: features.map(*types, known[name]) for name, types in maps.items()}

    lengths = [*sorted({*sizes.values(), _SMALL} - {0}, reverse=True), 1, 0]
    if not usual_first:
        yield drawn(lengths[0])
    yield drawn(lengths[0], is_usual=True)
    yield from map(drawn, lengths if usual_first else lengths[1:])


def with_other_floats(
    inputs: Mapping[str, Any], random: np.random.Generator
) -> Iterator[tuple[str, dict[str, Any]]]:
    """`inputs` with all floats in one range, and then with a range for each. Each has a label."""
    names = [
        name
        for name, value in inputs.items()
        if isinstance(value, np.ndarray) and value.dtype.kind not in "iubO"
    ]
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
    if holds_strings(dtype):
        return np.full(shape, "", dtype)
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
