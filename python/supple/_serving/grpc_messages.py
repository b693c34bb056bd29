"""The protocol's messages, with the fields that the server reads or writes.

They are in a pool of their own, so a process may also import a client that defines the same names.
"""

import re
from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from supple._serving.tensors import DATATYPES

PACKAGE = "inference"

_OF_A_MODEL = "1 string name, 2 string version"
_FIELDS = {
    "ServerLiveRequest": "",
    "ServerLiveResponse": "1 bool live",
    "ServerReadyRequest": "",
    "ServerReadyResponse": "1 bool ready",
    "ModelReadyRequest": _OF_A_MODEL,
    "ModelReadyResponse": "1 bool ready",
    "ServerMetadataRequest": "",
    "ServerMetadataResponse": "1 string name, 2 string version, 3 string[] extensions",
    "ModelMetadataRequest": _OF_A_MODEL,
    "ModelMetadataResponse": """1 string name, 2 string[] versions, 3 string platform,
        4 Tensor[] inputs, 5 Tensor[] outputs""",
    "ModelConfigRequest": _OF_A_MODEL,
    "ModelConfigResponse": "1 Config config",
    "RepositoryIndexRequest": "",
    "RepositoryIndexResponse": "1 IndexEntry[] models",
    "RepositoryModelLoadRequest": "2 string model_name, 3 Parameter[] parameters",
    "RepositoryModelLoadResponse": "",
    "ModelInferRequest": """1 string model_name, 2 string model_version, 3 string id,
        4 Parameter[] parameters, 5 Tensor[] inputs, 6 RequestedOutput[] outputs,
        7 bytes[] raw_input_contents""",
    "ModelInferResponse": """1 string model_name, 2 string model_version, 3 string id,
        5 Tensor[] outputs, 6 bytes[] raw_output_contents""",
    "Tensor": """1 string name, 2 string datatype, 3 int64[] shape, 4 Parameter[] parameters,
        5 Contents contents""",
    "Contents": """1 bool[] bool_contents, 2 int32[] int_contents, 3 int64[] int64_contents,
        4 uint32[] uint_contents, 5 uint64[] uint64_contents, 6 float[] fp32_contents,
        7 double[] fp64_contents, 8 bytes[] bytes_contents""",
    "RequestedOutput": "1 string name, 2 Parameter[] parameters",
    # On the wire, a map is a list of its entries.
    "Parameter": "1 string key, 2 Value value",
    "Value": "2 int64 int64_param, 5 uint64 uint64_param",
    "IndexEntry": "1 string name, 2 string version, 3 string state",
    "Config": """1 string name, 2 string platform, 4 int32 max_batch_size, 5 ConfigInput[] input,
        6 ConfigOutput[] output""",
    "ConfigInput": "1 string name, 2 DataType data_type, 4 int64[] dims, 8 bool optional",
    "ConfigOutput": "1 string name, 2 DataType data_type, 3 int64[] dims",
}
"""The number, the type and the name of each. Only numbers and types show on the wire."""

_RAW_INPUT_TAG = 7 << 3 | 2
_FIELD = re.compile(rb"([\x0a\x12\x1a\x22\x2a\x32\x3a])([\x80-\xff]{0,4}[\x00-\x7f])")
"""The tag of one of a ModelInferRequest's seven fields, and its length, seven bits at a time."""
_LARGE_BYTES = 64 << 10
_MOST_FIELDS = 1000


def split_raw_inputs(request: bytes) -> tuple[bytes, list[memoryview]]:
    """A ModelInferRequest without its first raw_input_contents, and views of those.

    Protobuf would copy each twice, which for an image takes as long as receiving it.
    """
    view, start, kept, raw = memoryview(request), 0, [], []
    for _ in range(_MOST_FIELDS):
        if len(request) - start < _LARGE_BYTES or not (found := _FIELD.match(request, start)):
            break
        end = found.end() + sum((byte & 0x7F) << 7 * i for i, byte in enumerate(found[2]))
        if end > len(request):
            break
        if found[1][0] == _RAW_INPUT_TAG:
            raw.append(view[found.end() : end])
        else:
            kept.append(view[start:end])
        start = end
    return b"".join([*kept, view[start:]]), raw


@cache
def message_class(name: str) -> Any:
    return message_factory.GetMessageClass(_pool().FindMessageTypeByName(f"{PACKAGE}.{name}"))


@cache
def _pool() -> Any:
    file = descriptor_pb2.FileDescriptorProto(
        name="inference.proto", package=PACKAGE, syntax="proto3"
    )
    data_type = file.enum_type.add(name="DataType")
    for number, name in enumerate(["INVALID", *DATATYPES.values()]):
        data_type.value.add(name=f"TYPE_{name.replace('BYTES', 'STRING')}", number=number)
    for name, fields in _FIELDS.items():
        message = file.message_type.add(name=name)
        for digits, kind, brackets, field in re.findall(r"(\d+) (\w+)(\[\])? (\w+)", fields):
            label = "LABEL_REPEATED" if brackets else "LABEL_OPTIONAL"
            if kind.islower():
                of_type = {"type": f"TYPE_{kind.upper()}"}
            else:
                of_type = {"type": "TYPE_MESSAGE" if kind in _FIELDS else "TYPE_ENUM"}
                of_type["type_name"] = f".{PACKAGE}.{kind}"
            message.field.add(name=field, number=int(digits), label=label, **of_type)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool
