"""`OrtValue`, and arrays over memory that a client owns."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from supple._types import described, holds_strings, name_of
from supple.ort import _elements
from supple.ort._errors import RuntimeFault, TypeFault
from supple.ort._memory import OrtMemoryInfo, require_cpu

_DLPACK_CPU = (1, 0)


@dataclass
class _Memory:
    __array_interface__: dict[str, Any]
    owner: object


def array_at(
    address: int, element_type: int | DTypeLike, shape: Sequence[int], owner: object = None
) -> NDArray[Any]:
    """A writable array over that memory. It keeps `owner` alive."""
    dtype, sizes = _elements.dtype_of(element_type), tuple(map(operator.index, shape))
    if any(size < 0 for size in sizes):
        raise RuntimeFault(f"{list(sizes)} is not a valid shape")
    if 0 in sizes:  # An empty tensor of PyTorch's has no address.
        return np.empty(sizes, dtype)
    if operator.index(address) <= 0:
        raise RuntimeFault(
            f"buffer_ptr: expected the address of {dtype}{list(sizes)}, got {address}"
        )
    layout = {"version": 3, "shape": sizes, "typestr": f"|V{dtype.itemsize}"}
    return np.asarray(_Memory(layout | {"data": (int(address), False)}, owner)).view(dtype)


@dataclass
class _Capsule:
    """NumPy takes only a producer of capsules."""

    capsule: object

    def __dlpack__(self, **wishes: object) -> Any:
        return self.capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CPU


class OrtValue:
    """A tensor, a sequence, a map or an empty optional. A tensor shares the memory it is made from.

    As in ONNX Runtime, only a run makes one of strings or of maps.
    """

    def __init__(self, ortvalue: Any, numpy_obj: object = None) -> None:
        self._value: Any = ortvalue._value if isinstance(ortvalue, OrtValue) else ortvalue
        self._type: str = ortvalue._type if isinstance(ortvalue, OrtValue) else ""

    @classmethod
    def _of_type(cls, value: Any, onnx_type: str) -> Self:
        """An empty list, or one of dicts, does not show its type."""
        made = cls(value)
        is_optional = onnx_type.startswith("optional(")
        made._type = onnx_type.removeprefix("optional(")[:-1] if is_optional else onnx_type
        return made

    @classmethod
    def ortvalue_from_numpy(
        cls,
        numpy_obj: NDArray[Any],
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> Self:
        """Copies an array that is not contiguous."""
        require_cpu(device_type)
        if not isinstance(numpy_obj, np.ndarray) or holds_strings(numpy_obj.dtype):
            raise RuntimeFault("an OrtValue is made from a NumPy array of numbers")
        return cls(np.asarray(numpy_obj, order="C"))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: NDArray[Any], onnx_element_type: int) -> Self:
        """Takes the array's bits as that type, such as uint16 for bfloat16."""
        dtype = _elements.dtype_of(onnx_element_type)
        if dtype.itemsize != data.itemsize:
            raise RuntimeFault(f"cannot take {data.dtype} as {dtype}: their sizes differ")
        return cls(np.asarray(data, order="C").view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: int | DTypeLike,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
        memory_info: OrtMemoryInfo | None = None,
    ) -> Self:
        require_cpu(device_type)
        return cls(np.zeros(shape, _elements.dtype_of(element_type)))

    @classmethod
    def from_dlpack(cls, data: Any, is_bool_tensor: bool = False, /) -> Self:
        """From a contiguous tensor in the processor's memory, or from its capsule."""
        capsule = data.__dlpack__() if hasattr(data, "__dlpack__") else data
        array = np.from_dlpack(_Capsule(capsule))
        if not array.flags.c_contiguous:
            raise RuntimeFault("an OrtValue cannot share a tensor that is not contiguous")
        dtype = np.bool_ if is_bool_tensor and array.itemsize == 1 else array.dtype
        # NumPy will not write through a capsule of the first version, though those are writable.
        return cls(array_at(array.ctypes.data, dtype, array.shape, owner=array))

    def numpy(self) -> NDArray[Any]:
        if not isinstance(self._value, np.ndarray):
            raise RuntimeFault("this OrtValue holds no tensor")
        return self._value

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **wishes: Any) -> Any:
        if holds_strings(self.numpy().dtype):
            raise RuntimeFault("DLPack cannot carry strings")
        return self.numpy().__dlpack__(**wishes)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CPU

    def to_dlpack(self) -> Any:
        return self.__dlpack__()

    @property
    def _ortvalue(self) -> Self:
        """ONNX Runtime has two classes of this name, and clients reach through to the inner one."""
        return self

    def data_ptr(self) -> int:
        return self.numpy().ctypes.data

    def shape(self) -> list[int]:
        return list(self.numpy().shape)

    def data_type(self) -> str:
        return self._type or _elements.tensor_type(name_of(self.numpy().dtype))

    def element_type(self) -> int:
        return _elements.number_of(self.numpy().dtype)

    def tensor_size_in_bytes(self) -> int:
        return self.numpy().nbytes

    def device_name(self) -> str:
        return "cpu"

    def has_value(self) -> bool:
        return self._value is not None

    def is_tensor(self) -> bool:
        return isinstance(self._value, np.ndarray)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._value, list) and self._type.startswith("seq(tensor(")

    def is_sparse_tensor(self) -> bool:
        return False

    def update_inplace(self, data: "NDArray[Any] | OrtValue") -> None:
        """Takes as many elements of the same type, in any shape."""
        if not isinstance(data, np.ndarray | OrtValue):
            raise TypeFault(
                f"data: expected a NumPy array or an OrtValue, got {type(data).__name__}"
            )
        own, new = self.numpy(), np.asarray(data)
        if (new.dtype, new.size) != (own.dtype, own.size):
            raise RuntimeFault(f"cannot write {described(new)} into {described(own)}")
        own[...] = new.reshape(own.shape)


def copy_tensors(src: Sequence[OrtValue], dst: Sequence[OrtValue], stream: None = None) -> None:
    if len(src) != len(dst):
        raise RuntimeFault(f"cannot copy {len(src)} tensors into {len(dst)}")
    for source, destination in zip(src, dst, strict=True):
        destination.update_inplace(source)
