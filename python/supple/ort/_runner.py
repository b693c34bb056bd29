"""Runs an executable on values as ONNX Runtime's clients pass them."""

import os
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from supple import VM, Cancelled, Error, Executable, inspect
from supple._types import name_of
from supple.ort import _entries
from supple.ort._descriptions import has_default, node_arg, output_args, tensor_dtype
from supple.ort._errors import Fail, InvalidArgument, RuntimeFault, TypeFault, classified
from supple.ort._options import RunOptions, SessionOptions
from supple.ort._outline import Outline
from supple.ort._process import settings
from supple.ort._trace import Trace
from supple.ort._value import OrtValue

_MOST_CONCURRENT_RUNS = 512
_SHRINKAGE = "memory.enable_memory_arena_shrinkage"


class Runner:
    def __init__(
        self, exe: Executable, declared: Outline, options: SessionOptions, trace: Trace | None
    ) -> None:
        self.exe = exe
        self.trace = trace
        self.description = declared.description
        inputs = exe.inputs
        self.inputs = [node_arg(port) for port in inputs if not has_default(port)]
        self.overridable = {port.name: node_arg(port) for port in inputs if has_default(port)}
        self.outputs = output_args(exe, declared)
        self.dtypes = {port.name: tensor_dtype(port) for port in inputs}
        self.required = [port.name for port in inputs if port.required]
        self.output_names = [output.name for output in self.outputs]
        self._output_types = {output.name: output.type for output in self.outputs}
        self._keeps_memory = options.enable_cpu_mem_arena

        processors = len(os.sched_getaffinity(0))
        threads = options.intra_op_num_threads or settings.threads
        # Runs go side by side while processors are left for them.
        side_by_side = processors // threads if 0 < threads <= processors else 1
        self.concurrent_runs = 1 if trace else min(side_by_side, _MOST_CONCURRENT_RUNS)
        limited = _entries.is_on(options._entries, "session.use_env_allocators")
        self.vm = VM(
            exe,
            threads if threads > 0 else None,
            concurrent_runs=self.concurrent_runs,
            profile=trace is not None,
            memory_limit=settings.memory_limit if limited and settings.memory_limit > 0 else None,
            seed=settings.seed,
            series_per_node=True,
        )

    @cached_property
    def caches(self) -> dict[str, str]:
        """The past of each output that the VM can write in place."""
        caches = inspect(self.exe).to_dict().get("caches", [])
        return {cache["output"]: cache["input"] for cache in caches}

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None,
        buffers: Mapping[str, Any] | None = None,
    ) -> list[Any]:
        if isinstance(output_names, str):
            raise TypeFault(f"output_names: expected a list of names, got {output_names!r}")
        should_stop, trim = None, not self._keeps_memory
        if run_options is not None:
            if not isinstance(run_options, RunOptions):
                raise TypeFault(f"run_options: expected supple.ort's RunOptions, got {run_options}")
            should_stop = run_options._terminate
            trim = trim or bool(run_options._entries.get(_SHRINKAGE))
        inputs = {
            name: value if type(value) is np.ndarray else self._converted(name, value)
            for name, value in input_feed.items()
            if value is not None or name not in self.overridable
        }
        run = partial(self.vm.run, inputs, buffers=buffers, should_stop=should_stop, trim=trim)
        try:
            outputs = trace.record(self.vm, run) if (trace := self.trace) else run()
        except Cancelled:
            raise Fail("the run was stopped, because the terminate flag is set") from None
        except Error as error:
            raise classified(error) from None
        try:
            return [outputs[name] for name in output_names or self.output_names]
        except KeyError as name:
            known = ", ".join(map(repr, self.output_names))
            raise InvalidArgument(f"unknown output {name}: the model gives {known}") from None

    def wrapped(self, name: str, output: Any) -> OrtValue:
        return OrtValue._of_type(output, self._output_types[name])

    def _converted(self, name: str, value: Any) -> Any:
        if isinstance(value, OrtValue):
            return value._value
        dtype = self.dtypes.get(name)
        if dtype is None or not isinstance(value, list):
            return value
        try:
            return np.array(value, dtype)
        except (ValueError, TypeError, OverflowError) as error:
            raise RuntimeFault(
                f"input '{name}': not a tensor of {name_of(dtype)}: {error}"
            ) from None
