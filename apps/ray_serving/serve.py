"""Serves a saved executable over HTTP with Ray Serve, on this machine's loopback address.

A request is a JSON object with a nested list for each input, or an object for a map, and so is
the response.
"""

import argparse
import asyncio
import json
import socket
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from ray import serve
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

import supple
from apps.benchmark.report import positive

from .arrays import to_input
from .batching import Result, Values, run_batched
from .local import LOOPBACK, local_ray


class Model:
    """One replica. Ray pickles the executable to it, so its machine needs no file."""

    def __init__(self, exe: supple.Executable, threads: int, max_batch: int, wait: float) -> None:
        self._ports = {port.name: port for port in exe.inputs}
        self._vm = supple.VM(exe, threads)
        self._run_batch.set_max_batch_size(max_batch)
        self._run_batch.set_batch_wait_timeout_s(wait)

    @serve.batch  # type: ignore[untyped-decorator]
    async def _run_batch(self, requests: list[Values]) -> list[Result]:
        # An error is returned, since one that is raised here would fail the whole batch.
        return await asyncio.to_thread(run_batched, self._vm, requests)

    async def run(self, inputs: Values) -> Values:
        """As `VM.run`, for callers that have the deployment's handle."""
        result: Result = await self._run_batch(inputs)
        if isinstance(result, supple.Error):
            raise result
        return result

    async def __call__(self, request: Request) -> Response:
        headers = {"Replica": serve.get_replica_context().replica_id.to_full_id_str()}
        try:
            outputs = await self.run(self._parse(await request.body()))
        except supple.Error as error:
            return JSONResponse({"error": str(error)}, 400, headers)
        # JSONResponse would refuse NaN and the infinities.
        text = json.dumps(outputs, default=np.ndarray.tolist)
        return Response(text, headers=headers, media_type="application/json")

    def _parse(self, body: bytes) -> Values:
        try:
            fields = json.loads(body)
        except (ValueError, RecursionError) as error:
            raise supple.Error(f"the request is not JSON: {error}") from None
        if not isinstance(fields, dict):
            raise supple.Error("the request must be a JSON object with a field for each input")
        if unknown := sorted(fields.keys() - self._ports.keys()):
            raise supple.Error(f"the model has no input {unknown[0]!r}, only {list(self._ports)}")
        return {name: to_input(self._ports[name], value) for name, value in fields.items()}


def application(
    exe: supple.Executable, replicas: int = 2, threads: int = 1, max_batch: int = 1, wait: float = 0
) -> Any:
    """What `serve.run` takes, on any cluster.

    Raise `max_batch` only for a model that treats the rows of its first axis independently. A
    batch is what arrived while the last one ran, and within `wait` seconds of its first request.
    """
    deployment = serve.deployment(
        Model,
        num_replicas=replicas,
        # One batch runs while the next one gathers.
        max_ongoing_requests=2 * max_batch,
        ray_actor_options={"num_cpus": threads},
    )
    return deployment.bind(exe, threads, max_batch, wait)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a saved executable")
    parser.add_argument("--port", type=positive, default=8000, help="default 8000")
    parser.add_argument("--replicas", type=positive, default=2, help="default 2")
    parser.add_argument("--threads", type=positive, default=1, help="of each replica (default 1)")
    parser.add_argument(
        "--max-batch",
        type=positive,
        default=1,
        help="how many requests may run as one; only for a model whose rows are independent",
    )
    parser.add_argument("--wait", type=float, default=0, help="seconds for a batch to fill")
    args = parser.parse_args()
    if not args.wait >= 0:
        parser.error("--wait must not be negative")
    try:
        exe = supple.load(args.model)
        supple.VM(exe)  # Ray would try a replica again and again before it gave the cause.
        socket.create_server((LOOPBACK, args.port)).close()
    except (supple.Error, OSError, OverflowError) as error:
        parser.exit(1, f"{error}\n")

    with local_ray(args.replicas * args.threads), suppress(KeyboardInterrupt):
        serve.start(http_options={"host": LOOPBACK, "port": args.port})
        serve.run(application(exe, args.replicas, args.threads, args.max_batch, args.wait))
        print(f"Serving on http://{LOOPBACK}:{args.port}/ until Ctrl-C", flush=True)
        # An endless wait would miss a signal that one of Ray's threads receives.
        while True:
            time.sleep(0.5)
    return 0


if __name__ == "__main__":
    sys.exit(main())
