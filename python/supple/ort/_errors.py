"""ONNX Runtime's exceptions. Each is also a `supple.Error`, with Supple's message."""

import re

from supple import Error


class Fail(Error):
    """The model cannot be compiled, or a node fails on these inputs."""


class InvalidArgument(Error):
    """An input's name, type or shape is wrong, or an output's name."""


class InvalidProtobuf(Error):
    """The file is not an ONNX model."""


class NoSuchFile(Error):
    """There is no file at the model's path."""


class MissingInput(Error, ValueError):
    """ONNX Runtime raises a plain `ValueError` for this."""


_KINDS = {
    r"input '.*' is missing": MissingInput,
    r"(unknown )?input '": InvalidArgument,
    r"cannot read '.*': No such file": NoSuchFile,
    r"('.*'|the data given) (is not an ONNX|is truncated|is empty|is a Git LFS|names no)": (
        InvalidProtobuf
    ),
}


def classified(error: Error) -> Error:
    message = str(error)
    kinds = (kind for opening, kind in _KINDS.items() if re.match(opening, message))
    return next(kinds, Fail)(message)
