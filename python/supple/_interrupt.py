"""Lets Ctrl-C end the wait for native work at once, wherever that work is."""

import threading
from collections.abc import Callable
from typing import TypeVar

from supple import _core

Result = TypeVar("Result")

_STACK_BYTES = 8 << 20
"""What a main thread has, and what the compiler's limits on nesting assume."""
_POLL_SECONDS = 0.05
"""A signal that reaches another thread does not wake the main one."""


def interruptibly(work: Callable[[], Result], stop: _core.Flag) -> Result:
    """Calls `work`. If a signal's handler raises, it sets `stop` and leaves `work` to notice that.

    Python runs the handlers only in the main thread, and not while that is in native code. So the
    main thread gives the work to another one, and waits.
    """
    if threading.current_thread() is not threading.main_thread():
        return work()
    results: list[Result] = []
    failures: list[BaseException] = []

    def attempt() -> None:
        try:
            results.append(work())
        except BaseException as error:
            failures.append(error)

    worker = threading.Thread(target=attempt, name="supple-compiler", daemon=True)
    try:
        if not _start(worker):
            return work()
        while worker.is_alive():
            worker.join(_POLL_SECONDS)
    finally:
        stop.set(True)
    if failures:
        raise failures.pop()
    return results.pop()


def _start(worker: threading.Thread) -> bool:
    """False if the system refuses a thread, or Python does because it is shutting down."""
    usual = threading.stack_size(_STACK_BYTES)
    try:
        worker.start()
    except RuntimeError:
        return False
    finally:
        threading.stack_size(usual)
    return True
