"""Keeps executables on disk, so that a model is compiled once for all processes.

An entry is the file KEY.supple, and its date says when it was last used. Entries appear by
renaming and carry checksums, and a process keeps the one that it has loaded even if that is
removed, so readers take no lock. KEY.lock only spares processes that start together from all
compiling. No fault of the cache is an error: the model is compiled instead.
"""

import fcntl
import logging
import os
import re
import stat
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import supple
from supple import _arguments
from supple.ort._cache_key import cache_key

_DEFAULT_MEGABYTES = 8000
_ENTRY = re.compile(r"[0-9a-f]{64}\.supple")
# What a killed process leaves: its lock, and the draft of `Executable.save`.
_LEFTOVER = re.compile(r"[0-9a-f]{64}\.lock|\.supple-\d+-\d+")
_LEFTOVER_SECONDS = 3600

_log = logging.getLogger("supple")


def compile_cached(model: Path | bytes, dims: Mapping[str, int]) -> supple.Executable:
    """As `supple.compile`, for this processor."""
    limit = _limit_bytes()
    folder = _open_folder() if limit > 0 and _may_be_cached(model) else None
    if folder is None or (key := cache_key(model, dims)) is None:
        return supple.compile(model, dims=dims)
    entry = folder / f"{key}.supple"
    if exe := _load(entry):
        return exe
    with _taking_turns(folder / f"{key}.lock"):
        if exe := _load(entry):
            return exe
        exe = supple.compile(model, dims=dims)
        # If the files have changed meanwhile, it is unknown which content was compiled.
        if cache_key(model, dims) == key:
            _store(exe, entry, limit)
    return exe


def _may_be_cached(model: Path | bytes) -> bool:
    """A model that is on no disk, such as a decrypted one, stays off it unless the user asks."""
    if _is_on("SUPPLE_CACHE_FROM_MEMORY"):
        return True
    with suppress(OSError):
        # A file without a name, such as a memfd, is reached through /proc.
        return isinstance(model, Path) and model.stat().st_nlink > 0
    return False


def _is_on(variable: str) -> bool:
    text = os.environ.get(variable) or "0"
    if text not in ("0", "1"):
        raise _arguments.refusal(variable, "0 or 1", text)
    return text == "1"


def _limit_bytes() -> int:
    text = os.environ.get("SUPPLE_CACHE_MB") or str(_DEFAULT_MEGABYTES)
    if not text.isdecimal():
        raise _arguments.refusal("SUPPLE_CACHE_MB", "a whole number of megabytes", text)
    return int(text) * 10**6


def _open_folder() -> Path | None:
    caches = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    name = os.environ.get("SUPPLE_CACHE_DIR") or f"{caches}/supple/executables"
    try:
        folder = Path(name).expanduser()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if folder.stat().st_mode & stat.S_IWOTH:
            raise PermissionError("every user may write there, and entries are native code")
    except (OSError, RuntimeError) as error:  # The second is for a user without a home.
        _log.warning("supple: compiled models are not cached in '%s': %s", name, error)
        return None
    return folder


def _load(entry: Path) -> supple.Executable | None:
    mapped = _is_on("SUPPLE_CACHE_MAPPED")
    try:
        exe = supple.load(entry, mapped=mapped)
    except supple.Error:
        return None
    with suppress(OSError):
        os.utime(entry)
    return exe


@contextmanager
def _taking_turns(lock: Path) -> Iterator[None]:
    """Goes ahead without the lock if the folder is read-only or its file system has no locks."""
    with ExitStack() as undo:
        with suppress(OSError):
            file = undo.enter_context(lock.open("ab"))
            fcntl.flock(file, fcntl.LOCK_EX)
            # Closing would not release it if another thread has forked since.
            undo.callback(fcntl.flock, file, fcntl.LOCK_UN)
            undo.callback(_remove, lock)
        yield


def _store(exe: supple.Executable, entry: Path, limit: int) -> None:
    try:
        exe.save(entry)
        if entry.stat().st_size > limit:
            entry.unlink()
            raise supple.Error("it is larger than SUPPLE_CACHE_MB")
        _trim(entry.parent, limit)
    except (supple.Error, OSError) as error:
        _log.warning("supple: the compiled model is not cached: %s", error)


def _trim(folder: Path, limit: int) -> None:
    """Removes old leftovers, and the entries used longest ago. Other files are never touched."""
    entries = []
    for path in folder.iterdir():
        with suppress(OSError):
            status = path.stat()
            if _ENTRY.fullmatch(path.name):
                entries.append((status.st_mtime_ns, status.st_size, path))
            elif (
                _LEFTOVER.fullmatch(path.name) and time.time() - status.st_mtime > _LEFTOVER_SECONDS
            ):
                path.unlink()
    total = 0
    for _, size, path in sorted(entries, reverse=True):
        total += size
        if total > limit:
            _remove(path)


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
