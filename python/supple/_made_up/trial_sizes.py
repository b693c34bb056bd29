"""Small and odd sizes, at which faults show."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from supple._made_up.decoders import find_decoder
from supple._made_up.fitting import fit
from supple._report.formulas import Formulas
from supple._report.sizes import choose_sizes, input_dims, is_batch

_CASES = ((1, 7), (2, 34), (3, 97))
"""The sizes to aim for: of a batch, and of the first other dim."""
_TABLES = ((37, 7), (1003, 7))
"""Each row of a table takes one path through a tree, and finds one category."""
_MARGINS = (0, 12, 28, 60, 124, 252)
"""What may be added to those other dims."""

AxisSizes = Mapping[tuple[str, int], int]
"""By the input's name and the axis."""


def sizes_to_try(
    report: Mapping[str, Any], fixed: AxisSizes, steps: AxisSizes, is_tabular: bool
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
                if axis["name"] and names_one_size(report, axis["name"]):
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
    cases = [(case, dict[str, int]()) for case in _CASES + _TABLES * is_tabular]
    cases += [(_CASES[0], each) for each in report["preferred"]]
    found: list[dict[str, int]] = []
    for (batch, length), preferred in cases:
        sizes = near(batch, start + length, preferred)
        if sizes is not None and sizes not in found:
            found.append(sizes)
    return found


def names_one_size(report: Mapping[str, Any], name: str) -> bool:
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
    if decoder := find_decoder(report):
        # Some attention operators take several new positions of several rows only without a past.
        for wishes in (sizes, sizes | dict.fromkeys(decoder.past, 0)):
            if related := fit(report, decoder.with_totals(wishes)):
                yield related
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
