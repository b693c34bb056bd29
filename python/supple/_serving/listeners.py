"""The ports: HTTP on uvicorn, and gRPC on its own library."""

import asyncio
import socket
from contextlib import nullcontext
from functools import partial
from typing import Any

import grpc
import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from supple._core import Error
from supple._serving import grpc_api, http_api
from supple._serving.service import Service

_MOST_HEAD_BYTES = 64 << 10
_IDLE_SECONDS = 620
"""Longer than load balancers keep a connection, so that they close it, and race with nothing."""
_LAME_DUCK_SECONDS = 1
"""After a signal, answers ask for their connections to be closed, while the port is still open."""
_SPARE_CALLS = 1024
"""Beyond the queue: for the requests that run, and for those that get the server's own refusal."""


def address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def grpc_port(http_port: int, asked: int | None) -> int:
    """By default the next one, as in Triton. With 0 for HTTP, it is any that is free."""
    return (http_port and http_port + 1) if asked is None else asked


def bind(host: str, port: int) -> socket.socket:
    if port >= 1 << 16:
        raise Error(f"there is no port {port}: give --grpc-port")
    try:
        family, *_, place = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        return socket.create_server(place[:2], family=family)
    except (OSError, UnicodeError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise Error(f"cannot listen on {address(host, port)}: {cause}") from None


class _BoundedHead(HttpToolsProtocol):
    """Uvicorn itself puts no limit on the size or the time of a request's line and headers."""

    _head_bytes: int | None = 0  # None while a body arrives.
    _head_timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._head_timer = self.loop.call_later(_IDLE_SECONDS, transport.close)

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_timer()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if self._head_bytes is not None:
            self._head_bytes += len(data)
        super().data_received(data)
        if not self._head_bytes or self.transport.is_closing():
            return
        if self._head_bytes > _MOST_HEAD_BYTES:
            self.send_400_response(f"The headers are larger than {_MOST_HEAD_BYTES} bytes.")
        elif self._head_timer is None:
            self._head_timer = self.loop.call_later(_IDLE_SECONDS, self.transport.close)

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        self._stop_timer()
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._head_bytes = 0
        super().on_message_complete()

    def _stop_timer(self) -> None:
        if self._head_timer is not None:
            self._head_timer.cancel()
            self._head_timer = None


class HttpServer(uvicorn.Server):
    def __init__(self, service: Service) -> None:
        async def application(scope: Any, receive: Any, send: Any) -> None:
            status, headers, body = await http_api.respond(service, scope, receive)
            await send({"type": "http.response.start", "status": status, "headers": headers})
            await send({"type": "http.response.body", "body": body})

        config = uvicorn.Config(
            application,
            http=_BoundedHead,
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="error",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            date_header=False,
            timeout_keep_alive=_IDLE_SECONDS,
            timeout_lame_duck=_LAME_DUCK_SECONDS,
            timeout_graceful_shutdown=int(service.limits.seconds) + 2,
        )
        super().__init__(config)

    def capture_signals(self) -> Any:
        """They stop gRPC too, so they are the caller's."""
        return nullcontext()


def grpc_server(service: Service, host: str, port: int) -> tuple[Any, int]:
    """A server that has not started yet, and its port."""
    options = {
        # Otherwise a second server would share the port without a word.
        "grpc.so_reuseport": 0,
        "grpc.max_receive_message_length": min(service.limits.request_bytes, 2**31 - 1),
        "grpc.max_send_message_length": -1,
        # An image then arrives in one frame, with no wait for the window to grow.
        "grpc.http2.max_frame_size": (16 << 20) - 1,
        "grpc.http2.lookahead_bytes": 8 << 20,
        "grpc.http2.bdp_probe": 0,
    }
    most = service.limits.queue + _SPARE_CALLS
    server = grpc.aio.server(options=[*options.items()], maximum_concurrent_rpcs=most)
    grpc_api.add_methods(server, partial(grpc_api.respond, service))
    # gRPC does not say why it cannot listen, and would resolve a name to other addresses.
    with bind(host, port) as trial:
        place = address(trial.getsockname()[0], port)
    try:
        return server, server.add_insecure_port(place)
    except RuntimeError:
        raise Error(f"cannot listen on {place}") from None
