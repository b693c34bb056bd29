"""Loads a server's models from their files, and again when those change."""

import asyncio
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

from supple import _core
from supple._model_files import is_executable_file
from supple._serving.limits import Refusal, message_of
from supple._serving.model import Model
from supple._serving.service import Service, log

Opener: TypeAlias = Callable[[str, Path, int], Model]
"""Makes a model from its name, its file and its limit on memory."""

_Stamp: TypeAlias = tuple[int, ...] | None

_POLL_SECONDS = 0.5


class ModelFiles:
    def __init__(self, service: Service, paths: Mapping[str, Path], open_model: Opener) -> None:
        self._service = service
        self._paths = paths
        self._open_model = open_model
        self._tried: dict[str, _Stamp] = {}
        self._turn = asyncio.Lock()  # Compiling takes much memory, and a processor.

    async def load(self, name: str) -> None:
        """If this raises, the earlier version goes on serving."""
        # Once it has begun, it ends too, even if the client that asked for it leaves.
        await asyncio.shield(self._load(name))

    async def replace(self, name: str) -> None:
        try:
            await self.load(name)
        except Exception as error:
            message = f"model '{name}' is not replaced, and serves as before: {message_of(error)}"
            log.error("%s", message)
            raise Refusal(message) from None

    async def replace_all(self) -> None:
        for name in self._paths:
            with suppress(Refusal):
                await self.replace(name)

    async def watch(self) -> None:
        """Replaces a model once its file has changed, and then stayed as it is for a while."""
        before: dict[str, _Stamp] = {}
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            for name, path in self._paths.items():
                stamp = _stamp_of(path)
                is_settled = before.get(name) == stamp and not self._turn.locked()
                before[name] = stamp
                if stamp is None or stamp == self._tried[name] or not is_settled:
                    continue
                self._tried[name] = stamp
                # Nothing tells whether the other files have been replaced yet.
                if await asyncio.to_thread(_has_weight_files, path):
                    log.warning("model '%s' has several files: send SIGHUP once all are new", name)
                    continue
                with suppress(Refusal):
                    await self.replace(name)

    async def _load(self, name: str) -> None:
        path = self._paths[name]
        async with self._turn:
            stamp = self._tried[name] = _stamp_of(path)
            try:
                model = await _in_background(lambda: self._open(name, path))
                if _stamp_of(path) != stamp:
                    raise Refusal(f"'{path}' has changed while it was read")
            except Exception:
                self._service.metrics.count_load(name, None)
                raise
            self._service.install(model)
        log.info("model '%s' runs kernels for %s. %s", name, model.level, model.batcher.description)

    def _open(self, name: str, path: Path) -> Model:
        model = self._open_model(name, path, self._service.memory_limit)
        _ = model.interface  # It raises for a model that the protocol cannot carry.
        return model


def _stamp_of(path: Path) -> _Stamp:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _has_weight_files(path: Path) -> bool:
    try:
        return not is_executable_file(path) and bool(_core.outline(path)[0])
    except _core.Error:
        return False  # Loading it names the fault.


async def _in_background(work: Callable[[], Model]) -> Model:
    """On a thread that a signal's exit does not wait for, as it would for an executor's."""
    outcome: Future[Model] = Future()
    outcome.set_running_or_notify_cancel()

    def attempt() -> None:
        try:
            outcome.set_result(work())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=attempt, name="supple-loader", daemon=True).start()
    return await asyncio.wrap_future(outcome)
