"""Compiled models, and their files."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from supple import _arguments, _core, _custom
from supple._arguments import StrPath
from supple._custom import CustomOperator
from supple._text import printable


@dataclass(frozen=True)
class Port:
    """An input or an output of a model."""

    name: str
    type: str
    """As error messages spell it, such as "string[batch, 3]" or "map from int64 to float32"."""
    dtype: np.dtype[Any] | None
    """None unless it is a tensor. That of strings is `object`."""
    shape: tuple[int | str | None, ...] | None
    """Each axis's size, or if that varies its name or None. None unless the rank is fixed."""
    required: bool
    """False for an input that may be left out."""


class Executable:
    """A compiled model, from `compile` or `load`. It is immutable, and VMs may share it.

    It pickles as the content of its file, so the receiver needs no file. Its custom operators
    are pickled with it.
    """

    def __init__(self, core: _core.Executable, operators: tuple[CustomOperator, ...] = ()) -> None:
        if not isinstance(core, _core.Executable):
            raise _core.Error("an Executable comes from supple.compile or supple.load")
        self._core = core
        self._operators = operators

    @property
    def inputs(self) -> list[Port]:
        return [Port(*fields) for fields in self._core.inputs()]

    @property
    def outputs(self) -> list[Port]:
        return [Port(*fields) for fields in self._core.outputs()]

    @property
    def metadata(self) -> dict[str, str]:
        """What the model says about itself."""
        return self._core.metadata()

    @property
    def levels(self) -> list[str]:
        """The levels of processor that it has kernels for, the best first, spelled as targets."""
        return self._core.levels()

    @property
    def level(self) -> str:
        """The one that a VM runs here: the best that this processor has, or else the last."""
        return self._core.level()

    def save(self, path: StrPath) -> None:
        """Replaces `path` atomically: if saving fails, an earlier file stays whole."""
        self._core.save(_arguments.path("path", path))

    def disassemble(self) -> str:
        """The bytecode as text, for people to read."""
        return self._core.disassemble()

    def __reduce__(self) -> tuple[Callable[..., "Executable"], tuple[Any, ...]]:
        return _unpickle, (self._core.to_bytes(), *self._operators)

    def __repr__(self) -> str:
        lines = ["supple.Executable"]
        for kind, ports in (("input ", self.inputs), ("output", self.outputs)):
            lines += [printable(f"  {kind} {port.name}: {port.type}") for port in ports]
        return "\n".join(lines)


def _unpickle(content: bytes, *operators: CustomOperator) -> Executable:
    """Saved pickles name this function and its module."""
    return Executable(_core.Executable.from_bytes(content), operators)


def load(
    path: StrPath, *, mapped: bool = False, custom_operators: Iterable[CustomOperator] = ()
) -> Executable:
    """Reads a saved executable. It holds native code, so load only files that you trust.

    Args:
        path: The file, which may then be changed or deleted at will.
        mapped: Leaves the weights in the file, so that all processes that map it share one copy.
            It may then be deleted or saved over, but rewriting it in place, as `cp` does, changes
            the results or ends the process.
        custom_operators: Those that it was compiled with, since the file holds no functions.
    """
    operators = _custom.checked(custom_operators)
    read = _core.Executable.map if _arguments.flag("mapped", mapped) else _core.Executable.load
    return Executable(read(_arguments.path("path", path)), operators)
