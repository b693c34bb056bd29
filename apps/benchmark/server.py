"""Measures `supple serve` over the loopback interface, and prints Markdown tables.

peer      Throughput and latency beside the same server over ONNX Runtime. Each client sends its
          next request as soon as it has the last answer.
overhead  What a request of one 640x640 image adds to its model's time.
overload  Requests that arrive at ten times the rate that the server can take, and then at half.
"""

import argparse
import asyncio
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import grpc
import numpy as np
import onnx.parser
import tritonclient.grpc
import uvloop

import supple
from supple._serving.process import keep_freed_memory

from . import serving, workloads
from .agreement import require_agreement
from .engines import ONNX_RUNTIME, SUPPLE, Arrays, Runner, open_onnxruntime
from .report import conditions, figure, positive, table
from .server_clients import PROTOCOLS, SUPPLE_SERVE, Connection, Server, encoded, started, tensors

IMAGE_MODEL = """<ir_version: 10, opset_import: ["": 21]>
    mean (float[n, 3, h, w] images) => (float[n, 3, 1, 1] y) { y = GlobalAveragePool(images) }"""
OVERHEAD_CALLS = 300
CONNECTIONS = 900


def make_requests(folder: Path, longest: int | None) -> list[Arrays]:
    """Slices of the model's large input. A batch of texts is padded to its own longest."""
    inputs = workloads.from_zoo(folder).input_sets["bench-large"]
    has_texts = "attention_mask" in inputs
    requests = serving.make_requests(inputs, longest or (8 if has_texts else 1000))
    if not has_texts:
        return requests
    lengths = [each["attention_mask"].sum(axis=1).max() for each in requests]
    return [
        {name: x[:, :length].copy() for name, x in each.items()}
        for each, length in zip(requests, lengths, strict=True)
    ]


def triton_runner(server: Server, protocol: str) -> Runner:
    """Its client is made by the thread that first calls it, as gevent demands."""
    clients = {}

    def run(inputs: Arrays) -> Arrays:
        if (thread := threading.current_thread()) not in clients:
            clients[thread] = server.client(protocol)
        result = clients[thread].infer("model", tensors(protocol, inputs))
        response = result.get_response()
        names = (
            [o["name"] for o in response["outputs"]]
            if protocol == "HTTP"
            else [o.name for o in response.outputs]
        )
        return {name: result.as_numpy(name) for name in names}

    return run


async def closed_loop(
    server: Server, requests: Sequence[bytes], clients: int, seconds: float
) -> list[float]:
    """Returns the requests a second, and the median and 99th percentile of latency."""
    connections = [await Connection.to(server) for _ in range(clients)]
    start = time.perf_counter()
    latencies = []

    async def client(number: int) -> None:
        stream = islice(cycle(requests), number * len(requests) // clients, None)
        while (sent := time.perf_counter()) < start + seconds:
            reply = await connections[number].ask(next(stream))
            assert reply.status == 200, reply.body
            latencies.append(time.perf_counter() - sent)
        connections[number].writer.close()

    await asyncio.gather(*map(client, range(clients)))
    return [len(latencies) / (time.perf_counter() - start), *np.percentile(latencies, [50, 99])]


def peer(args: argparse.Namespace) -> None:
    model, requests = args.model / "model.onnx", make_requests(args.model, args.longest)
    commands = {
        SUPPLE: (*SUPPLE_SERVE, model),
        ONNX_RUNTIME: ("apps.benchmark.ort_server", model),
        f"{ONNX_RUNTIME}, no batches": ("apps.benchmark.ort_server", model, "--max-batch", 1),
    }
    with ExitStack() as stack:
        servers = {name: stack.enter_context(started(*each)) for name, each in commands.items()}
        samples = {f"request {number}": request for number, request in enumerate(requests[:32])}
        for server in servers.values():
            require_agreement(triton_runner(server, "HTTP"), open_onnxruntime(model, 1), samples)
        bodies = [encoded("model", each) for each in requests]

        def turn(server: Server) -> list[float]:
            if args.client == "plain":
                return uvloop.run(closed_loop(server, bodies, args.clients, args.seconds))
            runners = [triton_runner(server, args.client)] * args.clients
            return serving.serve(runners, requests, args.seconds)

        print(conditions(["supple", "onnxruntime"], 1, args.rounds), end="\n\n")
        print(serving.compare(servers, turn, args.rounds))


def image_senders(
    server: Server, inputs: Arrays, stack: ExitStack
) -> dict[str, Callable[[], object]]:
    """By client: a call that sends `inputs`, and waits for the answer."""
    runner = stack.enter_context(asyncio.Runner(loop_factory=uvloop.new_event_loop))
    connection, request = runner.run(Connection.to(server)), encoded("model", inputs)
    stack.callback(connection.writer.close)
    message = tritonclient.grpc.service_pb2.ModelInferRequest(model_name="model")
    for name, x in inputs.items():
        message.inputs.add(name=name, datatype="FP32", shape=x.shape)
        message.raw_input_contents.append(x.tobytes())
    channel = stack.enter_context(grpc.insecure_channel(server.addresses["gRPC"]))
    method = channel.unary_unary("/inference.GRPCInferenceService/ModelInfer")
    senders: dict[str, Callable[[], object]] = {
        "HTTP, encoded before": lambda: runner.run(connection.ask(request)),
        "gRPC, encoded before": partial(method, message.SerializeToString()),
    }
    for protocol in PROTOCOLS:
        infer = server.client(protocol).infer
        senders[f"{protocol}, tritonclient"] = partial(infer, "model", tensors(protocol, inputs))
    return senders


def overhead(args: argparse.Namespace) -> None:
    inputs = {"images": np.random.default_rng(0).random((1, 3, 640, 640), np.float32)}

    def seconds(call: Callable[[], object]) -> float:
        start = time.perf_counter()
        call()
        return time.perf_counter() - start

    if not args.fresh_pages:
        keep_freed_memory()
    with ExitStack() as stack:
        model = Path(stack.enter_context(TemporaryDirectory()), "model.onnx")
        onnx.save(onnx.parser.parse_model(IMAGE_MODEL), model)
        alone = partial(supple.VM(supple.compile(model), 1).run, inputs)
        server, rows = stack.enter_context(started(*SUPPLE_SERVE, model)), []
        for client, send in image_senders(server, inputs, stack).items():
            added = [seconds(send) - seconds(alone) for _ in range(OVERHEAD_CALLS)]
            rows.append([client, *(figure(1e3 * x) for x in np.percentile(added, [50, 99]))])
    print(table(["client", "added ms, p50", "p99"], rows))


async def open_loop(
    idle: "asyncio.Queue[Connection]", requests: Sequence[bytes], rate: float, seconds: float
) -> list[str]:
    """Sends at `rate` whatever the answers, and times each request from when it was due."""
    latencies: dict[int, list[float]] = {200: [], 503: []}

    async def send(request: bytes, due: float) -> None:
        connection = await idle.get()
        latencies[(await connection.ask(request)).status].append(time.perf_counter() - due)
        idle.put_nowait(connection)

    start = time.perf_counter()
    async with asyncio.TaskGroup() as group:
        for number, request in enumerate(islice(cycle(requests), int(rate * seconds))):
            due = start + number / rate
            if (early := due - time.perf_counter()) > 0:
                await asyncio.sleep(early)
            group.create_task(send(request, due))
    row = [figure(rate), figure(len(latencies[200]) / (time.perf_counter() - start))]
    for each in latencies.values():
        times = [figure(1e3 * x) for x in np.percentile(each, [50, 99])] if each else ["", ""]
        row += [str(len(each)), *times]
    return row


def overload(args: argparse.Namespace) -> None:
    bodies = [encoded("model", each) for each in make_requests(args.model, args.longest)]

    async def phases(server: Server) -> list[list[str]]:
        capacity, *_ = await closed_loop(server, bodies, args.clients, args.seconds)
        idle: asyncio.Queue[Connection] = asyncio.LifoQueue()
        for _ in range(CONNECTIONS):
            idle.put_nowait(await Connection.to(server))
        return [
            [f"{share:g}", *await open_loop(idle, bodies, share * capacity, args.seconds)]
            for share in (0.5, 10, 0.5)
        ]

    with started(*SUPPLE_SERVE, args.model / "model.onnx") as server:
        rows = uvloop.run(phases(server))
    counts = ["answered", "p50, ms", "p99, ms", "refused", "p50, ms", "p99, ms"]
    print(table(["load", "sent a second", "answered a second", *counts], rows))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(required=True)
    for action in (peer, overhead, overload):
        command = commands.add_parser(action.__name__)
        command.set_defaults(action=action)
        if action is overhead:
            text = "leave this process's malloc as it is, so that clients may pay for page faults"
            command.add_argument("--fresh-pages", action="store_true", help=text)
            continue
        command.add_argument("model", type=Path, help="a model's folder, such as ZOO/ranker")
        command.add_argument("--clients", type=positive, default=16, help="default 16")
        command.add_argument("--longest", type=positive, help="in rows (default 1000, or 8 texts)")
        command.add_argument("--seconds", type=float, default=5, help="of a turn (default 5)")
        if action is peer:
            command.add_argument("--rounds", type=positive, default=5, help="default 5")
            command.add_argument(
                "--client",
                choices=["plain", *PROTOCOLS],
                default="plain",
                help="HTTP requests that were encoded before (the default), or tritonclient",
            )
    args = parser.parse_args()
    args.action(args)


if __name__ == "__main__":
    main()
