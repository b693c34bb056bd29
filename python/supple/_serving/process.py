"""A server's process: its threads, its start, its signals and its end."""

import asyncio
import ctypes
import gc
import os
import signal
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

import uvloop

from supple import _core
from supple._serving import listeners
from supple._serving.http_server import HttpServer
from supple._serving.limits import MIB, Limits
from supple._serving.model_files import ModelFiles, Opener
from supple._serving.service import Service, log

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # As in malloc.h
_NOTICE_SECONDS = 1
"""After a signal, the ports stay open so long, while answers tell clients to go elsewhere."""


@dataclass(frozen=True)
class Settings:
    host: str = "127.0.0.1"
    port: int = 8000
    grpc_port: int | None = None
    workers: int | None = None
    processors: Collection[int] = ()
    """For the workers alone. All other threads get the rest."""
    limits: Limits = Limits()


def serve(paths: Mapping[str, Path], open_model: Opener, settings: Settings) -> None:
    """Returns once a signal has drained it. It needs the main thread."""
    signal.signal(signal.SIGPIPE, signal.SIG_IGN)
    keep_freed_memory()
    workers = settings.workers or len(settings.processors) or _core.default_threads()
    if settings.processors:
        # Threads inherit this, so it comes before the libraries start theirs.
        _leave_to_workers({*settings.processors})
    service = Service(paths, workers, settings.limits, settings.processors)
    try:
        uvloop.run(_run(service, ModelFiles(service, paths, open_model), [*paths], settings))
    finally:
        service.scheduler.close()


def keep_freed_memory() -> None:
    """Otherwise each copy of a large request gets new pages, whose faults outlast the copying."""
    library = ctypes.CDLL(None)
    library.mallopt(_M_MMAP_THRESHOLD, 32 * MIB)
    library.mallopt(_M_TRIM_THRESHOLD, 64 * MIB)


def _leave_to_workers(processors: set[int]) -> None:
    allowed = os.sched_getaffinity(0)
    if not processors < allowed:
        raise _core.Error(
            f"the workers' processors must be some of {sorted(allowed)}, which this process may "
            "use, and leave at least one for the network"
        )
    for thread in os.listdir("/proc/self/task"):
        os.sched_setaffinity(int(thread), allowed - processors)


async def _run(service: Service, files: ModelFiles, names: list[str], settings: Settings) -> None:
    host, port, loop = settings.host, settings.port, asyncio.get_running_loop()
    listening = listeners.bind(host, port)
    grpc_port = listeners.grpc_port(port, settings.grpc_port)
    grpc, grpc_port = listeners.grpc_server(service, host, grpc_port)
    http = HttpServer(service)
    stopped, hung_up = asyncio.Event(), asyncio.Event()

    def stop(number: int) -> None:
        if stopped.is_set():
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
        log.info("finishing the requests that have begun; a second signal ends them")
        stopped.set()

    async def keep_models() -> None:
        for name in names:
            await files.load(name)
        service.reload = files.replace
        # A full collection would otherwise walk all that the imports made, while requests wait.
        gc.freeze()
        places = (listeners.address(host, each) for each in (listening.getsockname()[1], grpc_port))
        print("Serving HTTP on {} and gRPC on {}".format(*places), flush=True)
        async with asyncio.TaskGroup() as group:
            group.create_task(files.watch())
            while await hung_up.wait():
                hung_up.clear()
                await files.replace_all()

    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stop, number)
    loop.add_signal_handler(signal.SIGHUP, hung_up.set)
    # The ports open first, so that health checks are answered while models compile.
    await grpc.start()
    await http.start(listening)
    keeping = asyncio.create_task(keep_models())
    keeping.add_done_callback(lambda _: stopped.set())
    await stopped.wait()

    service.is_draining = True
    has_failed = not keeping.cancel()
    await asyncio.sleep(0 if has_failed else _NOTICE_SECONDS)
    await asyncio.gather(http.drain(), grpc.stop(service.limits.seconds + 1))
    if has_failed:
        keeping.result()
