"""Starts a server, and talks to it: with tritonclient, or with as little work as can be."""

import asyncio
import re
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import tritonclient.grpc
import tritonclient.http
from tritonclient.utils import np_to_triton_dtype

from .engines import Arrays

ROOT = Path(__file__).parents[2]
SUPPLE_SERVE = ("supple", "serve", "--port", "0")
PROTOCOLS = {"HTTP": tritonclient.http, "gRPC": tritonclient.grpc}


@dataclass(frozen=True)
class Server:
    process: subprocess.Popen[str]
    addresses: dict[str, str]
    """By protocol."""

    def client(self, protocol: str) -> Any:
        return PROTOCOLS[protocol].InferenceServerClient(self.addresses[protocol])


@contextmanager
def started(*arguments: object, log: IO[str] | None = None) -> Iterator[Server]:
    """Runs a module until it says where it serves, and stops it at the end."""
    command = [sys.executable, "-m", *map(str, arguments)]
    with subprocess.Popen(
        command, cwd=ROOT, stdout=subprocess.PIPE, stderr=log, text=True
    ) as process:
        try:
            assert process.stdout
            addresses = dict(re.findall(r"(HTTP|gRPC) on (\S+)", process.stdout.readline()))
            if not addresses:
                raise RuntimeError(f"the server has ended with {process.wait()}")
            yield Server(process, addresses)
        finally:
            process.terminate()


def tensors(protocol: str, inputs: Arrays, **options: Any) -> list[Any]:
    make = PROTOCOLS[protocol].InferInput
    return [
        make(name, [*x.shape], np_to_triton_dtype(x.dtype)).set_data_from_numpy(x, **options)
        for name, x in inputs.items()
    ]


def post(path: str, body: bytes, *headers: str) -> bytes:
    lines = [f"POST {path} HTTP/1.1", "Host: localhost", f"Content-Length: {len(body)}", *headers]
    return "\r\n".join([*lines, "", ""]).encode() + body


def encoded(model: str, inputs: Arrays, **options: Any) -> bytes:
    """The HTTP request that tritonclient would send."""
    generate = tritonclient.http.InferenceServerClient.generate_request_body
    body, json_length = generate(tensors("HTTP", inputs), **options)
    return post(
        f"/v2/models/{model}/infer", body, f"Inference-Header-Content-Length: {json_length}"
    )


@dataclass(frozen=True)
class Reply:
    head: bytes
    body: bytes

    @property
    def status(self) -> int:
        return int(self.head[9:12])

    def outputs(self, names: Sequence[str]) -> Arrays:
        length = re.search(rb"inference-header-content-length: (\d+)", self.head, re.IGNORECASE)
        parse = tritonclient.http.InferenceServerClient.parse_response_body
        result = parse(self.body, header_length=length and int(length[1]))
        return {name: result.as_numpy(name) for name in names}


class Connection:
    """A client that leaves the processors to the server."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.reader, self.writer = reader, writer

    @classmethod
    async def to(cls, server: Server) -> "Connection":
        host, _, port = server.addresses["HTTP"].rpartition(":")
        return cls(*await asyncio.open_connection(host, port))

    async def ask(self, request: bytes) -> Reply:
        self.writer.write(request)
        head = await self.reader.readuntil(b"\r\n\r\n")
        length = re.search(rb"\nContent-Length: (\d+)", head)
        assert length
        return Reply(head, await self.reader.readexactly(int(length[1])))
