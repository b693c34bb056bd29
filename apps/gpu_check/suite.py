"""Runs tests in a process for each core, and goes on in a new one after each failure or crash."""

import sys
from collections import Counter
from collections.abc import Sequence

from .channel import Record
from .check import Check, together
from .jobs import Command
from .results import State

PYTEST = [
    *(sys.executable, "-m", "pytest", "-p", "apps.gpu_check.shard", "-p", "no:cacheprovider"),
    *("-qq", "--tb=short", "--no-summary", "--continue-on-collection-errors"),
]


class Suite:
    """`arguments` choose the tests. `prefix` is a program to run pytest under."""

    def __init__(
        self, check: Check, title: str, arguments: Sequence[str], prefix: Command = ()
    ) -> None:
        self._check, self._title = check, title
        self._command = [*prefix, *PYTEST, *arguments]
        self._counts: Counter[str] = Counter()
        self._total = 0
        self._broken: set[str] = set()

    async def run(self, shards: int) -> None:
        self._note(State.UNFINISHED)
        await together(*(self._run_shard(index, shards) for index in range(shards)))
        is_whole = 0 < self._total == self._counts.total() and not self._broken
        self._note(State.PASSED if is_whole and not self._counts["failed"] else State.FAILED)

    def _note(self, state: State) -> None:
        counts = [f"{self._counts[each]} {each}" for each in ("passed", "failed", "skipped")]
        self._check.results.note(self._title, state, f"{', '.join(counts)}, of {self._total}")

    async def _run_shard(self, index: int, shards: int) -> None:
        results, title = self._check.results, f"{self._title}, part {index + 1}"
        done, current, has_failed = 0, "", False

        def follow(record: Record) -> None:
            nonlocal done, current, has_failed
            match record:
                case {"total": total}:
                    self._total = total
                case {"broken": file, "reason": reason} if file not in self._broken:
                    self._broken.add(file)
                    results.note(f"{self._title}: {file}", State.FAILED, reason)
                case {"started": current}:
                    results.log(title, current)
                    results.note(title, State.UNFINISHED, current)
                case {"outcome": outcome}:
                    if has_failed := outcome == "failed":
                        results.note(f"{self._title}: {current}", State.FAILED, record["reason"])
                    done, current = done + 1, ""
                    self._counts[outcome] += 1
                    self._note(State.UNFINISHED)

        while True:
            has_failed = False
            shard = ["--shard", *map(str, (index, shards, done))]
            _, last = await self._check.run(title, [*self._command, *shard], follow)
            if current:
                follow({"outcome": "failed", "reason": f"its process ended: {last}"})
            if not has_failed:
                break
        if self._total and done == len(range(index, self._total, shards)):
            results.forget(title)
        else:
            results.note(title, State.FAILED, last)
