"""Decides whether an engine's results are those of the reference."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .engines import Arrays, Runner

TOLERANCE = 1e-3  # of each output's largest magnitude
QUANTIZED_SLACK = 1.15  # times the reference's distance from the float32 model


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


def require_accuracy(
    run: Runner, reference: Runner, exact: Runner, input_sets: Sequence[Arrays]
) -> None:
    """For a quantized model, whose rounding no two engines share.

    Raises `Mismatch` unless `run` is about as near as `reference` to `exact`, the float32 model.
    """
    own, allowed = (relative_error(each, exact, input_sets) for each in (run, reference))
    if not own <= QUANTIZED_SLACK * allowed:
        raise Mismatch(f"{own:.4f} from the float32 model, where the reference is {allowed:.4f}")


def relative_error(run: Runner, exact: Runner, input_sets: Sequence[Arrays]) -> float:
    """The distance between the first outputs, over the norm of the exact one."""
    got, want = [], []
    for inputs in input_sets:
        name, value = next(iter(exact(inputs).items()))
        got.append(run(inputs)[name].ravel())
        want.append(value.ravel())
    wanted = np.concatenate(want)
    return float(np.linalg.norm(np.concatenate(got) - wanted) / np.linalg.norm(wanted))


def remembered(run: Runner) -> Runner:
    """Runs each input set once, however many engines are checked against the result."""
    # Holding the inputs keeps their id from being reused.
    results: dict[int, tuple[Arrays, Arrays]] = {}

    def recall(inputs: Arrays) -> Arrays:
        if id(inputs) not in results:
            results[id(inputs)] = inputs, run(inputs)
        return results[id(inputs)][1]

    return recall


def zeros_if_padded(run: Runner) -> Runner:
    """What `skip_padding` promises of a model whose outputs have a row for each token."""

    def masked(inputs: Arrays) -> Arrays:
        is_real = inputs["attention_mask"][..., None] != 0
        return {name: rows * is_real for name, rows in run(inputs).items()}

    return masked
