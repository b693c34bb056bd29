"""Times engines in turns, so that a drifting clock rate or a busy neighbour slows all alike."""

import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from statistics import median

import numpy as np
from numpy.typing import NDArray

from .engines import Arrays, Runner

TURN_SECONDS = 0.2
# ONNX Runtime's idle threads spin for a while, and would take cores from the next engine.
REST_SECONDS = 0.06

Times = NDArray[np.float64]
"""Seconds for a call, by round and by input set."""

Turn = Callable[[], list[float]]
"""Runs one engine briefly, and returns the seconds for a call on each input set."""


def time_turn(run: Runner, input_sets: Sequence[Arrays]) -> list[float]:
    """Cycles through the input sets, so that the shape changes on every call, as in service."""
    time.sleep(REST_SECONDS)
    run(input_sets[-1])
    samples: list[list[float]] = [[] for _ in input_sets]
    deadline = time.perf_counter() + TURN_SECONDS
    while not samples[0] or time.perf_counter() < deadline:
        for times, inputs in zip(samples, input_sets, strict=True):
            start = time.perf_counter()
            run(inputs)
            times.append(time.perf_counter() - start)
    return [median(times) for times in samples]


def interleave(turns: Mapping[str, Turn], rounds: int) -> dict[str, Times]:
    """Takes each turn once a round, in an order that reverses from round to round."""
    results: dict[str, list[list[float]]] = {name: [] for name in turns}
    order = list(turns)
    for _ in range(rounds):
        for name in order:
            results[name].append(turns[name]())
        order.reverse()
    return {name: np.array(times) for name, times in results.items()}


def time_interleaved(
    runners: Mapping[str, Runner], input_sets: Sequence[Arrays], rounds: int
) -> dict[str, Times]:
    """Times all the runners on the same input sets."""
    turns = {name: partial(time_turn, run, input_sets) for name, run in runners.items()}
    return interleave(turns, rounds)


def speedup(own: Times, peer: Times) -> float:
    """The peer's time over ours: the geometric mean over input sets, the median over rounds."""
    return float(np.median(np.exp(np.log(peer / own).mean(axis=1))))
