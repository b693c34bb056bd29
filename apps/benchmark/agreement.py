"""Decides whether an engine's results are those of the reference."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .engines import Arrays, Runner

TOLERANCE = 1e-3  # of each output's largest magnitude


class Mismatch(Exception):
    """An engine gave a wrong answer."""


def difference(got: NDArray[Any], want: NDArray[Any]) -> str:
    """Says how `got` differs from `want`, or returns "" if they agree."""
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return f"{got.dtype}{list(got.shape)}, expected {want.dtype}{list(want.shape)}"
    if want.dtype.kind == "f":
        peak = np.abs(want[np.isfinite(want)]).max(initial=0)
        wrong = ~np.isclose(got, want, rtol=0, atol=TOLERANCE * peak, equal_nan=True)
    else:
        wrong = got != want
    if not wrong.any():
        return ""
    return f"{wrong.sum()} of {want.size} values differ: {got[wrong][0]} for {want[wrong][0]}"


def untie(got: Arrays, want: Arrays) -> Arrays:
    """Lets the rows of a detector's outputs swap places where scores are tied within rounding."""
    if "image_index" not in want or not len(want["scores"]):
        return got
    if any(got[name].shape != value.shape for name, value in want.items()):
        return got
    if difference(got["scores"], want["scores"]):
        return got
    got_rows, want_rows = (np.column_stack([side[name] for name in want]) for side in (got, want))
    order = np.abs(want_rows[:, None] - got_rows[None]).max(axis=2).argmin(axis=1)
    return {name: got[name][order] for name in want} if len(set(order)) == len(order) else got


def require_agreement(run: Runner, reference: Runner, input_sets: Mapping[str, Arrays]) -> None:
    """Raises `Mismatch`, which names the input set and the output, unless all results agree."""
    for label, inputs in input_sets.items():
        got, want = run(inputs), reference(inputs)
        if missing := sorted(want.keys() - got.keys()):
            raise Mismatch(f"{label}: the outputs {missing} are missing")
        got = untie(got, want)
        for name, value in want.items():
            if found := difference(got[name], value):
                raise Mismatch(f"{label}: {name}: {found}")
