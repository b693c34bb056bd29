"""What the results were measured on."""

import ctypes
import os
import platform
import sys
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version

PACKAGES = ("torch", "transformers", "onnx", "onnxruntime")


def find_gpu() -> tuple[str, str]:
    """The first device's name, and the target for it."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        sys.exit(f"the check needs NVIDIA's driver, but {error}")
    if status := driver.cuInit(0):
        sys.exit(f"NVIDIA's driver finds no usable device (error {status})")
    name, major, minor = ctypes.create_string_buffer(256), ctypes.c_int(), ctypes.c_int()
    driver.cuDeviceGetName(name, len(name), 0)
    driver.cuDeviceGetAttribute(ctypes.byref(major), 75, 0)
    driver.cuDeviceGetAttribute(ctypes.byref(minor), 76, 0)
    return name.value.decode(), f"cuda:sm_{major.value}{minor.value}"


def host() -> str:
    parts = [f"{len(os.sched_getaffinity(0))} cores", f"Python {platform.python_version()}"]
    for package in PACKAGES:
        with suppress(PackageNotFoundError):
            parts.append(f"{package} {version(package)}")
    return ", ".join(parts)
