"""Names an executable by all that decides its content."""

import hashlib
import itertools
import json
import os
import platform
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

from supple import _core
from supple.ort import _outline

_PIECE_BYTES = 16 << 20
_PROCESSOR_FIELDS = {"model name", "cache size", "flags", "CPU part", "Features"}

# The library's first page holds its build ID, which differs between any two builds or versions.
# It is read at import, because an upgrade may replace the file under a running process.
BUILD = bytes(_outline.contents(Path(_core.__file__))[:4096])


def cache_key(model: Path | bytes, dims: Mapping[str, int]) -> str:
    """64 hexadecimal digits. Neither the model's path nor the dates of its files count."""
    files = [_outline.contents(model)]
    if isinstance(model, Path):
        files += [_weights(model.parent, name) for name in _outline.weight_files(files[0])]
    settings = json.dumps([_processor(), dims, [len(file) for file in files]], sort_keys=True)
    pieces = [
        file[start : start + _PIECE_BYTES]
        for file in files
        for start in range(0, len(file), _PIECE_BYTES)
    ]
    # Hashing is most of the time that a cached model takes to start, so all processors share it.
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        digests = pool.map(_digest, [BUILD, settings.encode(), *pieces])
    return _digest(b"".join(digests)).hex()


def _digest(content: bytes | memoryview) -> bytes:
    return hashlib.sha256(content).digest()


def _weights(folder: Path, location: str) -> memoryview:
    """A location that leaves the folder is not read. The compiler refuses it."""
    relative = Path(os.path.normpath(location))
    is_outside = relative.is_absolute() or ".." in relative.parts
    return _outline.contents(b"" if is_outside else folder / relative)


@cache
def _processor() -> list[str]:
    with open("/proc/cpuinfo") as lines:
        first = itertools.takewhile(str.strip, lines)
        fields = [line for line in first if line.partition(":")[0].strip() in _PROCESSOR_FIELDS]
    return [platform.machine(), *fields]
