"""What a server takes on, and how it refuses the rest."""

import os
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

from supple import _core

MIB = 1 << 20
_LONGEST_MESSAGE = 1000
"""A message may quote a request, and gRPC sends it in a header."""


@dataclass(frozen=True)
class Limits:
    request_bytes: int = 64 * MIB
    queue: int = 256
    """Requests that wait for a worker."""
    seconds: float = 30
    """From a request's arrival to its answer."""
    batch: int = 32
    """Requests that run as one."""
    memory: int | None = None
    """Bytes for the tensors of one run. By default, the workers share half of all memory."""

    @property
    def held_bytes(self) -> int:
        """Of all the requests that have not been answered yet."""
        return max(8 * self.request_bytes, 512 * MIB)

    def memory_for_each(self, workers: int) -> int:
        total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        for file in ("memory.max", "memory/memory.limit_in_bytes"):  # A container's limit
            with suppress(OSError, ValueError):
                total = min(total, int(Path("/sys/fs/cgroup", file).read_text()))
        return self.memory or total // (2 * workers)


class Outcome(Enum):
    """How a request ends, with the status in HTTP and in gRPC."""

    OK = 200, "OK"
    INVALID = 400, "INVALID_ARGUMENT"
    NOT_FOUND = 404, "NOT_FOUND"
    TOO_LARGE = 413, "RESOURCE_EXHAUSTED"
    ABANDONED = 499, "CANCELLED"
    INTERNAL = 500, "INTERNAL"
    UNAVAILABLE = 503, "UNAVAILABLE"
    TIMEOUT = 504, "DEADLINE_EXCEEDED"

    def __init__(self, http: int, grpc: str) -> None:
        self.http = http
        self.grpc = grpc


class Refusal(_core.Error):
    def __init__(self, message: str, outcome: Outcome = Outcome.INVALID) -> None:
        super().__init__(message)
        self.outcome = outcome


def outcome_of(error: BaseException) -> Outcome:
    if isinstance(error, Refusal):
        return error.outcome
    if isinstance(error, _core.OutOfMemory | MemoryError):
        return Outcome.TOO_LARGE
    if isinstance(error, _core.Error) and not isinstance(error, _core.InternalError):
        return Outcome.INVALID
    return Outcome.INTERNAL if isinstance(error, Exception) else Outcome.ABANDONED


def message_of(error: BaseException) -> str:
    """For a client: valid Unicode, and of a bounded length."""
    text = str(error)
    if not isinstance(error, _core.Error):
        is_bug = not isinstance(error, MemoryError)
        text = f"internal error (a bug in Supple): {error!r}" if is_bug else "out of memory"
    if len(text) > _LONGEST_MESSAGE:
        text = f"{text[: _LONGEST_MESSAGE // 2]}...{text[-_LONGEST_MESSAGE // 2 :]}"
    return text.encode(errors="backslashreplace").decode()
