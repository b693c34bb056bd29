"""Supple as a plugin execution provider of ONNX Runtime, which this module does not import."""

from supple import _core

__all__ = ["get_ep_name", "get_ep_names", "get_forwarding_library_path", "get_library_path"]


def get_library_path() -> str:
    """The plugin, for `onnxruntime.register_execution_provider_library`."""
    return _library("libsupple_ep.so")


def get_forwarding_library_path() -> str:
    """The library to preload, or to link to in ONNX Runtime's place, for a program as it is."""
    return _library("libsupple_forwarding.so")


def get_ep_name() -> str:
    """The `ep_name` of the plugin's device among `onnxruntime.get_ep_devices()`."""
    return "SuppleExecutionProvider"


def get_ep_names() -> list[str]:
    return [get_ep_name()]


def _library(name: str) -> str:
    path = _core.library_folder().resolve() / name
    if not path.is_file():
        raise _core.Error(
            "this Supple was built without ONNX Runtime's headers, so it lacks the plugin: build "
            "it again with ONNXRUNTIME_ROOT set to the folder of ONNX Runtime 1.24 or later"
        )
    return str(path)
