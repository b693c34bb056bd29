"""The protocol over gRPC."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial
from typing import Any

import grpc
from google.protobuf.message import DecodeError

from supple._serving.grpc_messages import PACKAGE, message_class, split_raw_inputs
from supple._serving.inference import Inference
from supple._serving.limits import Refusal, message_of, outcome_of
from supple._serving.service import VERSION, Service, check_parameters
from supple._serving.tensors import to_bytes

METHODS = (
    "ServerLive",
    "ServerReady",
    "ModelReady",
    "ServerMetadata",
    "ModelMetadata",
    "ModelConfig",
    "ModelInfer",
    "RepositoryIndex",
    "RepositoryModelLoad",
)

_CONTENTS = {
    "BOOL": "bool",
    **dict.fromkeys(["INT8", "INT16", "INT32"], "int"),
    **dict.fromkeys(["UINT8", "UINT16", "UINT32"], "uint"),
    **{name: name.lower() for name in ("INT64", "UINT64", "FP32", "FP64", "BYTES")},
}
"""The field that holds each datatype's elements, where they do not come as bytes."""


def add_methods(server: Any, answer: Callable[[str, bytes, Any], Awaitable[Any]]) -> None:
    """Has `server` call `answer` with a method's name, the request's bytes and the context."""
    handlers = {
        method: grpc.unary_unary_rpc_method_handler(
            partial(answer, method), response_serializer=lambda message: message.SerializeToString()
        )
        for method in METHODS
    }
    service = f"{PACKAGE}.GRPCInferenceService"
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service, handlers)])


async def respond(service: Service, method: str, content: bytes, context: Any) -> Any:
    """A refusal goes into `context`, and the message is then empty."""
    response = message_class(f"{method}Response")
    try:
        if method != "ModelInfer":
            return response(**await _fields(service, method, _parsed(method, content)))
        rest, raw = split_raw_inputs(content)
        request = _parsed(method, rest)
        with Inference(service, request.model_name, request.model_version) as inference:
            inference.hold(len(content))
            return await _infer(inference, request, [*raw, *request.raw_input_contents])
    except Exception as error:
        context.set_code(grpc.StatusCode[outcome_of(error).grpc])
        context.set_details(message_of(error))
        return response()


def _parsed(method: str, content: bytes) -> Any:
    try:
        return message_class(f"{method}Request").FromString(content)
    except DecodeError:
        raise Refusal(f"the request is no {method}Request") from None


async def _fields(service: Service, method: str, request: Any) -> dict[str, Any]:
    match method:
        case "ServerLive":
            return {"live": True}
        case "ServerReady":
            return {"ready": service.is_ready()}
        case "ModelReady":
            return {"ready": service.is_ready(request.name, request.version)}
        case "ServerMetadata":
            return service.metadata()
        case "ModelMetadata":
            return service.model_metadata(request.name, request.version)
        case "ModelConfig":
            return {"config": service.model_config(request.name, request.version)}
        case "RepositoryIndex":
            return {"models": service.index()}
        case _:
            await service.load(request.model_name, request.parameters)
            return {}


async def _infer(inference: Inference, request: Any, raw: Sequence[bytes | memoryview]) -> Any:
    interface = inference.model.interface
    inference.shorten(_parameters(request.parameters).get("timeout", 0))
    for each in (*request.inputs, *request.outputs):
        _parameters(each.parameters)
    wanted = interface.wanted([each.name for each in request.outputs])
    if raw and len(raw) != len(request.inputs):
        raise Refusal(f"there are {len(request.inputs)} inputs, but {len(raw)} raw_input_contents")
    arrays = []
    for position, each in enumerate(request.inputs):
        if raw and each.contents.ByteSize():
            raise Refusal(f"input {each.name!r} has contents as well as raw_input_contents")
        content = raw[position] if raw else _elements(each)
        arrays.append(
            (each.name, interface.to_array(each.name, each.datatype, [*each.shape], content))
        )
    outputs = await inference.run(interface.to_inputs(arrays))

    response = message_class("ModelInferResponse")(
        model_name=request.model_name, model_version=VERSION, id=request.id
    )
    for tensor, array in interface.from_outputs(outputs, wanted):
        response.outputs.add(name=tensor.name, datatype=tensor.datatype, shape=array.shape)
        response.raw_output_contents.append(to_bytes(array))
    return response


def _elements(tensor: Any) -> list[Any]:
    """The protocol has no field for 16-bit floats, so those have no elements here."""
    kind = _CONTENTS.get(tensor.datatype)
    return [*getattr(tensor.contents, f"{kind}_contents")] if kind else []


def _parameters(entries: Iterable[Any]) -> dict[str, Any]:
    """An integer is itself. Of any other value, it tells only whether there is one."""
    parameters = {
        each.key: each.value.int64_param
        or each.value.uint64_param
        or each.value.ByteSize() > 0
        or 0
        for each in entries
    }
    check_parameters(parameters)
    return parameters
