"""The port for HTTP, on aiohttp."""

import asyncio
import logging
import socket

from aiohttp import web
from aiohttp.http import HttpProcessingError

from supple._serving import http_api
from supple._serving.http_messages import Request
from supple._serving.limits import Outcome, Refusal
from supple._serving.service import Service

_IDLE_SECONDS = 620
"""Longer than load balancers keep a connection, so that they close it, and race with nothing."""
_BACKLOG = 2048
_SMALL_BYTES = 64 << 10
"""An answer that a socket takes at once."""
_POLL_SECONDS = 0.02


class HttpServer:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._active = 0

    async def start(self, listening: socket.socket) -> None:
        server = web.Server(
            self._handle,
            handler_cancellation=True,
            keepalive_timeout=_IDLE_SECONDS,
            auto_decompress=False,  # That would know no limit.
            access_log=None,
            # It would log a traceback for each request that is no HTTP.
            logger=logging.Logger("aiohttp", logging.CRITICAL),
        )
        self._runner = web.ServerRunner(server, shutdown_timeout=1)
        await self._runner.setup()
        self._site = web.SockSite(self._runner, listening, backlog=_BACKLOG)
        await self._site.start()

    async def drain(self) -> None:
        """The library's own shutdown would stop reading the bodies that are still arriving."""
        await self._site.stop()
        while self._active:
            await asyncio.sleep(_POLL_SECONDS)
        await self._runner.cleanup()

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        waits_to_send = request.headers.get("Expect", "").lower() == "100-continue"

        async def read() -> bytes:
            nonlocal waits_to_send
            try:
                if waits_to_send:
                    waits_to_send = False
                    await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
                return await request.content.readany()
            except (HttpProcessingError, web.RequestPayloadError) as error:
                raise Refusal(f"the body is malformed: {error}") from None
            except ConnectionError:
                raise Refusal("the client has left", Outcome.ABANDONED) from None

        self._active += 1
        try:
            given = Request(request.method, request.path, request.headers, read)
            status, headers, body = await http_api.respond(self._service, given)
            response = web.Response(status=status, headers=headers, body=body)
            if waits_to_send or self._service.is_draining:
                response.force_close()
            if len(body) > _SMALL_BYTES:
                await self._send(request, response, len(body))
            return response
        finally:
            self._active -= 1

    async def _send(self, request: web.BaseRequest, response: web.Response, size: int) -> None:
        """Until its client has read it, an answer counts against the limits."""
        self._service.held += size
        try:
            async with asyncio.timeout(self._service.limits.seconds):
                await response.prepare(request)
                await response.write_eof()
        except (TimeoutError, ConnectionError):
            if request.transport:
                request.transport.abort()
        finally:
            self._service.held -= size
