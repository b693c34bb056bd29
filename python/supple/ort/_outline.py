"""What an ONNX file declares, read without its nodes and weights and without the onnx package."""

import io
from collections.abc import Container, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

# The numbers of the fields in onnx.proto.
_GRAPH = 7
_INITIALIZER, _DESCRIPTION, _INPUT, _OUTPUT = 5, 10, 11, 12
_VALUE_NAME = 1
_TO_SHAPE = (2, 1, 2)  # ValueInfoProto.type.tensor_type.shape
_DIM = 1
_DIM_VALUE, _DIM_PARAM, _DENOTATION = 1, 2, 3
_DIMS, _DATA_TYPE, _TENSOR_NAME, _EXTERNAL_DATA = 1, 2, 8, 13
_KEY, _VALUE = 1, 2

_VARINT, _DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}

Shape = list[int | str | None]


@dataclass
class ExternalTensor:
    element_type: int = 0
    shape: list[int] = field(default_factory=list)
    place: dict[str, str] = field(default_factory=dict)
    """Its "location", and perhaps "offset" and "length"."""


@dataclass
class Outline:
    inputs: dict[str, Shape | None] = field(default_factory=dict)
    """The shape is None unless it is a tensor with a declared rank."""
    outputs: dict[str, Shape | None] = field(default_factory=dict)
    denotations: dict[str, str] = field(default_factory=dict)
    """Of the inputs' axes, by "INPUT:AXIS"."""
    description: str = ""
    external: dict[str, ExternalTensor] = field(default_factory=dict)
    """The main graph's initializers whose data is in another file."""


def outline(model: Path | bytes, *, with_external: bool = False) -> Outline:
    """Stops quietly at damage, which is the compiler's to report. A pipe is left unread."""
    found = Outline()
    with suppress(OSError, ValueError):
        if isinstance(model, bytes) or model.is_file():
            with io.BytesIO(model) if isinstance(model, bytes) else model.open("rb") as file:
                size = file.seek(0, io.SEEK_END)
                for _, graph in _fields(file, range(size), [_GRAPH]):
                    _read_graph(file, graph, found, with_external)
    return found


def _read_graph(file: BinaryIO, graph: int | range, found: Outline, with_external: bool) -> None:
    wanted = {_INPUT, _OUTPUT, _DESCRIPTION, *([_INITIALIZER] if with_external else [])}
    for number, span in _fields(file, graph, wanted):
        if number == _DESCRIPTION:
            found.description = _text(file, span)
        elif number == _INITIALIZER:
            name, tensor = _read_tensor(file, span)
            if tensor.place:
                found.external[name] = tensor
        else:
            name = _text(file, _member(file, span, _VALUE_NAME))
            shape = _member(file, span, *_TO_SHAPE)
            dims = [dict(_fields(file, dim)) for _, dim in _fields(file, shape or range(0), [_DIM])]
            ports = found.inputs if number == _INPUT else found.outputs
            ports[name] = None if shape is None else [_size(file, dim) for dim in dims]
            for axis, dim in enumerate(dims):
                if number == _INPUT and _DENOTATION in dim:
                    found.denotations[f"{name}:{axis}"] = _text(file, dim[_DENOTATION])


def _size(file: BinaryIO, dim: dict[int, int | range]) -> int | str | None:
    size = dim.get(_DIM_VALUE)
    if isinstance(size, int) and size < 2**63:  # Some exporters write -1 for any size.
        return size
    return _text(file, dim.get(_DIM_PARAM)) or None


def _read_tensor(file: BinaryIO, span: int | range) -> tuple[str, ExternalTensor]:
    name, tensor = "", ExternalTensor()
    for number, value in _fields(file, span, (_DIMS, _DATA_TYPE, _TENSOR_NAME, _EXTERNAL_DATA)):
        if number == _TENSOR_NAME:
            name = _text(file, value)
        elif number == _EXTERNAL_DATA:
            key = _text(file, _member(file, value, _KEY))
            tensor.place[key] = _text(file, _member(file, value, _VALUE))
        elif isinstance(value, range):  # Packed dims.
            file.seek(value.start)
            while file.tell() < value.stop:
                tensor.shape.append(_varint(file))
        elif number == _DIMS:
            tensor.shape.append(value)
        else:
            tensor.element_type = value
    return name, tensor


def _fields(
    file: BinaryIO, message: int | range, wanted: Container[int] | None = None
) -> Iterator[tuple[int, int | range]]:
    """Each field's number, with its integer or the place of its bytes in the file."""
    if isinstance(message, int):
        raise ValueError("a number in place of a message")
    position = message.start
    while position < message.stop:
        file.seek(position)
        number, kind = divmod(_varint(file), 8)
        value: int | range
        if kind == _VARINT:
            value, position = _varint(file), file.tell()
        else:
            length = _varint(file) if kind == _DELIMITED else _FIXED_BYTES.get(kind, message.stop)
            start = file.tell()
            position = start + length
            value = range(start, position)
        if position > message.stop:
            raise ValueError("a field runs past its message")
        if wanted is None or number in wanted:
            yield number, value


def _member(file: BinaryIO, message: int | range, *path: int) -> int | range | None:
    for number in path:
        if (member := dict(_fields(file, message)).get(number)) is None:
            return None
        message = member
    return message


def _text(file: BinaryIO, span: int | range | None) -> str:
    if not isinstance(span, range):
        return ""
    file.seek(span.start)
    return file.read(len(span)).decode(errors="replace")


def _varint(file: BinaryIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        (byte,) = file.read(1)
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value
    raise ValueError("an integer of more than ten bytes")
