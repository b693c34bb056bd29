"""ONNX Runtime's exceptions. Each is also a `supple.Error`, with Supple's message."""

import re

from supple import Error, InternalError


class Fail(Error):
    """The model cannot be compiled, or a node fails on these inputs."""


class InvalidArgument(Error):
    """An input's name, type or shape is wrong, or an index, or an output's name."""


class InvalidGraph(Error):
    """A node breaks its operator's schema."""


class InvalidProtobuf(Error):
    """The file is not an ONNX model."""


class ModelLoadCanceled(Error):
    """`SessionOptions.set_load_cancellation_flag` has stopped the making of a session."""


class ModelRequiresCompilation(Error):
    """The entry "session.disable_model_compile" allows only a saved executable."""


class NoSuchFile(Error):
    """There is no file at the model's path."""


class NotImplemented(Error):
    """Supple lacks something that the model or an option asks for."""


class EPFail(Error):
    """Never raised: there is one provider."""


class EngineError(Error):
    """Never raised, as on ONNX Runtime's CPU provider."""


class DeviceReset(Error):
    """Never raised: there is no device."""


class ModelLoaded(Error):
    """Never raised: a session has one model for life."""


class NoModel(Error):
    """Never raised: a session has one model for life."""


class NotFound(Error):
    """Never raised, as on ONNX Runtime's CPU provider."""


class RuntimeException(Error):
    """Something failed that is not the fault of the model or its inputs."""


# Where ONNX Runtime raises one of Python's own exceptions.
class RuntimeFault(Error, RuntimeError):
    pass


class TypeFault(Error, TypeError):
    pass


class ValueFault(Error, ValueError):
    pass


_SOURCE = r"('.*'|the data given)"
_UNSUPPORTED = r"parts of the model are not supported:"
# The first that matches the start of Supple's message decides. ONNX Runtime's kernels disagree on
# whether operands that do not fit are `InvalidArgument` or `Fail`, so this follows each of them.
_KINDS = {
    r"input '.*' is missing": ValueFault,
    # ONNX Runtime reads a dict as a map of floats, whose type may then be the wrong one.
    r"input '.*': expected (?!map ).*got an object of type dict: pass": InvalidArgument,
    r"input '.*map from (string .* of type int|int64 .* of type str)$": InvalidArgument,
    r"input '.*got (a dict that holds )?an object of type": RuntimeFault,
    r"input '.*': expected map .*got a list": RuntimeFault,
    r"(unknown )?input '": InvalidArgument,
    r"cannot read '.*': No such file": NoSuchFile,
    r"cannot read '.*': Is a directory": InvalidProtobuf,
    rf"{_SOURCE} is empty": InvalidArgument,
    rf"{_SOURCE} (is not an ONNX|is truncated|is a Git LFS|names no)": InvalidProtobuf,
    # ONNX has no other operator that Supple lacks.
    rf"{_UNSUPPORTED}(\n  the operator (?!RegexFullMatch,)\w+, .*)+$": InvalidGraph,
    rf"{_UNSUPPORTED}(?s:.*)\n  the operator (?!ai\.onnx\.|com\.microsoft\.)\S+\.": Fail,
    rf"{_UNSUPPORTED}|.* not supported": NotImplemented,
    r".*\): (it does not take|(the attribute '.*'|input \d+) is missing)": InvalidGraph,
    r".*\): in opset \d+, \S+ has no attribute": InvalidGraph,
    r".*\): '.*' is not an input, an initializer": InvalidArgument,
    r".*\((Gather|GatherND|ScatterElements|ScatterND)\): index": InvalidArgument,
    r".*\(ArrayFeatureExtractor\): index": InvalidArgument,
    r".*\((Expand|Gemm)\): cannot |.*\(Conv\): a window": InvalidArgument,
}


def classified(error: Error) -> Error:
    """Supple's error as the class that ONNX Runtime has for the same fault."""
    message = str(error)
    if isinstance(error, InternalError):
        return RuntimeException(message)
    kinds = (kind for opening, kind in _KINDS.items() if re.match(opening, message))
    return next(kinds, Fail)(message)
