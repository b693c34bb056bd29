"""The exceptions that clients catch. `Fail` stands for those that Supple does not tell apart."""

from supple.ort._errors import Fail, InvalidArgument, InvalidProtobuf, NoSuchFile

EPFail = InvalidGraph = NotImplemented = RuntimeException = Fail

__all__ = [
    "EPFail",
    "Fail",
    "InvalidArgument",
    "InvalidGraph",
    "InvalidProtobuf",
    "NoSuchFile",
    "NotImplemented",
    "RuntimeException",
]
