"""Names an executable by all that decides its content."""

import hashlib
import io
import json
import os
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from supple import _core
from supple._core import host_target

_PIECE_BYTES = 16 << 20
_READ_BYTES = 256 << 10

# The library's first page holds its build ID, which differs between any two builds or versions.
# It is read at import, because an upgrade may replace the file under a running process.
with open(_core.__file__, "rb") as _library:
    BUILD = _library.read(4096)


def cache_key(model: Path | bytes, dims: Mapping[str, int]) -> str | None:
    """64 hexadecimal digits. Neither the model's path nor the dates of its files count.

    None if a file cannot be read, which is the compiler's to report.
    """
    try:
        sources = [model, *_weight_files(model)]
        sizes = [len(each) if isinstance(each, bytes) else each.stat().st_size for each in sources]
        settings = json.dumps([host_target(), dims, sizes], sort_keys=True)
    except (OSError, _core.Error):
        return None
    digests = _digests(
        [(BUILD, 0), (settings.encode(), 0)]
        + [
            (source, start)
            for source, size in zip(sources, sizes, strict=True)
            for start in range(0, size, _PIECE_BYTES)
        ]
    )
    return hashlib.sha256(b"".join(digests)).hexdigest() if all(digests) else None


def _digests(pieces: Sequence[tuple[Path | bytes, int]]) -> list[bytes]:
    """Empty for a piece that cannot be read.

    Hashing is most of the time that a cached model takes to start, so processors share it. A
    `ThreadPoolExecutor` would refuse the work once the main thread has ended.
    """
    digests = [b""] * len(pieces)
    pending = list(enumerate(pieces))

    def work() -> None:
        with suppress(IndexError, OSError):
            while True:
                number, piece = pending.pop()
                digests[number] = _digest(*piece)

    helpers = []
    try:
        with suppress(RuntimeError):  # No further thread can be started.
            for _ in range(min(len(os.sched_getaffinity(0)), len(pieces) - 2) - 1):
                helper = threading.Thread(target=work, daemon=True)
                helper.start()
                helpers.append(helper)
        work()
    finally:
        pending.clear()
    for helper in helpers:
        helper.join()
    return digests


def _digest(source: Path | bytes, start: int) -> bytes:
    """Opens the file anew, since a model may have more files than a process has descriptors."""
    digest = hashlib.sha256()
    with _opened(source) as file:
        file.seek(start)
        for _ in range(_PIECE_BYTES // _READ_BYTES):
            digest.update(file.read(_READ_BYTES))
    return digest.digest()


def _opened(source: Path | bytes) -> BinaryIO:
    if isinstance(source, bytes):
        return io.BytesIO(source)
    if not source.is_file():  # Opening a pipe would wait for a writer.
        raise FileNotFoundError(source)
    return source.open("rb")


def _weight_files(model: Path | bytes) -> list[Path]:
    """Without those that leave the model's folder. The compiler refuses them."""
    if isinstance(model, bytes):
        return []
    locations, _, _ = _core.outline(model)
    names = [Path(os.path.normpath(os.fsdecode(name))) for name in locations]
    return [model.parent / name for name in names if not (name.is_absolute() or ".." in name.parts)]
