"""The stand-in for NVIDIA's driver, from tests/cuda. Importing this loads it under the driver's
name, so that the VM finds it there. Its functions are what a host of the VM does with CUDA.

With SUPPLE_TEST_GPU set to a target, such as cuda:sm_90, tests run on NVIDIA's own driver instead.
"""

import contextlib
import ctypes
import os
from collections import Counter
from ctypes import byref, c_char_p, c_int64, c_size_t, c_uint64, c_void_p
from pathlib import Path

import numpy as np
import pytest

FOLDER = Path(__file__).parents[2] / "build/tests/cuda"
IS_REAL = "SUPPLE_TEST_GPU" in os.environ
TARGET = os.environ.get("SUPPLE_TEST_GPU", "cuda:sm_90")
library = ctypes.CDLL("libcuda.so.1" if IS_REAL else str(FOLDER / "libcuda.so.1"))

EVENTS = [
    *("waits", "launches", "matrix products", "allocations", "modules", "probe"),
    *("of supple_copy_rows", "bytes stored by supple_copy_rows"),
    *("bytes stored", "pinned bytes", "pageable copies"),
    *(f"{what} {way}" for what in ("copies", "bytes") for way in ("in", "out", "within")),
]


class Fault(Exception):
    pass


def call(name, *arguments):
    if status := getattr(library, name)(*arguments):
        text = c_char_p()
        library.cuGetErrorString(status, byref(text))
        raise Fault(f"{status}: {text.value.decode()}")


@contextlib.contextmanager
def context():
    """Makes the first device's context current."""
    handle = c_void_p()
    call("cuInit", 0)
    call("cuDevicePrimaryCtxRetain", byref(handle), 0)
    call("cuCtxPushCurrent_v2", handle)
    try:
        yield
    finally:
        call("cuCtxPopCurrent_v2", None)


def ask(name, *arguments):
    """Calls a function that only the stand-in has."""
    if IS_REAL:
        pytest.skip("only the stand-in can tell")
    function = getattr(library, f"stand_in_{name}")
    function.restype = c_int64
    return function(*arguments)


@contextlib.contextmanager
def counting():
    """Gives a Counter that holds, afterwards, what has happened meanwhile."""
    before = {name: ask("count", name.encode()) for name in EVENTS}
    counts = Counter()
    yield counts
    counts.update({name: ask("count", name.encode()) - n for name, n in before.items()})


def upload(array, stream=None):
    """Queues a copy of `array`, which must stay alive, and gives its address on the device."""
    address, size = c_uint64(), c_size_t(array.nbytes)
    call("cuMemAlloc_v2", byref(address), size)
    call("cuMemcpyHtoDAsync_v2", address, c_void_p(array.ctypes.data), size, c_void_p(stream))
    return address.value


def make_stream(is_blocking=False):
    """Only a blocking stream follows the default one."""
    stream = c_void_p()
    call("cuStreamCreate", byref(stream), int(not is_blocking))
    return stream.value


@contextlib.contextmanager
def capturing(stream):
    """Captures a graph in the strictest mode. Raises `Fault` at the end if that was spoiled."""
    call("cuStreamBeginCapture_v2", c_void_p(stream), 0)
    try:
        yield
    finally:
        call("cuStreamEndCapture", c_void_p(stream), byref(c_void_p()))


def queue_download(address, array, stream=None):
    data, size = c_void_p(array.ctypes.data), c_size_t(array.nbytes)
    call("cuMemcpyDtoHAsync_v2", data, c_uint64(address), size, c_void_p(stream))


def download(address, array, stream=None):
    queue_download(address, array, stream)
    call("cuStreamSynchronize", c_void_p(stream))
    return array


def launch(ptx, name, arguments, grid=(1, 1, 1), threads=32, shared_bytes=0):
    """Runs one entry on integers and contiguous arrays, and writes the arrays back."""
    module, entry = c_void_p(), c_void_p()
    with context():
        call("cuModuleLoadDataEx", byref(module), ptx.encode(), 0, None, None)
        call("cuModuleGetFunction", byref(entry), module, name.encode())
        values = [c_int64(upload(a) if isinstance(a, np.ndarray) else a) for a in arguments]
        pointers = (c_void_p * len(values))(*map(ctypes.addressof, values))
        try:
            call("cuLaunchKernel", entry, *grid, threads, 1, 1, shared_bytes, None, pointers, None)
        finally:
            call("cuCtxSynchronize")
        for argument, value in zip(arguments, values, strict=True):
            if isinstance(argument, np.ndarray):
                download(value.value, argument)
                call("cuMemFree_v2", value)
        call("cuModuleUnload", module)
