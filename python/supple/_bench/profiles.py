"""Profiles over several runs."""

import json
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from supple._profile import KernelCall, Profile
from supple._saving import replacing
from supple._vm import VM

_LEAST_RUNS = 3
_MOST_RUNS = 25


def profile_runs(vm: VM, inputs: Mapping[str, Any], seconds: float) -> list[Profile]:
    vm.run(inputs)
    profiles: list[Profile] = []
    deadline = time.perf_counter() + seconds
    while len(profiles) < (_MOST_RUNS if time.perf_counter() < deadline else _LEAST_RUNS):
        vm.run(inputs)
        profiles.append(vm.profile())
    return profiles


def typical(profiles: Sequence[Profile]) -> Profile:
    """That of the run with the median time."""
    return sorted(profiles, key=lambda profile: profile.total)[len(profiles) // 2]


def undisturbed(profiles: Sequence[Profile]) -> Profile:
    """The typical run, with the least time that each of its calls took in any run.

    A kernel that the system interrupts once would otherwise look like the costliest.
    """
    least: dict[object, float] = {}
    for profile in profiles:
        for key, call in _keyed(profile):
            least[key] = min(call.duration, least.get(key, call.duration))
    outside = min(each.total - sum(call.duration for call in each.calls) for each in profiles)
    shown = typical(profiles)
    calls = [replace(call, duration=least[key]) for key, call in _keyed(shown)]
    return replace(shown, calls=calls, total=outside + sum(call.duration for call in calls))


def _keyed(profile: Profile) -> Iterator[tuple[object, KernelCall]]:
    """Calls with one key do the same work, also where random numbers steer the runs apart."""
    counts: Counter[object] = Counter()
    for call in profile.calls:
        work = call.kernel, call.origin, call.scalars
        counts[work] += 1
        yield (work, counts[work]), call


def write_trace(path: Path, profiles: Mapping[str, Profile]) -> None:
    """Chrome's trace format, with a track for each profile."""
    events: list[dict[str, Any]] = []
    for track, (label, profile) in enumerate(profiles.items()):
        place = {"pid": 0, "tid": track}
        events.append({"ph": "M", "name": "thread_name", "args": {"name": label}, **place})
        events.append({"ph": "X", "name": "run", "ts": 0, "dur": 1e6 * profile.total, **place})
        for call in profile.calls:
            details = {"nodes": call.nodes, "operations": call.operations, "bytes": call.bytes}
            span = {"ts": 1e6 * call.start, "dur": 1e6 * call.duration}
            events.append({"ph": "X", "name": call.kernel, "args": details, **span, **place})
    with replacing(path) as file:
        file.write(json.dumps({"traceEvents": events}).encode())
