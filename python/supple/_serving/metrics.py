"""What a server counts, for Prometheus."""

from collections.abc import Callable, Sequence
from functools import cache

import prometheus_client as prometheus

from supple._serving.limits import Outcome

CONTENT_TYPE = prometheus.CONTENT_TYPE_PLAIN_0_0_4

_SECONDS = [step * 10**power for power in range(-3, 2) for step in (1, 2.5, 5)]


class Metrics:
    def __init__(self) -> None:
        registry = self._registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=registry)

        # Finding the child for some labels takes longer than counting.
        def counter(name: str, meaning: str) -> Callable[[str, str], prometheus.Counter]:
            labels = ["model", "outcome"]
            return cache(prometheus.Counter(name, meaning, labels, registry=registry).labels)

        def histogram(
            name: str, meaning: str, buckets: Sequence[float] = _SECONDS
        ) -> Callable[[str], prometheus.Histogram]:
            made = prometheus.Histogram(
                name, meaning, ["model"], registry=registry, buckets=buckets
            )
            return cache(made.labels)

        self._requests = counter("supple_requests", "Inference requests, by how they ended")
        self._loads = counter("supple_model_loads", "Attempts to load or replace a model")
        self._latency = histogram("supple_request_seconds", "From arrival to a successful answer")
        self._wait = histogram("supple_queue_seconds", "How long a request waited for a worker")
        self._run = histogram("supple_run_seconds", "How long a batch ran")
        self._batch = histogram("supple_batch_requests", "Requests in a run", [1, 2, 4, 8, 16, 32])
        self._queued = prometheus.Gauge(
            "supple_queued_requests", "Requests that wait for a worker", registry=registry
        )
        self._model = prometheus.Info(
            "supple_model", "The level of processor whose kernels run", ["model"], registry=registry
        )

    def text(self) -> bytes:
        return prometheus.generate_latest(self._registry)

    def watch_queue(self, length: Callable[[], int]) -> None:
        self._queued.set_function(length)

    def count_request(self, model: str, outcome: Outcome, seconds: float) -> None:
        self._requests(model, outcome.name.lower()).inc()
        if outcome is Outcome.OK:
            self._latency(model).observe(seconds)

    def count_run(self, model: str, waits: Sequence[float], seconds: float) -> None:
        self._run(model).observe(seconds)
        self._batch(model).observe(len(waits))
        for wait in waits:
            self._wait(model).observe(wait)

    def count_load(self, model: str, level: str | None) -> None:
        """`level` is None if it has failed."""
        self._loads(model, "ok" if level else "failed").inc()
        if level:
            self._model.labels(model).info({"level": level})
