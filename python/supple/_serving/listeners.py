"""Addresses, and the port for gRPC."""

import socket
from functools import partial
from typing import Any

import grpc

from supple._core import Error
from supple._serving import grpc_api
from supple._serving.service import Service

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
