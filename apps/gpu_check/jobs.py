"""Runs processes side by side, follows what they say, and stops the others while one is timed."""

import asyncio
import os
import signal
from asyncio.subprocess import PIPE, STDOUT, Process
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from .channel import Record, split

ROOT = Path(__file__).parents[2]
LONGEST_LINE = 2**26
DYING_SECONDS = 5

Command = Sequence[str | Path]


@dataclass(frozen=True)
class Job:
    """Each has a process of its own, since a kernel's fault spoils all later calls of CUDA."""

    command: Command
    on_line: Callable[[str], None]
    on_record: Callable[[Record], None]


def signal_all(process: Process, number: signal.Signals) -> None:
    """Also reaches the processes that it has started, such as torch.compile's workers."""
    with suppress(ProcessLookupError):
        os.killpg(process.pid, number)


class Jobs:
    def __init__(self, at_once: int, alone_seconds: float = 40) -> None:
        self.at_once = at_once
        self._slots = asyncio.Semaphore(at_once)
        self._alone_seconds = alone_seconds
        self._floor = asyncio.Lock()
        self._running: set[Process] = set()

    async def run(self, job: Job) -> int:
        """Gives the exit status. Cancelling it kills the job.

        Raises `TimeoutError` if the job keeps the others stopped for too long.
        """
        async with self._slots:
            async with self._floor:
                process = await asyncio.create_subprocess_exec(
                    *job.command,
                    cwd=ROOT,
                    stdin=PIPE,
                    stdout=PIPE,
                    stderr=STDOUT,
                    process_group=0,
                    limit=LONGEST_LINE,
                )
                self._running.add(process)
            try:
                await self._follow(job, process)
                return await process.wait()
            finally:
                self._running.remove(process)
                signal_all(process, signal.SIGKILL)
                # A process that is stuck in the driver may not die.
                with suppress(TimeoutError):
                    await asyncio.wait_for(process.communicate(), DYING_SECONDS)

    async def _follow(self, job: Job, process: Process) -> None:
        """Returns at the end of the output, or of the time alone."""
        assert process.stdin and process.stdout
        async for line in process.stdout:
            text, record = split(line.decode(errors="replace").rstrip())
            if text:
                job.on_line(text)
            match record:
                case {"alone": True}:
                    async with self._alone(process):
                        process.stdin.write(b"\n")
                        await self._follow(job, process)
                case {"alone": False}:
                    return
                case dict():
                    job.on_record(record)

    @asynccontextmanager
    async def _alone(self, process: Process) -> AsyncIterator[None]:
        async with self._floor, asyncio.timeout(self._alone_seconds):
            for other in self._running - {process}:
                signal_all(other, signal.SIGSTOP)
            try:
                yield
            finally:
                for other in self._running:
                    signal_all(other, signal.SIGCONT)
