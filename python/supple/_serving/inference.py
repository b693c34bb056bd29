"""One request, from its arrival to its answer: its bytes, its deadline, and how it ends."""

import asyncio
import time
from collections.abc import Awaitable
from types import TracebackType
from typing import Self

from supple._serving.batching import Values
from supple._serving.limits import Outcome, Refusal, outcome_of
from supple._serving.model import Model
from supple._serving.service import Service, log
from supple._text import byte_count


class Inference:
    """A context that refuses early what it can, and raises a refusal once the time is up.

    The libraries cancel the task of a request whose client has left.
    """

    model: Model

    def __init__(self, service: Service, name: str, version: str = "") -> None:
        self.most_bytes = service.limits.request_bytes
        self._service = service
        self._name, self._version = name, version
        self._start = time.perf_counter()
        self._seconds = service.limits.seconds
        self._held = 0
        self._is_late = False

    def __enter__(self) -> Self:
        try:
            self.model = self._service.model(self._name, self._version)
            self._service.scheduler.require_room()
        except Refusal as refusal:
            self._count(refusal.outcome)
            raise
        task = asyncio.current_task()
        assert task
        self._task = task
        self._timer = task.get_loop().call_later(self._seconds, self._expire)
        return self

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._timer.cancel()
        self.release()
        if self._is_late and self._task.uncancel() == 0:
            self._count(Outcome.TIMEOUT)
            message = f"the request took longer than its limit of {self._seconds:g} s"
            raise Refusal(message, Outcome.TIMEOUT) from None
        outcome = outcome_of(error) if error else Outcome.OK
        self._count(outcome)
        if outcome is Outcome.INTERNAL:
            log.error("a request for '%s' has met a bug in Supple", self._name, exc_info=error)

    def check_size(self, size: int) -> None:
        if size > self.most_bytes:
            message = f"the request is larger than the limit of {byte_count(self.most_bytes)}"
            raise Refusal(message, Outcome.TOO_LARGE)

    def hold(self, size: int) -> None:
        """Counts `size` more bytes as this request's."""
        service = self._service
        self.check_size(self._held + size)
        if service.held + size > service.limits.held_bytes:
            message = f"the server is overloaded: its requests take {byte_count(service.held)}"
            raise Refusal(message, Outcome.UNAVAILABLE)
        self._held += size
        service.held += size

    def release(self) -> None:
        self._service.held -= self._held
        self._held = 0

    def shorten(self, microseconds: object) -> None:
        """Applies a request's own parameter `timeout`, for which 0 means none."""
        if type(microseconds) is not int or microseconds < 0:
            raise Refusal("the parameter 'timeout' must be a whole number of microseconds")
        if 0 < microseconds < 1e6 * self._seconds:
            self._seconds = microseconds / 1e6
            self._timer.cancel()
            left = self._start + self._seconds - time.perf_counter()
            self._timer = self._task.get_loop().call_later(left, self._expire)

    def run(self, inputs: Values) -> Awaitable[Values]:
        return self._service.scheduler.run(self.model, inputs)

    def _expire(self) -> None:
        self._is_late = True
        self._task.cancel()

    def _count(self, outcome: Outcome) -> None:
        # A client's names would make the metrics grow without end.
        label = "" if outcome is Outcome.NOT_FOUND else self._name
        self._service.metrics.count_request(label, outcome, time.perf_counter() - self._start)
