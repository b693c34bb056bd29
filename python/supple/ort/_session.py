"""ONNX Runtime's `InferenceSession`."""

import concurrent.futures
import logging
import os
import sys
import warnings
import weakref
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from supple import Error, _arguments
from supple._arguments import StrPath
from supple.ort import _descriptions, _loading, _original
from supple.ort._binding import IOBinding
from supple.ort._descriptions import ModelMetadata, NodeArg
from supple.ort._errors import RuntimeFault, TypeFault, ValueFault
from supple.ort._optimized_file import write_optimized_model
from supple.ort._options import PROVIDER, RunOptions, SessionOptions
from supple.ort._process import settings
from supple.ort._runner import Runner
from supple.ort._trace import Trace
from supple.ort._value import OrtValue

Providers = Sequence[str | tuple[str, Mapping[str, Any]]]

_log = logging.getLogger("supple")


class InferenceSession:
    """Compiles a model, or finds it in the cache on disk. Several threads may run it at once.

    Clients read ONNX Runtime's private attributes, such as `_model_path`, so those keep its names.

    Args:
        path_or_bytes: An ONNX file or its content, or a saved executable whose name ends in
            ".supple".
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
        if not isinstance(path_or_bytes, str | bytes | os.PathLike):
            kind = type(path_or_bytes).__name__
            raise TypeFault(f"path_or_bytes: expected a path or bytes, got {kind}")
        if not isinstance(sess_options, SessionOptions | None):
            raise TypeFault(
                f"sess_options: expected supple.ort's SessionOptions, got {sess_options}"
            )
        _warn_of_other_providers(providers)
        self._providers = [PROVIDER]
        self._provider_options: dict[str, dict[str, str]] = {PROVIDER: {}}
        self._sess_options = sess_options or SessionOptions()
        self._model_path = self._model_bytes = None
        if isinstance(path_or_bytes, bytes):
            self._source: Path | bytes = path_or_bytes
            self._model_bytes = path_or_bytes
        else:
            self._source = _arguments.path("path_or_bytes", path_or_bytes)
            self._model_path = os.fspath(path_or_bytes)
        self._pools: dict[int, concurrent.futures.Executor] = {}
        self._profiling_start_time_ns = 0
        self._started: Runner | None = None
        self._write_profile: Callable[[], str | None] | None = None

        # The quantizer calibrates on the model as it is, so the process's options are not for it.
        for_tool = _original.is_tool(sys._getframe(1).f_code.co_filename)
        self._shared_options = {} if for_tool else settings.compile_options
        if self._sess_options.optimized_model_filepath:
            disabled = kwargs.get("disabled_optimizers") or ()
            write_optimized_model(self._source, self._sess_options, disabled)
            if for_tool:  # It wants only that file, so nothing is compiled until a run.
                return
        self._start()

    @property
    def _runner(self) -> Runner:
        return self._started or self._start()

    def _start(self) -> Runner:
        options = self._sess_options
        trace = Trace(options.profile_file_prefix) if options.enable_profiling else None
        exe, declared = _loading.load(self._source, options, self._shared_options)
        runner = self._started = Runner(exe, declared, options, trace)
        if trace:
            trace.note_initialization()
            self._profiling_start_time_ns = trace.start_ns
            self._write_profile = weakref.finalize(self, trace.write)
        return runner

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """Returns the named outputs, or all of them if there are no names.

        A tensor is an array, an `OrtValue`, or nested lists, which take the input's element type.
        Strings come back as arrays of `str` objects. A map is a dict.
        """
        return self._runner.run(output_names, input_feed, run_options)

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Returns at once. Another thread runs, then calls `callback(outputs, user_data, error)`.

        The error is "" after a success. After a failure it is the message, with no outputs.
        """
        runner, inputs = self._runner, dict(input_feed)
        if missing := [name for name in runner.required if name not in inputs]:
            raise ValueFault(f"input '{missing[0]}' is missing")
        if not callable(callback):
            raise TypeFault(f"callback: expected a function, got {type(callback).__name__}")

        def serve() -> None:
            try:
                outputs, message = runner.run(output_names, inputs, run_options), ""
            except Exception as error:
                outputs, message = [], str(error) or repr(error)
            try:
                callback(outputs, user_data, message)
            except Exception:
                _log.exception("supple: the callback of run_async failed")

        # A forked child has none of its parent's threads. One more than can run is in a callback.
        if (process := os.getpid()) not in self._pools:
            pool = concurrent.futures.ThreadPoolExecutor(runner.concurrent_runs + 1, "supple-run")
            self._pools.setdefault(process, pool)
        self._pools[process].submit(serve)

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        runner = self._runner
        outputs = runner.run(output_names, input_dict_ort_values, run_options)
        return list(map(runner.wrapped, output_names or runner.output_names, outputs))

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        """As in ONNX Runtime, every failure of the run is a `RuntimeError`."""
        runner = self._runner
        if iobinding._runner is not runner:
            raise ValueFault("the IOBinding belongs to another session")
        if not (names := list(iobinding._destinations)):
            raise RuntimeFault("no output is bound")
        shared = iobinding._shared_buffers(runner.caches)
        try:
            outputs = runner.run(names, iobinding._inputs, run_options, shared)
        except Error as error:
            raise RuntimeFault(str(error)) from None
        iobinding._deliver(outputs, shared)

    def create_ortvalue_from_shape_and_type(self, *arguments: Any, **keywords: Any) -> OrtValue:
        return OrtValue.ortvalue_from_shape_and_type(*arguments, **keywords)

    def end_profiling(self) -> str:
        """Writes the profile and returns its path, or "" if the session is not profiling."""
        self._runner.trace = None
        return (self._write_profile and self._write_profile()) or ""

    def get_profiling_start_time_ns(self) -> int:
        return self._profiling_start_time_ns

    def get_inputs(self) -> list[NodeArg]:
        """Those that have no initializer."""
        return list(self._runner.inputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return list(self._runner.overridable.values())

    def get_outputs(self) -> list[NodeArg]:
        return list(self._runner.outputs)

    _inputs_meta = property(get_inputs)
    _outputs_meta = property(get_outputs)

    def get_modelmeta(self) -> ModelMetadata:
        return _descriptions.model_metadata(self._runner.exe, self._runner.description)

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return self._providers

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return self._provider_options

    def set_providers(
        self,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        _warn_of_other_providers(providers)

    def set_ep_dynamic_options(self, options: Mapping[str, str]) -> None:
        """The processor has none, as in ONNX Runtime."""

    def enable_fallback(self) -> None:
        """There is no other provider to fall back to."""

    def disable_fallback(self) -> None:
        """There is no other provider to fall back to."""


def _warn_of_other_providers(providers: Providers | None) -> None:
    for provider in [providers] if isinstance(providers, str) else providers or ():
        if (name := provider[0] if isinstance(provider, tuple) else provider) != PROVIDER:
            warnings.warn(f"provider '{name}' is not available; using {PROVIDER}", stacklevel=3)
