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
        self._failures: set[str] = set()

    async def run(self, shards: int) -> None:
        self._note(State.UNFINISHED)
        await together(*(self._run_shard(index, shards) for index in range(shards)))
        is_whole = 0 < self._total == self._counts.total()
        self._note(State.PASSED if is_whole and not self._failures else State.FAILED)

    def _fail(self, subject: str, reason: str) -> None:
        """The first reason is the cause of any others."""
        if subject not in self._failures:
            self._failures.add(subject)
            self._check.results.note(f"{self._title}: {subject}", State.FAILED, reason)

    def _note(self, state: State) -> None:
        counts = [f"{count} {outcome}" for outcome, count in sorted(self._counts.items())]
        detail = f"{', '.join(counts) or 'none ran'}, of {self._total}"
        self._check.results.note(self._title, state, detail)

    async def _run_shard(self, index: int, shards: int) -> None:
        results, title = self._check.results, f"{self._title}, part {index + 1}"
        done, current, has_failed = 0, "", False

        def follow(record: Record) -> None:
            nonlocal done, current, has_failed
            match record:
                case {"total": total}:
                    self._total = total
                case {"broken": file, "reason": reason}:
                    self._fail(file, reason)
                case {"finding": finding}:
                    self._fail(current or "outside a test", finding)
                case {"started": current}:
                    results.log(title, current)
                    results.note(title, State.UNFINISHED, current)
                case {"outcome": outcome}:
                    if has_failed := outcome == "failed":
                        self._fail(current, record["reason"])
                    results.forget(title)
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
        if not self._total or done < len(range(index, self._total, shards)):
            results.note(title, State.FAILED, last)
