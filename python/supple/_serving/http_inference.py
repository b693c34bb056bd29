"""An inference request in HTTP, with tensors as JSON or as bytes that follow it."""

import json
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from supple._serving.http_messages import (
    Reply,
    Request,
    field,
    json_reply,
    objects,
    parameters_of,
    parse,
)
from supple._serving.inference import Inference
from supple._serving.limits import Refusal
from supple._serving.service import VERSION
from supple._serving.tensors import Interface, Tensor, to_bytes

_JSON_LENGTH = "Inference-Header-Content-Length"
_ALIGNMENT = 16
"""Of what Python allocates, and enough for any element."""


async def infer(inference: Inference, request: Request) -> Reply:
    interface, headers = inference.model.interface, request.headers
    inference.check_size(_length(headers, "Content-Length") or 0)
    json_length = _length(headers, _JSON_LENGTH)
    # The tensors' bytes are aligned, so that the VM reads them where they lie.
    gap = -(json_length or 0) % _ALIGNMENT
    content = bytearray(gap)
    while chunk := await request.read():
        inference.hold(len(chunk))
        content += chunk
    body = memoryview(content)[gap:]
    if (encoding := headers.get("Content-Encoding", "identity")) != "identity":
        body = _decompressed(body, encoding, inference)
    if json_length is None:
        json_length = len(body)
    elif json_length > len(body):
        raise Refusal(f"{_JSON_LENGTH} is {json_length}, but {len(body)} bytes came")

    fields = parse(bytes(body[:json_length]))
    parameters = parameters_of(fields)
    if parameters.get("timeout") is not None:
        inference.shorten(parameters["timeout"])
    answer: dict[str, Any] = {"model_name": inference.model.name, "model_version": VERSION}
    if "id" in fields:
        answer["id"] = field(fields, "id", str, "")
    all_as_bytes = field(parameters, "binary_data_output", bool, False)
    as_bytes = {
        field(each, "name", str): field(parameters_of(each), "binary_data", bool, all_as_bytes)
        for each in objects(fields, "outputs")
    }
    wanted = interface.wanted(as_bytes)
    inputs = _inputs(interface, fields, body[json_length:])
    del fields  # Numbers as Python's objects take many times the room of their text.

    outputs = await inference.run(inputs)
    answer["outputs"], contents = [], []
    for tensor, array in interface.from_outputs(outputs, wanted):
        output: dict[str, Any] = {
            "name": tensor.name,
            "datatype": tensor.datatype,
            "shape": array.shape,
        }
        if as_bytes.get(tensor.name, all_as_bytes):
            contents.append(to_bytes(array))
            output["parameters"] = {"binary_data_size": len(contents[-1])}
        else:
            output["data"] = _to_list(tensor, array)
        answer["outputs"].append(output)
    if not contents:
        return json_reply(answer)
    text = json.dumps(answer).encode()
    about = {"Content-Type": "application/octet-stream", _JSON_LENGTH: str(len(text))}
    return Reply(200, about, b"".join([text, *contents]))


def _inputs(interface: Interface, fields: Mapping[str, Any], rest: memoryview) -> dict[str, Any]:
    if "inputs" not in fields:
        raise Refusal('the request has no "inputs", each with a name, shape, datatype and data')
    arrays = []
    for each in objects(fields, "inputs"):
        name, content = field(each, "name", str), field(each, "data", list)
        size = field(parameters_of(each), "binary_data_size", int)
        if (size is None) == (content is None):
            raise Refusal(f"input {name!r} needs either data or the parameter binary_data_size")
        if size is not None:
            if not 0 <= size <= len(rest):
                raise Refusal(f"input {name!r} has {size} bytes, but {len(rest)} are left for it")
            content, rest = rest[:size], rest[size:]
        arrays.append(
            (name, interface.to_array(name, each.get("datatype"), each.get("shape"), content))
        )
    if rest:
        raise Refusal(f"the body ends with {len(rest)} bytes that belong to no input")
    return interface.to_inputs(arrays)


def _to_list(tensor: Tensor, array: np.ndarray) -> list[Any]:
    elements: list[Any] = array.ravel().tolist()
    if tensor.datatype == "BYTES":
        try:
            "".join(elements).encode()
        except UnicodeEncodeError:
            raise Refusal(f"output '{tensor.name}' is not UTF-8: ask for binary_data") from None
    return elements


def _length(headers: Mapping[str, str], name: str) -> int | None:
    if (text := headers.get(name)) is None:
        return None
    if not text.isdecimal() or len(text) > 20:
        raise Refusal(f"{name} must be a number of bytes, not {text!r}")
    return int(text)


def _decompressed(content: memoryview, encoding: str, inference: Inference) -> memoryview:
    if encoding.lower() not in ("gzip", "deflate"):
        raise Refusal(f"Content-Encoding must be gzip or deflate, not {encoding!r}")
    stream = zlib.decompressobj(zlib.MAX_WBITS | 32)  # It takes the header of either.
    try:
        plain = stream.decompress(content, inference.most_bytes + 1)
    except zlib.error as error:
        raise Refusal(f"the body is not {encoding}: {error}") from None
    inference.release()
    inference.hold(len(plain))
    if not stream.eof or stream.unused_data:
        raise Refusal(f"the body is not one whole stream of {encoding}")
    return memoryview(plain)
