"""ONNX Runtime's `InferenceSession`, over an executable and its VM."""

import operator
import os
import warnings
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from supple import VM, Cancelled, Error, Port, _arguments, _core, inspect
from supple._arguments import StrPath
from supple.ort import _descriptions
from supple.ort._binding import IOBinding, OrtValue
from supple.ort._cache import compile_cached
from supple.ort._descriptions import ModelMetadata, NodeArg
from supple.ort._errors import Fail, InvalidArgument, classified
from supple.ort._options import RunOptions, SessionOptions

PROVIDER = "CPUExecutionProvider"

Providers = Sequence[str | tuple[str, Mapping[str, Any]]]

_MOST_CONCURRENT_RUNS = 512
_SHRINKAGE = "memory.enable_memory_arena_shrinkage"

_seed: int | None = None


def set_seed(seed: int, /) -> None:
    """Seeds the random operators that have no `seed`, in the sessions made from now on."""
    global _seed
    if not -(2**63) <= operator.index(seed) < 2**63:
        raise TypeError(f"seed: expected an integer of 64 bits, got {seed}")
    _seed = operator.index(seed)


class InferenceSession:
    """Compiles a model, or finds it in the cache on disk. Several threads may run it at once.

    Args:
        path_or_bytes: An ONNX file, or its content.
        sess_options: Read once, here.
        providers: The model runs on the processor. Any other provider draws a warning.
    """

    def __init__(
        self,
        path_or_bytes: StrPath | bytes,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        self._options = sess_options or SessionOptions()
        self.set_providers(providers)
        model: Path | bytes = (
            path_or_bytes
            if isinstance(path_or_bytes, bytes)
            else _arguments.path("path_or_bytes", path_or_bytes)
        )
        try:
            _, dim_names, description = _core.outline(model)
        except Error:  # The compiler says why.
            dim_names, description = [], b""
        self._graph_description = description.decode(errors="replace")
        dims = _fixed_dims(self._options, dim_names)
        try:
            self._exe = compile_cached(model, dims)
        except Error as error:
            raise classified(error) from None
        self._dtypes = {port.name: _descriptions.tensor_dtype(port) for port in self._exe.inputs}
        self._defaults = {port.name for port in self._exe.inputs if _has_default(port)}
        self._output_names = [port.name for port in self._exe.outputs]

        processors = len(os.sched_getaffinity(0))
        threads = self._options.intra_op_num_threads
        # Runs go side by side while processors are left for them.
        concurrent_runs = processors // threads if 0 < threads <= processors else 1
        self._vm = VM(
            self._exe,
            threads if threads > 0 else None,
            concurrent_runs=min(concurrent_runs, _MOST_CONCURRENT_RUNS),
            seed=_seed,
            series_per_node=True,
        )
        self._keeps_memory = self._options.enable_cpu_mem_arena

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """Returns the named outputs, or all of them if there are no names.

        A tensor is an array, an `OrtValue`, or nested lists, which take the input's element type.
        """
        return self._run(output_names, input_feed, run_options)

    def _run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None,
        buffers: Mapping[str, Any] | None = None,
    ) -> list[Any]:
        if isinstance(output_names, str):
            raise _arguments.refusal("output_names", "a list of names", output_names)
        should_stop, trim = None, not self._keeps_memory
        if run_options is not None:
            should_stop = run_options._terminate
            trim = trim or bool(run_options._entries.get(_SHRINKAGE))
        inputs = {
            name: value if type(value) is np.ndarray else self._converted(name, value)
            for name, value in input_feed.items()
            if value is not None or name not in self._defaults
        }
        try:
            outputs = self._vm.run(inputs, buffers=buffers, should_stop=should_stop, trim=trim)
        except Cancelled:
            raise Fail("the run was stopped, because the terminate flag is set") from None
        except Error as error:
            raise classified(error) from None
        try:
            return [outputs[name] for name in output_names or self._output_names]
        except KeyError as name:
            known = ", ".join(map(repr, self._output_names))
            raise InvalidArgument(f"unknown output {name}: the model gives {known}") from None

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return list(map(OrtValue, self.run(output_names, input_dict_ort_values, run_options)))

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        names, shared = list(iobinding._destinations), iobinding._shared_buffers(self._caches)
        iobinding._deliver(self._run(names, iobinding._inputs, run_options, shared), shared)

    @cached_property
    def _caches(self) -> dict[str, str]:
        """The past of each output that the VM can write in place."""
        caches = inspect(self._exe).to_dict().get("caches", [])
        return {cache["output"]: cache["input"] for cache in caches}

    def get_inputs(self) -> list[NodeArg]:
        """Those that have no initializer."""
        return [_descriptions.node_arg(port) for port in self._exe.inputs if not _has_default(port)]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [_descriptions.node_arg(port) for port in self._exe.inputs if _has_default(port)]

    def get_outputs(self) -> list[NodeArg]:
        return [_descriptions.node_arg(port) for port in self._exe.outputs]

    def get_modelmeta(self) -> ModelMetadata:
        return _descriptions.model_metadata(self._exe, self._graph_description)

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_providers(self) -> list[str]:
        return [PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {PROVIDER: {}}

    def set_providers(
        self,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        for provider in providers or ():
            if (name := provider if isinstance(provider, str) else provider[0]) != PROVIDER:
                warnings.warn(f"provider '{name}' is not available; using {PROVIDER}", stacklevel=2)

    def enable_fallback(self) -> None:
        """There is no other provider to fall back to."""

    def disable_fallback(self) -> None:
        """There is no other provider to fall back to."""

    def _converted(self, name: str, value: Any) -> Any:
        if isinstance(value, OrtValue):
            return value.numpy()
        dtype = self._dtypes.get(name)
        if dtype is None or not isinstance(value, list):
            return value
        try:
            return np.array(value, dtype)
        except (ValueError, TypeError, OverflowError) as error:
            raise InvalidArgument(f"input '{name}': not a tensor of {dtype}: {error}") from None


def _has_default(port: Port) -> bool:
    return not port.required and not port.type.startswith("optional ")


def _fixed_dims(options: SessionOptions, names: Sequence[str]) -> dict[str, int]:
    return {
        name: _arguments.integer(f"dim '{name}'", options._dims[name], 0, 2**63 - 1)
        for name in options._dims.keys() & names
    }
