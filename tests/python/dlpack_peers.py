"""Other libraries, as far as they exchange tensors on a GPU through DLPack."""

import ctypes
from ctypes import c_char_p, c_int32, c_int64, c_uint32, c_uint64, c_void_p, py_object

import numpy as np

_DELETER = ctypes.PYFUNCTYPE(None, c_void_p)
_NAMES = {False: b"dltensor", True: b"dltensor_versioned"}
_USED_NAMES = {is_versioned: b"used_" + name for is_versioned, name in _NAMES.items()}


def _python(name, result, *parameters):
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


class _Tensor(ctypes.Structure):
    _fields_ = [
        ("data", c_void_p),
        ("device", c_int32 * 2),
        ("rank", c_int32),
        ("dtype", ctypes.c_uint8 * 4),
        ("shape", c_void_p),
        ("strides", c_void_p),
        ("offset", c_uint64),
    ]


class _Managed(ctypes.Structure):
    _fields_ = [("tensor", _Tensor), ("manager", c_void_p), ("deleter", _DELETER)]


class _Versioned(ctypes.Structure):
    _fields_ = [
        ("version", c_uint32 * 2),
        ("manager", c_void_p),
        ("deleter", _DELETER),
        ("flags", c_uint64),
        ("tensor", _Tensor),
    ]


class Producer:
    """A view of float32s at `address` on the device. Only a read-only one has a version."""

    def __init__(self, address, shape, strides=None, offset=0, device=0, is_read_only=False):
        self.address, self.is_read_only, self.streams = address, is_read_only, []
        self.lists = np.int64([shape, strides or shape])
        rows = [row.ctypes.data for row in self.lists]
        float32 = (2, 32, 1, 0)
        tensor = _Tensor(
            address, (2, device), len(shape), float32, rows[0], strides and rows[1], offset
        )
        self.managed = (
            _Versioned((1, 0), flags=1, tensor=tensor) if is_read_only else _Managed(tensor)
        )

    def __dlpack_device__(self):
        return tuple(self.managed.tensor.device)

    def __dlpack__(self, *, stream=None, **wishes):
        if wishes and not self.is_read_only:
            raise TypeError("an unexpected keyword")
        self.streams.append(stream)
        make = _python("PyCapsule_New", py_object, c_void_p, c_char_p, c_void_p)
        return make(ctypes.addressof(self.managed), _NAMES[self.is_read_only], None)


class Consumer:
    """Takes over a capsule of `array`, and holds it until `drop`."""

    def __init__(self, array, **wishes):
        capsule = array.__dlpack__(**wishes)
        name = _python("PyCapsule_GetName", c_char_p, py_object)(capsule)
        is_versioned = name == _NAMES[True]
        content = _python("PyCapsule_GetPointer", c_void_p, py_object, c_char_p)(capsule, name)
        _python("PyCapsule_SetName", c_int32, py_object, c_char_p)(
            capsule, _USED_NAMES[is_versioned]
        )
        self.managed = (_Versioned if is_versioned else _Managed).from_address(content)
        self.version = tuple(self.managed.version) if is_versioned else None
        self.flags = self.managed.flags if is_versioned else 0
        tensor = self.managed.tensor
        self.address = tensor.data + tensor.offset
        self.strides = list((c_int64 * tensor.rank).from_address(tensor.strides))

    def drop(self):
        self.managed.deleter(ctypes.addressof(self.managed))
