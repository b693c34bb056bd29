"""The `onnx.backend` interface. It needs the onnx package, and compiles without a cache."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

import supple
from supple._arguments import StrPath
from supple._types import STRING, holds_strings

Model = onnx.ModelProto | StrPath | bytes

_ML = onnx.defs.ONNX_ML_DOMAIN
_COMPILE_OPTIONS = inspect.getfullargspec(supple.compile).kwonlyargs


class SuppleRep(base.BackendRep):
    """A compiled model, ready to run."""

    def __init__(self, exe: supple.Executable, threads: int | None = None) -> None:
        self._vm = supple.VM(exe, threads)
        self._inputs = exe.inputs
        self._output_names = [port.name for port in exe.outputs]
        self._outputs = base.namedtupledict("Outputs", self._output_names)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Returns the outputs in order; they can be indexed by name too.

        `inputs` is a mapping by name, a single array, or a list in the model's order. A short list
        passes over the inputs that have an initializer. A map is a dict within either of those.
        """
        if not isinstance(inputs, Mapping):
            inputs = self._named(inputs if isinstance(inputs, list | tuple) else [inputs])
        outputs = self._vm.run(inputs)
        return self._outputs(*(outputs[name] for name in self._output_names))

    def _named(self, values: Sequence[Any]) -> dict[str, Any]:
        ports = self._inputs
        if len(values) < len(ports):
            ports = [port for port in ports if port.required or port.type.startswith("optional ")]
        if len(values) > len(ports):
            names = ", ".join(f"'{port.name}'" for port in ports) or "none"
            raise supple.Error(f"{len(values)} inputs are given, but the model takes {names}")
        return {port.name: value for port, value in zip(ports, values, strict=False)}


class SuppleBackend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: Model, device: str = "CPU", **kwargs: Any) -> bool:
        """Looks only at the device. `prepare` says what it refuses in a model, and why."""
        return cls.supports_device(device)

    @classmethod
    def prepare(cls, model: Model, device: str = "CPU", **kwargs: Any) -> SuppleRep:
        """Takes `threads` and the options of `supple.compile`, and ignores other keywords."""
        if not cls.supports_device(device):
            raise supple.Error(f"device: expected 'CPU', got {device!r}")
        options = {name: kwargs[name] for name in kwargs.keys() & _COMPILE_OPTIONS}
        return SuppleRep(supple.compile(model, **options), kwargs.get("threads"))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Runs one node on tensors, at `opset_version` or else at the newest."""
        if not isinstance(inputs, Mapping):
            names = [name for name in node.input if name]
            if len(inputs) != len(names):
                raise supple.Error(
                    f"{len(inputs)} inputs are given, but the node takes {len(names)}"
                )
            inputs = dict(zip(names, inputs, strict=True))
        arrays = {name: np.asarray(value) for name, value in inputs.items()}
        graph = onnx.helper.make_graph(
            [node],
            node.op_type,
            [_value_info(name, array) for name, array in arrays.items()],
            [onnx.ValueInfoProto(name=name) for name in node.output if name],
        )
        newest = {"": onnx.defs.onnx_opset_version(), _ML: onnx.defs.onnx_ml_opset_version()}
        opsets = {
            "": newest[""],
            node.domain: kwargs.get("opset_version", newest.get(node.domain, 1)),
        }
        imports = [onnx.helper.make_opsetid(*opset) for opset in opsets.items()]
        model = onnx.helper.make_model(graph, opset_imports=imports)
        return cls.prepare(model, device, **kwargs).run(arrays)


def _value_info(name: str, array: np.ndarray) -> onnx.ValueInfoProto:
    dtype = STRING if holds_strings(array.dtype) else array.dtype
    element_type = onnx.helper.np_dtype_to_tensor_dtype(dtype)
    return onnx.helper.make_tensor_value_info(name, element_type, array.shape)


# ONNX's test runner, like other clients, takes a module as the backend.
is_compatible = SuppleBackend.is_compatible
prepare = SuppleBackend.prepare
run_model = SuppleBackend.run_model
run_node = SuppleBackend.run_node
supports_device = SuppleBackend.supports_device
