"""Runs jobs within a budget of time, and turns how they end into results."""

import asyncio
import re
import signal
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from .channel import Record
from .jobs import Command, Job, Jobs
from .results import Results, State

# What apps/zoo/export.py and the check's own jobs exit with if they do not apply to the machine.
SKIPPED_STATUS = 3
# compute-sanitizer starts its lines with this, and indents all but the first of a finding.
SANITIZER_MARK = "========="
SANITIZER_FINDING = re.compile(
    SANITIZER_MARK + r" (?!COMPUTE-SANITIZER|\w+ SUMMARY|Target application)(\S.*)"
)


def ending(status: int, last_line: str) -> tuple[State, str]:
    if status < 0:
        return State.FAILED, signal.strsignal(-status) or f"signal {-status}"
    return {0: State.PASSED, SKIPPED_STATUS: State.SKIPPED}.get(status, State.FAILED), last_line


async def within(seconds: float, work: Awaitable[None]) -> None:
    """Cancels `work`, and so kills its jobs, when the time is up or the process is told to end."""
    task = asyncio.ensure_future(work)
    loop = asyncio.get_running_loop()
    loop.call_later(seconds, task.cancel)
    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, task.cancel)
    with suppress(asyncio.CancelledError):
        await task


async def together(*works: Awaitable[object]) -> None:
    """Unlike a plain `gather`, it returns only once all have ended, also if it is cancelled."""
    for result in await asyncio.gather(*works, return_exceptions=True):
        if isinstance(result, BaseException):
            raise result


@dataclass(frozen=True)
class Check:
    jobs: Jobs
    results: Results

    async def run(
        self,
        title: str,
        command: Command,
        on_record: Callable[[Record], None] = lambda record: None,
        on_line: Callable[[str], None] = lambda line: None,
    ) -> tuple[State, str]:
        """Logs the job's output, and tells how it ended. A sanitizer's finding becomes a record."""
        last_line = ""

        def follow(line: str) -> None:
            nonlocal last_line
            self.results.log(title, line)
            if finding := SANITIZER_FINDING.match(line):
                on_record({"finding": finding[1]})
            elif not line.startswith(SANITIZER_MARK):
                last_line = line.strip()
                on_line(last_line)

        try:
            status = await self.jobs.run(Job(command, follow, on_record))
        except TimeoutError:
            return State.FAILED, "it kept the other jobs stopped for too long"
        return ending(status, last_line)

    async def attempt(
        self,
        title: str,
        command: Command,
        on_record: Callable[[Record], None] = lambda record: None,
    ) -> bool:
        """Notes the job's outcome under `title`, with its last line. Tells whether it passed."""
        has_finding = False

        def note(state: State, detail: str) -> None:
            if not has_finding:
                self.results.note(title, state, detail)

        def follow(record: Record) -> None:
            nonlocal has_finding
            if "finding" in record:
                note(State.FAILED, record["finding"])
                has_finding = True
            else:
                on_record(record)

        note(State.UNFINISHED, "")
        state, detail = await self.run(title, command, follow, partial(note, State.UNFINISHED))
        note(state, detail)
        return state is State.PASSED and not has_finding
