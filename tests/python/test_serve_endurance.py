"""A long stream of good and bad requests, while the model is replaced again and again."""

import asyncio
import itertools
from collections import Counter

import grpc
import numpy as np
import onnx
import psutil
import uvloop
from tritonclient.grpc import service_pb2, service_pb2_grpc

from apps.benchmark.server_clients import Connection, encoded, post
from servers import ENDLESS, SLOW, lookup, metric, saved, serving

REQUESTS, REPLACEMENTS = 100_000, 10
HTTP_CLIENTS, GRPC_CLIENTS = 14, 2
INFER = "/v2/models/lookup/infer"
MIB = 1 << 20


class Trial:
    def __init__(self, server, path):
        self.server, self.path = server, path
        self.random = np.random.default_rng(0)
        self.numbers = itertools.count()
        self.kinds = Counter()
        self.version = 0  # The latest that is known to serve.
        self.memory = []

    def check(self, y, ids, oldest):
        """It is the request's own answer, all from one version, which was not outdated."""
        (version,) = np.unique(16 * (y - ids[:, None]))
        assert y.shape == (len(ids), 16) and oldest <= version <= self.version + 1
        assert version == round(version)

    def ids(self):
        return self.random.integers(0, 50_000, self.random.integers(1, 40))

    async def over_http(self):
        connection = await Connection.to(self.server)
        while (number := next(self.numbers)) < REQUESTS:
            ids, oldest = self.ids(), self.version
            good = encoded("lookup", {"ids": ids})
            kind, request, status = "good", good, 200
            if number % 20 == 1:
                kind, request, status = "malformed", post(INFER, good[-number % 150 - 1 :]), 400
            elif number % 20 == 2:
                kind, request, status = "wrong", encoded("lookup", {"ids": ids + 50_000}), 400
            elif number % 200 == 3:
                kind, request, status = "oversized", post(INFER, bytes(MIB + 1)), 413
            elif number % 50 == 4:
                kind, request = "abandoned", good[: number // 50 % (len(good) + 1) or None]
            elif number % 2000 == 5:
                kind, request = "abandoned", encoded("slow", ENDLESS)
            self.kinds[kind] += 1
            if kind == "abandoned":
                connection.writer.write(request)
                connection.writer.close()
                connection = await Connection.to(self.server)
                continue
            reply = await connection.ask(request)
            assert reply.status == status, reply
            if kind == "good":
                self.check(reply.outputs(["y"])["y"], ids, oldest)
        connection.writer.close()

    async def over_grpc(self):
        async with grpc.aio.insecure_channel(self.server.addresses["gRPC"]) as channel:
            stub = service_pb2_grpc.GRPCInferenceServiceStub(channel)
            while (number := next(self.numbers)) < REQUESTS:
                ids, oldest = self.ids(), self.version
                kind = {1: "malformed", 2: "abandoned", 3: "oversized"}.get(number % 30, "good")
                content = {"malformed": b"?", "oversized": bytes(MIB + 1)}.get(kind, ids.tobytes())
                request = service_pb2.ModelInferRequest(
                    model_name="lookup", id=str(number), raw_input_contents=[content]
                )
                request.inputs.add(name="ids", datatype="INT64", shape=ids.shape)
                call = stub.ModelInfer(request)
                self.kinds[f"{kind} over gRPC"] += 1
                if kind == "abandoned":
                    await asyncio.sleep(0.001)
                    call.cancel()
                elif kind != "good":
                    refusals = grpc.StatusCode.INVALID_ARGUMENT, grpc.StatusCode.RESOURCE_EXHAUSTED
                    assert await call.code() == refusals[kind == "oversized"]
                else:
                    response = await call
                    assert response.id == str(number)
                    y = np.frombuffer(response.raw_output_contents[0], np.float32)
                    self.check(y.reshape(-1, 16), ids, oldest)

    async def replace(self):
        """Each new version follows a damaged one."""
        connection = await Connection.to(self.server)
        load = post("/v2/repository/models/lookup/load", b"")
        for version in range(1, REPLACEMENTS + 1):
            while self.kinds.total() < version * REQUESTS / (REPLACEMENTS + 1):
                await asyncio.sleep(0.05)
            self.memory.append(psutil.Process(self.server.process.pid).memory_info().rss / MIB)
            self.path.write_bytes(self.path.read_bytes()[: 1000 * version])
            assert (await connection.ask(load)).status == 400
            onnx.save(lookup(version), self.path)
            assert (await connection.ask(load)).status == 200
            self.version = version
        connection.writer.close()

    async def run(self):
        clients = [self.over_http] * HTTP_CLIENTS + [self.over_grpc] * GRPC_CLIENTS
        await asyncio.gather(self.replace(), *(client() for client in clients))


def test_no_good_request_fails_or_gets_anothers_answer_and_memory_stays_flat(tmp_path):
    path, slow = saved(tmp_path, lookup=lookup(0), slow=SLOW)
    with serving(path, slow, "--max-request-mib", 1, "--timeout", 600) as server:
        trial = Trial(server, path)
        uvloop.run(trial.run())
        runs = metric(server, "supple_batch_requests_count")
        print(trial.kinds, np.round(trial.memory), f"{runs:.0f} runs")
        assert trial.kinds.total() == REQUESTS and len(trial.kinds) == 9
        assert runs < metric(server, "supple_batch_requests_sum")
        assert metric(server, "supple_requests_total", outcome="internal") == 0
    # Each version has 3 MiB of weights, and a leak of 200 bytes in each request would show.
    assert max(trial.memory[-3:]) < max(trial.memory[1:4]) + 10
