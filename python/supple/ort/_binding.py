"""`IOBinding`, for tensors in the processor's memory."""

from collections.abc import Container, Mapping, Sequence
from copy import deepcopy
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from supple._types import described
from supple.ort._errors import RuntimeFault, ValueFault
from supple.ort._memory import require_cpu
from supple.ort._value import OrtValue, array_at

if TYPE_CHECKING:
    from supple.ort._session import InferenceSession


class IOBinding:
    """The inputs and outputs of `InferenceSession.run_with_iobinding`.

    Memory that is bound by its address must outlive the runs, and the values of `get_outputs`.
    """

    def __init__(self, session: "InferenceSession") -> None:
        self._runner = session._runner
        self._inputs: dict[str, Any] = {}
        self._destinations: dict[str, OrtValue | None] = {}
        self._results: dict[str, OrtValue] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        if name not in self._runner.dtypes:
            known = ", ".join(map(repr, self._runner.dtypes))
            raise RuntimeFault(f"unknown input {name!r}: the model takes {known}")
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.bind_cpu_input(name, ortvalue._value)

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: int | DTypeLike,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        require_cpu(device_type)
        self.bind_cpu_input(name, array_at(buffer_ptr, element_type, shape))

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: int | DTypeLike | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Without an address, each run makes a new tensor."""
        require_cpu(device_type)
        if buffer_ptr is None:
            self._destinations[name] = None
            self._results[name] = OrtValue(None)
        elif element_type is None or shape is None:
            raise ValueFault(f"output '{name}': buffer_ptr needs an element_type and a shape")
        else:
            self.bind_ortvalue_output(name, OrtValue(array_at(buffer_ptr, element_type, shape)))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        """Each run copies the output into `ortvalue`, unless that is a cache and its own past."""
        if not ortvalue.numpy().flags.writeable:
            raise RuntimeFault(f"output '{name}': its tensor is read-only")
        self._destinations[name] = self._results[name] = ortvalue

    def get_outputs(self) -> list[OrtValue]:
        return list(self._results.values())

    get_outputs_as_ortvaluevector = get_outputs

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [deepcopy(result._value) for result in self._results.values()]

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
        """The destinations of those caches whose past is the very same tensor."""
        shared = {}
        for name, past in pasts.items():
            destination, given = self._destinations.get(name), self._inputs.get(past)
            if destination and isinstance(given, np.ndarray):
                array = destination.numpy()
                if array.flags.carray and array.__array_interface__ == given.__array_interface__:
                    shared[name] = array
        return shared

    def _deliver(self, outputs: Sequence[Any], written: Container[str]) -> None:
        """If one output does not fit its destination, none is copied."""
        copies = []
        for (name, destination), output in zip(self._destinations.items(), outputs, strict=True):
            if destination is None:
                self._results[name] = self._runner.wrapped(name, output)
                continue
            array, output = destination.numpy(), OrtValue(output).numpy()
            if (array.dtype, array.shape) != (output.dtype, output.shape):
                raise RuntimeFault(
                    f"output '{name}' is {described(output)}, but is bound to {described(array)}"
                )
            if name not in written:
                copies.append((array, output))
        for array, output in copies:
            array[...] = output
