"""Checks of arguments, so that a wrong one raises `Error` and names itself."""

import os
import reprlib
from collections.abc import Iterable
from pathlib import Path
from typing import SupportsIndex, TypeAlias

from supple._core import Error

StrPath: TypeAlias = str | os.PathLike[str]


def refusal(name: str, expected: str, value: object) -> Error:
    return Error(f"{name}: expected {expected}, got {reprlib.repr(value)}")


def integer(name: str, value: object, least: int, most: int) -> int:
    if isinstance(value, SupportsIndex) and not isinstance(value, bool):
        try:
            if least <= (number := value.__index__()) <= most:
                return number
        except TypeError:  # Every NumPy array has the method, but only integer scalars answer.
            pass
    raise refusal(name, f"an integer from {least} to {most}", value)


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise refusal(name, "True or False", value)
    return value


def text(name: str, value: object) -> str:
    if not isinstance(value, str):
        raise refusal(name, "a string", value)
    try:
        value.encode()
    except UnicodeEncodeError:
        raise refusal(name, "valid Unicode", value) from None
    return value


def names(name: str, value: object) -> list[str]:
    if isinstance(value, str) or not isinstance(value, Iterable):
        raise refusal(name, "a list of names", value)
    return [text(name, each) for each in value]


def path(name: str, value: object) -> Path:
    if isinstance(value, str | os.PathLike):
        try:
            if b"\0" not in (encoded := os.fsencode(value)):
                return Path(os.fsdecode(encoded))
        except UnicodeEncodeError:
            pass
    raise refusal(name, "a path", value)
