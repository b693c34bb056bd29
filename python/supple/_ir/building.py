"""The function or the rule that new values go into."""

import inspect
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from supple._core import Error, IrAuthor, IrValue


@dataclass
class Building:
    author: IrAuthor
    names_lines: bool = True
    """Whether each value gets the user's line as its origin. A rule's keep that of their node."""
    functions: dict[object, str] = field(default_factory=dict)
    """What the module calls each Python function that it has so far."""
    data_types: dict[str, tuple[object, int]] = field(default_factory=dict)
    """Those that it has so far by their names, each with its number of constructors."""


_current: ContextVar[Building | None] = ContextVar("supple.ir", default=None)


@contextmanager
def building(work: Building) -> Iterator[None]:
    token = _current.set(work)
    try:
        yield
    finally:
        _current.reset(token)


def current() -> Building | None:
    return _current.get()


def required() -> Building:
    """The current one, ready for a new value."""
    work = current()
    if work is None:
        raise Error("values can be made only within an `ir.function` or an `ir.rewrite`")
    if work.names_lines:
        work.author.set_origin(_users_line())
    return work


def author() -> IrAuthor:
    return required().author


def atomically(build: Callable[[], IrValue]) -> IrValue:
    """A mistake that the user catches must leave none of its checks in the module."""
    return author().atomically(build)


def _users_line() -> str:
    frame = inspect.currentframe()
    while frame is not None and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
    if frame is None:
        return ""
    return printable(f"{os.path.basename(frame.f_code.co_filename)}, line {frame.f_lineno}")


def printable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
