"""Searches the schedules' settings, for symbolic shapes.

Kernels are timed where they run, in the whole model, so that caches hold what they would in
service. One trial gives every workload its next candidate at once. The search uses the largest
input; its best few candidates then compete at every size, and each range of sizes keeps its own.
"""

import json
import math
import platform
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any, TypeAlias

from supple import _arguments
from supple._arguments import StrPath
from supple._compile import ModelProto, compile
from supple._core import Error
from supple._saving import replacing, reporting_failure
from supple._vm import VM

Inputs: TypeAlias = Mapping[str, Any]
Settings: TypeAlias = dict[str, int]
Ranges: TypeAlias = dict[str, list[Settings]]
Size: TypeAlias = tuple[str, int]
"""A workload and its rows."""

_FORMAT = 1
_BY_COLUMNS = 1 << 30
_DIRECT = {
    "block_rows": (48, 288, 24, 96),
    "split_rows": (_BY_COLUMNS, 12),
    "chunk": (512, 64),
    "group_columns": (64, 512),
}
_WINOGRAD = {"winograd": (0, 1), "block_tiles": (12, 96, 24, 48)}
_FINALISTS = 3
_SEARCH_SHARE = 0.6
_LEAST_ROUNDS = 3
_WORTH_KEEPING = 0.97
"""A smaller gain is mostly noise."""


@dataclass(frozen=True)
class TuningResult:
    workloads: int
    improved: int
    trials: int
    speedups: list[float]
    """Of the whole model with the record, for each input set."""


def tune(
    model: StrPath | bytes | ModelProto,
    input_sets: Sequence[Inputs],
    record: StrPath,
    *,
    budget: float = 120,
    threads: int | None = None,
    progress: Callable[[str], None] = lambda line: None,
    **options: Any,
) -> TuningResult:
    """Finds settings for the model's contractions, for `compile(model, tuning=record)`.

    Args:
        model: As for `compile`.
        input_sets: Inputs of the sizes that matter, from small to large or in any other order.
        record: The file to write. If it exists, the workloads of other models stay in it.
        budget: In seconds. The least that it does is one trial, one final and one check.
        threads: As many as will serve the model.
        progress: Receives a line of text at each step.
        options: Passed on to `compile`.
    """
    if isinstance(input_sets, Mapping) or not input_sets:
        raise _arguments.refusal("input_sets", "a list of one or more input sets", input_sets)
    if not isinstance(budget, int | float) or not 0 < budget < math.inf:
        raise _arguments.refusal("budget", "a positive number of seconds", budget)
    if "tuning" in options:
        raise Error("tune takes no option tuning: it writes `record`")
    path = _arguments.path("record", record)
    start = time.monotonic()

    def build(tuning: Path | None) -> VM:
        return VM(compile(model, tuning=tuning, **options), threads, profile=True)

    def report(line: str) -> None:
        progress(f"[{time.monotonic() - start:3.0f} of {budget:.0f} s] {line}")

    with reporting_failure(path):
        tempfile.TemporaryFile(dir=path.parent).close()  # Fails now, and not after the search.
        kept = _read_record(path, build) if path.exists() else {}
    with tempfile.TemporaryDirectory() as folder:
        search = _Search(build, input_sets, Path(folder) / "trial.json", report)
        search.explore(start + _SEARCH_SHARE * budget)
        ranges = search.choose(start + budget)
        speedups = search.check(ranges)
    with replacing(path) as file:
        file.write(_record(kept | ranges, threads))
    improved = sum(any(set(each) - {"max_rows"} for each in own) for own in ranges.values())
    return TuningResult(len(ranges), improved, search.trials, speedups)


def _read_record(path: Path, build: Callable[[Path], VM]) -> Ranges:
    build(path)  # The compiler says what is wrong with a file, before anything replaces it.
    ranges: Ranges = json.loads(path.read_bytes())["workloads"]
    return ranges


def _record(ranges: Ranges, threads: int | None) -> bytes:
    machine = f"{platform.machine()}, threads: {threads or 'all'}"
    content = {"format": _FORMAT, "measured_on": machine, "workloads": ranges}
    return json.dumps(content, indent=1, sort_keys=True).encode() + b"\n"


def _candidates(workload: str) -> list[Settings]:
    """One setting at a time, the likeliest value of each first."""
    knobs = (_WINOGRAD if workload.startswith("conv ") else {}) | _DIRECT
    ranked = [(i, {name: v}) for name, values in knobs.items() for i, v in enumerate(values)]
    return [settings for _, settings in sorted(ranked, key=lambda entry: entry[0])]


def _times(vm: VM, inputs: Inputs, key: Callable[[Size], Size]) -> dict[Size, float]:
    """Runs once. The whole run has the empty name."""
    vm.run(inputs)
    profile = vm.profile()
    times: dict[Size, float] = defaultdict(float, {("", 0): profile.total})
    for call in profile.calls:
        if call.workload:
            times[key((call.workload, call.rows))] += call.duration
    return times


def as_ranges(best: Mapping[int, Settings]) -> list[Settings]:
    """Each size's settings reach halfway to the next size, on a logarithmic scale."""
    sizes = sorted(best)
    ranges = [
        {"max_rows": math.isqrt(rows * following), **best[rows]}
        for rows, following in zip(sizes, sizes[1:], strict=False)
        if best[rows] != best[following]
    ]
    return [*ranges, best[sizes[-1]]]


class _Search:
    def __init__(
        self,
        build: Callable[[Path | None], VM],
        input_sets: Sequence[Inputs],
        file: Path,
        report: Callable[[str], None],
    ) -> None:
        self._file, self.trials = file, 0
        self._build, self._input_sets, self._report = build, input_sets, report
        self._untuned = build(None)
        times = [_times(self._untuned, inputs, _whole) for inputs in input_sets]
        self._largest = input_sets[max(range(len(times)), key=lambda i: times[i]["", 0])]
        names = sorted({name for each in times for name, _ in each if name})
        self._tried: dict[str, list[tuple[float, Settings]]] = {name: [] for name in names}
        self._trial_seconds = 0.0
        report(f"{len(names)} workloads")

    def explore(self, deadline: float) -> None:
        candidates = {name: _candidates(name) for name in self._tried}
        steps = max(map(len, candidates.values()), default=0)
        for step in range(steps):
            if step > 0 and time.monotonic() + 2 * self._trial_seconds > deadline:
                break
            self._report(f"trial {step + 1} of {steps}, on the largest input")
            self._try({name: own[step] for name, own in candidates.items() if step < len(own)})
        if self.trials > 1:
            self._report("combining the settings that helped")
            self._try({name: self._combined(name) for name in self._tried})

    def choose(self, deadline: float) -> Ranges:
        best: dict[str, dict[int, tuple[float, Settings]]] = defaultdict(dict)
        ranked = {name: sorted(own, key=lambda t: t[0]) for name, own in self._tried.items()}
        for rank in range(min(_FINALISTS, self.trials)):
            if rank > 0 and time.monotonic() + 2 * self._trial_seconds > deadline:
                break
            self._report(f"finalist {rank + 1}, on every input")
            finalists = {name: own[rank][1] for name, own in ranked.items() if rank < len(own)}
            ratios = self._ratios(
                {n: [s] for n, s in finalists.items()}, self._input_sets, _rounded
            )
            for (name, rows), ratio in ratios.items():
                if name in finalists:
                    so_far = best[name].setdefault(rows, (_WORTH_KEEPING, {}))
                    best[name][rows] = (ratio, finalists[name]) if ratio < so_far[0] else so_far
        return {
            name: as_ranges({rows: settings for rows, (_, settings) in own.items()})
            for name, own in best.items()
        }

    def check(self, ranges: Ranges) -> list[float]:
        self._report("checking the record")
        tuned = self._compiled(ranges)
        return [1 / self._compare(tuned, [inputs], _whole)["", 0] for inputs in self._input_sets]

    def _try(self, candidates: Mapping[str, Settings]) -> None:
        ratios = self._ratios({n: [s] for n, s in candidates.items()}, [self._largest], _whole)
        self.trials += 1
        for name, settings in candidates.items():
            if all(settings != earlier for _, earlier in self._tried[name]):
                self._tried[name].append((ratios.get((name, 0), 1.0), settings))

    def _combined(self, name: str) -> Settings:
        helpful = sorted((t for t in self._tried[name] if t[0] < 1), key=lambda t: -t[0])
        return {knob: value for _, settings in helpful for knob, value in settings.items()}

    def _compiled(self, ranges: Ranges) -> VM:
        with reporting_failure(self._file):
            self._file.write_bytes(_record(ranges, None))
        return self._build(self._file)

    def _ratios(
        self, ranges: Ranges, input_sets: Sequence[Inputs], key: Callable[[Size], Size]
    ) -> dict[Size, float]:
        start = time.monotonic()
        ratios = self._compare(self._compiled(ranges), input_sets, key)
        self._trial_seconds = time.monotonic() - start
        return ratios

    def _compare(
        self, tuned: VM, input_sets: Sequence[Inputs], key: Callable[[Size], Size]
    ) -> dict[Size, float]:
        """The tuned time over the untuned one, in turns so that a busy machine slows both."""
        ratios: dict[Size, list[float]] = defaultdict(list)
        for inputs in input_sets:
            tuned.run(inputs)
            rounds, until = 0, time.monotonic() + 0.3
            while rounds < _LEAST_ROUNDS or time.monotonic() < until:
                before, after = (self._settled(vm, inputs, key) for vm in (self._untuned, tuned))
                for size in before.keys() & after.keys():
                    ratios[size].append(after[size] / max(before[size], 1e-9))
                rounds += 1
        return {size: median(each) for size, each in ratios.items()}

    @staticmethod
    def _settled(vm: VM, inputs: Inputs, key: Callable[[Size], Size]) -> dict[Size, float]:
        time.sleep(0.003)  # The other VM's threads stop spinning.
        return _times(vm, inputs, key)


def _whole(size: Size) -> Size:
    return size[0], 0


def _rounded(size: Size) -> Size:
    """Sizes within a factor of two share their settings."""
    return size[0], 1 << size[1].bit_length() >> 1
