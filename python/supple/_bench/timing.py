"""Timing one engine, or two in turns."""

import time
from collections.abc import Callable, Mapping, Sequence
from statistics import median, quantiles
from typing import Any

from supple._vm import VM

_LEAST_RUNS = 3
_LEAST_ROUNDS = 3
_TURN_SECONDS = 0.2
_PAUSE_SECONDS = 0.01
_MOST_PAUSES = 50
_IDLE_SHARE = 0.2

Rounds = list[list[float]]
"""The seconds of each run, for each of an engine's turns."""


def time_runs(vm: VM, input_sets: Sequence[Mapping[str, Any]], seconds: float) -> list[list[float]]:
    """The time of each run, for each input set. The sets take turns, as shapes do in service."""
    for inputs in input_sets:
        vm.run(inputs)
    samples: list[list[float]] = [[] for _ in input_sets]
    deadline = time.perf_counter() + seconds
    while len(samples[0]) < _LEAST_RUNS or time.perf_counter() < deadline:
        for times, inputs in zip(samples, input_sets, strict=True):
            start = time.perf_counter()
            vm.run(inputs)
            times.append(time.perf_counter() - start)
    return samples


def time_in_turns(
    engines: Sequence[Callable[[], object]], seconds: float, deadline: float
) -> list[Rounds]:
    """Gives each about `seconds`, in short turns, so that a busy neighbour slows all alike.

    The order reverses from round to round. There is one round at least, and no further one that
    would end after `deadline`.
    """
    rounds: list[Rounds] = [[] for _ in engines]
    order = list(zip(engines, rounds, strict=True))
    start = time.perf_counter()
    while True:
        for run, turns in order:
            turns.append(_turn(run, min(_TURN_SECONDS, seconds / _LEAST_ROUNDS)))
        order.reverse()
        now, count = time.perf_counter(), len(rounds[0])
        is_enough = count >= _LEAST_ROUNDS and now - start >= seconds * len(engines)
        if is_enough or now + (now - start) / count > deadline:
            return rounds


def _turn(run: Callable[[], object], seconds: float) -> list[float]:
    _wait_until_idle()
    times: list[float] = []
    end = time.perf_counter() + seconds
    while not times or time.perf_counter() < end:
        times.append(seconds_of(run))
    # The first run wakes the threads and fills the caches. That is nothing beside a long run.
    if len(times) == 1 and times[0] < _TURN_SECONDS:
        return [seconds_of(run)]
    return times[1:] or times


def seconds_of(run: Callable[[], object]) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def _wait_until_idle() -> None:
    """An engine's threads spin for a while after a run, and would take cores from the next one."""
    for _ in range(_MOST_PAUSES):
        used = time.process_time()
        time.sleep(_PAUSE_SECONDS)
        if time.process_time() - used < _IDLE_SHARE * _PAUSE_SECONDS:
            return


def statistics(rounds: Sequence[Sequence[float]]) -> tuple[float, float, float]:
    """The median, the least and the 90th percentile, in milliseconds.

    The median is that of the turns' medians, since a disturbed turn has fewer runs.
    """
    times = [seconds for turn in rounds for seconds in turn]
    slow = quantiles(times, n=10, method="inclusive")[-1] if len(times) > 1 else times[0]
    return 1e3 * median(map(median, rounds)), 1e3 * min(times), 1e3 * slow


def summary(times: Sequence[float]) -> str:
    middle, least, slow = statistics([times])
    return (
        f"median {middle:.4g} ms, least {least:.4g} ms, "
        f"90th percentile {slow:.4g} ms, {len(times)} runs"
    )
