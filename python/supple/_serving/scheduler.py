"""The queue between the event loop and the threads that compute."""

import asyncio
import math
import os
import threading
import time
from collections import deque
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice

from supple import _core
from supple._serving.batching import Request, Result, Values
from supple._serving.limits import Limits, Outcome, Refusal
from supple._serving.metrics import Metrics
from supple._serving.model import Model

_NICENESS = 5
"""Of workers that share their processors with the network, so that refusals stay quick."""
_MOST_EXAMINED = 128
"""Of the queue, for one batch."""


@dataclass(slots=True)
class _Run:
    waiting: int
    """How many clients still want it."""
    stop: _core.Flag = field(default_factory=_core.Flag)


@dataclass(slots=True, eq=False)
class _Job:
    model: Model
    request: Request
    answer: "asyncio.Future[Result]"
    estimate: float
    arrival: float
    run: _Run | None = None


class Scheduler:
    """Workers take requests in their order of arrival, each with those that may join it.

    No worker waits for a batch to fill: batches form only while all are busy.
    """

    def __init__(
        self, workers: int, limits: Limits, metrics: Metrics, processors: Collection[int] = ()
    ) -> None:
        self._workers = workers
        self._limits = limits
        self._metrics = metrics
        self._queue: deque[_Job] = deque()
        self._backlog = 0.0  # The estimates of the queue, added up.
        self._changed = threading.Condition(threading.Lock())
        self._is_closed = False
        metrics.watch_queue(self._queue.__len__)
        for number in range(workers):
            # With a processor for each, none moves.
            own = [sorted(processors)[number]] if workers == len(processors) else processors
            threading.Thread(
                target=self._work, args=(own,), name="supple-worker", daemon=True
            ).start()

    def close(self) -> None:
        """The workers end once the queue is empty."""
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()

    def require_room(self) -> None:
        """A request that would mostly wait is refused at once, so that those taken on succeed."""
        wait = self._backlog / self._workers
        if len(self._queue) >= self._limits.queue:
            why = f"{len(self._queue)} requests are waiting, which is the limit"
        elif wait > self._limits.seconds / 2 and self._is_stalled():
            why = f"the request would wait {wait:.3g} s of its {self._limits.seconds:g} s"
        else:
            return
        raise Refusal(f"the server is overloaded: {why}", Outcome.UNAVAILABLE)

    async def run(self, model: Model, inputs: Values) -> Values:
        """Cancelling this takes the request from the queue, or stops its run."""
        self.require_room()
        answer: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        request = model.batcher.examine(inputs)
        job = _Job(model, request, answer, model.estimate(request), time.perf_counter())
        with self._changed:
            self._queue.append(job)
            self._backlog += job.estimate
            self._changed.notify()
        try:
            result = await answer
        except asyncio.CancelledError:
            self._abandon(job)
            raise
        if not isinstance(result, Exception):
            return result
        try:
            raise result
        finally:
            del result, job, answer  # They would form a cycle with the traceback.

    def _is_stalled(self) -> bool:
        """Estimates follow the latest requests, so they count once the queue bears them out."""
        with self._changed:
            waited = time.perf_counter() - self._queue[0].arrival if self._queue else 0
        return waited > self._limits.seconds / 100

    def _abandon(self, job: _Job) -> None:
        with self._changed:
            if job.run is None:
                self._remove(job)
            else:
                job.run.waiting -= 1
                job.run.stop.set(job.run.waiting == 0)

    def _remove(self, job: _Job) -> None:
        self._queue.remove(job)
        self._backlog = self._backlog - job.estimate if self._queue else 0

    def _work(self, processors: Collection[int]) -> None:
        if processors:
            os.sched_setaffinity(0, processors)
        else:
            os.nice(_NICENESS)  # On Linux, that is for this thread alone.
        while self._run_next():
            pass

    def _run_next(self) -> bool:
        """A function of its own, so that a worker at rest holds no request and no old model."""
        with self._changed:
            self._changed.wait_for(lambda: self._queue or self._is_closed)
            if not self._queue:
                return False
            jobs = self._next_batch()
            run = _Run(len(jobs))
            for job in jobs:
                self._remove(job)
                job.run = run
        model, start = jobs[0].model, time.perf_counter()
        results = model.run([job.request for job in jobs], run.stop)
        waits = [start - job.arrival for job in jobs]
        self._metrics.count_run(model.name, waits, time.perf_counter() - start)
        with suppress(RuntimeError):  # The loop has been closed.
            jobs[0].answer.get_loop().call_soon_threadsafe(_deliver, jobs, results)
        return True

    def _next_batch(self) -> list[_Job]:
        first = self._queue[0]
        model, key = first.model, first.request.key
        # The other workers keep their share of the queue.
        most = min(self._limits.batch, math.ceil(len(self._queue) / self._workers))
        if key is None or most == 1 or model.seconds_per_element == 0:
            return [first]
        seconds = min(model.seconds_for_a_batch, self._limits.seconds / 10)
        elements = seconds / model.seconds_per_element - first.request.elements
        rows = model.batcher.most_rows - first.request.rows
        jobs = [first]
        for job in islice(self._queue, 1, _MOST_EXAMINED):
            request = job.request
            fits = request.elements <= elements and request.rows <= rows
            if fits and job.model is model and request.key == key:
                jobs.append(job)
                elements -= request.elements
                rows -= request.rows
                if len(jobs) == most:
                    break
        return jobs


def _deliver(jobs: Sequence[_Job], results: Sequence[Result]) -> None:
    for job, result in zip(jobs, results, strict=True):
        if not job.answer.done():
            job.answer.set_result(result)
