"""The application of `supple serve` on Ray Serve. As a command, it runs on this machine alone."""

import argparse
import math
import signal
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from ray import serve
from starlette.requests import Request
from starlette.responses import Response

import supple
from supple import _arguments
from supple._model_files import is_executable_file
from supple._serving import grpc_api, http_api, http_messages, listeners
from supple._serving.batching import Values
from supple._serving.inference import Inference
from supple._serving.limits import MIB, Limits
from supple._serving.model import Model
from supple._serving.service import Service, check_name
from supple._text import printable
from supple.cli.numbers import count, port
from supple.cli.serve import named_files

_SPARE_REQUESTS = 16
"""Ray lets so many more reach a replica than its queue holds, and the replica refuses those."""


class Replica:
    """Ray pickles the executables to it, so its machine needs no file."""

    def __init__(
        self, models: Mapping[str, supple.Executable], threads: int, limits: Limits
    ) -> None:
        self._names = [*models]
        self._service = Service(models, threads, limits)
        for name, exe in models.items():
            self._service.install(Model(name, exe, self._service.memory_limit))

    async def __call__(self, request: Request) -> Response:
        path = request.scope["path"].removeprefix(request.scope.get("root_path", ""))
        read = partial(anext, request.stream(), b"")
        given = http_messages.Request(request.method, path, request.headers, read)
        status, headers, body = await http_api.respond(self._service, given)
        headers["Replica"] = serve.get_replica_context().replica_id.unique_id
        return Response(body, status, headers)

    async def run(self, inputs: Values, model: str | None = None) -> Values:
        """As `VM.run`, for callers that have the deployment's handle."""
        if model is None and len(self._names) > 1:
            raise supple.Error(f"say which model to run, as model=NAME: there are {self._names}")
        with Inference(self._service, model or self._names[0]) as inference:
            return await inference.run(inputs)


def _grpc_method(name: str) -> Any:
    async def method(self: Replica, request: bytes, grpc_context: Any) -> Any:
        return await grpc_api.respond(self._service, name, request, grpc_context)

    return method


# Ray calls the replica's method that has the name of the protocol's.
for _name in grpc_api.METHODS:
    setattr(Replica, _name, _grpc_method(_name))


def add_service(servicer: Any, server: Any) -> None:
    """For the `grpc_servicer_functions` of Ray Serve, which routes each method to a replica."""
    grpc_api.add_methods(server, servicer)


def application(
    exe: supple.Executable | Mapping[str, supple.Executable],
    replicas: int = 2,
    threads: int = 1,
    max_batch: int = Limits.batch,
    *,
    max_queue: int = Limits.queue,
    max_request_mib: float = Limits.request_bytes / MIB,
    timeout: float = Limits.seconds,
) -> Any:
    """What `serve.run` takes, on any cluster.

    Args:
        exe: Executables by their names, or one, which is named "model".
        threads: The workers of each replica, each of which runs one request or batch at a time.
        max_batch: This and the rest are the limits of `supple serve`, for each replica.
    """
    models = dict(exe) if isinstance(exe, Mapping) else {"model": exe}
    if not models or not all(isinstance(each, supple.Executable) for each in models.values()):
        raise _arguments.refusal("exe", "a supple.Executable, or a mapping from names to them", exe)
    for name in models:
        check_name(_arguments.text("a model's name", name))
    for name, value in (("max_request_mib", max_request_mib), ("timeout", timeout)):
        if not (isinstance(value, int | float) and 0 < value < math.inf):
            raise _arguments.refusal(name, "a positive number", value)
    limits = Limits(
        request_bytes=int(max_request_mib * MIB),
        queue=_arguments.integer("max_queue", max_queue, 1, 2**20),
        seconds=timeout,
        batch=_arguments.integer("max_batch", max_batch, 1, 2**20),
    )
    threads = _arguments.integer("threads", threads, 1, 512)
    deployment = serve.deployment(
        Replica,
        name="Model",
        num_replicas=replicas,
        max_ongoing_requests=limits.queue + threads * limits.batch + _SPARE_REQUESTS,
        max_queued_requests=limits.queue,
        graceful_shutdown_timeout_s=timeout + 5,
        ray_actor_options={"num_cpus": threads},
    )
    return deployment.bind(models, threads, limits)


def _open(path: Path) -> supple.Executable:
    exe = supple.load(path) if is_executable_file(path) else supple.compile(path)
    _ = Model(
        "", exe
    ).interface  # Ray would try a replica again and again before it gave the cause.
    return exe


def main() -> int:
    from supple.ray._local import LOOPBACK, local_ray

    parser = argparse.ArgumentParser("python -m supple.ray.serve", description=__doc__)
    parser.add_argument(
        "models", nargs="+", metavar="[NAME=]MODEL", help="an executable, or a model"
    )
    parser.add_argument("--port", type=port, default=8000, help="for HTTP (default 8000)")
    parser.add_argument("--grpc-port", type=port, metavar="PORT", help="by default the next")
    parser.add_argument("--replicas", type=count, default=2, help="default 2")
    parser.add_argument("--threads", type=count, default=1, help="workers of each (default 1)")
    parser.add_argument("--max-batch", type=count, default=Limits.batch, help="default %(default)s")
    args = parser.parse_args()
    try:
        with (
            listeners.bind(LOOPBACK, args.port) as http,
            listeners.bind(LOOPBACK, listeners.grpc_port(args.port, args.grpc_port)) as grpc,
        ):
            http_port, grpc_port = http.getsockname()[1], grpc.getsockname()[1]
        models = {name: _open(path) for name, path in named_files(args.models).items()}
        # Ray would pickle the classes of __main__ whole, and not by name.
        from supple.ray.serve import application

        app = application(models, args.replicas, args.threads, args.max_batch)
    except supple.Error as error:
        parser.exit(1, f"{printable(str(error))}\n")

    with local_ray(args.replicas * args.threads, serves=True):
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with suppress(KeyboardInterrupt):
            services = ["supple.ray.serve.add_service"]
            serve.start(
                http_options={"host": LOOPBACK, "port": http_port},
                grpc_options={"port": grpc_port, "grpc_servicer_functions": services},
            )
            serve.run(app)
            print(
                f"Serving HTTP on {LOOPBACK}:{http_port} and gRPC on {LOOPBACK}:{grpc_port}",
                flush=True,
            )
            # An endless wait would miss a signal that one of Ray's threads receives.
            while True:
                time.sleep(0.5)
        serve.shutdown()  # Replicas finish their requests first.
    return 0


if __name__ == "__main__":
    sys.exit(main())
