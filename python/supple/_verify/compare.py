"""Decides whether Supple's values are those of the reference."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from supple import _arguments
from supple._flat import flatten
from supple._text import shortened
from supple._types import described

_TOLERANCE = 1e-3
_NARROW_TOLERANCE = 1e-2
_STRING_COLUMNS = 60


@dataclass(frozen=True)
class Comparison:
    error: float = 0
    """The largest difference of a float, as a share of its tensor's largest magnitude."""
    difference: str = ""
    """In words. Empty if the values agree."""


def compare(got: Mapping[str, Any], want: Mapping[str, Any], tolerance: float | None) -> Comparison:
    """Of all the values in `got`. The difference is that of the first which has one."""
    ours, theirs = dict(flatten(got)), dict(flatten({name: want[name] for name in got}))
    if lone := ours.keys() ^ theirs.keys():
        name = min(lone)
        return Comparison(0, f"only {'Supple' if name in ours else 'the reference'} has '{name}'")
    results = {name: _compare_arrays(ours[name], theirs[name], tolerance) for name in ours}
    differences = (
        f"'{name}' {each.difference}" for name, each in results.items() if each.difference
    )
    error = max((each.error for each in results.values()), default=0)
    return Comparison(error, next(differences, ""))


def check_tolerance(tolerance: object) -> None:
    if tolerance is not None and not (
        isinstance(tolerance, int | float) and 0 <= tolerance < math.inf
    ):
        raise _arguments.refusal("tolerance", "a number that is not negative", tolerance)


def tolerance_for(array: np.ndarray, given: float | None) -> float:
    if given is not None:
        return given
    return _TOLERANCE if array.itemsize >= 4 else _NARROW_TOLERANCE


def where_they_differ(got: np.ndarray, want: np.ndarray, wrong: np.ndarray) -> str:
    """In words. Empty if nothing is `wrong`."""
    if not wrong.any():
        return ""
    place = np.unravel_index(np.argmax(wrong), wrong.shape)
    return (
        f"differs in {np.count_nonzero(wrong):,} of {wrong.size:,} values: "
        f"at {[int(i) for i in place]} it is {_shown(got[place])}, not {_shown(want[place])}"
    )


def _shown(element: object) -> str:
    return repr(shortened(element, _STRING_COLUMNS)) if isinstance(element, str) else str(element)


def _compare_arrays(got: np.ndarray, want: np.ndarray, tolerance: float | None) -> Comparison:
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return Comparison(0, f"is {described(got)}, not {described(want)}")
    wrong = np.asarray(got != want)
    error = 0.0
    if want.dtype.kind == "f" and wrong.any():
        tolerance = tolerance_for(want, tolerance)
        finite = np.isfinite(got) & np.isfinite(want)
        with np.errstate(all="ignore"):
            gap = np.where(finite, np.abs(got.astype(np.float64) - want), 0)
        peak = float(np.abs(want[np.isfinite(want)]).max(initial=0)) or 1.0
        error = float(gap.max()) / peak
        wrong = np.where(finite, gap > tolerance * peak, wrong & ~(np.isnan(got) & np.isnan(want)))
    return Comparison(error, where_they_differ(got, want, wrong))
