"""What the command tells its caller besides its results: progress and exit codes."""

import shutil
import sys
import textwrap
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

from supple._text import COLUMNS, printable

_QUIET_SECONDS = 0.5


class ExitCode(IntEnum):
    SUCCESS = 0
    FAILURE = 1
    USAGE = 2
    MISMATCH = 3
    UNSUPPORTED = 4
    INCONCLUSIVE = 5
    ROUNDING = 6


def wrapped(text: str) -> list[str]:
    """As lines that fit a terminal."""
    return textwrap.wrap(printable(text), COLUMNS, break_on_hyphens=False)


class Status:
    """A line on a terminal that says what is going on. It shows once work has taken a while."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._text = ""
        self._start = 0.0
        self._is_drawn = False

    @contextmanager
    def during(self, text: str) -> Iterator[None]:
        self._start = time.monotonic()
        self.update(text)
        try:
            yield
        finally:
            self.clear()

    def update(self, text: str) -> None:
        self._text = printable(text)

    def log(self, line: str) -> None:
        """Prints a line that stays."""
        with self._lock:
            self._erase()
            print(printable(line), file=sys.stderr)

    def draw(self) -> None:
        with self._lock:
            seconds = time.monotonic() - self._start
            if self._text and seconds > _QUIET_SECONDS and sys.stderr.isatty():
                line = f"{seconds:4.0f} s  {self._text}"[: shutil.get_terminal_size().columns - 1]
                print(f"\r{line}\x1b[K", end="", file=sys.stderr, flush=True)
                self._is_drawn = True

    def clear(self) -> None:
        with self._lock:
            self._text = ""
            self._erase()

    def _erase(self) -> None:
        if self._is_drawn:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
            self._is_drawn = False


status = Status()
