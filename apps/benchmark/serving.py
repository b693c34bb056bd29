"""Measures throughput and latency under concurrent clients, and prints Markdown tables.

Each client is a thread that sends its next request as soon as it has the last answer. A request is
a slice of the model's large input, of a length that is uniform on a log scale. Supple has one VM in
throughput mode. ONNX Runtime runs in each of its ways to arrange threads.
"""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import TypeVar

import numpy as np
import onnxruntime

import supple

from . import workloads
from .agreement import require_agreement
from .engines import ONNX_RUNTIME, SUPPLE, Arrays, Runner, open_onnxruntime
from .report import benchmark_parser, conditions, figure, positive, table
from .timing import REST_SECONDS, interleave

REQUESTS = 256

Engine = TypeVar("Engine")


@dataclass(frozen=True)
class Arrangement:
    """ONNX Runtime's sessions and threads."""

    shared: bool
    intra: int = 1
    inter: int = 1
    spinning: bool = False

    def __str__(self) -> str:
        sessions = "one session" if self.shared else "a session each"
        spinning = ", spinning" if self.spinning else ""
        return f"{ONNX_RUNTIME}: {sessions}, intra {self.intra}, inter {self.inter}{spinning}"

    def open(self, model: Path, clients: int) -> list[Runner]:
        if self.shared:
            return [self._session(model)] * clients
        return [self._session(model) for _ in range(clients)]

    def _session(self, model: Path) -> Runner:
        options = onnxruntime.SessionOptions()
        options.inter_op_num_threads = self.inter
        if self.inter > 1:
            options.execution_mode = onnxruntime.ExecutionMode.ORT_PARALLEL
        for pool in ("intra_op", "inter_op"):
            options.add_session_config_entry(f"session.{pool}.allow_spinning", f"{self.spinning:d}")
        return open_onnxruntime(model, self.intra, options)


def arrangements(threads: int) -> Iterator[Arrangement]:
    for shared in (True, False):
        yield Arrangement(shared)
        for spinning in (False, True):
            yield Arrangement(shared, intra=threads, spinning=spinning)
    for spinning in (False, True):
        yield Arrangement(shared=True, inter=threads, spinning=spinning)


def make_requests(inputs: Arrays, longest: int) -> list[Arrays]:
    random = np.random.default_rng(0)
    rows = min(map(len, inputs.values()))
    lengths = random.permutation(np.geomspace(1, min(longest, rows), REQUESTS).round().astype(int))
    starts = random.integers(0, rows - lengths, endpoint=True)
    return [
        {name: x[start : start + length].copy() for name, x in inputs.items()}
        for start, length in zip(starts, lengths, strict=True)
    ]


def serve(runners: Sequence[Runner], requests: Sequence[Arrays], seconds: float) -> list[float]:
    """One turn. Returns the requests a second, and the median and 99th percentile of latency."""
    time.sleep(REST_SECONDS)
    opened: list[float] = []
    gate = threading.Barrier(len(runners), lambda: opened.append(time.perf_counter()))

    def client(number: int) -> list[float]:
        run, latencies = runners[number], []
        stream = islice(cycle(requests), number * len(requests) // len(runners), None)
        gate.wait()
        # A request is due when the last one returns, so no wait for a processor goes uncounted.
        last = opened[0]
        while last < opened[0] + seconds:
            run(next(stream))
            now = time.perf_counter()
            latencies.append(now - last)
            last = now
        return latencies

    with ThreadPoolExecutor(len(runners)) as pool:
        by_client = list(pool.map(client, range(len(runners))))
    latencies = np.concatenate(by_client)
    return [len(latencies) / max(map(sum, by_client)), *np.percentile(latencies, [50, 99])]


def compare(engines: dict[str, Engine], turn: Callable[[Engine], list[float]], rounds: int) -> str:
    """Each figure is the median over the rounds."""
    turns = interleave({name: partial(turn, each) for name, each in engines.items()}, rounds)
    results = {name: np.median(each, axis=0) for name, each in turns.items()}
    rows = [
        [name, figure(rate), figure(1e3 * median), figure(1e3 * tail)]
        for name, (rate, median, tail) in results.items()
    ]
    rate, _, tail = results.pop(SUPPLE)
    best_rate, _, its_tail = max(results.values(), key=lambda result: float(result[0]))
    least_tail = min(result[2] for result in results.values())
    return (
        f"{table(['engine', 'requests a second', 'p50, ms', 'p99, ms'], rows)}\n\n"
        f"Over {ONNX_RUNTIME}'s fastest arrangement, Supple's throughput is {rate / best_rate:.2f} "
        f"and its p99 is {tail / its_tail:.2f}. Over the lowest p99 of any, it is "
        f"{tail / least_tail:.2f}."
    )


def main() -> int:
    parser = benchmark_parser(__doc__)
    parser.set_defaults(threads=len(os.sched_getaffinity(0)), rounds=5)
    parser.add_argument("model", type=Path, help="a model's folder in the zoo, such as ZOO/ranker")
    parser.add_argument("--clients", type=positive, nargs="+", default=[2, 16], help="default 2 16")
    parser.add_argument("--longest", type=positive, default=1000, help="in rows (default 1000)")
    parser.add_argument("--seconds", type=float, default=0.75, help="of a turn (default 0.75)")
    args = parser.parse_args()

    workload = workloads.from_zoo(args.model)
    requests = make_requests(workload.input_sets["bench-large"], args.longest)
    exe, most = supple.compile(workload.model), max(args.clients)
    engines: dict[str, list[Runner]] = {SUPPLE: [supple.VM(exe, mode="throughput").run] * most}
    engines |= {str(each): each.open(workload.model, most) for each in arrangements(args.threads)}

    samples = {f"request {number}": request for number, request in enumerate(requests)}
    require_agreement(engines[SUPPLE][0], engines[str(Arrangement(shared=True))][0], samples)
    longest = max(requests, key=lambda request: sum(x.size for x in request.values()))
    for runners in engines.values():
        for run in runners:
            run(longest)  # Its memory pool grows.

    print(conditions(["supple", "onnxruntime"], args.threads, args.rounds))
    turn = partial(serve, requests=requests, seconds=args.seconds)
    for clients in args.clients:
        chosen = {name: runners[:clients] for name, runners in engines.items()}
        print(f"\n{clients} clients:\n\n{compare(chosen, turn, args.rounds)}", flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
