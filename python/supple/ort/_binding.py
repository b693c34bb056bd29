"""`OrtValue` and `IOBinding`, for arrays in the processor's memory."""

from collections.abc import Container, Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from supple.ort._descriptions import onnx_type
from supple.ort._errors import InvalidArgument


def _require_cpu(device_type: str) -> None:
    if device_type != "cpu":
        raise InvalidArgument(f"device_type: expected 'cpu', got {device_type!r}")


class OrtValue:
    """A tensor. It shares the memory of the array that it is made from."""

    def __init__(self, array: NDArray[Any]) -> None:
        self._array = array

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: NDArray[Any], device_type: str = "cpu", device_id: int = 0
    ) -> Self:
        _require_cpu(device_type)
        return cls(numpy_obj)

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: DTypeLike,
        device_type: str = "cpu",
        device_id: int = 0,
    ) -> Self:
        _require_cpu(device_type)
        return cls(np.zeros(shape, element_type))

    def numpy(self) -> NDArray[Any]:
        return self._array

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def data_type(self) -> str:
        return onnx_type(self._array.dtype.name)

    def device_name(self) -> str:
        return "cpu"

    def is_tensor(self) -> bool:
        return isinstance(self._array, np.ndarray)

    def update_inplace(self, np_arr: NDArray[Any]) -> None:
        own = self._array
        if (np_arr.dtype, np_arr.shape) != (own.dtype, own.shape):
            raise InvalidArgument(
                f"cannot write {np_arr.dtype}{list(np_arr.shape)} into {own.dtype}{list(own.shape)}"
            )
        own[...] = np_arr


class IOBinding:
    """The inputs and outputs of `InferenceSession.run_with_iobinding`."""

    def __init__(self, session: object) -> None:
        self._inputs: dict[str, Any] = {}
        self._destinations: dict[str, OrtValue | None] = {}
        self._results: list[OrtValue] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: NDArray[Any]) -> None:
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = ortvalue

    def bind_output(self, name: str, device_type: str = "cpu", device_id: int = 0) -> None:
        _require_cpu(device_type)
        self._destinations[name] = None

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        """Each run copies the output into `ortvalue`, unless that is a cache and its own past."""
        self._destinations[name] = ortvalue

    def get_outputs(self) -> list[OrtValue]:
        return list(self._results)

    def copy_outputs_to_cpu(self) -> list[NDArray[Any]]:
        return [result.numpy().copy() for result in self._results]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._destinations.clear()
        self._results.clear()

    def synchronize_inputs(self) -> None:
        """There is no device to wait for."""

    def synchronize_outputs(self) -> None:
        """There is no device to wait for."""

    def _shared_buffers(self, pasts: Mapping[str, str]) -> dict[str, NDArray[Any]]:
        """The destinations of those caches whose past is the very same array."""
        shared = {}
        for name, past in pasts.items():
            destination, given = self._destinations.get(name), self._inputs.get(past)
            array = given.numpy() if isinstance(given, OrtValue) else given
            if destination and destination.numpy() is array and array.flags.carray:
                shared[name] = array
        return shared

    def _deliver(self, outputs: Sequence[NDArray[Any]], written: Container[str]) -> None:
        self._results.clear()
        for (name, destination), output in zip(self._destinations.items(), outputs, strict=False):
            if destination is not None and name not in written:
                destination.update_inplace(output)
            self._results.append(destination or OrtValue(output))
