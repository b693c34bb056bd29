"""Supple beside ONNX Runtime on one model, within a limit on the time that all of it takes."""

import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from supple._bench.timing import Rounds, time_in_turns
from supple._compile import compile
from supple._core import DeadlineExceeded, Error
from supple._flat import flatten
from supple._inspect import inspect
from supple._made_up.realistic import OutOfTime
from supple._text import listed
from supple._verify.compare import compare
from supple._verify.coverage import nan_shares
from supple._verify.examiner import SEED, Examiner, as_compiled
from supple._verify.reference import Reference, as_it_takes
from supple._vm import VM

_LEAST_SHARE = 0.25
"""Of the time limit. Runs get so much, however long compiling and loading took."""
_PEER_PATIENCE = 3
"""How many times as long as Supple's a first run of ONNX Runtime may take."""
_EXAMINING = (1.5, 4, 3, 6)
"""What an examination costs, in compilations, loads of ONNX Runtime, and runs of each engine."""

Values = Mapping[str, Any]


class Verdict(Enum):
    SAME = auto()
    """They agree, or differ only where either is right."""
    UNKNOWN = auto()
    DIFFERENT = auto()


@dataclass(frozen=True)
class First:
    """Both engines' first run on some inputs."""

    inputs: Values
    ours: Values
    theirs: Values
    seconds: tuple[float, float]


class Contest:
    """Both have the same number of threads. `cleanup` takes what an examination leaves behind."""

    def __init__(
        self,
        model: Path | bytes,
        reference: Path | bytes,
        options: Mapping[str, Any],
        threads: int | None,
        tolerance: float | None,
        limit: float,
        progress: Callable[[str], None],
        cleanup: ExitStack,
    ) -> None:
        start = time.perf_counter()
        progress("compiling")
        self.exe = compile(model, **options)
        self._vm = VM(self.exe, threads)
        self.threads = self._vm.threads
        compiled = time.perf_counter()
        progress("loading the model into ONNX Runtime")
        self.peer = Reference(reference, optimized=True, threads=self.threads)
        loaded = time.perf_counter()
        self.load_seconds = compiled - start, loaded - compiled
        self._limit = limit
        # A tenth is left for starting Python, and for a run that is stopped only between kernels.
        self._deadline = max(start + 0.9 * limit, loaded + _LEAST_SHARE * limit)
        self._reference = reference
        self._options = options
        self._tolerance = tolerance
        self._examiner = Examiner(model, reference, options, None, tolerance, progress, cleanup)
        self._firsts: list[First] = []

    def trial(self, inputs: Values, patience: float | None) -> Values:
        """Runs both engines once, and gives Supple's outputs."""
        inputs = as_it_takes(inputs, self.exe.inputs)
        start = time.perf_counter()
        ours = self._within(patience, "Supple", lambda t: self._vm.run(inputs, timeout=t))
        middle = time.perf_counter()
        theirs = self._within(
            patience and _PEER_PATIENCE * patience,
            f"Supple ran the model in {middle - start:.3g} s, but ONNX Runtime",
            partial(self.peer.run, inputs),
        )
        if missing := [name for name in ours if name not in theirs]:
            raise Error(f"the reference has no output '{missing[0]}'")
        seconds = middle - start, time.perf_counter() - middle
        self._firsts.append(First(inputs, ours, as_compiled(theirs, self._options), seconds))
        return ours

    def first_run(self, outputs: Values) -> First:
        """That for which `trial` gave `outputs`."""
        return next(each for each in self._firsts if each.ours is outputs)

    def times(self, first: First, seconds: float, sets_left: int) -> list[Rounds] | None:
        """Supple's and ONNX Runtime's. None if there is no time for another run of both."""
        left = self._left() / sets_left
        if sum(first.seconds) > left:
            return None
        engines = partial(self._vm.run, dict(first.inputs)), self.peer.bare_run(first.inputs)
        differs = compare(first.ours, first.theirs, self._tolerance).difference
        return time_in_turns(engines, seconds, time.perf_counter() + left / (3 if differs else 1))

    def check(self, first: First) -> tuple[Verdict, str]:
        result = compare(first.ours, first.theirs, self._tolerance)
        if result.difference:
            return self._examine(first, result.difference)
        shares = nan_shares({name: first.theirs[name] for name in first.ours})
        if blank := [f"'{name}'" for name, share in shares.items() if share == 1]:
            return Verdict.UNKNOWN, f"Both give only NaN for {listed(blank)}, which shows nothing."
        if all(array.size == 0 for _, array in flatten(first.ours)):
            return Verdict.SAME, "All results are empty in both. Real inputs would show more."
        return Verdict.SAME, f"The results agree, to within {result.error:.1e}."

    def _examine(self, first: First, difference: str) -> tuple[Verdict, str]:
        steps = zip(_EXAMINING, (*self.load_seconds, *first.seconds), strict=True)
        if sum(count * seconds for count, seconds in steps) > self._left():
            if self._draws_random_numbers():
                return Verdict.UNKNOWN, (
                    "The model draws random numbers, and there was no time to check the results "
                    "with the same ones in both. Run supple verify, or raise --time-limit."
                )
            return Verdict.UNKNOWN, (
                f"The results differ: {difference}. There was no time to see whether rounding "
                "explains that. Run supple verify, or raise --time-limit."
            )
        try:
            got = VM(self.exe, self.threads, seed=SEED).run(first.inputs)
            plain = as_compiled(self._plain.run(first.inputs), self._options)
            if not (result := compare(got, plain, self._tolerance)).difference:
                return Verdict.SAME, (
                    f"The results agree, to within {result.error:.1e}, with those of ONNX Runtime "
                    "without its optimizations, which change its own."
                )
            explanation = self._examiner.examine(first.inputs, got).explanation
        except Error as error:
            return Verdict.DIFFERENT, (
                f"The results differ: {difference}. Could not tell whether rounding or ties "
                f"explain it: {error}"
            )
        if explanation:
            return Verdict.SAME, f"The results differ only by {explanation}."
        return Verdict.DIFFERENT, f"The results differ: {difference}. Run supple verify."

    def _draws_random_numbers(self) -> bool:
        steps = inspect(self.exe).to_dict()["graph"]
        return any("random_key" in step.get("operators", ()) for step in steps)

    @cached_property
    def _plain(self) -> Reference:
        return Reference(self._reference, threads=self.threads)

    def _left(self) -> float:
        return max(self._deadline - time.perf_counter(), 0)

    def _within(self, patience: float | None, who: str, run: Callable[[float], Values]) -> Values:
        left = self._left()
        try:
            return run(min(patience or left, left))
        except DeadlineExceeded as error:
            if patience and patience < left:
                raise
            raise OutOfTime(
                f"{who} had not finished a run when the {self._limit:g} s were up: raise "
                "--time-limit, or give smaller --shapes"
            ) from error
