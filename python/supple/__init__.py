"""Compiles an ONNX model once, and runs it at every input shape."""

from supple import ir
from supple._compile import compile
from supple._core import Cancelled, DeadlineExceeded, DeviceArray, Error, InternalError, OutOfMemory
from supple._custom import CustomOperator
from supple._data import Data
from supple._executable import Executable, Port, load
from supple._inspect import inspect
from supple._language import LanguageModel
from supple._prefix import prefix
from supple._profile import KernelCall, Profile
from supple._report import Report
from supple._tune import TuningResult, tune
from supple._verify import Verification, verify
from supple._vm import VM

__all__ = [
    "VM",
    "Cancelled",
    "CustomOperator",
    "Data",
    "DeadlineExceeded",
    "DeviceArray",
    "Error",
    "Executable",
    "KernelCall",
    "InternalError",
    "LanguageModel",
    "OutOfMemory",
    "Port",
    "Profile",
    "Report",
    "TuningResult",
    "Verification",
    "compile",
    "inspect",
    "ir",
    "load",
    "prefix",
    "tune",
    "verify",
]
