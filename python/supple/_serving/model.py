"""One version of a model that is served."""

import math
import time
from collections.abc import Sequence
from functools import cached_property

from supple import _core
from supple._executable import Executable
from supple._serving.batching import Batcher, Request, Result, Values
from supple._serving.tensors import Interface
from supple._vm import VM

_WEIGHT_OF_A_RUN = 1 / 16
"""In the running means."""
_LONG_SECONDS = 0.1


class Model:
    """A request keeps the version that it found, so a replacement disturbs none."""

    def __init__(self, name: str, exe: Executable, memory_limit: int | None = None) -> None:
        self.name = name
        self.level = exe.level
        self.batcher = Batcher(exe)
        self._exe = exe
        self._vm = VM(exe, mode="throughput", memory_limit=memory_limit)
        self._requests = self._elements = self._seconds = 0.0
        self._least_seconds = math.inf

    @cached_property
    def interface(self) -> Interface:
        return Interface(self._exe)

    def estimate(self, request: Request) -> float:
        """Its seconds. That is rather too few than too many, since it may refuse other requests."""
        typical = self._seconds / (self._requests or 1)
        return min(typical, request.elements * self.seconds_per_element)

    @property
    def seconds_per_element(self) -> float:
        """Of late. It is 0 until a run has succeeded."""
        return self._seconds / (self._elements or 1)

    @property
    def seconds_for_a_batch(self) -> float:
        """A batch spreads what every run costs, which is about the time of the shortest.

        Once that is a small part, a larger batch only outgrows the caches and delays its members.
        """
        return min(16 * self._least_seconds, max(4 * self._least_seconds, _LONG_SECONDS))

    def run(self, group: Sequence[Request], stop: _core.Flag) -> list[Result]:
        """Runs requests that have one key, on the caller's thread."""
        start = time.perf_counter()
        results = self.batcher.run(lambda inputs: self._compute(inputs, stop), group)
        if not any(isinstance(each, Exception) for each in results):
            seconds, kept = time.perf_counter() - start, 1 - _WEIGHT_OF_A_RUN
            if any(each.rows for each in group):
                self._least_seconds = min(self._least_seconds, seconds)
            self._seconds = kept * self._seconds + seconds
            self._requests = kept * self._requests + len(group)
            self._elements = kept * self._elements + sum(each.elements for each in group)
        return results

    def _compute(self, inputs: Values, stop: _core.Flag) -> Values:
        return self._vm.run(inputs, should_stop=stop)
