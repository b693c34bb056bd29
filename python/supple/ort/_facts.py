"""What ONNX Runtime says of itself, and its switches for what Supple does not have."""

from typing import NoReturn

from supple.ort import _errors
from supple.ort._options import PROVIDER

VERSION = "1.32.0"
"""The release whose interface this follows. Clients compare it with the oldest that they accept."""


def get_available_providers() -> list[str]:
    return [PROVIDER]


def get_all_providers() -> list[str]:
    return [PROVIDER]


def get_device() -> str:
    return "CPU"


def get_version_string() -> str:
    return VERSION


def set_default_logger_severity(level: int, /) -> None:
    """Has no effect: Supple's few warnings go to `logging`."""


def set_default_logger_verbosity(level: int, /) -> None:
    """Has no effect: Supple's few warnings go to `logging`."""


def disable_telemetry_events() -> None:
    """Has no effect: Supple sends nothing."""


def enable_telemetry_events() -> None:
    """Has no effect: Supple sends nothing."""


def preload_dlls(*args: object, **kwargs: object) -> None:
    """Has no effect: Supple needs no other libraries."""


def get_build_info() -> str:
    return f"Supple, with the interface of ONNX Runtime {VERSION}"


def register_execution_provider_library(name: str, path: str, /) -> NoReturn:
    raise _errors.NotImplemented(
        f"cannot register the provider '{name}': supple.ort stands in for ONNX Runtime, and has "
        f"only {PROVIDER}"
    )
