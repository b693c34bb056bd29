"""Reads a few facts from a serialized ONNX model, without onnx and without touching the weights.

Reading stops quietly at damage, which is the compiler's to report. No file is mapped, since whoever
overwrites a mapped file can end the process.
"""

import io
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

_VARINT, _FIXED64, _BYTES, _FIXED32 = 0, 1, 2, 5
_LONGEST_VARINT = 10

# Field numbers of onnx.proto. For each kind of message, the fields that can lead to a tensor.
_WAYS_TO_TENSORS = {
    "model": {7: "graph", 25: "function"},
    "function": {7: "node", 11: "attribute"},
    "graph": {1: "node", 5: "tensor", 15: "sparse"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph", 22: "sparse", 23: "sparse"},
    "sparse": {1: "tensor", 2: "tensor"},
    "tensor": {13: "external_data"},
}
_KEY, _VALUE = 1, 2
_GRAPH_DESCRIPTION = (7, 10)  # graph.doc_string
_INPUT_DIM_NAMES = (7, 11, 2, 1, 2, 1, 2)  # graph.input.type.tensor_type.shape.dim.dim_param


def opened(source: Path | bytes) -> BinaryIO:
    """Raises `OSError` if it cannot."""
    if isinstance(source, bytes):
        return io.BytesIO(source)
    if not source.is_file():  # Opening a pipe would wait for a writer.
        raise FileNotFoundError(source)
    return source.open("rb")


def weight_files(model: BinaryIO) -> list[str]:
    """The locations of its external data, sorted."""
    locations = set()
    pending = [("model", _whole(model))]
    while pending:
        kind, message = pending.pop()
        fields = _fields(model, message)
        if kind == "external_data":
            entry = {number: _read(model, part) for number, part in fields}
            if entry.get(_KEY) == b"location":
                locations.add(os.fsdecode(entry.get(_VALUE, b"")))
        else:
            ways = _WAYS_TO_TENSORS[kind]
            pending += [(ways[number], part) for number, part in fields if number in ways]
    return sorted(locations)


def graph_description(model: BinaryIO) -> str:
    return "".join(_texts(model, _GRAPH_DESCRIPTION))


def input_dim_names(model: BinaryIO) -> set[str]:
    return set(_texts(model, _INPUT_DIM_NAMES))


def _whole(file: BinaryIO) -> range:
    return range(file.seek(0, os.SEEK_END))


def _read(file: BinaryIO, part: range) -> bytes:
    file.seek(part.start)
    return file.read(len(part))


def _texts(file: BinaryIO, path: tuple[int, ...]) -> list[str]:
    parts = [_whole(file)]
    for wanted in path:
        parts = [
            inner for part in parts for number, inner in _fields(file, part) if number == wanted
        ]
    return [str(_read(file, part), "utf-8", "replace") for part in parts]


def _fields(file: BinaryIO, message: range) -> Iterator[tuple[int, range]]:
    """The number and the place in the file of each field that is a string or a message."""
    while message:
        head = _read(file, message[: 2 * _LONGEST_VARINT])
        tag, at = _varint(head, 0)
        number, form = divmod(tag, 8)
        if number == 0:
            return
        if form == _BYTES:
            size, at = _varint(head, at)
            yield number, message[at : at + size]
            at += size
        elif form == _VARINT:
            _, at = _varint(head, at)
        elif form in (_FIXED32, _FIXED64):
            at += 4 if form == _FIXED32 else 8
        else:
            return
        message = message[at:]


def _varint(head: bytes, start: int) -> tuple[int, int]:
    """Its value and its end."""
    value = 0
    for count, byte in enumerate(head[start : start + _LONGEST_VARINT]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, start + count + 1
    return 0, len(head)
